"""Comparing a run's footprint with what the machine has, and refusing a run that cannot fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack import machine, shared_memory
from tandem_rlvr.stack.hardware import Gpu, assumed_gpu
from tandem_rlvr.training.launch.footprint import GIB, TRAINER_CONTEXT, Footprint

USUAL_GPU = assumed_gpu(80)  # stands for a GPU that a dry run does not find
HOST_TOLERANCE = 1.1  # that estimate takes every rollout at its longest


@dataclass(frozen=True)
class Need:
    what: str
    needed: float
    available: float
    where: str
    advice: str
    tolerance: float = 1.0

    @property
    def fits(self) -> bool:
        return self.needed <= self.available * self.tolerance


def needs(footprint: Footprint, gpus: Sequence[Gpu]) -> list[Need]:
    found = on_gpus(footprint, gpus) if footprint.settings.device == "gpu" else ()
    return [*found, *_on_host(footprint)]


def table(found: Sequence[Need]) -> str:
    def row(need: Need) -> str:
        verdict = "" if need.needed <= need.available else ": tight" if need.fits else ": DOES NOT FIT"
        return f"    {need.what:<27} {need.needed / GIB:6.1f} of {need.available / GIB:6.1f} {need.where}{verdict}"

    return "\n".join(["  estimated GiB", *map(row, found)])


def shortfalls(found: Sequence[Need]) -> list[str]:
    return [
        f"{need.what.strip()}: an estimated {need.needed / GIB:.1f} GiB, with {need.available / GIB:.1f} {need.where}. "
        f"{need.advice}"
        for need in found
        if not need.fits
    ]


def require(found: Sequence[Need]) -> None:
    if lines := shortfalls(found):
        raise TandemError("\n  ".join(["This run does not fit.", *lines, "To try it all the same, set CHECK_FIT=0."]))


def on_gpus(footprint: Footprint, gpus: Sequence[Gpu]) -> Iterator[Need]:
    settings = footprint.settings
    trainers, share = settings.trainer.n_gpus_per_node, settings.rollout.gpu_memory_utilization
    # On a cluster Ray chooses the GPUs, and this node's stand for all.
    gpus = [*gpus, *[gpus[0] if gpus else USUAL_GPU] * settings.gpus_needed][: settings.gpus_needed]
    gpu = min(gpus[:trainers], key=_free)
    share_bytes, step = settings.engine_share * gpu.memory_bytes, settings.data.train_batch_size * settings.rollout.n
    trained = footprint.trained
    beside = sum(each.beside_sampling for each in trained.values())
    frozen, asleep = list(footprint.engines)[1:], footprint.sleeping_frozen_engines
    on_this_gpu = [each.smallest_engine("senior") for each in trained.values()]
    on_this_gpu += [footprint.smallest_engine(role) for role in frozen if settings.shares_gpus]
    least = len(on_this_gpu) * max(on_this_gpu)
    yield Need(
        "GPU, sampling", share * gpu.memory_bytes + beside, _free(gpu), _on(gpu), _lower_share(gpu, beside, least)
    )
    for name, own in trained.items():
        at_once = f"; it caches {min(step, own.rollouts_at_once(share_bytes))} of {step} rollouts at their longest"
        yield _engine(own, "senior", share_bytes, at_once, name)
    smaller = "Choose a smaller BASE_MODEL, spread the training over more GPUs with TRAIN_GPUS"
    advice, others = f"{smaller}, set LORA_RANK, or lower PPO_MAX_TOKEN.", len(trained) - 1
    resting = others * footprint.resting_engine(share_bytes)
    update = max(own.during_update(share_bytes) + beside - own.beside_sampling + resting for own in trained.values())
    yield Need("GPU, update", update + asleep, _free(gpu), _on(gpu), advice)
    sync = max(  # By each model's turn, the engines of those before it are awake.
        own.during_sync
        + beside
        - own.beside_sampling
        + awake * share_bytes
        + (others - awake) * footprint.resting_engine(share_bytes)
        for awake, own in enumerate(trained.values())
    )
    yield Need("GPU, weight sync", sync + asleep, _free(gpu), _on(gpu), f"{smaller}, or leave OFFLOAD on.")
    for role in frozen:
        if not settings.shares_gpus:
            gpu = min(gpus[settings.trainers :], key=_free)
            advice = _lower_share(gpu, 0, footprint.smallest_engine(role))
            yield Need(f"GPU, {role}", share * gpu.memory_bytes, _free(gpu), _on(gpu), advice)
        yield _engine(footprint, role, settings.frozen_share * gpu.memory_bytes)


def _engine(footprint: Footprint, role: str, share_bytes: float, remark: str = "", name: str = "") -> Need:
    advice = "Raise ROLLOUT_GPU_UTIL or TENSOR_PARALLEL, or choose a smaller model."
    return Need(
        f"  {name or role}'s engine, least",
        footprint.smallest_engine(role),
        share_bytes,
        f"in its share{remark}",
        advice,
    )


def _lower_share(gpu: Gpu, beside: float, smallest_engine: float) -> str:
    share = math.floor(100 * (_free(gpu) - beside) / gpu.memory_bytes) / 100
    ways = {
        "set OFFLOAD=true": beside > TRAINER_CONTEXT,
        f"set ROLLOUT_GPU_UTIL={share}": share * gpu.memory_bytes > smallest_engine,
        "stop the other programs on the GPU": gpu.used_bytes > GIB,
        "choose other GPUs with GPUS": True,
    }
    advice = ", or ".join(way for way, helps in ways.items() if helps)
    return f"{advice[0].upper()}{advice[1:]}."


def _free(gpu: Gpu) -> int:
    return gpu.memory_bytes - gpu.used_bytes


def _on(gpu: Gpu) -> str:
    return f"free on GPU {gpu.index}" if gpu.index else f"on an assumed GPU of {gpu.name}"


def _on_host(footprint: Footprint) -> Iterator[Need]:
    settings = footprint.settings
    on_cpu = settings.device == "cpu"
    other_way = "lower PPO_MAX_TOKEN" if on_cpu else "keep the trainer's state on the GPUs with OFFLOAD=false"
    advice = f"Ask for more memory, choose a smaller model, set LORA_RANK, or {other_way}."
    yield Need("host memory", footprint.host_memory, machine.free_memory(), "free", advice, HOST_TOLERANCE)
    advice = "The run's processes talk through it. Give a container a larger --shm-size; Docker's default is 64 MB."
    free = machine.free_disk(shared_memory.FOLDER)
    yield Need("shared memory", footprint.shared_memory, free, f"free in {shared_memory.FOLDER}", advice)
    yield on_disk(footprint)


def on_disk(footprint: Footprint) -> Need:
    run = RunFolder(Path(footprint.settings.trainer.default_local_dir))
    written = machine.size_of(run.path.glob("global_step_*/"))  # the run's own states make room for their successors
    return Need(
        "disk",
        max(0, sum(each.disk(run.saved_steps()) for each in footprint.trained.values()) - written),
        machine.free_disk(run.path),
        "free for the run folder",
        "Set CKPT_ROOT to a larger disk, raise SAVE_FREQ, or halve the saved weights with EXPORT_DTYPE=bfloat16.",
    )
