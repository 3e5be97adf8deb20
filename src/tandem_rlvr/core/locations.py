"""Where the project's own files, and by default its data and runs, are."""

from pathlib import Path

from tandem_rlvr.core.variables import read_variable

CHECKOUT = Path(__file__).resolve().parents[3]
IN_CHECKOUT = (CHECKOUT / "src/tandem_rlvr").is_dir() and (CHECKOUT / "env/common.sh").is_file()
# Holds env/, studies/ and third_party/. A wheel carries the locks, pins, patches and miniature inside the package.
BUNDLE = CHECKOUT if IN_CHECKOUT else Path(__file__).parents[1] / "bundled"


def command(script: str, subcommand: str) -> str:
    """Return the command to suggest in a message: the script in a checkout, and `tandem SUBCOMMAND` elsewhere."""
    return script if IN_CHECKOUT else f"tandem {subcommand}"


def checkpoint_root() -> Path:
    return _folder("CKPT_ROOT", "checkpoints")


def data_root() -> Path:
    return _folder("DATA_ROOT", "data")


def results_root() -> Path:
    return _folder("RESULTS_ROOT", "results")


def _folder(variable: str, default: str) -> Path:
    home = CHECKOUT if IN_CHECKOUT else Path.cwd()
    return Path(read_variable(variable) or home / default).expanduser().absolute()
