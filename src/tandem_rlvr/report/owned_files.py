"""Writing into a folder that also holds the user's files: ours are replaced or removed, and theirs are left alone."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import replacing

CREATOR = "tandem report"  # in a figure's metadata, and on a LaTeX file's first line
STAMP = re.compile(rf"% Written by {CREATOR}, which will not replace this file once it is edited\. (\w+)\n".encode())
# How our files begin that have no stamp: the data, and the LaTeX of releases before it.
OPENINGS = (
    b'{\n  "format_version": 1,\n  "rows": [',
    b"arm,measure,junior,benchmark,unit,",
    b"% Needs booktabs and graphicx.\n",
    b"\\documentclass{article}\n\\usepackage[margin=15mm]{geometry}\n\\usepackage{booktabs,graphicx}\n",
)


def stamped(latex: str) -> str:
    digest = hashlib.sha256(latex.encode()).hexdigest()[:16]
    return f"% Written by {CREATOR}, which will not replace this file once it is edited. {digest}\n{latex}"


def is_ours(file: Path) -> bool:
    content = file.read_bytes()
    if stamp := STAMP.match(content):
        return hashlib.sha256(content[stamp.end() :]).hexdigest()[:16].encode() == stamp[1]
    return content.startswith(OPENINGS)


def write_all(folder: Path, texts: Mapping[str, str], possible_names: Iterable[str]) -> None:
    """Write these files, and remove our earlier ones that are not among them. A refusal leaves all as it was."""
    for file in (folder / name for name in texts):
        if file.exists() and not is_ours(file):
            raise TandemError(f"{file} is your own, or you have edited it. Move it, or give another --tables.")
    for file in (folder / name for name in possible_names if name not in texts):
        if file.exists() and is_ours(file):
            file.unlink()
    for name, text in texts.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(text.encode())


def figure_stamp(file: Path) -> str:
    """Return the mark of a report's figure. It depends on the file's name, so a renamed figure is the user's."""
    return f"{CREATOR} {hashlib.sha256(file.name.encode()).hexdigest()[:16]}"


def remove_figures(folder: Path) -> None:
    """Remove the figures that an earlier report drew, as they may be of other arms or benchmarks."""
    for file in (*folder.glob("*.pdf"), *folder.glob("*.png")):
        if re.search(rf"(?:/Creator \(|Software\0){figure_stamp(file)}".encode(), file.read_bytes()):
            file.unlink()
