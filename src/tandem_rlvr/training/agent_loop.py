"""The agent loop: write each prompt's group of rollouts, reward them, and hand them to verl.

It runs in the trainer's process. In verl's own workers an exception is only logged and training goes on.
"""

import asyncio
import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transfer_queue as tq
from verl.experimental.agent_loop.agent_loop import AgentLoopMetrics, AgentLoopOutput
from verl.trainer.ppo.reward import get_custom_reward_fn
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from tandem_rlvr.errors import TandemError
from tandem_rlvr.method.generation import Sampling
from tandem_rlvr.method.rollout import Rollout, Writer
from tandem_rlvr.method.seeds import rollout_seed
from tandem_rlvr.models import Model
from tandem_rlvr.problems.problem import Problem
from tandem_rlvr.training import settings
from tandem_rlvr.training.metrics import Graded
from tandem_rlvr.training.rewards import math_reward
from tandem_rlvr.training.settings import Config
from tandem_rlvr.training.team import Team
from tandem_rlvr.training.weighted_loss import JUNIOR_MASK, SENIOR_MASK

VALIDATION_STEP = -1  # every validation draws the same seeds, so that checkpoints are compared on equal noise


@dataclass(frozen=True)
class Task:
    writer: Writer
    sampling: Sampling
    samples: int
    step: int
    reward: Callable[..., Any]


class AgentLoop:
    """verl asks two things of an agent loop manager: `generate_sequences`, and the outputs in its TransferQueue."""

    def __init__(self, config: Config, team: Team, model: Model) -> None:
        self.config, self.team, self.model = config, team, model
        self.reward = get_custom_reward_fn(config)
        self.groups: dict[str, list[Graded]] = {}  # the latest step's, by verl's id for each prompt
        self._runner = asyncio.Runner()

    def generate_sequences(self, batch: Any) -> None:
        step, n = batch["global_steps"], self.config.actor_rollout_ref.rollout.n
        columns = (batch[name] for name in ("data_source", "extra_info", "raw_prompt", "reward_model"))
        problems = [
            Problem(source, extra["index"], list(messages), gold["ground_truth"])
            for source, extra, messages, gold in zip(*columns, strict=True)
        ]
        task = Task(self.team.writer, settings.training_sampling(self.config), n, step, self.reward)
        # Dynamic sampling calls this several times in a step, and may meet a problem again. That gets new seeds.
        met = Counter(group[0].problem.id for group in self.groups.values())
        self.groups |= dict(zip(batch["uid"], self._write_groups(problems, task, met), strict=True))
        self._publish(list(batch["uid"]), step)

    def validate(self, problems: Sequence[Problem], writer: Writer) -> list[list[Graded]]:
        """Under the true grader, whatever the training reward is."""
        n = self.config.actor_rollout_ref.rollout.val_kwargs.n
        task = Task(writer, settings.validation_sampling(self.config), n, VALIDATION_STEP, math_reward)
        return self._write_groups(problems, task, Counter())

    def _write_groups(self, problems: Sequence[Problem], task: Task, met: Counter[str]) -> list[list[Graded]]:
        async def write_all() -> list[Graded]:
            jobs = []
            for problem, ids in zip(problems, self.model.prompt_ids([p.messages for p in problems]), strict=True):
                first = met[problem.id] * task.samples
                met[problem.id] += 1
                jobs += [self._write(problem, ids, first + sample, task) for sample in range(task.samples)]
            return await asyncio.gather(*jobs)

        written = self._runner.run(write_all())
        return [written[start : start + task.samples] for start in range(0, len(written), task.samples)]

    async def _write(self, problem: Problem, prompt_ids: list[int], sample: int, task: Task) -> Graded:
        seed = rollout_seed(self.config.tandem.seed, task.step, problem.id, sample)
        rollout = await task.writer.write(prompt_ids, task.sampling, seed)
        text = self.model.text(rollout.token_ids)
        try:
            result = await asyncio.to_thread(
                task.reward,
                data_source=problem.source,
                solution_str=text,
                ground_truth=problem.answer,
                extra_info={"index": problem.index, "seed": seed},
            )
            result = await result if inspect.isawaitable(result) else result
            details = result if isinstance(result, dict) else {"score": result}
            if not math.isfinite(reward := float(details["score"])):
                raise ValueError(f"the score is {reward}")
        except Exception as error:
            raise TandemError(f"The reward failed on {problem.id}: {type(error).__name__}: {error}") from error
        return Graded(problem, rollout, text, reward, details)

    def _publish(self, uids: list[str], step: int) -> None:
        """In prompt order, so that a mini-batch is whole groups and does not depend on which rollouts ended first."""
        rows = {key: (uid, graded) for uid in uids for key, graded in self.keyed(uid).items()}
        weight = settings.junior_weight(self.config)
        tq.kv_batch_put(
            keys=list(rows),
            partition_id="train",
            fields=list_of_dict_to_tensordict(
                [verl_fields(uid, g.rollout, g.reward, weight) for uid, g in rows.values()]
            ),
            tags=[_tags(graded.rollout, step) for _, graded in rows.values()],
        )
        finished = [{"status": "finished"} for _ in uids]
        tq.kv_batch_put(keys=uids, partition_id="train", tags=finished)

    def keyed(self, uid: str) -> dict[str, Graded]:
        """A group's rollouts by their keys in the queue."""
        return {f"{uid}_{sample}_0": graded for sample, graded in enumerate(self.groups[uid])}


def verl_fields(uid: str, rollout: Rollout, reward: float, junior_weight: float = 0.0) -> dict[str, Any]:
    """verl's loss applies `response_mask` and divides by `loss_mask`. With no junior weight both are the senior's."""
    senior = torch.tensor(rollout.senior_mask)
    weights = token_weights(rollout, junior_weight)
    fields = AgentLoopOutput(
        prompt_ids=rollout.prompt_ids,
        response_ids=rollout.token_ids,
        response_mask=(weights > 0).long().tolist(),
        response_logprobs=rollout.logprobs,
        reward_score=reward,
        num_turns=rollout.handoffs + 2,
        metrics=AgentLoopMetrics(),
    ).as_dict()
    del fields["metrics"], fields["extra_fields"]
    input_ids = torch.cat([fields["prompts"], fields["responses"]])
    positions = torch.arange(len(input_ids))
    return fields | {
        "uid": uid,
        "loss_mask": weights,
        "input_ids": input_ids,
        "position_ids": positions,
        **({SENIOR_MASK: senior, JUNIOR_MASK: 1 - senior} if junior_weight else {}),
    }


def token_weights(rollout: Rollout, junior_weight: float) -> torch.Tensor:
    senior = torch.tensor(rollout.senior_mask)
    return senior + junior_weight * (1 - senior) if junior_weight else senior


def _tags(rollout: Rollout, step: int) -> dict[str, Any]:
    prompt, response = len(rollout.prompt_ids), len(rollout.token_ids)
    lengths = {"prompt_len": prompt, "response_len": response, "seq_len": prompt + response}
    return {
        "status": "success",
        "global_steps": step,
        "min_global_steps": step - 1,
        "max_global_steps": step - 1,
        **lengths,
    }
