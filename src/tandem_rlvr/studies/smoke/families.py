"""A tiny model of each family on its engine, and unequal pairs on the paired one, against plain Transformers."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.families import FULL, WINDOWED
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.tiny import PADDING_IDS, tiny_model, tiny_tokenizer
from tandem_rlvr.stack import hardware
from tandem_rlvr.studies.smoke import agreement
from tandem_rlvr.studies.smoke.engines import CONTEXT_TOKENS, CRAMPED, GPU_SHARE, GREEDY, sleep_as_in_training

ON_THEIR_OWN = ("qwen3_5", "qwen3_moe", "gemma3", "smollm3")  # The other cases have Qwen3 alone.
PAIRS = (("qwen3", "llama"), ("gemma3", "smollm3"))
# A junior that differs from the usual tiny model in every size. It is the wider, and has the narrower output layer.
OTHER_SIZES: dict[str, Any] = {
    "num_hidden_layers": 3,
    "hidden_size": 192,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": len(tiny_tokenizer()) + PADDING_IDS // 2,
}
OTHER_GEMMA = {"layer_types": [WINDOWED, FULL, WINDOWED], "sliding_window": 7}
OTHER_LAYERS: dict[str, dict[str, Any]] = {
    "smollm3": {"no_rope_layers": [1, 0, 1]},
    "gemma3_text": OTHER_GEMMA,
    "gemma3": OTHER_GEMMA,
}
Passed = Callable[[str], None]


async def check_families(folder: Path, passed: Passed) -> None:
    for family in ON_THEIR_OWN:
        dtype = "bfloat16" if family == "qwen3_5" else hardware.compute_dtype(hardware.device())
        # In bfloat16 a near tie between two experts can go either way, so here every token passes them all.
        routing: dict[str, Any] = {"num_experts": 2} if family == "qwen3_moe" else {}
        model = tiny_model(folder / family, 1, family, **routing)
        passed(f"{family}: {await check_alone(model, dtype, folder)}")


async def check_unequal_pairs(folder: Path, passed: Passed) -> None:
    dtype = hardware.compute_dtype(hardware.device())
    for first, second in PAIRS:
        senior, junior = tiny_model(folder / first, 1, first), unequal_junior(folder / second, second)
        passed(f"{first} with an unequal {second}: {await check_pair(senior, junior, dtype, folder)}")


def unequal_junior(folder: Path, family: str) -> Model:
    return tiny_model(folder, 2, family, **OTHER_SIZES, **OTHER_LAYERS.get(family, {}))


async def check_alone(model: Model, dtype: str, folder: Path) -> str:
    """Check an engine's log-probabilities, from an empty cache and then, as at a handoff, from its prefix cache."""
    with LocalEngines(folder / "engines.log", CONTEXT_TOKENS, GPU_SHARE, True, {"dtype": dtype}) as engines:
        writer, sampling = Alone(Replicas([await engines.start(model)])), Sampling(1.0, max_tokens=80)
        first = await asyncio.gather(*(writer.write([seed, 5, 9] * 20, sampling, seed) for seed in range(16)))
        texts = [each.prompt_ids + each.token_ids + [3, 4, 5] for each in first]
        second = await asyncio.gather(*(writer.write(text, sampling, seed) for seed, text in enumerate(texts)))
    rollouts, cached = [*first, *second], sum(each.cached_tokens for each in second)
    found = agreement.check_scores(rollouts, [each.logprobs for each in rollouts], model, dtype, model.token_count)
    return f"{found}, with {cached} of {sum(map(len, texts))} tokens from the prefix cache"


async def check_pair(senior: Model, junior: Model, dtype: str, folder: Path) -> str:
    """Check the paired engine after a sleep and with a crowded cache, alone and under short and long turns."""
    overrides = CRAMPED | {"dtype": dtype, "enable_sleep_mode": hardware.device() == "gpu"}
    prompts = senior.prompt_ids([[{"role": "user", "content": f"what is {n} + {n * n}?"}] for n in range(24)])
    with LocalEngines(folder / "engines.log", CONTEXT_TOKENS, GPU_SHARE, True, overrides) as engines:
        team = await engines.team(senior, junior, Schedule(), "paired")
        await sleep_as_in_training(engines.started[0])
        alone = await asyncio.gather(*(Alone(Replicas(engines.started)).write(ids, GREEDY, 0) for ids in prompts))
        agreement.check_scores(alone, [each.logprobs for each in alone], senior, dtype, senior.token_count)
        for schedule in (Schedule("chunk", chunk_size=20), Schedule("word")):
            writer = replace(team, schedule=schedule)
            rollouts = await asyncio.gather(*(writer.write(ids, GREEDY, seed) for seed, ids in enumerate(prompts)))
            found = agreement.check_rollouts(rollouts, schedule, senior, junior, dtype)
    return found
