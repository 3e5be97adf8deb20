"""What the readers of takeover, monitor and reliance share: their figures' intervals, their counts and their tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import note, printable
from tandem_rlvr.evaluation.counts import Counts, Entry, Figure, ResultReader
from tandem_rlvr.evaluation.from_solo.texts import verdicts_hash
from tandem_rlvr.evaluation.printing import print_table, with_interval
from tandem_rlvr.runs import results
from tandem_rlvr.runs.results import Header

MOST_UNANSWERED = 0.1  # Above this share of responses without an answer, a result has a warning.
POOLED = None  # in place of a benchmark's name


class SoloTextsReader(ResultReader):
    """Reads a result that starts from solo's texts. A figure is a mean over the problems that have a value for it."""

    scores_some_problems = True
    FIGURES: ClassVar[Mapping[Any, Figure]]
    REASONS: ClassVar[Mapping[str, str]]  # why a text or a problem was not scored, by its key in `not_scored`

    def values(self, gen: Entry) -> Mapping[Any, float]:
        """Return a problem's value for each key of FIGURES that it has one for."""
        raise NotImplementedError

    def layout(self, by_key: Mapping[Any, Any]) -> dict[str, Any]:
        """Arrange the figures, or their intervals, as the result file has them."""
        raise NotImplementedError

    def table(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """Pick from that arrangement the figures that the terminal shows, by their headings."""
        raise NotImplementedError

    def figures(self, header: Header) -> Iterable[Figure]:
        return self.FIGURES.values()

    def counts(self, header: Header, gen: Entry) -> Counts:
        events: list[tuple[str, float]] = [("samples", sum(1 for _ in self.transcripts(gen)))]
        for key, value in self.values(gen).items():
            (of_value,), (of_problems,) = self.FIGURES[key].counts
            events += [(of_value, value), (of_problems, 1)]
        return Counts.of(gen, events)

    def summary(self, gens: Iterable[Entry]) -> dict[str, Any]:
        """Return the figures of a header, for all benchmarks' problems together and under `by_benchmark`."""
        problems, not_scored = [], Counter(dict.fromkeys(self.REASONS, 0))
        for gen in gens:
            problems.append(self.counts({}, gen))
            not_scored.update(gen["not_scored"])
        names = (POOLED, *dict.fromkeys(each.benchmark for each in problems))
        rows = {name: {key: _rows(problems, name, figure) for key, figure in self.FIGURES.items()} for name in names}
        found = {
            name: {key: statistics.estimate([some]) if some else (None, None) for key, some in rows[name].items()}
            for name in names
        }

        def arranged(pick: Callable[[str | None, Any], Any]) -> dict[str, Any]:
            tables = {name: self.layout({key: pick(name, key) for key in self.FIGURES}) for name in names}
            return tables.pop(POOLED) | {"by_benchmark": tables}

        return {
            "metrics": arranged(lambda name, key: found[name][key][0]),
            "intervals": arranged(lambda name, key: found[name][key][1]),
            "problems_scored": arranged(lambda name, key: len(rows[name][key])),
            "not_scored": dict(not_scored),
        }

    def print(self, header: Header) -> None:
        names = [*header["benchmarks"], *([POOLED] if header["benchmarks"][1:] else [])]
        rows = [["", *self.table(header["metrics"])]]
        for name in names:
            values, intervals, problems = (
                self.table(header[part]["by_benchmark"][name] if name else header[part]).values()
                for part in ("metrics", "intervals", "problems_scored")
            )
            cells = zip(values, intervals, problems, strict=True)
            rows.append([name or "all", *(f"{with_interval(value, ends)} on {n}" for value, ends, n in cells)])
        junior = f", by {header['junior']}" if "junior" in header else ""
        print(printable(f"{header['phase']}{junior}: %, with 95% intervals, on so many problems"))
        print_table(rows)
        if counts := self._not_scored(header):
            print(f"  not scored: {counts}")

    def _not_scored(self, header: Header) -> str:
        return "; ".join(f"{count} {self.REASONS[key]}" for key, count in header["not_scored"].items() if count)

    def facts(self, header: Header, name: str, problems: Any) -> dict[str, list[str]]:
        counts = self._not_scored(header)
        return {"Not scored": [f"{name}, {header['phase']}: {counts}"]} if counts else {}

    def warnings(self, header: Header) -> Iterator[str]:
        for heading, count in self.table(header["problems_scored"]).items():
            if not count:
                yield f"No problem could be scored for {heading}, so there is no such figure."
            elif count < statistics.FEWEST_PROBLEMS:
                yield f"So few problems could be scored for {heading} that it has no interval, and says little."
        if failed := header.get("grader_timeouts", 0) + header.get("grader_errors", 0):
            yield f"The grader timed out or failed on {failed} answer(s), which count as wrong."

    def right_in_solo(self, gen: Entry) -> int | None:
        return gen.get("right_in_solo")

    def follow_solo(self, path: Path, solo_file: Path) -> bool:
        """Set the result aside if it chose its texts by verdicts that have changed, as it would now choose others."""
        recorded = results.read_header(path)["settings"].get("verdicts_sha256")
        if recorded not in (None, verdicts_hash(solo_file)):
            aside = path.rename(path.with_name(f"{path.name}.{recorded[:8]}.outdated"))
            note(f"{path.name} chose its texts by the old verdicts, and is now {aside}. Evaluate again to replace it.")
        return False


def figure(title: str, **details: Any) -> Figure:
    """Return a figure that is the mean of one value over the problems which have it."""
    return Figure(title, [[title], [f"problems with {title}"]], **details)


def _rows(problems: list[Counts], benchmark: str | None, of: Figure) -> list[statistics.ProblemValue]:
    sums = ((each.problem, each.sums(of.counts)) for each in problems if benchmark in (POOLED, each.benchmark))
    return [(problem, value) for problem, (value, is_scored) in sums if is_scored]
