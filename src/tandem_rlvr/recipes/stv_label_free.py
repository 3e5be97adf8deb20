"""STV without answers, which is not in its paper. The generator's majority takes their place.

    label       the commonest answer among `recipe.votes` solutions, if two or more give it
    reference   the first of those solutions that gives the label
    verdict     whether an attempt gives the label

No problem is left out for being easy, since only answers could tell. The rest is stv.py.
"""

from collections.abc import Sequence
from dataclasses import replace

from tandem_rlvr import Helper, Problem, Settings, TandemError, Trained, Vote, Workshop, grade
from tandem_rlvr.core.workshop import BIN, Built, Sample
from tandem_rlvr.recipes import bins, stv

UNUSED = ("recipe.bin_samples", "recipe.hard_below", "recipe.reference_samples")

roles = {"verifier": Trained(), "generator": Helper()}
defaults = {key: value for key, value in stv.defaults.items() if key not in UNUSED}
defaults |= {"tandem.label_free": True, "recipe.votes": 32}
gpu_defaults, miniature_defaults = stv.gpu_defaults, {"data.train_max_samples": 384, "recipe.votes": 8}
episode, token_loss, step_line = stv.episode, stv.token_loss, stv.step_line
diagnose, metrics = stv.diagnose, stv.metrics


async def build_rows(problems: Sequence[Problem], held_out: Sequence[Problem], workshop: Workshop) -> Built:
    """Only `held_out` may have answers. One that has none gets a label too."""
    options, unseen = workshop.settings.recipe, bins.without_twins(held_out, problems, workshop)
    validation, test = bins.validation_and_test(_unbinned(unseen), options["test_per_bin"])
    train, unanswered = _unbinned(problems), [each for each in validation if not each.answer]
    voted = [
        _labelled(*pair)
        for pair in await bins.sampled("bins", "generator", train + unanswered, options["votes"], workshop)
    ]
    train = [each for each in voted[: len(train)] if each.answer]
    validation = [each for each in validation + voted[len(problems) :] if each.answer]
    workshop.report("training problems dropped, as no two solutions agree", len(problems) - len(train))
    if not train:
        raise TandemError(
            "On no problem do two solutions agree. Raise recipe.votes, or take a stronger GENERATOR_MODEL."
        )
    attempts = list(await bins.sampled("attempts", "generator", train + validation, options["attempts"], workshop))
    rows = (stv.rows_of(some, workshop) for some in (attempts[: len(train)], attempts[len(train) :]))
    return next(rows), next(rows), [each for each in test if each.answer]


def _unbinned(problems: Sequence[Problem]) -> list[Problem]:
    return [replace(each, columns={**each.columns, BIN: bins.UNBINNED}) for each in problems]


def _labelled(problem: Problem, solutions: Sequence[Sample]) -> Problem:
    vote = Vote.of_texts(texts := [each.text for each in solutions])
    if vote.label is None or vote.counts[vote.label] < 2:
        return problem
    reference = next((text for text in texts if grade(text, vote.label).correct), None)
    return replace(problem, answer=vote.label if reference else "", reference=reference)


def check(settings: Settings) -> None:
    stv.check(settings)
    bins.check(settings, votes=2)
