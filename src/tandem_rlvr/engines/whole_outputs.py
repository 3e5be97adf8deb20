"""Sending a request's tokens from the engine's process once, when it ends, and not at every step.

Nothing of ours reads a response before it is whole, and each message costs both processes work for every request in it.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.outputs import LogprobsLists


@dataclass
class HeldOutput:
    """What vLLM would have sent so far for a request that asks only for its sampled tokens' log-probabilities."""

    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    prefill_stats: Any = None  # vLLM sends them with the first token.

    def add(self, output: EngineCoreOutput) -> EngineCoreOutput | None:
        """Take one step's output. If it is the request's last, return it with all the earlier ones in it."""
        self.prefill_stats = self.prefill_stats or output.prefill_stats
        if output.new_token_ids:
            self.token_ids += output.new_token_ids
            self.logprobs += output.new_logprobs.logprobs.ravel().tolist()
        if output.finish_reason is None:
            return None
        output.new_token_ids, output.prefill_stats = self.token_ids, self.prefill_stats
        columns = (np.array(each).reshape(-1, 1) for each in (self.token_ids, self.logprobs))
        output.new_logprobs = LogprobsLists(*columns, np.zeros(len(self.token_ids), int))  # Nothing reads the ranks.
        return output
