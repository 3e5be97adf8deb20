"""`tandem smoke`: check the installation, then co-generate on this hardware and compare with Transformers."""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.errors import TandemError
from tandem_rlvr.grading.grader import grade
from tandem_rlvr.method.generation import Sampling
from tandem_rlvr.method.rollout import Rollout
from tandem_rlvr.method.schedules import SCHEDULES, Schedule
from tandem_rlvr.models import Model
from tandem_rlvr.stack import environment, hardware, versions

# In logits. bf16 rounding flips a few near ties, by up to about 0.2.
TIE, MEAN_GAP = 0.5, 0.02
ROLLOUTS, TOKENS = 24, 48
REMEDY = "Remove the environment and install it again. If that does not help, do not train on this machine."


def smoke() -> None:
    device = hardware.device()
    environment.require_stack(device)
    print("ok  versions: " + ", ".join(f"{name} {version}" for name, version in versions.versions().items()))
    print("ok  patches")
    if not grade(r"\boxed{\frac{6}{\sqrt{3}}}", r"2\sqrt{3}").correct:
        raise TandemError(f"The grader rejects a right answer. {REMEDY}")
    print(f"ok  grader\n    starting engines on the {device.upper()}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="tandem-smoke-"))
    asyncio.run(_check_engines(folder))
    shutil.rmtree(folder)  # after a failure it stays, for its log
    print("All checks passed.")


async def _check_engines(folder: Path) -> None:
    from transformers.utils import logging

    from tandem_rlvr.tiny_models import tiny_model

    logging.disable_progress_bar()
    senior, junior = tiny_model(folder / "senior", seed=1), tiny_model(folder / "junior", seed=2)
    prompts = senior.prompt_ids([[{"role": "user", "content": f"what is {n} + {n * n}?"}] for n in range(ROLLOUTS)])
    for engine in ("relay", "paired"):
        with LocalEngines(folder / "engines.log", context_tokens=256, gpu_share=0.1) as engines:
            team = await engines.team(senior, junior, Schedule(), engine)
            mode = "eager" if engines.started[0].llm.vllm_config.model_config.enforce_eager else "compiled"
            for schedule in (Schedule(name, chunk_size=5) for name in SCHEDULES):
                writer, greedy = replace(team, schedule=schedule), Sampling(0.0, max_tokens=TOKENS)
                rollouts = await asyncio.gather(*(writer.write(ids, greedy, seed) for seed, ids in enumerate(prompts)))
                agreement = check_against_oracle(rollouts, schedule, senior, junior)
                print(f"ok  {engine} ({mode}), {schedule.name}: {agreement}", flush=True)


def check_against_oracle(
    rollouts: Sequence[Rollout], schedule: Schedule, senior: Model, junior: Model, tie: float = TIE
) -> str:
    """Raises unless each greedy token has the scheduled author and is that author's choice. Returns a summary."""
    from tandem_rlvr import oracle

    pair: list[Any] = [oracle.load(model) for model in (senior, junior)]
    telling = [0, 0]  # tokens that the other model would not have written, by author
    gaps: list[float] = []
    for rollout in rollouts:
        mask = rollout.senior_mask
        if mask != oracle.authors(rollout.token_ids, schedule, rollout.seed, senior.tokenizer):
            raise TandemError(f"The recorded authors do not follow the {schedule.name} schedule. {REMEDY}")
        regret = oracle.regret(pair[0], pair[1], rollout.prompt_ids, rollout.token_ids, mask, len(senior.tokenizer))
        gaps += regret.author
        for author, gap in zip(mask, regret.other, strict=True):
            telling[author] += gap > tie
    if max(gaps) > tie or fmean(gaps) > MEAN_GAP:
        raise TandemError(
            f"A token lies {max(gaps):.2f} logits below its author's choice (mean {fmean(gaps):.3f}). {REMEDY}"
        )
    if not all(telling):
        raise TandemError(f"One of the two models never visibly wrote. {REMEDY}")
    tokens, handoffs = sum(len(r.token_ids) for r in rollouts), sum(r.handoffs for r in rollouts)
    return f"{tokens} tokens and {handoffs} handoffs agree with Transformers"
