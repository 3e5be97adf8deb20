"""A folder of results: a file for each phase, and of handoff and legibility one for each junior."""

import re
from pathlib import Path

from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.evaluation.journal import stored_settings

WITH_JUNIOR = ("handoff", "legibility")
OF_VERDICTS = ("verify", "first_error")
PHASES = ("solo", *WITH_JUNIOR, "refine", *OF_VERDICTS)


def files_of(folder: Path, phase: str) -> list[Path]:
    """The first junior's comes first."""
    further = [] if phase not in WITH_JUNIOR else sorted(folder.glob(f"{phase}.*-{'[0-9a-f]' * 8}.json"))
    return [path for path in (folder / f"{phase}.json", *further) if path.exists()]


def file_for(folder: Path, phase: str, junior_name: str, junior_revision: str) -> Path:
    """The first junior to be evaluated has the plain name, and keeps it wherever it stands in a later list."""
    first = stored_settings(folder / "handoff.json") or stored_settings(folder / "legibility.json")
    digest = sha256_of(junior_revision)[:8]
    if begun := next(folder.glob(f"{phase}.*-{digest}.*json*"), None):  # under whatever name the junior then had
        return folder / f"{begun.name[: begun.name.rindex(digest)]}{digest}.json"
    if not first or first["junior"] == junior_revision:
        return folder / f"{phase}.json"
    return folder / f"{phase}.{re.sub(r'[^A-Za-z0-9]+', '_', short_name(junior_name))[:40]}-{digest}.json"


def short_name(model: str) -> str:
    """Without its owner, its folders or its endpoint."""
    return Path(re.sub("@https?://.*", "", model)).name
