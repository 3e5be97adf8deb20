"""The small study of TTRL and CoVerRL. Its table also says how often a model shows the miniature's faulty habit."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from tandem_rlvr.recipes import miniature
from tandem_rlvr.recipes.miniature import task
from tandem_rlvr.recipes.miniature.tables import write_table
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.folders import Part, ResultFolder
from tandem_rlvr.report.measures import Measure, PerProblem
from tandem_rlvr.runs import results
from tandem_rlvr.tasks.math.grading.extract import final_answer

REFINE = Part("refine")
SHOWN = ("first accuracy", "final accuracy", "first verdict right")


def prepare(folder: Path) -> None:
    miniature.copy_to(folder / "miniature", *miniature.PROBLEM_FILES, miniature.SOLVER)


def write_summary(report: Comparison, out: Path) -> str:
    measures = [measure for measure in report.measures if measure.name in SHOWN]
    habits = {seed: _habit(seed) for arm in report.arms for seed in arm.seeds}
    measures.append(Measure("habit", "%", habits, REFINE, ratio_within=True, lower_is_better=True, is_share=True))
    return write_table(Comparison(report.arms, measures), out)


def _habit(seed: ResultFolder) -> PerProblem:
    return {gen["idx"]: (gen["benchmark"], _one_short(gen)) for gen in results.read_entries(seed.files[REFINE], "gens")}


def _one_short(gen: Mapping[str, Any]) -> tuple[int, int]:
    """Count the first attempts that give the habit's answer, and all first attempts, if the problem has a step across
    ten.
    """
    values = accumulate(map(int, gen["problem"]["question"].split()[1:]))
    if not any(task.crosses_ten(*pair) for pair in pairwise(values)):
        return 0, 0
    answers = [final_answer(chain[0]["text"]) for chain in gen["chains"]]
    return answers.count(str(int(gen["gold"]) - 1)), len(answers)
