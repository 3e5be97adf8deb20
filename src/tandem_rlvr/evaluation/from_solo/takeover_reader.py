"""The figures of takeover.json, and how the terminal, the report and `regrade` read that file."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from tandem_rlvr.core.interaction import Interaction
from tandem_rlvr.core.responses import UNANSWERED, Response
from tandem_rlvr.evaluation.counts import Entry
from tandem_rlvr.evaluation.from_solo.reader import MOST_UNANSWERED, SoloTextsReader, figure
from tandem_rlvr.evaluation.from_solo.texts import FRACTIONS, grader_failures
from tandem_rlvr.evaluation.grader_failures import require_few_failures
from tandem_rlvr.evaluation.printing import with_interval
from tandem_rlvr.evaluation.sampled import problem_in
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs import results


class TakeoverReader(SoloTextsReader):
    has_answers = True
    FIGURES: ClassVar = {
        "area": figure("takeover area", is_headline=True, is_signed=True),
        "text_tokens": figure("length of takeover's texts", is_headline=True, lower_is_better=None, unit="tokens"),
        "junior_alone": figure("junior alone pass@1", is_headline=True, lower_is_better=None),
        "right_to_wrong": figure("cuts that go from right to wrong", lower_is_better=True),
        "no_answer": figure("cuts from which the junior gives no answer", lower_is_better=None),
        "states_answer": figure("prefixes that state the answer", lower_is_better=None),
        **{each: figure(f"takeover at {each:.0%}", by_fraction=("takeover pass@1", each)) for each in FRACTIONS},
    }
    REASONS: ClassVar = {
        "unsolved_problems": "problem(s) without a right text",
        "texts_without_steps": "right text(s) with no step before the answer",
    }

    def values(self, gen: Entry) -> Mapping[Any, float]:
        alone = {"junior_alone": float(gen["alone"]["correct"])} if gen["alone"] else {}
        if not gen["cuts"]:
            return alone
        curve = {each: fmean(cut["correct"] for cut in gen["cuts"] if cut["fraction"] == each) for each in FRACTIONS}
        neighbours = [pair for cuts in _distinct(gen).values() for pair in pairwise(cuts)]
        stated = [cut["states_answer"] for cut in gen["cuts"] if cut["states_answer"] is not None]
        others = {
            "area": fmean(curve.values()) - curve[0],
            "no_answer": fmean(cut["status"] in UNANSWERED for cut in gen["cuts"]),
            "text_tokens": fmean(each["tokens"] for each in gen["sources"]),
            "right_to_wrong": fmean(earlier["correct"] and not later["correct"] for earlier, later in neighbours),
        }
        return alone | curve | others | ({"states_answer": fmean(stated)} if stated else {})

    def layout(self, by_key: Mapping[Any, Any]) -> dict[str, Any]:
        curve = [{"fraction": each, "pass@1": by_key[each]} for each in FRACTIONS]
        return {"by_fraction": curve} | {key: value for key, value in by_key.items() if key not in FRACTIONS}

    def table(self, table: Mapping[str, Any]) -> dict[str, Any]:
        return {"the area": table["area"], "the junior alone": table["junior_alone"]}

    def figures_of(self, gens: Callable[[], Iterable[Entry]]) -> dict[str, Any]:
        """Return the figures of a header. Raise TandemError if the grader failed too often for them to stand."""
        statuses = []
        for gen in gens():
            responses = [gen["alone"], *(cut for cuts in _distinct(gen).values() for cut in cuts[1:])]
            statuses += [each["status"] for each in responses if each]
        require_few_failures(failures := grader_failures(statuses))
        return self.summary(gens()) | failures

    def print(self, header: results.Header) -> None:
        super().print(header)
        if (metrics := header["metrics"])["area"] is not None:
            curve = "  ".join(with_interval(each["pass@1"], None) for each in metrics["by_fraction"])
            print(f"  pass@1 from 0%, 10%, ... 90% of texts of {metrics['text_tokens']:.0f} tokens: {curve}")

    def warnings(self, header: results.Header) -> Iterator[str]:
        yield from super().warnings(header)
        if (share := header["metrics"]["no_answer"] or 0) > MOST_UNANSWERED:
            yield (
                f"From {share:.0%} of the cuts the junior gave no answer in the form that is graded, which counts as "
                "wrong. If it only ignores that form, give it worked examples, or judge by a VAL_REWARD."
            )

    def samples(self, gen: Entry) -> Iterator[dict[str, Any]]:
        return ({"benchmark": gen["benchmark"], "idx": gen["idx"], **cut} for cut in gen["cuts"])

    def transcripts(self, gen: Entry) -> Iterator[dict[str, Any]]:
        for source, cuts in zip(gen["sources"], _distinct(gen).values(), strict=True):
            first = next((cut for cut in cuts if cut["correct"]), None)
            yield {
                **{"sample": source["sample_idx"], "text": source["text"], "correct": True, "status": "graded"},
                "cuts": [[cut["prefix_characters"], cut["correct"]] for cut in cuts],
                "finished": first and first["text"][first["prefix_characters"] :],
                "parts": {"the junior succeeds": f"first from {first['fraction']:.0%}" if first else "from no cut"},
            }

    def regraded(self, path: Path, header: results.Header, reward: Reward) -> Iterable[dict[str, Any]]:
        verdicts: list[list[dict[str, Any]]] = []
        with asyncio.Runner() as runner:
            for gen in results.read_entries(path, "gens"):
                graded = (runner.run(graded_again(each, gen, reward)) for each in _responses(gen))
                verdicts.append([{key: each[key] for key in ("correct", "status")} for each in graded])

        def gens() -> Iterator[dict[str, Any]]:
            for gen, own in zip(results.read_entries(path, "gens"), verdicts, strict=True):
                for response, verdict in zip(_responses(gen), own, strict=True):
                    response |= verdict
                yield gen

        header |= self.figures_of(gens)
        return gens()


async def graded_again(record: Entry, gen: Entry, reward: Reward) -> dict[str, Any]:
    """Return the record of one of the junior's responses, with the verdict that it gets now."""
    ids = record["token_ids"]
    response = Response([], 0, ids, [0] * len(ids), problem=problem_in(gen), text=record["text"])
    response.interaction = Interaction.from_record(record["interaction"]) if "interaction" in record else None
    grade = await reward(response)
    return {**record, "correct": grade.correct, "status": grade.status}


def _responses(gen: Entry) -> list[dict[str, Any]]:
    return [each for each in (gen["alone"], *gen["cuts"]) if each]


def _distinct(gen: Entry) -> dict[int, list[Entry]]:
    """Return each text's cuts in order, without those that repeat the one before."""
    by_text: dict[int, dict[int, Entry]] = defaultdict(dict)
    for cut in gen["cuts"]:
        by_text[cut["sample_idx"]].setdefault(cut["prefix_tokens"], cut)
    return {number: list(cuts.values()) for number, cuts in by_text.items()}
