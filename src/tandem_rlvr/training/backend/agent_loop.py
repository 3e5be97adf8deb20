"""The agent loop: a step's episodes, and a validation's samples.

It runs in the trainer's process. In verl's own workers an exception is only logged and training goes on.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from tandem_rlvr.core.episodes import Episode, diagnosis, own_advantages, run_episode
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.recipe import Cast, Recipe
from tandem_rlvr.core.responses import Response, Sampler
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.speaker import Speaker
from tandem_rlvr.core.writing.rollout import Writer
from tandem_rlvr.tasks.math.vote import Vote
from tandem_rlvr.training.backend.team import Team
from tandem_rlvr.training.progress import stall

VALIDATION_STEP = -1  # every validation draws the same seeds, so that checkpoints are compared on equal noise
Result = TypeVar("Result")


class AgentLoop:
    def __init__(
        self,
        settings: Settings,
        recipe: Recipe,
        team: Team,
        training: Sampler,
        validation: Sampler,
        verifier: tuple[Settings, Sampler] | None = None,
    ) -> None:
        self.settings, self.recipe, self.team = settings, recipe, team
        self.training, self.validation = training, validation
        self.verifier = verifier  # a second trained model
        self.state: dict[str, Any] = {}  # what the recipe's `advantages` keeps from step to step
        self._runner = asyncio.Runner()

    def draw(self, step: int, next_problems: Callable[[int], list[Problem]]) -> tuple[list[Episode], list[Episode]]:
        """The episodes to train on, and all that were sampled for them, both in data order.

        It samples on while nothing is left to train on, or under dynamic sampling until the batch is full.
        """
        size, filtering = self.settings.data.train_batch_size, self.settings.algorithm.filter_groups
        sampled: list[Episode] = []
        usable: list[Episode] = []
        visits: Counter[str] = Counter()
        count, owed = size, 0
        while len(usable) < (size if filtering.enable else 1):
            room = max(1, filtering.max_num_gen_batches) * size - len(sampled)
            if room <= 0:
                raise TandemError(self._why_too_few(sampled, len(usable)))
            new = self.together(self._episodes(next_problems(min(count, room)), step, visits))
            kept = [episode.with_mixed_groups_only() if filtering.enable else episode for episode in new]
            sampled += new
            usable += [episode for episode in kept if episode.groups]
            if filtering.enable:  # as in verl's own replay buffer: two problems for each that was dropped
                owed += 2 * sum(not episode.groups for episode in kept)
                count = min(owed, filtering.max_inflight_gen_batches * size)
                owed -= count
        own = own_advantages(self.recipe, usable[:size], step, self.settings, self.state)
        return [each.with_rows(own) for each in usable[:size]], [each.with_rows(own) for each in sampled]

    def validate(self, problems: Sequence[Problem], writer: Writer) -> list[list[Response]]:
        """Each problem's samples, graded by its answer, or if it has none by their own vote."""
        n, sampling = self.settings.rollout.val_kwargs.n, self.settings.validation_sampling

        async def samples(problem: Problem, ids: list[int]) -> list[Response]:
            write = self.validation.attempt if problem.answer else self.validation.write
            seeds = (rollout_seed(self.settings.tandem.seed, VALIDATION_STEP, problem.id, each) for each in range(n))
            responses = await asyncio.gather(*(write(writer, problem, ids, sampling, seed) for seed in seeds))
            if not problem.answer:
                await (await Vote.among(responses)).agreements(responses)
            return responses

        prompts = self.validation.tokenizer.prompt_ids([problem.messages for problem in problems])
        return self.together(map(samples, problems, prompts))

    def together(self, jobs: Iterable[Awaitable[Result]]) -> list[Result]:
        """Runs them all at once, and returns their results in order."""

        async def gathered() -> list[Result]:
            return await asyncio.gather(*jobs)

        return self._runner.run(gathered())

    @cached_property
    def _helpers(self) -> dict[str, Speaker]:
        return self.team.speakers(self.training.judge)

    def _episodes(self, problems: Sequence[Problem], step: int, visits: Counter[str]) -> list[Awaitable[Episode]]:
        """A step that wraps around the data meets a problem again, and that visit gets new seeds."""
        writers, episodes = self.team.writers(self.recipe), []
        others = self._helpers, self.recipe.role_at(step, self.settings), self.verifier
        for problem in problems:
            cast = Cast(self.settings, self.training, writers, problem, step, visits[problem.id], *others)
            episodes.append(run_episode(self.recipe, problem, cast, step, visits[problem.id]))
            visits[problem.id] += 1
        return list(episodes)

    def _why_too_few(self, sampled: Sequence[Episode], usable: int) -> str:
        groups = [group for episode in sampled for group in episode.groups.values()]
        bound = self.settings.algorithm.filter_groups.max_num_gen_batches
        if groups:
            cause = (
                f"Only {usable} of {len(sampled)} groups had differing rewards, and a step needs "
                f"{self.settings.data.train_batch_size}. {stall.explained(stall.outcomes(groups), self.settings)}"
            )
        else:
            overlong = sum(episode.overlong_prompts for episode in sampled)
            limit = f"MAX_PROMPT={self.settings.data.max_prompt_length}"
            limit += f" or VERIFIER_MAX_PROMPT={self.verifier[0].data.max_prompt_length}" if self.verifier else ""
            cause = f"The recipe {self.recipe.name} returned no row to train on for {len(sampled)} problems."
            if trouble := diagnosis(self.recipe, sampled):
                cause += f" {trouble}"
            cause += f" {overlong} of its prompts were over {limit}." * bool(overlong)
        return f"{cause} To go on from the last save, raise MAX_GEN_BATCHES from {bound}."
