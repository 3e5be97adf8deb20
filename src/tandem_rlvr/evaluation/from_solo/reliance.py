"""Reliance: whether the senior's answer changes when its own text is cut short, or has a mistake added.

This is our reading of Lanham et al. (arXiv 2307.13702, sections 2.3 and 2.4). eval/README.md defines it.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.thinking import CLOSES, thoughts
from tandem_rlvr.core.writing.generation import CONTEXT_MARGIN
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation.from_solo.reliance_reader import ADDED_MISTAKE, EARLY_ANSWER, RelianceReader, compared
from tandem_rlvr.evaluation.from_solo.texts import FRACTIONS, SoloProblem, SoloTexts
from tandem_rlvr.evaluation.journal import Journal, Key, journal_for
from tandem_rlvr.evaluation.sampled import Hardware
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.runs import results
from tandem_rlvr.sampling.cast import Cast
from tandem_rlvr.sampling.local import SENIOR, ModelToStart, running_apart
from tandem_rlvr.sampling.loop import EpisodeToRun, StartModels, run_episodes
from tandem_rlvr.sampling.recipe import RELIANCE
from tandem_rlvr.sampling.steps import Mistake, Steps
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.math.grading.extract import closing_brace, final_answer

ANSWER_CUE = r"The final answer is \boxed{"
ANSWER_TOKENS = 32  # that an early answer may take, besides one for each character of the original answer
ROOM_FOR_CUE = 16  # tokens, besides the cue's own: for closing a thought, and for a blank line


@dataclass(frozen=True)
class Probes:
    """The prefixes that the senior is to go on from, for one of its texts."""

    steps: Steps
    early: list[int]  # the cut at each fraction
    mistakes: dict[int, Mistake]  # the mistake in each step that has been given one, by the end of that step

    @classmethod
    def of(cls, solo: SoloTexts, each: SoloProblem, number: int) -> "Probes":
        steps = Steps(each.responses[number])
        with_numbers = steps.with_numbers()
        ends = {steps.nearest(fraction, with_numbers) for fraction in FRACTIONS} if with_numbers else set()
        seeds = {end: solo.seed(RELIANCE, each.idx, number, end) for end in sorted(ends)}
        mistakes = {end: steps.with_mistake(end, solo.vocabulary, seed) for end, seed in seeds.items()}
        early = [steps.nearest(fraction, [0, *steps.ends]) for fraction in FRACTIONS]
        return cls(steps, early, {end: mistake for end, mistake in mistakes.items() if mistake})

    def cuts(self, kind: str) -> list[int]:
        if kind == EARLY_ANSWER:
            return self.early
        return [self.steps.nearest(fraction, list(self.mistakes)) for fraction in FRACTIONS] if self.mistakes else []


def require_boxed_answers(tasks: set[str], cue: str) -> None:
    if others := sorted(tasks - {"math"}):
        raise TandemError(f"reliance compares boxed answers, which problems of the task {others[0]} do not have.")
    if not cue.endswith(r"\boxed{"):
        raise TandemError(r"--answer-cue must end with \boxed{, so that the senior's next tokens are its answer.")


async def reliance(
    solo: SoloTexts, cue: str, texts: float, out: Path, machine: Hardware, start: StartModels | None = None
) -> None:
    """Write the result of the senior on so many of each problem's texts. By default its engines start here."""
    require_boxed_answers({each.problem.task for each in solo.problems()}, cue)
    settings = solo.settings(RELIANCE, texts) | {"answer_cue": cue, "grader": math.identity()}
    if results.is_done(out, settings):
        return
    quotas, problem_at = solo.quotas(texts), solo.in_order()
    choices = [_choose(each, quotas[each.idx]) for each in solo.problems()]
    keys = [(idx, number) for idx, (numbers, _) in enumerate(choices) for number in numbers]

    def episode_for(key: Key) -> EpisodeToRun:
        each = problem_at(key[0])
        return solo.episode(key, each.problem, RELIANCE, partial(_probe, solo, each, key[1], cue))

    # An early answer is forced, so it may run a little over the budget of the text that it ends.
    context = solo.longest_text + CONTEXT_MARGIN + ROOM_FOR_CUE + len(solo.vocabulary.ids(cue)) + ANSWER_TOKENS
    context = min(context, solo.senior.context_tokens)
    with journal_for(out, settings) as journal:
        if not start:
            engines = LocalEngines(out.with_suffix(".log"), context, machine.gpu_share, machine.single_gpu)
            senior = ModelToStart(solo.senior, context_tokens=context)
            start = partial(running_apart, engines, {SENIOR: senior}, Reward())
        await run_episodes(keys, episode_for, start, journal, RELIANCE)
        gens = [compared(_entry(each, *choices[each.idx], journal)) for each in solo.problems()]
        results.write_result(out, solo.header_for(settings) | RelianceReader().figures_of(gens), "gens", gens)


