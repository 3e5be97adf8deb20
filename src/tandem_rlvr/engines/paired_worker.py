"""A vLLM worker's part in the paired engine: running its steps, recording authors, and keeping the second one whole."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from vllm.config import set_current_vllm_config

from tandem_rlvr.engines import checksum
from tandem_rlvr.engines.body_pass import BodyPasses
from tandem_rlvr.engines.options import RECORD_KEY
from tandem_rlvr.engines.paired_model import TandemPairedForCausalLM
from tandem_rlvr.engines.reloading import load_in_place
from tandem_rlvr.engines.turns import StepPlan, in_passes
from tandem_rlvr.engines.worker import WorkerTools, fingerprint


@dataclass
class PairedStep:
    """Called from the model, by when the runner has put this step's rows in their final order."""

    runner: Any
    passes: BodyPasses
    plan: StepPlan
    records: dict[str, list[int]]  # under each request's key, the body that scored each of its tokens

    def read(self, bodies: tuple[torch.nn.Module, torch.nn.Module]) -> torch.Tensor:
        runner, batch = self.runner, self.runner.input_batch
        states: list[torch.Tensor] = []
        last_state = {}
        for index, body in enumerate(bodies):
            for spans in in_passes(self.plan.spans[index], runner.max_num_tokens):
                for place, span in enumerate(spans, start=sum(map(len, states))):
                    last_state[span.request_id, index] = place
                states.append(self.passes.run(body, spans))
        wanted = torch.tensor([last_state[name, self.plan.writers[name]] for name in batch.req_ids])
        scheduled = runner.query_start_loc.cpu[: batch.num_reqs + 1].diff()
        return torch.cat(states)[wanted.repeat_interleave(scheduled).to(runner.device, non_blocking=True)]

    def writers(self) -> list[int]:
        """A position is scored twice when a prefill is split or a request preempted, and is recorded once."""
        names = self.runner.input_batch.req_ids
        for name in names:
            request = self.runner.requests[name]
            if key := (request.sampling_params.extra_args or {}).get(RECORD_KEY):
                self.records.setdefault(key, [])[len(request.output_token_ids) :] = [self.plan.writers[name]]
        return [self.plan.writers[name] for name in names]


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
        self._records: dict[str, list[int]] = {}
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
        self._pair.step = PairedStep(self.model_runner, self._passes, scheduler_output.step_plan, self._records)
        try:
            return super().execute_model(scheduler_output)
        finally:
            self._pair.step = None

    @cached_property
    def _passes(self) -> BodyPasses:
        """The runner has its attention backend only once the cache is made."""
        return BodyPasses(self.model_runner)

    def pop_bodies(self, record_key: str) -> list[int]:
        return self._records.pop(record_key)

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
