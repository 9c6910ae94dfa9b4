"""The rank of a search, for many rows at once. Search.scorer() does the same for one record."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...indexes.search import Part, Search, Weights, earned
from ...storage.steps import Steps
from .arrays import Array, firsts, joined, places, where
from .postings import Listing
from .snapshot import Snapshot

MANY = 2000  # With more rows, it is quicker to score each pair of a count and a length.


def want_statistics(search: Search, snapshot: Snapshot) -> None:
    for field in search.fields:
        snapshot.want(partial(snapshot.known.__setitem__, field.total), "field", field.total)
    for part in search.parts:
        structure, spans = search.terms_of(part)
        for span in spans:
            snapshot.want_postings(structure, span)


def statistics(search: Search, snapshots: Sequence[Snapshot]) -> list[int]:
    """Add up what want_statistics() asked for, so that partitions rank as a single one would."""
    found = [
        [
            snapshot.rows,
            *(int(snapshot.known[field.total]) for field in search.fields),
            *(each.count for part in search.parts for each in _listings(search, snapshot, part)),
        ]
        for snapshot in snapshots
    ]
    return found[0] if len(found) == 1 else [sum(each) for each in zip(*found, strict=True)]


def settle(search: Search, snapshot: Snapshot, rows: Array) -> Steps[None]:
    """Leave to their records the rows whose postings do not tell their score."""
    for part in search.parts:
        listings = _listings(search, snapshot, part)
        if part.kind != "any" and len(listings) > 1:  # Postings do not say where a word stands.
            doubtful = [[listing.rows for listing in listings]]
        else:
            doubtful = [[each.saturated] for each in listings]
        for lists in doubtful:
            some = rows
            for numbers in lists:
                numbers = snapshot.within(numbers)
                some = (
                    where(some, places(numbers, some, snapshot.size)[1])
                    if len(numbers)
                    else numbers
                )
            yield from snapshot.settle(some)


def _listings(search: Search, snapshot: Snapshot, part: Part) -> list[Listing]:
    structure, spans = search.terms_of(part)
    return [snapshot.known[structure, span] for span in spans]


def scores(search: Search, weights: Weights, snapshot: Snapshot, rows: Array) -> Array:
    points: list[Any] = []
    exact: dict[int, Any] = {}
    for number, part, top in weights.tops:
        listings = _listings(search, snapshot, part)
        if (part.kind == "any" or len(listings) == 1) and any(each.count for each in listings):
            earn = partial(earned, top, average=weights.averages[part.field])
            points.append(_points(listings, earn, rows, snapshot.latest_size))
            if weights.bonus and part.kind != "any":
                exact[number] = exact.get(number, False) | (points[-1] > 0)
    if exact:
        points.append(sum(exact.values()) * weights.bonus)
    return reduce(np.add, points) if points else np.zeros(len(rows))


def _points(listings: Sequence[Listing], earn: Any, rows: Array, size: int) -> Array:
    numbers, counts, lengths = _by_row(listings)
    if rows is not numbers:
        at, there = places(numbers, rows, size)
        counts, lengths = counts.take(at) * there, lengths.take(at)
    elif len(rows) > MANY and (shapes := listings[0].shapes):
        return earn(shapes.counts, shapes.lengths).take(shapes.of_postings)  # type: ignore[no-any-return]
    return earn(counts.astype(float), lengths.astype(float))  # type: ignore[no-any-return]


def _by_row(listings: Sequence[Listing]) -> tuple[Array, Array, Array]:
    """Return the rows in order, how often each has any of the words, and its length."""
    numbers = joined([each.numbers for each in listings])
    counts = joined([each.counts for each in listings])
    lengths = joined([each.lengths for each in listings])
    if len(listings) == 1 and listings[0].is_simple:
        return numbers, counts, lengths
    order = numbers.argsort(kind="stable")
    starts = firsts(numbers.take(order)).nonzero()[0]
    summed, first = np.add.reduceat(counts.take(order), starts, dtype=np.intp), order.take(starts)
    return numbers.take(first), summed, lengths.take(first)
