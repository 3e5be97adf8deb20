"""Legibility: the junior's mean surprise, in nats a token, at what the senior wrote alone."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from tandem_rlvr.core import statistics
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation import protocol, scores
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.sampled import configs, provenance
from tandem_rlvr.evaluation.targets import ORIGIN
from tandem_rlvr.models.model import Model, require_same_token_ids
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs import results
from tandem_rlvr.sampling.cast import Cast, Member, RunningModels, Seeds
from tandem_rlvr.sampling.local import JUNIOR
from tandem_rlvr.sampling.loop import EpisodeToRun, StartModels, already_running, run_episodes


@dataclass(frozen=True)
class ScoringLimits:
    """The limits of a scoring engine.

    It holds logits for each token of a step, so its memory follows `max_batched_tokens`.
    """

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
    observed: frozenset[int]  # the positions of an environment's tokens, which are read but not counted


async def legibility(
    solo_file: Path,
    junior: Model,
    out: Path,
    limits: ScoringLimits,
    samples: int = 0,
    allow_vocab_mismatch: bool = False,
    running: RunningModels | None = None,
) -> None:
    """Score the first `samples` texts of each problem, or all.

    The junior's engines start here, unless they are `running`.
    """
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
    context = min(solo["settings"]["context_tokens"], junior.context_tokens)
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
        start: StartModels = partial(_scorers, junior, context, limits, out.with_suffix(".log"))
        await _score(
            keys, _texts(solo_file, junior, samples), already_running(running) if running else start, journal, solo
        )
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
            observed = gen["environment_masks"][sample] if "environment_masks" in gen else []
            yield Text(
                (gen["idx"], sample),
                gen["set"],
                gen["benchmark"],
                gen["prompts"][sample] if observed else prefix,  # It has what the environment added.
                ids[:-1] if ending == "stop" else ids,
                frozenset(position for position, is_observed in enumerate(observed) if is_observed),
            )


@asynccontextmanager
async def _scorers(junior: Model, context: int, limits: ScoringLimits, log: Path) -> AsyncIterator[RunningModels]:
    batch = {"max_num_batched_tokens": limits.max_batched_tokens, "max_num_seqs": min(128, limits.max_batched_tokens)}
    with LocalEngines(log, context, limits.gpu_share, limits.single_gpu, batch) as engines:
        scorer = Alone(Replicas(await engines.replicas(junior, scoring=True)), by_senior=False)
        yield RunningModels({JUNIOR: Member(junior, scorer, "frozen")}, Reward(), episodes_at_once=limits.texts_at_once)


async def _score(
    keys: list[Key], texts: Iterator[Text], start: StartModels, journal: Journal, solo: results.Header
) -> None:
    """Fill the journal with each text's cross-entropy. The texts are read from the file as they are needed."""
    detailed, no_problem = results.detailed_per_problem(solo["n_problems"]), Problem("", 0, [], "", "")
    # A problem's samples come together, and on an easy one many are the same. Those are scored once.
    recent: dict[tuple[int, ...], asyncio.Task[list[list[float]]]] = {}

    async def play(text: Text, cast: Cast) -> dict[str, Any]:
        if (tokens := (*text.prefix_ids, -1, *text.token_ids)) not in recent:
            if len(recent) >= solo["n"]:
                del recent[next(iter(recent))]
            response = Response(text.prefix_ids, 0, text.token_ids, problem=no_problem, text="")
            recent[tokens] = asyncio.create_task(cast.score(JUNIOR, [response]))
        (logprobs,) = await recent[tokens]
        counted = [each for position, each in enumerate(logprobs) if position not in text.observed]
        logprobs = [0.0 if position in text.observed else each for position, each in enumerate(logprobs)]
        record = {"set": text.set, "benchmark": text.benchmark, "ce": -fmean(counted), "n_tokens": len(counted)}
        return record | ({"token_ce": [round(-each, 2) + 0.0 for each in logprobs]} if text.key[1] < detailed else {})

    def episode_for(key: Key) -> EpisodeToRun:
        text = next(text for text in texts if text.key == key)
        return EpisodeToRun(no_problem, Seeds.of_one_sample(0), protocol.SAMPLING, partial(play, text))

    await run_episodes(keys, episode_for, start, journal, "legibility")


def per_problem(entries: list[dict[str, Any]]) -> dict[int, tuple[str, float, int]]:
    """Return each problem's benchmark, its summed cross-entropy and its number of texts, by the problem's position."""
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry["idx"]].append(entry)
    return {idx: (texts[0]["benchmark"], sum(t["ce"] for t in texts), len(texts)) for idx, texts in grouped.items()}


def problem_keys(solo_file: Path) -> list[str]:
    return [scores.problem_key(gen) for gen in results.read_entries(solo_file, "gens")]


def summary(entries: list[dict[str, Any]], keys: list[str]) -> dict[str, Any]:
    """Return the figures of legibility.json.

    Every text counts equally, and a problem's texts are resampled together.
    """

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
