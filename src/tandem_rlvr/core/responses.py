"""A response, which is what one or two models wrote to a prompt, and the grade that it earns."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

from tandem_rlvr.core.interaction import Interaction
from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.writing.rollout import Rollout


class Tokenizer(Protocol):
    """What sampling needs to know about a model's tokens."""

    @property
    def vocabulary_hash(self) -> str: ...

    @property
    def token_count(self) -> int: ...

    @property
    def end_of_text_ids(self) -> set[int]: ...

    @property
    def stop_strings(self) -> tuple[str, ...]: ...

    def prompt_ids(self, chats: list[Messages]) -> list[list[int]]: ...

    def text(self, token_ids: list[int]) -> str: ...

    def pieces(self, token_ids: list[int]) -> list[str]: ...


UNANSWERED = ("no_answer", "no_code")


@dataclass(frozen=True)
class Grade:
    """What a response earned."""

    reward: float
    correct: bool
    status: str = "graded"  # or no_answer, timeout, error, or a verdict on a program
    parts: Mapping[str, float | str | None] = field(default_factory=dict)  # the reward's components, by name
    failed: bool = False  # the reward is 0 only because the grader timed out or broke
    detail: str = ""  # such as a program's first failing test
    shaped: bool = False  # the reward has parts that say nothing of correctness

    @property
    def all_parts(self) -> dict[str, float | str | None]:
        return {**self.parts, "correct": float(self.correct)}


@dataclass(kw_only=True)
class Response(Rollout):
    """A rollout's tokens, with their text and the problem that they answer."""

    problem: Problem
    text: str
    role: str = "solve"  # what the response is for, such as "solve" or "revise"
    writers: tuple[str | None, str | None] = (None, None)  # the roles that wrote where `senior_mask` is 1, and is 0
    temperature: float | None = None  # at which it was sampled
    parent: "Response | None" = None  # the response that this one verifies or revises
    grade: Grade | None = None  # once it has been graded
    agreement: Grade | None = None  # the same against a vote's label, in the answer's place
    teacher_prompt_ids: list[int] | None = None  # if a teacher is to read it
    interaction: Interaction | None = None  # if it was written in an environment
    # All the responses of the call of `cast.write` that gave this one.
    written_with: "Sequence[Response]" = field(default=(), repr=False, compare=False)
    tokenizer: Tokenizer | None = field(default=None, repr=False, compare=False)

    @property
    def judged(self) -> Grade | None:
        """The grade that the response's reward rests on: its agreement with a vote if it has one, else its grade."""
        return self.agreement or self.grade

    @property
    def answer_text(self) -> str:
        """The text that a grader reads. In an environment it is the last turn, so no observation passes for an
        answer.
        """
        return self.interaction.last_turn if self.interaction else self.text

    @property
    def written_by(self) -> list[str | None]:
        """The name of the recipe's role that wrote each token. A token of a prefix or of an environment has None."""
        return list(map({"senior": self.writers[0], "junior": self.writers[1]}.get, self.authors))

    @property
    def turns(self) -> list[dict[str, str]]:
        """The stretches of the response that one author wrote, each with its `author` and its `text`."""
        if not (self.handoffs or self.prefix_length or 1 in self.environment_mask):
            return [{"author": author, "text": self.text} for author in self.authors[:1]]
        assert self.tokenizer
        turns = groupby(zip(self.authors, self.tokenizer.pieces(self.token_ids), strict=True), key=itemgetter(0))
        return [{"author": author, "text": "".join(piece for _, piece in turn)} for author, turn in turns]

    def record(self) -> dict[str, Any]:
        """Return the response's line for a file of rollouts, as if it were not trained on. Its seed is its id."""
        grade = self.grade
        stated = {
            "junior": self.junior,
            "writers": any(self.writers) and self.writers,
            "prefix_length": self.prefix_length,
            "environment_mask": self.environment_mask,
            "interaction": self.interaction and self.interaction.record(),
            "detail": grade and grade.detail,
            "teacher_prompt_ids": self.teacher_prompt_ids,
        }
        return {
            "problem_id": self.problem.id,
            "prompt_ids": self.prompt_ids,
            "token_ids": self.token_ids,
            "senior_mask": self.senior_mask,
            "text": self.text,
            "finish_reason": self.finish_reason,
            "reward": grade.reward if grade else None,
            "seed": self.seed,
            "id": f"{self.seed:016x}",
            "parent": f"{self.parent.seed:016x}" if self.parent else None,
            "role": self.role,
            "group": None,
            "advantage": None,
            "reward_parts": grade.all_parts if grade else {},
            "status": self.judged.status if self.judged else None,
        } | {key: value for key, value in stated.items() if value}


Judge = Callable[[Response], Awaitable[Grade]]
