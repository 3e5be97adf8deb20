"""The settings that follow from a recipe's roles.

Every role has settings under `roles.NAME`, and variables such as NAME_MODEL. For the senior and the junior those keys
are other names of the settings that verl and `tandem.team` have for them.
"""

from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.registry import registry
from tandem_rlvr.core.variables import (
    ACTOR,
    MODEL,
    ROLE_VARIABLES,
    TEAM,
    VARIABLES,
    Command,
    Variable,
    read_role_variable,
    read_variable,
)
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.sampling.recipe import Recipe

OF_THE_SENIOR = {
    "model": f"{MODEL}.path",
    "lr": f"{ACTOR}.optim.lr",
    "max_prompt": "data.max_prompt_length",
    "max_response": "data.max_response_length",
    "chat_template": "tandem.chat_template",
    "stop_at": "tandem.stop_at",
}
# The settings that a role of each kind has. A frozen role writes the senior's responses, and so has its limits.
KEYS = {
    "trained": tuple(OF_THE_SENIOR),
    "frozen": ("model",),
    "helper": ("model", "max_prompt", "max_response", "chat_template", "stop_at"),
}
MEANINGS = {
    "MODEL": "the model that it starts from",
    "LR": "its learning rate",
    "MAX_PROMPT": "tokens in one of its prompts",
    "MAX_RESPONSE": "tokens in one of its responses",
}
DISTILL_TOP_K = 100


def aliases(recipe: Recipe) -> dict[str, str]:
    """Return the true key of each setting of the senior's and the junior's role, by its key under `roles`."""
    of_junior = {f"roles.{recipe.junior_role}.model": f"{TEAM}.junior"} if recipe.junior_role else {}
    return {f"roles.{recipe.senior_role}.{name}": key for name, key in OF_THE_SENIOR.items()} | of_junior


def variables_of(recipe: Recipe, commands: tuple[Command, ...] = ("train",)) -> list[Variable]:
    """Return the variables of the recipe's roles. One such as POLICY_MODEL, which the base has itself, is left out."""
    true_keys, found = aliases(recipe), []
    for name, role in recipe.roles.items():
        for ending, kind in ROLE_VARIABLES.items():
            variable, key = f"{name}_{ending}".upper(), f"roles.{name}.{ending.lower()}"
            is_the_bases = variable in VARIABLES and VARIABLES[variable].settings and name not in recipe.further_roles
            if ending.lower() in KEYS[role.kind] and not is_the_bases:
                meaning = f"the {role.kind} role {name}: {MEANINGS[ending]}"
                found.append(Variable(variable, kind, meaning, (true_keys.get(key, key),), commands=commands))
    return found


def variables_to_watch(recipe: Recipe) -> list[Variable]:
    """Return the recipe's role variables, and without any command those that only other recipes and roles have."""
    of_others = [each for name in registry().BUILT_IN for each in variables_of(find_recipe(name), commands=())]
    idle = [
        Variable(f"{name}_{ending}".upper(), kind, "", commands=())
        for name in recipe.roles
        for ending, kind in ROLE_VARIABLES.items()
    ]
    return [*of_others, *idle, *variables_of(recipe)]


def from_variables(recipe: Recipe) -> dict[str, Any]:
    """Return the settings that the roles' variables give. BASE_MODEL names the model of each role that needs one."""
    given: dict[str, Any] = {}
    if base_model := read_variable("BASE_MODEL"):
        given |= {f"roles.{name}.model": base_model for name, role in recipe.further_roles.items() if not role.optional}
    for variable in variables_of(recipe):
        (key,), ending = variable.settings, next(each for each in ROLE_VARIABLES if variable.name.endswith(each))
        value = read_role_variable(variable.name.removesuffix(f"_{ending}"), ending)
        if value is None:
            continue
        if "${" in str(value):
            raise TandemError(
                f"{variable.name}={value} holds '${{', which verl would read as a reference to a setting."
            )
        for other in (each.name for each in VARIABLES.values() if each.settings == (key,)):
            if read_variable(other, value) != value:
                raise TandemError(f"In {recipe.name}, {variable.name} and {other} are one setting, and they disagree.")
        given[key] = value
    return given


def defaults(recipe: Recipe, base_model: str) -> dict[str, Any]:
    """Return the settings of the recipe's further roles, and those that its optional parts turn on."""
    found: dict[str, Any] = {}
    for name, role in recipe.further_roles.items():
        own = dict.fromkeys(KEYS[role.kind]) | {"kind": role.kind, "takes_part": True}
        own["model"] = None if role.optional else base_model
        found |= {f"roles.{name}.{key}": value for key, value in own.items()}
    if recipe.build_rows:
        found["tandem.builds_rows"] = True
    elif any(role.kind == "helper" for role in recipe.roles.values()):
        found["tandem.online"] = True
    if recipe.token_loss:
        found |= {"tandem.distill_weight": 1.0, "tandem.distill_top_k": DISTILL_TOP_K}
    return found


def taking_part(roles: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the further roles that take part in the run, as run.json holds them."""
    return {
        name: {key: value for key, value in role.items() if key != "takes_part"}
        for name, role in roles.items()
        if role["takes_part"] and role["model"] is not None
    }


def require_consistent(recipe: Recipe, config: DictConfig) -> None:
    """Refuse settings that contradict the recipe's roles, or that belong to a part which it lacks."""
    ours, has_helper = config.tandem, any(role.kind == "helper" for role in recipe.roles.values())
    for keys, is_had, lack in (
        (["online"], has_helper, "has no Helper()"),
        (["builds_rows", "data_seed"], recipe.build_rows, "has no `build_rows`"),
        (["distill_weight", "distill_top_k", "max_teacher_prompt"], recipe.token_loss, "has no teacher"),
    ):
        if not is_had and (key := next((key for key in keys if ours[key]), None)):
            raise TandemError(f"tandem.{key} would have no effect, as the recipe {recipe.name} {lack}.")
    for name, role in recipe.further_roles.items():
        own = config.roles[name]
        if own.kind != role.kind:
            raise TandemError(f"roles.{name}.kind follows from the roles of {recipe.name}, and cannot be changed.")
        if own.takes_part and not own.model and not role.optional:
            raise TandemError(f"{recipe.name} has the role {name}, so it needs {name.upper()}_MODEL.")
    if recipe.build_rows and not ours.builds_rows:
        raise TandemError(f"tandem.builds_rows cannot be changed for {recipe.name}.")
    if recipe.token_loss and None in (ours.distill_weight, ours.distill_top_k):
        raise TandemError("tandem.distill_weight and tandem.distill_top_k must be numbers.")
