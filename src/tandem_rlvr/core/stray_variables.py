"""Variables that look meant for a command which does not read them."""

import difflib
import os

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.variables import VARIABLES, Command, Variable, fits

# The authors' variables that mean nothing here: the values that do no harm, and why others are refused.
REFUSED = {
    "BOUNDARY_IDS_PATH": ((), "boundary tokens are derived from the tokenizer"),
    "FROZEN_GPU": (("1",), "the junior takes the card after the trainer's; order the cards with GPUS"),
}
OTHER_PROGRAMS = ("SCHEDULER", "PROFILER")
COMMON_WORDS = ("EXAMPLES", "REWARD", "NNODES", "LORA_RANK", "TENSOR_PARALLEL", "DATA_ROOT")  # in others' names too


def check_environment(command: Command, also: Command | None = None) -> None:
    """Point out each variable that looks meant for the command, and that neither it nor `also` reads."""
    given = {name: text.strip() for name, text in sorted(os.environ.items()) if text.strip()}
    if others := [name for name in given if name in VARIABLES and not {command, also} & {*VARIABLES[name].commands}]:
        note(f"`tandem {command}` does not read {', '.join(others)}. Its --help lists what it does.")
    for name, text in given.items():
        if command == "train" and name in REFUSED and text not in REFUSED[name][0]:
            raise TandemError(f"{name}={text} is not supported: {REFUSED[name][1]}.")
        if meant := _resembled(name):
            if command == "train" and meant not in given and _is_a_slip(name, text, VARIABLES[meant]):
                raise TandemError(f"{name} is set, but is no setting. Did you mean {meant}? If not, unset it.")
            note(f"{name} is set, but is no setting, and has no effect. Did you mean {meant}?")


def _resembled(name: str) -> str | None:
    if name in (*VARIABLES, *REFUSED, *OTHER_PROGRAMS):
        return None
    extended = [known for known in VARIABLES if "_" in known and name.startswith(f"{known}_")]
    return next(iter(difflib.get_close_matches(name.upper(), VARIABLES, n=1, cutoff=0.8) + extended), None)


def _is_a_slip(name: str, text: str, meant: Variable) -> bool:
    """So near in name and value that the run would surely not be the one that was asked for."""
    near = sorted(name) == sorted(meant.name) or difflib.SequenceMatcher(None, name, meant.name).ratio() >= 0.9
    distinctive = len(name) >= 7 and meant.name not in COMMON_WORDS and not name.startswith("RAY_")
    return near and distinctive and "train" in meant.commands and fits(text, meant.kind)
