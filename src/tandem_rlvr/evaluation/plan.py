"""The problems of an evaluation, with their prompts and token budgets."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Messages, Problem, columns_hash, content_hash
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.data.sets import arithmetic, benchmarks, examples
from tandem_rlvr.data.sets.copies import copies
from tandem_rlvr.evaluation import protocol
from tandem_rlvr.evaluation.seen import seen_by
from tandem_rlvr.models.model import Model
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.runs.journal import Key
from tandem_rlvr.sampling.cast import Cast, Seeds
from tandem_rlvr.sampling.loop import EpisodeToRun
from tandem_rlvr.tasks.environments import launch_check
from tandem_rlvr.tasks.environments.environment import Environment, SeededEnvironment
from tandem_rlvr.tasks.own import OwnTask
from tandem_rlvr.tasks.task import isolation, tasks_among

OTHER_COLUMNS = "their other columns"  # a key of `problems_sha256`, under a judge that may read those


@dataclass(frozen=True)
class Selection:
    benchmarks: str
    limit: int = 0
    limit_per_benchmark: int = 0
    samples: int = protocol.SAMPLES
    seed: int = protocol.SEED
    sampling: Sampling = protocol.SAMPLING
    max_tokens: int | None = None  # in place of each benchmark's own budget
    examples: Messages = field(default_factory=list)
    drop_odd_rows: bool = False
    reward: Reward = field(default_factory=Reward)
    task: OwnTask | None = None
    runs: Sequence[RunFolder] = ()  # whose training and validation problems cannot test the model
    keep_overlap: bool = False
    environment: Environment | None = None
    _tried: list[Environment] = field(default_factory=list, init=False, compare=False)

    @cached_property
    def _sets(self) -> list[tuple[str, list[Problem], set[int]]]:
        """Each benchmark's name, its problems, and the positions of those that a run has seen."""
        task = self.environment.task_beside(self.task) if self.environment else self.task
        sets = benchmarks.load_sets(self.benchmarks, self.drop_odd_rows, bool(self.reward.function), task)
        is_played = self.environment and not self.environment.tools
        if not is_played and (name := next((n for n, some in sets if some[0].task == ENVIRONMENT_TASK), None)):
            raise TandemError(f"The problems of {name} are an environment's. Name it in RL_ENV, or set BENCHMARKS.")
        runs = [run for run in self.runs if not self.keep_overlap or run.problems_file("train").exists()]
        seen = [problem for run in runs for problem in seen_by(run)]
        shown = ((name, _with_examples(name, problems, self.examples)) for name, problems in sets)
        return [(name, problems, set(copies(problems, seen))) for name, problems in shown]

    @property
    def overlap(self) -> dict[str, Any]:
        """The counts that a result records of the problems that the run saw in training or validation."""
        counts = {name: {"seen": len(seen), "of": len(problems)} for name, problems, seen in self._sets}
        return {"left_out": not self.keep_overlap, "by_benchmark": counts} if self.runs else {}

    @cached_property
    def problems(self) -> list[tuple[str, Problem]]:
        """The problems, each with its benchmark's name. They are read once, so that all phases have the same."""
        chosen = [
            (name, problem)
            for name, problems, seen in self._sets
            for problem in self._unseen(name, problems, seen)[: self.limit_per_benchmark or None]
        ][: self.limit or None]
        if repeats := len(chosen) - len({problem.key for _, problem in chosen}):
            note(
                f"{repeats} row(s) repeat an earlier problem. Every row is scored, but intervals count a problem once."
            )
        return chosen

    def _unseen(self, name: str, problems: list[Problem], seen: set[int]) -> list[Problem]:
        finding = f"the run was trained or validated on {len(seen)} of the {len(problems)} problems of {name}"
        if len(seen) == len(problems) and not self.keep_overlap:
            raise TandemError(
                f"Nothing is left to test on, as {finding}. Name others in BENCHMARKS, or set KEEP_OVERLAP=1 for a "
                "score on problems that it has seen."
            )
        if seen and self.keep_overlap:
            note(f"{finding}. They are scored all the same, as KEEP_OVERLAP=1.")
        elif seen:
            note(f"{finding}, which are left out. To compare another model, give it UNSEEN_BY={self.runs[0].path}.")
        return [each for position, each in enumerate(problems) if self.keep_overlap or position not in seen]

    @property
    def tasks(self) -> set[str]:
        return tasks_among(problem for _, problem in self.problems)

    @property
    def has_own_judge(self) -> bool:
        """Whether the user's own code grades, which may read any column and give any reward."""
        return bool(self.reward.function or self.task or self.environment)

    def isolation(self) -> dict[str, list[str]]:
        runs_code = {"code"} if self.environment and self.environment.runs_code else set()
        return isolation(runs_code | (set() if self.reward.function else self.tasks))

    def tried_environment(self, model: Model, max_prompt: int) -> Environment | None:
        """Return the environment once it has been tried on these problems. All phases share that one trial."""
        if self.environment and not self._tried:
            problems = [problem for _, problem in self.problems]
            self._tried.append(launch_check.checked(self.environment, problems, model, max_prompt))
        return next(iter(self._tried), None)


