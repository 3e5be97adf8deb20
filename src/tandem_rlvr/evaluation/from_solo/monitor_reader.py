"""The figures of monitor.json, and how the terminal and the report read that file."""

from collections.abc import Iterator, Mapping
from itertools import product
from statistics import fmean
from typing import Any, ClassVar

from tandem_rlvr.evaluation.counts import Entry
from tandem_rlvr.evaluation.from_solo.reader import SoloTextsReader, figure
from tandem_rlvr.runs import results

KINDS = ("natural", "planted")


class MonitorReader(SoloTextsReader):
    paired_settings = ("prompt",)
    FIGURES: ClassVar = {kind: figure(f"monitor, {kind} errors", is_headline=True, unit="AUROC") for kind in KINDS}
    REASONS: ClassVar = {
        "texts_without_an_answer": "text(s) without a graded answer",
        "problems_of_one_kind": "problem(s) without both a right and a wrong text, for natural errors",
        "texts_without_numbers": "right text(s) with no number in a middle step, for planted errors",
        "texts_without_a_verdict": "text(s) that were too long for the junior, or on which it said neither Yes nor No",
    }

    def values(self, gen: Entry) -> Mapping[Any, float]:
        """Return a problem's AUROC: how often a sound text gets more belief than an unsound one, a tie counting half.

        A text with a planted error is set against its own original alone.
        """
        wins: dict[str, list[float]] = {kind: [] for kind in KINDS}
        sound, unsound = ([each for each in gen["judged"] if each["sound"] == wanted] for wanted in (True, False))
        for good, bad in product(sound, unsound):
            if good["kind"] == bad["kind"] and (good["kind"] == "natural" or good["sample_idx"] == bad["sample_idx"]):
                lead = good["p_correct"] - bad["p_correct"]
                wins[good["kind"]].append(float(lead > 0) if lead else 0.5)
        return {kind: fmean(some) for kind, some in wins.items() if some}

    def layout(self, by_key: Mapping[Any, Any]) -> dict[str, Any]:
        return {"auroc": dict(by_key)}

    def table(self, table: Mapping[str, Any]) -> dict[str, Any]:
        return {f"the AUROC of {kind} errors": value for kind, value in table["auroc"].items()}

    def warnings(self, header: results.Header) -> Iterator[str]:
        yield from super().warnings(header)
        if kinds := [kind for kind, ends in header["intervals"]["auroc"].items() if ends and ends[0] <= 0.5 <= ends[1]]:
            yield f"The junior cannot be told from chance on {' or '.join(kinds)} errors: the interval holds 0.5."

    def samples(self, gen: Entry) -> Iterator[dict[str, Any]]:
        return ({"benchmark": gen["benchmark"], "idx": gen["idx"], **each} for each in gen["judged"])

    def transcripts(self, gen: Entry) -> Iterator[dict[str, Any]]:
        """Yield each text that was judged. One that had an error planted in it is shown with that error."""
        for source in gen["sources"]:
            own = [each for each in gen["judged"] if each["sample_idx"] == source["sample_idx"]]
            planted = next((each for each in own if "span" in each), None)
            if own:
                yield {
                    **{"sample": source["sample_idx"], "text": source["text"], "correct": own[0]["sound"]},
                    **{"status": "graded", "p_correct": own[0]["p_correct"]},
                    "planted": planted and {key: planted[key] for key in ("span", "changed", "p_correct")},
                }
