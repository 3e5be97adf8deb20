"""The study of STV and ViL: its two tables, of which the first adds how often feedback names the first false step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tandem_rlvr.evaluation import results
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.evaluations import REFINE, Evaluation
from tandem_rlvr.report.measures import Measure, PerProblem
from tandem_rlvr.studies.miniature import label_free
from tandem_rlvr.studies.miniature.summary import write_table
from tandem_rlvr.training import miniature
from tandem_rlvr.training.miniature.task import steps_in

ROUNDS = ("first accuracy", "accuracy at round 1", "final accuracy")


def prepare(folder: Path) -> None:
    label_free.prepare(folder, miniature.VERIFIER)


def write_summary(report: Comparison, out: Path) -> str:
    by_name = {measure.name: measure for measure in report.measures}
    generators = [arm for arm in report.arms if arm.seeds[0].origin.get("arm") == "vil"]
    verifiers = [arm for arm in report.arms if arm not in generators]
    named = {seed: _naming(seed) for arm in verifiers for seed in arm.seeds}
    naming = Measure("first false step named", "%", named, REFINE, ratio_within=True, is_share=True)
    rounds = [by_name[name] for name in ROUNDS]
    tables = [write_table(Comparison(verifiers, [*rounds[1:], naming]), out)]
    return "\n\n".join([*tables, write_table(Comparison(generators, rounds), out, "_vil")])


def _naming(seed: Evaluation) -> PerProblem:
    return {gen["idx"]: (gen["benchmark"], _named(gen)) for gen in results.read_entries(seed.files[REFINE], "gens")}


def _named(gen: Mapping[str, Any]) -> tuple[int, int]:
    """Of the wrong first attempts with a false step: those whose feedback names the first, and all."""
    wrong = [chain[0] for chain in gen["chains"] if not chain[0]["correct"]]
    pairs = [(steps_in(each["feedback"] or ""), [s for s in steps_in(each["text"]) if not s.is_true]) for each in wrong]
    return sum(told[:1] == false[:1] for told, false in pairs if false), sum(bool(false) for _, false in pairs)
