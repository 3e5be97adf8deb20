"""Grading a result's saved samples again, without a model."""

import asyncio
from pathlib import Path
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import columns_hash
from tandem_rlvr.core.responses import Grade
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.evaluation import scores
from tandem_rlvr.evaluation.folders import files_of, phases_in
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.evaluation.phase import reader_of
from tandem_rlvr.evaluation.plan import OTHER_COLUMNS
from tandem_rlvr.evaluation.printing import print_result
from tandem_rlvr.evaluation.sampled import problem_in, responses_in, share_of_solo
from tandem_rlvr.evaluation.targets import reward_of, run_of
from tandem_rlvr.models.model import Model
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs import results
from tandem_rlvr.tasks.task import BUILT_IN, isolation, load_task


def regrade_all(path: Path, out: Path | None) -> None:
    """Regrade a result, or all those of a folder in place.

    Results that rest on a solo result's verdicts are updated too.
    """
    paths = [path]
    if path.is_dir():
        paths = [file for phase in phases_in(path) if _has_answers(phase) for file in files_of(path, phase)]
        if out or not paths:
            raise TandemError(f"A folder is regraded in place, and {path} must hold results with answers to grade.")
    for each in paths:
        if each.exists() or each is path:  # One that rests on verdicts which have changed may have been set aside.
            regrade(each, out or each)
            print_result(out or each)
        for phase in phases_in(each.parent) if each.name == "solo.json" and not out else ():
            for file in files_of(each.parent, phase):
                if (reader := reader_of(phase)) and reader.follow_solo(file, each):
                    print_result(file)


def _has_answers(phase: str) -> bool:
    reader = reader_of(phase)
    return reader.has_answers if reader else phase in ("solo", "handoff")


def regrade(path: Path, out: Path) -> None:
    header = results.read_header(path)
    if not _has_answers(header["phase"]):
        raise TandemError(f"{path} is a {header['phase']} result, which cannot be graded again from its saved samples.")
    load_task(read_variable("TASK"))
    if out != path and out.exists():
        raise TandemError(f"{out} already exists.")
    if "reward" in header["settings"]["grader"] and not read_variable("VAL_REWARD"):
        judge = header["settings"]["grader"]["reward"]
        raise TandemError(
            f"{path} was judged by the reward {judge}. Set VAL_REWARD=FILE.py:{judge}, or VAL_REWARD=math."
        )
    reward = reward_of(run_of(header) if read_variable("VAL_REWARD") else None)
    if reader := reader_of(header["phase"]):
        tasks = set(map(results.task_in, results.read_entries(path, "gens")))
        _record_grader(path, header, reward, tasks)
        results.write_result(out, header, "gens", reader.regraded(path, header, reward))
        return print(f"Regraded {path} into {out}.")
    has_turns = header["phase"] == "handoff" or "environment" in header["settings"]
    senior = Model.find(header.get("senior") or header["model"]) if reward.function and has_turns else None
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
    _record_grader(path, header, reward, tasks)
    header |= scores.summary(tallies)
    require_few_failures(header)
    if header["phase"] == "handoff":
        header["authorship"] = scores.authorship(tallies)
        header["share_of_solo"] = share_of_solo(tallies, header["settings"], out.with_name("solo.json"))
    gens = (gen | change for gen, change in zip(results.read_entries(path, "gens"), changes, strict=True))
    results.write_result(out, header, "gens", gens)
    print(f"Regraded {path} into {out}: {changed} verdict(s) changed.")


def _record_grader(path: Path, header: results.Header, reward: Reward, tasks: set[str]) -> None:
    """Make the header say what a new result under this judge would say."""
    if isinstance(hashes := header["settings"].get("problems_sha256"), dict) and "solo_src" not in header:
        hashes.pop(OTHER_COLUMNS, None)
        if reward.function or tasks - BUILT_IN.keys() or "environment" in header["settings"]:
            hashes[OTHER_COLUMNS] = columns_hash(list(map(problem_in, results.read_entries(path, "gens"))))
    header["provenance"].setdefault("earlier_graders", []).append(header["settings"]["grader"])
    header["provenance"]["interval_method"] = statistics.METHOD
    header["settings"]["grader"] = reward.identity(tasks)
    header["provenance"] |= isolation(set() if reward.function else tasks)


async def _grades(gen: dict[str, Any], reward: Reward, tokenizer: Model | None) -> list[Grade]:
    return await asyncio.gather(*map(reward, responses_in(gen, tokenizer)))
