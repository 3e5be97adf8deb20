"""The small study of tandem. Its table also says how much of each model's working is in shorthand."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from tandem_rlvr.recipes import miniature
from tandem_rlvr.recipes.miniature import shorthand
from tandem_rlvr.recipes.miniature.tables import write_table
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.folders import SOLO, ResultFolder
from tandem_rlvr.report.measures import Measure, PerProblem
from tandem_rlvr.runs import results

SHOWN = ("solo pass@1", "handoff pass@1", "junior's cross-entropy")
USE = ("takeover area", "monitor, planted errors", "reliance, early answer", "reliance, added mistake")


def prepare(folder: Path, models: tuple[str, ...] = (miniature.SENIOR, miniature.JUNIOR, miniature.STRANGER)) -> None:
    """Give the study's folder its own copy of the miniature's problems and of these models, unless it has one."""
    miniature.copy_to(folder / "models", *models)
    miniature.copy_to(folder / "data", *miniature.PROBLEM_FILES)


def write_summary(report: Comparison, out: Path) -> str:
    main = [*named(report, SHOWN), in_shorthand(report, shorthand.share_in_shorthand)]
    tables = ((main, ""), (named(report, USE), "_use"))
    return "\n\n".join(write_table(Comparison(report.arms, some), out, suffix) for some, suffix in tables)


def named(report: Comparison, names: Sequence[str]) -> list[Measure]:
    return [next(measure for measure in report.measures if measure.name == name) for name in names]


def in_shorthand(report: Comparison, share_of: Callable[[str], float]) -> Measure:
    """Return the measure of how much of each model's solo texts is in shorthand."""

    def shares(seed: ResultFolder) -> PerProblem:
        gens = results.read_entries(seed.files[SOLO], "gens")
        return {gen["idx"]: (gen["benchmark"], (fmean(map(share_of, gen["texts"])),)) for gen in gens}

    by_seed = {seed: shares(seed) for arm in report.arms for seed in arm.seeds}
    return Measure("steps in shorthand", "%", by_seed, lower_is_better=None, is_share=True)
