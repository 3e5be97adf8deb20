"""The error that a user can mend, and the notes that a command prints as it goes on."""

import re
import sys

CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class TandemError(Exception):
    """A fault that the user can mend. Its message names the cause and is shown without a traceback."""


class EnvironmentFault(TandemError):
    """An environment raised or hung in one rollout. That rollout has no reward, since the fault is not the model's."""


class MalformedCall(TandemError):
    """Raise this in a tool, or in an environment's `step`, to have its message shown to the model, which goes on."""


def printable(text: str) -> str:
    """Return the text with its control characters spelt out, so that a quote from a user's file cannot steer a
    terminal.
    """
    return CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def note(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)
