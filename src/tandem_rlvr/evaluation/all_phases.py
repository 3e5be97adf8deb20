"""`tandem eval all`: choosing the phases that suit a model, checking them all, and running one after another."""

import argparse
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, fields, replace
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.variables import VARIABLES
from tandem_rlvr.evaluation.general_phases import GENERAL_PHASES, OwnEpisode
from tandem_rlvr.evaluation.phase import Phase, ResultJob, recipes_phases
from tandem_rlvr.evaluation.printing import print_juniors, print_result
from tandem_rlvr.evaluation.request import Request
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.sampling.recipe import DEFAULT_EVALUATIONS, HANDOFF, SOLO, Evaluation, Recipe

RecipeAndSettings = tuple[Recipe, Settings]


def built_in_phases() -> dict[str, Phase]:
    return GENERAL_PHASES | recipes_phases()


@dataclass(frozen=True)
class PhaseChoice:
    """The phases that can be run on a model, as the user's flags have changed them."""

    own: list[Phase]  # those that its recipe lists
    others: list[Phase]  # the built-in ones that it does not list

    @classmethod
    def of(cls, recipe: RecipeAndSettings | None, arguments: argparse.Namespace) -> "PhaseChoice":
        built_in = built_in_phases()
        listed = recipe[0].evaluations_for(recipe[1]) if recipe else map(Evaluation, DEFAULT_EVALUATIONS)
        own = {each.name: _as_phase(each, built_in, recipe) for each in listed}
        others = [phase for name, phase in built_in.items() if name not in own]
        return cls(*([phase.with_flags(arguments) for phase in some] for some in (own.values(), others)))

    def named(self, name: str) -> Phase:
        known = {phase.name: phase for phase in (*self.own, *self.others)}
        if name not in known:
            raise TandemError(
                f"PHASES names {name!r}. It must name some of {', '.join(known)}, with commas between them."
            )
        return known[name]

    def chosen(self, arguments: argparse.Namespace) -> list[Phase]:
        """Return the phases that PHASES names.

        By default they are the recipe's, and any other that a given flag calls for.
        """
        everything = (*self.own, *self.others)
        unread = {flag for phase in everything for flag in phase.reads if getattr(arguments, flag, None)}
        if arguments.phases:
            phases = [self.named(name.strip()) for name in dict.fromkeys(arguments.phases.split(","))]
        else:
            phases = [phase for phase in self.own if phase.by_default or unread.intersection(phase.called_by)]
            left = unread.difference(*(phase.reads for phase in phases))
            phases += [phase for phase in self.others if left.intersection(phase.called_by)]
        needy = next((phase for phase in phases if phase.needs_solo), None)
        if needy and SOLO not in (phase.name for phase in phases):
            if arguments.phases:
                raise TandemError(f"{needy.name} builds on the result of solo. Add solo to PHASES.")
            phases.append(self.named(SOLO))
        variables = {each.flag: name for name, each in VARIABLES.items() if each.flag}
        for flag in sorted(unread.difference(*(phase.reads for phase in phases))):
            name = variables.get(flag) or f"--{flag.replace('_', '-')}"
            note(f"the phases {', '.join(phase.name for phase in phases)} have no use for {name}.")
        return sorted(phases, key=lambda phase: phase.name != SOLO)

    @property
    def benchmarks(self) -> str | None:
        """The published benchmarks that all phases take by default, if one of them names any."""
        return next(
            (phase.benchmarks for phase in (*self.others, *self.own) if phase.benchmarks and not phase.episode), None
        )

    def request(self, target: Target, arguments: argparse.Namespace, solo_file: Path) -> Request:
        return Request(target, arguments, solo_file, self.named(SOLO), self.benchmarks)


def _as_phase(evaluation: Evaluation, built_in: dict[str, Phase], recipe: RecipeAndSettings | None) -> Phase:
    if isinstance(evaluation, Phase):
        return evaluation
    declared = {each.name: getattr(evaluation, each.name) for each in fields(Evaluation)}
    if evaluation.episode and recipe:
        return OwnEpisode(**declared, recipe=recipe[0], settings=recipe[1])
    return replace(built_in[evaluation.name], **declared)


@dataclass(frozen=True)
class AllPhases:
    request: Request
    phases: Sequence[Phase]
    jobs: Sequence[tuple[Phase, ResultJob]]
    folder: Path

    @classmethod
    def asked_by(cls, arguments: argparse.Namespace, target: Target, folder: Path) -> "AllPhases":
        choice = PhaseChoice.of(target.recipe(arguments.recipe), arguments)
        phases, request = choice.chosen(arguments), choice.request(target, arguments, folder / "solo.json")
        if not phases:
            raise TandemError("The recipe runs none of its evaluations by default. Name some in PHASES.")
        jobs = [(phase, job) for phase in phases for job in phase.jobs(request)]
        if odd := next(((phase, job) for phase, job in jobs if not job.model.is_same(jobs[0][1].model)), None):
            raise TandemError(
                f"{odd[0].name} is of {odd[1].model.name}, and {jobs[0][0].name} of {jobs[0][1].model.name}. A folder "
                "holds the results of one model, so run them under different TAGs."
            )
        return cls(request, phases, jobs, folder)

    async def check(self) -> None:
        """Raise now what a later phase would raise after hours of sampling."""
        await self._require_current()
        for _, job in self.jobs:
            if job.check:
                await job.check(self.folder)

    async def _require_current(self) -> None:
        """Refuse a finished result that these models, problems and settings would not give."""
        with redirect_stdout(None):
            for phase, job in self.jobs:
                out = job.file_in(self.folder)
                if out.exists() and (self.request.solo_file.exists() or not phase.needs_solo):
                    await job.write(out)

    async def run(self) -> None:
        names = ", ".join(phase.name for phase in self.phases)
        print(f"Evaluating {self.request.target.model.name} by {names}, into {self.folder}", flush=True)
        handoffs = []
        for phase, job in self.jobs:
            await job.write(out := job.file_in(self.folder))
            print_result(out)
            handoffs += [out] if phase.name == HANDOFF else []
        if len(handoffs) > 1:
            print_juniors(handoffs)
