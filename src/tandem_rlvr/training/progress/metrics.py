"""What a step's episodes, and a validation's samples, say about the run."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from tandem_rlvr.core.interaction import interaction_figures
from tandem_rlvr.core.pass_at_k import pass_at_k, powers_of_two
from tandem_rlvr.core.responses import UNANSWERED, Grade, Response
from tandem_rlvr.core.rows import Row, is_informative, is_mixed
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.runs.folder import SAMPLED_TOKENS
from tandem_rlvr.sampling.episodes import Episode
from tandem_rlvr.sampling.recipe import Evaluation
from tandem_rlvr.tasks.code.judge import FAILURES
from tandem_rlvr.tasks.math.diversity import distinct_answers
from tandem_rlvr.tasks.task import for_showing


def answer_author(response: Response) -> str:
    """Return who wrote the final answer: senior, junior, both or nobody."""
    if response.environment_mask:
        start = len(response.token_ids) - [*reversed(response.environment_mask), 1].index(1)
        response = _from_token(response, start)
    span, ids = for_showing(response.problem.task).answer_span(response.problem, response.text), response.token_ids
    if span is None or span[0] == span[1]:
        return "nobody"
    if not response.handoffs:
        return "senior" if 1 in response.senior_mask else "junior"
    assert response.tokenizer
    decode = response.tokenizer.text
    first, last = (
        bisect_left(range(len(ids)), offset + 1, key=lambda position: len(decode(ids[: position + 1])))
        for offset in (span[0], span[1] - 1)
    )
    authors = set(response.senior_mask[first : last + 1])
    return "both" if len(authors) > 1 else "senior" if authors == {1} else "junior"


def _from_token(response: Response, start: int) -> Response:
    """Return the end of a response in an environment, from its last turn's first token, as a response of its own."""
    assert response.tokenizer
    ids, mask = response.token_ids[start:], response.senior_mask[start:]
    text = response.tokenizer.text(ids)
    return Response([], response.seed, ids, mask, problem=response.problem, text=text, tokenizer=response.tokenizer)


def _of_the_learners(episodes: Sequence[Episode]) -> list[Response]:
    """Return the responses, without those that a model which never learns wrote alone and that no row holds."""
    in_rows = {id(row.response) for episode in episodes for row in episode.rows}
    responses = (response for episode in episodes for response in episode.responses)
    return [each for each in responses if each.writers[0] or not each.writers[1] or id(each) in in_rows]


def step_metrics(episodes: Sequence[Episode], only_role: str | None = None) -> dict[str, float]:
    """Return figures over the episodes that a step trains on. With `only_role`, other roles' responses do not count."""
    responses = _of_the_learners(episodes)
    responses = [response for response in responses if only_role and response.writers[0] == only_role] or responses
    tokens = max(1, sum(len(response.sampled_mask) for response in responses))
    of_team = [response for response in responses if all(response.writers)] or responses
    authors = Counter(map(answer_author, responses))
    return {
        "actor/tandem_senior_token_frac": fmean(
            [by_senior for each in of_team for by_senior in each.sampled_mask] or [0]
        ),
        "tandem/handoffs_per_rollout": fmean(response.handoffs for response in of_team),
        "tandem/mixed_group_frac": fmean(is_mixed(group) for episode in episodes for group in episode.groups.values()),
        **{
            f"tandem/answer_by_{who}_frac": authors[who] / len(responses)
            for who in ("senior", "junior", "both", "nobody")
        },
        "tandem/cache_hit_rate": sum(r.cached_tokens for r in responses)
        / max(1, sum(r.context_tokens for r in responses)),
        "tandem/forwarded_per_token": sum(response.forwarded_tokens for response in responses) / tokens,
        **_faults("tandem", responses),
        **_reward_parts("reward_parts", responses, [row for episode in episodes for row in episode.rows]),
        **_by_junior(responses),
        **_in_environment("environment", responses),
    }


def sampling_metrics(episodes: Sequence[Episode], batch_size: int) -> dict[str, float]:
    """Return figures over all that a step sampled, which may be more than it trains on."""
    groups = [group for episode in episodes for group in episode.groups.values()]
    responses = [response for episode in episodes for response in episode.responses]
    grades = _grades(_of_the_learners(episodes))
    return {
        "tandem/sampled_groups": len(groups),
        SAMPLED_TOKENS: sum(len(response.sampled_mask) for response in responses),
        "tandem/empty_batches": next(place for place, each in enumerate(episodes) if each.groups) // batch_size,
        "tandem/sampled_reward": fmean(row.reward for group in groups for row in group),
        "tandem/overlong_prompts": sum(episode.overlong_prompts for episode in episodes),
        "tandem/overlong_teacher_prompts": sum(episode.overlong_teacher_prompts for episode in episodes),
        **_chat_cache(responses),
    } | ({"tandem/sampled_accuracy": fmean(grade.correct for grade in grades)} if grades else {})


def dropping_metrics(trained: Sequence[Episode], sampled: Sequence[Episode]) -> dict[str, int]:
    """Return the numbers of groups that dynamic sampling left out, under verl's names for them."""
    mixed = [is_informative(group) for episode in sampled for group in episode.groups.values()]
    return {
        "training/filter_groups/evicted_samples": mixed.count(False),
        "training/filter_groups/discarded_surplus_samples": sum(mixed) - sum(len(each.groups) for each in trained),
    }


