"""Two tiny models on each kind of engine. Nothing is downloaded."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from transformers.utils import logging

from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.schedules import SCHEDULES, Schedule
from tandem_rlvr.core.writing.writers import Paired, Solo
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.tiny import tiny_model
from tandem_rlvr.stack import hardware
from tandem_rlvr.studies.smoke import agreement

ROLLOUTS, GREEDY = 24, Sampling(0.0, max_tokens=48)


async def check_engines(folder: Path, passed: Callable[[str], None]) -> None:
    logging.disable_progress_bar()
    senior, junior = tiny_model(folder / "senior", seed=1), tiny_model(folder / "junior", seed=2)
    prompts = senior.prompt_ids([[{"role": "user", "content": f"what is {n} + {n * n}?"}] for n in range(ROLLOUTS)])
    dtype, can_sleep = hardware.compute_dtype(hardware.device()), hardware.device() == "gpu"
    for kind in ("relay", "paired"):
        with LocalEngines(folder / "engines.log", 256, 0.1, overrides={"enable_sleep_mode": can_sleep}) as engines:
            team = await engines.team(senior, junior, Schedule(), kind)
            for engine in engines.started:
                await engine.llm.sleep(level=1)  # keeps the weights; training's deeper sleep needs a trainer's sync
                await engine.llm.wake_up()
            mode = "eager" if engines.started[0].llm.vllm_config.model_config.enforce_eager else "compiled"
            for schedule in (Schedule(name, chunk_size=5) for name in SCHEDULES):
                writer = replace(team, schedule=schedule)
                rollouts = await asyncio.gather(*(writer.write(ids, GREEDY, seed) for seed, ids in enumerate(prompts)))
                found = agreement.check_rollouts(rollouts, schedule, senior, junior, dtype)
                passed(f"{kind} ({mode}, {dtype}), {schedule.name}: {found}")
            alone = Solo(team.engines if isinstance(team, Paired) else team.seniors)
            rollouts = await asyncio.gather(*(alone.write(ids, GREEDY, 0) for ids in prompts))
            found = agreement.check_scores(
                rollouts, [r.logprobs for r in rollouts], senior, dtype, len(senior.tokenizer)
            )
            passed(f"{kind}, the senior alone: {found}")
    with LocalEngines(folder / "engines.log", 256, 0.1) as engines:
        scorer = await engines.start(senior, scoring=True)
        scores = await asyncio.gather(*(scorer.score(rollout.prompt_ids, rollout.token_ids) for rollout in rollouts))
        passed(f"scoring engine: {agreement.check_scores(rollouts, scores, senior, dtype)}")
