"""How the terminal, the report and `regrade` read verify.json and first_error.json."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tandem_rlvr.evaluation.counts import Counts, Entry, Figure, ResultReader
from tandem_rlvr.evaluation.printing import print_figures
from tandem_rlvr.report.transcripts import VERDICTS, judged_steps
from tandem_rlvr.runs.results import Header

from . import figures, judging


class VerdictsReader(ResultReader):
    paired_settings = ("prompts",)

    def counts(self, header: Header, gen: Entry) -> Counts:
        return figures.counts_of(gen)

    def figures(self, header: Header) -> Iterable[Figure]:
        return figures.FIGURES[header["phase"]].values()

    def samples(self, gen: Entry) -> Iterator[dict[str, Any]]:
        for sample, solution in enumerate(gen["solutions"]):
            yield {"benchmark": gen["benchmark"], "idx": gen["idx"], "sample_idx": sample} | solution

    def transcripts(self, gen: Entry) -> Iterator[dict[str, Any]]:
        for each in gen["solutions"]:
            parts = {"verdict": VERDICTS[each["verdict"]]}
            if (label := each.get("first_error")) is not None:
                parts["first error"] = f"at step {label + 1}" if label >= 0 else "none"
            yield {
                **{key: each[key] for key in ("text", "correct", "verification")},
                "gold": gen["gold"] or None,
                "status": "graded",
                "steps": judged_steps(each["step_spans"], each["step_verdicts"]),
                "parts": parts,
            }

    def print(self, header: Header) -> None:
        print(f"{header['phase']}: %, with 95% intervals")
        print_figures(header, {key: figure.title for key, figure in figures.FIGURES[header["phase"]].items()})
        of_form = list(figures.OF_FORM.items())[:4]
        print("  " + ", ".join(f"{figure.title} {header['metrics'][key]:.0%}" for key, figure in of_form))

    def warnings(self, header: Header) -> Iterator[str]:
        return figures.warnings(header)

    def facts(self, header: Header, name: str, problems: Sequence[Counts]) -> dict[str, list[str]]:
        return {"Verifiers": [f"for {name}, {header['verifier']}"]}


class SoloVerdictsReader(VerdictsReader):
    """Reads verify.json, whose truth is that of the solo result beside it."""

    def right_in_solo(self, gen: Entry) -> int:
        return sum(each["correct"] for each in gen["solutions"])

    def follow_solo(self, path: Path, solo_file: Path) -> bool:
        judging.follow_regraded(solo_file, path)
        return True
