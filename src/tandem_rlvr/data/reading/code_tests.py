"""Reading a code problem's tests from the layouts of public data sets. Faulty tests raise ValueError."""

import re
import textwrap
from dataclasses import replace
from typing import Any

from tandem_rlvr.data.reading.cells import is_blank
from tandem_rlvr.data.reading.columns import ALL_TESTS, ANSWER_NAMES, PRIVATE_TESTS, PUBLIC_TESTS, plain_name
from tandem_rlvr.data.reading.damage import HALF_A_CHARACTER
from tandem_rlvr.data.reading.packed import json_text, opened
from tandem_rlvr.data.reading.pytest_modules import runnable
from tandem_rlvr.data.reading.text_files import Digits
from tandem_rlvr.tasks.code import entry_points
from tandem_rlvr.tasks.code.compare import VALUES
from tandem_rlvr.tasks.code.extract import program_block
from tandem_rlvr.tasks.code.sandbox.limits import LIMITS
from tandem_rlvr.tasks.code.suite_source import require_judgeable
from tandem_rlvr.tasks.code.tests import Tests

GOLDS = ("rewardmodel", "groundtruth")
REFERENCE_NAMES = ("canonicalsolution", "code", "reference", "solution", "solutions")
LOOKS_LIKE_TESTS = re.compile(
    r"""\s*(?:\{\s*["'](?:inputs|outputs|fn_name|asserts|ground_truth["']: ["']\{)"""
    r"""|\[\s*(?:["']assert\b|\{\s*["'](?:input|output)["']))"""
)
# The sets whose expected results may each stand in a list of one, and their column.
WRAPPING_SETS, WRAPPING_COLUMN = re.compile("apps|taco", re.IGNORECASE), "inputoutput"
OTHER_LANGUAGES = re.compile(
    r"c(?:pp|\+\+|#|sharp)?|java(?:script)?|typescript|rust|golang|ruby|php|sql", re.IGNORECASE
)
CODE_CONTESTS_PYTHON_3 = ("3", "PYTHON3")
Cells = dict[str, Any]  # those that are not blank, by plain name


def filled(row: dict[str, Any]) -> Cells:
    cells = {plain_name(name): cell for name, cell in row.items() if not is_blank(cell)}
    if str(cells.get("generatedtests")).isdigit():  # Open R1's Codeforces gives only their number
        del cells["generatedtests"]
    return cells


def has_tests(cells: Cells) -> bool:
    """Say whether the row has tests. In a file that mixes tasks, a maths row may have an empty list of tests."""
    named = [cells[name] for name in (*ALL_TESTS, *PUBLIC_TESTS, *PRIVATE_TESTS) if name in cells]
    if "test" in cells and ("entrypoint" in cells or re.match(r'\[\s*\{\s*"|eJ\S{20}', str(cells["test"]))):
        return True
    if _gold_tests(cells) is not None or re.search(r"\bassert|\.assert", str(cells.get("test"))):
        return True
    if any(name in cells for name in ANSWER_NAMES[0]):
        return any(re.search(r"""assert|["'](?:input|output)s?["']""", str(cell)) for cell in named)
    return bool(named)


def _gold_tests(cells: Cells) -> Any:
    for cell in (cells[name] for name in GOLDS if name in cells):
        if isinstance(cell, str) and LOOKS_LIKE_TESTS.match(cell):
            cell = opened(cell)
        gold = cell.get("ground_truth", cell) if isinstance(cell, dict) else cell
        if isinstance(gold, str | list) and LOOKS_LIKE_TESTS.match(str(gold[:1] if isinstance(gold, list) else gold)):
            return gold
        if isinstance(gold, dict) and (gold.get("inputs") or gold.get("asserts")):
            return gold
    return None


