"""The trainer of a further trained role. verl builds its workers, optimizer and engines on the first trainer's GPUs."""

from types import SimpleNamespace
from typing import Any

from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.backend.learner import Learner
from tandem_rlvr.training.config.for_verl import further_config


class FurtherTrainer(Learner):
    """A trainer without a loop or problems of its own. The first trainer calls it for the steps that train its role."""

    def __init__(self, first: Learner, job: Job, role: str) -> None:
        self._first, self._run = first, job.run
        config = further_config(job.settings, job.run, role, job.model_folders[role])
        super().__init__(config, job.settings.of_role(role), role)
        self.further_role = role

    def _build_replay_buffer(self) -> Any:
        return self._first

    def _init_dataloader(self) -> None:
        pass

    def _init_resource_pool_mgr(self) -> None:
        """Use the first trainer's placement groups, which have room for a worker of each trained role."""
        super()._init_resource_pool_mgr()
        pools = self._first.resource_pool_manager
        self.resource_pool_manager = SimpleNamespace(
            create_resource_pool=lambda: None,
            resource_pool_dict=pools.resource_pool_dict,
            get_resource_pool=pools.get_resource_pool,
        )

    def _load_checkpoint(self) -> None:
        if step := self._first.global_steps:
            self.actor_rollout_wg.load_checkpoint(str(self._run.trainer_state(step, self.role)))

    def save(self, step: int) -> None:
        self.actor_rollout_wg.save_checkpoint(str(self._run.trainer_state(step, self.role)), None, step)

    def on_sample_end(self) -> None:
        self._first.on_sample_end()
