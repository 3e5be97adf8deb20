"""Reading the options of a multiple-choice problem."""

import re
from string import ascii_uppercase
from typing import Any

from tandem_rlvr.data.reading.cells import is_blank, whole
from tandem_rlvr.data.reading.columns import plain_name
from tandem_rlvr.data.reading.literals import unpacked

OPTION_COLUMN = re.compile(r"(?:option|choice|op)?([a-j])")


def options_of(row: dict[str, Any]) -> dict[str, str] | str:
    """Return each option's text by its label, or all the options as one text.

    The result is empty if the row has none.
    """
    cell = next((unpacked(row[name]) for name in row if plain_name(name) in ("options", "choices")), None)
    if cell is None:
        columns = {found[1].upper(): row[name] for name in row if (found := OPTION_COLUMN.fullmatch(plain_name(name)))}
        cell = columns if columns.keys() >= {"A", "B", "C", "D"} else {}
    if isinstance(cell, dict) and isinstance(cell.get("label"), list) and isinstance(cell.get("text"), list):
        cell = dict(zip(cell["label"], cell["text"], strict=True))
    if isinstance(cell, list):
        if len(cell) > len(ascii_uppercase) or any(isinstance(option, dict | list) for option in cell):
            raise ValueError(f"its options are no short list of texts: {str(cell)[:60]}")
        cell = dict(zip(ascii_uppercase, cell, strict=False))
    if not isinstance(cell, dict):
        return "" if is_blank(cell) else str(cell).strip()
    texts = {str(label): str(whole(text, "option")).strip() for label, text in cell.items() if not is_blank(text)}
    return {label: re.sub(rf"^\(?{re.escape(label)}(?:\)|[.:] )\s*", "", text) for label, text in texts.items()}


def with_options(statement: str, options: dict[str, str] | str) -> str:
    if isinstance(options, str):
        return statement if options in statement else f"{statement}\n{options}"
    if all(re.search(rf"\b{re.escape(label)}\W{{1,6}}{re.escape(text)}", statement) for label, text in options.items()):
        return statement
    return "\n".join([statement, *(f"({label}) {text}" for label, text in options.items())])


def chosen_option(answer: str, options: dict[str, str]) -> str:
    """Return the answer as an option's label, with the option's text if the file gave that.

    The grader accepts either.
    """
    if answer in options or answer.strip("().").upper() in options:
        return answer
    if answer in map(str, range(len(options) + 1)):
        raise ValueError(f"the answer {answer} may be an option's place, counted from 0 or from 1. Give its letter.")
    labels = [label for label, text in options.items() if text == answer]
    return f"({labels[0]}) {answer}" if len(labels) == 1 and labels[0] in ascii_uppercase[:10] else answer
