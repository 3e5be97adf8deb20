"""Takeover: the junior finishes the senior's right texts alone, from cuts at each tenth of them.

This is our reading of transfer utility (Roytburg et al., arXiv 2603.20508). eval/README.md defines it.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.responses import Response
from tandem_rlvr.evaluation.counts import Entry
from tandem_rlvr.evaluation.from_solo.junior_alone import JuniorAlone
from tandem_rlvr.evaluation.from_solo.takeover_reader import TakeoverReader, graded_again
from tandem_rlvr.evaluation.from_solo.texts import FRACTIONS, SoloProblem, SoloTexts, verdicts_hash
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.partners.pairing import Pairing
from tandem_rlvr.evaluation.sampled import Hardware
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs import results
from tandem_rlvr.sampling.cast import Cast
from tandem_rlvr.sampling.loop import EpisodeToRun, StartModels, run_episodes
from tandem_rlvr.sampling.recipe import TAKEOVER
from tandem_rlvr.sampling.steps import Steps
from tandem_rlvr.tasks.math.grading.extract import final_answer
from tandem_rlvr.tasks.text import gives_away

ALONE = -1  # in a journal's key, in place of a text's number: the junior's own response to the problem
# One text's ten cuts have the junior write 5.5 responses' worth of tokens, which is less than six samples of handoff.
SAMPLES_PER_TEXT = 6


@dataclass(frozen=True)
class Choice:
    """What takeover does with one problem."""

    takes_part: bool
    cuts: dict[int, list[int]]  # for the number of each chosen text, its cut at each fraction
    not_scored: Counter[str]


async def takeover(
    solo: SoloTexts,
    pairing: Pairing,
    reward: Reward,
    texts: float,
    out: Path,
    machine: Hardware,
    start: StartModels | None = None,
) -> None:
    """Write the result of one junior on so many of each problem's right texts. By default its engines start here."""
    grader = reward.identity({each.problem.task for each in solo.problems()})
    settings = solo.settings(TAKEOVER, texts, pairing.junior) | {"verdicts_sha256": verdicts_hash(solo.file)}
    settings |= {"grader": grader, "crosses": "text" if pairing.engine == "text" else "token ids"}
    if changed := results.differences(solo.header["settings"]["grader"], grader):
        raise TandemError(
            f"{solo.file} was judged otherwise than its cuts would be: {'; '.join(changed)}. Set VAL_REWARD and TASK "
            "as they were, or run: tandem eval regrade"
        )
    if results.is_done(out, settings):
        return
    print(printable(f"takeover: junior {pairing.junior.name}, from {settings['crosses']}"), flush=True)
    quotas, junior, problem_at = solo.quotas(texts), JuniorAlone(solo, pairing), solo.in_order()
    choices = [await _choose(each, quotas[each.idx], reward) for each in solo.problems()]
    keys = [(idx, text) for idx, each in enumerate(choices) if each.takes_part for text in (ALONE, *each.cuts)]

    async def play(key: Key, text: Response, cast: Cast) -> dict[str, Any]:
        # The longest prefix goes first, so that the others find theirs in the cache. Equal cuts share one response.
        cuts = [0] if key[1] == ALONE else sorted(set(choices[key[0]].cuts[key[1]]) - {0}, reverse=True)
        responses = await asyncio.gather(
            *(junior.finish(cast, text, cut, solo.seed(TAKEOVER, *key, cut)) for cut in cuts)
        )
        await cast.grade(responses)
        return {"finished": list(map(_record, responses))}

    def episode_for(key: Key) -> EpisodeToRun:
        each = problem_at(key[0])
        return solo.episode(key, each.problem, TAKEOVER, partial(play, key, each.responses[max(0, key[1])]))

    with journal_for(out, settings) as journal:
        await _regrade_saved(solo, keys, journal, reward)
        start = start or partial(junior.running, reward, out.with_suffix(".log"), machine)
        await run_episodes(keys, episode_for, start, journal, TAKEOVER)

        def gens() -> Iterator[dict[str, Any]]:
            return (_entry(each, choices[each.idx], journal) for each in solo.problems())

        header = solo.header_for(settings, pairing.junior) | TakeoverReader().figures_of(gens)
        header["provenance"]["tokens"] = _tokens(
            [each for key in keys for each in map(_sizes, journal[key]["finished"])]
        )
        results.write_result(out, header, "gens", gens())


