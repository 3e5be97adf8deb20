"""What our vLLM workers add to the stock ones, on any hardware."""

import hashlib
import multiprocessing
import os
import threading
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.tokenizers import cached_tokenizer_from_config

from tandem_rlvr.engines.checksum import bit_sum
from tandem_rlvr.stack import rendezvous


def fingerprint(parameters: Iterable[torch.Tensor]) -> str:
    """Return a checksum of the weights' raw bits.

    It is computed on their device, and is cheap enough for every step.
    """
    sums = torch.stack([bit_sum(parameter, parameter.dtype) for parameter in parameters])
    return hashlib.sha256(sums.cpu().numpy().tobytes()).hexdigest()[:16]


def _exit_with_parent() -> None:
    """End this process when its parent ends.

    An engine whose owner was killed would otherwise hold its memory for ever.
    """
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class WorkerTools:
    model_runner: Any
    model_config: Any
    rank: int
    distributed_init_method: str
    _work: Counter[str] | None = None  # counted only once a benchmark has asked

    def init_device(self) -> None:
        if self.rank == 0:
            host, _, port = self.distributed_init_method.removeprefix("tcp://").rpartition(":")
            self._rendezvous = rendezvous.open_on_loopback(host, int(port))
        super().init_device()  # type: ignore[misc]
        threading.Thread(target=_exit_with_parent, daemon=True).start()

    def execute_model(self, scheduler_output: Any) -> Any:
        if self._work is not None:
            scheduled = scheduler_output.num_scheduled_tokens
            self._work.update(tokens=sum(scheduled.values()), passes=len(scheduled))
            self._work.update(preemptions=len(scheduler_output.preempted_req_ids or ()))
        return super().execute_model(scheduler_output)  # type: ignore[misc]

    def take_work_counts(self) -> dict[str, int]:
        """Return the work done since the last call: tokens scheduled, requests in steps, preemptions and rows through a
        head.

        An eager engine also counts the rows that went through a body, and the cache positions that one layer's
        attention read.
        """
        if self._work is None:
            work = self._work = Counter()
            for head in self._heads():
                head.register_forward_hook(lambda module, inputs, logits: work.update(head_rows=len(inputs[1])))

            def count_attention(layer: Any, inputs: Any, output: Any) -> None:
                lengths = get_forward_context().attn_metadata[layer.layer_name].seq_lens
                work.update(body_rows=len(inputs[0]), attended=int(lengths.sum()))

            for name, layer in self.model_runner.get_model().named_modules():
                if name.endswith("layers.0.self_attn.attn"):  # compiled, it calls no hook
                    layer.register_forward_hook(count_attention)
        counts = dict(self._work)
        self._work.clear()
        return counts

    def weights_fingerprint(self) -> str:
        return fingerprint(self.model_runner.get_model().parameters())

    def ban_padding_ids(self) -> None:
        """Keep the model from sampling ids past the end of its tokenizer, which a wider output layer would allow."""
        known = len(cached_tokenizer_from_config(self.model_config))

        def ban(module: torch.nn.Module, inputs: Any, logits: torch.Tensor | None) -> None:
            if logits is not None:
                logits[..., known:] = -torch.inf

        for head in self._heads():
            head.register_forward_hook(ban)

    def _heads(self) -> list[torch.nn.Module]:
        return [module for module in self.model_runner.get_model().modules() if isinstance(module, LogitsProcessor)]
