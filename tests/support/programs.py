"""Judging a program in the real sandbox."""

from tandem_rlvr.core.problem import Problem
from tandem_rlvr.data.reading import other_tasks
from tandem_rlvr.tasks.code import task as code


def fenced(source):
    return f"```python\n{source}\n```"


def problem_with(row):
    return Problem("test", 0, [], other_tasks.answer_of("code", row), "", task="code")


def judged(source, tests, pool=None, **columns):
    return code.verify(problem_with({"tests": tests, **columns}), fenced(source), pool)


def prints(*outputs, given=""):
    return {"inputs": [given] * len(outputs), "outputs": list(outputs)}


def returns(result, arguments="1"):
    return {"inputs": [arguments], "outputs": [result], "fn_name": "f"}


def asserts(*lines):
    return {"asserts": list(lines)}
