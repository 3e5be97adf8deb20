"""A vLLM worker's part in the paired engine: running its steps, recording the authors, and restoring the junior's
weights.
"""

import copy
from collections import defaultdict
from functools import cached_property
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.v1.kv_cache_interface import FullAttentionSpec, SlidingWindowSpec

from tandem_rlvr.core.writing.writers import JUNIOR_BODY, SENIOR_BODY
from tandem_rlvr.engines import checksum
from tandem_rlvr.engines.body_pass import BodyPasses
from tandem_rlvr.engines.paired_model import TandemPairedForCausalLM
from tandem_rlvr.engines.paired_step import PairedStep
from tandem_rlvr.engines.reloading import HostCopy, load_in_place
from tandem_rlvr.engines.worker import WorkerTools, fingerprint

CACHE_LAYOUT = ("block_size", "num_kv_heads", "head_size", "head_size_v", "dtype", "kv_quant_mode")
DEEP_SLEEP = 2  # At a lower level vLLM itself keeps all weights in host memory.


class PairsModels(WorkerTools):
    """A mixin for vLLM's worker, listed before it among the bases.

    It does nothing unless the model is the paired one.
    """

    vllm_config: Any
    use_v2_model_runner: bool
    _pair: Any = None
    _junior_on_host: HostCopy | None = None

    def load_model(self, **arguments: Any) -> None:
        super().load_model(**arguments)  # type: ignore[misc]
        if not isinstance(self.model_runner.get_model(), TandemPairedForCausalLM):
            return
        config = self.vllm_config
        if self.use_v2_model_runner or config.scheduler_config.async_scheduling or config.speculative_config:
            raise RuntimeError("The paired engine needs model runner V1, without async scheduling or speculation.")
        self._pair = self.model_runner.get_model()
        self._by_junior: dict[str, set[int]] = defaultdict(set)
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

    def sleep(self, level: int = 1) -> None:
        """Put the engine to sleep, and keep the junior's weights in host memory from the first deep sleep on.

        A deep sleep discards all weights, and the trainer sends only the senior's.
        """
        if self._pair and level == DEEP_SLEEP and not self._junior_on_host:
            self._junior_on_host = HostCopy(self._pair.second, self._pair.configs[JUNIOR_BODY].model_config)
        super().sleep(level)  # type: ignore[misc]

    def wake_up(self, tags: list[str] | None = None) -> None:
        super().wake_up(tags)  # type: ignore[misc]
        if self._junior_on_host and (tags is None or "weights" in tags):
            with set_current_vllm_config(self.vllm_config):
                self._junior_on_host.restore()

    def execute_model(self, scheduler_output: Any) -> Any:
        if not self._pair:
            return super().execute_model(scheduler_output)
        if plan := scheduler_output.step_plan:
            self._pair.step = PairedStep(self.model_runner, self._passes, plan, self._by_junior, self._scores)
        self._pair.is_serving = True
        try:
            return super().execute_model(scheduler_output)
        finally:
            self._pair.step, self._pair.is_serving = None, False

    @cached_property
    def _passes(self) -> list[BodyPasses]:
        """What runs each body's passes. It is made on first use, as vLLM has no block table until the cache exists."""
        bodies = zip((self._pair.first, self._pair.second), self._pair.configs, strict=True)
        with set_current_vllm_config(self.vllm_config):
            return [BodyPasses(self.model_runner, body, config) for body, config in bodies]

    def pop_bodies(self, record_key: str, tokens: int) -> list[int]:
        """Return the body that wrote each token of a finished request."""
        by_junior = self._by_junior.pop(record_key, ())
        return [JUNIOR_BODY if place in by_junior else SENIOR_BODY for place in range(tokens)]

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
        self._junior_on_host = None
