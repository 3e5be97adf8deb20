"""Choosing the transcripts that fit in a page. A full evaluation holds a hundred million tokens."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.runs.results import task_in
from tandem_rlvr.tasks.task import for_showing

AUTHORS = {"0": "junior", "1": "senior", "2": "environment"}
VERDICTS = {True: "correct", False: "wrong", None: "none"}


def judged_steps(spans: Sequence[Sequence[int]], verdicts: Sequence[bool] | None) -> list[tuple[int, int, bool]]:
    """Return each step's start, end and verdict. The list is empty unless there is a verdict for each step."""
    if not verdicts or len(spans) != len(verdicts):
        return []
    return [(start, end, said) for (start, end), said in zip(spans, verdicts, strict=True)]


def author_digits(senior_mask: Sequence[int], environment_mask: Sequence[int] | None) -> str:
    """Return the digit of each token's author, as the page has them. AUTHORS gives their meanings."""
    observed = environment_mask or [0] * len(senior_mask)
    return "".join("2" if given else str(by_senior) for by_senior, given in zip(senior_mask, observed, strict=True))


def with_opening(question: str, interaction: Mapping[str, Any] | None) -> str:
    """Return a problem's text, followed by what an environment added to it."""
    return "\n\n".join(filter(None, [question, interaction["opening"] if interaction else ""]))


def _authors_of(gen: Mapping[str, Any], sample: int) -> str | None:
    observed = gen["environment_masks"][sample] if "environment_masks" in gen else None
    if "senior_masks" in gen:
        return author_digits(gen["senior_masks"][sample], observed)
    return author_digits([1] * len(observed), observed) if observed else None


def _place(gen: Mapping[str, Any], sample: int) -> dict[str, Any]:
    played = gen["interactions"][sample] if "interactions" in gen else None
    about = {
        "problem": with_opening(gen["messages"][-1]["content"], played),
        "gold": for_showing(task_in(gen)).shown_gold(gen["gold"]),
    }
    return {"benchmark": gen["benchmark"], "idx": gen["idx"], "sample": sample, **about}


class TranscriptSample:
    """A fixed random choice of transcripts within a budget of bytes, shared evenly among benchmarks and verdicts.

    Samples with token-by-token detail are preferred, and every arm prefers the same problems.
    """

    def __init__(self, budget_bytes: int) -> None:
        self._room = budget_bytes
        self._heaps: dict[tuple[str, bool], list[Any]] = defaultdict(list)
        self._sizes: Counter[tuple[str, bool]] = Counter()

    def offer(self, gen: Mapping[str, Any], readings: Mapping[tuple[int, int], Any]) -> None:
        """Offer a problem's samples. `readings` holds each junior's surprise at a sample, by the sample's key."""
        for sample, text in enumerate(gen["texts"]):
            kind, key = (gen["benchmark"], gen["correct"][sample]), (gen["idx"], sample)
            lengths = gen["token_lengths"][sample] if sample < len(gen["token_lengths"]) else None
            rank, heap = (lengths is not None, -sample, uniform("transcript", gen["idx"])), self._heaps[kind]
            if heap and rank < heap[0][0] and self._room < len(text):
                continue
            transcript = {
                **_place(gen, sample),
                "correct": gen["correct"][sample],
                "status": gen["statuses"][sample],
                "ending": gen["finish_reasons"][sample],
                "text": text,
                "lengths": lengths,
                "authors": _authors_of(gen, sample) if lengths else None,
                "parts": ({"reward": gen["rewards"][sample]} if "rewards" in gen else {})
                | (gen["reward_parts"][sample] if "reward_parts" in gen else {}),
                "detail": gen["details"][sample] if "details" in gen else "",
                "readings": readings.get(key, []),
            }
            self._keep(kind, rank, transcript)

    def offer_shown(self, gen: Mapping[str, Any], samples: Iterable[dict[str, Any]]) -> None:
        """Offer a problem's samples, which a result's own reader has put into the page's form."""
        for number, sample in enumerate(samples):
            transcript = {**_place(gen, number), "parts": {}, **sample}
            self._keep(
                (gen["benchmark"], sample["correct"]), (True, -number, uniform("transcript", gen["idx"])), transcript
            )

    def _keep(self, kind: tuple[str, bool], rank: Any, transcript: dict[str, Any]) -> None:
        size = len(json.dumps(transcript, separators=(",", ":")))
        heapq.heappush(self._heaps[kind], (rank, (transcript["idx"], transcript["sample"]), size, transcript))
        self._sizes[kind] += size
        self._room -= size
        while self._room < 0:
            fullest = self._sizes.most_common(1)[0][0]
            freed = heapq.heappop(self._heaps[fullest])[2]
            self._sizes[fullest] -= freed
            self._room += freed

    def kept(self) -> list[dict[str, Any]]:
        return [entry[3] for entry in sorted((e for heap in self._heaps.values() for e in heap), key=lambda e: e[1])]
