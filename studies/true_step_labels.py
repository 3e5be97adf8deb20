"""The ceiling of miniature_tango.yaml: Tango with each step's truth in place of a verifier's verdict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tandem_rlvr import Cast, Problem, Row, StepSummary
from tandem_rlvr.recipes import tango
from tandem_rlvr.recipes.tango import Options, advantages, check, evaluations, roles, trains, watch
from tandem_rlvr.recipes.tango.study import truth_of

__all__ = ["Options", "advantages", "check", "evaluations", "roles", "trains"]
ALONE = {"recipe.ablation": "no_verifier"}


def defaults(device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    return tango.defaults(device, {**asked, **ALONE}) | ALONE


async def episode(problem: Problem, cast: Cast, step: int) -> list[Row]:
    rows = await tango.episode(problem, cast, step)
    return [replace(row, notes={**row.notes, "step_verdicts": truth_of(row.response.text) or None}) for row in rows]


def metrics(rows: list[Row]) -> StepSummary:
    return StepSummary(watch.figures(rows))
