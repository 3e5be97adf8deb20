"""The steps of a response's reasoning, at whose ends it can be cut, and mistakes that are planted in them."""

import random
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import ENVIRONMENT_TASK
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.thinking import ANY_MARK
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.tasks.math.grading.extract import box_spans
from tandem_rlvr.tasks.task import BUILT_IN

STEP_END = re.compile(r"\n+|[.?!](?= +\S)|[\u3002\uff01\uff1f](?!\n)")
LABEL = re.compile(r"[\s#*]*(?:step\s*\d+\s*[.:)]?|\d+[.)](?!\d))", re.IGNORECASE)  # such as "2." or "Step 2:"
# The whole part of a number, unless it is a part of a name, a subscript, or the digits after a decimal point.
NUMBER = re.compile(r"(?<![\w.])(?<!_\{)\d+(?:,\d{3})*", re.ASCII)


@dataclass(frozen=True)
class Mistake:
    """A response in which one digit has been changed."""

    token_ids: list[int]  # up to the end of the changed step
    text: str  # the whole text
    span: tuple[int, int]  # where the changed number lies in it
    original: str  # that number as the response had it


class Steps:
    """The steps of a response before its final answer. A step is a line or a sentence with more in it than a label.

    `ends` holds the number of tokens up to the end of each step. No such prefix has the final answer, or the beginning
    of the step that gives it. In an environment a step also ends after each observation, and none ends within an
    observation or an action.
    """

    def __init__(self, response: Response) -> None:
        assert response.tokenizer
        self._response, self._tokenizer = response, response.tokenizer
        self._pieces = response.tokenizer.pieces(response.token_ids)
        self._text = "".join(self._pieces)
        self._observed = response.environment_mask or [0] * len(self._pieces)
        pieces = zip(self._pieces, self._observed, strict=True)
        self._own_text = "".join(" " * len(piece) if observed else piece for piece, observed in pieces)
        self._turn_starts = [0, *(at for at, pair in enumerate(pairwise(self._observed), 1) if pair == (1, 0))]
        self._offsets = [0, *accumulate(map(len, self._pieces))]  # of each token in the text
        ends = self._ends_of_all_steps()
        answer = self._start_of_answer()
        self.ends = [end for end in ends if self._offsets[end] <= answer]
        self.tokens_before_answer = max(0, bisect_right(self._offsets, answer) - 1)

    def _ends_of_all_steps(self) -> list[int]:
        ends, start = [], 0
        for end in sorted({*self._ends_within_turns(), *self._turn_starts[1:]}):
            if self._has_content(start, self._offsets[end]):
                ends.append(end)
                start = self._offsets[end]
        return ends if self._has_content(start, len(self._text)) else ends[:-1]

    def _ends_within_turns(self) -> Iterator[int]:
        actions = self._response.interaction.actions if self._response.interaction else []
        for mark in STEP_END.finditer(self._text):
            end = bisect_left(self._offsets, mark.end())
            if not (self._observed[end - 1] or any(action.start < end < action.end for action in actions)):
                yield end

    def _has_content(self, start: int, end: int) -> bool:
        return any(map(str.isalnum, ANY_MARK.sub("", self._own_text[self._after_label(start, end) : end])))

    def _after_label(self, start: int, end: int) -> int:
        return label.end() if (label := LABEL.match(self._text, start, end)) else start

    def _start_of_answer(self) -> int:
        """Return where the text first gives its final answer. If its task cannot say, the last step is taken for it."""
        last_turn = self._offsets[self._turn_starts[-1]]
        if self._response.problem.task == ENVIRONMENT_TASK:  # The last turn makes the move that decides.
            return last_turn
        problem, text = self._response.problem, self._own_text
        span = BUILT_IN[problem.task].answer_span(problem, text) if problem.task in BUILT_IN else None
        if span is None:
            return len(text)
        answer = text[slice(*span)].strip()
        if problem.task != "math":
            return max(0, text.find(answer))
        return min([span[0], *(box[0] for box in box_spans(text) if box and text[slice(*box)].strip() == answer)])

    def offset(self, tokens: int) -> int:
        """Return the number of characters that the first so many tokens spell."""
        return self._offsets[tokens]

    def prefix(self, end: int) -> Response:
        """Return the response as it stood after so many tokens, without a grade."""
        response, played = self._response, self._response.interaction
        if played:
            turn_starts = [start for start in self._turn_starts if start <= end]
            last_turn = self._text[self._offsets[turn_starts[-1]] : self._offsets[end]]
            played = replace(played, rewards=played.rewards[: len(turn_starts) - 1], last_turn=last_turn)
        kept = {name: getattr(response, name)[:end] for name in ("token_ids", "senior_mask", "environment_mask")}
        return replace(response, **kept, text=response.text[: self._offsets[end]], interaction=played, grade=None)

    def nearest(self, fraction: float, among: list[int]) -> int:
        """Return the cut among these that is nearest to a fraction of the tokens before the final answer."""
        return min(among, key=lambda cut: abs(cut - fraction * self.tokens_before_answer))

    def with_numbers(self) -> list[int]:
        """Return the ends of the steps that have a number."""
        return [end for start, end in pairwise([0, *self.ends]) if self._last_number(start, end)]

    def _last_number(self, start: int, end: int) -> re.Match[str] | None:
        first, last = self._offsets[start], self._offsets[end]
        return next(reversed(list(NUMBER.finditer(self._own_text, self._after_label(first, last), last))), None)

    def with_mistake(self, end: int, vocabulary: Vocabulary, seed: int) -> Mistake | None:
        """Change the units digit of the last number in the step that has this end, which is most often its result.

        All other tokens stay as they are. Return None if the tokenizer can spell no such change.
        """
        number = self._last_number(max(each for each in (0, *self.ends) if each < end), end)
        assert number
        place, ids = number.end() - 1, self._response.token_ids
        token = bisect_right(self._offsets, place) - 1
        while self._observed[end - 1]:  # The environment is to answer the changed turn afresh.
            end -= 1
        for digit in random.Random(seed).sample(sorted(set("0123456789") - {self._text[place]}), 9):
            text = self._text[:place] + digit + self._text[place + 1 :]
            try:
                changed = vocabulary.ids(text[self._offsets[token] : self._offsets[token + 1]])
            except TandemError:
                continue
            token_ids = [*ids[:token], *changed, *ids[token + 1 : end]]
            if self._tokenizer.text(token_ids) == text[: self._offsets[end]]:
                return Mistake(token_ids, text, number.span(), number[0])
        return None


def step_ends(response: Response) -> list[int]:
    """Return the number of tokens up to the end of each step that comes before the response's final answer.

    A step is a line or a sentence. `response.token_ids[:end]` is a prefix that another model can go on from.
    """
    return Steps(response).ends