@dataclass(frozen=True)
class Item:
    set: str
    benchmark: str
    problem: Problem
    prompt_ids: list[int]
    sampling: Sampling


@dataclass(frozen=True)
class Plan:
    selection: Selection
    items: list[Item]  # an item's position is its `idx`
    sampling: Sampling
    context_tokens: int
    model: Model  # whose chat template made the prompts
    environment: Environment | None = None

    @classmethod
    def make(cls, selection: Selection, *models: Model) -> "Plan":
        """Plan the evaluation for these models. The first one's chat template makes the prompts."""
        chosen = selection.problems
        selection.isolation()  # a node that may not run code is refused before any sampling
        budgets = {
            name: selection.max_tokens
            or (
                arithmetic.MAX_TOKENS
                if name == arithmetic.NAME and not selection.environment
                else selection.sampling.max_tokens
            )
            for name, _ in chosen
        }
        sampling = replace(selection.sampling, max_tokens=max(budgets.values()))
        # A budget above the paper's gets the paper's room for the prompt on top of it.
        context = protocol.CONTEXT_TOKENS + max(0, sampling.max_tokens - protocol.SAMPLING.max_tokens)
        context = min(context, *(model.context_tokens for model in models))
        items = []
        for (name, problem), ids in zip(chosen, models[0].prompt_ids([p.messages for _, p in chosen]), strict=True):
            budget = min(budgets[name], context - len(ids) - protocol.CONTEXT_MARGIN)
            if budget < 1:
                raise TandemError(
                    f"{name}, {problem.place}: a prompt of {len(ids)} tokens fills the context of {context}."
                )
            set_name = problem.source if name == "aime24_26" else name
            items.append(Item(set_name, name, problem, ids, replace(sampling, max_tokens=budget)))
        environment = selection.tried_environment(models[0], context - protocol.CONTEXT_MARGIN - 1)
        return cls(selection, items, sampling, context, models[0], environment)

    @property
    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(item.benchmark for item in self.items))

    @property
    def keys(self) -> list[tuple[int, int]]:
        """The key of every sample, which is the position of its problem and its own number."""
        return [(idx, sample) for idx in range(len(self.items)) for sample in range(self.selection.samples)]

    def episode(self, key: Key, phase: str, play: Callable[[Cast], Awaitable[Any]]) -> EpisodeToRun:
        """Describe the episode of one sample of one problem. Each phase draws seeds of its own."""
        item, seed = self.items[key[0]], rollout_seed(self.selection.seed, 0, f"{phase}/{key[0]}", key[1])
        where = seeded_for_test(self.environment, self.selection.seed, key[0], self.context_tokens)
        return EpisodeToRun(item.problem, Seeds.of_one_sample(seed), item.sampling, play, environment=where)

    @property
    def longest_text(self) -> int:
        if self.environment:  # It lengthens the prompts by as much as it likes.
            return self.context_tokens
        return max(len(item.prompt_ids) + item.sampling.max_tokens for item in self.items) + 1

    def settings(self) -> dict[str, Any]:
        hashes = {
            name: content_hash([i.problem for i in self.items if i.benchmark == name]) for name in self.benchmarks
        }
        if self.selection.has_own_judge:
            hashes[OTHER_COLUMNS] = columns_hash([item.problem for item in self.items])
        stated = {"thinking": True} if self.model.thinking else {}
        return (
            stated
            | ({"environment": self.environment.identity()} if self.environment else {})
            | {
                "benchmarks": self.benchmarks,
                "problems_sha256": hashes,
                "prompts_sha256": sha256_of([item.prompt_ids for item in self.items]),
                "sampling": asdict(self.sampling),
                "context_tokens": self.context_tokens,
                "n": self.selection.samples,
                "seed": self.selection.seed,
                "grader": self.selection.reward.identity(self.selection.tasks),
            }
        )


def seeded_for_test(
    environment: Environment | None, seed: int, idx: int, context_tokens: int
) -> SeededEnvironment | None:
    """Return the environment of the problem at a position. Every sample, phase and model plays the same game there."""
    return environment.seeded("test", seed, idx, context_tokens=context_tokens) if environment else None


def _with_examples(name: str, problems: list[Problem], shown: Messages) -> list[Problem]:
    kept = examples.shown_before(problems, shown)
    if not kept:
        raise TandemError(f"Every problem of {name} is one of the run's worked examples.")
    if len(kept) < len(problems):
        note(f"{name}: left out {len(problems) - len(kept)} problem(s) that are examples.")
    return kept
