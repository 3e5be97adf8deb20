"""What a dry run tells of a run: as lines for a reader, and as figures for a study to add up."""

import math
from collections.abc import Sequence
from typing import Any

from tandem_rlvr.core.errors import printable
from tandem_rlvr.sampling.recipe import DEFAULT_EVALUATIONS, Evaluation
from tandem_rlvr.training.launch import fit, smaller_gpus
from tandem_rlvr.training.launch.banner import banner
from tandem_rlvr.training.launch.footprint import GIB
from tandem_rlvr.training.launch.preflight import Plan

JOB_MEMORY_MARGIN = 1.1


def summary(plan: Plan, remarks: Sequence[str]) -> str:
    """Return the lines as YAML comments, so that the settings can follow them."""
    lines = [f"{banner(plan)}\n{fit.table(plan.needs)}"]
    if plan.settings.device == "gpu":
        lines.append(f"On Slurm, ask for --gpus-per-node={_gpus_on_a_node(plan)} --mem={_job_memory_gib(plan)}G")
        lines += smaller_gpus.suggestions(plan.footprint)
    text = "\n  ".join([*lines, *dict.fromkeys(remarks), *fit.shortfalls(plan.needs)])
    return "\n".join(f"# {line}" for line in printable(text).splitlines())


def figures(plan: Plan, remarks: Sequence[str]) -> dict[str, Any]:
    """Return what `--json` prints. docs/TRAINING.md describes the keys."""
    on_gpus, duration = plan.settings.device == "gpu", plan.duration
    evaluations = plan.recipe.evaluations_for(plan.settings)
    gpu_needs = list(fit.on_gpus(plan.footprint, plan.gpus)) if on_gpus else []
    return {
        "gpu_hours": duration.hours if duration and on_gpus else None,
        "gpus_per_node": _gpus_on_a_node(plan) if on_gpus else 0,
        "job_memory_gib": _job_memory_gib(plan),
        "needs_gib": {need.what.strip(): need.needed / GIB for need in plan.needs},
        "gpu_shortfalls": fit.shortfalls(gpu_needs),
        "found_models": bool(plan.models),
        "has_own_episodes": any(each.episode and each.by_default for each in evaluations),
        "evaluation_variables": _variables_with_own_defaults(evaluations),
        "remarks": list(dict.fromkeys(remarks)),
        "settings": plan.settings.as_tree(),
    }


def _variables_with_own_defaults(evaluations: Sequence[Evaluation]) -> list[str]:
    """Return the variables of evaluation that a study must set, so that this recipe's arm is evaluated like the
    others.
    """
    if list(evaluations) == list(map(Evaluation, DEFAULT_EVALUATIONS)):
        return []
    own = (name for each in evaluations for name in each.own_defaults())
    return list(dict.fromkeys(["PHASES", *own]))


def _gpus_on_a_node(plan: Plan) -> int:
    return math.ceil(plan.settings.gpus_needed / plan.settings.trainer.nnodes)


def _job_memory_gib(plan: Plan) -> int:
    return math.ceil(JOB_MEMORY_MARGIN * plan.footprint.host_memory / GIB)
