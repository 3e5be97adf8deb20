"""Sampling what a training step and a validation need, through the one episode loop.

This runs in the trainer's own process. In verl's agent workers an exception is only logged, and training goes on.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from tandem_rlvr.core.errors import EnvironmentFault, TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Judge, Response
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs.journal import Key
from tandem_rlvr.sampling.cast import Cast, RunningModels, Seeds
from tandem_rlvr.sampling.curriculum import Curriculum
from tandem_rlvr.sampling.episodes import Episode, own_advantages, summary_of_step, training_episode
from tandem_rlvr.sampling.loop import EpisodeToRun, already_running, run_episodes
from tandem_rlvr.sampling.recipe import Recipe
from tandem_rlvr.tasks.environments.environment import Environment
from tandem_rlvr.tasks.math.vote import Vote
from tandem_rlvr.training.backend.run_engines import RunEngines
from tandem_rlvr.training.progress import stall
from tandem_rlvr.training.progress.health import EnvironmentWatch

VALIDATION_STEP = -1  # Every validation draws the same seeds, so that checkpoints are compared on equal noise.


class StepSampler:
    def __init__(
        self,
        settings: Settings,
        recipe: Recipe,
        engines: RunEngines,
        reward: Judge,
        validation_reward: Judge,
        environment: Environment | None = None,
        say: Callable[[str], None] = print,
        curriculum: Curriculum | None = None,
    ) -> None:
        self.settings, self.recipe, self.engines = settings, recipe, engines
        self.reward, self.validation_reward = reward, validation_reward
        self.state: dict[str, Any] = {}  # what the recipe's `advantages` keeps from step to step
        self._environment, self._curriculum = environment, curriculum
        self._wrong_labels = reward.wrong_labels if isinstance(reward, Reward) else None
        self._environment_watch = EnvironmentWatch(settings.tandem.max_grader_failure_share, say)
        self._runner = asyncio.Runner()

    def draw(self, step: int, next_problems: Callable[[int], list[Problem]]) -> tuple[list[Episode], list[Episode]]:
        """Return the episodes to train on, and all that were sampled to find them, both in the order of the data.

        More problems are drawn while nothing is left to train on, or under dynamic sampling until the batch is full.
        A curriculum draws them in the place of `next_problems`.
        """
        next_problems = self._curriculum.draw if self._curriculum else next_problems
        size, filtering = self.settings.data.train_batch_size, self.settings.algorithm.filter_groups
        sampled: list[Episode] = []
        usable: list[Episode] = []
        visits: Counter[str] = Counter()
        count, owed = size, 0
        while len(usable) < (size if filtering.enable else 1):
            room = max(1, filtering.max_num_gen_batches) * size - len(sampled)
            if room <= 0:
                raise TandemError(self._why_too_few(sampled, len(usable)))
            new = self._training_episodes(next_problems(min(count, room)), step, visits)
            kept = [episode.with_mixed_groups_only() if filtering.enable else episode for episode in new]
            sampled += new
            usable += [episode for episode in kept if episode.groups]
            if filtering.enable:  # As in verl's own replay buffer, two problems replace each that was dropped.
                owed += 2 * sum(not episode.groups for episode in kept)
                count = min(owed, filtering.max_inflight_gen_batches * size)
                owed -= count
        own = own_advantages(self.recipe, usable[:size], step, self.settings, self.state)
        return [each.with_rows(own) for each in usable[:size]], [each.with_rows(own) for each in sampled]

    def validate(
        self, problems: Sequence[Problem], play: Callable[[Cast], Awaitable[Response]]
    ) -> list[list[Response]]:
        """Return each problem's VAL_N responses. Those to a problem without an answer are judged by their own vote.

        A problem on which the environment failed is left out.
        """
        n, sampling, run_seed = (
            self.settings.rollout.val_kwargs.n,
            self.settings.validation_sampling,
            self.settings.tandem.seed,
        )
        episodes = [
            EpisodeToRun(
                problem,
                Seeds.of_one_sample(rollout_seed(run_seed, VALIDATION_STEP, problem.id, sample)),
                sampling,
                play,
                environment=self._environment.seeded("validation", problem.id) if self._environment else None,
                on_fault=lambda fault: fault,
            )
            for problem in problems
            for sample in range(n)
        ]
        responses = self._run(episodes, self.validation_reward)
        groups = [responses[start : start + n] for start in range(0, len(responses), n)]
        faults = [next((str(each) for each in group if isinstance(each, EnvironmentFault)), None) for group in groups]
        self._environment_watch.add(faults)
        groups = [group for group, fault in zip(groups, faults, strict=True) if not fault]
        if not groups:
            raise TandemError(f"The environment failed on every validation problem. {faults[0]}")
        for group in (group for group in groups if not group[0].grade):
            self._runner.run(self._runner.run(Vote.among(group)).agreements(group))
        return groups

    @property
    def remembers_problems(self) -> bool:
        return bool(self._curriculum or self._wrong_labels)

    def memory(self) -> dict[str, Any]:
        """Return what the sampler remembers about the problems, for a checkpoint."""
        curriculum, wrong = self._curriculum, self._wrong_labels
        return {"curriculum": curriculum and curriculum.state(), "wrong_labels": wrong and wrong.labels}

    def restore(self, memory: dict[str, Any]) -> None:
        if self._curriculum:
            self._curriculum.restore(memory["curriculum"])
        if self._wrong_labels:
            self._wrong_labels.labels = memory["wrong_labels"]

    def _training_episodes(self, problems: Sequence[Problem], step: int, visits: Counter[str]) -> list[Episode]:
        """Run the step's episodes on these problems.

        `visits` counts repeats within the step, so that each gets new seeds.
        """
        episodes = []
        for problem in problems:
            visit = visits[problem.id]
            episodes.append(training_episode(self.recipe, self.settings, problem, step, visit, self._environment))
            visits[problem.id] += 1
        played: list[Episode] = self._run(episodes, self.reward)
        self._environment_watch.add([episode.environment_fault for episode in played])
        if self._curriculum:
            self._curriculum.observe(problems, played)
        if self._wrong_labels:
            self._wrong_labels.keep(response for episode in played for response in episode.responses)
        return played

    def _run(self, episodes: Sequence[EpisodeToRun], judge: Judge) -> list[Any]:
        """Run the episodes all at once, and return their outcomes in order."""
        models = RunningModels(self.engines.members, judge, self.engines.in_turns, self.settings)
        keys, outcomes = [(position, 0) for position in range(len(episodes))], dict[Key, Any]()
        self._runner.run(run_episodes(keys, lambda key: episodes[key[0]], already_running(models), outcomes))
        return [outcomes[key] for key in keys]

    def _why_too_few(self, sampled: Sequence[Episode], usable: int) -> str:
        groups = [group for episode in sampled for group in episode.groups.values()]
        bound = self.settings.algorithm.filter_groups.max_num_gen_batches
        if groups:
            sentences = [
                f"Only {usable} of {len(sampled)} groups had differing rewards, and a step needs "
                f"{self.settings.data.train_batch_size}. {stall.explained(stall.outcomes(groups), self.settings)}"
            ]
        else:
            sentences = [f"The recipe {self.recipe.name} returned no row to train on for {len(sampled)} problems."]
            if any(episode.rows for episode in sampled) and (fault := summary_of_step(self.recipe, sampled).fault):
                sentences.append(fault)
            sentences += [episode.environment_fault for episode in sampled if episode.environment_fault][:1]
            if overlong := sum(episode.overlong_prompts for episode in sampled):
                limits = [f"MAX_PROMPT={self.settings.data.max_prompt_length}"]
                for role in self.settings.further_trained:
                    limits.append(f"{role.upper()}_MAX_PROMPT={self.settings.of_role(role).data.max_prompt_length}")
                sentences.append(f"{overlong} of its prompts were over {' or '.join(limits)}.")
        return " ".join([*sentences, f"To go on from the last save, raise MAX_GEN_BATCHES from {bound}."])
