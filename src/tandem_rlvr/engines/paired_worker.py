"""A vLLM worker's part in the paired engine: running its steps, recording the authors, and restoring the junior's
weights.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.v1.kv_cache_interface import FullAttentionSpec, SlidingWindowSpec

from tandem_rlvr.engines import checksum
from tandem_rlvr.engines.body_pass import BodyPasses
from tandem_rlvr.engines.options import RECORD_KEY, SCORING
from tandem_rlvr.engines.paired_model import TandemPairedForCausalLM
from tandem_rlvr.engines.reloading import load_in_place
from tandem_rlvr.engines.turns import Span, StepPlan, in_passes
from tandem_rlvr.engines.worker import WorkerTools, fingerprint

CACHE_LAYOUT = ("block_size", "num_kv_heads", "head_size", "head_size_v", "dtype", "kv_quant_mode")
SCORED_AT_ONCE = 256  # positions, each of which takes a row of logits


@dataclass
class PairedStep:
    """One step of the paired engine.

    The model calls it once the runner has put the step's rows in their final order.
    """

    runner: Any
    passes: list[BodyPasses]  # by body
    plan: StepPlan
    records: dict[str, list[int]]  # under each request's key, the body that wrote each of its tokens
    scores: dict[str, dict[int, float]]  # under each scoring request's key, log-probabilities by position

    def read(self, bodies: tuple[Any, Any]) -> torch.Tensor:
        runner, batch = self.runner, self.runner.input_batch
        states: list[torch.Tensor] = []
        last_state, width = {}, max(body.config.hidden_size for body in bodies)
        for index, body in enumerate(bodies):
            for spans in in_passes(self.plan.spans[index], runner.max_num_tokens):
                for place, span in enumerate(spans, start=sum(map(len, states))):
                    last_state[span.request_id, index] = place
                last_states, all_states = self.passes[index].run(spans)
                states.append(torch.nn.functional.pad(last_states, (0, width - last_states.shape[1])))
                if any(map(self._scoring_of, spans)):
                    self._score(body, spans, all_states)
        wanted = torch.tensor([last_state[name, self.plan.writers[name]] for name in batch.req_ids])
        scheduled = runner.query_start_loc.cpu[: batch.num_reqs + 1].diff()
        return torch.cat(states)[wanted.repeat_interleave(scheduled).to(runner.device, non_blocking=True)]

    def _scoring_of(self, span: Span) -> dict[str, Any] | None:
        return (self.runner.requests[span.request_id].sampling_params.extra_args or {}).get(SCORING)

    def _score(self, body: Any, spans: list[Span], states: torch.Tensor) -> None:
        """Record the body's log-probabilities of the tokens that scoring requests ask for within these spans."""
        offsets = accumulate((span.end - span.start for span in spans), initial=0)
        for span, offset in zip(spans, offsets, strict=False):
            if not (asked := self._scoring_of(span)):
                continue
            first = asked["first"]  # The state at this position predicts the first token to be scored.
            for start in range(max(first, span.start), span.end, SCORED_AT_ONCE):
                end = min(start + SCORED_AT_ONCE, span.end)
                logits = body.compute_logits(states[offset + start - span.start : offset + end - span.start])
                if logits is not None:  # Under tensor parallelism only some ranks get the logits.
                    targets = torch.tensor(asked["token_ids"][start - first : end - first], device=logits.device)
                    logprobs = -torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
                    self.scores.setdefault(asked["key"], {}).update(enumerate(logprobs.tolist(), start))

    def writers(self) -> list[int]:
        """Return and record the body that writes for each request.

        A split prefill or a preemption can repeat a position, which is recorded once.
        """
        names = self.runner.input_batch.req_ids
        for name in names:
            request = self.runner.requests[name]
            if key := (request.sampling_params.extra_args or {}).get(RECORD_KEY):
                self.records.setdefault(key, [])[len(request.output_token_ids) :] = [self.plan.writers[name]]
        return [self.plan.writers[name] for name in names]


