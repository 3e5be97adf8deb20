"""How far the log-probabilities that an engine recorded are from those of another pass over the same tokens.

docs/TRAINING.md gives the gaps that rounding and wrong engines were measured to leave.
"""

import math
from dataclasses import dataclass

import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import command
from tandem_rlvr.core.writing.generation import Sampling

SAMPLER_GAP = "tandem/sampler_gap"  # among a step's metrics
JUNIOR_GAP = "tandem/junior_gap"
MOST_STEPS_OVER = 3  # in a row
LARGEST_LOG_RATIO = 2.0  # that one token counts with, so that a few outliers cannot stop a run
REMEDY = (
    f"Check the engines on this machine with `{command('python env/smoke.py', 'smoke')}`. If the gap is expected, as "
    "with a quantised engine, raise tandem.max_sampler_gap."
)


def gap(recorded: torch.Tensor, recomputed: torch.Tensor, sampling: Sampling) -> float:
    """Estimate the KL divergence of the recomputed distribution from the engine's, in nats a token (the k3 estimator).

    Top-p and top-k sampling make the tokens that they keep likelier. As much as they can explain is not counted.
    """
    log_ratio = (recomputed - recorded).double()
    lowest_explained = -math.inf if sampling.top_k > 0 else math.log(sampling.top_p)
    unexplained = (log_ratio - log_ratio.clamp(lowest_explained, 0)).clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
    return float((unexplained.expm1() - unexplained).mean())


@dataclass
class GapWatch:
    """Follows the gap between one trained model's engine and its trainer, step by step."""

    role: str
    bound: float
    latest: float = 0.0
    steps_over: int = 0  # in a row, up to the latest

    def add(self, measured: float) -> None:
        """Record a step's gap, and stop the run if it has been over the bound for too long."""
        self.latest, self.steps_over = measured, 0 if measured <= self.bound else self.steps_over + 1
        if self.steps_over >= MOST_STEPS_OVER:
            raise self._failure(f"That makes {self.steps_over} such steps in a row, of which none was saved.")

    def require_fit_to_save(self) -> None:
        """Stop the run if the model's latest step was over the bound, as its save would replace the last sound one."""
        if self.steps_over:
            raise self._failure("The step was due to be saved, and has not been.")

    def _failure(self, consequence: str) -> TandemError:
        return TandemError(
            f"The {self.role}'s engine and its trainer disagree on the probabilities of the sampled tokens: the gap is "
            f"{self.latest:.2g} nats a token, and {self.bound:g} is allowed. {consequence} {REMEDY}"
        )
