"""Choosing the engine of a training run, and the GPUs of its frozen engines."""

import re
from collections.abc import Mapping, Sequence

from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import ROLLOUT, TEAM, label
from tandem_rlvr.engines.choice import choose_engine, why_no_body, why_not_paired
from tandem_rlvr.models.model import Model, is_sent_text
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.stack.hardware import Gpu
from tandem_rlvr.training.config import stored
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch.fit import USUAL_GPU
from tandem_rlvr.training.launch.footprint import Footprint
from tandem_rlvr.training.launch.pace import BFLOAT16

JUNIOR_REPLICAS, TRAIN_GPUS = f"{TEAM}.junior_replicas", "trainer.n_gpus_per_node"
# Whoever sets one of these has laid out GPUs, or tuned vLLM, for engines of one model each.
OWN_LAYOUT = (TRAIN_GPUS, JUNIOR_REPLICAS, f"{ROLLOUT}.engine_kwargs")
NOT_FOR_A_PAIR = re.compile(r"cudagraph_mode\W+full|backend\W+flashinfer", re.IGNORECASE)  # among vLLM's arguments


def engine_for(
    draft: Draft, models: Mapping[str, Model], shapes: Mapping[str, Shape], gpus: Sequence[Gpu]
) -> tuple[str | None, str]:
    """Return the team's engine, and the reason for it. In a dry run, `models` may be empty."""
    settings = draft.settings()
    if not (team := settings.team):
        return None, ""
    obstacle = _why_not_paired(settings, models, shapes)
    if team.engine == "auto" and not obstacle:
        if draft.run.has_begun() and stored.settings_in(draft.run.description()).get(f"{TEAM}.engine") == "relay":
            return "relay", "as the run began"
        if team.junior_replicas != settings.trainer.nnodes:
            return "relay", f"{label(JUNIOR_REPLICAS)} is set"
    one_gpu = settings.tandem.profile == "one-gpu"
    return choose_engine(team.engine, team.schedule, obstacle, one_gpu, _why_relay(draft, shapes, gpus))


def _why_not_paired(settings: Settings, models: Mapping[str, Model], shapes: Mapping[str, Shape]) -> str | None:
    assert settings.team
    if NOT_FOR_A_PAIR.search(str(settings.rollout.engine_kwargs["vllm"])):
        return "it takes neither full CUDA graphs nor FlashInfer's attention"
    if settings.quantizes_engine:
        return f"it loads its junior unquantised after every sleep, and {ROLLOUT}.quantization is set"
    if any(role.kind == "frozen" for role in settings.roles.values()):
        return "it holds one junior, and the recipe has several Frozen() roles"
    if settings.team.pool:
        return "it holds one junior, and not a pool"
    if not models:
        return next(filter(None, (why_no_body(f"the {role}", shape) for role, shape in shapes.items())), None)
    if is_sent_text(models["junior"], models["senior"]):
        return "the junior has another tokenizer, and is sent text"
    return why_not_paired(models["senior"], models["junior"])


def _why_relay(draft: Draft, shapes: Mapping[str, Shape], gpus: Sequence[Gpu]) -> str | None:
    settings = draft.settings()
    if draft.run.has_begun():
        return None
    if own := [key for key in sorted(draft.chosen) if key.startswith(OWN_LAYOUT)]:
        return f"{label(own[0])} is set"
    share = settings.engine_share * _smallest(gpus)
    pair = BFLOAT16 * sum(shape.parameters for shape in shapes.values()) / settings.rollout.tensor_model_parallel_size
    return "a pair would leave little of a GPU for the cache" if settings.device == "gpu" and pair > share / 2 else None


def must_share_gpus(draft: Draft, senior: Shape, gpus: Sequence[Gpu]) -> bool:
    """Say whether the frozen engines have to lie on the trainers' GPUs, if the user has left that open.

    They do if there are too few GPUs for them to have their own, or if the update needs those too.
    """
    settings = draft.settings()
    if settings.tandem.share_gpus is not None or not settings.frozen_engines or JUNIOR_REPLICAS in draft.chosen:
        return False
    if draft.run.has_begun():
        return bool(stored.settings_in(draft.run.description()).get("tandem.share_gpus"))
    if settings.device == "cpu" or settings.cluster_address:
        return False
    if settings.tandem.profile == "one-gpu" or 0 < len(gpus) < settings.gpus_needed:
        return True
    update = Footprint(settings, senior, [], settings.data.max_prompt_length).during_update(0)
    return TRAIN_GPUS not in draft.chosen and update > _smallest(gpus[: settings.trainers])


def _smallest(gpus: Sequence[Gpu]) -> int:
    return min(gpu.memory_bytes for gpu in gpus or [USUAL_GPU])
