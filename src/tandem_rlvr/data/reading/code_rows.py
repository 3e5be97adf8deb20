"""Building the statement of a code problem, and finding which of its tests the statement reveals."""

import re
from dataclasses import replace

from tandem_rlvr.core.problem import Messages
from tandem_rlvr.data.reading.cells import Reading
from tandem_rlvr.data.reading.code_tests import Cells, cases_in
from tandem_rlvr.data.reading.columns import SECTIONS
from tandem_rlvr.data.reading.packed import opened
from tandem_rlvr.tasks.code import task as code
from tandem_rlvr.tasks.code.tests import Tests

NOTHING_HELD_OUT = "Problems with no held-out test (kept; a program can pass by copying the examples)"
INTERACTIVE = re.compile(r"this (?:problem is|is an) interactive|^\W*interaction(?: protocol)?\W*$", re.I | re.M)
SEVERAL_OUTPUTS = re.compile(
    r"\b(?:print|output|return)(?: out)? any(?: one)?(?: of (?:them|these|the)\b| (?:valid|such|possible|correct)\b|\.)"
    r"|\b(?:multiple|several|many|more than one)(?: \w+){0,2} (?:answer|solution)s?\b[^.]{0,60}\bany\b"
    r"|\b(?:print|output|return|printed|returned)\b[^.]{0,60}\bin (?:any|arbitrary) order"
    r"|\bany\b[^.]{0,60}\b(?:will be|is) accepted",
    re.I,
)
EXAMPLE_GAP = 60  # characters between an example's input and its output, as in "Sample Output 1"


def posed(messages: Messages, tests: Tests, cells: Cells, reading: Reading) -> tuple[Messages, Tests]:
    question = _with_sections(messages[-1]["content"], cells)
    starter = str(cells.get("startercode", "")).replace("\r\n", "\n").strip()
    if tests.prelude and tests.prelude.strip() == question.strip():
        question = f"Complete this function.\n\n```python\n{question}\n```"
    elif starter and starter not in question:
        question += f"\n\nStart from this code:\n\n```python\n{starter}\n```"
    if re.search(r"^\s*def ", starter, re.MULTILINE) and not tests.functions and "input" not in starter:
        raise ValueError("its starter code defines a function, but its tests name none. Give them an fn_name.")
    is_unnamed = not all(re.search(rf"\b{re.escape(name)}\b", question) for name in tests.functions)
    if tests.asserts and not tests.prelude and (is_unnamed or "testlist" in cells) and not _visible(question, tests):
        question += _example(tests)
    elif is_unnamed:
        question += f"\n\nName it {' and '.join(tests.functions)}."
    tests = replace(tests, visible=sorted({*tests.visible, *_visible(question, tests)}))
    if not tests.held_out:
        reading.remarks.append(NOTHING_HELD_OUT)
    if not tests.asserts and not reading.options.as_published:  # asserts can allow for several answers
        if INTERACTIVE.search(question):
            reading.unfit = "being interactive, which tests cannot judge"
        elif SEVERAL_OUTPUTS.search(question) or "generatedchecker" in cells:
            reading.unfit = "allowing several outputs, which tests cannot judge"
    return [*messages[:-1], messages[-1] | {"content": code.with_instruction(question, tests)}], tests


def _with_sections(question: str, cells: Cells) -> str:
    """Add the parts of the statement that the row keeps in columns of their own."""
    for name, heading in SECTIONS.items():
        if (cell := cells.get(name)) in (None, [], "[]"):
            continue
        if name == "examples" and isinstance(examples := opened(cell), list | dict):
            cell = "\n\n".join(f"Input\n{given}\nOutput\n{wanted}" for given, wanted in cases_in(examples))
        text = ("\n".join(map(str, cell)) if isinstance(cell, list) else str(cell)).replace("\r\n", "\n").strip()
        if text not in question:
            question += f"\n\n{heading}\n{text}"
    return question


def _example(tests: Tests) -> str:
    """Return a sentence that shows the function's name and arguments by one assert.

    A whole suite would reveal too much.
    """
    if "\n" in tests.asserts[0] and len(tests) == 1:
        return f"\n\nName it {' and '.join(tests.functions)}."
    return f"\n\nIt must pass this test:\n\n{tests.asserts[0]}"


def _visible(question: str, tests: Tests) -> list[int]:
    if tests.asserts:
        shown = "".join(question.split())
        return [number for number, text in enumerate(tests.asserts) if "".join(text.split()) in shown]
    words, found = f" {_words(question)} ", []
    for number, (given, wanted) in enumerate(zip(tests.inputs, tests.outputs, strict=True)):
        if len(given) + len(wanted) < 2 * len(question):
            pieces = [*(given.split("\n") if tests.fn_name else [given]), wanted]
            if _follow_each_other([f" {piece} " for piece in filter(None, map(_words, pieces))], words):
                found.append(number)
    return found


def _words(text: str) -> str:
    return " ".join(re.findall(r"-?\w+|[^\w\s,\[\]()'\"`]", text.casefold()))


def _follow_each_other(pieces: list[str], words: str) -> bool:
    ends = {0}
    for number, piece in enumerate(pieces):
        reach = EXAMPLE_GAP + len(piece) if number else len(words)
        ends = {start + len(piece) - 1 for end in ends for start in _occurrences(piece, words, end, end + reach)}
    return bool(ends and pieces)


def _occurrences(piece: str, words: str, start: int, end: int) -> list[int]:
    found = []
    while (start := words.find(piece, start, end) + 1) > 0:
        found.append(start - 1)
    return found
