"""`tandem fetch`: downloading all that a run and its evaluation will need, for machines that have no network."""

import argparse
from collections.abc import Iterable, Sequence

from tandem_rlvr.core.errors import printable
from tandem_rlvr.core.settings import is_tested_on_own_problems
from tandem_rlvr.data.reading import hub
from tandem_rlvr.data.reading.tables import is_on_hub
from tandem_rlvr.data.sets import benchmarks
from tandem_rlvr.evaluation.all_phases import PhaseChoice
from tandem_rlvr.evaluation.folders import WITH_JUNIOR
from tandem_rlvr.evaluation.partners.pairing import find_juniors
from tandem_rlvr.evaluation.targets import Target, juniors_of
from tandem_rlvr.models.model import Model
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch import data
from tandem_rlvr.training.launch.preflight import Preflight


def fetch_run(recipe: str, overrides: Sequence[str], evaluation: argparse.Namespace) -> None:
    """Fetch for the run that these variables and overrides describe. `evaluation` has the flags of `eval all` on it."""
    draft = Draft(find_recipe(recipe), overrides)
    print(f"Fetching for {recipe} under PROFILE={draft.settings().tandem.profile}", flush=True)
    _copy_hub_sets(data.entries(draft.settings().data.train_files) + data.entries(data.validation_files(draft) or []))
    _copy_hub_sets(data.entries(draft.settings().tandem.test_files or []))
    plan = Preflight(dry=True, downloads=True).plan(recipe, overrides)
    _fetch_weights([*plan.models.values(), *plan.role_models.values()])
    ours, choice = plan.settings.tandem, PhaseChoice.of((plan.recipe, plan.settings), evaluation)
    other_tasks = plan.data.tasks - {"math"} if plan.data else set()
    own_problems = ours.builds_rows or ours.test_files or is_tested_on_own_problems(ours.model_dump(), other_tasks)
    _fetch_for_phases(choice, evaluation, None if own_problems else choice.benchmarks or benchmarks.DEFAULT)


def fetch_evaluation(evaluation: argparse.Namespace) -> None:
    """Fetch for `eval all` with these flags."""
    target = Target.find(evaluation.model)
    choice = PhaseChoice.of(target.recipe(evaluation.recipe), evaluation)
    meets_junior = any(phase.name in WITH_JUNIOR for phase in choice.chosen(evaluation))
    of_roles = map(target.model_of, target.run.description()["role_models"] if target.run else ())
    juniors = juniors_of(target.run) if meets_junior and not evaluation.junior else []
    _fetch_weights([target.model, *filter(None, of_roles), *juniors])
    _fetch_for_phases(choice, evaluation, evaluation.benchmarks or target.default_benchmarks(choice.benchmarks))


def _fetch_for_phases(choice: PhaseChoice, evaluation: argparse.Namespace, usual_benchmarks: str | None) -> None:
    """Fetch what the evaluation's flags name, and what its phases need besides."""
    juniors = find_juniors(evaluation.junior, requests_at_once=1) if evaluation.junior else []
    _fetch_weights(junior for junior in juniors if isinstance(junior, Model))
    for models, sets in (phase.downloads(evaluation) for phase in choice.chosen(evaluation)):
        _fetch_weights(map(Model.find, models))
        _copy_hub_sets(sets)
    if names := evaluation.benchmarks or usual_benchmarks:
        _copy_hub_sets(entries := benchmarks.entries_of(names))
        for entry in filter(benchmarks.is_unbuilt, entries):
            benchmarks.load_one(entry)
        print(printable(f"  benchmarks  {names}"), flush=True)


def _fetch_weights(models: Iterable[Model]) -> None:
    for reference, model in {each.reference: each for each in models}.items():
        model.fetch_weights()
        print(printable(f"  model       {reference}"), flush=True)


def _copy_hub_sets(entries: Iterable[str]) -> None:
    for source in filter(is_on_hub, entries):
        print(printable(f"  data set    {source}, in {hub.keep_copy(source)}"), flush=True)
