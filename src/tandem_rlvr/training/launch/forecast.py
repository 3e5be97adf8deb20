"""What a dry run tells of a run: as lines for a reader, and as figures for a study to add up."""

import math
from collections.abc import Sequence
from typing import Any

from tandem_rlvr.core.errors import printable
from tandem_rlvr.training.launch import fit, smaller_cards
from tandem_rlvr.training.launch.banner import banner
from tandem_rlvr.training.launch.footprint import GIB
from tandem_rlvr.training.launch.preflight import Plan

JOB_MEMORY_MARGIN = 1.1


def summary(plan: Plan, remarks: Sequence[str]) -> str:
    """Return the lines as YAML comments, so that the settings can follow them."""
    lines = [f"{banner(plan)}\n{fit.table(plan.needs)}"]
    if plan.settings.device == "gpu":
        lines.append(f"On Slurm, ask for --gpus-per-node={_cards_on_a_node(plan)} --mem={_job_memory_gib(plan)}G")
        lines += smaller_cards.suggestions(plan.footprint)
    text = "\n  ".join([*lines, *dict.fromkeys(remarks), *fit.shortfalls(plan.needs)])
    return "\n".join(f"# {line}" for line in printable(text).splitlines())


def figures(plan: Plan, remarks: Sequence[str]) -> dict[str, Any]:
    """Return what `--json` prints. docs/TRAINING.md describes the keys."""
    on_gpus, duration = plan.settings.device == "gpu", plan.duration
    on_cards = list(fit.on_cards(plan.footprint, plan.gpus)) if on_gpus else []
    return {
        "gpu_hours": duration.hours if duration and on_gpus else None,
        "gpus_per_node": _cards_on_a_node(plan) if on_gpus else 0,
        "job_memory_gib": _job_memory_gib(plan),
        "needs_gib": {need.what.strip(): need.needed / GIB for need in plan.needs},
        "gpu_shortfalls": fit.shortfalls(on_cards),
        "found_models": bool(plan.models),
        "remarks": list(dict.fromkeys(remarks)),
        "settings": plan.settings.as_tree(),
    }


def _cards_on_a_node(plan: Plan) -> int:
    return math.ceil(plan.settings.cards_needed / plan.settings.trainer.nnodes)


def _job_memory_gib(plan: Plan) -> int:
    return math.ceil(JOB_MEMORY_MARGIN * plan.footprint.host_memory / GIB)
