"""The small study of Tango: a table of the generators, one of the verifier, and a plot of its step accuracy."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from tandem_rlvr.core.files import read_journal, write_json
from tandem_rlvr.recipes import miniature
from tandem_rlvr.recipes.miniature.tables import write_table
from tandem_rlvr.recipes.miniature.task import steps_in
from tandem_rlvr.recipes.tango.steps import STEP
from tandem_rlvr.report import figures
from tandem_rlvr.report.arms import Arm
from tandem_rlvr.report.charts import Chart, Point
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.runs.folder import RunFolder

OF_GENERATORS = ("solo pass@1", "solo pass@4")
OF_VERIFIERS = ("step accuracy", "first error found", "flawless passed", "first-error F1")
WINDOW = 4  # steps in a point of the curve, which is one cycle


def prepare(folder: Path) -> None:
    own = (miniature.IN_STEPS, miniature.STEP_VERIFIER, miniature.LABELLED_STEPS)
    miniature.copy_to(folder / "miniature", *miniature.PROBLEM_FILES, *own)


def truth_of(solution: str) -> list[bool]:
    """Say for each step of a solution whether it is true, which it is if it is one equation that holds."""
    return [[each.is_true for each in steps_in(step)] == [True] for step in STEP.findall(solution)]


def write_summary(report: Comparison, out: Path) -> str:
    by_name = {measure.name: measure for measure in report.measures}
    verifiers = [arm for arm in report.arms if arm.seeds[0].counts]
    tables = [
        write_table(Comparison(report.arms, [by_name[name] for name in OF_GENERATORS]), out),
        write_table(Comparison(verifiers, [by_name[name] for name in OF_VERIFIERS]), out, "_verifier"),
    ]
    curves = {arm.name: curve for arm in report.arms if (curve := _over_training(arm))}
    write_json(out / "step_accuracy.json", curves)
    chart = Chart("curves", "verifier's step accuracy in training (%)", dict(enumerate(curves.values())))
    figures.save([chart], list(curves), out / "step_accuracy.png")
    lines = [f"{name}: " + ", ".join(f"{y:.0f} by step {x}" for x, y, *_ in curve) for name, curve in curves.items()]
    return "\n\n".join([*tables, "\n".join([f"The {chart.title}, also in {out}/step_accuracy.png", *lines])])


def _over_training(arm: Arm) -> list[Point]:
    """Return the verifier's step accuracy over training, as the mean of the arm's seeds and their range."""
    by_step = defaultdict(list)
    for run in arm.runs:
        for last in range(WINDOW, run.steps_done() + 1, WINDOW):
            if (accuracy := step_accuracy(run, range(last - WINDOW + 1, last + 1))) is not None:
                by_step[last].append(100 * accuracy)
    return [(step, fmean(values), min(values), max(values)) for step, values in sorted(by_step.items())]


def step_accuracy(run: RunFolder, steps: range) -> float | None:
    """Return the mean of the verifier's accuracy on true steps and on false ones.

    A step without a verdict is a miss.
    """
    hits: dict[bool, list[bool]] = defaultdict(list)
    for step in steps:
        records = {record["id"]: record for record in read_journal(run.rollouts_file(step))}
        for check in (record for record in records.values() if record["role"] == "verify"):
            for place, is_true in enumerate(truth_of(records[check["parent"]]["text"])):
                hits[is_true].append(check["step_verdicts"][place : place + 1] == [is_true])
    return fmean(map(fmean, hits.values())) if len(hits) == 2 else None
