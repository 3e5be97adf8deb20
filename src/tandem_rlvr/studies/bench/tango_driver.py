"""One live stack, on which a generator step of Tango and GRPO without a verifier take the same problems in turn."""

from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from tandem_rlvr.core.files import write_json
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.studies.bench.step import TIMINGS
from tandem_rlvr.studies.bench.summary import interleaved
from tandem_rlvr.studies.bench.timed_steps import StepTimer
from tandem_rlvr.training.backend import driver
from tandem_rlvr.training.config.trees import typed


@dataclass
class Replay:
    """Takes the verifier's sampling out of a step. It overlaps the generator's, so it cannot be subtracted."""

    writer: Writer
    written: dict[tuple[int, ...], Rollout] = field(default_factory=dict)

    async def write(self, prompt_ids: list[int], sampling: Sampling, seed: int) -> Rollout:
        if (key := (seed, *prompt_ids)) not in self.written:
            self.written[key] = await self.writer.write(prompt_ids, sampling, seed)
        return self.written[key]


class TangoTimer(StepTimer):
    def fit(self, agent_loop: Any) -> None:
        self.begin(agent_loop)
        self.team.verifier_solo = replay = Replay(self.team.verifier_solo)
        for repeat in range(self.total_training_steps):
            self.warm_up("tango", repeat)
        cases = ["tango", "tango_control", "tango_control_without_kl"]
        for repeat, case in interleaved(cases, self.total_training_steps):
            self.use_kl_term(case != "tango_control_without_kl")
            if case == "tango":
                known = len(replay.written)
                self.time_step(case, repeat, self)
                self.timings["verifications_sampled_anew"][case].append(len(replay.written) - known)
            else:
                self._time_without_verifier(case, repeat)
        write_json(self.run.path / TIMINGS, self.timings)

    def _time_without_verifier(self, case: str, repeat: int) -> None:
        """Its entropy bonus keeps it from skipping a group."""
        tree = self.settings.as_tree()
        tree["tandem"]["trains_verifier"], tree["recipe"]["ablation"] = False, "no_verifier"
        with (
            patch.multiple(self, verifier=None, settings=typed(tree)),
            patch.multiple(self.agent_loop, verifier=None, settings=self.settings),
            patch.object(self.team, "verifiers", []),
        ):
            self.time_step(case, repeat, self)


if __name__ == "__main__":
    driver.main(TangoTimer)
