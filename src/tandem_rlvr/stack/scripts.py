"""Running a `tandem` command in the project's environment, for the Python scripts of the checkout.

Any Python 3 can import this module, with nothing installed.
"""

import os
import sys

COMMON = os.path.join(os.path.dirname(os.path.realpath(__file__)), "..", "..", "..", "env", "common.sh")


def run_tandem(*command: str) -> None:
    """Run the command in this environment if it has tandem, or else in TANDEM_ENV_BIN or .venv, installing if
    need be.
    """
    here = os.path.dirname(sys.executable)
    if sys.prefix != sys.base_prefix and os.path.exists(os.path.join(here, "tandem")):
        os.environ.setdefault("TANDEM_ENV_BIN", here)
    script = 'set -euo pipefail; source "$0"; run_tandem "$@"'
    os.execvp("bash", ["bash", "-c", script, COMMON, *command, *sys.argv[1:]])
