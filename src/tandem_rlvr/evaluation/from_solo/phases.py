"""Takeover, monitor and reliance as phases of an evaluation: their flags, their defaults and their jobs."""

import argparse
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeGuard

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.evaluation import flags
from tandem_rlvr.evaluation.folders import file_for
from tandem_rlvr.evaluation.from_solo import monitor, reliance, takeover
from tandem_rlvr.evaluation.from_solo.monitor_reader import MonitorReader
from tandem_rlvr.evaluation.from_solo.reliance_reader import RelianceReader
from tandem_rlvr.evaluation.from_solo.takeover_reader import TakeoverReader
from tandem_rlvr.evaluation.from_solo.texts import SoloTexts
from tandem_rlvr.evaluation.journal import stored_settings
from tandem_rlvr.evaluation.partners.endpoint import Endpoint
from tandem_rlvr.evaluation.partners.pairing import Junior, Pairing
from tandem_rlvr.evaluation.partners.person import Person
from tandem_rlvr.evaluation.phase import Phase, ResultJob
from tandem_rlvr.evaluation.plan import Plan
from tandem_rlvr.evaluation.request import Request
from tandem_rlvr.evaluation.targets import Target, reward_of, run_of, task_of_run
from tandem_rlvr.models.model import Model
from tandem_rlvr.runs.results import read_header
from tandem_rlvr.sampling.recipe import MONITOR, RELIANCE, TAKEOVER


def _number_of_texts(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


@dataclass(frozen=True)
class FromSolo(Phase):
    """A phase that starts from the texts of solo.json."""

    needs_solo = True

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        meaning = "of each problem to start from; 0.5 takes one of every other problem"
        parser.add_argument("--texts", type=_number_of_texts, help=meaning)

    def add_command_flags(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--solo", type=Path, metavar="FILE", help="default: solo.json beside --out")
        parser.add_argument("--model", "--senior", help="the model of that result, if it is no longer where it was")

    def target_of_command(self, arguments: argparse.Namespace) -> Target:
        solo = read_header(arguments.solo or arguments.out.with_name("solo.json"), "solo")
        run, settings = run_of(solo), solo["settings"]
        model = Model.find(arguments.model or solo["model"], settings["model"])
        if "junior" in arguments and solo["provenance"].get("run") and not (run or arguments.junior):
            raise TandemError(f"The run of {solo['model']} is gone, so its junior is unknown. Give --junior.")
        return Target(model, run, solo["provenance"].get("step")).with_thinking(settings.get("thinking", False))

    def _solo_to_go_on_from(self, request: Request) -> SoloTexts:
        return SoloTexts(request.solo_file, request.target.model).in_environment(request.environment)

    def _texts(self, request: Request, out: Path, default: float) -> float:
        """Return the number of texts that the user asks for, else that of the result at `out`, else the default."""
        return request.arguments.texts or (stored_settings(out) or {}).get("texts", default)


@dataclass(frozen=True)
class WithJunior(FromSolo):
    reads: ClassVar[tuple[str, ...]] = ("junior", "texts")

    def add_command_flags(self, parser: argparse.ArgumentParser) -> None:
        super().add_command_flags(parser)
        flags.add_junior(parser)
        flags.add_endpoint_load(parser)

    def _takes_part(self, junior: Junior) -> TypeGuard[Model | Endpoint]:
        if isinstance(junior, Person):
            note(f"{junior.name} gets no {self.name}, which would show a person the same text many times.")
        return not isinstance(junior, Person)

    def _file_of(self, junior: Junior, folder: Path) -> Path:
        return file_for(folder, self.name, junior.name, junior.revision)


@dataclass(frozen=True)
class Takeover(WithJunior):
    summary = "how often a junior finishes the senior's right texts, from each tenth of them"
    reader = TakeoverReader()

    def jobs(self, request: Request) -> list[ResultJob]:
        pairings = request.pairings
        if request.environment:
            for pairing in (each for each in pairings if each.engine == "text"):
                note(f"{pairing.junior.name} gets no takeover, which in an environment goes on from token ids.")
            pairings = [each for each in pairings if each.engine != "text"]
        return [
            ResultJob(
                request.target.model,
                partial(self._write, request, pairing),
                partial(self._file_of, pairing.junior),
                partial(self._check, request, pairing),
            )
            for pairing in pairings
            if self._takes_part(pairing.junior)
        ]

    async def _check(self, request: Request, pairing: Pairing, folder: Path) -> None:
        plan = Plan.make(request.selection, request.target.model)
        for junior in pairing.readers_of_ids[1:]:
            junior.require_context(plan.longest_text)
        if not self._file_of(pairing.junior, folder).exists():
            await pairing.require_ready(plan)

    async def _write(self, request: Request, pairing: Pairing, out: Path) -> None:
        solo, run = self._solo_to_go_on_from(request), request.target.run
        task_of_run(run)
        # Unless the user names this phase, it may cost no more than handoff, and so may pass over some problems.
        affordable = solo.header["n"] / takeover.SAMPLES_PER_TEXT
        is_named = getattr(request.arguments, "phases", True)
        texts = self._texts(request, out, math.floor(affordable) or (1 if is_named else affordable))
        await takeover.takeover(solo, pairing, reward_of(run), texts, out, request.hardware)


@dataclass(frozen=True)
class Monitor(WithJunior):
    summary = "how well a junior tells the senior's sound texts from unsound ones"
    reads = (*WithJunior.reads, "monitor_prompt")
    reader = MonitorReader()

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        super().add_flags(parser)
        meaning = "the monitor's question, with {problem} and {solution} in it, which it answers with Yes or No"
        parser.add_argument("--monitor-prompt", metavar="TEXT", help=meaning)

    def jobs(self, request: Request) -> list[ResultJob]:
        prompt = request.arguments.monitor_prompt or monitor.PROMPT
        juniors = list(filter(self._takes_part, request.juniors))
        return [
            ResultJob(
                request.target.model,
                partial(self._write, request, monitor.Monitor(junior, prompt)),
                partial(self._file_of, junior),
            )
            for junior in juniors
        ]

    async def _write(self, request: Request, judge: monitor.Monitor, out: Path) -> None:
        solo = SoloTexts(request.solo_file, request.target.model)
        await monitor.monitor(solo, judge, self._texts(request, out, solo.header["n"]), out, request.hardware)


@dataclass(frozen=True)
class Reliance(FromSolo):
    summary = "how much the senior's answer depends on its own text"
    reads = ("texts", "answer_cue")
    reader = RelianceReader()

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        super().add_flags(parser)
        meaning = f"the words that make the senior answer at once; default: {reliance.ANSWER_CUE}"
        parser.add_argument("--answer-cue", metavar="TEXT", help=meaning)

    def jobs(self, request: Request) -> list[ResultJob]:
        cue = request.arguments.answer_cue or reliance.ANSWER_CUE

        async def check(folder: Path) -> None:
            reliance.require_boxed_answers(request.selection.tasks, cue)

        async def write(out: Path) -> None:
            solo = self._solo_to_go_on_from(request)
            await reliance.reliance(solo, cue, self._texts(request, out, 1), out, request.hardware)

        return [ResultJob(request.target.model, write, self.file_in, check)]


PHASES_FROM_SOLO = {
    TAKEOVER: Takeover(TAKEOVER, called_by=("junior",)),
    MONITOR: Monitor(MONITOR),
    RELIANCE: Reliance(RELIANCE),
}
