"""Pick a page out of the matches by their sort keys, and read the records of that page alone."""

from __future__ import annotations  # Or each call would evaluate inner functions' annotations.

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...indexes.geo import Distance
from ...schema.filters import Score
from ...schema.structures import Cell
from ...search.ranking import Search, Weights
from ...storage.encoding import END, NULL
from ...storage.packing import words_of
from ...storage.steps import Steps, gather
from . import scoring
from .arrays import Array, joined, where
from .hits import Hit, sort
from .masks import degrees_within, error, haversines
from .planner import Plan
from .reader import Reader, Stale
from .selection import Selection, select

SLACK = 8  # So many records more than a page needs cost less than another sort key.
SAMPLE = 2000  # The keys that are looked at to guess where a page ends.
ATTEMPTS = 6
_NUMBER = 2**32 - 1  # A row is its number, and above that its partition's place in the list.


def page(
    reader: Reader, plan: Plan, scores: Sequence[Score], start: int, stop: int | None
) -> Steps[list[Hit]]:
    searches = [score for score in scores if isinstance(score, Search)]
    partitions = reader.partitions if searches else reader.holding(plan)
    by = [key.by.index.cell if type(key.by) is Distance else key.by for key in plan.order]
    cells = [cell for cell in by if isinstance(cell, Cell)] if start or stop else []

    def prepare(selection: Selection) -> None:
        for search in searches:
            scoring.want_statistics(search, selection.snapshot)
            if search.boost and (start or stop):
                selection.masks.want_cell(search.boost.cell)

    for walk in (stop, None):
        wants: Any = "some" if start or stop else "all"
        selections = yield from select(reader, partitions, plan, cells, prepare, walk, wants)
        snapshots = [selection.snapshot for selection in selections]
        weights = {each: each.weights(scoring.statistics(each, snapshots)) for each in searches}
        records, skipped = yield from Pager(plan, selections, weights).records(start, stop)
        if all(each.walked is None or each.sure_of() >= (stop or 0) for each in selections):
            break
    numbers = [_scored(score, weights, records) for score in scores]
    hits = sort(list(zip(records, *numbers, strict=True)), plan.order, scores)
    return hits[start - skipped : None if stop is None else stop - skipped]


def _scored(score: Any, weights: Mapping[Search, Weights], records: list[str]) -> list[float]:
    if score not in weights:
        return score.of(records)  # type: ignore[no-any-return]
    rank_of = score.scorer(weights[score])
    return [rank_of(record.split(END)) for record in records]


