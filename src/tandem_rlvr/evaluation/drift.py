"""Drift: how far training moved the distribution of tokens in a model's solo texts from the base's."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import read_json, write_json
from tandem_rlvr.core.statistics import FEWEST_PROBLEMS
from tandem_rlvr.evaluation.sampled import unpaired
from tandem_rlvr.evaluation.token_counts import Side, TokenCounts, equal_counts
from tandem_rlvr.runs import results
from tandem_rlvr.stack import versions

BAND_EDGES = (0, 1e-5, 1e-4, 1e-3, np.inf)  # of a token's frequency in the base's texts
MOST_MOVED, LEAST_FREQUENCY, PSEUDOCOUNT = 500, 1e-5, 0.5
RESAMPLES, BATCH = 500, 50
METHOD = "equal tokens"


def drift(files: dict[str, Path], out: Path) -> dict[str, Any]:
    """Measure the drift, and write it to `out`.

    `files` has the solo results of "base", and of "grpo" or "tandem" or both.
    """
    headers = {name: results.read_header(path, "solo") for name, path in files.items()}
    base = headers["base"]
    for name, header in headers.items():
        changed = [c for c in unpaired(base["settings"], header["settings"]) if not c.startswith("grader")]
        if changed or header["vocabulary_sha256"] != base["vocabulary_sha256"]:
            raise TandemError(f"{files[name]} cannot be compared with the base: {'; '.join(changed) or 'tokenizer'}.")
    settings = {f"{name}_samples_sha256": header["samples_sha256"] for name, header in headers.items()}
    earlier = {}
    if out.exists():
        results.require_same_settings(out, results.read_header(out)["settings"], settings)
        if (stored := read_json(out)).get("method") == METHOD:
            print(f"{out} is already there, with the same settings.")
            return stored
        note(f"{out} compared unequal numbers of tokens, and is measured again. Its old figures go under 'earlier'.")
        earlier = {"earlier": stored}
    result = {"format_version": results.FORMAT_VERSION, "phase": "drift", "sampling": base["sampling"]}
    result |= {"models": {name: header["model"] for name, header in headers.items()}, "method": METHOD}
    result |= measure(equal_counts(files)) | earlier
    result |= {"settings": settings, "provenance": {"versions": versions.versions(), **base["settings"]}}
    write_json(out, result)
    return result


def jensen_shannon_terms(one: Any, other: Any) -> Any:
    """Return each token's part of the Jensen-Shannon divergence, in nats, between two arrays of counts."""
    p, q = (counts / counts.sum(axis=-1, keepdims=True, dtype=float) for counts in (one, other))
    middle = np.where(p + q > 0, (p + q) / 2, 1)
    return sum(side * np.log(np.where(side > 0, side / middle, 1)) for side in (p, q)) / 2


def measure(counts: TokenCounts) -> dict[str, Any]:
    """Return the figures of drift.json. Each is a mean over the random draws of tokens."""
    arms = [name for name in counts.totals if name != "base"]
    draws, resampled = [], []
    for matrices in counts.matrices():
        draws.append({side: matrix.sum(axis=0, dtype=float) for side, matrix in matrices.items()})
        resampled += [_resampled_gaps(matrices)] if len(arms) == 2 else []
    base = np.sum([pooled for draw in draws for (name, _), pooled in draw.items() if name == "base"], axis=0)
    frequency = base / base.sum()
    bands = {f"{low:g} to {high:g}": (low <= frequency) & (frequency < high) for low, high in pairwise(BAND_EDGES)}
    result = {"tokens": counts.totals, "tokens_compared": round(np.mean([draw["base", 0].sum() for draw in draws]))}
    divergences = {}
    for name in arms:
        terms = np.mean([_terms(draw, name) for draw in draws], axis=0)
        divergences[name] = {
            "total": terms.sum(),
            "noise_floor": np.mean([_floor(draw, name) for draw in draws]) if ("base", 1) in draws[0] else None,
            "by_base_frequency": {band: terms[rows].sum() for band, rows in bands.items()},
        }
    if not resampled:
        return result | {"jensen_shannon": divergences}
    # Resampling inflates a divergence, so the bootstrap gives the spread only, and not the centre.
    value, spread = np.mean([_gap(draw) for draw in draws]), 1.96 * np.nanstd(np.mean(resampled, axis=0))
    interval = [value - spread, value + spread] if len(set(counts.problems)) >= FEWEST_PROBLEMS else None
    return result | {
        "jensen_shannon": divergences,
        "tandem_minus_grpo": {"value": value, "interval": interval},
        "most_moved": _most_moved(counts.token_ids, draws, frequency),
    }


def _terms(counts: dict[Side, Any], name: str) -> Any:
    halves = [half for side, half in counts if side == name]
    return np.mean([jensen_shannon_terms(counts["base", half], counts[name, half]) for half in halves], axis=0)


def _floor(counts: dict[Side, Any], name: str) -> Any:
    """Return the divergence that sampling alone would give: the mean of each model's divergence from its own other
    half.
    """
    return sum(jensen_shannon_terms(counts[side, 0], counts[side, 1]).sum(axis=-1) for side in ("base", name)) / 2


def _gap(counts: dict[Side, Any]) -> Any:
    tandem, grpo = (
        _terms(counts, name).sum(axis=-1) - (_floor(counts, name) if (name, 1) in counts else 0)
        for name in ("tandem", "grpo")
    )
    return tandem - grpo


def _resampled_gaps(matrices: dict[Side, Any]) -> Any:
    """Return the gap between the two arms for each bootstrap resample of the problems.

    Every draw gets the same resamples.
    """
    problems, draws, gaps = len(matrices["base", 0]), np.random.default_rng(0), []
    for _ in range(RESAMPLES // BATCH):
        weights = draws.multinomial(problems, np.full(problems, 1 / problems), BATCH).astype(np.float32)
        with np.errstate(invalid="ignore"):  # a resample may hold only empty texts
            gaps.append(_gap({side: weights @ matrix for side, matrix in matrices.items()}))
    return np.concatenate(gaps)


def _most_moved(token_ids: Any, draws: list[dict[Side, Any]], frequency: Any) -> dict[str, Any]:
    """Say how far tandem reverses the tokens that GRPO moved most.

    Both log-ratios contain GRPO's sampling noise, which by itself reverses tokens. So the same figures are also given
    with GRPO's other half in tandem's place, as a floor.
    """

    def moves(draw: dict[Side, Any], third: Side) -> pd.DataFrame:
        base, grpo, tandem = (np.log(draw[side] + PSEUDOCOUNT) for side in (("base", 0), ("grpo", 0), third))
        table = pd.DataFrame({"token_id": token_ids, "grpo_over_base": grpo - base, "tandem_over_grpo": tandem - grpo})
        return table.loc[table.grpo_over_base[frequency >= LEAST_FREQUENCY].abs().nlargest(MOST_MOVED).index]

    def figures(third: Side) -> dict[str, float | None]:
        tables = [moves(draw, third).drop(columns="token_id") for draw in draws if third in draw]
        values = {
            "reversed_share": [(table.prod(axis=1) < 0).mean() for table in tables],
            "rank_correlation": [table.corr("spearman").iloc[0, 1] for table in tables],
        }
        return {key: float(np.mean(each)) if each and np.isfinite(each).all() else None for key, each in values.items()}

    tokens = moves(draws[0], ("tandem", 0)).to_dict("records")
    return figures(("tandem", 0)) | {"noise_floor": figures(("grpo", 1)), "tokens": tokens}
