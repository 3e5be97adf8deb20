"""Launching the smoke check's run, and judging what it left."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import AutoModelForCausalLM

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.variables import REWARD
from tandem_rlvr.rewards import reward as rewards
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.studies.smoke.agreement import REMEDY
from tandem_rlvr.training.launch import launcher
from tandem_rlvr.training.progress.sampler_gap import JUNIOR_GAP, SAMPLER_GAP

STEPS = 2


def check_training(arm: str, folder: Path, passed: Callable[[str], None]) -> None:
    """Train this arm for two steps, with the models, data and sizes that the caller's variables give, and check the
    run.
    """
    overrides = [
        f"trainer.default_local_dir={json.dumps(str(folder), ensure_ascii=False)}",
        "trainer.logger=[console]",
        "tandem.val_reward=null",
        "data.val_max_samples=2",
        "trainer.val_before_train=false",
        "algorithm.filter_groups.enable=false",
        *(
            f"{REWARD}.{key}={value}" for key, value in rewards.located("random").model_dump().items()
        ),  # so that groups are mixed
    ]
    _judge(launcher.train(arm, overrides, driver="tandem_rlvr.studies.smoke.driver"), passed)


def gaps_in_words(rows: Sequence[Mapping[str, Any]]) -> str:
    """Describe the largest gaps that a run's own checks measured in these steps."""
    found = []
    for metric, between in ((SAMPLER_GAP, "engine and trainer"), (JUNIOR_GAP, "junior and Transformers")):
        if gaps := [value for row in rows for key, value in row.items() if key.endswith(metric)]:
            found.append(f"{between} differ by {max(gaps):.0e}")
    if not found:
        raise TandemError(f"The run never compared its engine with its trainer. {REMEDY}")
    return f"{', and '.join(found)} nats a token"


def _judge(run: RunFolder, passed: Callable[[str], None]) -> None:
    full_size, real = run.training_metrics()
    for row in (full_size, real):
        if not 0 < (row["actor/grad_norm"] or math.nan) < math.inf:
            raise TandemError(f"The gradient's norm in step {row['step']} is {row['actor/grad_norm']}. {REMEDY}")
    peak = max(row["actor/perf/max_memory_reserved_gb"] for row in (full_size, real))
    passed(f"an update at full size, in {full_size['timing_s/update_actor']:.0f} s; the trainer held {peak:.1f} GiB")
    passed(f"weight sync: {gaps_in_words([real])}")  # a gap over its bound has stopped the run before its save
    _, loading = AutoModelForCausalLM.from_pretrained(run.weights(STEPS), output_loading_info=True)
    if loading["missing_keys"]:
        raise TandemError(f"The saved model lacks {sorted(loading['missing_keys'])[:3]}. {REMEDY}")
    passed(f"a validation, and a save that Transformers loads, written in {real['timing_s/save_checkpoint']:.0f} s")
