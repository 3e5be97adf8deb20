"""The tokens of a chat in an environment: its prompt, and what stands between two of the assistant's turns.

Applying a chat template to a whole chat again would change its tokens, and may drop earlier thinking. So a rollout is
only ever appended to. The template is asked once how it frames an observation, on a chat of placeholders.
"""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jinja2

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.models.model import ANY_CHAT, Model
from tandem_rlvr.tasks.environments import calls
from tandem_rlvr.tasks.environments.tools import Tool

TURN, OBSERVATION = "PLACEHOLDERFORATURN", "PLACEHOLDERFORANOBSERVATION"
CUT_NOTICE = "\n[The rest was cut.]"
MOST_CHARACTERS_PER_TOKEN = 64  # A longer text is over its limit anyway, so its rest is not even tokenised.
TOOLS_IN_WORDS = (
    "You can use these tools:\n{tools}\n\nTo call one, write this and end your turn:\n"
    + calls.OPENS
    + '\n{{"name": "the tool\'s name", "arguments": {{"an argument\'s name": "its value"}}}}\n'
    + calls.CLOSES
)


class ChatFormat:
    """How one model's chat template frames one environment's texts."""

    def __init__(self, model: Model, tools: Sequence[Tool]) -> None:
        self.model, self._tools, self._vocabulary = model, tools, Vocabulary(model.tokenizer)
        self._endings = re.compile("|".join(re.escape(self._vocabulary.text(each)) for each in model.end_of_text_ids))
        self._schemas = [tool.schema for tool in tools]
        self.template_knows_tools = bool(tools) and self._rendered(ANY_CHAT, self._schemas) != self._rendered(ANY_CHAT)
        self.calls = self._own_call_format() if self.template_knows_tools else calls.JSON_IN_TAGS
        self._frames: dict[int, list[list[int]]] = {}  # by the number of observations in them
        self._frame_for(1)

    def with_opening(self, messages: Messages, opening: str) -> Messages:
        """Return the chat with what `reset` returned after its last message, and with the tools if they go there."""
        *earlier, last = messages
        chat = [*earlier, last | {"content": "\n\n".join(filter(None, [last["content"], opening]))}]
        if not self._tools or self.template_knows_tools:
            return chat
        listed = "\n".join(json.dumps(schema["function"], ensure_ascii=False) for schema in self._schemas)
        own = [chat.pop(0)["content"]] if chat[0]["role"] == "system" else []
        return [{"role": "system", "content": "\n\n".join([*own, TOOLS_IN_WORDS.format(tools=listed)])}, *chat]

    def prompt_ids(self, messages: Messages, opening: str) -> list[int]:
        schemas = self._schemas if self.template_knows_tools else None
        if not any(tag in opening for tag in self._vocabulary.tags.values()):
            return self._ids(self._rendered(self.with_opening(messages, opening), schemas))
        before, _, after = self._rendered(self.with_opening(messages, OBSERVATION), schemas).rpartition(OBSERVATION)
        return self._ids(before) + self._vocabulary.plain_ids(opening) + self._ids(after)

    def observation_ids(self, text: str, limit: int) -> tuple[list[int], bool]:
        """Return the tokens of an observation, and whether it was cut at the limit. One that was cut says so."""
        kept = text[: limit * MOST_CHARACTERS_PER_TOKEN]
        ids = self._vocabulary.plain_ids(kept)
        if len(ids) <= limit and kept == text:
            return ids, False
        return ids[:limit] + self._vocabulary.plain_ids(CUT_NOTICE), True

    def between_turns(self, last_token: int | None, observations: Sequence[list[int]]) -> list[int]:
        """Return all that follows a turn, up to where the assistant's next one begins.

        That is the template's end-of-turn token unless the turn ended on one, and the observations in their frame.
        """
        opening, *after_each = self._frame_for(len(observations))
        ids = opening[1:] if last_token in self.model.end_of_text_ids else list(opening)
        for observation, after in zip(observations, after_each, strict=True):
            ids += observation + after
        return ids

    def pieces(self, token_ids: list[int]) -> list[str]:
        """Return each token's part of a turn's text. A call's marks are kept even if they are special tokens."""
        tags, pieces = self._vocabulary.tags, self.model.pieces(token_ids)
        marks = {each: tags[each] for each in token_ids if tags.get(each) in self.calls.marks}
        return [piece or marks.get(each, "") for each, piece in zip(token_ids, pieces, strict=True)]

    def _frame_for(self, count: int) -> list[list[int]]:
        """Return the template's tokens before, between and after so many observations. They open with the turn's
        end.
        """
        if count not in self._frames:
            after_turn = self._example(count).rpartition(TURN)[2]
            end = self._endings.search(after_turn.partition(OBSERVATION)[0])
            if not end or after_turn.count(OBSERVATION) != count:
                raise TandemError(
                    f"The chat template of {self.model.name} does not end the assistant's turn with one of the "
                    "model's end-of-text tokens and then show the next message, so it cannot hold several turns."
                )
            self._frames[count] = list(map(self._ids, after_turn[end.start() :].split(OBSERVATION)))
        return self._frames[count]

    def _example(self, observations: int) -> str:
        """Return the template's rendering of a chat with one turn and so many observations, all placeholders."""
        if self.template_knows_tools:
            call = {"type": "function", "function": {"name": self._tools[0].name, "arguments": {"value": TURN}}}
            turn = {"role": "assistant", "content": "", "tool_calls": [call]}
            replies = [{"role": "tool", "name": self._tools[0].name, "content": OBSERVATION}] * observations
            return self._rendered([*ANY_CHAT, turn, *replies], self._schemas)
        shown = f"<tool_response>\n{OBSERVATION}\n</tool_response>" if self._tools else OBSERVATION
        reply = {"role": "user", "content": "\n".join([shown] * observations)}
        return self._rendered([*ANY_CHAT, {"role": "assistant", "content": TURN}, reply])

    def _own_call_format(self) -> calls.CallFormat:
        turn_so_far = self._endings.split(self._example(1).rpartition(TURN)[0])[-1]
        if not (call_format := calls.format_shown_by(turn_so_far)):
            raise TandemError(
                f"The chat template of {self.model.name} writes a tool's call in a format that we cannot read. We "
                "know Qwen's two and Llama 3's. Read the calls yourself, in the `step` of an environment's class."
            )
        return call_format

    def _rendered(self, chat: Sequence[Any], schemas: list[dict[str, Any]] | None = None) -> str:
        try:
            return self.model.tokenizer.apply_chat_template(
                list(chat), schemas, add_generation_prompt=True, enable_thinking=self.model.thinking, tokenize=False
            )
        except jinja2.TemplateError as error:
            raise TandemError(f"The chat template of {self.model.name} refuses the environment: {error}") from error

    def _ids(self, text: str) -> list[int]:
        return self.model.tokenizer.encode(text, add_special_tokens=False)


@lru_cache(maxsize=8)
def chat_format(model: Model, tools: tuple[Tool, ...]) -> ChatFormat:
    return ChatFormat(model, tools)
