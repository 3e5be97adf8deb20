"""One live stack, on which STV and verdict-only RL each take a whole step over the same rows in turn."""

from typing import Any

from tandem_rlvr.core.files import write_json
from tandem_rlvr.studies.bench.step import TIMINGS
from tandem_rlvr.studies.bench.summary import interleaved
from tandem_rlvr.studies.bench.timed_steps import StepTimer
from tandem_rlvr.training.backend import driver
from tandem_rlvr.training.config.trees import typed


class StvTimer(StepTimer):
    def fit(self, agent_loop: Any) -> None:
        self.begin(agent_loop)
        self.warm_up("stv")
        control = self.settings.as_tree()
        control["tandem"]["distill_weight"] = 0  # its importance weight already keeps it from skipping a group
        cases = {"stv": self.settings, "stv_control": typed(control)}
        for repeat, case in interleaved(list(cases), self.total_training_steps):
            self.settings = agent_loop.settings = cases[case]
            self.time_step(case, repeat, self)
        write_json(self.run.path / TIMINGS, self.timings)


if __name__ == "__main__":
    driver.main(StvTimer)
