"""The rows that a QuerySet asks for, in the terms of the indexes."""

from typing import NamedTuple

from ..schema.binding import Schema
from ..schema.filters import Node, Score, SortKey


class Spec(NamedTuple):
    schema: Schema
    filters: tuple[Node, ...] = ()  # All must hold.
    order: tuple[SortKey, ...] | None = None  # None leaves it to the lookups and Meta.ordering.
    reverse: bool = False
    start: int = 0
    stop: int | None = None
    scores: tuple[Score, ...] = ()
    deferred: bool = False  # Some filter has a Late node.

    @property
    def sliced(self) -> bool:
        return self.start > 0 or self.stop is not None

    def slice(self, start: int, stop: int | None) -> "Spec":
        """Narrow the current slice."""
        stop = self.stop if stop is None else self.start + stop
        start += self.start
        if stop is not None:
            stop = stop if self.stop is None else min(stop, self.stop)
            start = min(start, stop)
        return Spec(*self[:4], start, stop, *self[6:])
