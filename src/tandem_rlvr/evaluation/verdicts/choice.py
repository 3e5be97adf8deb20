"""Which verifier an evaluation takes, and which labelled solutions."""

from collections import Counter
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.evaluation.verdicts.phase import MAX_TOKENS, Verifier
from tandem_rlvr.tasks.math import steps
from tandem_rlvr.tasks.reading.hub import HubUnavailable
from tandem_rlvr.tasks.reading.labelled_steps import PROCESSBENCH, LabelledSolution, read_labelled_steps
from tandem_rlvr.tasks.sets.benchmarks import entries_of
from tandem_rlvr.training import miniature
from tandem_rlvr.training.config.trees import plain, typed


def verifier_for(target: Target, name: str | None, as_plain_text: bool, max_tokens: int | None) -> Verifier:
    """A run that trained two models stands for its verifier, with the room that it had."""
    named = Target.find(name) if name else target
    if not name and target.own("writes_steps") and not target.own("trains_verifier"):
        raise TandemError("This run had no verifier. Name one in VERIFIER_MODEL or --verifier.")
    model = named.as_verifier().with_template(steps.PLAIN_TEMPLATE if as_plain_text else None)
    if named.run and named.own("trains_verifier"):
        max_tokens = (
            max_tokens or typed(plain(named.run.description()["settings"])).of_verifier().data.max_response_length
        )
    return Verifier(model, max_tokens or MAX_TOKENS)


def default_labelled_steps(target: Target) -> str | None:
    """ProcessBench is too large for a cpu run's model, unless it is asked for."""
    if not target.run or target.own("profile") != "cpu":
        return PROCESSBENCH
    files = target.run.description()["settings"]["data"]["train_files"]
    own = miniature.folder() / miniature.LABELLED_STEPS
    return str(own) if isinstance(files, str) and miniature.holds(Path(files)) and own.exists() else None


def labelled_solutions(names: str | None, drop_odd_rows: bool, limit: int, limit_each: int) -> list[LabelledSolution]:
    """ProcessBench lists its flawed solutions first, so a limit takes the two kinds in turns."""
    if not names:
        raise TandemError("first_error needs files in ProcessBench's format. Name them in LABELLED_STEPS.")
    try:
        found = [each for name in entries_of(names) for each in read_labelled_steps(name, drop_odd_rows)]
    except HubUnavailable as error:
        raise error.with_remedy("name local copies in LABELLED_STEPS, or leave first_error out of PHASES") from error
    if not (limit or limit_each):
        return found
    seen, ranked, subsets = Counter[tuple[str, bool]](), [], list(dict.fromkeys(each.subset for each in found))
    for each in found:
        seen[kind := (each.subset, each.first_error < 0)] += 1
        ranked.append((seen[kind], each))
    in_turns = [each for _, each in sorted(ranked, key=lambda pair: pair[0])]
    kept = [[each for each in in_turns if each.subset == subset][: limit_each or None] for subset in subsets]
    return [each for some in kept for each in some][: limit or None]
