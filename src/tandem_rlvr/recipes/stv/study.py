"""The small study of STV and ViL. Its first table also says how often feedback names the first false step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tandem_rlvr.recipes import miniature
from tandem_rlvr.recipes.miniature.tables import write_table
from tandem_rlvr.recipes.miniature.task import steps_in
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.folders import Part, ResultFolder
from tandem_rlvr.report.measures import Measure, PerProblem
from tandem_rlvr.runs import results

REFINE = Part("refine")
ROUNDS = ("first accuracy", "accuracy at round 1", "final accuracy")


def prepare(folder: Path) -> None:
    miniature.copy_to(folder / "miniature", *miniature.PROBLEM_FILES, miniature.SOLVER, miniature.VERIFIER)


def write_summary(report: Comparison, out: Path) -> str:
    by_name = {measure.name: measure for measure in report.measures}
    generators = [arm for arm in report.arms if arm.seeds[0].origin.get("arm") == "vil"]
    verifiers = [arm for arm in report.arms if arm not in generators]
    named = {seed: _naming(seed) for arm in verifiers for seed in arm.seeds}
    naming = Measure("first false step named", "%", named, REFINE, ratio_within=True, is_share=True)
    rounds = [by_name[name] for name in ROUNDS]
    tables = [write_table(Comparison(verifiers, [*rounds[1:], naming]), out)]
    return "\n\n".join([*tables, write_table(Comparison(generators, rounds), out, "_vil")])


def _naming(seed: ResultFolder) -> PerProblem:
    return {gen["idx"]: (gen["benchmark"], _named(gen)) for gen in results.read_entries(seed.files[REFINE], "gens")}


def _named(gen: Mapping[str, Any]) -> tuple[int, int]:
    """Count the wrong first attempts whose feedback names their first false step, and all those that have a
    false step.
    """
    wrong = [chain[0] for chain in gen["chains"] if not chain[0]["correct"]]
    pairs = [(steps_in(each["feedback"] or ""), [s for s in steps_in(each["text"]) if not s.is_true]) for each in wrong]
    return sum(told[:1] == false[:1] for told, false in pairs if false), sum(bool(false) for _, false in pairs)
