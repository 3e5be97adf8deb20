"""Worked examples before each problem, which show a small or base model how to answer."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Messages, Problem
from tandem_rlvr.data.reading.cells import marked_result
from tandem_rlvr.tasks.code import task as code
from tandem_rlvr.tasks.constraints import task as constraints
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.math.grading.grader import grade
from tandem_rlvr.tasks.math.task import key_of

CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*=[^<>\n]*>>")  # GSM8K's
FORMULA = r"\$\$.*?\$\$|\\\[.*?\\\]|\\begin\{(?P<name>[^{}]+)\}.*?\\end\{(?P=name)\}"
INLINE_FORMULA = r"(?<!\\)\$(?=\S)[^$\n]*(?<=\S)\$(?!\d)"  # not the dollars of "$5. Then $7"
SENTENCE_END = r"(?<=[.?!])(?<!\b[A-Z]\.)(?<!\b[MD][rs]\.)(?<!\bMrs\.) +(?=[A-Z])"
LONGEST_SOLUTION = 10_000  # characters


def choose(problems: Sequence[Problem], count: int) -> Messages:
    """The chat of the first `count` problems whose solution has several steps and ends on the problem's answer.

    Every prompt repeats them, so the shorter half of the solutions is tried first. No seed has a say, so that all arms
    and seeds of a study get the same.
    """
    if other := next((problem for problem in problems if count and problem.task not in WORKED), None):
        place = "the text that its reset returns" if other.task == ENVIRONMENT_TASK else "its instruction"
        raise TandemError(f"EXAMPLES cannot be made for the task {other.task}. Put yours into {place}.")
    lengths = {position: len(problem.reference) for position, problem in enumerate(problems) if problem.reference}
    usual_length = median(lengths.values() or [0])
    chosen: dict[str, Messages] = {}
    for position in sorted(lengths, key=lambda position: lengths[position] > usual_length):
        problem = problems[position]
        if len(chosen) < count and lengths[position] <= LONGEST_SOLUTION and (text := WORKED[problem.task](problem)):
            chosen.setdefault(problem.key, [problem.messages[-1], {"role": "assistant", "content": text}])
    if len(chosen) < count:
        raise TandemError(
            f"EXAMPLES={count} needs that many worked solutions, and the training problems have {len(chosen)}. A "
            "solution goes in a `solution` column, or before #### in the answer. It needs two steps or more, no "
            "drawing, and a result that agrees with the answer. A program must pass its tests."
        )
    return [message for chat in chosen.values() for message in chat]


def worked(problem: Problem) -> str | None:
    """Its solution with a step to a paragraph and the answer in a box, or None if it would set a bad example."""
    if not (steps := worked_steps(problem)):
        return None
    ending = [f"The answer is {_boxed(problem.answer)}."] if final_answer(steps[-1]) is None else []
    return "\n\n".join(steps + ending)


def worked_steps(problem: Problem) -> list[str] | None:
    text = CALCULATOR_NOTE.sub("", problem.reference or "")
    marked = marked_result(text)
    steps = _steps(text.rpartition("####")[0].rstrip() if marked else text)
    result = marked or final_answer(text) or problem.answer
    if len(steps) < 2 or "[asy]" in text + problem.question or not grade(_boxed(result), problem.answer).correct:
        return None
    return steps


WORKED = {"math": worked, "code": code.worked, "constraints": constraints.worked}


def _boxed(answer: str) -> str:
    return rf"\boxed{{{without_dollars(answer)}}}"


def without_dollars(answer: str) -> str:
    return re.sub(r"(?<!\\)\$", "", answer)


def _steps(text: str) -> list[str]:
    """Its lines, or if it has only one its sentences. A formula is never split."""
    for ending in (r"\n", SENTENCE_END):
        marks = re.finditer(f"{FORMULA}|{INLINE_FORMULA}|(?P<end>{ending})", text, re.DOTALL)
        cuts = [0, *(mark.end() for mark in marks if mark["end"]), len(text)]
        steps = [step for start, end in pairwise(cuts) if (step := text[start:end].strip())]
        if len(steps) > 1:
            break
    return steps


def shown_before(problems: Sequence[Problem], examples: Messages) -> list[Problem]:
    """The problems with the examples in their prompts, less any that is itself an example."""
    given_away = {key_of([message]) for message in examples if message["role"] == "user"}
    return [_after(examples, problem) for problem in problems if key_of(problem.messages) not in given_away]


def _after(examples: Messages, problem: Problem) -> Problem:
    start = int(problem.messages[0]["role"] == "system")
    system, rest = problem.messages[:start], problem.messages[start:]
    if rest[: len(examples)] == examples:  # a run's own data has them already
        return problem
    return replace(problem, messages=system + examples + rest)
