"""A recipe's defaults and options, as one run takes them."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.core.variables import ACTOR
from tandem_rlvr.sampling.recipe import Recipe
from tandem_rlvr.training.config import roles

MINI_BATCH, MINI_BATCH_ROWS = f"{ACTOR}.ppo_mini_batch_size", "tandem.mini_batch_rows"


def for_run(recipe: Recipe, device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe's defaults under their true keys, given the settings that the user has asked for."""
    true_keys = roles.aliases(recipe)
    defaults = {true_keys.get(key, key): value for key, value in recipe.defaults_for(device, asked).items()}
    if not all(isinstance(key, str) for key in defaults):
        raise TandemError(f"The recipe {recipe.name} needs `defaults` to be a dict of settings, by dotted key.")
    for key in (key for key in defaults if recipe.Options and key.startswith("recipe.")):
        if recipe.Options and key.split(".")[1] not in recipe.Options.model_fields:
            raise TandemError(f"The recipe {recipe.name} has a default for {key}, which is none of its Options.")
    # A mini-batch is counted in problems or in rows. If both have a value, the count in problems is the one meant.
    if defaults.get(MINI_BATCH_ROWS) and MINI_BATCH in {*asked, *defaults}:
        del defaults[MINI_BATCH_ROWS]
    elif defaults.get(MINI_BATCH_ROWS) or asked.get(MINI_BATCH_ROWS):
        defaults[MINI_BATCH] = 1  # Any TRAIN_BATCH is a multiple of this.
    return defaults


def require_valid_options(recipe: Recipe, settings: Settings) -> None:
    """Check the run's `recipe.*` settings against the types and bounds in the recipe's `Options`."""
    if not recipe.Options:
        return
    with blaming(f"The Options of the recipe {recipe.name} failed"):
        try:
            recipe.Options.model_validate_json(json.dumps(settings.recipe), strict=True)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = fault["msg"].replace("Input should", "it should").removeprefix("Value error, ")
            if not fault["loc"]:
                raise TandemError(f"The options of {recipe.name} do not go together: {cause}.") from None
            value = "null" if fault["input"] is None else str(fault["input"])[:80]
            raise TandemError(f"recipe.{fault['loc'][0]} cannot be {value}: {cause}.") from None


def help_for_recipe(recipe: Recipe) -> list[tuple[str, str]]:
    """Return the recipe's options and its roles' variables, each with its meaning, for --help."""
    fields, rows = recipe.Options.model_fields if recipe.Options else {}, []
    on_cpu = recipe.defaults_for("cpu", {})
    for key, value in recipe.defaults_for("gpu", {}).items():
        if key.startswith("recipe."):
            field = fields.get(key.removeprefix("recipe."))
            other = f", on a CPU {json.dumps(on_cpu[key])}" if on_cpu.get(key, value) != value else ""
            meaning = f"{field.description}; " if field and field.description else ""
            rows.append((key, f"{meaning}default: {json.dumps(value)}{other}"))
    return rows + [(each.name, each.meaning) for each in roles.variables_of(recipe)]
