"""The relay and paired engines against one model alone, through the writers and engines that training uses."""

import asyncio
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.writers import Solo
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import Model
from tandem_rlvr.studies.bench.summary import interleaved, write_summary

# A model carries this pattern on without end, so each case writes the same number of tokens, with real breaks.
PARAGRAPH = (
    "Day {day}: We walked for {hours} hours along the river, stopped to eat under a tree, "
    "and then went on to the next town.\n\n"
)
CONTEXTS = (300, 3000)
CONTEXT_ROLLOUTS, CONTEXT_TOKENS = 8, 96
GPU_SHARE = 0.25  # three engines may share a card


def bench_rollout(model: Model, rollouts: int, tokens: int, repeats: int, out: Path) -> None:
    asyncio.run(_bench(model, rollouts, tokens, repeats, out))


def _diary(model: Model, hours: int, days: int) -> list[int]:
    text = f"Diary {hours}.\n\n" + "".join(PARAGRAPH.format(day=day + 1, hours=hours) for day in range(days)) + "Day"
    return model.tokenizer.encode(text, add_special_tokens=False)


async def _timed(writer: Writer, prompts: list[list[int]], tokens: int) -> tuple[float, list[Rollout]]:
    began, greedy = time.perf_counter(), Sampling(0.0, max_tokens=tokens)
    written = await asyncio.gather(*(writer.write(ids, greedy, seed) for seed, ids in enumerate(prompts)))
    if any(len(rollout.token_ids) != tokens for rollout in written):
        raise TandemError("The model ended a text early, so the cases would not do equal work. Lower --tokens.")
    return time.perf_counter() - began, written


async def _bench(model: Model, rollouts: int, tokens: int, repeats: int, out: Path) -> None:
    prompts = [_diary(model, hours, days=2) for hours in range(2, rollouts + 2)]
    seconds, work = defaultdict(list), {}
    with LocalEngines(out.with_suffix(".log"), max(tokens, *CONTEXTS) + 256, GPU_SHARE) as engines:
        engines.cards = engines.cards[:2]
        relay = await engines.team(model, model, Schedule("paragraph"), "relay")
        engines.cards = engines.cards[:1]
        paired = await engines.team(model, model, Schedule("word"), "paired")
        writers: dict[str, Writer] = {"solo": Solo(Replicas(engines.started[:1])), "paragraph": relay, "word": paired}
        for writer in writers.values():
            await _timed(writer, prompts, min(tokens, 40))  # a warm-up
        for _, case in interleaved(list(writers), repeats):
            await _reset(engines)
            elapsed, written = await _timed(writers[case], prompts, tokens)
            seconds[case].append(elapsed)
            work[case] = _per_token(await _reset(engines), written, bodies=2 if case == "word" else 1)
            print(f"{case}: {elapsed:.1f} s", flush=True)
        long_text = _diary(model, 5, days=max(CONTEXTS) // 20)
        texts = {length: [long_text[:length]] * CONTEXT_ROLLOUTS for length in CONTEXTS}
        for writer in writers.values():
            await _timed(writer, texts[max(CONTEXTS)][:1], 40)  # puts the text in every prefix cache
        for _, case in interleaved(list(writers), repeats):
            for length in CONTEXTS:
                seconds[f"{case}_at_{length}"].append((await _timed(writers[case], texts[length], CONTEXT_TOKENS))[0])
    comparisons = {f"{case}_greedy": (case, "solo") for case in ("paragraph", "word")}
    comparisons |= {f"{case}_3000_vs_300": (f"{case}_at_3000", f"{case}_at_300") for case in writers}
    write_summary(
        out, seconds, comparisons, {"model": model.name, "rollouts": rollouts, "tokens": tokens, "work": work}
    )


async def _reset(engines: LocalEngines) -> Counter[str]:
    """Empty the caches, and return the work done since the last call."""
    counts: Counter[str] = Counter()
    for engine in engines.started:
        await engine.llm.reset_prefix_cache()
        counts.update((await engine.call_workers("take_work_counts"))[0])
    return counts


def _per_token(counts: Counter[str], written: list[Rollout], bodies: int) -> dict[str, Any]:
    """Counted inside the engines. The prompts, which each model must read once, are left out."""
    tokens, turns = sum(len(r.token_ids) for r in written), sum(r.handoffs + 1 for r in written)
    readers = 2 if turns > len(written) else 1
    prompt_tokens = readers * sum(len(r.prompt_ids) - 1 for r in written)
    return {
        "forwarded_per_token": (bodies * counts["tokens"] - prompt_tokens) / tokens,
        "decode_passes_per_token": counts["passes"] / tokens,
        "head_rows_per_token": counts["head_rows"] / tokens,
        "tokens_per_turn": tokens / turns,
    }
