"""The evaluations solo, handoff and legibility, which suit any model, and one with an episode of a recipe's own."""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.evaluation import flags
from tandem_rlvr.evaluation.folders import file_for
from tandem_rlvr.evaluation.from_solo.phases import PHASES_FROM_SOLO
from tandem_rlvr.evaluation.legibility import ScoringLimits, legibility
from tandem_rlvr.evaluation.own_episode import own_episode, roles_to_start
from tandem_rlvr.evaluation.partners.pairing import Junior, Pairing
from tandem_rlvr.evaluation.phase import Phase, ResultJob
from tandem_rlvr.evaluation.plan import Plan
from tandem_rlvr.evaluation.request import Request
from tandem_rlvr.evaluation.sampled import handoff, solo
from tandem_rlvr.sampling.recipe import HANDOFF, LEGIBILITY, SOLO, Recipe


@dataclass(frozen=True)
class Solo(Phase):
    summary = "pass@k of a model alone"

    def jobs(self, request: Request) -> list[ResultJob]:
        target, selection = request.target, request.selection

        async def check(folder: Path) -> None:
            Plan.make(selection, target.model)

        write = partial(solo, target, selection, machine=request.hardware)
        return [ResultJob(target.model, write, self.file_in, check)]


@dataclass(frozen=True)
class Handoff(Phase):
    summary = "pass@k of a senior that takes turns with a junior"
    reads = ("junior",)
    needs_solo = True

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        flags.add_junior(parser)
        flags.add_endpoint_load(parser)
        flags.add_team_arguments(parser)

    def add_command_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--senior", dest="model", help=flags.MODEL_HELP)
        parser.add_argument("--solo", type=Path, help="to give handoff as a share of; default: solo.json beside --out")
        flags.add_sampling(parser)

    def jobs(self, request: Request) -> list[ResultJob]:
        # In `eval all` and with --solo, a solo result that does not match is an error. Else it is only not used.
        solo_file = request.solo_file if getattr(request.arguments, "solo", True) else None
        return [
            ResultJob(
                request.target.model,
                partial(
                    handoff, request.target, pairing, request.selection, machine=request.hardware, solo_file=solo_file
                ),
                partial(_file_of_junior, HANDOFF, pairing.junior),
                partial(self._check, request, pairing),
            )
            for pairing in request.pairings
        ]

    async def _check(self, request: Request, pairing: Pairing, folder: Path) -> None:
        alone = Plan.make(request.selection, request.target.model)
        together = Plan.make(request.selection, *pairing.readers_of_ids)
        if together.context_tokens < alone.context_tokens:
            raise TandemError(
                f"{pairing.junior.name} has a context of {together.context_tokens} tokens and the senior gets "
                f"{alone.context_tokens}, so handoff cannot be set against solo. Run the phases one by one."
            )
        if not _file_of_junior(HANDOFF, pairing.junior, folder).exists():
            await pairing.require_ready(alone)


@dataclass(frozen=True)
class Legibility(Phase):
    summary = "the junior's surprise at the senior's solo texts"
    reads = ("junior",)
    needs_solo = True

    def jobs(self, request: Request) -> list[ResultJob]:
        machine, found = request.hardware, []
        limits = ScoringLimits(min(machine.gpu_share or 1, ScoringLimits.gpu_share), single_gpu=machine.single_gpu)
        for pairing in request.pairings:
            if pairing.engine == "text":
                note(f"{pairing.junior.name} gets no legibility, which scores the senior's token ids.")
            for junior in pairing.readers_of_ids[1:]:
                mismatch = request.arguments.allow_vocab_mismatch
                write = partial(legibility, request.solo_file, junior, limits=limits, allow_vocab_mismatch=mismatch)
                found.append(ResultJob(request.target.model, write, partial(_file_of_junior, LEGIBILITY, junior)))
        return found


@dataclass(frozen=True, kw_only=True)
class OwnEpisode(Phase):
    """An evaluation that a recipe has declared with an episode of its own."""

    recipe: Recipe
    settings: Settings

    def jobs(self, request: Request) -> list[ResultJob]:
        target, selection = request.target, request.selection_for(self)
        roles = roles_to_start(target, self.recipe, self.settings, request.arguments.junior)
        Plan.make(selection, target.model)
        write = partial(
            own_episode, target, self, self.recipe, self.settings, roles, selection, machine=request.hardware
        )
        return [ResultJob(target.model, write, self.file_in)]


def _file_of_junior(phase: str, junior: Junior, folder: Path) -> Path:
    return file_for(folder, phase, junior.name, junior.revision)


GENERAL_PHASES = {
    SOLO: Solo(SOLO),
    HANDOFF: Handoff(HANDOFF, called_by=("junior",)),
    LEGIBILITY: Legibility(LEGIBILITY, called_by=("junior",)),
    **PHASES_FROM_SOLO,
}
