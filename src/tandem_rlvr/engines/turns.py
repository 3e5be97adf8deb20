"""What each body of the paired engine reads in a step. Only the body that writes reads, from where it last left off.

This code runs for every request at every step, while a GPU waits, so it builds nothing that the step does not need.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tandem_rlvr.core.writing.schedules import Baton
from tandem_rlvr.core.writing.writers import JUNIOR_BODY, SENIOR_BODY

Span = tuple[str, int, int]  # a request's id, and the start and the end of its positions that pass through a body


@dataclass(slots=True)
class Bookmarks:
    """How far each body has read one request. Without a baton, the body `writer` alone reads it."""

    baton: Baton | None
    shared: int  # positions that both read at once: a prompt, so that the rest of its group finds it cached
    writer: int = SENIOR_BODY  # the body that writes the next token
    scoring: dict[str, Any] | None = None  # what a scoring request asks for
    read: list[int] | None = None  # by body; None while the request holds no cache

    def __post_init__(self) -> None:
        self.follow([])

    def follow(self, token_ids: list[int]) -> None:
        """Take note of tokens that were written, after which the other body may be the writer."""
        if baton := self.baton:
            for token_id in token_ids:
                baton.advance(token_id)
            self.writer = SENIOR_BODY if baton.with_senior else JUNIOR_BODY

    def read_by_both(self, end: int) -> int:
        """Return how far both bodies will have read once a step has taken the writer to `end`."""
        return min(end, max(self.shared, self.read[1 - self.writer] if self.read else 0))


@dataclass
class StepPlan:
    """The scheduler's instructions to the worker for one step."""

    writers: dict[str, int] = field(default_factory=dict)  # each request's body
    # For each body. A span may rely on the cache that an earlier one writes.
    spans: tuple[list[Span], list[Span]] = field(default_factory=lambda: ([], []))
    scoring: dict[str, dict[str, Any]] = field(default_factory=dict)  # what each scoring request asks for

    def add(self, request_id: str, bookmarks: Bookmarks, start: int, end: int) -> None:
        """Plan what each body must read when vLLM schedules a request's positions from `start` to `end`."""
        if not (read := bookmarks.read):  # A new request starts after its cached prefix, which both bodies have read.
            read = bookmarks.read = [start, start]
        writer = self.writers[request_id] = bookmarks.writer
        self.spans[writer].append((request_id, read[writer], end))
        read[writer] = end
        if read[other := 1 - writer] < bookmarks.shared:
            self.spans[other].append((request_id, read[other], min(end, bookmarks.shared)))
            read[other] = min(end, bookmarks.shared)
        if bookmarks.scoring:
            self.scoring[request_id] = bookmarks.scoring


def in_passes(spans: list[Span], most_tokens: int) -> Iterator[list[Span]]:
    """Split the spans into passes of at most `most_tokens`.

    vLLM's budget for a step does not count a body's catching up.
    """
    current: list[Span] = []
    room = most_tokens
    for span in spans:
        request_id, start, end = span
        while end - start > room:
            yield [*current, (request_id, start, start + room)] if room else current
            start, current, room = start + room, [], most_tokens
            span = request_id, start, end
        current.append(span)
        room -= end - start
    if current:
        yield current
