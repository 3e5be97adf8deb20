"""One live stack, on which CoVerRL and plain GRPO each take a whole step over the same problems in turn."""

from typing import Any

from tandem_rlvr.core.files import write_json
from tandem_rlvr.core.responses import Sampler
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.recipes import CONTROL
from tandem_rlvr.recipes.loading import find_recipe
from tandem_rlvr.studies.bench.step import TIMINGS
from tandem_rlvr.studies.bench.summary import interleaved
from tandem_rlvr.studies.bench.timed_steps import StepTimer
from tandem_rlvr.tasks.rewards import Reward, located
from tandem_rlvr.training.backend import driver
from tandem_rlvr.training.config.trees import typed


class CoverrlTimer(StepTimer):
    def fit(self, agent_loop: Any) -> None:
        self.begin(agent_loop)
        self.warm_up("coverrl")
        coin = Sampler(self.model, Reward(located("random")))  # so that the control skips next to no group
        cases = {
            "coverrl": (self.settings, agent_loop.recipe, agent_loop.training),
            "coverrl_control": (self._control_settings(), find_recipe(CONTROL), coin),
        }
        for repeat, case in interleaved(list(cases), self.total_training_steps):
            self.settings, agent_loop.recipe, agent_loop.training = cases[case]
            agent_loop.settings = self.settings
            self.use_kl_term(self.settings.actor.use_kl_loss)
            self.time_step(case, repeat, self)
            self.count_sampled_tokens(case)
        write_json(self.run.path / TIMINGS, self.timings)

    def _control_settings(self) -> Settings:
        """With as many responses as CoVerRL sampled, so that a step's fixed costs weigh on both alike."""
        tree = self.settings.as_tree()
        tree["tandem"]["label_free"] = None
        tree["actor_rollout_ref"]["actor"]["use_kl_loss"] = False
        responses = sum(len(episode.responses) for episode in self.sampled)
        tree["actor_rollout_ref"]["rollout"]["n"] = round(responses / self.settings.data.train_batch_size)
        return typed(tree)


if __name__ == "__main__":
    driver.main(CoverrlTimer)
