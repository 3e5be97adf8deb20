"""What is measured: for each evaluation, the values of each problem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tandem_rlvr.core.pass_at_k import powers_of_two
from tandem_rlvr.core.statistics import Statistic, difference
from tandem_rlvr.evaluation.refine import figures
from tandem_rlvr.evaluation.sampled import unpaired
from tandem_rlvr.evaluation.verdicts.figures import FIGURES
from tandem_rlvr.report.evaluations import REFINE, SOLO, Evaluation, Part

PerProblem = dict[int, tuple[str, tuple[float, ...]]]  # a problem's benchmark and values
OF_CHAINS = {  # each figure's name, and whether it is a headline
    "first_accuracy": ("first accuracy", True),
    "final_accuracy": ("final accuracy", True),
    "verifier_accuracy": ("first verdict right", True),
    "verifier_recall": ("right answers accepted", False),
    "verifier_recall_on_wrong": ("wrong answers caught", False),
    "leak_rate": ("feedback that gives the answer away", False),
}

CURVES = (("accuracy", "pass@1", False), ("accepted", "accepted", None), ("precision", "precision", False))


@dataclass(frozen=True, eq=False)
class Measure:
    name: str
    unit: str  # "%" or "nats"
    values: dict[Evaluation, PerProblem]
    part: Part = SOLO
    junior: str = ""  # its name
    k: int | None = None  # if it is a pass@k
    headline: bool = False
    ratio_within: bool = False  # the two values are a sum and a count
    ratio_overall: bool = False  # the figure is one macro average over another
    lower_is_better: bool | None = False  # None if neither is
    is_share: bool = False  # like a pass@k, it cannot be over 1
    by_round: tuple[str, int] | None = None  # the curve that it is a point of, and its round
    within: Statistic | None = None  # what makes a benchmark's figure of its mean values, if it is no plain ratio

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    @property
    def digits(self) -> int:
        return 1 if self.unit == "%" else 3

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit}{'; lower is better' if self.lower_is_better else ''})"

    def functions(self, paired: bool) -> tuple[Statistic, Statistic]:
        """A paired row is the arm's values followed by the baseline's."""
        within: Statistic = (lambda means: means[0::2] / means[1::2]) if self.ratio_within else (lambda means: means)

        def statistic(means: Any) -> Any:
            figures = means[0::2] / means[1::2] if self.ratio_overall else means
            return difference(figures) if paired else figures[0]

        return statistic, self.within or within


def measures(evaluations: Sequence[Evaluation], juniors: Mapping[str | None, str]) -> list[Measure]:
    ks = powers_of_two(
        min((tallies[0].samples for each in evaluations for tallies in each.tallies.values()), default=0)
    )
    headline_ks = {1, min(4, max(ks, default=1))}

    def passes(part: Part, k: int, *also: Part) -> dict[Evaluation, PerProblem]:
        return {
            each: {
                idx: (tallies[0].benchmark, tuple(tally.pass_at(k) for tally in tallies))
                for idx, tallies in enumerate(zip(*(each.tallies[one] for one in (part, *also)), strict=True))
            }
            for each in evaluations
            if {part, *also} <= each.tallies.keys()
            and not any(unpaired(each.headers[part]["settings"], each.headers[one]["settings"]) for one in also)
        }

    found = [Measure(f"solo pass@{k}", "%", passes(SOLO, k), k=k, headline=k in headline_ks) for k in ks]
    for revision, junior in juniors.items():
        team, read = Part("handoff", revision), Part("legibility", revision)
        found += [Measure(f"handoff pass@{k}", "%", passes(team, k), team, junior, k, k in headline_ks) for k in ks]
        for k in ks:
            name, values = f"handoff pass@{k} of solo", passes(team, k, SOLO)
            found.append(Measure(name, "%", values, team, junior, headline=k == max(headline_ks), ratio_overall=True))
        surprise: dict[Evaluation, PerProblem] = {
            each: {idx: (name, (total, count)) for idx, (name, total, count) in each.cross_entropy[read].items()}
            for each in evaluations
            if read in each.cross_entropy
        }
        name = "junior's cross-entropy"
        found.append(Measure(name, "nats", surprise, read, junior, None, True, ratio_within=True, lower_is_better=True))
    found += [*_of_chains([each for each in evaluations if each.chains]), *_of_verdicts(evaluations)]
    return [measure for measure in found if measure.values]


def _of_verdicts(evaluations: Sequence[Evaluation]) -> Iterator[Measure]:
    for phase, own in FIGURES.items():
        part = Part(phase)
        for key, figure in own.items():
            values: dict[Evaluation, PerProblem] = {
                each: {idx: (one.benchmark, one.sums(figure.counts)) for idx, one in enumerate(each.verdicts[part])}
                for each in evaluations
                if part in each.verdicts
            }
            is_headline = (phase, key) in (("verify", "balanced_accuracy"), ("first_error", "f1"))
            yield Measure(figure.title, "%", values, part, headline=is_headline, is_share=True, within=figure.within)


def _of_chains(refined: Sequence[Evaluation]) -> list[Measure]:
    def measure(name: str, ratio: figures.Ratio, **more: Any) -> Measure:
        values: dict[Evaluation, PerProblem] = {
            each: {idx: (tally.benchmark, tally.sums(ratio)) for idx, tally in enumerate(each.chains)}
            for each in refined
            if any(tally.sums(ratio)[1] for tally in each.chains)  # without a verifier, many are undefined
        }
        return Measure(name, "%", values, REFINE, ratio_within=True, is_share=True, **more)

    if not refined:
        return []
    found = [
        measure(name, figures.RATIOS[key], headline=is_headline, lower_is_better=key == "leak_rate")
        for key, (name, is_headline) in OF_CHAINS.items()
    ]
    for number in range(refined[0].headers[REFINE]["rounds"]):
        for curve, key, direction in CURVES:
            ratio, place = figures.at_round(number)[key], (curve, number)
            found.append(measure(f"{curve} at round {number}", ratio, by_round=place, lower_is_better=direction))
    return [each for each in found if each.values]
