"""Two tiny models on each kind of engine, against plain Transformers. Nothing is downloaded."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from transformers.utils import logging

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Completion, Engine, Request, Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.core.writing.schedules import SCHEDULES, Schedule
from tandem_rlvr.core.writing.writers import Alone, Paired
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.tiny import tiny_model
from tandem_rlvr.stack import hardware
from tandem_rlvr.studies.smoke import agreement

if TYPE_CHECKING:
    from tandem_rlvr.engines.vllm_engine import VllmEngine

ROLLOUTS, GREEDY = 24, Sampling(0.0, max_tokens=48)
CONTEXT_TOKENS, GPU_SHARE = 256, 0.1
# A cache for a quarter of the rollouts, and steps that split their prompts, so that vLLM must preempt and recompute.
CRAMPED = {"block_size": 32, "num_gpu_blocks_override": 16, "max_num_batched_tokens": 96, "max_num_seqs": 32}
Passed = Callable[[str], None]


async def check_team(kind: str, folder: Path, passed: Passed) -> None:
    """Check the relay or the paired engine after a sleep, under every schedule, and with the senior alone."""
    senior, junior, prompts = _models_and_prompts(folder)
    dtype, can_sleep = hardware.compute_dtype(hardware.device()), hardware.device() == "gpu"
    overrides = CRAMPED | {"enable_sleep_mode": can_sleep}
    with LocalEngines(folder / "engines.log", CONTEXT_TOKENS, GPU_SHARE, True, overrides, can_reload=True) as engines:
        team = await engines.team(senior, junior, Schedule(), kind)
        if not isinstance(team, Paired):
            team = replace(team, seniors=_unrationed(team.seniors), juniors=_unrationed(team.juniors))
        await sleep_as_in_training(engines.started[0])
        name = f"{kind} ({_mode_of(engines.started[0])}, {dtype})"
        await _preemptions(engines.started)  # which starts the count
        for schedule in (Schedule(each, chunk_size=5) for each in SCHEDULES):
            writer = replace(team, schedule=schedule)
            rollouts = await _together(writer.write(ids, GREEDY, seed) for seed, ids in enumerate(prompts))
            passed(f"{name}, {schedule.name}: {agreement.check_rollouts(rollouts, schedule, senior, junior, dtype)}")
        if not (preemptions := await _preemptions(engines.started)):
            raise TandemError(f"The {kind} engine preempted no request, so that has not been checked.")
        alone = Alone(team.engines if isinstance(team, Paired) else team.seniors)
        rollouts = await _together(alone.write(ids, GREEDY, 0) for ids in prompts)
        found = agreement.check_scores(rollouts, [r.logprobs for r in rollouts], senior, dtype, len(senior.tokenizer))
        passed(f"{name}, the senior alone, after {preemptions} preemptions: {found}")


async def check_scoring(folder: Path, passed: Passed) -> None:
    """Check the engine that legibility uses, on texts that it writes first."""
    senior, _, prompts = _models_and_prompts(folder)
    with LocalEngines(folder / "engines.log", CONTEXT_TOKENS, GPU_SHARE, True, CRAMPED) as engines:
        scorer = await engines.start(senior, scoring=True)
        rollouts = await _together(Alone(Replicas([scorer])).write(ids, GREEDY, 0) for ids in prompts)
        scores = await asyncio.gather(*(scorer.score(rollout.prompt_ids, rollout.token_ids) for rollout in rollouts))
        found = agreement.check_scores(rollouts, scores, senior, hardware.compute_dtype(hardware.device()))
        passed(f"scoring engine ({_mode_of(scorer)}): {found}")


def _models_and_prompts(folder: Path) -> tuple[Model, Model, list[list[int]]]:
    logging.disable_progress_bar()
    senior, junior = tiny_model(folder / "senior", seed=1), tiny_model(folder / "junior", seed=2)
    chats = [[{"role": "user", "content": f"what is {n} + {n * n}?"}] for n in range(ROLLOUTS)]
    return senior, junior, senior.prompt_ids(chats)


async def _together(rollouts: Iterable[Awaitable[Rollout]]) -> list[Rollout]:
    return await asyncio.gather(*rollouts)


async def sleep_as_in_training(engine: "VllmEngine") -> None:
    """Put the engine through the sleep and waking of a training step. The senior's weights come back from disk."""
    await engine.llm.sleep(level=2)
    await engine.llm.wake_up(["weights"])
    await engine.call_workers("reload_senior")
    await engine.llm.wake_up(["kv_cache"])


async def _preemptions(engines: Iterable["VllmEngine"]) -> int:
    """Return the number of preemptions since the last call."""
    return sum([(await engine.call_workers("take_work_counts"))[0].get("preemptions", 0) for engine in engines])


def _mode_of(engine: "VllmEngine") -> str:
    config = engine.llm.vllm_config
    compiled = "CUDA graphs" if config.compilation_config.cudagraph_mode.name != "NONE" else "compiled"
    return f"{'eager' if config.model_config.enforce_eager else compiled}, runner V{1 + config.use_v2_model_runner}"


@dataclass
class _Unrationed:
    """Wraps an engine and claims room for everything, so that a relay admits enough rollouts to crowd its cache."""

    engine: Engine
    cache_tokens: int = 1 << 30

    async def generate(self, request: Request) -> Completion:
        return await self.engine.generate(request)

    async def score(self, prompt_ids: list[int], token_ids: list[int], body: int = 0) -> list[float]:
        return await self.engine.score(prompt_ids, token_ids, body)


def _unrationed(replicas: Replicas) -> Replicas:
    return Replicas([_Unrationed(engine) for engine in replicas.engines])
