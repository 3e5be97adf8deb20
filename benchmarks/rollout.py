"""The relay and paired engines against one model alone, through the writers and engines that training uses."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import host_work
from benchmarks.summary import interleaved, write_summary
from benchmarks.turns import TURNS, time_turns
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.rollout import Rollout, Writer
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.choice import choose_engine
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.models.update import FLOAT32

# A model carries this pattern on without end, so each case writes the same number of tokens, with real breaks.
PARAGRAPH = (
    "Day {day}: We walked for {hours} hours along the river, stopped to eat under a tree, "
    "and then went on to the next town.\n\n"
)
CONTEXTS = (300, 3000)
CONTEXT_ROLLOUTS, CONTEXT_TOKENS = 8, 96
# With 16 such texts the CPU's model reads four bytes of cache for each of weights, as the paper's does. All but the
# last token fill whole blocks, so once a text is cached a request only decodes.
LONG_ROLLOUTS, LONG_TEXT = 16, 3009
GPU_SHARE = 0.25  # three engines may share a GPU


@dataclass
class Timings:
    seconds: dict[str, list[float]] = field(default_factory=dict)  # of each round, by case
    comparisons: dict[str, tuple[str, str]] = field(default_factory=dict)  # each ratio's case and baseline
    work: dict[str, Any] = field(default_factory=dict)


def bench_rollout(
    model: Model, unequal: Sequence[Model], rollouts: int, tokens: int, repeats: int, out: Path, parts: Sequence[str]
) -> None:
    """Time the parts that are asked for. `unequal` is a senior and a smaller junior, or empty to leave them out."""
    timings = Timings()
    if "host" in parts:
        timings.seconds |= asyncio.run(host_work.time_host_work(out.with_suffix(".log"), tokens, repeats, GPU_SHARE))
        timings.comparisons |= host_work.COMPARISONS
    if unequal:
        asyncio.run(_bench_unequal(timings, unequal[0], unequal[1], rollouts, tokens, repeats, out))
    if {"engines", "turns"} & set(parts):
        asyncio.run(_bench(timings, model, rollouts, tokens, repeats, out, parts))
    about = {"model": model.name, "unequal": [each.name for each in unequal], "rollouts": rollouts, "tokens": tokens}
    write_summary(out, timings.seconds, timings.comparisons, about | {"work": timings.work})


def _diary(model: Model, hours: int, days: int) -> list[int]:
    text = f"Diary {hours}.\n\n" + "".join(PARAGRAPH.format(day=day + 1, hours=hours) for day in range(days)) + "Day"
    return model.tokenizer.encode(text, add_special_tokens=False)


async def _timed(writer: Writer, prompts: list[list[int]], tokens: int) -> tuple[float, list[Rollout]]:
    began, greedy = time.perf_counter(), Sampling(0.0, max_tokens=tokens)
    written = await asyncio.gather(*(writer.write(ids, greedy, seed) for seed, ids in enumerate(prompts)))
    if any(len(rollout.token_ids) != tokens for rollout in written):
        raise TandemError("The model ended a text early, so the cases would not do equal work. Lower --tokens.")
    return time.perf_counter() - began, written


async def _bench_unequal(
    timings: Timings, senior: Model, junior: Model, rollouts: int, tokens: int, repeats: int, out: Path
) -> None:
    prompts = [_diary(senior, hours, days=2) for hours in range(2, rollouts + 2)]
    with LocalEngines(out.with_suffix(".log"), tokens + 256, GPU_SHARE, single_gpu=True) as engines:
        writers: dict[str, Writer] = {
            "word": await engines.team(senior, junior, Schedule("word"), "paired"),
            "solo": Alone(Replicas([await engines.start(senior)])),
        }
        for writer in writers.values():
            await _timed(writer, prompts, min(tokens, 40))  # a warm-up
        seconds, work = await _after_prompts(writers, engines, prompts, tokens, repeats)
    timings.seconds |= {f"{case}_unequal": rounds for case, rounds in seconds.items()}
    timings.work["word_unequal"] = work["word"]
    timings.comparisons["word_unequal_greedy"] = ("word_unequal", "solo_unequal")


async def _bench(
    timings: Timings, model: Model, rollouts: int, tokens: int, repeats: int, out: Path, parts: Sequence[str]
) -> None:
    prompts = [_diary(model, hours, days=2) for hours in range(2, rollouts + 2)]
    seconds, comparisons, work = dict[str, list[float]](), dict[str, tuple[str, str]](), dict[str, Any]()
    with LocalEngines(out.with_suffix(".log"), max(tokens, LONG_TEXT) + 256, GPU_SHARE) as engines:
        writers = await _writers(model, engines)
        for writer in writers.values():
            await _timed(writer, prompts, min(tokens, 40))  # a warm-up
        if "engines" in parts:
            seconds, work = await _after_prompts(writers, engines, prompts, tokens, repeats)
            chosen = f"paragraph_{choose_engine('auto', Schedule('paragraph'), obstacle=None)[0]}"
            defaults = {"solo": writers["solo"], "paragraph": writers[chosen], "word": writers["word"]}
            seconds |= {"paragraph": seconds[chosen]} | await _after_long_texts(defaults, model, repeats)
            work["paragraph"] = work[chosen]
            comparisons = {f"{case}_greedy": (case, "solo") for case in ("paragraph", *writers) if case != "solo"}
            comparisons |= {"word_long_context": ("word_long", "solo_long")}
            comparisons |= {f"{case}_3000_vs_300": (f"{case}_at_3000", f"{case}_at_300") for case in defaults}
        if "turns" in parts:
            by_turn: dict[str, Any] = {"paired": writers["word"], "relay": writers["paragraph_relay"]}
            teams = {name: replace(each, schedule=Schedule("turn")) for name, each in by_turn.items()}
            teams |= {"solo": writers["solo"], "word": writers["word"]}
            seconds |= await time_turns(teams, model, prompts, tokens, repeats, partial(_reset, engines))
            for name in teams:  # The ratio without a suffix is that of an environment's default schedule and engine.
                ratio = f"four_turns_vs_one_{name}".removesuffix("_paired")
                comparisons[ratio] = (f"{name}_{TURNS}_turns", f"{name}_1_turn")
    timings.seconds |= seconds
    timings.comparisons |= comparisons
    timings.work |= work


async def _writers(model: Model, engines: LocalEngines) -> dict[str, Writer]:
    if engines.device == "cpu":  # room for both bodies' long texts, if they are in float32
        cache = 2 * FLOAT32 * Shape.of(model).cache_per_token * LONG_ROLLOUTS * engines.context_tokens
        engines.overrides = {"kv_cache_memory_bytes": cache}
    gpus, engines.gpus = engines.gpus, engines.gpus[:1]
    paired = await engines.team(model, model, Schedule("word"), "paired")
    engines.gpus, engines.overrides = gpus[:2], {name: size // 2 for name, size in engines.overrides.items()}
    relay = await engines.team(model, model, Schedule("paragraph"), "relay")
    return {
        "solo": Alone(Replicas(engines.started[1:2])),
        "paragraph_relay": relay,
        "paragraph_paired": replace(paired, schedule=Schedule("paragraph")),
        "word": paired,
    }


async def _after_prompts(
    writers: dict[str, Writer], engines: LocalEngines, prompts: list[list[int]], tokens: int, repeats: int
) -> tuple[dict[str, list[float]], dict[str, Any]]:
    """Each case's seconds, from empty caches, and its work."""
    seconds, done = defaultdict(list), {}
    for _, case in interleaved(list(writers), repeats):
        await _reset(engines)
        elapsed, written = await _timed(writers[case], prompts, tokens)
        seconds[case].append(elapsed)
        done[case] = await _reset(engines), written
        print(f"{case}: {elapsed:.1f} s", flush=True)
    return seconds, {case: work_per_token(*done[case], solo=done["solo"][0]) for case in writers}


