"""Grading a result's saved samples again, without a model."""

import asyncio
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.responses import Grade, Response
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.evaluation import results, scores
from tandem_rlvr.evaluation.sampled import share_of_solo
from tandem_rlvr.evaluation.targets import reward_of, run_of
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.rewards import Reward
from tandem_rlvr.tasks.task import isolation


def regrade(path: Path, out: Path) -> None:
    header = results.read_header(path, "solo", "handoff")
    if out != path and out.exists():
        raise TandemError(f"{out} already exists.")
    if "reward" in header["settings"]["grader"] and not read_variable("VAL_REWARD"):
        judge = header["settings"]["grader"]["reward"]
        raise TandemError(
            f"{path} was judged by the reward {judge}. Set VAL_REWARD=FILE.py:{judge}, or VAL_REWARD=math."
        )
    reward = reward_of(run_of(header) if read_variable("VAL_REWARD") else None)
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
    header["provenance"].setdefault("earlier_graders", []).append(header["settings"]["grader"])
    header["provenance"]["interval_method"] = statistics.METHOD
    header["settings"]["grader"] = reward.identity(tasks)
    header["provenance"] |= isolation(set() if reward.function else tasks)
    header |= scores.summary(tallies)
    if header["phase"] == "handoff":
        header["authorship"] = scores.authorship(tallies)
        header["share_of_solo"] = share_of_solo(tallies, header["settings"], out.with_name("solo.json"))
    gens = (gen | change for gen, change in zip(results.read_entries(path, "gens"), changes, strict=True))
    results.write_result(out, header, "gens", gens)
    print(f"Regraded {path} into {out}: {changed} verdict(s) changed.")


async def _grades(gen: dict[str, Any], reward: Reward, tokenizer: Model | None) -> list[Grade]:
    problem = math.problem(gen["set"], gen["idx"], gen["messages"], gen["gold"])
    problem = replace(problem, **gen.get("problem", {}))  # which the first release did not keep
    masks = gen.get("senior_masks") or [[1] * len(ids) for ids in gen["token_ids"]]
    samples = zip(gen["texts"], gen["token_ids"], masks, gen.get("seeds") or repeat(0), strict=False)
    return await asyncio.gather(
        *(
            reward(Response([], seed, ids, mask, problem=problem, text=text, tokenizer=tokenizer))
            for text, ids, mask, seed in samples
        )
    )
