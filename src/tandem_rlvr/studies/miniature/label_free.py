"""The study of TTRL and CoVerRL: its copy of the shared miniature, and its table, which adds the habit."""

import shutil
from collections.abc import Mapping
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from tandem_rlvr.evaluation import results
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.evaluations import REFINE, Evaluation
from tandem_rlvr.report.measures import Measure, PerProblem
from tandem_rlvr.studies.miniature.summary import write_table
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.training import miniature
from tandem_rlvr.training.miniature import task

SHOWN = ("first accuracy", "final accuracy", "first verdict right")


def prepare(folder: Path, *models: str) -> None:
    miniature.build(*models or [miniature.SOLVER])
    if not (folder / "miniature").exists():
        shutil.copytree(miniature.folder(), folder / "miniature.unfinished", dirs_exist_ok=True)
        (folder / "miniature.unfinished").rename(folder / "miniature")


def write_summary(report: Comparison, out: Path) -> str:
    measures = [measure for measure in report.measures if measure.name in SHOWN]
    habits = {seed: _habit(seed) for arm in report.arms for seed in arm.seeds}
    measures.append(Measure("habit", "%", habits, REFINE, ratio_within=True, lower_is_better=True, is_share=True))
    return write_table(Comparison(report.arms, measures), out)


def _habit(seed: Evaluation) -> PerProblem:
    return {gen["idx"]: (gen["benchmark"], _one_short(gen)) for gen in results.read_entries(seed.files[REFINE], "gens")}


def _one_short(gen: Mapping[str, Any]) -> tuple[int, int]:
    """Of the first attempts at a problem that crosses ten: those that give the habit's answer, and all."""
    values = accumulate(map(int, gen["problem"]["question"].split()[1:]))
    if not any(task.crosses_ten(*pair) for pair in pairwise(values)):
        return 0, 0
    answers = [final_answer(chain[0]["text"]) for chain in gen["chains"]]
    return answers.count(str(int(gen["gold"]) - 1)), len(answers)
