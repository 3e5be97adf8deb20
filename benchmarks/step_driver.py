"""One live training stack, on which each case takes a whole step over the same prompts in turn."""

import copy
from dataclasses import replace
from typing import Any

from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn

from benchmarks.step import STORIES, TIMINGS
from benchmarks.summary import interleaved
from benchmarks.timed_steps import StepTimer
from tandem_rlvr.core.files import write_json
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Paired
from tandem_rlvr.training.backend import driver
from tandem_rlvr.training.backend.frozen_engines import frozen_options, start_frozen
from tandem_rlvr.training.backend.positions import POSITION
from tandem_rlvr.training.backend.servers import RemoteEngine, result_of
from tandem_rlvr.training.backend.worker.fsdp_engine import ATTEND_PER_SEQUENCE, SHARE_PREFIXES

CASES = ("control", "paragraph", "paragraph_relay", "word", "control_without_shared_prefixes")
TEAM = ("senior", "junior")
WITHOUT_CPU_SAVINGS = ("paragraph_without_cpu_savings", "stock")


class BenchTrainer(StepTimer):
    def fit(self, sampler: Any) -> None:
        self.begin(sampler)
        stock, writers = self._stock_trainer(), self._writers()
        is_long = STORIES in str(self.settings.data.train_files)
        for case in ("paragraph", "paragraph_relay"):
            self._prepare(case, writers)
            self.warm_up(case)
        for repeat, case in interleaved(CASES if is_long else CASES + WITHOUT_CPU_SAVINGS, self.total_training_steps):
            self._prepare(case, writers)
            name = f"long_{case}" if is_long else case
            self.time_step(name, repeat, stock if case == "stock" else self)
            if is_long:  # where a story ends is chance
                self.count_sampled_tokens(name)
        write_json(self.run.path / TIMINGS, self.timings)

    def _stock_trainer(self) -> Any:
        """Return verl's own trainer, data set, agent loop, reward worker and polling, over our workers and engine."""
        stock = object.__new__(PPOTrainerSync)
        vars(stock).update(vars(self))
        stock.config = copy.deepcopy(self.config)
        stock.config.data.custom_cls = {"path": None, "name": None}
        rows = RLHFDataset(self.config.data.train_files, self.tokenizer, stock.config.data)
        stock.prompts = [collate_fn([rows[int(position)] for position in each[POSITION]]) for each in self.prompts]
        stock.replay_buffer = stock._build_replay_buffer()
        stock.agent_loop_manager = AgentLoopManagerTQ.create(
            config=stock.config, llm_client=self.get_llm_client(), reward_loop_worker_handles=self.get_reward_handles()
        )
        return stock

    def _writers(self) -> dict[str, Any]:
        options = frozen_options(self.settings, self.engines.model_folders)
        actor, started = start_frozen([replace(options, second_model=options.model)])
        result_of("pair", started)
        word = Paired(Replicas([RemoteEngine("pair", actor)]), Schedule("word"), Vocabulary(self.model.tokenizer))
        return (
            dict.fromkeys(("paragraph", *WITHOUT_CPU_SAVINGS), replace(word, schedule=Schedule("paragraph")))
            | dict.fromkeys(("control", "control_without_shared_prefixes"), self.engines.members["senior"].writer)
            | {"word": word, "paragraph_relay": self.engines.in_turns[TEAM]}
        )

    def _prepare(self, case: str, writers: dict[str, Any]) -> None:
        cpu_savings = case not in WITHOUT_CPU_SAVINGS
        self.engines.in_turns[TEAM] = writers[case]
        self.forward_savings[ATTEND_PER_SEQUENCE] = cpu_savings
        self.forward_savings[SHARE_PREFIXES] = case != "control_without_shared_prefixes"
        pair = list(writers["word"].engines.engines)
        for engine in self.engines.seniors + pair:
            engine.call("call_workers", "use_one_draw_sampler", cpu_savings)
        for engine in self.engines.juniors + pair:
            engine.call("forget_prompts")  # in training they would be new; the sync clears the senior's


if __name__ == "__main__":
    driver.main(BenchTrainer)
