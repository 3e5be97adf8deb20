"""The miniature's problems, and the shorthand of tandem's small study."""

import random
from statistics import fmean

import pytest

from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.recipes.miniature import shorthand, task
from tandem_rlvr.tasks.math.grading.grader import grade


def test_no_problem_is_in_two_splits_and_no_held_out_one_is_taught():
    chains = [chain for split in task.SPLITS for chain in task.chains(split)]
    assert len(set(chains)) == len(chains) > 4000
    assert set(task.taught_chains()).isdisjoint(task.chains("heldout") + task.chains("validation"))


def test_each_notation_is_demonstrated_as_well_as_its_rate_of_skips_says():
    def accuracy(shorthand_rate):
        draws, pairs = random.Random(0), zip(task.chains("heldout"), task.problems("heldout"), strict=True)
        texts = [(shorthand.demonstration(chain, shorthand_rate, draws), problem.answer) for chain, problem in pairs]
        assert {shorthand.share_in_shorthand(text) for text, _ in texts} == {shorthand_rate}
        return fmean(grade(*pair).correct for pair in texts)

    expected = [(1 - rate) ** task.STEPS for rate in (shorthand.PLAIN_SKIP_RATE, shorthand.SHORTHAND_SKIP_RATE)]
    assert [accuracy(0), accuracy(1)] == pytest.approx(expected, abs=0.07)


def test_the_share_of_shorthand_counts_steps_and_not_the_answer():
    assert shorthand.share_in_shorthand(" +3 r\n\n 17 -1 = 16\n\n +2 s\n\n \\boxed{18}") == pytest.approx(2 / 3)


def test_every_word_is_one_token_at_which_the_word_schedule_draws():
    tokenizer, text = shorthand.tokenizer(), shorthand.demonstration((7, 4, -2, 5, 1), 0.5, random.Random(1))
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert sum(token in Vocabulary(tokenizer).word_starts for token in ids) == len(text.split())
