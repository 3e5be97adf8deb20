"""Keeping the problems that a run is validated or tested on out of its training."""

from collections.abc import Sequence

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.data.reading.reader import listed
from tandem_rlvr.data.sets import benchmarks
from tandem_rlvr.data.sets.copies import copies
from tandem_rlvr.runs.folder import RunFolder

COMPARED_WITH = "compared_with"  # in run.json: the benchmarks whose copies were left out


def keeps_overlap(settings: Settings) -> bool:
    """Say whether test problems stay in the training data. A label-free recipe sees no answer, so it keeps them."""
    return bool(settings.tandem.keep_overlap or settings.tandem.label_free)


def benchmarks_to_avoid(settings: Settings, run: RunFolder, may_build: bool) -> list[str]:
    """Return the benchmarks whose copies are left out of training.

    A run that has begun keeps the list that it began with.
    """
    if keeps_overlap(settings):
        return []
    if run.has_begun():
        return run.description()[COMPARED_WITH]
    if may_build and settings.tandem.profile != "cpu":
        benchmarks.build_the_papers()
    return benchmarks.built_names()


def without_copies(problems: list[Problem], purpose: str, tests: Sequence[Problem], of: str) -> list[Problem]:
    if not (found := copies(problems, tests)):
        return problems
    places = [f"{problems[p].source} {problems[p].place} ({test.source} {test.place})" for p, test in found.items()]
    if len(found) == len(problems):
        raise TandemError(
            f"Every {purpose} problem is a copy of {of}, so its score would say nothing of new problems. Name other "
            "files, or set KEEP_OVERLAP=1."
        )
    note(f"left out {len(found)} {purpose} problem(s) as copies of {of}: {listed(places)}. KEEP_OVERLAP=1 keeps them.")
    return [problem for position, problem in enumerate(problems) if position not in found]
