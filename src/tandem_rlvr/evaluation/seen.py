"""The problems that a run has seen, which cannot test it."""

from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.data.reading.reader import read_stored
from tandem_rlvr.runs.folder import LAST, RunFolder


def seen_by(run: RunFolder) -> list[Problem]:
    """Return what the run was trained on and chose its best step on, and the same for any run that it started from.

    Training without labels shows a model no answer, and such a run is meant to be tested on its training problems.
    """
    description = run.description()
    ours, best = description["settings"]["tandem"], run.best()
    seen = [] if ours.get("label_free") else _problems(run, "train")
    if best and best["metric"] != LAST:
        test = {each.key for each in _problems(run, "test")} if run.problems_file("test").exists() else set()
        seen += [each for each in _problems(run, "validation") if each.key not in test]  # a recipe may have split it
    earlier = RunFolder.that_saved(Path(description["models"]["senior"]["folder"]))
    return seen + (seen_by(earlier) if earlier and earlier != run else [])


def _problems(run: RunFolder, purpose: str) -> list[Problem]:
    if not (file := run.problems_file(purpose)).exists():
        raise TandemError(
            f"{file} is gone, so there is no telling whether the run has seen the problems that are to test it. "
            "Restore that file, or set KEEP_OVERLAP=1."
        )
    return read_stored(file)
