"""A vLLM worker's part in the paired engine: recording each token's model, and keeping the second one whole."""

import copy
from dataclasses import dataclass, field
from typing import Any

from vllm.config import set_current_vllm_config
from vllm.tokenizers import cached_tokenizer_from_config

from tandem_rlvr.core.writing.schedules import Baton
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import BOTH_MODELS, JUNIOR_BODY, SENIOR_BODY
from tandem_rlvr.engines.checksum import checksum_part
from tandem_rlvr.engines.options import RECORD_KEY
from tandem_rlvr.engines.paired_model import TandemPairedForCausalLM
from tandem_rlvr.engines.reloading import load_in_place
from tandem_rlvr.engines.worker import WorkerTools, fingerprint


@dataclass
class Authorship:
    """One request's. Without a baton the first model writes alone."""

    baton: Baton | None
    bodies: list[int] = field(default_factory=list)

    def next_body(self, output_ids: list[int]) -> int:
        """Safe to ask twice for one position, as happens when a prefill is split or a request is preempted."""
        if self.baton:
            self.baton.follow(output_ids[self.baton.position :])
        body = JUNIOR_BODY if self.baton and not self.baton.with_senior else SENIOR_BODY
        self.bodies[len(output_ids) :] = [body]
        return body


class PairsModels(WorkerTools):
    """Goes before vLLM's worker among the bases, and does nothing unless the model is the paired one."""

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
        self._vocabulary = Vocabulary(cached_tokenizer_from_config(self.model_config))
        self._records: dict[str, Authorship] = {}
        self._load_second()
        self._checkpoint_fingerprint = fingerprint(self._pair.second.parameters())

    def wake_up(self, tags: list[str] | None = None) -> None:
        """A deep sleep discards every weight, and the trainer sends back only the first model's."""
        super().wake_up(tags)  # type: ignore[misc]
        if self._pair and (tags is None or "weights" in tags):
            self._load_second()

    def execute_model(self, scheduler_output: Any) -> Any:
        if not self._pair:
            return super().execute_model(scheduler_output)
        self._pair.choose_bodies = self._choose_bodies
        self._pair.second_rests = self.model_config.enforce_eager and self._all_are_solo(scheduler_output)
        try:
            return super().execute_model(scheduler_output)
        finally:
            self._pair.choose_bodies, self._pair.second_rests = None, False

    def pop_bodies(self, record_key: str) -> list[int]:
        return self._records.pop(record_key).bodies

    def second_model_is_intact(self) -> bool:
        return fingerprint(self._pair.second.parameters()) == self._checkpoint_fingerprint

    def senior_fingerprint(self) -> str:
        return fingerprint(self._pair.first.parameters()) if self._pair else self.weights_fingerprint()

    def trained_checksum(self) -> int:
        model = self._pair.first if self._pair else self.model_runner.get_model()
        return int(sum(checksum_part(name, weight, weight.dtype) for name, weight in model.named_parameters()))

    def load_junior(self, folder: str) -> str:
        """Into the second body, or into a relay's whole model. Returns the fingerprint of what it now holds."""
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

    def _all_are_solo(self, scheduler_output: Any) -> bool:
        """And ours, since only those keep their cache blocks from a team."""
        running = [self.model_runner.requests[name] for name in scheduler_output.scheduled_cached_reqs.req_ids]
        extras = [request.sampling_params.extra_args or {} for request in running + scheduler_output.scheduled_new_reqs]
        return all(RECORD_KEY in extra and BOTH_MODELS not in extra for extra in extras)

    def _choose_bodies(self) -> list[int]:
        """Called from the model, by when the runner has put this step's rows in their final order."""
        bodies = []
        for request_id in self.model_runner.input_batch.req_ids:
            request = self.model_runner.requests[request_id]
            extra = request.sampling_params.extra_args or {}
            if RECORD_KEY not in extra:
                bodies.append(SENIOR_BODY)
                continue
            if extra[RECORD_KEY] not in self._records:
                state = extra.get(BOTH_MODELS)
                self._records[extra[RECORD_KEY]] = Authorship(state and Baton.from_state(state, self._vocabulary))
            bodies.append(self._records[extra[RECORD_KEY]].next_body(request.output_token_ids))
        return bodies
