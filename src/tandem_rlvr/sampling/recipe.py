"""What a recipe declares, and what its functions are given and return. docs/EXTENDING.md has the whole protocol."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.registry import registry
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.roles import Frozen, Role, Trained
from tandem_rlvr.core.rows import Group, Row
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.sampling.cast import Cast

SOLO, HANDOFF, LEGIBILITY, TAKEOVER = DEFAULT_EVALUATIONS = ("solo", "handoff", "legibility", "takeover")
MONITOR, RELIANCE = "monitor", "reliance"
GENERAL_EVALUATIONS = (*DEFAULT_EVALUATIONS, MONITOR, RELIANCE)  # those that suit any model


@dataclass(frozen=True)
class Evaluation:
    """One of a recipe's evaluations, whose result is NAME.json. A name alone stands for the built-in one of that name.

    With an `episode`, each sample of a problem is one call of that function, whose returned response is graded.
    """

    name: str
    episode: Callable[[Problem, Cast], Awaitable[Response]] | None = None
    samples: int | None = None  # These three replace the paper's defaults, and the user's settings replace them.
    sampling: Sampling | None = None
    benchmarks: str | None = None
    # In validation this replaces pass@k. It gets the graded responses to each problem, and a higher score is better.
    score: Callable[[Sequence[Sequence[Response]]], float] | None = None
    by_default: bool = True  # whether eval/run_all.sh runs it unasked

    def own_defaults(self) -> list[str]:
        """Return the variables of eval/run_all.sh for which this evaluation has defaults of its own."""
        return [name for name, value in (("N", self.samples), ("BENCHMARKS", self.benchmarks)) if value]


@dataclass(frozen=True)
class StepSummary:
    """What a recipe's `metrics` may return in place of a plain dict of numbers."""

    numbers: Mapping[str, float]  # Each is logged as RECIPE/KEY.
    shown: Mapping[str, str] = field(default_factory=dict)  # labels for the step's line, each with its key of `numbers`
    warning: str | None = None  # a sentence to print
    fault: str | None = None  # a sentence to print, which stops the run if several steps in a row have one


@dataclass(frozen=True)
class BuiltOnDemand:
    """A model or a file among a recipe's defaults that does not exist until a launch first needs it."""

    path: Path
    build: Callable[[], None]
    # For a model that takes long to build: the model that it is made from. The run is first checked with that one.
    stand_in: str | None = None
    fetch: Callable[[], None] | None = None  # downloads what else `build` will need, for `tandem fetch`


class Sample(NamedTuple):
    """A text that a `DataSampler` has sampled."""

    text: str
    correct: bool | None  # None if its problem has no answer


class DataSampler(Protocol):
    """What a recipe's `build_rows` samples with. Each sample is saved, and serves any later run that asks the same."""

    settings: Settings

    async def sample(
        self, stage: str, by: str, problems: Sequence[Problem], n: int, temperature: float, max_tokens: int
    ) -> Iterator[list[Sample]]:
        """Return, for each problem in turn, `n` samples by that role. A prompt that fills its context gets none."""

    def report(self, what: str, count: float) -> None:
        """Print a figure, and keep it in the run's data/built.json."""


# What `build_rows` returns: the problems for episodes, those for validation, and those for evaluation.
Built = tuple[Sequence[Problem], Sequence[Problem], Sequence[Problem]]
Defaults = Mapping[str, Any]
Evaluations = Sequence[Evaluation | str]


