"""Warnings about environment variables that look meant for a command which does not read them."""

import difflib
import os
from collections.abc import Collection, Sequence

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.variables import VARIABLES, Command, Variable, fits

# The authors' variables that mean nothing here: the values that do no harm, and why others are refused.
REFUSED = {
    "BOUNDARY_IDS_PATH": ((), "boundary tokens are derived from the tokenizer"),
    "FROZEN_GPU": (("1",), "the junior takes the GPU after the trainer's; order the GPUs with GPUS"),
}
OTHER_PROGRAMS = ("SCHEDULER", "PROFILER")
COMMON_WORDS = ("EXAMPLES", "REWARD", "NNODES", "LORA_RANK", "TENSOR_PARALLEL", "DATA_ROOT")  # in others' names too


def check_environment(command: Command, also: Command | None = None, of_roles: Sequence[Variable] = ()) -> None:
    """Point out each variable that looks meant for the command, and that neither it nor the command `also` reads.

    `of_roles` has the variables of recipes' roles. Those of roles that this command lacks have no commands.
    """
    known = {each.name: each for each in of_roles} | VARIABLES | {each.name: each for each in of_roles if each.commands}
    given = {name: text.strip() for name, text in sorted(os.environ.items()) if text.strip()}
    if others := [name for name in given if name in known and not {command, also} & {*known[name].commands}]:
        note(f"`tandem {command}` does not read {', '.join(others)} here. Its --help lists what it does.")
    for name, text in given.items():
        if command == "train" and name in REFUSED and text not in REFUSED[name][0]:
            raise TandemError(f"{name}={text} is not supported: {REFUSED[name][1]}.")
        if meant := _resembled(name, known):
            if command == "train" and meant not in given and _is_a_slip(name, text, known[meant]):
                raise TandemError(f"{name} is set, but is no setting. Did you mean {meant}? If not, unset it.")
            note(f"{name} is set, but is no setting, and has no effect. Did you mean {meant}?")


def _resembled(name: str, known: Collection[str]) -> str | None:
    if name in (*known, *REFUSED, *OTHER_PROGRAMS):
        return None
    extended = [each for each in known if "_" in each and name.startswith(f"{each}_")]
    return next(iter(difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.8) + extended), None)


def _is_a_slip(name: str, text: str, meant: Variable) -> bool:
    """Say whether the variable is so near ours, in name and value, that the user surely meant ours."""
    near = sorted(name) == sorted(meant.name) or difflib.SequenceMatcher(None, name, meant.name).ratio() >= 0.9
    distinctive = len(name) >= 7 and meant.name not in COMMON_WORDS and not name.startswith("RAY_")
    return near and distinctive and "train" in meant.commands and fits(text, meant.kind)
