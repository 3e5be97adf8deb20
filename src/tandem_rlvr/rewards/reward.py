"""Rewards: the built-in ones, which follow from a task's verdict, and a user's own, which has verl's signature."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, SupportsFloat

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.imports import imports_hash, module_hash
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Problem
from tandem_rlvr.core.responses import UNANSWERED, Grade, Response
from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.core.settings import BUILT_IN_REWARD, RewardFunction, Settings
from tandem_rlvr.core.user_code import blaming, load_file
from tandem_rlvr.rewards import composite
from tandem_rlvr.rewards.wrong import WrongLabels
from tandem_rlvr.tasks.math.grading import grader
from tandem_rlvr.tasks.task import grading_rules, task_of
from tandem_rlvr.tasks.verdict import Verdict, grade_of

ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")
SECOND_TRY_PATIENCE = 5
BUILT_IN = ("math", "composite", "random", "format", "wrong")
SCORES: dict[str, Callable[[Verdict, Response], bool]] = {
    "random": lambda verdict, response: uniform("reward", response.seed) < 0.5,  # a rerun throws the same coins
    "format": lambda verdict, response: verdict.status not in UNANSWERED,
}


def located(reward: str, variable: str = "REWARD") -> RewardFunction:
    """Return the path and the function's name, as verl takes them, for a value of REWARD or VAL_REWARD."""
    if reward in BUILT_IN:
        return RewardFunction(path=BUILT_IN_REWARD, name=f"{reward}_reward")
    file, _, function = reward.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise TandemError(f"{variable}={reward} is none of {', '.join(BUILT_IN)} and FILE.py:FUNCTION.")
    return RewardFunction(path=str(Path(file).expanduser().absolute()), name=function)


CORRECTNESS, COMPOSITE, WRONG = located("math"), located("composite"), located("wrong")


async def verify_here(problem: Problem, text: str) -> Verdict:
    return await asyncio.to_thread(task_of(problem).verify, problem, text)


async def verify_patiently(problem: Problem, text: str) -> Verdict:
    """Verify an answer for an evaluation.

    No training step is waiting, so a maths answer that timed out is tried again.
    """
    verdict = await verify_here(problem, text)
    if verdict.status == "timeout" and problem.task == "math":
        return await asyncio.to_thread(grader.grade, text, problem.answer, SECOND_TRY_PATIENCE)
    return verdict


