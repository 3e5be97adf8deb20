"""`tandem rollout`: write graded team rollouts to a file, and show a few."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rich.console import Console
from rich.text import Text

from tandem_rlvr.core.files import write_jsonl
from tandem_rlvr.core.jobs import run_all
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response, Sampler
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import Model, require_same_token_ids
from tandem_rlvr.tasks.rewards import Reward

SHOWN = 3
STYLES = {"senior": "bold cyan", "junior": "yellow"}


@dataclass(frozen=True)
class RolloutJob:
    senior: Model
    junior: Model
    problems: list[Problem]
    schedule: Schedule
    engine: str
    sampling: Sampling
    samples: int
    seed: int


def write_rollouts(job: RolloutJob, out: Path) -> None:
    responses = asyncio.run(sample_team(job, out.with_name(f"{out.name}.log")))
    records = [record | {"grader": record["status"]} for record in map(Response.record, responses)]
    write_jsonl(out, records)
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    for response, record in list(zip(responses, records, strict=True))[:: job.samples][:SHOWN]:
        console.print(
            f"\n{record['problem_id']}: reward {record['reward']:g}, {record['finish_reason']}", style="underline"
        )
        console.print(coloured(response.turns, console))
    share = fmean(author for record in records for author in record["senior_mask"])
    mean_reward = fmean(record["reward"] for record in records)
    console.print(
        Text.assemble(
            "\n", ("senior", STYLES["senior"]), f" {share:.0%}, ", ("junior", STYLES["junior"]), f" {1 - share:.0%}"
        )
    )
    print(f"Wrote {len(records)} rollouts to {out}; mean reward {mean_reward:.3f}")
    if failed := sum(record["grader"] in ("timeout", "error") for record in records):
        print(f"warning: the grader timed out or failed on {failed} answer(s), which scored 0")


async def sample_team(job: RolloutJob, log: Path) -> list[Response]:
    require_same_token_ids(job.senior, job.junior)
    engine, reason = choose_engine(job.engine, job.schedule, why_not_paired(job.senior, job.junior))
    print(f"schedule {job.schedule}, engine {engine} ({reason})", flush=True)
    prompts = job.senior.prompt_ids([problem.messages for problem in job.problems])
    responses, sampler = {}, Sampler(job.senior, Reward())
    with LocalEngines(log, max(map(len, prompts)) + job.sampling.max_tokens) as engines:
        team = await engines.team(job.senior, job.junior, job.schedule, engine)

        async def write(key: tuple[int, int]) -> None:
            seed = rollout_seed(job.seed, 0, str(key[0]), key[1])
            responses[key] = await sampler.attempt(team, job.problems[key[0]], prompts[key[0]], job.sampling, seed)

        keys = [(position, sample) for position in range(len(prompts)) for sample in range(job.samples)]
        await run_all(write, keys, "rollouts", len(keys), at_once=engines.requests_at_once)
    return [responses[key] for key in keys]


def coloured(turns: Iterable[dict[str, str]], console: Console) -> Text:
    """Without colour, each turn is labelled instead."""
    text, labelled = Text(), console.color_system is None
    for turn in turns:
        written = "".join(c for c in turn["text"] if c.isprintable() or c in "\n\t")  # no escape codes
        text.append((f"[{turn['author']}]" if labelled else "") + written, STYLES[turn["author"]])
    return text