def tests_of(cells: Cells) -> Tests:
    if OTHER_LANGUAGES.fullmatch(language := str(cells.get("language"))):
        raise ValueError(f"its language is {language}, and only Python is run.")
    if "test" in cells and "entrypoint" in cells and "def check" in str(cells["test"]):
        tests = _humaneval(cells)
    elif any(name in cells for name in (*PUBLIC_TESTS, *PRIVATE_TESTS)):
        parts = [
            [case for name in names for case in cases_in(opened(cells.get(name, [])))]
            for names in (PUBLIC_TESTS, PRIVATE_TESTS)
        ]
        tests = replace(_from_cases(parts[0] + parts[1], _function_name(cells)), visible=list(range(len(parts[0]))))
    else:
        cell = next((cells[name] for name in (*ALL_TESTS, "test") if name in cells), None) or _gold_tests(cells)
        tests = _from_one_cell(opened(cell or []), cells)
    if not len(tests):
        raise ValueError("it has no tests.")
    if HALF_A_CHARACTER.search("".join([*tests.inputs, *tests.outputs])):
        raise ValueError("a test holds half of a character.")
    return replace(tests, reference=tests.reference or _reference(cells))


def _humaneval(cells: Cells) -> Tests:
    """Return the tests of a row in HumanEval's layout.

    The prompt's other functions serve both the tests and the program.
    """
    prompt, name = _source(cells.get("prompt", "")), str(cells["entrypoint"]).strip()
    if not is_python(prompt):
        prompt = ""
    body, suite = _source(cells.get("canonicalsolution", "")), f"{_source(cells['test'])}\ncheck({name})"
    reference = f"{prompt.rstrip()}\n{body}" if body[:1].isspace() else body
    names = entry_points.find(prompt, [suite], None, [re.split(r"[(.]", name)[0]])  # of `Solution().f`, the class
    require_judgeable("", [suite], names)
    return Tests(asserts=[suite], setup=prompt, entry_points=names, prelude=prompt, reference=reference or None)


def is_python(text: str) -> bool:
    try:
        entry_points.parsed(text, "it")
    except ValueError:
        return False
    return True


def _from_one_cell(cell: Any, cells: Cells) -> Tests:
    may_wrap = WRAPPING_COLUMN in cells or bool(WRAPPING_SETS.search(str(cells.get("datasource"))))
    if isinstance(cell, dict) and "input_output" in cell:
        cell, may_wrap = opened(cell["input_output"]), True
    if isinstance(cell, str) and "assert" in cell:
        cell = [cell]
    if isinstance(cell, list) and cell and all(isinstance(item, str) for item in cell):
        cell = {"asserts": cell}
    stated = {key: value for key, value in cell.items() if value is not None} if isinstance(cell, dict) else {}
    if stated.get("asserts"):
        tests = _from_asserts(stated, cells)
    else:
        in_case = cell[0].get("fn_name") if isinstance(cell, list) and cell and isinstance(cell[0], dict) else None
        tests = _from_cases(cases_in(cell), stated.get("fn_name") or in_case or _function_name(cells))
    if not 0 <= (tolerance := float(str(stated.get("tolerance", tests.tolerance)))) < 1:
        raise ValueError(f"its tolerance of {tolerance} is not between 0 and 1.")
    visible = [number for number in map(int, map(str, stated.get("visible", []))) if 0 <= number < len(tests)]
    wrapped = bool(tests.fn_name and (may_wrap or stated.get("may_be_wrapped"))) and _all_wrapped(tests.outputs)
    reference = _source(stated.get("reference", "")) or None
    return replace(tests, tolerance=tolerance, visible=visible, may_be_wrapped=wrapped, reference=reference)


def _from_asserts(stated: dict[str, Any], cells: Cells) -> Tests:
    listed = stated["asserts"] if isinstance(stated["asserts"], list) else [stated["asserts"]]
    asserts = [runnable(source) for text in listed if (source := textwrap.dedent(_source(text)).strip())]
    setups = [opened(cells.get("testimports", "")), cells.get("testsetupcode", ""), stated.get("setup", "")]
    setup = "\n".join(filter(None, map(_source, setups)))
    declared = stated.get("entry_points") or stated.get("entry_point") or cells.get("entrypoint") or []
    declared = list(map(str, declared)) if isinstance(declared, list) else [str(declared).strip()]
    names = entry_points.find(setup, asserts, stated.get("reference") or _reference(cells), declared)
    _require_asserts_run(asserts)
    require_judgeable(setup, asserts, names)
    return Tests(asserts=asserts, setup=setup, entry_points=names, prelude=_source(stated.get("prelude", "")))


