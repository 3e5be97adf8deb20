"""STV without answers, which is not in its paper. The generator's majority takes their place.

    label       the commonest answer among `recipe.votes` solutions, if two or more give it
    reference   the first of those solutions that gives the label
    verdict     whether an attempt gives the label

No problem is left out for being easy, since only answers could tell. The rest is stv.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from tandem_rlvr import BENCHMARK_COLUMN, Built, DataSampler, Helper, Problem, Sample, TandemError, Trained, Vote, grade
from tandem_rlvr.recipes import stv
from tandem_rlvr.recipes.stv import bins

roles = {stv.VERIFIER: Trained(), stv.GENERATOR: Helper()}
episode, token_loss, check, metrics, evaluations = stv.episode, stv.token_loss, stv.check, stv.metrics, stv.evaluations


class Options(stv.TeachingOptions, bins.AttemptOptions):
    votes: int = Field(32, ge=2, description="the solutions that vote on each problem's label")


def defaults(device: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    found = stv.defaults(device, asked) | {"tandem.label_free": True}
    if found.pop("recipe.bin_samples", None):  # Only the miniature has its own bins.
        del found["recipe.hard_below"]
        found["recipe.votes"] = 8
    return found


async def build_rows(problems: Sequence[Problem], held_out: Sequence[Problem], sampler: DataSampler) -> Built:
    """Build STV's rows from votes.

    Only `held_out` may have answers, and one of those without an answer gets a vote too.
    """
    options, unseen = sampler.settings.recipe, bins.without_twins(held_out, problems, sampler)
    validation, test = bins.validation_and_test(_unbinned(unseen), options["test_per_bin"])
    train, unanswered = _unbinned(problems), [each for each in validation if not each.answer]
    voted = [
        _labelled(*pair)
        for pair in await bins.sampled("bins", stv.GENERATOR, train + unanswered, options["votes"], sampler)
    ]
    train = [each for each in voted[: len(train)] if each.answer]
    validation = [each for each in validation + voted[len(problems) :] if each.answer]
    sampler.report("training problems dropped, as no two solutions agree", len(problems) - len(train))
    if not train:
        raise TandemError(
            "On no problem do two solutions agree. Raise recipe.votes, or take a stronger GENERATOR_MODEL."
        )
    attempts = list(await bins.sampled("attempts", stv.GENERATOR, train + validation, options["attempts"], sampler))
    rows = (stv.rows_of(some, sampler) for some in (attempts[: len(train)], attempts[len(train) :]))
    return next(rows), next(rows), [each for each in test if each.answer]


def _unbinned(problems: Sequence[Problem]) -> list[Problem]:
    return [replace(each, columns={**each.columns, BENCHMARK_COLUMN: bins.UNBINNED}) for each in problems]


def _labelled(problem: Problem, solutions: Sequence[Sample]) -> Problem:
    vote = Vote.of_texts(texts := [each.text for each in solutions])
    if vote.label is None or vote.counts[vote.label] < 2:
        return problem
    reference = next((text for text in texts if grade(text, vote.label).correct), None)
    return replace(problem, answer=vote.label if reference else "", reference=reference)
