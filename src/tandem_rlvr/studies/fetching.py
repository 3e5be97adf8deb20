"""`tandem fetch`: downloading all that a run and its evaluation will need, for machines that have no network."""

from collections.abc import Iterable, Sequence

from tandem_rlvr.core.errors import printable
from tandem_rlvr.core.settings import is_tested_on_own_problems
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.evaluation.folders import WITH_JUNIOR
from tandem_rlvr.evaluation.partners.team import find_juniors
from tandem_rlvr.evaluation.refine.phase import NO_VERIFIER
from tandem_rlvr.evaluation.refine.protocols import PROTOCOLS
from tandem_rlvr.evaluation.targets import Target, juniors_of, published_benchmarks
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes.loading import find_recipe
from tandem_rlvr.tasks.reading import hub
from tandem_rlvr.tasks.reading.labelled_steps import PROCESSBENCH
from tandem_rlvr.tasks.reading.tables import is_on_hub
from tandem_rlvr.tasks.sets import benchmarks
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch import data
from tandem_rlvr.training.launch.preflight import Preflight


def fetch_run(recipe: str, overrides: Sequence[str]) -> None:
    """Fetch for the run that these variables and overrides describe, and for `eval/run_all.sh` on that run."""
    draft = Draft(find_recipe(recipe), overrides)
    print(f"Fetching for {recipe} under PROFILE={draft.settings().tandem.profile}", flush=True)
    _copy_hub_sets(data.entries(draft.settings().data.train_files) + data.entries(data.validation_files(draft) or []))
    _copy_hub_sets(data.entries(draft.settings().tandem.test_files or []))
    plan = Preflight(dry=True, downloads=True).plan(recipe, overrides)
    _fetch_weights([*plan.models.values(), *plan.helpers.values()])
    ours = plan.settings.tandem
    protocol = PROTOCOLS.get(read_variable("REFINE_PROTOCOL") or str(ours.refine_protocol))
    other_tasks = plan.data.tasks - {"math"} if plan.data else set()
    own_problems = ours.builds_rows or ours.test_files or is_tested_on_own_problems(ours.model_dump(), other_tasks)
    usual = None if own_problems else published_benchmarks(protocol.benchmarks if protocol else None, ours.writes_steps)
    _fetch_named(usual, judges_steps=bool(ours.trains_verifier and ours.profile != "cpu"))


def fetch_evaluation() -> None:
    """Fetch for `eval/run_all.sh` on the model that MODEL names, or on the latest run."""
    target, phases = Target.find(read_variable("MODEL")), read_variable("PHASES", ",".join(WITH_JUNIOR))
    has_usual_junior = not read_variable("JUNIOR") and any(phase in phases for phase in WITH_JUNIOR)
    helpers = filter(None, map(target.helper, ("generator", "verifier")))
    _fetch_weights([target.model, *helpers, *(juniors_of(target.run) if has_usual_junior else [])])
    protocol = PROTOCOLS.get(read_variable("REFINE_PROTOCOL") or target.own("refine_protocol"))
    usual = read_variable("BENCHMARKS") or target.default_benchmarks(protocol.benchmarks if protocol else None)
    _fetch_named(usual, judges_steps=bool(target.own("trains_verifier") and target.own("profile") != "cpu"))


def _fetch_named(usual_benchmarks: str | None, judges_steps: bool) -> None:
    """Fetch what evaluation's variables name. The arguments say what it would take where they name nothing."""
    juniors = find_juniors(names, requests_at_once=1) if (names := read_variable("JUNIOR")) else []
    _fetch_weights(junior for junior in juniors if isinstance(junior, Model))
    if (verifier := read_variable("VERIFIER_MODEL", NO_VERIFIER)) != NO_VERIFIER:
        _fetch_weights([Model.find(verifier)])
    if names := read_variable("BENCHMARKS", usual_benchmarks):
        _copy_hub_sets(entries := benchmarks.entries_of(names))
        for entry in filter(benchmarks.is_unbuilt, entries):
            benchmarks.load_one(entry)
        print(printable(f"  benchmarks  {names}"), flush=True)
    phases = read_variable("PHASES", "first_error" if judges_steps else "")
    _copy_hub_sets(benchmarks.entries_of(read_variable("LABELLED_STEPS", PROCESSBENCH * ("first_error" in phases))))


def _fetch_weights(models: Iterable[Model]) -> None:
    for reference, model in {each.reference: each for each in models}.items():
        model.fetch_weights()
        print(printable(f"  model       {reference}"), flush=True)


def _copy_hub_sets(entries: Iterable[str]) -> None:
    for source in filter(is_on_hub, entries):
        print(printable(f"  data set    {source}, in {hub.keep_copy(source)}"), flush=True)
