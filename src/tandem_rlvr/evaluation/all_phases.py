"""`tandem eval all`: solo once, handoff and legibility with each junior, and those with a verifier, as they suit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.evaluation.folders import OF_VERDICTS, PHASES, WITH_JUNIOR, file_for
from tandem_rlvr.evaluation.legibility import Limits, legibility
from tandem_rlvr.evaluation.partners.team import Team
from tandem_rlvr.evaluation.plan import Plan, Selection
from tandem_rlvr.evaluation.printing import print_juniors, print_result
from tandem_rlvr.evaluation.refine.phase import Refinement, refine
from tandem_rlvr.evaluation.sampled import Hardware, handoff, solo
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.evaluation.verdicts.choice import default_labelled_steps
from tandem_rlvr.evaluation.verdicts.phase import Verifier, first_error, verify
from tandem_rlvr.tasks.reading.labelled_steps import LabelledSolution


def phases_for(
    target: Target,
    asked: str | None,
    names_junior: bool,
    names_refinement: bool,
    names_verifier: bool = False,
    names_labelled_steps: bool = False,
) -> list[str]:
    """By default a run whose recipe has a protocol is refined, and meets a junior only if it trained with one."""
    if asked is None and target.own("writes_steps"):
        is_verified = names_verifier or target.own("trains_verifier")
        wanted = dict.fromkeys(WITH_JUNIOR, names_junior or target.own("team")) | {"refine": names_refinement}
        wanted["verify"] = is_verified
        wanted["first_error"] = names_labelled_steps or (is_verified and default_labelled_steps(target))
        return ["solo", *(phase for phase, is_wanted in wanted.items() if is_wanted)]
    if names_labelled_steps and "first_error" not in (asked or ""):
        note("LABELLED_STEPS has no use unless PHASES names first_error.")
    names_refinement |= names_verifier and not any(phase in (asked or "") for phase in OF_VERDICTS)
    if asked is None and target.own("generator"):  # a verifier, which solves nothing
        asked = "refine"
    if asked is None:
        with_junior = names_junior or not target.own("refine_protocol") or target.own("team")
        is_refined = names_refinement or target.own("refine_protocol")
        return ["solo", *(WITH_JUNIOR if with_junior else ()), *(["refine"] if is_refined else [])]
    phases = [name.strip() for name in asked.split(",")]
    if not set(phases) <= set(PHASES):
        raise TandemError(f"PHASES={asked} must name some of {', '.join(PHASES)}, with commas between them.")
    if target.own("generator") and "refine" in phases and len(set(phases)) > 1:
        raise TandemError(
            "This run trained a verifier, so refine is of its generator. Run other phases under another TAG."
        )
    if set(phases) & set(WITH_JUNIOR) and "solo" not in phases:
        raise TandemError("Handoff is set against solo, and legibility scores its texts. Add solo to PHASES.")
    if "verify" in phases and "solo" not in phases:
        raise TandemError("verify judges the solutions of solo. Add solo to PHASES.")
    if names_junior and not set(phases) & set(WITH_JUNIOR):
        note(f"PHASES={asked} has no use for a junior.")
    if names_refinement and "refine" not in phases:
        note(f"PHASES={asked} has no use for a verifier, a protocol or rounds.")
    return phases


@dataclass(frozen=True)
class AllPhases:
    target: Target
    phases: Sequence[str]
    selection: Selection
    teams: Sequence[Team]
    refinement: Refinement | None
    allow_vocab_mismatch: bool
    verifier: Verifier | None = None
    labelled: Sequence[LabelledSolution] = ()

    def check(self, folder: Path) -> None:
        """What a later phase would refuse, found before hours of solo sampling."""
        self._require_current(folder)
        if "solo" not in self.phases:
            return
        alone = Plan.make(self.selection, self.target.model)
        for team in self.teams:
            together = Plan.make(self.selection, *team.readers_of_ids)
            if together.context_tokens < alone.context_tokens:
                raise TandemError(
                    f"{team.junior.name} has a context of {together.context_tokens} tokens and the senior gets "
                    f"{alone.context_tokens}, so handoff cannot be set against solo. Run the phases one by one."
                )
            if not file_for(folder, "handoff", team.junior.name, team.junior.revision).exists():
                team.require_ready(alone)
            if team.engine == "text":
                note(f"{team.junior.name} gets no legibility, which scores the senior's token ids.")

    def _require_current(self, folder: Path) -> None:
        """Refuse a finished result that these models, problems and settings would not give.

        A phase whose file exists compares that with what it is asked for, and samples nothing.
        """
        with redirect_stdout(None):
            for out, phase in self._steps(folder, Hardware()):
                if out.exists() and (out.stem in ("refine", "first_error") or (folder / "solo.json").exists()):
                    phase()

    def run(self, folder: Path, machine: Hardware) -> None:
        print(f"Evaluating {self.target.model.name} on {self.selection.benchmarks}, into {folder}", flush=True)
        handoffs = []
        for out, phase in self._steps(folder, machine):
            phase()
            print_result(out)
            handoffs += [out] if out.name.startswith("handoff") else []
        if len(handoffs) > 1:
            print_juniors(handoffs)

    def _steps(self, folder: Path, machine: Hardware) -> Iterator[tuple[Path, Callable[[], None]]]:
        """Yield each file with what makes it. A junior's file is named only once the earlier ones have been made."""
        target, solo_file = self.target, folder / "solo.json"
        if "solo" in self.phases:
            yield solo_file, partial(solo, target, self.selection, solo_file, machine)
        limits = Limits(min(machine.gpu_share or 1, Limits.gpu_share), single_gpu=machine.single_gpu)
        for team in self.teams:
            if "handoff" in self.phases:
                out = file_for(folder, "handoff", team.junior.name, team.junior.revision)
                yield out, partial(handoff, target, team, self.selection, out, machine, solo_file)
            for junior in team.readers_of_ids[1:] if "legibility" in self.phases else ():
                out = file_for(folder, "legibility", junior.name, junior.revision)
                yield out, partial(legibility, solo_file, junior, out, 0, limits, self.allow_vocab_mismatch)
        if self.refinement:
            out = folder / "refine.json"
            yield out, partial(refine, target, self.refinement, out, machine)
        if self.verifier and "verify" in self.phases:
            out = folder / "verify.json"
            yield out, partial(verify, solo_file, self.verifier, out, machine)
        if self.verifier and self.labelled:
            out = folder / "first_error.json"
            yield out, partial(first_error, target, self.labelled, self.verifier, out, machine)
