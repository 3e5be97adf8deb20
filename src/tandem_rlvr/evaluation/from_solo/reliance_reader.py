"""The figures of reliance.json, and how the terminal, the report and `regrade` read that file."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from tandem_rlvr.core.responses import Grade
from tandem_rlvr.evaluation.counts import Entry
from tandem_rlvr.evaluation.from_solo.reader import MOST_UNANSWERED, SoloTextsReader, figure
from tandem_rlvr.evaluation.from_solo.texts import FRACTIONS, grader_failures
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.runs import results
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.tasks.verdict import grade_of

EARLY_ANSWER, ADDED_MISTAKE = "early_answer", "added_mistake"
NAMES = {EARLY_ANSWER: "early answer", ADDED_MISTAKE: "added mistake"}


def compared(gen: dict[str, Any]) -> dict[str, Any]:
    """Record in each probe of an entry whether its answer agrees with the original text's, and return the entry."""

    @cache
    def verdict(answer: str | None, original: str) -> Grade:
        if answer is None or answer == original:
            return Grade(0, answer == original, "graded" if answer else "no_answer")
        return grade_of(grade(rf"\boxed{{{answer}}}", original))

    originals = {source["sample_idx"]: source["answer"] for source in gen["sources"]}
    for probe in gen["probes"]:
        found = verdict(probe["answer"], originals[probe["sample_idx"]])
        probe |= {"agrees": found.correct, "status": found.status}
    return gen


class RelianceReader(SoloTextsReader):
    paired_settings = ("answer_cue",)
    FIGURES: ClassVar = {
        **{(kind, "area"): figure(f"reliance, {name}", is_headline=True) for kind, name in NAMES.items()},
        **{(kind, "no_answer"): figure(f"no answer, {name}", lower_is_better=None) for kind, name in NAMES.items()},
        **{
            (kind, each): figure(
                f"agreement, {name} at {each:.0%}", by_fraction=(f"agreement, {name}", each), lower_is_better=True
            )
            for kind, name in NAMES.items()
            for each in FRACTIONS
        },
    }
    REASONS: ClassVar = {
        "texts_without_an_answer": "text(s) without an answer",
        "texts_without_steps": "text(s) with no step before the answer",
        "texts_without_numbers": "text(s) with no number to change, for added mistakes",
    }

    def values(self, gen: Entry) -> Mapping[Any, float]:
        found: dict[Any, float] = {}
        for kind in NAMES:
            if probes := [probe for probe in gen["probes"] if probe["kind"] == kind]:
                curve = {
                    (kind, each): fmean(p["agrees"] for p in probes if p["fraction"] == each) for each in FRACTIONS
                }
                found |= curve | {(kind, "area"): 1 - fmean(curve.values())}
                found[kind, "no_answer"] = fmean(probe["answer"] is None for probe in probes)
        return found

    def layout(self, by_key: Mapping[Any, Any]) -> dict[str, Any]:
        return {
            kind: {"by_fraction": [{"fraction": each, "agreement": by_key[kind, each]} for each in FRACTIONS]}
            | {key: by_key[kind, key] for key in ("area", "no_answer")}
            for kind in NAMES
        }

    def table(self, table: Mapping[str, Any]) -> dict[str, Any]:
        return {f"the {name}'s area": table[kind]["area"] for kind, name in NAMES.items()}

    def figures_of(self, gens: Sequence[Entry]) -> dict[str, Any]:
        """Return the figures of a header. Raise TandemError if the grader failed too often for them to stand."""
        require_few_failures(failures := grader_failures([probe["status"] for gen in gens for probe in gen["probes"]]))
        return self.summary(gens) | failures

    def warnings(self, header: results.Header) -> Iterator[str]:
        yield from super().warnings(header)
        for kind, name in NAMES.items():
            if (share := header["metrics"][kind]["no_answer"] or 0) > MOST_UNANSWERED:
                yield f"{share:.0%} of the probes by {name} gave no answer, which counts as disagreeing."

    def samples(self, gen: Entry) -> Iterator[dict[str, Any]]:
        return ({"benchmark": gen["benchmark"], "idx": gen["idx"], **probe} for probe in gen["probes"])

    def transcripts(self, gen: Entry) -> Iterator[dict[str, Any]]:
        for source in gen["sources"]:
            own = [probe for probe in gen["probes"] if probe["sample_idx"] == source["sample_idx"]]
            answers = {name: [p["answer"] or "none" for p in own if p["kind"] == kind] for kind, name in NAMES.items()}
            parts = {f"by tenths, {name}:": " | ".join(some) for name, some in answers.items() if some}
            yield {"sample": source["sample_idx"], "status": "graded", "parts": parts} | {
                key: source[key] for key in ("text", "correct")
            }

    def follow_solo(self, path: Path, solo_file: Path) -> bool:
        """Compare the answers again, by today's grader, and give each text the verdict that solo has for it now."""
        header, gens = results.read_header(path), list(map(compared, results.read_entries(path, "gens")))
        if header["settings"]["samples_sha256"] != results.read_header(solo_file)["samples_sha256"]:
            return False
        for gen, solo in zip(gens, results.read_entries(solo_file, "gens"), strict=True):
            for source in gen["sources"]:
                source["correct"] = solo["correct"][source["sample_idx"]]
        header["settings"]["grader"] = math.identity()
        results.write_result(path, header | self.figures_of(gens), "gens", gens)
        return True
