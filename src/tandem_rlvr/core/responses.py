"""Sampling a response and grading it. Training, validation, evaluation and `tandem rollout` all do so through here."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

from tandem_rlvr.core.problem import Messages, Problem
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.writers import Solo


class Tokenizer(Protocol):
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
    role: str = "solve"
    parent: "Response | None" = None  # the response that this one verifies or revises
    grade: Grade | None = None  # once it has been graded
    agreement: Grade | None = None  # the same against a vote's label, in the answer's place
    teacher_prompt_ids: list[int] | None = None  # if a teacher is to read it
    tokenizer: Tokenizer | None = field(default=None, repr=False, compare=False)

    @property
    def judged(self) -> Grade | None:
        """The grade that its reward rests on."""
        return self.agreement or self.grade

    @property
    def authors(self) -> list[str]:
        """For each token, "senior" or "junior"."""
        return [("junior", "senior")[by_senior] for by_senior in self.senior_mask]

    @property
    def turns(self) -> list[dict[str, str]]:
        """Each stretch by one model, with its `author` and its `text`."""
        if not self.handoffs:
            return [{"author": author, "text": self.text} for author in self.authors[:1]]
        assert self.tokenizer
        turns = groupby(zip(self.authors, self.tokenizer.pieces(self.token_ids), strict=True), key=itemgetter(0))
        return [{"author": author, "text": "".join(piece for _, piece in turn)} for author, turn in turns]

    def record(self) -> dict[str, Any]:
        """Its line in a file of rollouts, as for a response that is not trained on. Its seed serves as its id."""
        grade = self.grade
        stated = {
            "junior": self.junior,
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


@dataclass(frozen=True)
class Sampler:
    tokenizer: Tokenizer
    judge: Judge

    async def write(
        self, writer: Writer, problem: Problem, prompt_ids: list[int], sampling: Sampling, seed: int, **place: Any
    ) -> Response:
        """`place` may give the response's `role` and `parent`."""
        if (parent := place.get("parent")) and isinstance(writer, Solo):
            writer = replace(writer, replica=parent.replica)  # whose cache holds the chat so far
        rollout = await writer.write(prompt_ids, sampling, seed)
        return Response(
            **vars(rollout),
            problem=problem,
            text=self.tokenizer.text(rollout.token_ids),
            tokenizer=self.tokenizer,
            **place,
        )

    async def grade(self, response: Response) -> Grade:
        response.grade = response.grade or await self.judge(response)
        return response.grade

    async def attempt(
        self, writer: Writer, problem: Problem, prompt_ids: list[int], sampling: Sampling, seed: int
    ) -> Response:
        """One graded response."""
        response = await self.write(writer, problem, prompt_ids, sampling, seed)
        await self.grade(response)
        return response
