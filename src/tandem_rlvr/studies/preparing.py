"""The process that calls a study's `prepare`. Its arguments are the function's name and the study's folder.

A function that fine-tunes a model leaves memory taken, on the host and on a GPU, until its process ends. The study's
runs need that memory, so the function does not run in the study's own process.
"""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.user_code import blaming, load_file


def _function(name: str) -> Callable[[Path], None]:
    file, _, function = name.rpartition(":")
    return getattr(load_file(Path(file), "study")[0], function) if file.endswith(".py") else pkgutil.resolve_name(name)


def main(name: str, folder: str) -> None:
    try:
        with blaming(f"The study's prepare, {name}, failed"):
            _function(name)(Path(folder))
    except TandemError as error:
        sys.exit(f"error: {printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)  # The study's own process gets the same signal, and reports it.


if __name__ == "__main__":
    main(*sys.argv[1:])
