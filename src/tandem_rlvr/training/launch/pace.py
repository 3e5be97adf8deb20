"""How long a run takes: estimated for H100s until it has steps of its own. docs/PERFORMANCE.md has the method."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tandem_rlvr.training.launch.fit import USUAL_CARD
from tandem_rlvr.training.launch.footprint import Footprint

BYTES_A_SECOND = 2.35e12  # that decoding reads; from `tandem bench card`
EAGER_LAYER_SECONDS = 300e-6  # to launch one layer's kernels without a CUDA graph; an allowance
UPDATE_RATE, FORWARD_RATE = 3.36e13, 1.35e14  # parameters x tokens a second; from tests/models/test_on_a_card.py
BFLOAT16 = 2


def sampling_seconds(footprint: Footprint) -> float:
    """Each step of decoding reads the weights, and the cache of each rollout's writer."""
    settings, shape = footprint.settings, footprint.senior
    shards, tokens = settings.rollout.tensor_model_parallel_size, settings.data.max_response_length
    rollouts, replicas = settings.data.train_batch_size * settings.rollout.n, settings.trainers // shards
    at_once = min(rollouts, max(1, footprint.rollouts_at_once(settings.engine_share * USUAL_CARD.memory_bytes)))
    bodies = 2 if settings.engine == "paired" else 1
    attending = at_once / replicas / (2 if settings.engine == "relay" else 1)  # the others are on the junior's card
    numbers = bodies * shape.parameters + attending * (footprint.prompt_tokens + tokens / 2) * shape.cache_per_token
    launching = bodies * shape.layers * EAGER_LAYER_SECONDS if settings.rollout.enforce_eager else 0
    decoding = rollouts / at_once * tokens * max(BFLOAT16 * numbers / shards / BYTES_A_SECOND, launching)
    catching_up = rollouts * tokens / 2 * shape.parameters / FORWARD_RATE / settings.trainers
    return decoding + catching_up * (settings.engine == "relay")


def training_seconds(footprint: Footprint) -> float:
    """The old log-probabilities, a reference model's, and the update."""
    settings = footprint.settings
    length = footprint.prompt_tokens + settings.data.max_response_length
    work = settings.data.train_batch_size * settings.rollout.n * length * footprint.senior.parameters
    return work * ((1 + settings.has_reference_model) / FORWARD_RATE + 1 / UPDATE_RATE) / settings.trainers


def described(footprint: Footprint, metrics: Sequence[Mapping[str, Any]], writes_once: bool) -> str | None:
    """`writes_once`: a step samples one response for each rollout, as the estimate assumes."""
    settings = footprint.settings
    if timed := [row["timing_s/step"] for row in metrics if "timing_s/step" in row]:
        step, source = fmean(timed), f"measured over {len(timed)} step(s)"
    elif settings.device == "gpu" and writes_once:
        step = sampling_seconds(footprint) + training_seconds(footprint)
        source = "an estimate for H100s, if every rollout is of the greatest length"
    else:
        return None
    hours = step * settings.trainer.total_training_steps / 3600
    whole = f"{hours * settings.cards_needed:.1f} GPU-hours" if settings.device == "gpu" else f"{hours:.1f} hours"
    return f"{step:.0f} s a step, and {whole} in all ({source})"