class Pager:
    def __init__(
        self, plan: Plan, selections: Sequence[Selection], weights: Mapping[Search, Weights]
    ) -> None:
        self.plan, self.selections, self.weights = plan, selections, weights
        self.skipped: list[Array] = []
        self.chosen: list[Array] = []

    def records(self, start: int, stop: int | None) -> Steps[tuple[list[str], int]]:
        """Return records among which the page is, and how many matches before it they leave out."""
        selections = self.selections
        if all(each.snapshot.complete for each in selections):
            return self._rechecked(), 0
        # The records of so few matches are all read, and then no score comes from postings.
        few = not start and (not stop or sum(len(s.numbers()) for s in selections) <= stop + SLACK)
        for search in (by for by, *_ in self.plan.order if isinstance(by, Search) and not few):
            yield from gather(
                [scoring.recheck(search, s.snapshot, s.numbers()) for s in selections]
            )
        spare = 2 if start else 0
        for _ in range(ATTEMPTS):
            parts = [each.numbers() for each in selections]
            rows = joined([part + (n << 32) if n else part for n, part in enumerate(parts)])
            # The rows that are judged by their records may all come before the page.
            low = start and max(0, start - len(self._rechecked()) - spare)
            self.skipped, self.chosen = [], []
            yield from self._choose(rows, 0, 0, low, len(rows) if stop is None else stop + spare)
            chosen, skipped = np.sort(joined(self.chosen)), joined(self.skipped)
            is_last = len(chosen) + len(skipped) == len(rows)
            reads = [each.snapshot.read(own) for each, own in self._split(chosen, True)]
            found = yield from gather(reads)
            records: list[Any] = [
                record
                for each, own in zip(selections, found, strict=True)
                for number, record in own.items()
                if number not in each.snapshot.records
            ]
            # Rows that have changed meanwhile have left their places, perhaps for others.
            before, rechecked = self._from_arrays(skipped), self._rechecked()
            if (not before or before + len(rechecked) <= start) and (
                is_last or before + len(records) >= (stop or 0)
            ):
                return records + rechecked, before
            spare = 4 * spare + 16
        raise Stale

    def _rechecked(self) -> list[str]:
        return [record for each in self.selections for record, _ in each.records().values()]

    def _from_arrays(self, rows: Array) -> int:
        if not (len(rows) and any(each.snapshot.records for each in self.selections)):
            return len(rows)
        return sum(len(each.snapshot.from_arrays(own)) for each, own in self._split(np.sort(rows)))

    def _split(self, rows: Array, empty_too: bool = False) -> Iterator[tuple[Selection, Array]]:
        """``rows`` must be in the order of their partitions."""
        if len(self.selections) == 1:
            yield self.selections[0], rows
            return
        ends = (rows >> 32).searchsorted(np.arange(1, len(self.selections)))
        for selection, own in zip(self.selections, np.split(rows & _NUMBER, ends), strict=True):
            if len(own) or empty_too:
                yield selection, own

    def _words(self, cell: Cell, depth: int, rows: Array) -> Steps[Array | None]:
        column = self.plan.schema.packed[cell]
        parts = yield from gather(
            [s.masks.words(column, depth, own) for s, own in self._split(rows)]
        )
        return None if any(part is None for part in parts) else joined(parts)  # type: ignore[arg-type]

    def _scores(self, search: Search, rows: Array) -> Steps[Array | None]:
        lifts = None
        if search.boost:
            if (words := (yield from self._words(search.boost.cell, 0, rows))) is None:
                return None
            lifts = search.boost.of_words(words)
        rank_of = partial(scoring.scores, search, self.weights[search])
        points, tiers = zip(
            *[rank_of(s.snapshot, own) for s, own in self._split(rows)], strict=True
        )
        total = joined(points) if lifts is None else joined(points) * lifts
        return total + joined(tiers) if search.is_loose else total

    def _past_shared(self, cell: Cell, depth: int) -> int:
        column, first = self.plan.schema.packed[cell], self.selections[0].snapshot
        while True:
            word = first.shared_word(column.layer(depth))
            if not all(each.masks.is_shared(column, depth, word) for each in self.selections):
                return depth
            depth += 1

    def _choose(self, rows: Array, level: int, depth: int, low: int, high: int) -> Steps[None]:
        """Choose at least the rows that rank from ``low`` to ``high``, and skip those before.

        They all tie on the sort keys before ``level``, and on its layers before ``depth``.
        """
        high = min(high, len(rows))
        if low >= high:
            self.skipped.append(rows)
            return
        if len(rows) <= high - low + SLACK or not self.plan.order:
            self.chosen.append(rows if self.plan.order else rows[:high])
            return
        by, descending, nulls_least = self.plan.order[level]
        if isinstance(by, Distance):
            return (yield from self._by_distance(by, descending, rows, low, high))
        if isinstance(by, Cell):
            depth = self._past_shared(by, depth)
        keys: Any
        if isinstance(by, Search):
            keys = yield from self._scores(by, rows)
        else:
            keys = (yield from self._words(by, depth, rows)) if isinstance(by, Cell) else None
        if keys is None:
            self.chosen.append(rows)
            return
        flip: Callable[[Any], Any] = np.negative if isinstance(by, Search) else np.invert
        shift = 0
        if nulls_least and isinstance(by, Cell) and not depth:  # The greatest word goes round to 0.
            shift = -words_of(self.plan.schema.packed[by].packing.key(NULL))[0] % 2**64
            keys = keys + np.uint64(shift)
        if len(rows) > 2 * SAMPLE:
            near = _leading(keys, high, descending)
            rows, keys = (rows, keys) if near is None else (rows.take(near), keys.take(near))
        keys = flip(keys) if descending else keys
        ordered = np.sort(keys)
        first, last = ordered[low] if low else None, ordered[high - 1]
        inside = keys < last
        if low:
            self.skipped.append(where(rows, keys < first))
            inside &= keys > first
        self.chosen.append(where(rows, inside))
        for key in [last] if first is None or first == last else [first, last]:
            word = flip(key) if descending else key
            word = (int(word) - shift) % 2**64 if shift else word
            ends = not isinstance(by, Cell) or self.plan.schema.packed[by].packing.ends(word, depth)
            ahead, following = (
                int(ordered.searchsorted(key)),
                (level + 1, 0) if ends else (level, depth + 1),
            )
            tied = where(rows, keys == key)
            yield from self._choose(tied, *following, max(0, low - ahead), high - ahead)

    def _by_distance(
        self, distance: Distance, descending: bool, rows: Array, low: int, high: int
    ) -> Steps[None]:
        """These keys are rough, so the records decide among any that may tie."""
        cell, centre = distance.index.cell, distance.centre
        lats, lons = (
            (yield from self._words(cell, 0, rows)),
            (yield from self._words(cell, 1, rows)),
        )
        if lats is None or lons is None:
            self.chosen.append(rows)
            return
        lats, lons = lats.view("<f8"), lons.view("<f8")
        if not descending and (step := len(rows) // max(SAMPLE // 2, high)) > 1:
            sample = np.sort(haversines(centre, lats[::step], lons[::step]))
            near = (abs(lats - centre.lat) <= degrees_within(float(sample[high - 1]))).nonzero()[0]
            rows, lats, lons = rows.take(near), lats.take(near), lons.take(near)
        keys = haversines(centre, lats, lons) * (-1 if descending else 1)
        first, last = np.partition(keys, (low, high - 1))[[low, high - 1]]
        before = keys < first - error(first)
        self.skipped.append(where(rows, before))
        self.chosen.append(where(rows, ~before & (keys <= last + error(last))))


def _leading(keys: Array, count: int, descending: bool) -> Array | None:
    """Return the places of some keys that include the first ``count``, if a sample can tell."""
    step = len(keys) // SAMPLE
    sample = np.sort(keys[::step])
    if (rank := count // step + count // (4 * step) + 8) >= len(sample):
        return None
    near = (keys >= sample[-1 - rank] if descending else keys <= sample[rank]).nonzero()[0]
    return near if len(near) >= count else None