async def _after_long_texts(writers: dict[str, Writer], model: Model, repeats: int) -> dict[str, list[float]]:
    texts = [_diary(model, hours, days=LONG_TEXT // 20)[:LONG_TEXT] for hours in range(2, LONG_ROLLOUTS + 2)]
    long = {f"{name}_long": (writers[name], texts) for name in ("solo", "word")}
    contexts = {
        f"{name}_at_{length}": (writer, [texts[3][:length]] * CONTEXT_ROLLOUTS)
        for name, writer in writers.items()
        for length in CONTEXTS
    }
    # The long texts fill the caches, so any other case between their rounds would push them out.
    return await _decoding(long, repeats) | await _decoding(contexts, repeats)


async def _decoding(cases: dict[str, tuple[Writer, list[list[int]]]], repeats: int) -> dict[str, list[float]]:
    for writer, prompts in cases.values():
        await _timed(writer, prompts, 40)  # puts them in the prefix caches, a relay's junior's too
    seconds = defaultdict(list)
    for _, case in interleaved(list(cases), repeats):
        writer, prompts = cases[case]
        elapsed, written = await _timed(writer, prompts, CONTEXT_TOKENS)
        if case.endswith("_long") and any(rollout.cached_tokens != LONG_TEXT - 1 for rollout in written):
            raise TandemError("The long texts do not fit the engines' caches, so more than decoding would be timed.")
        seconds[case].append(elapsed)
        print(f"{case}: {elapsed:.1f} s", flush=True)
    return seconds


async def _reset(engines: LocalEngines) -> Counter[str]:
    """Empty the caches, and return the work done since the last call."""
    counts: Counter[str] = Counter()
    for engine in engines.started:
        await engine.llm.reset_prefix_cache()
        counts.update((await engine.call_workers("take_work_counts"))[0])
    return counts


def work_per_token(counts: Counter[str], written: list[Rollout], solo: Counter[str]) -> dict[str, Any]:
    """Counted inside the engines, of which a compiled one counts nothing in its bodies.

    What is forwarded leaves out the prompts, which each model must read once.
    """
    tokens, turns = sum(len(r.token_ids) for r in written), sum(r.handoffs + 1 for r in written)
    readers = 2 if turns > len(written) else 1
    prompt_tokens = readers * sum(len(r.prompt_ids) - 1 for r in written)
    return {
        "attended_vs_solo": counts["attended"] / solo["attended"] if counts["attended"] and solo["attended"] else None,
        "forwarded_per_token": (counts["body_rows"] - prompt_tokens) / tokens if counts["body_rows"] else None,
        "decode_passes_per_token": counts["passes"] / tokens,
        "head_rows_per_token": counts["head_rows"] / tokens,
        "tokens_per_turn": tokens / turns,
    }
