"""Scores, which give a number to each of some rows, and the order of a query's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Self

from django.db.models import Expression, Field

from ..storage.encoding import END, NULL
from ..storage.steps import Steps
from .arrays import Array
from .filters import Filter, Wrapper
from .layout import Layout
from .reader import Reader
from .segments import LargeSegment, Segment, SmallSegment
from .snapshot import Snapshot
from .structures import Cell

Hit = tuple[Any, ...]  # A record, or as much of it as was wanted, and then its scores.


class Score:
    """A number that a query computes for each row, and sets on its instance as ``name``."""

    name: str
    schema: Any  # The Schema, a class that the engine cannot import.
    filter: Filter  # Matches the rows that have a score.
    cells: Sequence[Cell] = ()  # The cells that keys() reads.
    has_statistics = False
    # If True, collector() may place a row a little later than its score would.
    is_approximate = False
    # If there are any, given() must be called before the score is used.
    premises: Sequence["Premise"] = ()
    recipe: tuple[Any, ...]  # The arguments of Schema.nearest() that made it, for a pickle.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.schema).nearest, (self.schema, *self.recipe)

    def keys(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        """Return each row's score, as a float. It must not depend on the segment."""
        raise NotImplementedError

    def statistics(self, source: Snapshot | SmallSegment) -> Steps[list[int]]:
        """Return counts over all the rows of a source. keys() gets their sums over all sources."""
        yield from ()
        return []

    def want_statistics(self, snapshot: Snapshot) -> None:
        """Request what statistics() will need, so that one call fetches it all."""

    def own_statistics(self, reader: Reader) -> Steps[Sequence[int]] | None:
        """Return steps that compute the summed statistics, if that takes its own query."""
        return None

    def prepare(self, segment: LargeSegment) -> None:
        """Say what keys() and statistics() will use, so that it comes with the first call."""
        segment.want_cells(*self.cells)

    def narrow(
        self, segment: Segment, rows: Array, statistics: Sequence[int], count: int, descending: bool
    ) -> Steps[Array]:
        """Leave out some rows that cannot be among the first ``count``, if that is cheap."""
        yield from ()
        return rows

    def top(
        self, reader: Reader, filters: Sequence[Filter], order: "Order", count: int
    ) -> Steps[list[Hit] | None]:
        """Find a superset of the first ``count`` rows by this score, if there is a shortcut.

        Return them in any order, or None to have keys() called for every match.
        """
        yield from ()
        return None

    def collector(
        self, order: "Order", scores: Sequence["Score"], start: int, stop: int | None
    ) -> Any:
        """Return the Collector of a page that rises by this score, if it ``is_approximate``.

        All pages must be slices of one sequence, which depends on nothing but the matches.
        """
        raise NotImplementedError

    def careful(self) -> Self:
        """Return this score with a margin so wide that its approximation almost never errs."""
        return self

    def may_be_within(self, segment: Segment, rows: Array, most: float) -> Steps[Array]:
        """Leave out some rows whose score is over ``most``, if that is cheap."""
        yield from ()
        return rows

    def given(self, found: Sequence[Mapping[str, float]]) -> "Score":
        """Return the score to use, now that the rows of each premise are known by their ids."""
        raise NotImplementedError

    def over(self, schema: Any) -> "Score":
        """Return this score without the indexes that a generation lacks, if that is possible."""
        return self

    # For a query that SQL runs.

    def sql(self) -> Expression | None:
        """Return the score as a Django expression, or None to have keys() compute it for SQL."""

    def field(self) -> "Field[Any, Any] | None":
        """Return the output field of that expression, if it is not a plain FloatField."""

    def to_sql(self, number: float) -> float:
        """Turn the number that rows are sorted by into the one that SQL works with."""
        return number

    def present(self, number: float) -> object:
        """Convert the number that rows are sorted by to the value of the instance's attribute."""
        return number


class Premise(NamedTuple):
    """Rows that a score depends on, which must be found first.

    They are the first ``rows`` by another score, among those that pass the query's other filters
    and these.
    """

    score: Score
    filters: Sequence[Filter]
    rows: int


@dataclass(slots=True, eq=False)
class OfScore(Wrapper):
    """Wraps the filter of the rows that have a score, so that both can be replaced together."""

    score: Score


class SortKey(NamedTuple):
    by: Cell | Score
    descending: bool = False
    nulls_least: bool = False  # As a rule, NULL is greater than every value.


Order = tuple[SortKey, ...]


def total_order(layout: Layout, order: Order, reverse: bool) -> Order:
    """Break ties by id, in the direction of the last key."""
    keys = []
    for key in order:
        keys.append(key._replace(descending=not key.descending) if reverse else key)
        if key.by is layout.id_cell:
            return tuple(keys)
    return (*keys, SortKey(layout.id_cell, keys[-1].descending if keys else reverse))


def sort(hits: list[Hit], order: Sequence[SortKey], scores: Sequence[Score]) -> list[Hit]:
    """Merge the hits of several segments, or put those of one in order."""
    if len(hits) < 2 or not order:
        return hits
    first, descending, _ = order[0]
    if not isinstance(first, Cell):  # Scores seldom tie, and then no record needs splitting.
        number = itemgetter(1 + scores.index(first))
        if len(set(map(number, hits))) == len(hits):
            return sorted(hits, key=number, reverse=descending)
    cells = 1 + max((by.position for by, *_ in order if isinstance(by, Cell)), default=0)
    keyed = [[*hit[0].split(END, cells)[:cells], *hit[1:], hit] for hit in hits]
    for by, descending, nulls_least in reversed(order):
        position = by.position if isinstance(by, Cell) else cells + scores.index(by)
        keyed.sort(key=itemgetter(position), reverse=descending)
        if nulls_least:
            keyed.sort(key=lambda row: row[position] != NULL, reverse=descending)
    return [row[-1] for row in keyed]
