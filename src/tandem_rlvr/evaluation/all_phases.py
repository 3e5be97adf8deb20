"""`tandem eval all`: solo once, then handoff and legibility with each junior."""

from collections.abc import Sequence
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.evaluation.folders import file_for
from tandem_rlvr.evaluation.legibility import Limits, legibility
from tandem_rlvr.evaluation.partners.team import Team
from tandem_rlvr.evaluation.plan import Plan, Selection
from tandem_rlvr.evaluation.printing import print_juniors, print_result
from tandem_rlvr.evaluation.sampled import Hardware, handoff, solo
from tandem_rlvr.evaluation.targets import Target


def check(teams: Sequence[Team], selection: Selection) -> None:
    """What handoff or legibility would refuse, found before hours of solo sampling."""
    for team in teams:
        alone, together = Plan.make(selection, team.senior), Plan.make(selection, *team.readers_of_ids)
        if together.context_tokens < alone.context_tokens:
            raise TandemError(
                f"{team.junior.name} has a context of {together.context_tokens} tokens and the senior gets "
                f"{alone.context_tokens}, so handoff cannot be set against solo. Run the phases one by one."
            )
        team.require_ready(alone)
        if team.engine == "text":
            note(f"{team.junior.name} gets no legibility, which scores the senior's token ids.")


def evaluate(
    target: Target,
    teams: Sequence[Team],
    selection: Selection,
    folder: Path,
    machine: Hardware,
    allow_vocab_mismatch: bool,
) -> None:
    print(f"Evaluating {target.model.name} on {selection.benchmarks}, into {folder}", flush=True)
    solo(target, selection, folder / "solo.json", machine)
    print_result(folder / "solo.json")
    limits = Limits(min(machine.gpu_share or 1, Limits.gpu_share), single_gpu=machine.single_gpu)
    handoffs = []
    for team in teams:
        handoffs.append(file_for(folder, "handoff", team.junior.name, team.junior.revision))
        handoff(target, team, selection, handoffs[-1], machine, folder / "solo.json")
        print_result(handoffs[-1])
        for junior in team.readers_of_ids[1:]:
            out = file_for(folder, "legibility", junior.name, junior.revision)
            legibility(folder / "solo.json", junior, out, 0, limits, allow_vocab_mismatch)
            print_result(out)
    if len(teams) > 1:
        print_juniors(handoffs)
