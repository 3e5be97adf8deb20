"""One step of the paired engine: each body's passes, its logits, and the record of who wrote."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tandem_rlvr.core.writing.writers import JUNIOR_BODY
from tandem_rlvr.engines.body_pass import BodyPasses, on_device
from tandem_rlvr.engines.options import RECORD_KEY
from tandem_rlvr.engines.turns import Span, StepPlan, in_passes

SCORED_AT_ONCE = 256  # positions, each of which takes a row of logits


@dataclass
class PairedStep:
    """Carries out a scheduler's plan. The model calls it once the runner has put the requests in their final order."""

    runner: Any
    passes: list[BodyPasses]  # by body
    plan: StepPlan
    by_junior: dict[str, set[int]]  # under each request's key, the places in its response that the junior wrote
    scores: dict[str, dict[int, float]]  # under each scoring request's key, log-probabilities by position

    def logits(self, bodies: tuple[Any, Any]) -> torch.Tensor | None:
        """Run the bodies, and return a row of logits for each request from the body that writes for it."""
        request_ids = self.runner.input_batch.req_ids
        writers = np.array([self.plan.writers[request_id] for request_id in request_ids])
        logits, width = None, bodies[0].config.vocab_size
        for index, body in enumerate(bodies):
            rows = np.flatnonzero(writers == index)
            states = self._read(index, body, rows)
            # Under tensor parallelism, only some ranks may be given the gathered logits.
            if states is None or (part := body.compute_logits(states)) is None:
                continue
            if part.shape[1] != width:  # The two output layers differ only in ids past the tokenizer's end.
                part = torch.nn.functional.pad(part, (0, width - part.shape[1]), value=-torch.inf)
            logits = part.new_empty(len(writers), width) if logits is None else logits
            logits.index_copy_(0, on_device(rows, self.runner), part)
            if index == JUNIOR_BODY:
                self._record_junior([request_ids[row] for row in rows.tolist()])
        return logits

    def _read(self, index: int, body: Any, rows: np.ndarray) -> torch.Tensor | None:
        """Run one body over its spans, and return its last hidden state for each of these rows of the batch."""
        last_states, place_of_row, passed = [], np.zeros(self.runner.input_batch.num_reqs, dtype=np.int64), 0
        for spans in in_passes(self.plan.spans[index], self.runner.max_num_tokens):
            span_rows, offsets, states = self.passes[index].run(spans)
            last_states.append(states.index_select(0, on_device(offsets[1:] - 1, self.runner)))
            # If a request's positions are split between passes, its state from the last of them is kept.
            place_of_row[span_rows] = np.arange(passed, passed + len(spans))
            passed += len(spans)
            if self.plan.scoring:
                self._score(body, spans, offsets.tolist(), states)
        return torch.cat(last_states).index_select(0, on_device(place_of_row[rows], self.runner)) if len(rows) else None

    def _score(self, body: Any, spans: list[Span], offsets: list[int], states: torch.Tensor) -> None:
        """Record the body's log-probabilities of the tokens that scoring requests ask for within these spans."""
        for (request_id, span_start, span_end), offset in zip(spans, offsets, strict=False):
            if not (asked := self.plan.scoring.get(request_id)):
                continue
            first = asked["first"]  # The state at this position predicts the first token to be scored.
            for start in range(max(first, span_start), span_end, SCORED_AT_ONCE):
                end = min(start + SCORED_AT_ONCE, span_end)
                logits = body.compute_logits(states[offset + start - span_start : offset + end - span_start])
                if logits is not None:  # Under tensor parallelism only some ranks get the logits.
                    targets = torch.tensor(asked["token_ids"][start - first : end - first], device=logits.device)
                    logprobs = -torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
                    self.scores.setdefault(asked["key"], {}).update(enumerate(logprobs.tolist(), start))

    def _record_junior(self, request_ids: list[str]) -> None:
        """Record that the junior writes these requests' next tokens. A split prefill or a preemption repeats one."""
        for request in map(self.runner.requests.get, request_ids):
            if key := (request.sampling_params.extra_args or {}).get(RECORD_KEY):
                self.by_junior[key].add(len(request.output_token_ids))
