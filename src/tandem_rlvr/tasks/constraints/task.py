"""Following instructions. A problem's `answer` is its instructions, as JSON, and its prompt is left as it is."""

import json
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.thinking import after_thinking, without_thoughts
from tandem_rlvr.tasks.constraints.checks import CHECKS, languages
from tandem_rlvr.tasks.verdict import Verdict

RULE_VERSION = 2  # raise it with any change that can alter a verdict
Instruction = tuple[str, dict[str, Any]]


def instructions(names: Any, arguments: Any) -> list[Instruction]:
    """Return a row's instructions, from its `instruction_id_list` and its `kwargs`.

    A missing argument raises ValueError, where IFEval would make one up.
    """
    if not isinstance(names, list) or not names:
        raise ValueError("its instruction_id_list is not a list of instructions.")
    arguments = [{}] * len(names) if arguments is None else arguments
    if not isinstance(arguments, list) or len(arguments) != len(names):
        raise ValueError("its kwargs do not have one entry for each instruction.")
    return [
        _checked(str(name).strip().removeprefix("en:"), given) for name, given in zip(names, arguments, strict=True)
    ]


def _checked(name: str, given: Any) -> Instruction:
    if name not in CHECKS:
        raise ValueError(f"its instruction {name[:60]!r} is none of IFEval's {len(CHECKS)}.")
    if not isinstance(given or {}, dict):
        raise ValueError(f"the kwargs of {name} are no object.")
    stated = {key: value for key, value in (given or {}).items() if value not in (None, "", [])}  # tables fill in all
    if stated.keys() != (types := _parameters(name)).keys():
        raise ValueError(f"{name} takes {', '.join(types) or 'no kwargs'}, and has {', '.join(stated) or 'none'}.")
    try:
        arguments = {key: kind.validate_python(stated[key]) for key, kind in types.items()}
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{name} has {str(first['input'])[:40]!r} in its kwargs. {first['msg']}.") from error
    if "language" in arguments and arguments["language"].partition("-")[0] not in languages():
        raise ValueError(f"the language {arguments['language'][:20]!r} cannot be detected. Use an ISO 639-1 code.")
    return name, arguments


@cache
def _parameters(name: str) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(CHECKS[name])
    return {key: TypeAdapter(kind) for key, kind in hints.items() if key not in ("text", "return")}


def followed(listed: Sequence[Instruction], text: str) -> list[bool]:
    """Say for each instruction whether the text follows it.

    Only a thought that opens the response is skipped. What later thinking marks enclose can neither hide a fault nor
    meet a demand.
    """
    start = after_thinking(text)
    readings = {text[start:].lstrip() if start else text}
    if (unmarked := without_thoughts(text)) != text[start:]:
        readings.add(unmarked.lstrip())
    return [all(each.strip() and CHECKS[name](each, **arguments) for each in readings) for name, arguments in listed]


def verify(problem: Problem, text: str) -> Verdict:
    listed = json.loads(problem.answer)
    missed = [name for (name, _), met in zip(listed, followed(listed, text), strict=True) if not met]
    status = "graded" if answer_span(problem, text) else "no_answer"
    detail = f"missed {', '.join(missed)}" if missed else ""
    return Verdict(not missed, status, detail, {"constraints": 1 - len(missed) / len(listed)})


def question_of(messages: Messages) -> str:
    return messages[-1]["content"].strip()


def answer_span(problem: Problem, text: str) -> tuple[int, int] | None:
    start = after_thinking(text)
    return (start, len(text)) if text[start:].strip() else None


def shown_gold(answer: str) -> str:
    return ", ".join(name for name, _ in json.loads(answer))


def worked(problem: Problem) -> str | None:
    return problem.reference if problem.reference and verify(problem, problem.reference).correct else None


def identity() -> dict[str, Any]:
    return {"rule": RULE_VERSION, "langdetect": metadata.version("langdetect")}
