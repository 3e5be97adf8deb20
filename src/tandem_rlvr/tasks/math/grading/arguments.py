"""Putting braces around the arguments that LaTeX lets one write bare, as in `\\frac{\\sqrt5}4` and `2^\\frac12`."""

import re

from tandem_rlvr.tasks.math.grading.extract import closing_brace

ARGUMENT_COUNTS = {r"\frac": 2, r"\binom": 2, r"\sqrt": 1, r"\pmod": 1}
COMMAND = re.compile(r"(\\(?:frac|binom|pmod|sqrt))(?![a-zA-Z])(?:\s*\[\d+\])?")
TAKES_ARGUMENTS = re.compile(rf"{COMMAND.pattern}|[_^](?=\s*{COMMAND.pattern})")
ONE_TOKEN = re.compile(r"\d|[a-zA-Z]|\\[a-zA-Z]+")


def with_braced_arguments(text: str) -> str:
    # From the right, so that an argument which is itself a command has its own braces already.
    for command in reversed(list(TAKES_ARGUMENTS.finditer(text))):
        position = command.end()
        for _ in range(ARGUMENT_COUNTS.get(command[1], 1)):
            start = len(text) - len(text[position:].lstrip())
            if (end := _end_of_argument(text, start)) is None:
                break
            argument = text[start:end] if text[start] == "{" else f"{{{text[start:end]}}}"
            text, position = text[:position] + argument + text[end:], position + len(argument)
    return text


def _end_of_argument(text: str, start: int) -> int | None:
    if command := COMMAND.match(text, start):
        end: int | None = command.end()
        for _ in range(ARGUMENT_COUNTS[command[1]]):
            end = end and _end_of_group(text, end)
        return end
    return token.end() if (token := ONE_TOKEN.match(text, start)) else _end_of_group(text, start)


def _end_of_group(text: str, start: int) -> int | None:
    closing = closing_brace(text, start) if text.startswith("{", start) else None
    return None if closing is None else closing + 1
