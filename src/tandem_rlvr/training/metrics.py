"""What a step's rollouts, and a validation's, say about the run."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tandem_rlvr.grading.extract import final_answer_span
from tandem_rlvr.method.pass_at_k import pass_at_k, powers_of_two
from tandem_rlvr.method.rollout import Rollout
from tandem_rlvr.problems.problem import Problem


@dataclass(frozen=True)
class Graded:
    problem: Problem
    rollout: Rollout
    text: str
    reward: float
    details: dict[str, Any]  # all that the reward function returned

    @property
    def grader_failed(self) -> bool:
        return bool(self.details.get("grader_timeout") or self.details.get("grader_error"))


def is_mixed(group: Sequence[Graded]) -> bool:
    return len({graded.reward for graded in group}) > 1


def answer_author(graded: Graded, decode: Callable[[list[int]], str]) -> str:
    """Who wrote what the last box holds: senior, junior, both or nobody."""
    span, ids = final_answer_span(graded.text), graded.rollout.token_ids
    if span is None or span[0] == span[1]:
        return "nobody"
    first, last = (
        bisect_left(range(len(ids)), offset + 1, key=lambda position: len(decode(ids[: position + 1])))
        for offset in (span[0], span[1] - 1)
    )
    authors = set(graded.rollout.senior_mask[first : last + 1])
    return "both" if len(authors) > 1 else "senior" if authors == {1} else "junior"


def step_metrics(groups: Sequence[Sequence[Graded]], decode: Callable[[list[int]], str]) -> dict[str, float]:
    everything = [graded for group in groups for graded in group]
    rollouts = [graded.rollout for graded in everything]
    tokens = sum(len(rollout.token_ids) for rollout in rollouts)
    authors = Counter(answer_author(graded, decode) for graded in everything)
    return {
        "actor/tandem_senior_token_frac": sum(sum(rollout.senior_mask) for rollout in rollouts) / tokens,
        "tandem/handoffs_per_rollout": fmean(rollout.handoffs for rollout in rollouts),
        "tandem/mixed_group_frac": fmean(map(is_mixed, groups)),
        **{
            f"tandem/answer_by_{who}_frac": authors[who] / len(rollouts)
            for who in ("senior", "junior", "both", "nobody")
        },
        "tandem/cache_hit_rate": sum(r.cached_tokens for r in rollouts) / sum(r.context_tokens for r in rollouts),
        "tandem/forwarded_per_token": sum(rollout.forwarded_tokens for rollout in rollouts) / tokens,
        **_faults("tandem", everything),
    }


def sampling_metrics(groups: Sequence[Sequence[Graded]]) -> dict[str, float]:
    """Over all that a step sampled, which under dynamic sampling is more than it trains on."""
    everything = [graded for group in groups for graded in group]
    metrics = {"tandem/sampled_groups": len(groups), "tandem/sampled_reward": fmean(g.reward for g in everything)}
    accuracies = [graded.details.get("acc") for graded in everything]
    if all(isinstance(accuracy, int | float) for accuracy in accuracies):
        metrics["tandem/sampled_accuracy"] = fmean(accuracies)  # type: ignore[arg-type]
    return metrics


def validation_metrics(
    groups: Sequence[Sequence[Graded]], core: str = "val-core", aux: str = "val-aux"
) -> dict[str, float]:
    """True pass@k for each source, and their plain mean. verl's best@k resamples with replacement and reads lower."""
    samples = len(groups[0])
    right = defaultdict(list)
    for group in groups:
        right[group[0].problem.source].append(sum(graded.reward == 1 for graded in group))
    metrics: dict[str, float] = {}
    for k in powers_of_two(samples):
        scores = {source: fmean(pass_at_k(samples, c, k) for c in counts) for source, counts in right.items()}
        scores["macro_avg"] = fmean(scores.values())
        metrics |= {f"{core}/{source}/acc/pass@{k}": score for source, score in scores.items()}
    everything = [graded for group in groups for graded in group]
    no_answer = fmean(not graded.details["answer_present"] for graded in everything)
    return metrics | _faults(aux, everything) | {f"{aux}/no_answer_frac": no_answer}


def _faults(prefix: str, everything: Sequence[Graded]) -> dict[str, float]:
    return {
        f"{prefix}/truncated_frac": fmean(graded.rollout.finish_reason == "length" for graded in everything),
        f"{prefix}/grader_timeouts": sum(bool(graded.details.get("grader_timeout")) for graded in everything),
        f"{prefix}/grader_errors": sum(bool(graded.details.get("grader_error")) for graded in everything),
    }
