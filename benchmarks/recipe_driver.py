"""One live training stack, on which a recipe and its controls each take a whole step over the same problems in turn."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest.mock import patch

from omegaconf import OmegaConf

from benchmarks.step import TIMINGS
from benchmarks.summary import interleaved
from benchmarks.timed_steps import StepTimer
from tandem_rlvr.core.files import write_json
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.schedules import ONLY_TURN, ChatTurn
from tandem_rlvr.rewards.reward import Reward, located
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.backend import driver
from tandem_rlvr.training.config.trees import typed

NO_KL_TERM = {"actor_rollout_ref.actor.use_kl_loss": False}
NO_VERIFIER = {"recipe.ablation": "no_verifier", "roles": {}}
PLAIN_GRPO = {"tandem.arm": "vanilla_grpo", "tandem.label_free": None}
# For each recipe, the settings in which each of its controls differs from it. Those that keep a KL term, an entropy
# bonus or an importance weight skip no group of equal rewards, and the recipe does not either.
CONTROLS: dict[str, dict[str, Mapping[str, Any]]] = {
    "coverrl": {"coverrl_control": PLAIN_GRPO | NO_KL_TERM},
    "stv": {"stv_control": {"tandem.distill_weight": 0}},
    "tango": {"tango_control": NO_VERIFIER, "tango_control_without_kl": NO_VERIFIER | NO_KL_TERM},
}


@dataclass
class Replay:
    """Takes a further role's sampling out of a step. It overlaps the first role's, so it cannot be subtracted."""

    writer: Writer
    written: dict[tuple[int, ...], Rollout] = field(default_factory=dict)

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int, turn: ChatTurn = ONLY_TURN) -> Rollout:
        if (key := (seed, *prompt_ids)) not in self.written:
            self.written[key] = await self.writer.write(prompt_ids, sampling, seed, turn)
        return self.written[key]


class RecipeTimer(StepTimer):
    def fit(self, sampler: Any) -> None:
        self.begin(sampler)
        name, members = self.recipe.name, self.engines.members
        replays: dict[str, Any] = {role: Replay(members[role].writer) for role in self.further}
        members |= {role: replace(members[role], writer=replay) for role, replay in replays.items()}
        for repeat in range(self.total_training_steps) if replays else [-1]:
            self.warm_up(name, repeat)
        responses = sum(len(episode.responses) for episode in self.sampled) / self.settings.data.train_batch_size
        cases = {name: {}, **CONTROLS[name]}
        for repeat, case in interleaved(list(cases), self.total_training_steps):
            known = sum(len(replay.written) for replay in replays.values())
            with self._changed(cases[case], round(responses)):
                self.time_step(case, repeat, self)
            if replays:
                self.timings["sampled_anew"][case].append(sum(len(each.written) for each in replays.values()) - known)
            if any("tandem.arm" in changes for changes in cases.values()):  # The cases sample different amounts.
                self.count_sampled_tokens(case)
        write_json(self.run.path / TIMINGS, self.timings)

    @contextmanager
    def _changed(self, changes: Mapping[str, Any], responses: int) -> Iterator[None]:
        """Have the live trainer act on other settings for a while.

        Another recipe samples as many `responses` to a problem as this one, so that a step's fixed costs weigh on
        both alike. Its reward is a coin, so that it skips next to no group.
        """
        tree, recipe, reward, members = (
            OmegaConf.create(self.settings.as_tree()),
            self.recipe,
            self.sampler.reward,
            self.engines.members,
        )
        for key, value in changes.items():
            OmegaConf.update(tree, key, value, merge=False)
        if "tandem.arm" in changes:
            tree.actor_rollout_ref.rollout.n, recipe, reward = (
                responses,
                find_recipe(tree.tandem.arm),
                Reward(located("random")),
            )
        settings = typed(OmegaConf.to_container(tree))  # type: ignore[arg-type]
        gone = self.further.keys() - settings.roles.keys()

        def without_gone(by_role: Mapping[str, Any]) -> dict[str, Any]:
            return {role: each for role, each in by_role.items() if role not in gone}

        self.use_kl_term(settings.actor.use_kl_loss)
        with (
            patch.multiple(self, settings=settings, further=without_gone(self.further)),
            patch.multiple(self.sampler, settings=settings, recipe=recipe, reward=reward),
            patch.multiple(self.engines, members=without_gone(members), trained=without_gone(self.engines.trained)),
        ):
            yield


if __name__ == "__main__":
    driver.main(RecipeTimer)
