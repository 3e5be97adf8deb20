"""Launching the smoke check's run, and judging what it left."""

import json
import math
from collections.abc import Callable
from pathlib import Path

from transformers import AutoModelForCausalLM

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.variables import REWARD
from tandem_rlvr.studies.smoke.agreement import REMEDY
from tandem_rlvr.tasks import rewards
from tandem_rlvr.training.launch import launcher
from tandem_rlvr.training.progress import console

STEPS = 2


def check_training(arm: str, folder: Path, passed: Callable[[str], None]) -> None:
    """With the models, data and sizes that the caller's variables give this arm."""
    overrides = [
        f"trainer.default_local_dir={json.dumps(str(folder), ensure_ascii=False)}",
        "trainer.logger=[console]",
        "tandem.val_reward=null",
        "data.val_max_samples=2",
        "algorithm.filter_groups.enable=false",
        *(
            f"{REWARD}.{key}={value}" for key, value in rewards.located("random").model_dump().items()
        ),  # so that groups are mixed
    ]
    _judge(launcher.train(arm, overrides, driver="tandem_rlvr.studies.smoke.driver"), passed)


def _judge(run: RunFolder, passed: Callable[[str], None]) -> None:
    full_size, real = run.metrics()
    for row in (full_size, real):
        if not 0 < (row["actor/grad_norm"] or math.nan) < math.inf:
            raise TandemError(f"The gradient's norm in step {row['step']} is {row['actor/grad_norm']}. {REMEDY}")
    peak = max(row["actor/perf/max_memory_reserved_gb"] for row in (full_size, real))
    passed(f"an update at full size, in {full_size['timing_s/update_actor']:.0f} s; the trainer held {peak:.1f} GiB")
    kl = real["rollout_corr/k3_kl"]
    if kl is None or kl > console.HEALTHY_KL:
        raise TandemError(f"After a weight sync, the engine and the trainer disagree: their KL is {kl}. {REMEDY}")
    passed(f"weight sync: the engine's rollouts are the trainer's (KL {max(kl, 0):.0e})")
    _, loading = AutoModelForCausalLM.from_pretrained(run.weights(STEPS), output_loading_info=True)
    if loading["missing_keys"]:
        raise TandemError(f"The saved model lacks {sorted(loading['missing_keys'])[:3]}. {REMEDY}")
    passed(f"a validation, and a save that Transformers loads, written in {real['timing_s/save_checkpoint']:.0f} s")
