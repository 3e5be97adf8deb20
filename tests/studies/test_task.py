import random
from statistics import fmean

import pytest

from tandem_rlvr.studies.miniature import task
from tandem_rlvr.tasks.math.grading.grader import grade


def test_no_problem_is_in_two_splits():
    chains = [chain for split in task.SPLITS for chain in task.chains(split)]
    assert len(set(chains)) == len(chains) > 9000


def test_both_notations_are_demonstrated_equally_well():
    def accuracy(shorthand_rate):
        draws, pairs = random.Random(0), zip(task.chains("heldout"), task.problems("heldout"), strict=True)
        texts = [(task.demonstration(chain, shorthand_rate, draws), problem.answer) for chain, problem in pairs]
        assert {task.shorthand_share(text) for text, _ in texts} == {shorthand_rate}
        return fmean(grade(*pair).correct for pair in texts)

    assert accuracy(0) == accuracy(1) == pytest.approx((1 - task.SLIP_RATE) ** 3, abs=0.07)


def test_the_share_of_shorthand_counts_steps_and_not_the_answer():
    assert task.shorthand_share(" +3 r\n\n 17 -1 = 16\n\n +2 s\n\n \\boxed{18}") == pytest.approx(2 / 3)


@pytest.mark.stack
def test_every_word_is_one_token_at_which_the_word_schedule_draws():
    from tandem_rlvr.core.writing.vocabulary import Vocabulary
    from tandem_rlvr.studies.miniature.pretraining import word_tokenizer

    tokenizer, text = word_tokenizer(), task.demonstration((7, 4, -2, 5), 0.5, random.Random(1))
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert sum(token in Vocabulary(tokenizer).word_starts for token in ids) == len(text.split())
