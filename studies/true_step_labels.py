"""The ceiling of miniature_tango.yaml: Tango with each step's truth in place of a verifier's verdict."""

from dataclasses import replace

from tandem_rlvr import Cast, Problem, Row
from tandem_rlvr.recipes import tango
from tandem_rlvr.recipes.tango import advantages, check, defaults_with, metrics, roles, trains
from tandem_rlvr.studies.miniature.in_steps import truth_of

__all__ = ["advantages", "check", "defaults_with", "metrics", "roles", "trains"]
defaults = tango.defaults | {"recipe.ablation": "no_verifier"}


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    rows = await tango.episode(problem, cast, step)
    return [replace(row, notes={**row.notes, "step_verdicts": truth_of(row.response.text) or None}) for row in rows]