class PairsModels(WorkerTools):
    """A mixin for vLLM's worker, listed before it among the bases.

    It does nothing unless the model is the paired one.
    """

    vllm_config: Any
    use_v2_model_runner: bool
    _pair: Any = None

    def load_model(self, **arguments: Any) -> None:
        super().load_model(**arguments)  # type: ignore[misc]
        if not isinstance(self.model_runner.get_model(), TandemPairedForCausalLM):
            return
        config = self.vllm_config
        if self.use_v2_model_runner or config.scheduler_config.async_scheduling or config.speculative_config:
            raise RuntimeError("The paired engine needs model runner V1, without async scheduling or speculation.")
        self._pair = self.model_runner.get_model()
        self._records: dict[str, list[int]] = {}
        self._scores: dict[str, dict[int, float]] = {}
        self._load_second()
        self._checkpoint_fingerprint = fingerprint(self._pair.second.parameters())

    def get_kv_cache_spec(self) -> dict[str, Any]:
        """Ask for a whole cache for each layer of a pair. Behind a window vLLM would free what a waiting body needs."""
        by_layer = super().get_kv_cache_spec()  # type: ignore[misc]
        for name, spec in by_layer.items() if self._pair else ():
            if isinstance(spec, SlidingWindowSpec):
                by_layer[name] = FullAttentionSpec(**{field: getattr(spec, field) for field in CACHE_LAYOUT})
        return by_layer

    def wake_up(self, tags: list[str] | None = None) -> None:
        """Wake the engine, and reload the junior.

        A deep sleep discards all weights, and the trainer sends only the senior's.
        """
        super().wake_up(tags)  # type: ignore[misc]
        if self._pair and (tags is None or "weights" in tags):
            self._load_second()

    def execute_model(self, scheduler_output: Any) -> Any:
        if not self._pair:
            return super().execute_model(scheduler_output)
        self._pair.step = PairedStep(
            self.model_runner, self._passes, scheduler_output.step_plan, self._records, self._scores
        )
        try:
            return super().execute_model(scheduler_output)
        finally:
            self._pair.step = None

    @cached_property
    def _passes(self) -> list[BodyPasses]:
        """What runs each body's passes. It is made on first use, as vLLM has no block table until the cache exists."""
        bodies = zip((self._pair.first, self._pair.second), self._pair.configs, strict=True)
        with set_current_vllm_config(self.vllm_config):
            return [BodyPasses(self.model_runner, body, config) for body, config in bodies]

    def pop_bodies(self, record_key: str) -> list[int]:
        return self._records.pop(record_key)

    def pop_scores(self, key: str) -> list[float]:
        return [logprob for _, logprob in sorted(self._scores.pop(key, {}).items())]

    def second_model_is_intact(self) -> bool:
        return fingerprint(self._pair.second.parameters()) == self._checkpoint_fingerprint

    def senior_fingerprint(self) -> str:
        return fingerprint(self._senior.parameters())

    def trained_checksums(self) -> dict[str, int]:
        return checksum.of_engine_shard(self._senior, self.model_config.dtype, self.rank)

    def reload_senior(self) -> None:
        """Load the senior's checkpoint again. The smoke check does so after a sleep, in a trainer's place."""
        with set_current_vllm_config(self.vllm_config):
            load_in_place(self._senior, self.model_config)

    @property
    def _senior(self) -> torch.nn.Module:
        return self._pair.first if self._pair else self.model_runner.get_model()

    def load_junior(self, folder: str) -> str:
        """Load a checkpoint as the junior, in a paired engine or a relay's, and return the fingerprint of the new
        weights.
        """
        if self._pair:
            self._load_second(folder)
            self._checkpoint_fingerprint = fingerprint(self._pair.second.parameters())
            return self._checkpoint_fingerprint
        source = copy.copy(self.model_config)
        source.model = folder
        with set_current_vllm_config(self.vllm_config):
            load_in_place(self.model_runner.get_model(), source)
        return self.weights_fingerprint()

    def _load_second(self, folder: str | None = None) -> None:
        with set_current_vllm_config(self.vllm_config):
            self._pair.load_second(folder)
