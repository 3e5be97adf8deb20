"""The formats in which models call tools: finding the calls in a turn, and reading them."""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from tandem_rlvr.core.errors import MalformedCall
from tandem_rlvr.core.thinking import Span, thoughts
from tandem_rlvr.tasks.environments.tools import Tool

OPENS, CLOSES = "<tool_call>", "</tool_call>"
Call = tuple[str, dict[str, Any]]  # a tool's name, and its arguments


@dataclass(frozen=True)
class CallFormat:
    marks: tuple[str, str]  # the texts that open and close a call. If the second is empty, it runs to the turn's end
    read: Callable[[str, Sequence[Tool]], Awaitable[Call]]  # It raises MalformedCall if the text is no call.


def spans_between(marks: tuple[str, str], text: str) -> list[Span]:
    """Return where each call lies, with its marks. One inside a thought is none, and an open one runs to the end."""
    for start, end in thoughts(text):
        text = text[:start] + " " * (end - start) + text[end:]
    ending = f"{re.escape(marks[1])}|\\Z" if marks[1] else r"\Z"
    return [found.span() for found in re.finditer(f"{re.escape(marks[0])}.*?(?:{ending})", text, re.DOTALL)]


async def _read_json(text: str, tools: Sequence[Tool]) -> Call:
    """Read a call in JSON. verl's parser is `json.loads` too, but it keeps the error from the model."""
    try:
        call = json.loads(text.removeprefix(OPENS).removesuffix(CLOSES), strict=False)
    except (ValueError, RecursionError) as error:
        raise MalformedCall(f"The call is not valid JSON: {error}.") from error
    match call:
        case {"name": str(name), "arguments": dict(given)} | {"name": str(name), "parameters": dict(given)}:
            return name, given
        case [{"name": str(name), "arguments": dict(given)}]:  # SmolLM2 was taught to put its calls in a list.
            return name, given
    raise MalformedCall('A call must be one JSON object, with a "name" and an object of "arguments".')


async def _read_xml(text: str, tools: Sequence[Tool]) -> Call:
    """Read a call in the tags of Qwen3-Coder and Qwen3.5, with verl's parser."""
    from verl.experimental.agent_loop.tool_parser import Qwen3XMLToolParser
    from verl.tools.schemas import OpenAIFunctionToolSchema

    def typed(tool: Tool) -> Any:  # verl needs a type for every argument, which a union's schema lacks.
        about = tool.schema["function"]
        types = {name: {"type": each.get("type", "object")} for name, each in about["parameters"]["properties"].items()}
        parameters = {"type": "object", "properties": types}
        return OpenAIFunctionToolSchema(type="function", function=about | {"parameters": parameters})

    parser = Qwen3XMLToolParser(SimpleNamespace(decode=str))  # It is given the text, which needs no decoding.
    _, calls = await parser.extract_tool_calls(text, list(map(typed, tools)))
    if len(calls) != 1:
        raise MalformedCall("A call must hold one <function=NAME>, with a <parameter=NAME> for each argument.")
    return calls[0].name, json.loads(calls[0].arguments)


JSON_IN_TAGS = CallFormat((OPENS, CLOSES), _read_json)
# What a chat template's own rendering of a call holds, if it is in each format.
FORMATS = {
    rf"{OPENS}\s*<function=": CallFormat((OPENS, CLOSES), _read_xml),
    rf"{OPENS}\s*\{{": JSON_IN_TAGS,
    r'\{"name": "\w+", "parameters"': CallFormat(('{"name"', ""), _read_json),  # Llama 3's
}


def format_shown_by(rendered_call: str) -> CallFormat | None:
    return next((found for sign, found in FORMATS.items() if re.search(sign, rendered_call)), None)
