"""Finding the problem and the answer among a row's columns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from tandem_rlvr.tasks.own import OwnTask

# Names within a group are equally likely, so if a file has two of them they must agree. Earlier groups win.
PROBLEM_NAMES = (
    ("problem", "question", "problemstatement", "problemtext", "questiontext", "problemdescription"),
    ("prompt",),
    ("messages", "conversations"),
    ("query",),
    ("instruction",),
    ("input",),
)
ANSWER_NAMES = (
    ("answer", "finalanswer", "groundtruth", "gold", "goldanswer", "correctanswer", "expectedanswer", "rewardmodel"),
    ("answers", "referenceanswer", "shortanswer"),
    ("target",),
    ("solution",),
    ("output", "response", "label"),
    ("answerkey", "correct"),
)
OPTION_LABEL_NAMES = (("label", "answerkey", "correct"),)  # of a multiple-choice row whose answer column is blank
SETTING_NAMES = ("body", "context", "passage")  # what a question is about, in a column of its own
# Of the other tasks.
STATEMENT_NAMES = (("questioncontent",), ("description",), ("content",), ("text",))
PUBLIC_TESTS, PRIVATE_TESTS = ("publictests", "publictestcases"), ("privatetests", "privatetestcases", "generatedtests")
ALL_TESTS = ("tests", "inputoutput", "testlist", "testcases", "unittests", "officialtests")
TEST_NAMES = (*PUBLIC_TESTS, *PRIVATE_TESTS, *ALL_TESTS, "test")
INSTRUCTIONS = "instructionidlist"
# The parts of a code problem's statement that have columns of their own, with the heading that each gets.
SECTIONS = {
    **dict.fromkeys(("inputformat", "inputspec", "inputspecification"), "Input"),
    **dict.fromkeys(("outputformat", "outputspec", "outputspecification"), "Output"),
    "interactionformat": "Interaction",
    "constraints": "Constraints",
    "examples": "Examples",
    "note": "Note",
}
PICTURE = re.compile(r"(?:decoded)?(?:image|img|figure|diagram|picture)s?(?:\d*|paths?|urls?|files?)")
# Where public sets keep a cell inside another, and the column that it is read as.
NESTED_COLUMNS = {
    "responses_create_params.input": "messages",  # NeMo Gym
    "verifier_metadata.unit_tests": "tests",
    "verifier_metadata.expected_answer": "expected_answer",
    "verification_info.test_cases": "tests",  # Prime Intellect and Open R1
    "verification_info.ground_truth": "ground_truth",
    "verification_info.language": "language",
}
PATH_ROOTS = frozenset(path.partition(".")[0] for path in NESTED_COLUMNS)


@dataclass(frozen=True)
class ReadOptions:
    problem_column: str | None = None
    answer_column: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    odd_rows: Literal["refuse", "drop", "keep"] = "refuse"  # a published set keeps all that its paper does
    own_reward: bool = False  # a reward function of the user's may want other prompts and golds than the grader does
    answers_optional: bool = False  # then a problem is kept whatever becomes of its answer
    task: OwnTask | None = None  # a task of the user's, which every row then is a problem of

    @property
    def as_published(self) -> bool:
        return self.odd_rows == "keep"


@lru_cache(maxsize=256)
def plain_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


@lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...], options: ReadOptions) -> tuple[list[str], list[str]]:
    """Return the columns that may hold the problem, and those that may hold the answer."""
    return _best(names, options.problem_column, PROBLEM_NAMES), _best(names, options.answer_column, ANSWER_NAMES)


def statement_columns(names: tuple[str, ...], options: ReadOptions) -> list[str]:
    return _best(names, options.problem_column, (*PROBLEM_NAMES, *STATEMENT_NAMES))


def gold_columns(names: tuple[str, ...], options: ReadOptions) -> list[str]:
    """Return the columns that plainly hold a gold answer.

    A user's own task does not get a vaguer one, such as `label`.
    """
    return _best(names, options.answer_column, ANSWER_NAMES[:3])


def columns_of_any_task(names: tuple[str, ...], options: ReadOptions) -> tuple[list[str], list[str]]:
    """Return the columns that hold the problem, and those that hold its answer, its tests or its instructions."""
    if all(of_maths := find_columns(names, options)):
        return of_maths
    holders = {column: root for path, column in NESTED_COLUMNS.items() if (root := path.partition(".")[0]) in names}
    if holders := {column: root for column, root in holders.items() if column not in names}:
        problems, checks = columns_of_any_task((*names, *holders), options)
        return [holders.get(name, name) for name in problems], [holders.get(name, name) for name in checks][:1]
    # `test` is more often a split's name, so HumanEval's column goes by the one beside it.
    marks = (*ALL_TESTS, *PUBLIC_TESTS, *PRIVATE_TESTS, "entrypoint", INSTRUCTIONS)
    checks = _best(names, options.answer_column, [marks])
    return statement_columns(names, options) if checks else [], checks


def label_columns(names: Iterable[str]) -> list[str]:
    return _best(tuple(names), None, OPTION_LABEL_NAMES)


def _best(names: tuple[str, ...], chosen: str | None, groups: Iterable[tuple[str, ...]]) -> list[str]:
    if chosen in names:
        return [chosen]
    if chosen and (root := chosen.partition(".")[0]) in names:  # a path, which each row is searched for
        return [root]
    for group in [(plain_name(chosen),)] if chosen else groups:
        if found := [name for name in names if plain_name(name) in group]:
            return found
    return []


def missing_columns(names: Iterable[str], options: ReadOptions) -> str:
    names = tuple(names)
    problems, _ = find_columns(names, options)
    kind, chosen = ("answer", options.answer_column) if problems else ("problem", options.problem_column)
    shown = ", ".join(repr(name[:30]) for name in names[:12]) or "nothing"
    if chosen:
        return f"no column is named {chosen!r}; found {shown}."
    return f"no {kind} column among {shown}. Name it {kind!r}, or use tandem data convert --{kind}-column."