def _require_asserts_run(asserts: list[str]) -> None:
    """Raise ValueError for tests that would pass any program, such as bare comparisons or functions that
    nothing calls.
    """
    source = "\n".join(asserts)
    if not re.search(r"assert|\braise\b", source):
        raise ValueError("its tests assert nothing.")
    for name in re.findall(r"^(?:def|class) ((?:[Tt]est|check)\w*)", source, re.MULTILINE):
        if len(re.findall(rf"\b{name}\b", source)) == 1:
            raise ValueError(f"its tests define {name} and never call it.")


def cases_in(cell: Any) -> list[tuple[Any, Any]]:
    """Return the input and the expected output of each test in the cell."""
    if isinstance(cell, dict):
        inputs, outputs = (cell.get(f"{name}s") or cell.get(name) or [] for name in ("input", "output"))
        if not isinstance(inputs, list) or not isinstance(outputs, list) or len(inputs) != len(outputs):
            raise ValueError("its tests' inputs and outputs are not two lists of one length.")
        return list(zip(inputs, outputs, strict=True))
    if not isinstance(cell, list) or not all(isinstance(c, dict) and {"input", "output"} <= c.keys() for c in cell):
        raise ValueError(f"its tests are neither inputs and outputs nor asserts: {str(cell)[:60]!r}")
    return [(_stream(case["input"], "stdin"), _stream(case["output"], "stdout")) for case in cell]


def _stream(value: Any, name: str) -> Any:
    return value[name] if isinstance(value, dict) and value.keys() == {name} else value


def _function_name(cells: Cells) -> str | None:
    metadata = opened(cells["metadata"]) if "func_name" in str(cells.get("metadata")) else {}
    in_metadata = metadata.get("func_name") if isinstance(metadata, dict) else None
    return in_metadata or cells.get("fnname") or cells.get("entrypoint")


def _from_cases(cases: list[tuple[Any, Any]], function: str | None) -> Tests:
    if not function:
        tests = Tests([_lines(given) for given, _ in cases], [_lines(wanted) for _, wanted in cases])
    elif not str(function).isidentifier():
        raise ValueError(f"its function's name, {str(function)[:40]!r}, is no name in Python.")
    else:
        calls = [_call(number, *case) for number, case in enumerate(cases, 1)]
        tests = Tests([arguments for arguments, _ in calls], [result for _, result in calls], str(function))
    if any(len(output.encode(errors="replace")) > LIMITS.output_bytes for output in tests.outputs):
        raise ValueError(f"a test expects more than the {LIMITS.output_bytes >> 20} MiB that a program may write.")
    return tests


def _call(number: int, given: Any, wanted: Any) -> tuple[str, str]:
    """Return one call's arguments and its expected result as JSON text.

    A file gives either both as values or both as text.
    """
    if isinstance(given, list):
        return "\n".join(map(json_text, given)), json_text(wanted)
    arguments, result = _source(given), _source(wanted) if isinstance(wanted, str) else json_text(wanted)
    for text in (*filter(str.strip, arguments.split("\n")), result):
        try:
            VALUES.decode(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"test {number} has {text[:40]!r} where a JSON value belongs.") from error
    return arguments, result


def _all_wrapped(outputs: list[str]) -> bool:
    return all(isinstance(value := VALUES.decode(output), list) and len(value) == 1 for output in outputs)


def _lines(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str | int | float) and not isinstance(part, bool) for part in parts):
        raise ValueError(f"a test has {json_text(value)[:40]} where text belongs. For a function, give its fn_name.")
    return _source(value) + "\n" * (isinstance(value, list | Digits))


def _source(value: Any) -> str:
    return ("\n".join(map(str, value)) if isinstance(value, list) else str(value)).replace("\r\n", "\n")


def _reference(cells: Cells) -> str | None:
    """Return the row's first solution that is valid Python 3, or else its first solution."""
    cell: Any = next((cells[name] for name in REFERENCE_NAMES if name in cells), [])
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        cell = opened(cell)
    if isinstance(cell, dict):
        pairs = zip(cell.get("language", []), cell.get("solution", []), strict=False)
        cell = [source for language, source in pairs if str(language) in CODE_CONTESTS_PYTHON_3]
    texts = [_source(text) for text in (cell if isinstance(cell, list) else [cell]) if isinstance(text, str)]
    sources = [block.content if (block := program_block(text)) and not is_python(text) else text for text in texts[:10]]
    return next(filter(is_python, sources), sources[0] if sources else None)