def validation_metrics(
    groups: Sequence[Sequence[Response]],
    core: str = "val-core",
    aux: str = "val-aux",
    evaluation: Evaluation | None = None,
) -> dict[str, float]:
    """Return the true pass@k for each source, and their plain mean.

    verl's best@k resamples with replacement, and is lower.
    """
    samples = len(groups[0])
    right = defaultdict(list)
    for group in (group for group in groups if group[0].grade):
        right[group[0].problem.source].append(sum(grade.correct for grade in _grades(group)))
    metrics: dict[str, float] = {}
    own_score = _own_score(evaluation, groups) if evaluation and right else None
    for k in powers_of_two(samples if own_score is None else 1) if right else ():
        scores = {source: fmean(pass_at_k(samples, c, k) for c in counts) for source, counts in right.items()}
        scores["macro_avg"] = fmean(scores.values()) if own_score is None else own_score
        metrics |= {f"{core}/{source}/acc/pass@{k}": score for source, score in scores.items()}
    responses = [response for group in groups for response in group]
    if right:
        metrics[f"{aux}/reward"] = fmean(grade.reward for grade in _grades(responses))
    if agreements := [each.agreement.correct for each in responses if each.agreement]:
        metrics[f"{aux}/agreement"] = fmean(agreements)
    metrics[f"{aux}/no_answer_frac"] = fmean(each.judged.status in UNANSWERED for each in responses if each.judged)
    if samples > 1 and right and own_score is None:
        most, one = (metrics[f"{core}/macro_avg/acc/pass@{k}"] for k in (max(powers_of_two(samples)), 1))
        metrics[f"{aux}/pass_at_k_gain"] = most - one
    if samples > 1 and (of_maths := [group for group in groups if group[0].problem.task == "math"]):
        metrics[f"{aux}/distinct_answers"] = fmean(map(_distinct_answers, of_maths))
    metrics |= _in_environment(f"{aux}/environment", responses)
    return metrics | _faults(aux, responses) | _reward_parts(f"{aux}/reward_parts", responses)


def _distinct_answers(group: Sequence[Response]) -> int:
    is_right = [bool(each.judged and each.judged.correct) for each in group]
    return distinct_answers([each.answer_text for each in group], is_right)


def _own_score(evaluation: Evaluation, groups: Sequence[Sequence[Response]]) -> float | None:
    if not evaluation.score:
        return None
    with blaming(f"The score of the evaluation {evaluation.name} failed"):
        if not math.isfinite(score := float(evaluation.score(groups))):
            raise ValueError(f"it is {score}")
    return score


def _chat_cache(responses: Sequence[Response]) -> dict[str, float]:
    """Return the cache's hit rate on the tokens that later turns share with the responses that they follow."""
    turns = [
        (each.cached_tokens, len(each.parent.prompt_ids + each.parent.token_ids))
        for each in responses
        if each.parent and (each.role != "verify" or each.parent.tokenizer is each.tokenizer)
    ]
    return {"tandem/chat_cache_hit_rate": sum(map(min, turns)) / sum(known for _, known in turns)} if turns else {}


def _in_environment(prefix: str, responses: Sequence[Response]) -> dict[str, float]:
    if not (played := [each for each in responses if each.interaction]):
        return {}
    figures = interaction_figures([each.interaction for each in played if each.interaction]) | {
        "token_frac": fmean(observed for each in played for observed in each.environment_mask),
        "out_of_turns_frac": fmean(each.finish_reason == "rounds" for each in played),
        "no_call_or_answer_frac": fmean(
            each.finish_reason == "stop" and bool(each.judged and each.judged.status in UNANSWERED) for each in played
        ),
    }
    return {f"{prefix}/{name}": value for name, value in figures.items()}


def _by_junior(responses: Sequence[Response]) -> dict[str, float]:
    metrics = {}
    for junior in sorted({response.junior for response in responses if response.junior}):
        own = [response for response in responses if response.junior == junior]
        metrics[f"tandem/junior_{junior}/rollout_frac"] = len(own) / len(responses)
        if grades := _grades(own):
            metrics[f"tandem/junior_{junior}/reward"] = fmean(grade.reward for grade in grades)
    return metrics


def _grades(responses: Sequence[Response]) -> list[Grade]:
    return [response.grade for response in responses if response.grade]


def _faults(prefix: str, responses: Sequence[Response]) -> dict[str, float]:
    failures = [each.judged.status for each in responses if each.judged and each.judged.failed]
    verdicts = [grade.status for grade in _grades([each for each in responses if each.problem.task == "code"])]
    return {
        f"{prefix}/truncated_frac": fmean(response.finish_reason == "length" for response in responses),
        f"{prefix}/grader_timeouts": failures.count("timeout"),
        f"{prefix}/grader_errors": failures.count("error"),
    } | {f"{prefix}/programs/{kind}_frac": verdicts.count(kind) / len(verdicts) for kind in FAILURES if verdicts}


def _reward_parts(prefix: str, responses: Sequence[Response], rows: Sequence[Row] = ()) -> dict[str, float]:
    """Return the mean of each numeric part of the reward, over the responses that have it."""
    values = defaultdict(list)
    for parts in [*(grade.all_parts for grade in _grades(responses)), *(row.parts for row in rows)]:
        for name, value in parts.items():
            if isinstance(value, float):
                values[name].append(value)
    return {f"{prefix}/{name}": fmean(found) for name, found in values.items()}
