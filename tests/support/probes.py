"""The real trainer, made to look inside itself and to meet faults. Starting one is slow, so each meets many."""

import os
import signal
import time
from contextlib import contextmanager
from unittest.mock import patch

import psutil
import torch
import transfer_queue as tq

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import write_json
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.training.backend import driver
from tandem_rlvr.training.backend.batch import Batch
from tandem_rlvr.training.backend.junior_check import JuniorCheck
from tandem_rlvr.training.backend.trainer import Trainer
from tandem_rlvr.training.progress import health


def in_worker(engine, function):
    """Run a function of the vLLM worker there."""
    return engine.call("call_workers", function)[0]


class Probe(Trainer):
    def fit(self, loop):
        self.seen = {"resumed_from": self.global_steps}
        scenario = getattr(self, os.environ["PROBE"])
        scenario(lambda: super(Probe, self).fit(loop))

    def report(self):
        write_json(self.run.path / "probe.json", self.seen)

    def one_step(self):
        self.timing_raw, metrics = {}, {}
        try:
            batch = self.step(metrics, self.timing_raw)
            self.on_step_end()
            super(Trainer, self)._compute_metrics(batch, metrics, self.timing_raw | {"step": 1}, self.global_steps, 0)
            self.global_steps += 1
            return {key: float(metrics[key]) for key in ("actor/grad_norm", "actor/pg_loss")}
        finally:
            for keys in filter(None, tq.kv_list("train").values()):
                tq.kv_clear(list(keys), "train")

    @contextmanager
    def fault(self, name):
        self.seen[name] = "no error"
        try:
            yield
        except TandemError as error:
            self.seen[name] = str(error)

    def rewarding(self, function):
        return patch.object(self.sampler, "reward", Reward(function=function))

    def greedy_samples(self, prompts):
        async def write():
            return [
                await self.engines.members[self.role].writer.write(ids, Sampling(0.0, max_tokens=8), 0)
                for ids in prompts
            ]

        return [vars(rollout) for rollout in self.sampler._runner.run(write())]

    def relay_faults(self, train):
        prompts = [list(range(1, 41)) * 2 + [n] for n in range(4)]
        self.greedy_samples(prompts)
        self.seen["before"] = self.greedy_samples(prompts)
        train()
        self.seen["after"] = self.greedy_samples(prompts)
        self.seen["sync_socket"] = in_worker(self.engines.seniors[0], lambda worker: worker._get_zmq_handle())

        with self.rewarding(lambda **_: 1.0):
            self.seen["no_reward_variance"] = self.one_step()
        with self.rewarding(lambda **_: 1 / 0), self.fault("reward_raised"):
            self.one_step()

        failing = {"score": 0.0, "grader_timeout": 1.0}
        with self.rewarding(lambda **_: failing), self.fault("grader_failed"):
            self.one_step()
        self.recorder.grader_watch = health.GraderWatch(1)
        with (
            self.rewarding(lambda extra_info, **_: 3e38 * (extra_info["seed"] % 2)),
            self.fault("gradient_not_finite"),
        ):
            self.one_step()

        fields = Batch._fields

        def without_mask(*arguments):
            ones = torch.ones_like(fields(*arguments)["response_mask"])
            return fields(*arguments) | {"response_mask": ones, "loss_mask": ones}

        with patch.object(Batch, "_fields", without_mask), self.fault("mask_lost"):
            self.one_step()
        self.wrong_engines()
        with patch.object(self.checkpoint_manager, "update_weights"), self.fault("sync_skipped"):
            self.one_step()
        alone = [{"actor/tandem_senior_token_frac": 1.0}] * 5
        with self.fault("junior_silent"):
            self.recorder.require_junior_takes_part(alone)

        (junior,) = self.engines.juniors
        in_worker(junior, lambda worker: next(worker.get_model().parameters()).data[0, :1].add_(0.01).tolist())
        with self.fault("junior_changed"):
            self.one_step()

        self.seen["processes"] = [p.pid for p in psutil.process_iter() if _in_our_session(p)]
        self.seen["killed_at"] = time.time()
        self.report()
        os.kill(in_worker(junior, lambda worker: os.getpid()), signal.SIGKILL)
        self.one_step()

    def wrong_engines(self):
        """Each engine keeps its weights, and computes logits that are a quarter too large."""
        (senior,), (junior,) = self.engines.seniors, self.engines.juniors
        in_worker(senior, _sharpen)
        with self.fault("one_wrong_step"):
            self.one_step()
        with self.fault("wrong_step_saved"):
            self._save_checkpoint()
        with self.fault("gap_persists"):
            self.one_step()
            self.one_step()
        in_worker(senior, lambda worker: worker.sharpening.remove())

        in_worker(junior, _sharpen)
        self.junior_check = JuniorCheck(self.settings, "junior", {}, print)
        with self.fault("junior_wrong"):
            self.one_step()
        in_worker(junior, lambda worker: worker.sharpening.remove())

        self.one_step()
        self.global_steps -= 1
        in_worker(senior, lambda w: w.get_model().model.layers[1].self_attn.k_norm.weight.data[:1].add_(1e-6).tolist())
        with self.fault("senior_altered"):
            self._verify_engines()
        self.global_steps += 1

    def on_sample_end(self):
        super().on_sample_end()
        if os.environ["PROBE"] == "paired_sleep":  # a GPU's sleep discards the weights, and a CPU's does nothing
            in_worker(
                self.engines.seniors[0], lambda w: len([p.data.fill_(torch.nan) for p in w.get_model().parameters()])
            )
            self.seen["intact_asleep"] = self.engines.seniors[0].call("call_workers", "second_model_is_intact")
        if os.environ["PROBE"] == "two_asleep":
            for engine in self.engines.all:
                in_worker(engine, lambda w: len([p.data.fill_(torch.nan) for p in w.get_model().parameters()]))

    def two_asleep(self, train):
        train()
        (generator,), (verifier,) = self.engines.trained.values()
        self.seen["served"] = {each.role: in_worker(each, _last_norm) for each in (generator, verifier)}
        self.global_steps -= 1
        with patch.dict(self.engines.trained, generator=[verifier], verifier=[generator]), self.fault("crossed"):
            self._verify_engines()
        in_worker(verifier, lambda w: w.get_model().model.layers[0].mlp.down_proj.weight.data[0, :1].add_(1).tolist())
        with self.fault("altered"):
            self._verify_engines()
        self.global_steps += 1
        self.report()
        with patch.object(self.further["verifier"].checkpoint_manager, "update_weights"):
            self.on_step_end()

    def paired_sleep(self, train):
        train()
        (paired,) = self.engines.in_turns.values()
        with patch.object(paired, "schedule", type(paired.schedule)("word", 0.0)):
            self.seen["no_senior_tokens"] = self.one_step()
        self.seen["afterwards"] = self.one_step()
        self.report()
        in_worker(
            self.engines.seniors[0], lambda w: next(w.get_model().second.parameters()).data[0, :1].add_(1).tolist()
        )
        self.engines.verify(self.global_steps - 1)


def _sharpen(worker):
    worker.sharpening = worker.get_model().logits_processor.register_forward_hook(lambda _, __, logits: logits * 1.25)


def _last_norm(worker):
    return worker.get_model().model.norm.weight.tolist()


def _in_our_session(process):
    try:
        return os.getsid(process.pid) == os.getsid(0)
    except ProcessLookupError:
        return False


if __name__ == "__main__":
    driver.main(Probe)
