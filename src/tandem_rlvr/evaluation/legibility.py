"""Legibility: the junior's mean surprise, in nats a token, at what the senior wrote alone."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.jobs import run_all
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import protocol, results, scores
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.sampled import configs, provenance
from tandem_rlvr.evaluation.targets import ORIGIN
from tandem_rlvr.models.model import Model, require_same_token_ids


@dataclass(frozen=True)
class Limits:
    """Scoring holds a row of logits for each token of a step, so memory follows `max_batched_tokens`."""

    gpu_share: float = 0.60
    max_batched_tokens: int = 2048
    texts_at_once: int = 2000
    single_gpu: bool = False


@dataclass(frozen=True)
class Text:
    key: Key
    set: str
    benchmark: str
    prefix_ids: list[int]
    token_ids: list[int]


def legibility(
    solo_file: Path, junior: Model, out: Path, samples: int, limits: Limits, allow_vocab_mismatch: bool = False
) -> None:
    solo = results.read_header(solo_file, "solo")
    if solo["vocabulary_sha256"] != junior.vocabulary_hash:
        if not allow_vocab_mismatch:
            raise TandemError(
                f"The tokenizers of {solo['model']} and {junior.name} differ, so saved ids cannot be scored. If only "
                "some tokens' names differ, give --allow-vocab-mismatch."
            )
        require_same_token_ids(Model.find(solo["model"], solo["settings"]["model"]), junior, names_may_differ=True)
    junior = replace(junior, thinking=solo["settings"].get("thinking", False))
    samples = min(samples or solo["n"], solo["n"])
    context = min(solo["settings"]["context_tokens"], junior.config.get("max_position_embeddings", 1 << 30))
    inherited = {key: value for key, value in solo["settings"].items() if key != "grader"}
    settings = inherited | {"phase": "legibility", "junior": junior.revision, "n": samples}
    settings |= {"samples_sha256": solo["samples_sha256"]} | configs(junior=junior)
    if results.is_done(out, settings):
        return
    with journal_for(out, settings) as journal:
        keys, dropped = [], Counter({"empty": 0, "too_long": 0})
        for text in _texts(solo_file, junior, samples):
            too_long = len(text.prefix_ids) + len(text.token_ids) >= context - protocol.CONTEXT_MARGIN
            if too_long or not text.token_ids:
                dropped["too_long" if too_long else "empty"] += 1
            else:
                keys.append(text.key)
        if not keys:
            raise TandemError(f"No text of {solo_file} can be scored: {dict(dropped)}.")
        if missing := {key for key in keys if key not in journal}:
            batch = {
                "max_num_batched_tokens": limits.max_batched_tokens,
                "max_num_seqs": min(128, limits.max_batched_tokens),
            }
            engines = LocalEngines(out.with_suffix(".log"), context, limits.gpu_share, limits.single_gpu, batch)
            waiting = (text for text in _texts(solo_file, junior, samples) if text.key in missing)
            asyncio.run(_score(engines, junior, waiting, journal, solo, limits, len(keys), len(keys) - len(missing)))
        header = {"phase": "legibility", "senior": solo["model"], "junior": junior.name, "solo_src": str(solo_file)}
        header |= {key: solo[key] for key in ("benchmarks", "limit", "sampling")}
        header |= {"n_scored": len(keys), "n_dropped": dropped.total(), "dropped": dict(dropped)}
        header |= summary([journal[key] | {"token_ce": None} for key in keys], problem_keys(solo_file))
        origin = {key: solo["provenance"][key] for key in ORIGIN if key in solo["provenance"]}
        header |= {"settings": settings, "provenance": provenance(origin, junior=junior)}
        results.write_result(out, header, "per_sample", (journal[key] for key in keys))


def _texts(solo_file: Path, junior: Model, samples: int) -> Iterator[Text]:
    for gen in results.read_entries(solo_file, "gens"):
        (prefix,) = junior.prompt_ids([gen["messages"]])
        if junior.decoder.opened_by(seniors := gen.get("prompt_ids", prefix)) != junior.decoder.opening:
            prefix = seniors  # or the junior would read an answer as a thought, or a thought as an answer
        for sample, (ids, ending) in enumerate(zip(gen["token_ids"][:samples], gen["finish_reasons"], strict=False)):
            yield Text(
                (gen["idx"], sample), gen["set"], gen["benchmark"], prefix, ids[:-1] if ending == "stop" else ids
            )


async def _score(
    engines: LocalEngines,
    junior: Model,
    texts: Iterator[Text],
    journal: Journal,
    solo: results.Header,
    limits: Limits,
    total: int,
    done: int,
) -> None:
    detailed = results.detailed_per_problem(solo["n_problems"])
    with engines:
        scorers = await engines.replicas(junior, scoring=True)

        @lru_cache(maxsize=solo["n"])  # a problem's samples come together, and on easy ones many are the same
        def scoring(idx: int, prefix_ids: tuple[int, ...], token_ids: tuple[int, ...]) -> asyncio.Task[list[float]]:
            return asyncio.create_task(scorers[idx % len(scorers)].score(list(prefix_ids), list(token_ids)))

        async def score(text: Text) -> None:
            logprobs = await scoring(text.key[0], tuple(text.prefix_ids), tuple(text.token_ids))
            record = {"set": text.set, "benchmark": text.benchmark, "ce": -fmean(logprobs), "n_tokens": len(logprobs)}
            detail = {"token_ce": [round(-logprob, 2) + 0.0 for logprob in logprobs]} if text.key[1] < detailed else {}
            journal.add(text.key, record | detail)

        await run_all(score, texts, "legibility", total, done, at_once=limits.texts_at_once)


def per_problem(entries: list[dict[str, Any]]) -> dict[int, tuple[str, float, int]]:
    """Each problem's benchmark, summed cross-entropy and number of texts."""
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry["idx"]].append(entry)
    return {idx: (texts[0]["benchmark"], sum(t["ce"] for t in texts), len(texts)) for idx, texts in grouped.items()}


def problem_keys(solo_file: Path) -> list[str]:
    return [scores.problem_key(gen) for gen in results.read_entries(solo_file, "gens")]


def summary(entries: list[dict[str, Any]], keys: list[str]) -> dict[str, Any]:
    """Every text counts equally, whatever its length. A problem's texts are resampled together."""

    def means(label: str) -> dict[str, float]:
        grouped = scores.strata((entry[label] for entry in entries), (entry["ce"] for entry in entries))
        return {name: fmean(map(fmean, rows)) for name, rows in grouped.items()}

    by_benchmark, by_set = means("benchmark"), means("set")
    problems = per_problem(entries)
    sums = [(keys[idx], (total, count)) for idx, (_, total, count) in problems.items()]
    rows = scores.strata((benchmark for benchmark, _, _ in problems.values()), sums)
    intervals = {name: statistics.estimate(part, within=statistics.ratio)[1] for name, part in rows.items()}
    pooled = statistics.estimate([sums], within=statistics.ratio)
    del by_set[scores.MACRO]
    return {
        "mean_ce": pooled[0],
        "macro_ce": by_benchmark.pop(scores.MACRO),
        "by_set": by_set,
        "by_benchmark": by_benchmark,
        "intervals": {"mean_ce": pooled[1], "macro_ce": intervals.pop(scores.MACRO), "by_benchmark": intervals},
    }
