"""Finding the program in a response."""

import re
from collections.abc import Sequence

from tandem_rlvr.tasks.text import Block, fenced_blocks

PYTHON = ("python", "py", "python3")


def program_block(text: str, functions: Sequence[str] = ()) -> Block | None:
    """Return the last block that defines what the tests call, or else the last block.

    A later one often only shows a call.
    """
    blocks = [block for block in fenced_blocks(text) if block.content.strip()]
    tagged, untagged = ([block for block in blocks if block.language in tags] for tags in (PYTHON, ("",)))
    names = "|".join(map(re.escape, functions))
    definition = re.compile(rf"^[ \t]*+(?:async )?(?:def|class) +(?:{names})\b|^(?:{names}) *=", re.MULTILINE)
    defining = [block for block in untagged + tagged if functions and definition.search(block.content)]
    return next(reversed(defining or tagged or untagged), None)
