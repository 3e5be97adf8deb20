"""Choosing the transcripts that fit in a page. A full evaluation holds a hundred million tokens."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.evaluation.results import task_in
from tandem_rlvr.tasks.task import TASKS

VERDICTS = {True: "correct", False: "wrong", None: "none"}
SHOWN_OF_A_ROUND = ("text", "correct", "status", "verification", "verdict", "accepted")


def judged_steps(spans: Sequence[Sequence[int]], verdicts: Sequence[bool] | None) -> list[tuple[int, int, bool]]:
    """Each step's start, end and verdict. Empty, unless there is a verdict for each."""
    if not verdicts or len(spans) != len(verdicts):
        return []
    return [(start, end, said) for (start, end), said in zip(spans, verdicts, strict=True)]


def _place(gen: Mapping[str, Any], sample: int) -> dict[str, Any]:
    about = {"problem": gen["messages"][-1]["content"], "gold": TASKS[task_in(gen)].shown_gold(gen["gold"])}
    return {"benchmark": gen["benchmark"], "idx": gen["idx"], "sample": sample, **about}


class TranscriptSample:
    """A fixed random choice within a budget, shared evenly among benchmarks and verdicts.

    Samples with token-by-token detail come first, and every arm prefers the same problems.
    """

    def __init__(self, budget_bytes: int) -> None:
        self._room = budget_bytes
        self._heaps: dict[tuple[str, bool], list[Any]] = defaultdict(list)
        self._sizes: Counter[tuple[str, bool]] = Counter()

    def offer(self, gen: Mapping[str, Any], scored: Mapping[tuple[int, int], Mapping[str, Any]]) -> None:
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
                "authors": "".join(map(str, gen["senior_masks"][sample]))
                if lengths and "senior_masks" in gen
                else None,
                "parts": ({"reward": gen["rewards"][sample]} if "rewards" in gen else {})
                | (gen["reward_parts"][sample] if "reward_parts" in gen else {}),
                "detail": gen["details"][sample] if "details" in gen else "",
                "junior": scored.get(key, {}).get("junior"),
                "ce": scored.get(key, {}).get("ce"),
                "surprise": scored.get(key, {}).get("token_ce"),
            }
            self._keep(kind, rank, transcript)

    def offer_chains(self, gen: Mapping[str, Any]) -> None:
        for sample, chain in enumerate(gen["chains"]):
            last, rank = chain[-1], (True, -sample, uniform("transcript", gen["idx"]))
            transcript = {
                **_place(gen, sample),
                **{key: last[key] for key in ("correct", "status")},
                "ending": "room" if last["out_of_room"] else last["finish_reason"],
                "chain": [{key: each[key] for key in SHOWN_OF_A_ROUND} for each in chain],
                "parts": {},
                "junior": None,
            }
            self._keep((gen["benchmark"], last["correct"]), rank, transcript)

    def offer_verified(self, gen: Mapping[str, Any]) -> None:
        for sample, each in enumerate(gen["solutions"]):
            label = each.get("first_error")
            transcript = {
                **_place(gen, sample),
                **{key: each[key] for key in ("text", "correct", "verification")},
                "gold": gen["gold"] or None,
                "status": "graded",
                "steps": judged_steps(each["step_spans"], each["step_verdicts"]),
                "parts": {"verdict": VERDICTS[each["verdict"]]}
                | ({} if label is None else {"first error": f"at step {label + 1}" if label >= 0 else "none"}),
                "junior": None,
            }
            self._keep(
                (gen["benchmark"], each["correct"]), (True, -sample, uniform("transcript", gen["idx"])), transcript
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
