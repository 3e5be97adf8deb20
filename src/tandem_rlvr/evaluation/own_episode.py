"""An evaluation with an episode of a recipe's own, which may use all of the recipe's roles."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.imports import imports_hash
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import read_role_variable
from tandem_rlvr.core.writing.generation import CONTEXT_MARGIN
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation.journal import journal_for
from tandem_rlvr.evaluation.plan import Plan, Selection
from tandem_rlvr.evaluation.sampled import Hardware, configs, gens_of, provenance, sample_graded, summary_of
from tandem_rlvr.evaluation.targets import Target, juniors_of
from tandem_rlvr.models.model import Model, require_same_token_ids
from tandem_rlvr.runs import results
from tandem_rlvr.sampling.graded import own_answer
from tandem_rlvr.sampling.local import ModelToStart, running_apart
from tandem_rlvr.sampling.recipe import Evaluation, Recipe


def roles_to_start(target: Target, recipe: Recipe, settings: Settings, junior: str | None) -> dict[str, ModelToStart]:
    """Find each role's model: the one that its variable names, else the run's, else the recipe's default."""
    senior = target.model
    roles = {recipe.senior_role: ModelToStart(senior)}
    if recipe.junior_role and (settings.team or junior):
        first, *others = [Model.find(junior)] if junior else juniors_of(target.run)
        if others:
            raise TandemError("The run had a pool of juniors, and its own evaluation takes one. Name it in JUNIOR.")
        roles[recipe.junior_role] = ModelToStart(
            replace(first, template=senior.tokenizer.chat_template, thinking=senior.thinking), "frozen"
        )
    for name, role in settings.roles.items():
        named = read_role_variable(name, "MODEL")
        model = Model.find(named) if named else target.model_of(name) or Model.find(role.model)
        roles[name] = ModelToStart(model.in_role(role, senior), role.kind)
    for each in (each for each in roles.values() if each.kind == "frozen"):
        require_same_token_ids(senior, each.model)
    return roles


async def own_episode(
    target: Target,
    evaluation: Evaluation,
    recipe: Recipe,
    run_settings: Settings,
    roles: Mapping[str, ModelToStart],
    selection: Selection,
    out: Path,
    machine: Hardware,
) -> None:
    model, others = target.model, {f"role_{name}": each.model for name, each in list(roles.items())[1:]}
    plan, schedule = Plan.make(selection, model), run_settings.team.schedule if run_settings.team else None
    settings: dict[str, Any] = {"phase": evaluation.name, "model": model.revision, **plan.settings()}
    settings |= {name: each.revision for name, each in others.items()} | configs(model=model, **others)
    settings |= {"options": run_settings.recipe, "schedule": schedule and schedule.identity()}
    settings["recipe"] = (
        [recipe.file["sha256"], imports_hash(Path(recipe.file["path"]))] if recipe.file else recipe.name
    )
    settings["grader_in_episodes"] = settings["grader"]  # An episode may act on a grade, so it cannot be regraded.
    if results.is_done(out, settings):
        return
    wanted = max(plan.context_tokens, run_settings.rollout.max_model_len + CONTEXT_MARGIN)
    roles = {name: replace(each, context_tokens=min(wanted, each.model.context_tokens)) for name, each in roles.items()}
    with journal_for(out, settings) as journal:
        engines = LocalEngines(out.with_suffix(".log"), wanted, machine.gpu_share, machine.single_gpu)
        start = partial(running_apart, engines, roles, selection.reward, schedule, run_settings)
        await sample_graded(plan, journal, partial(own_answer, evaluation), start, evaluation.name, keeps_episodes=True)
        header = {"phase": evaluation.name, results.OWN_EPISODE: True, "model": model.name} | summary_of(plan, journal)
        origin = provenance(target.origin() | selection.isolation(), model=model, **others)
        results.write_result(out, header | {"settings": settings, "provenance": origin}, "gens", gens_of(plan, journal))
