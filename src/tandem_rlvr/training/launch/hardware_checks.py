"""Refusing a machine or a cluster on which a run would fail or wait for ever."""

import socket
from collections.abc import Sequence

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.stack.hardware import Gpu

BFLOAT16_CAPABILITY = 8.0


def check_cluster(settings: Settings) -> None:
    """Raise TandemError at once if the run's Ray cluster cannot be reached. Ray itself would try for minutes."""
    address = settings.cluster_address
    if not address and settings.trainer.nnodes > 1:
        raise TandemError(f"NNODES={settings.trainer.nnodes} needs a Ray cluster. Start one, and set RAY_ADDRESS.")
    if address in (None, "auto"):
        return
    host, _, port = str(address).rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise TandemError(f"No Ray cluster answers at RAY_ADDRESS={address}: {error}") from error


def check_gpu_count(settings: Settings, gpus: Sequence[Gpu]) -> None:
    """Raise TandemError if this machine has too few GPUs.

    Those of a cluster are counted once the driver has joined it.
    """
    if not settings.cluster_address and len(gpus) < settings.gpus_needed:
        raise TandemError(
            f"PROFILE={settings.tandem.profile} with these settings needs {settings.gpus_needed} GPU(s), "
            f"and {len(gpus)} can be used. Leave PROFILE and TRAIN_GPUS unset to follow the hardware."
        )


def check_gpu_precision(settings: Settings, gpus: Sequence[Gpu]) -> None:
    for gpu in gpus[: settings.gpus_needed]:
        if gpu.capability < BFLOAT16_CAPABILITY and settings.rollout.dtype == "bfloat16":
            raise TandemError(f"GPU {gpu.index}, a {gpu.name}, has no bfloat16. That takes Ampere (A100) or newer.")
