"""How long a run takes: estimated for H100s until it has steps of its own. docs/PERFORMANCE.md has the method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.training.launch.fit import USUAL_GPU
from tandem_rlvr.training.launch.footprint import Footprint

BYTES_A_SECOND = 2.35e12  # that decoding reads; from `tandem bench card`
EAGER_LAYER_SECONDS = 300e-6  # to launch one layer's kernels without a CUDA graph; an allowance
UPDATE_RATE, FORWARD_RATE = 3.36e13, 1.35e14  # parameters x tokens a second; from tests/models/test_on_a_gpu.py
BFLOAT16 = 2
# The lengths of turns are allowances.
TOKENS_BETWEEN_DRAWS, SENTENCE_TOKENS, PARAGRAPH_TOKENS = {"word": 2, "bernoulli": 1}, 20, 50


def decoding_step_seconds(shapes: Sequence[Shape], texts: float, tokens: float, eager: bool, shards: int = 1) -> float:
    """Estimate one step of decoding on one GPU, for so many texts of so many tokens.

    It reads the weights of each model there, and the cache of each text's writer.
    """
    numbers = sum(shape.parameters for shape in shapes) + texts * fmean(shape.cache_for(tokens) for shape in shapes)
    launching = sum(shape.layers for shape in shapes) * EAGER_LAYER_SECONDS if eager else 0
    return max(BFLOAT16 * numbers / shards / BYTES_A_SECOND, launching)


def sampling_seconds(footprint: Footprint, rollouts: int, engine: str | None) -> float:
    """Estimate so many rollouts on the run's engines. `engine` is the team's, or None if the senior writes alone."""
    settings = footprint.settings
    shards, tokens = settings.rollout.tensor_model_parallel_size, settings.data.max_response_length
    replicas = settings.trainers // shards
    cached = footprint.rollouts_at_once(settings.engine_share * USUAL_GPU.memory_bytes)
    at_once = min(rollouts, max(1, cached), replicas * settings.rollout.max_num_seqs)
    has_junior_apart = engine == "relay" and not settings.shares_gpus
    shapes = [footprint.senior, *(footprint.juniors if engine and not has_junior_apart else ())]
    attending = at_once / replicas / (2 if has_junior_apart else 1)  # the others are on the junior's GPU
    context = footprint.prompt_tokens + tokens / 2
    a_step = decoding_step_seconds(shapes, attending, context, settings.rollout.enforce_eager, shards)
    seconds = rollouts / at_once * tokens * a_step
    if engine == "relay" and settings.team:
        work = sum(reread_per_token(shape, settings.team.schedule) * shape.active_parameters for shape in shapes)
        seconds += rollouts * tokens * work / FORWARD_RATE / settings.trainers
    return seconds


def reread_per_token(shape: Shape, schedule: Schedule) -> float:
    """Return the positions that one model of a relay reads for each token of a response, besides those that it writes.

    It reads its partner's half. It also begins each of its turns at the last whole block of its cache, which is half a
    block back on average.
    """
    if schedule.name == "chunk":
        turn = float(schedule.chunk_size)
    elif schedule.name in TOKENS_BETWEEN_DRAWS:
        changes = 2 * schedule.senior_probability * (1 - schedule.senior_probability)
        turn = TOKENS_BETWEEN_DRAWS[schedule.name] / changes if changes else math.inf
    else:
        turn = SENTENCE_TOKENS if schedule.name == "sentence" else PARAGRAPH_TOKENS
    return 1 / 2 + shape.cache_block / 2 / (2 * turn)


def training_seconds(footprint: Footprint) -> float:
    """Estimate a step's passes through the model: for the old log-probabilities, for a reference model, and for the
    update.
    """
    settings = footprint.settings
    length = footprint.prompt_tokens + settings.data.max_response_length
    work = settings.data.train_batch_size * settings.rollout.n * length * footprint.senior.active_parameters
    return work * ((1 + settings.has_reference_model) / FORWARD_RATE + 1 / UPDATE_RATE) / settings.trainers


def validation_seconds(footprint: Footprint, problems: int) -> float:
    """Estimate one validation: the senior alone, and under VAL_AS_TEAM the team as well."""
    settings = footprint.settings
    rollouts = problems * settings.rollout.val_kwargs.n
    engines = [None, settings.engine] if settings.team and settings.team.validates else [None]
    return sum(sampling_seconds(footprint, rollouts, engine) for engine in engines)


@dataclass(frozen=True)
class Duration:
    """The time of a whole run, in GPU-hours, or on a CPU in plain hours."""

    step_seconds: float
    training_hours: float
    validation_hours: float | None  # None if no validation has been timed, and none can be estimated
    unit: str
    source: str

    @property
    def hours(self) -> float:
        return self.training_hours + (self.validation_hours or 0)

    def __str__(self) -> str:
        validation = "besides validation" if self.validation_hours is None else "in all"
        share = f", {self.validation_hours:.1f} of them in validation" if self.validation_hours else ""
        return f"{self.step_seconds:.0f} s a step, and {self.hours:.1f} {self.unit} {validation}{share} ({self.source})"


def duration(
    footprint: Footprint, metrics: Sequence[Mapping[str, Any]], writes_once: bool, validation_problems: int
) -> Duration | None:
    """Return the run's time, from its own steps if it has any, or else by estimate.

    The estimate needs `writes_once`, which says that a step samples one response for each rollout.
    """
    settings, trainer = footprint.settings, footprint.settings.trainer
    on_gpus = settings.device == "gpu"
    if steps := [row["timing_s/step"] for row in metrics if "timing_s/step" in row]:
        a_step, source = fmean(steps), f"measured over {len(steps)} step(s)"
    elif on_gpus and writes_once:
        rollouts = settings.data.train_batch_size * settings.rollout.n
        a_step = sampling_seconds(footprint, rollouts, settings.engine) + training_seconds(footprint)
        source = "an estimate for H100s, if every rollout is of the greatest length"
    else:
        return None
    validations = math.ceil(trainer.total_training_steps / trainer.test_freq) if trainer.test_freq > 0 else 0
    validations += trainer.val_before_train
    hours_a_second = (settings.gpus_needed if on_gpus else 1) / 3600
    validation_hours: float | None = None
    if timed := [row["timing_s/testing"] for row in metrics if "timing_s/testing" in row]:
        validation_hours = validations * fmean(timed) * hours_a_second
    elif on_gpus or not validations:
        validation_hours = validations * validation_seconds(footprint, validation_problems) * hours_a_second
    training_hours = a_step * trainer.total_training_steps * hours_a_second
    return Duration(a_step, training_hours, validation_hours, "GPU-hours" if on_gpus else "hours", source)
