"""The measures that a report compares, each with its values for every problem of every result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tandem_rlvr.core.pass_at_k import powers_of_two
from tandem_rlvr.core.statistics import Statistic, difference
from tandem_rlvr.evaluation.folders import PHASES
from tandem_rlvr.evaluation.phase import reader_of
from tandem_rlvr.evaluation.sampled import unpaired
from tandem_rlvr.report.folders import SOLO, Part, ResultFolder

PerProblem = dict[int, tuple[str, tuple[float, ...]]]  # a problem's benchmark and values


@dataclass(frozen=True, eq=False)
class Measure:
    name: str
    unit: str  # "%", "nats", "tokens", "answers" or "AUROC"
    values: dict[ResultFolder, PerProblem]
    part: Part = SOLO
    junior: str = ""  # its name
    k: int | None = None  # if it is a pass@k
    headline: bool = False
    ratio_within: bool = False  # the two values are a sum and a count
    ratio_overall: bool = False  # the figure is one macro average over another
    lower_is_better: bool | None = False  # None if neither is
    is_share: bool = False  # like a pass@k, it cannot be over 1
    by_round: tuple[str, int] | None = None  # the curve that it is a point of, and its round
    by_fraction: tuple[str, float] | None = None  # the same for a curve over the share of a text that is kept
    is_signed: bool = False  # it can be below zero
    of_some_problems: bool = False  # a result has values for only some problems, which are pooled over the benchmarks
    within: Statistic | None = None  # what makes a benchmark's figure of its mean values, if it is no plain ratio

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    @property
    def digits(self) -> int:
        return 1 if self.unit in ("%", "tokens") else 3

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit}{'; lower is better' if self.lower_is_better else ''})"

    def functions(self, paired: bool) -> tuple[Statistic, Statistic]:
        """Return the two functions that `statistics.estimate` takes.

        A paired row has the arm's values and then the baseline's.
        """
        within: Statistic = (lambda means: means[0::2] / means[1::2]) if self.ratio_within else (lambda means: means)

        def statistic(means: Any) -> Any:
            figures = means[0::2] / means[1::2] if self.ratio_overall else means
            return difference(figures) if paired else figures[0]

        return statistic, self.within or within


def measures(evaluations: Sequence[ResultFolder], juniors: Mapping[str | None, str]) -> list[Measure]:
    ks = powers_of_two(
        min((tallies[0].samples for each in evaluations for tallies in each.tallies.values()), default=0)
    )
    headline_ks = {1, min(4, max(ks, default=1))}

    def passes(part: Part, k: int, *also: Part) -> dict[ResultFolder, PerProblem]:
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
    found.append(_diversity(evaluations))
    for part in dict.fromkeys(part for each in evaluations for part in each.tallies if part.phase not in PHASES):
        found += [
            Measure(f"{part.phase} pass@{k}", "%", passes(part, k), part, k=k, headline=k in headline_ks) for k in ks
        ]
    for revision, junior in juniors.items():
        team, read = Part("handoff", revision), Part("legibility", revision)
        found += [Measure(f"handoff pass@{k}", "%", passes(team, k), team, junior, k, k in headline_ks) for k in ks]
        for k in ks:
            name, values = f"handoff pass@{k} of solo", passes(team, k, SOLO)
            found.append(Measure(name, "%", values, team, junior, headline=k == max(headline_ks), ratio_overall=True))
        surprise: dict[ResultFolder, PerProblem] = {
            each: {idx: (name, (total, count)) for idx, (name, total, count) in each.cross_entropy[read].items()}
            for each in evaluations
            if read in each.cross_entropy
        }
        name = "junior's cross-entropy"
        found.append(Measure(name, "nats", surprise, read, junior, None, True, ratio_within=True, lower_is_better=True))
    return [measure for measure in (*found, *_of_counts(evaluations, juniors)) if measure.values]


def _diversity(folders: Sequence[ResultFolder]) -> Measure:
    """Return the distinct answers in solo. They grow with the samples, so all results must have equally many."""
    solos = {each: each.tallies[SOLO] for each in folders if SOLO in each.tallies}
    samples = {tallies[0].samples for tallies in solos.values()}
    values: dict[ResultFolder, PerProblem] = {
        each: {idx: (tally.benchmark, (tally.distinct_answers or 0,)) for idx, tally in enumerate(tallies)}
        for each, tallies in solos.items()
        if len(samples) == 1 and samples != {1} and all(tally.distinct_answers is not None for tally in tallies)
    }
    return Measure("solo diversity", "answers", values, lower_is_better=None)


def _of_counts(folders: Sequence[ResultFolder], juniors: Mapping[str | None, str]) -> Iterator[Measure]:
    """Yield the measures of the results that have their own readers.

    A folder is left out where a measure is undefined.
    """
    headers = {part: each.headers[part] for each in folders for part in each.counts}
    for part in sorted(headers, key=lambda part: PHASES.index(part.phase)):
        reader = reader_of(part.phase)
        assert reader
        for figure in reader.figures(headers[part]):
            values: dict[ResultFolder, PerProblem] = {}
            for each in folders:
                sums = {idx: (c.benchmark, c.sums(figure.counts)) for idx, c in enumerate(each.counts.get(part, ()))}
                if scored := {idx: found for idx, found in sums.items() if found[1][1]}:
                    values[each] = scored if reader.scores_some_problems else sums
            yield Measure(
                figure.title,
                figure.unit,
                values,
                part,
                juniors.get(part.junior, ""),
                headline=figure.is_headline,
                lower_is_better=figure.lower_is_better,
                is_share=figure.unit != "tokens",
                by_round=figure.by_round,
                by_fraction=figure.by_fraction,
                is_signed=figure.is_signed,
                of_some_problems=reader.scores_some_problems,
                within=figure.within,
            )
