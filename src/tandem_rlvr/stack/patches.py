"""Apply, check or revert the patches of third_party/ in the installed verl and vLLM."""

import argparse
import importlib.util
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from unidiff import PatchSet

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import replacing
from tandem_rlvr.core.locations import BUNDLE, command
from tandem_rlvr.stack import versions

PATCH_FOLDER = BUNDLE / "third_party/patches"


@dataclass(frozen=True)
class Hunk:
    patch: str
    path: Path
    stock: str
    patched: str

    def is_applied(self, source: str) -> bool:
        if source.count(self.patched) == 1:
            return True
        if source.count(self.stock) == 1:
            return False
        raise TandemError(
            f"{self.patch} does not fit {self.path}, which is neither the stock file nor the patched one. "
            f"Remove the environment. {versions.REINSTALL}"
        )


def hunks() -> list[Hunk]:
    found = []
    for patch in sorted(PATCH_FOLDER.glob("*.patch")):
        for file in PatchSet(patch.read_text()):
            package, _, inner = file.path.partition("/")
            path = _package_folder(package) / inner
            for hunk in file:
                stock = "".join(line.value for line in hunk.source_lines())
                patched = "".join(line.value for line in hunk.target_lines())
                found.append(Hunk(patch.name, path, stock, patched))
    if not found:
        raise TandemError(f"There are no patches in {PATCH_FOLDER}; the installation is incomplete.")
    return found


def _package_folder(package: str) -> Path:
    versions.require_pinned(package)
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise TandemError(f"{package} is installed but its files are missing. {versions.REINSTALL}")
    return Path(spec.origin).parent


def require_applied() -> None:
    missing = sorted({hunk.patch for hunk in hunks() if not hunk.is_applied(hunk.path.read_text())})
    if missing:
        remedy = command("bash third_party/apply_patches.sh", "setup")
        raise TandemError(f"Patches are missing: {', '.join(missing)}. Run: {remedy}")


def set_applied(applied: bool) -> int:
    """Bring every hunk to the wanted state and return how many files changed. Nothing is written unless all fit."""
    sources: dict[Path, str] = {}
    for hunk in hunks():
        source = sources.get(hunk.path) or hunk.path.read_text()
        if hunk.is_applied(source) != applied:
            old, new = (hunk.stock, hunk.patched) if applied else (hunk.patched, hunk.stock)
            sources[hunk.path] = source.replace(old, new)
    # Files are replaced, never written into: uv links them from a cache that other environments share.
    with ExitStack() as pending:
        for path, source in sources.items():
            pending.enter_context(replacing(path)).write_text(source)
    return len(sources)


def main() -> None:
    parser = argparse.ArgumentParser(prog="apply_patches.sh", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="change nothing; fail unless every patch is applied")
    mode.add_argument("--revert", action="store_true", help="restore the stock files")
    arguments = parser.parse_args()
    try:
        if arguments.check:
            require_applied()
            print("All patches are applied.")
        else:
            changed = set_applied(not arguments.revert)
            print(f"Patches {'reverted' if arguments.revert else 'applied'} ({changed} files changed).")
    except (TandemError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
