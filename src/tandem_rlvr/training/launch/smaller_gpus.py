"""Finding settings under which a run would fit GPUs of 24 or 40 GB."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import VARIABLES
from tandem_rlvr.stack import hardware
from tandem_rlvr.training.launch import fit
from tandem_rlvr.training.launch.footprint import Footprint

SIZES = (24, 40)  # GB
TRAINERS = (1, 2, 4, 8)  # on a node
ADAPTER_RANK = 16
FEWEST_AT_ONCE = 16  # rollouts in the caches. With fewer a run would fit, but crawl


def suggestions(footprint: Footprint) -> list[str]:
    """Return a line for each size of GPU. It has the fewest GPUs that keep the update, and any fewer with LoRA."""
    lines = []
    for size in SIZES:
        same = _fewest_gpus(footprint, size, {})
        adapted = _fewest_gpus(footprint, size, {"LORA_RANK": ADAPTER_RANK})
        ways = [same] if same else []
        ways += [adapted] if adapted and (not same or adapted[0] < same[0]) else []
        listed = "; or ".join(f"{gpus} with {_as_variables(changes)}" for gpus, changes in ways)
        lines.append(f"GPUs of {size} GB: {listed or f'none of the usual settings fits {TRAINERS[-1]} of them'}")
    return lines


def _fewest_gpus(footprint: Footprint, size: int, given: dict[str, Any]) -> tuple[int, dict[str, Any]] | None:
    gpu = hardware.assumed_gpu(size)
    for changes in _candidates(footprint.settings):
        changed = replace(footprint, settings=_with(footprint.settings, changes | given))
        settings = changed.settings
        rollouts = min(FEWEST_AT_ONCE, settings.data.train_batch_size * settings.rollout.n)
        has_room = changed.rollouts_at_once(settings.engine_share * gpu.memory_bytes) >= rollouts
        if has_room and all(need.fits for need in fit.on_gpus(changed, [gpu])):
            return settings.gpus_needed, changes | given
    return None


def _candidates(settings: Settings) -> Iterator[dict[str, Any]]:
    """Yield variables to try, with the fewest trainers first. None of them changes the update."""
    engine = {"ENGINE": settings.engine} if settings.engine else {}  # or TRAIN_GPUS would change what `auto` takes
    smallest_micro_batch = {"PPO_MAX_TOKEN": settings.data.max_prompt_length + settings.data.max_response_length}
    for trainers, sharding, micro_batch in product(TRAINERS, ({}, {"TENSOR_PARALLEL": 2}), ({}, smallest_micro_batch)):
        if trainers % sharding.get("TENSOR_PARALLEL", settings.rollout.tensor_model_parallel_size) == 0:
            yield {"TRAIN_GPUS": trainers, **engine, **sharding, **micro_batch}


def _with(settings: Settings, variables: dict[str, Any]) -> Settings:
    tree = settings.as_tree()
    for name, value in variables.items():
        *sections, key = VARIABLES[name].settings[0].split(".")
        section = tree
        for part in sections:
            section = section[part]
        section[key] = value
    return Settings.model_validate(tree)


def _as_variables(changes: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in changes.items())
