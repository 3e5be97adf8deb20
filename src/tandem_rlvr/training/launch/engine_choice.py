"""Choosing the engine of a training run."""

import re
from collections.abc import Mapping, Sequence

from tandem_rlvr.core.variables import ROLLOUT, TEAM, label
from tandem_rlvr.engines.choice import choose_engine, why_not_paired
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.stack.hardware import Gpu
from tandem_rlvr.training.config import stored
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch.fit import USUAL_GPU
from tandem_rlvr.training.launch.pace import BFLOAT16

# Whoever sets one of these has laid out GPUs, or tuned vLLM, for engines of one model each.
OWN_LAYOUT = ("trainer.n_gpus_per_node", f"{TEAM}.junior_replicas", f"{ROLLOUT}.engine_kwargs")
NOT_FOR_A_PAIR = re.compile(r"cudagraph_mode\W+full|backend\W+flashinfer", re.IGNORECASE)  # among vLLM's arguments


def engine_for(draft: Draft, models: Mapping[str, Model], senior: Shape, gpus: Sequence[Gpu]) -> tuple[str | None, str]:
    """Return the team's engine, and the reason for it. In a dry run, `models` may be empty."""
    settings = draft.settings()
    if not (team := settings.team):
        return None, ""
    obstacle = why_not_paired(models["senior"], models["junior"]) if models else None
    obstacle = "it holds one junior, and not a pool" if team.pool else obstacle
    if any(role.kind == "frozen" for role in settings.roles.values()):
        obstacle = "it holds one junior, and the recipe has several Frozen() roles"
    if NOT_FOR_A_PAIR.search(str(settings.rollout.engine_kwargs["vllm"])):
        obstacle = "it takes neither full CUDA graphs nor FlashInfer's attention"
    one_gpu = settings.tandem.profile == "one-gpu"
    return choose_engine(team.engine, team.schedule, obstacle, one_gpu, _why_relay(draft, senior, gpus))


def _why_relay(draft: Draft, senior: Shape, gpus: Sequence[Gpu]) -> str | None:
    settings = draft.settings()
    if draft.run.has_begun():
        began_on = stored.settings_in(draft.run.description()).get(f"{TEAM}.engine")
        return "as the run began" if began_on == "relay" else None
    if own := [key for key in sorted(draft.chosen) if key.startswith(OWN_LAYOUT)]:
        return f"{label(own[0])} is set"
    share = settings.engine_share * min(gpu.memory_bytes for gpu in gpus or [USUAL_GPU])
    pair = 2 * BFLOAT16 * senior.parameters / settings.rollout.tensor_model_parallel_size
    return "a pair would leave little of a GPU for the cache" if settings.device == "gpu" and pair > share / 2 else None
