import random

import pytest

from tandem_rlvr.engines.turns import Bookmarks, StepPlan, in_passes


class Coin:
    with_senior = True

    def advance(self, token_id):
        self.with_senior = token_id == 1


def planned(bookmarks, start, end):
    """The positions that each body is to read."""
    plan = StepPlan()
    plan.add("a", bookmarks, start, end)
    return {body: span[1:] for body, spans in enumerate(plan.spans) for span in spans}


@pytest.mark.parametrize("seed", range(50))
def test_each_body_reads_each_position_once_and_nothing_unread_counts_as_cached(seed):
    rng, baton = random.Random(seed), Coin()
    prompt = rng.randint(1, 20)
    bookmarks, start = Bookmarks(baton, prompt), rng.randint(0, 30)
    held = [list(range(start)), list(range(start))]
    for _ in range(40):
        end = start + rng.choice([1, 1, 7])
        bookmarks.follow([rng.randint(0, 1)])
        promised, readings = bookmarks.read_by_both(end), planned(bookmarks, start, end)
        for body, span in readings.items():
            held[body] += range(*span)
        assert all(each == list(range(len(each))) for each in held)
        assert len(held[0 if baton.with_senior else 1]) == end
        assert min(end, prompt) <= promised <= min(map(len, held))
        assert len(readings) == 1 or start < prompt
        start = end


def test_a_solo_request_is_read_by_the_senior_alone():
    bookmarks = Bookmarks(None, shared=0)
    assert [planned(bookmarks, 0, 9), planned(bookmarks, 9, 10)] == [{0: (0, 9)}, {0: (9, 10)}]


def test_passes_keep_their_order_and_their_budget():
    passes = list(in_passes([("a", 3, 5), ("b", 0, 9), ("c", 7, 8)], most_tokens=4))
    assert passes == [[("a", 3, 5), ("b", 0, 2)], [("b", 2, 6)], [("b", 6, 9), ("c", 7, 8)]]
    assert list(in_passes([("a", 0, 4), ("b", 0, 4)], most_tokens=4)) == [[("a", 0, 4)], [("b", 0, 4)]]
