"""A trainer that does not train, but times whole steps on a live stack."""

import copy
import time
from collections import defaultdict
from functools import partial
from typing import Any

import transfer_queue as tq
from omegaconf import OmegaConf
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.skip import SkipManager
from verl.utils.tracking import Tracking
from verl.workers.utils.losses import ppo_loss

from tandem_rlvr.training.backend.trainer import Trainer


class StepTimer(Trainer):
    def begin(self, sampler: Any) -> None:
        SkipManager.init(self.config)
        self.logger = Tracking("bench", "bench", ["console"])
        self.agent_loop_manager, self.global_steps = sampler, 1
        self.prev_step_profile = self.curr_step_profile = False
        batches = iter(self.train_dataloader)
        self.prompts = [next(batches) for _ in range(self.total_training_steps + 1)]
        self.timings: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))

    def warm_up(self, case: str, repeat: int = -1) -> None:
        """A process's first step pays for much that later ones do not. By default it meets prompts of its own."""
        self.recorder.say(f"{case}: {self._step(repeat, self)[0]:.1f} s (warm-up)")

    def time_step(self, case: str, repeat: int, trainer: Any) -> None:
        """Each case of a repeat meets the same prompts."""
        elapsed, tokens = self._step(repeat, trainer)
        self.recorder.say(f"{case}: {elapsed:.1f} s")
        self.timings["seconds"][case].append(elapsed)
        self.timings["seconds_by_part"][case].append(trainer.timing_raw)
        self.timings["tokens"][case].append(tokens)

    def count_sampled_tokens(self, case: str) -> None:
        """Those of the step just timed. The case is then compared by its time for each."""
        responses = [response for episode in self.sampled for response in episode.responses]
        self.timings["sampled_tokens"][case].append(sum(len(each.token_ids) for each in responses))

    def _step(self, repeat: int, trainer: Any) -> tuple[float, int]:
        trainer.train_dataloader_it, trainer.timing_raw = iter([copy.deepcopy(trainer.prompts[repeat])]), {}
        began = time.perf_counter()
        batch = trainer.step({}, trainer.timing_raw)
        trainer.on_step_end()
        elapsed = time.perf_counter() - began
        tq.kv_clear(keys=batch.keys, partition_id=batch.partition_id)
        return elapsed, sum(tag["seq_len"] for tag in batch.tags)

    def use_kl_term(self, wanted: bool) -> None:
        self.use_reference_policy = wanted
        actor = OmegaConf.merge(self.config.actor_rollout_ref.actor, {"use_kl_loss": wanted})
        self.actor_rollout_wg.set_loss_fn(partial(ppo_loss, config=omega_conf_to_dataclass(actor)))
