"""A folder of results, which has a file for each phase. A phase that involves a junior has a file for each junior."""

import re
from pathlib import Path

from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.registry import registry
from tandem_rlvr.evaluation.journal import stored_settings
from tandem_rlvr.runs.results import is_of_own_episode
from tandem_rlvr.sampling.recipe import GENERAL_EVALUATIONS, HANDOFF, LEGIBILITY, MONITOR, TAKEOVER

WITH_JUNIOR = (HANDOFF, LEGIBILITY, TAKEOVER, MONITOR)
PHASES = (*GENERAL_EVALUATIONS, *registry().EVALUATIONS)


def phases_in(folder: Path) -> list[str]:
    """Return the phases that the folder has results of, with those of a recipe's own episodes last."""
    own = sorted(path.stem for path in folder.glob("*.json") if path.is_file() and is_of_own_episode(path))
    return [phase for phase in (*PHASES, *own) if files_of(folder, phase)]


def files_of(folder: Path, phase: str) -> list[Path]:
    """Return the folder's results of a phase, with that of the first junior first."""
    further = [] if phase not in WITH_JUNIOR else sorted(folder.glob(f"{phase}.*-{'[0-9a-f]' * 8}.json"))
    return [path for path in (folder / f"{phase}.json", *further) if path.exists()]


def file_for(folder: Path, phase: str, junior_name: str, junior_revision: str) -> Path:
    """Return the file of a junior's result.

    The first junior to be evaluated gets the plain name, and keeps it wherever it stands in a later list.
    """
    first = next(filter(None, (stored_settings(folder / f"{each}.json") for each in WITH_JUNIOR)), None)
    digest = sha256_of(junior_revision)[:8]
    if begun := next(folder.glob(f"{phase}.*-{digest}.*json*"), None):  # under whatever name the junior then had
        return folder / f"{begun.name[: begun.name.rindex(digest)]}{digest}.json"
    if not first or first["junior"] == junior_revision:
        return folder / f"{phase}.json"
    return folder / f"{phase}.{re.sub(r'[^A-Za-z0-9]+', '_', short_name(junior_name))[:40]}-{digest}.json"


def short_name(model: str) -> str:
    """Return a model's name without its owner, its folders or its endpoint."""
    return Path(re.sub("@https?://.*", "", model)).name
