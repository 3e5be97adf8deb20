"""The composite reward: correctness, and shaping that can never lift a wrong answer above a right one."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.thinking import ANY_MARK, OPENS, after_thinking
from tandem_rlvr.data.reading.code_tests import filled
from tandem_rlvr.data.reading.other_tasks import instructions_in
from tandem_rlvr.tasks.constraints import task as constraints
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.text import ASK_TO_THINK, fenced_blocks
from tandem_rlvr.tasks.verdict import Verdict

SCHEMA_NAMES = ("schema", "jsonschema")
FEWEST_OWN_WORDS = 10


@dataclass(frozen=True)
class Weights:
    think: float = 0.2
    schema: float = 0.2
    leak: float = -0.5
    constraints: float = 0.2

    @classmethod
    def parse(cls, text: str | None) -> "Weights":
        given: dict[str, float] = {}
        for entry in filter(str.strip, (text or "").split(",")):
            name, _, number = map(str.strip, entry.partition("="))
            if name not in (names := asdict(cls())) or name in given or not _is_number(number):
                raise TandemError(f"REWARD_WEIGHTS={text} must be NAME=NUMBER, once for any of {', '.join(names)}.")
            given[name] = float(number)
        weights = cls(**given)
        if weights.leak > 0 or min(weights.think, weights.schema, weights.constraints) < 0:
            raise TandemError(f"REWARD_WEIGHTS={text}: leak is a penalty, so 0 or less, and the others are 0 or more.")
        if (spread := round(weights.think + max(weights.schema, weights.constraints) - weights.leak, 9)) >= 1:
            raise TandemError(
                f"With REWARD_WEIGHTS={weights} a wrong answer could score as much as a right one: think, the larger "
                f"of schema and constraints, and the size of leak add up to {spread:g}. Keep that under 1."
            )
        return weights

    def __str__(self) -> str:
        return ",".join(f"{name}={weight}" for name, weight in asdict(self).items())

    def total(self, correct: bool, parts: dict[str, float]) -> float:
        shared = 0.5 if {"schema", "constraints"} <= parts.keys() else 1
        shares = {"schema": shared, "constraints": shared}
        return correct + sum(w * shares.get(name, 1) * parts.get(name, 0) for name, w in asdict(self).items())


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def parts_of(response: Response, verdict: Verdict) -> dict[str, float]:
    """Return each part of the reward that applies to the response's problem, before it is weighted."""
    problem, text, parts = response.problem, response.answer_text, dict(verdict.parts)
    prompt_end = response.tokenizer.text(response.prompt_ids[-8:]) if response.tokenizer else ""
    parts["think"] = float(_thinks(OPENS * prompt_end.rstrip().endswith(OPENS) + text))
    if problem.task == "math":
        parts["leak"] = float(verdict.correct and _restates_a_leak(problem, text))
    cells = filled(dict(problem.columns))
    if validator := _validator(cells):
        parts["schema"] = float(_validates(validator, text))
    if problem.task != "constraints" and (listed := instructions_in(cells)):
        parts["constraints"] = sum(constraints.followed(listed, text)) / len(listed)
    return parts


def prepared(problems: Sequence[Problem], ask_to_think: bool) -> list[Problem]:
    """Check the columns that `parts_of` will read, and return the problems, with a request to think if that is asked
    for.
    """
    for problem in problems:
        try:
            _validator(cells := filled(dict(problem.columns)))
            instructions_in(cells)
        except ValueError as error:
            raise TandemError(f"{problem.source}, {problem.place}: {error}") from error
    return [_asking_to_think(problem) if ask_to_think else problem for problem in problems]


def _asking_to_think(problem: Problem) -> Problem:
    if any(OPENS in message["content"] for message in problem.messages):
        return problem
    *earlier, last = problem.messages
    return replace(problem, messages=[*earlier, last | {"content": last["content"] + ASK_TO_THINK}])


def _thinks(text: str) -> bool:
    if len(parts := ANY_MARK.split(text)) != 3 or not after_thinking(text):
        return False
    _, thought, answer = parts
    return bool(thought.strip() and answer.strip()) and text[after_thinking(text) :] == answer


def _restates_a_leak(problem: Problem, text: str) -> bool:
    prompt = "\n".join(turn["content"] for turn in problem.messages if turn["role"] == "system") + "\n"
    gold = re.escape(str(problem.answer).strip())
    if not re.search(rf"(?<![\w.-])(?<!\d,){gold}(?!\w|[.,]\d)", prompt + problem.question):
        return False
    known = {*_words(prompt + problem.messages[-1]["content"]), "boxed", "think"}
    return sum(word not in known for word in _words(text)) < FEWEST_OWN_WORDS


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _validator(cells: dict[str, Any]) -> Any:
    schema = next((cells[name] for name in SCHEMA_NAMES if name in cells), None)
    if schema is None:
        return None
    import jsonschema
    import referencing
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        schema = json.loads(schema) if isinstance(schema, str) else schema
        if not isinstance(schema, dict):
            raise ValueError("it is no object")
        (kind := jsonschema.validators.validator_for(schema)).check_schema(schema)
        nothing_else: Any = referencing.Registry()  # the default would fetch a $ref
        resolver = nothing_else.resolver_with_root(referencing.Resource.from_contents(schema, DRAFT202012))
        for reference in _references(schema):
            resolver.lookup(reference)
    except Unresolvable as error:
        raise ValueError(
            f"its schema has a $ref to {error.ref[:80]!r}, which is not in it. None is fetched."
        ) from error
    except (ValueError, jsonschema.SchemaError) as error:
        raise ValueError(f"its schema is not valid: {str(error).splitlines()[0][:120]}") from error
    return kind(schema, registry=nothing_else)


def _references(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and isinstance(part.get("$ref"), str):
        yield part["$ref"]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _references(inner)


def _validates(validator: Any, text: str) -> bool:
    """Say whether the answer fits the schema.

    It is the last JSON block, or else the text after the thinking, or its box.
    """
    blocks = [block.content for block in fenced_blocks(text) if block.language in ("json", "")]
    answer = text[after_thinking(text) :]
    for candidate in blocks[-1:] or [answer, final_answer(answer) or ""]:
        with suppress(ValueError, RecursionError, OverflowError):  # it is no JSON
            return validator.is_valid(json.loads(candidate, parse_constant=int))  # which refuses NaN
    return False
