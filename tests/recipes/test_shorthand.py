"""The miniature's problems, and the shorthand of tandem's small study."""

import random
from statistics import fmean

import pytest

from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.recipes.miniature import shorthand, task


def test_no_problem_is_in_two_splits_and_no_held_out_one_is_taught():
    chains = [chain for split in task.SPLITS for chain in task.chains(split)]
    assert len(set(chains)) == len(chains) > 4000
    assert set(task.taught_chains()).isdisjoint(task.chains("heldout") + task.chains("validation"))


@pytest.mark.parametrize(("notation", "rate"), [(0, shorthand.PLAIN_SKIP_RATE), (1, shorthand.SHORTHAND_SKIP_RATE)])
def test_the_teacher_skips_each_notations_share_of_steps(notation, rate):
    draws, skips = random.Random(0), []
    for chain in task.chains("train"):
        text = shorthand.demonstration(chain, notation, draws)
        first = text.partition(task.BREAK)[0].split()[-1]
        skips.append((shorthand.LETTERS.index(first) if notation else int(first)) == chain[0])
        assert shorthand.share_in_shorthand(text) == notation
    assert fmean(skips) == pytest.approx(rate, abs=0.02)


def test_the_share_of_shorthand_counts_steps_and_not_the_answer():
    assert shorthand.share_in_shorthand(" +3 r\n\n 17 -1 = 16\n\n +2 s\n\n \\boxed{18}") == pytest.approx(2 / 3)


def test_every_word_is_one_token_at_which_the_word_schedule_draws():
    tokenizer, text = shorthand.tokenizer(), shorthand.demonstration((7, 4, -2, 5, 1), 0.5, random.Random(1))
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert sum(token in Vocabulary(tokenizer).word_starts for token in ids) == len(text.split())