async def _choose(solo: SoloProblem, quota: int, reward: Reward) -> Choice:
    """Choose a problem's first right texts that can be cut, and their cuts."""
    choice = Choice(quota > 0, {}, Counter())
    right = [number for number, is_right in enumerate(solo.gen["correct"]) if is_right]
    choice.not_scored["unsolved_problems"] += bool(quota and not right)
    for number in right:
        if len(choice.cuts) == quota:
            break
        if cuts := await cuts_of(solo.responses[number], reward):
            choice.cuts[number] = cuts
        else:
            choice.not_scored["texts_without_steps"] += 1
    return choice


async def cuts_of(text: Response, reward: Reward) -> list[int]:
    """Return the text's cut at each fraction, or nothing if it has no step before its answer.

    A judge of the user's own may find the answer anywhere, so it must also reject the longest prefix.
    """
    steps = Steps(text)
    ends = list(steps.ends)
    while ends:
        cuts = [steps.nearest(fraction, [0, *ends]) for fraction in FRACTIONS]
        if not cuts[-1]:
            break
        if not (await reward(steps.prefix(cuts[-1]))).correct:
            return cuts
        ends = [end for end in ends if end < cuts[-1]]
    return []


def _record(response: Response) -> dict[str, Any]:
    assert response.grade
    kept = {name: getattr(response, name) for name in ("token_ids", "text", "finish_reason", "cached_tokens")}
    sizes = {"prefix_tokens": response.prefix_length, "context_tokens": response.context_tokens}
    kept |= {"interaction": response.interaction.record()} if response.interaction else {}
    return sizes | kept | {"correct": response.grade.correct, "status": response.grade.status}


def _sizes(record: Entry) -> tuple[int, int, int]:
    return record["context_tokens"], record["cached_tokens"], len(record["token_ids"]) - record["prefix_tokens"]


def _tokens(sizes: list[tuple[int, int, int]]) -> dict[str, int]:
    """Return how many tokens the junior was given, how many of those its cache held, and how many it wrote."""
    return dict(zip(("given", "cached", "written"), map(sum, zip(*sizes, strict=True)), strict=True))


async def _regrade_saved(solo: SoloTexts, keys: list[Key], journal: Journal, reward: Reward) -> None:
    """Grade again the saved responses that another rule has graded, or on which the grader failed."""
    problem_at = solo.in_order()
    for key in (key for key in keys if key in journal):
        saved = journal[key]["finished"]
        if journal.needs_regrading or any(each["status"] in ("timeout", "error") for each in saved):
            journal[key] = {"finished": [await graded_again(each, problem_at(key[0]).gen, reward) for each in saved]}


def _entry(solo: SoloProblem, choice: Choice, journal: Journal) -> dict[str, Any]:
    def finished(number: int) -> dict[int, dict[str, Any]]:
        records = journal[solo.idx, number]["finished"]
        shown = ("prefix_tokens", "token_ids", "text", "finish_reason", "correct", "status", "interaction")
        return {each["prefix_tokens"]: {name: each[name] for name in shown if name in each} for each in records}

    alone = finished(ALONE)[0] if choice.takes_part else None
    sources, cuts = [], []
    for number, at_fractions in choice.cuts.items():
        text, by_cut = solo.responses[number], {0: alone} | finished(number)
        steps, answer = Steps(text), final_answer(text.answer_text) if solo.problem.task == "math" else None
        sources.append({"sample_idx": number, "text": text.text, "tokens": len(text.token_ids)})
        for fraction, cut in zip(FRACTIONS, at_fractions, strict=True):
            states_answer = gives_away(text.text[: steps.offset(cut)], answer) if answer else None
            place = {"sample_idx": number, "fraction": fraction, "prefix_characters": steps.offset(cut)}
            cuts.append(place | {"states_answer": states_answer, **(by_cut[cut] or {})})
    counts = {"right_in_solo": sum(solo.gen["correct"]), "not_scored": dict(+choice.not_scored)}
    return solo.opening() | counts | {"alone": alone, "sources": sources, "cuts": cuts}
