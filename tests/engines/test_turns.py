import random

import pytest

from tandem_rlvr.engines.turns import Bookmarks, Span, in_passes


class Coin:
    with_senior = True


@pytest.mark.parametrize("seed", range(50))
def test_each_body_reads_each_position_once_and_nothing_unread_counts_as_cached(seed):
    rng, baton = random.Random(seed), Coin()
    prompt = rng.randint(1, 20)
    bookmarks, start = Bookmarks(baton, prompt), rng.randint(0, 30)
    held = [list(range(start)), list(range(start))]
    for _ in range(40):
        end, baton.with_senior = start + rng.choice([1, 1, 7]), rng.random() < 0.5
        promised, readings = bookmarks.read_by_both(end), bookmarks.advance(start, end)
        for body, span in readings.items():
            held[body] += range(*span)
        assert all(each == list(range(len(each))) for each in held)
        assert len(held[bookmarks.writer]) == end
        assert min(end, prompt) <= promised <= min(map(len, held))
        assert len(readings) == 1 or start < prompt
        start = end


def test_a_solo_request_is_read_by_the_senior_alone():
    bookmarks = Bookmarks(None, shared=0)
    assert [bookmarks.advance(0, 9), bookmarks.advance(9, 10)] == [{0: (0, 9)}, {0: (9, 10)}]


def test_passes_keep_their_order_and_their_budget():
    passes = list(in_passes([Span("a", 3, 5), Span("b", 0, 9), Span("c", 7, 8)], most_tokens=4))
    assert passes == [[("a", 3, 5), ("b", 0, 2)], [("b", 2, 6)], [("b", 6, 9), ("c", 7, 8)]]
