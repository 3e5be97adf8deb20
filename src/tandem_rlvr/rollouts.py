"""`tandem rollout`: write graded team rollouts to a file, and show a few."""

import asyncio
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.text import Text

from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.files import write_jsonl
from tandem_rlvr.grading.grader import grade
from tandem_rlvr.jobs import run_all
from tandem_rlvr.method.generation import Sampling
from tandem_rlvr.method.schedules import Schedule
from tandem_rlvr.method.seeds import rollout_seed
from tandem_rlvr.models import Model, require_same_token_ids
from tandem_rlvr.problems.problem import Problem

SHOWN = 3
STYLES = {1: "bold cyan", 0: "yellow"}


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
    require_same_token_ids(job.senior, job.junior)
    engine, reason = choose_engine(job.engine, job.schedule, why_not_paired(job.senior, job.junior))
    print(f"schedule {job.schedule}, engine {engine} ({reason})", flush=True)
    records = asyncio.run(_generate(job, engine, out.with_name(f"{out.name}.log")))
    write_jsonl(out, records)
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    for record in records[:: job.samples][:SHOWN]:
        console.print(
            f"\n{record['problem_id']}: reward {record['reward']:g}, {record['finish_reason']}", style="underline"
        )
        console.print(_coloured(record, job.senior, labelled=console.color_system is None))
    share = fmean(author for record in records for author in record["senior_mask"])
    mean_reward = fmean(record["reward"] for record in records)
    console.print(
        Text.assemble("\n", ("senior", STYLES[1]), f" {share:.0%}, ", ("junior", STYLES[0]), f" {1 - share:.0%}")
    )
    print(f"Wrote {len(records)} rollouts to {out}; mean reward {mean_reward:.3f}")
    if failed := sum(record["grader"] in ("timeout", "error") for record in records):
        print(f"warning: the grader timed out or failed on {failed} answer(s), which scored 0")


async def _generate(job: RolloutJob, engine: str, log: Path) -> list[dict[str, Any]]:
    prompts = job.senior.prompt_ids([problem.messages for problem in job.problems])
    records = {}
    with LocalEngines(log, max(map(len, prompts)) + job.sampling.max_tokens) as engines:
        team = await engines.team(job.senior, job.junior, job.schedule, engine)

        async def write(key: tuple[int, int]) -> None:
            problem = job.problems[key[0]]
            rollout = await team.write(prompts[key[0]], job.sampling, rollout_seed(job.seed, 0, str(key[0]), key[1]))
            text = job.senior.text(rollout.token_ids)
            verdict = await asyncio.to_thread(grade, text, problem.answer)
            records[key] = rollout.record(problem.id, text, float(verdict.correct)) | {"grader": verdict.status}

        keys = [(position, sample) for position in range(len(prompts)) for sample in range(job.samples)]
        await run_all(write, keys, "rollouts", len(keys), at_once=engines.requests_at_once)
    return [records[key] for key in keys]


def _coloured(record: dict[str, Any], model: Model, labelled: bool) -> Text:
    """Without colour, each turn is labelled instead."""
    text = Text()
    pieces = zip(record["senior_mask"], model.pieces(record["token_ids"]), strict=True)
    for author, turn in groupby(pieces, key=lambda pair: pair[0]):
        written = "".join(c for _, piece in turn for c in piece if c.isprintable() or c in "\n\t")  # no escape codes
        text.append((f"[{'senior' if author else 'junior'}]" if labelled else "") + written, STYLES[author])
    return text
