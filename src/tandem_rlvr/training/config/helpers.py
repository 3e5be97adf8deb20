"""The settings that follow from a recipe's helpers and hooks."""

from typing import Any

from omegaconf import DictConfig

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.recipe import Recipe
from tandem_rlvr.core.settings import HELPERS, VERIFIER
from tandem_rlvr.core.variables import GENERATOR, MODEL, read_variable, variable_for

TOP_K = 100
SECOND = f"tandem.{VERIFIER}"


def _named_roles(recipe: Recipe) -> set[str]:
    """Those whose model is `tandem.ROLE`."""
    return {*recipe.helpers, *([VERIFIER] if recipe.has_second_trained else [])}


def by_role(recipe: Recipe, given: dict[str, Any]) -> dict[str, Any]:
    """What the variables give. That of the role which the recipe trains names where it starts."""
    given = dict(given)
    if recipe.has_second_trained and (both := read_variable("BASE_MODEL")):
        given.setdefault(SECOND, both)
    for role in set(HELPERS) - _named_roles(recipe):
        variable = str(variable_for(f"tandem.{role}"))
        given.pop(f"tandem.{role}", None)
        if (name := read_variable(variable)) and role != recipe.trained_role:
            note(f"this run has no use for {variable}: {recipe.name} has no such role.")
        elif name and read_variable("POLICY_MODEL", name) != name:
            raise TandemError(
                f"{recipe.name} trains the {role}, so {variable} and POLICY_MODEL are one. They disagree."
            )
        elif name:
            given[f"{MODEL}.path"] = name
    return given


def defaults(recipe: Recipe, base_model: str) -> dict[str, Any]:
    found: dict[str, Any] = {GENERATOR: base_model} if "generator" in recipe.helpers else {}
    found |= {SECOND: base_model, "tandem.trains_verifier": True} if recipe.has_second_trained else {}
    found |= {"tandem.builds_rows": True} if recipe.build_rows else {}
    return found | ({"tandem.distill_weight": 1.0, "tandem.distill_top_k": TOP_K} if recipe.token_loss else {})


def require_consistent(recipe: Recipe, config: DictConfig) -> None:
    ours = config.tandem
    for key, is_had, lack in (
        *((role, role in _named_roles(recipe), "has no such Helper()") for role in HELPERS),
        *(
            (key, recipe.has_second_trained, "trains one model")
            for key in ours
            if key.startswith(("verifier_", "trains_verifier"))
        ),
        ("online", recipe.helpers, "has no Helper()"),
        ("builds_rows", recipe.build_rows, "has no `build_rows`"),
        ("data_seed", recipe.build_rows, "has no `build_rows`"),
        *(
            (key, recipe.token_loss, "has no teacher")
            for key in ("distill_weight", "distill_top_k", "max_teacher_prompt")
        ),
    ):
        if ours[key] and not is_had:
            raise TandemError(f"tandem.{key} would have no effect, as the recipe {recipe.name} {lack}.")
    if ours.trains_verifier and not ours.verifier:
        raise TandemError(f"{recipe.name} trains a verifier, so it needs VERIFIER_MODEL.")
    if recipe.has_second_trained and not ours.trains_verifier:
        ours.verifier = None
    if recipe.build_rows and not ours.builds_rows:
        raise TandemError(f"tandem.builds_rows cannot be changed for {recipe.name}.")
    if recipe.token_loss and None in (ours.distill_weight, ours.distill_top_k):
        raise TandemError("tandem.distill_weight and tandem.distill_top_k must be numbers.")