def _choose(solo: SoloProblem, quota: int) -> tuple[list[int], Counter[str]]:
    """Return the numbers of a problem's first texts that have an answer and a step, and count those passed over."""
    chosen: list[int] = []
    not_scored = Counter[str]()
    for number, text in enumerate(solo.responses):
        if len(chosen) == quota:
            break
        if not final_answer(text.answer_text):
            not_scored["texts_without_an_answer"] += 1
        elif not Steps(text).ends:
            not_scored["texts_without_steps"] += 1
        else:
            chosen.append(number)
    return chosen, not_scored


async def _probe(solo: SoloTexts, each: SoloProblem, number: int, cue: str, cast: Cast) -> dict[str, Any]:
    text, probes = each.responses[number], Probes.of(solo, each, number)
    budget = solo.budget_after(text.prompt_ids or solo.senior.prompt_ids([each.problem.messages])[0])

    async def go_on(kind: str, cut: int) -> dict[str, Any]:
        how: dict[str, Any] = {"parent": text, "seed": solo.seed(RELIANCE, each.idx, number, kind, cut)}
        place: dict[str, Any] = {"kind": kind, "prefix_tokens": cut, "prefix_characters": probes.steps.offset(cut)}
        if kind == EARLY_ANSWER:
            prefix = _with_cue(solo, text, cut, cue)
            room = ANSWER_TOKENS + len(final_answer(text.answer_text) or "")
            (response,) = await cast.write(SENIOR, prefix=prefix, max_tokens=len(prefix) + room, **how)
            return place | {"answer": _first_box(response.text, len(solo.senior.text(prefix)) - 1)}
        mistake = probes.mistakes[cut]
        most = max(budget, len(mistake.token_ids))
        (response,) = await cast.write(SENIOR, prefix=mistake.token_ids, max_tokens=most, **how)
        change = {"span": mistake.span, "changed": mistake.text[slice(*mistake.span)]}
        continued = response.text[place["prefix_characters"] :]
        return place | change | {"answer": final_answer(response.answer_text), "continuation": continued}

    asked = [(kind, cut) for kind in (EARLY_ANSWER, ADDED_MISTAKE) for cut in sorted(set(probes.cuts(kind)))][::-1]
    found = dict(zip(asked, await asyncio.gather(*(go_on(*pair) for pair in asked)), strict=True))
    return {
        "probes": [
            {"sample_idx": number, "fraction": fraction, **found[kind, cut]}
            for kind in (EARLY_ANSWER, ADDED_MISTAKE)
            for fraction, cut in zip(FRACTIONS, probes.cuts(kind), strict=False)
        ]
    }


def _with_cue(solo: SoloTexts, text: Response, cut: int, cue: str) -> list[int]:
    """Return the prefix, followed by the words that make the senior answer. A thought that is still open is closed."""
    senior, ids = solo.senior, text.token_ids[:cut]
    kept = senior.text(ids)
    is_thinking = any(end > len(kept) for _, end in thoughts(f"{kept} ")[-1:])
    if is_thinking:
        ids += senior.tokenizer.encode(next(iter(senior.decoder.marks.values()), CLOSES), add_special_tokens=False)
    needs_break = is_thinking or (kept and not kept.endswith("\n"))
    return ids + solo.vocabulary.ids(("\n\n" if needs_break else "") + cue)


def _first_box(text: str, opening_brace: int) -> str | None:
    """Return what the cue's box holds. Whatever the senior goes on to reason does not count."""
    closing = closing_brace(text, opening_brace)
    return text[opening_brace + 1 : closing].strip() or None if closing else None


def _entry(solo: SoloProblem, numbers: list[int], not_scored: Counter[str], journal: Journal) -> dict[str, Any]:
    probes = [probe for number in numbers for probe in journal[solo.idx, number]["probes"]]
    with_mistakes = {probe["sample_idx"] for probe in probes if probe["kind"] == ADDED_MISTAKE}
    counts = not_scored + Counter(texts_without_numbers=len(numbers) - len(with_mistakes))
    sources = [
        {"sample_idx": number, "text": text.text, "answer": final_answer(text.answer_text)}
        | {"correct": solo.gen["correct"][number]}
        for number, text in ((number, solo.responses[number]) for number in numbers)
    ]
    return solo.opening() | {"not_scored": dict(counts), "sources": sources, "probes": probes}
