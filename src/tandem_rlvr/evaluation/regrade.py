"""Grading a result's saved samples again, without a model."""

import asyncio
from dataclasses import replace
from itertools import repeat
from operator import or_
from pathlib import Path
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Grade, Response
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.evaluation import results, scores
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.evaluation.refine import figures
from tandem_rlvr.evaluation.refine.chains import FROM_GRADER, graded
from tandem_rlvr.evaluation.sampled import share_of_solo
from tandem_rlvr.evaluation.targets import reward_of, run_of
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.rewards import Reward
from tandem_rlvr.tasks.task import isolation


def regrade(path: Path, out: Path) -> None:
    header = results.read_header(path, "solo", "handoff", "refine")
    if out != path and out.exists():
        raise TandemError(f"{out} already exists.")
    if "reward" in header["settings"]["grader"] and not read_variable("VAL_REWARD"):
        judge = header["settings"]["grader"]["reward"]
        raise TandemError(
            f"{path} was judged by the reward {judge}. Set VAL_REWARD=FILE.py:{judge}, or VAL_REWARD=math."
        )
    reward = reward_of(run_of(header) if read_variable("VAL_REWARD") else None)
    if header["phase"] == "refine":
        return _regrade_chains(path, out, header, reward)
    senior = (
        Model.find(header["senior"]) if reward.function and header["phase"] == "handoff" else None
    )  # to split turns
    senior = senior and senior.with_thinking(header["settings"].get("thinking", False))
    changes, tallies, changed, tasks = [], [], 0, set()
    with asyncio.Runner() as runner:
        for gen in results.read_entries(path, "gens"):
            grades = runner.run(_grades(gen, reward, senior))
            changes.append({"correct": [each.correct for each in grades], "statuses": [each.status for each in grades]})
            if reward.function or "rewards" in gen:
                changes[-1] |= {
                    "rewards": [each.reward for each in grades],
                    "reward_parts": [each.all_parts for each in grades],
                }
            tasks.add(task := results.task_in(gen))
            if task != "math":
                changes[-1] |= {"details": [g.detail for g in grades], "reward_parts": [g.all_parts for g in grades]}
            changed += sum(grade.correct != before for grade, before in zip(grades, gen["correct"], strict=True))
            tallies.append(scores.Tally.of(gen | changes[-1]))
    _record_grader(header, reward, tasks)
    header |= scores.summary(tallies)
    require_few_failures(header)
    if header["phase"] == "handoff":
        header["authorship"] = scores.authorship(tallies)
        header["share_of_solo"] = share_of_solo(tallies, header["settings"], out.with_name("solo.json"))
    gens = (gen | change for gen, change in zip(results.read_entries(path, "gens"), changes, strict=True))
    results.write_result(out, header, "gens", gens)
    print(f"Regraded {path} into {out}: {changed} verdict(s) changed.")


def _regrade_chains(path: Path, out: Path, header: results.Header, reward: Reward) -> None:
    def changed(gen: dict[str, Any], verdicts: list[list[dict[str, Any]]]) -> dict[str, Any]:
        return gen | {"chains": [list(map(or_, *pair)) for pair in zip(gen["chains"], verdicts, strict=True)]}

    changes, tallies = [], []
    with asyncio.Runner() as runner:
        for gen in results.read_entries(path, "gens"):
            chains = (runner.run(graded(chain, _problem(gen), reward)) for chain in gen["chains"])
            changes.append([[{key: each[key] for key in FROM_GRADER} for each in chain] for chain in chains])
            tallies.append(figures.ChainTally.of(changed(gen, changes[-1]), header["rounds"]))
    _record_grader(header, reward, {"math"})
    header |= figures.summary(tallies, header["rounds"])
    require_few_failures(header)
    results.write_result(out, header, "gens", map(changed, results.read_entries(path, "gens"), changes))
    print(f"Regraded {path} into {out}.")


def _record_grader(header: results.Header, reward: Reward, tasks: set[str]) -> None:
    header["provenance"].setdefault("earlier_graders", []).append(header["settings"]["grader"])
    header["provenance"]["interval_method"] = statistics.METHOD
    header["settings"]["grader"] = reward.identity(tasks)
    header["provenance"] |= isolation(set() if reward.function else tasks)


def _problem(gen: dict[str, Any]) -> Problem:
    problem = math.problem(gen["set"], gen["idx"], gen["messages"], gen["gold"])
    return replace(problem, **gen.get("problem", {}))  # which the first release did not keep


async def _grades(gen: dict[str, Any], reward: Reward, tokenizer: Model | None) -> list[Grade]:
    problem = _problem(gen)
    masks = gen.get("senior_masks") or [[1] * len(ids) for ids in gen["token_ids"]]
    samples = zip(gen["texts"], gen["token_ids"], masks, gen.get("seeds") or repeat(0), strict=False)
    return await asyncio.gather(
        *(
            reward(Response([], seed, ids, mask, problem=problem, text=text, tokenizer=tokenizer))
            for text, ids, mask, seed in samples
        )
    )
