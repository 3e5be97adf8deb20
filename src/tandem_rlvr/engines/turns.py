"""What each body of the paired engine reads in a step. Only the body that writes reads, from where it last left off."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tandem_rlvr.core.writing.schedules import Baton
from tandem_rlvr.core.writing.writers import JUNIOR_BODY, SENIOR_BODY

BODIES = (SENIOR_BODY, JUNIOR_BODY)


class Span(NamedTuple):
    """The positions of one request that pass through a body in one step."""

    request_id: str
    start: int
    end: int


@dataclass
class StepPlan:
    writers: dict[str, int]  # each request's body
    spans: tuple[list[Span], list[Span]]  # for each body. One may rely on the cache that an earlier one writes

    def add(self, request_id: str, bookmarks: "Bookmarks", start: int, end: int) -> None:
        self.writers[request_id] = bookmarks.writer
        for body, (first, last) in bookmarks.advance(start, end).items():
            self.spans[body].append(Span(request_id, first, last))


@dataclass
class Bookmarks:
    """How far each body has read one request. Without a baton, `sole_body` alone reads it."""

    baton: Baton | None
    shared: int  # positions that both read at once: a prompt, so that the rest of its group finds it cached
    read: list[int] | None = None  # by body; None while the request holds no cache
    sole_body: int = SENIOR_BODY

    @property
    def writer(self) -> int:
        if not self.baton:
            return self.sole_body
        return SENIOR_BODY if self.baton.with_senior else JUNIOR_BODY

    def read_by_both(self, end: int) -> int:
        """Return how far both bodies will have read once a step has taken the writer to `end`."""
        return min(end, max(self.shared, self.read[1 - self.writer] if self.read else 0))

    def advance(self, start: int, end: int) -> dict[int, tuple[int, int]]:
        """Return the positions that each body must read when vLLM schedules those from `start` to `end`.

        A new request starts after its cached prefix, which both bodies have read.
        """
        before = self.read or [start, start]
        self.read = [max(before[body], end if body == self.writer else min(end, self.shared)) for body in BODIES]
        return {body: (before[body], self.read[body]) for body in BODIES if self.read[body] > before[body]}


def in_passes(spans: Iterable[Span], most_tokens: int) -> Iterator[list[Span]]:
    """Split the spans into passes of at most `most_tokens`.

    vLLM's budget for a step does not count a body's catching up.
    """
    current: list[Span] = []
    room = most_tokens
    for request_id, start, end in spans:
        while start < end:
            taken = min(room, end - start)
            current.append(Span(request_id, start, start + taken))
            start, room = start + taken, room - taken
            if not room:
                yield current
                current, room = [], most_tokens
    if current:
        yield current