@dataclass(frozen=True)
class Recipe:
    """A recipe's file, loaded. All its parts after `episode` are optional."""

    name: str
    roles: Mapping[str, Role]
    episode: Callable[[Problem, Cast, int], Awaitable[Sequence[Row]]]
    Options: type[BaseModel] | None = None
    defaults: Defaults | Callable[[str, Mapping[str, Any]], Defaults] = field(default_factory=dict)
    check: Callable[[Settings], None] = lambda settings: None
    metrics: Callable[[Sequence[Row]], Mapping[str, float] | StepSummary] = lambda rows: {}
    evaluations: Evaluations | Callable[[Settings], Evaluations] = DEFAULT_EVALUATIONS
    build_rows: Callable[[Sequence[Problem], Sequence[Problem], DataSampler], Coroutine[Any, Any, Built]] | None = None
    trains: Callable[[int, Settings], str] | None = None
    advantages: Callable[[Sequence[Group], int, Settings, dict[str, Any]], Sequence[Row]] | None = None
    token_loss: Callable[[Any, Any, Settings], Any] | None = None
    file: dict[str, str] | None = None  # the path and the hash of a user's own recipe

    @property
    def reference(self) -> str:
        """The name or the path under which `find_recipe` finds this recipe."""
        return self.file["path"] if self.file else self.name

    @property
    def senior_role(self) -> str:
        """The name of the first trained role, whose model is POLICY_MODEL."""
        return next(name for name, role in self.roles.items() if isinstance(role, Trained))

    @property
    def junior_role(self) -> str | None:
        """The name of the first frozen role, whose model is JUNIOR_MODEL, if the recipe has one."""
        return next((name for name, role in self.roles.items() if isinstance(role, Frozen)), None)

    @property
    def takes_turns(self) -> bool:
        """Whether a frozen role, if it takes part, writes in turns with the senior in training."""
        return any(isinstance(role, Frozen) and role.takes_turns for role in self.roles.values())

    @property
    def further_roles(self) -> dict[str, Role]:
        return {name: role for name, role in self.roles.items() if name not in (self.senior_role, self.junior_role)}

    def defaults_for(self, device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
        """Return the recipe's default settings by dotted key, with those of its options. `asked` has the user's."""
        with blaming(f"The defaults of the recipe {self.name} failed"):
            own = dict(self.defaults(device, dict(asked)) if callable(self.defaults) else self.defaults)
        fields = self.Options.model_fields if self.Options else {}
        usual = {
            name: None if each.is_required() else each.get_default(call_default_factory=True)
            for name, each in fields.items()
        }
        return {f"recipe.{name}": value for name, value in usual.items()} | own

    def evaluations_for(self, settings: Settings) -> list[Evaluation]:
        with blaming(f"The evaluations of the recipe {self.name} failed"):
            listed = list(self.evaluations(settings) if callable(self.evaluations) else self.evaluations)
        found = [Evaluation(each) if isinstance(each, str) else each for each in listed]
        if fault := next(_faults_of(found), None):
            raise TandemError(f"The recipe {self.name} {fault}. See docs/EXTENDING.md.")
        return found

    def summary_of(self, rows: Sequence[Row]) -> StepSummary:
        with blaming(f"The metrics of the recipe {self.name} failed"):
            found = self.metrics(rows)
            summary = found if isinstance(found, StepSummary) else StepSummary(found)
            for value in summary.numbers.values():
                float(value)  # If this is no number, the message should name the recipe.
        return summary

    def role_at(self, step: int, settings: Settings) -> str:
        """Return the name of the role that learns in that step."""
        with blaming(f"The trains of the recipe {self.name} failed"):
            role = self.trains(step, settings) if self.trains else self.senior_role
        if role not in (known := [self.senior_role, *settings.further_trained]):
            raise TandemError(f"The recipe {self.name} trains {role!r} at step {step}, which is none of {known}.")
        return role

    def steps_of(self, role: str, last_step: int, settings: Settings) -> int:
        """Return how many of the steps up to `last_step` train that role."""
        return sum(self.role_at(step + 1, settings) == role for step in range(last_step))


def _faults_of(evaluations: Sequence[Any]) -> Iterator[str]:
    if not evaluations or not all(isinstance(each, Evaluation) for each in evaluations):
        yield "needs `evaluations` to be a list of one or more Evaluation objects or names"
    names = [each.name for each in evaluations]
    if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
        yield f"needs a different word for the name of each evaluation, and has {names}"
    built_in = (*GENERAL_EVALUATIONS, *registry().EVALUATIONS)
    for each in (each for each in evaluations if type(each) is Evaluation):
        if each.episode and each.name in (*built_in, "cell", "drift"):
            yield (
                f"has an episode of its own for {each.name}, whose results would pass for the built-in one's. Rename it"
            )
        if not each.episode and each.name not in built_in:
            yield f"needs an episode for its evaluation {each.name}, which is none of {', '.join(built_in)}"
        if each.episode and not inspect.iscoroutinefunction(each.episode):
            yield f"needs the episode of its evaluation {each.name} to be an async function of problem, cast"
    if not evaluations[0].episode and names[0] not in (SOLO, HANDOFF):
        yield (
            f"validates by its first evaluation, which must be solo, handoff or one with an episode, and not {names[0]}"
        )