@dataclass(frozen=True)
class Reward:
    """Grades a response. Without a function of the user's, the problem's own task does."""

    choice: RewardFunction = field(default_factory=lambda: CORRECTNESS)
    function: Callable[..., Any] | None = None
    sha256: str | None = None  # of the user's file
    decides_correctness: bool = False  # in the task's place, as under VAL_REWARD
    weights: composite.Weights | None = None  # under `composite`
    verify: Callable[[Problem, str], Awaitable[Verdict]] = verify_here
    imports_sha256: str | None = None  # of the user's other modules that it runs
    wrong_labels: WrongLabels | None = None  # under `wrong`

    @classmethod
    def load(
        cls, choice: RewardFunction, decides_correctness: bool = False, expected_sha256: str | None = None
    ) -> "Reward":
        """Load a reward, so that a fault in a user's file shows before any engine starts."""
        if choice.is_built_in:
            if choice.name not in (f"{name}_reward" for name in BUILT_IN):
                raise TandemError(f"There is no built-in reward {choice.name}. Give the path of its file too.")
            if choice.keywords:
                raise TandemError(f"The built-in reward {choice} takes no reward_kwargs.")
            if decides_correctness and choice != CORRECTNESS:
                raise TandemError(f"VAL_REWARD cannot be {choice}, which says nothing of whether an answer is right.")
            return cls(choice, wrong_labels=WrongLabels() if choice == WRONG else None)
        if choice.path.startswith("pkg://"):
            with blaming(f"The reward's module {choice.path} does not load"):
                module, digest = import_module(choice.path.removeprefix("pkg://").replace("/", ".")), None
            imported = module_hash(module.__name__)
        else:
            module, digest = load_file(file := Path(choice.path.removeprefix("file://")), "reward", expected_sha256)
            imported = imports_hash(file)
        if not callable(function := getattr(module, choice.name, None)):
            raise TandemError(f"The reward's file {choice.path} has no function {choice.name}.")
        try:
            inspect.signature(function).bind(**dict.fromkeys(ARGUMENTS) | choice.keywords)
        except TypeError as error:
            raise TandemError(
                f"The reward {choice.name} must take the arguments {', '.join(ARGUMENTS)}: {error}."
            ) from error
        return cls(choice, partial(function, **choice.keywords), digest, decides_correctness, imports_sha256=imported)

    def identity(self, tasks: Collection[str]) -> dict[str, Any]:
        """Return what a result records of its judge. Two results can be compared only if this is the same."""
        if not self.function:
            return grading_rules(tasks)
        keywords = {"reward_kwargs": self.choice.keywords} if self.choice.keywords else {}
        imported = {"imports_sha256": self.imports_sha256} if self.imports_sha256 else {}
        return {"reward": self.choice.name, "sha256": self.sha256 or self.choice.path} | keywords | imported

    async def __call__(self, response: Response) -> Grade:
        if not self.function:
            return await self._built_in(response)
        with blaming(f"The reward failed on {response.problem.id}"):
            result = await asyncio.to_thread(self.function, **_arguments(response))
            result = await result if inspect.isawaitable(result) else result
            details = result if isinstance(result, dict) else {"score": result}
            if not math.isfinite(score := float(details["score"])):
                raise ValueError(f"the score is {score}")
            parts: dict[str, float | str | None] = {
                str(name): _part(value) for name, value in details.items() if name != "score"
            }
        fault = next((kind for kind in ("timeout", "error") if parts.get(f"grader_{kind}")), None)
        said = next((value for name in ("correct", "acc") if isinstance(value := parts.get(name), float)), None)
        if said is None and not self.decides_correctness:
            verdict = await self._verdict_on(response)
            parts = {**verdict.parts, **parts}
            return Grade(score, verdict.correct, fault or verdict.status, parts, bool(fault), verdict.detail)
        return Grade(score, (score if said is None else said) >= 1, fault or "graded", parts, bool(fault))

    async def _verdict_on(self, response: Response) -> Verdict:
        if response.interaction and response.problem.task == ENVIRONMENT_TASK:
            return Verdict(response.interaction.reward >= 1, score=response.interaction.reward)
        return await self.verify(response.problem, response.answer_text)

    async def _built_in(self, response: Response) -> Grade:
        verdict, name = await self._verdict_on(response), str(self.choice)
        if self.weights:
            parts = await asyncio.to_thread(composite.parts_of, response, verdict)
            return replace(
                grade_of(verdict), reward=self.weights.total(verdict.correct, parts), parts=parts, shaped=True
            )
        if self.choice == CORRECTNESS:
            return grade_of(verdict)
        if self.wrong_labels:
            return await self.wrong_labels.rewarding(response, grade_of(verdict))
        score = float(SCORES[name](verdict, response))
        return replace(grade_of(verdict), reward=score, parts={**verdict.parts, name: score})


def rewards_of(settings: Settings, sha256: str | None = None, val_sha256: str | None = None) -> tuple[Reward, Reward]:
    """Return a run's reward for training, and its reward for validation."""
    training, validation = settings.reward.custom_reward_function, settings.tandem.val_reward or CORRECTNESS
    judge = Reward.load(validation, True, val_sha256)
    reward = judge if training == validation else Reward.load(training, False, sha256)
    weights = composite.Weights.parse(settings.tandem.reward_weights) if training == COMPOSITE else None
    return replace(reward, weights=weights), judge


def _arguments(response: Response) -> dict[str, Any]:
    problem = response.problem
    extra_info = {
        **problem.columns,
        "columns": problem.columns,  # for those whose names the keys below take
        "index": problem.index,
        "question": problem.question,
        "reference": problem.reference,
        "seed": response.seed,
        "senior_mask": list(response.senior_mask),
        "authors": response.authors,
        "turns": response.turns,
    }
    if response.interaction:
        extra_info |= {"environment_reward": response.interaction.reward, "transcript": response.text}
    return dict(zip(ARGUMENTS, (problem.source, response.answer_text, problem.answer, extra_info), strict=True))


def _part(value: object) -> float | str | None:
    if isinstance(value, SupportsFloat):
        return float(value) if math.isfinite(value) else None
    return None if value is None else str(value)
