"""The rank of a search, for many rows at once. Search.scorer() does the same for one record."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...search.cells import Has
from ...search.ranking import Search, Weight, Weights, earned
from ...storage.steps import Steps
from . import phrases
from .arrays import Array, places, where
from .postings import Listing
from .snapshot import Snapshot

MANY = 2000  # With more postings, it is quicker to score each pair of a count and a length.


def want_statistics(search: Search, snapshot: Snapshot) -> None:
    for name in search.totals:
        snapshot.want(partial(snapshot.known.__setitem__, name), "field", name)
    for parts in search.words:
        for _, test, _ in parts:
            for wanted in test.pattern:
                snapshot.want_postings(test.postings, wanted)


def statistics(search: Search, snapshots: Sequence[Snapshot]) -> list[int]:
    """Add up what want_statistics() asked for, so that partitions rank as a single one would."""
    found = [
        [
            snapshot.rows,
            *[int(snapshot.known[name]) for name in search.totals],
            *[snapshot.known[each].count for each in search.counted],
        ]
        for snapshot in snapshots
    ]
    return found[0] if len(found) == 1 else [sum(each) for each in zip(*found, strict=True)]


def listings_of(test: Has, snapshot: Snapshot) -> list[Listing]:
    return [snapshot.known[test.postings, wanted] for wanted in test.pattern]


def having(snapshot: Snapshot, rows: Array, lists: Sequence[Array], wanted: bool = True) -> Array:
    """Return the rows that are in all of some lists, or in none."""
    for numbers in lists if len(rows) else ():
        rows = where(rows, places(snapshot.within(numbers), rows, snapshot.size)[1] == wanted)
    return rows


def recheck(search: Search, snapshot: Snapshot, rows: Array) -> Steps[None]:
    """Read the records of the rows whose postings do not tell their score."""
    for parts in search.words:
        closer: dict[int, list[Listing]] = {}  # A row that one of these has needs no other reading.
        for field, test, _ in parts:
            first, *more = listings = listings_of(test, snapshot)
            if not more:
                closer.setdefault(field, []).append(first)
                if first.count and len(first.saturated):
                    yield from snapshot.recheck(having(snapshot, rows, [first.saturated]))
            elif all(each.count for each in listings):
                some = having(snapshot, rows, [each.rows for each in dict.fromkeys(listings)])
                some = having(snapshot, some, [each.rows for each in closer.get(field, ())], False)
                snapshot.known[test] = yield from phrases.find(snapshot, test, some)


def scores(
    search: Search, weights: Weights, snapshot: Snapshot, rows: Array
) -> tuple[Array, Array]:
    """Return each row's BM25, and what it gets for the closeness of its readings."""
    sheet = _Sheet(snapshot, rows)
    total, tiers = sheet.blank(), sheet.blank()
    for fields in weights:
        closest = sheet.blank() if search.is_loose else tiers
        for readings in fields:
            found = [(one, *hits) for one in readings if (hits := sheet.earnings(one))]
            if len(found) == 1:
                _, at, points = found[0]
                if type(at) is not slice:
                    np.add.at(total, at, points)
                elif len(weights) == len(fields) == 1 and not search.is_loose:
                    return points, tiers[:-1]  # These are all the rows, and nothing is to be added.
                else:
                    total[at] += points
            elif found:
                own = sheet.blank()
                for _, at, points in reversed(found):  # So that the first reading stands.
                    own[at] = points
                total += own
            for one, at, _ in found if search.is_loose else ():
                closest[at] = np.maximum(closest[at], one.tier)
        if search.is_loose:
            tiers += closest
    return total[:-1], tiers[:-1]


class _Sheet:
    """Arrays with a place for each of some rows, and a last one for what any other row earns."""

    def __init__(self, snapshot: Snapshot, rows: Array) -> None:
        self.snapshot, self.rows = snapshot, rows

    def blank(self) -> Array:
        return np.zeros(len(self.rows) + 1)

    @cached_property
    def _slots(self) -> Array:
        slots = np.full(self.snapshot.latest_size, len(self.rows), np.int32)
        slots[self.rows] = np.arange(len(self.rows), dtype=np.int32)
        return slots

    def earnings(self, one: Weight) -> tuple[Any, Array] | None:
        """Return the places of the rows that have a reading, and what each earns by it."""
        listing, *more = listings_of(one.test, self.snapshot)
        phrase = self.snapshot.known.get(one.test) if more else None
        if not (phrase and phrase.cells if more else listing.count):
            return None
        numbers, counts, lengths = (phrase or listing).by_row
        rows = self.rows
        if rows is numbers:
            at: Any = slice(len(rows))
        elif len(rows) < len(numbers) // 8 + self.snapshot.size // 256:
            own, there = places(numbers, rows, self.snapshot.latest_size)
            own = own.take(at := there.nonzero()[0])
            return at, _earned(one, counts.take(own), lengths.take(own))
        else:
            at = self._slots.take(numbers).astype(np.intp)
        if not more and listing.count > MANY and listing.is_simple and (pairs := listing.pairs):
            return at, _earned(one, pairs.counts, pairs.lengths).take(pairs.of_postings)
        return at, _earned(one, counts, lengths)


def _earned(one: Weight, counts: Array, lengths: Array) -> Array:
    return earned(one.top, counts.astype(float), lengths.astype(float), one.average)  # type: ignore[no-any-return]
