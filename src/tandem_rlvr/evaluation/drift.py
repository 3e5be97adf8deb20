"""Drift: how far training moved the distribution of tokens in a model's solo texts from the base's."""

from collections import Counter
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tandem_rlvr.errors import TandemError
from tandem_rlvr.evaluation import results
from tandem_rlvr.evaluation.sampled import unpaired
from tandem_rlvr.files import write_json
from tandem_rlvr.stack import versions

BAND_EDGES = (0, 1e-5, 1e-4, 1e-3, np.inf)  # of a token's frequency in the base's texts
MOST_MOVED, LEAST_FREQUENCY, PSEUDOCOUNT = 500, 1e-5, 0.5
RESAMPLES = 500


def drift(files: dict[str, Path], out: Path) -> dict[str, Any]:
    """`files` holds the solo results of "base", and of "grpo" or "tandem" or both."""
    headers = {name: results.read_header(path, "solo") for name, path in files.items()}
    base = headers["base"]
    for name, header in headers.items():
        changed = [c for c in unpaired(base["settings"], header["settings"]) if not c.startswith("grader")]
        if changed or header["vocabulary_sha256"] != base["vocabulary_sha256"]:
            raise TandemError(f"{files[name]} cannot be compared with the base: {'; '.join(changed) or 'tokenizer'}.")
    settings = {f"{name}_samples_sha256": header["samples_sha256"] for name, header in headers.items()}
    if results.is_done(out, settings):
        return results.read_header(out)
    token_ids, counts = _counts(files)
    result = {"format_version": results.FORMAT_VERSION, "phase": "drift", "sampling": base["sampling"]}
    result |= {"models": {name: header["model"] for name, header in headers.items()}} | measure(token_ids, counts)
    result |= {"settings": settings, "provenance": {"versions": versions.versions(), **base["settings"]}}
    write_json(out, result)
    return result


def _counts(files: dict[str, Path]) -> tuple[list[int], dict[str, Any]]:
    """The tokens that occur, and for each file a matrix of problems by those tokens. The end of text is left out."""
    tallies = {
        name: [
            Counter(
                chain.from_iterable(
                    ids[: len(ids) - (end == "stop")]
                    for ids, end in zip(gen["token_ids"], gen["finish_reasons"], strict=True)
                )
            )
            for gen in results.read_entries(path, "gens")
        ]
        for name, path in files.items()
    }
    token_ids = sorted({token for rows in tallies.values() for row in rows for token in row})
    counts = {}
    for name, rows in tallies.items():
        counts[name] = np.zeros((len(rows), len(token_ids)), dtype=np.float32)
        for matrix_row, row in zip(counts[name], rows, strict=True):
            matrix_row[np.searchsorted(token_ids, list(row))] = list(row.values())
        if not counts[name].any():
            raise TandemError(f"{files[name]} holds only empty texts.")
    return token_ids, counts


def jensen_shannon_terms(one: Any, other: Any) -> Any:
    """Each token's part of the divergence, in nats, between two arrays of counts."""
    p, q = (counts / counts.sum(axis=-1, keepdims=True, dtype=float) for counts in (one, other))
    middle = np.where(p + q > 0, (p + q) / 2, 1)
    return sum(side * np.log(np.where(side > 0, side / middle, 1)) for side in (p, q)) / 2


def measure(token_ids: list[int], counts: dict[str, Any]) -> dict[str, Any]:
    pooled = {name: matrix.sum(axis=0, dtype=float) for name, matrix in counts.items()}
    frequency = pooled["base"] / pooled["base"].sum()
    divergences = {}
    for name in [name for name in pooled if name != "base"]:
        terms = jensen_shannon_terms(pooled["base"], pooled[name])
        bands = {f"{low:g} to {high:g}": (low <= frequency) & (frequency < high) for low, high in pairwise(BAND_EDGES)}
        divergences[name] = {
            "total": terms.sum(),
            "by_base_frequency": {b: terms[rows].sum() for b, rows in bands.items()},
        }
    result: dict[str, Any] = {
        "tokens": {name: int(c.sum()) for name, c in pooled.items()},
        "jensen_shannon": divergences,
    }
    if len(divergences) == 2:
        value = divergences["tandem"]["total"] - divergences["grpo"]["total"]
        result["tandem_minus_grpo"] = {"value": value, "interval": _difference_interval(counts, value)}
        result["most_moved"] = _most_moved(token_ids, pooled, frequency)
    return result


def _difference_interval(counts: dict[str, Any], value: float) -> list[float]:
    """Resampling inflates a divergence, so the bootstrap gives the spread only, and not the centre."""
    problems, draws, gaps = len(counts["base"]), np.random.default_rng(0), []
    for _ in range(RESAMPLES // 50):
        weights = draws.multinomial(problems, np.full(problems, 1 / problems), 50).astype(np.float32)
        base, grpo, tandem = (weights @ counts[name] for name in ("base", "grpo", "tandem"))
        gaps += list((jensen_shannon_terms(base, tandem) - jensen_shannon_terms(base, grpo)).sum(axis=1))
    return [value + sign * 1.96 * float(np.nanstd(gaps)) for sign in (-1, 1)]


def _most_moved(token_ids: list[int], pooled: dict[str, Any], frequency: Any) -> dict[str, Any]:
    logs = {name: np.log((counts + PSEUDOCOUNT) / counts.sum()) for name, counts in pooled.items()}
    moves = {"grpo_over_base": logs["grpo"] - logs["base"], "tandem_over_grpo": logs["tandem"] - logs["grpo"]}
    table = pd.DataFrame({"token_id": token_ids, **moves})[frequency >= LEAST_FREQUENCY]
    table = table.loc[table.grpo_over_base.abs().nlargest(MOST_MOVED).index]
    correlation = table[list(moves)].corr("spearman").iloc[0, 1]
    return {
        "reversed_share": float((table.grpo_over_base * table.tandem_over_grpo < 0).mean()),
        "rank_correlation": None if np.isnan(correlation) else float(correlation),
        "tokens": table.to_dict("records"),
    }
