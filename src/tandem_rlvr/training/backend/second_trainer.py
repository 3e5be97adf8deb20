"""A second trained model. verl builds its workers, optimiser, reference and engines, on the first one's cards."""

from types import SimpleNamespace
from typing import Any

from tandem_rlvr.core.settings import VERIFIER
from tandem_rlvr.models.model import Model
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.backend.learner import Learner
from tandem_rlvr.training.config.for_verl import verifiers_config


class SecondTrainer(Learner):
    """It has no loop and no problems of its own. The first hands it the steps that are its."""

    def __init__(self, first: Learner, job: Job) -> None:
        self._first, self._run = first, job.run
        config = verifiers_config(job.settings, job.run, job.model_folders)
        super().__init__(config, job.settings.of_verifier(), VERIFIER)
        self.model = Model.find(job.model_folders[VERIFIER]).with_template(self.settings.tandem.chat_template)

    def _build_replay_buffer(self) -> Any:
        return self._first

    def _init_dataloader(self) -> None:
        pass

    def _init_resource_pool_mgr(self) -> None:
        """A card's placement group has room for three workers."""
        super()._init_resource_pool_mgr()
        pools = self._first.resource_pool_manager
        self.resource_pool_manager = SimpleNamespace(
            create_resource_pool=lambda: None,
            resource_pool_dict=pools.resource_pool_dict,
            get_resource_pool=pools.get_resource_pool,
        )

    def _load_checkpoint(self) -> None:
        if step := self._first.global_steps:
            self.actor_rollout_wg.load_checkpoint(str(self._run.trainer_state(step, verifier=True)))

    def save(self, step: int) -> None:
        self.actor_rollout_wg.save_checkpoint(str(self._run.trainer_state(step, verifier=True)), None, step)

    def on_sample_end(self) -> None:
        self._first.on_sample_end()
