"""A page of the nearest rows, for which only a few vectors are fetched.

A row's signs give a bound: the least distance that it is likely to have. Its **key** is its
distance, or that bound in the rare case that the bound is greater. Pages are slices of the order by
keys. A key depends only on the row and the query, so every process and every page agrees on that
order. And no row whose bound is past a page's last key can be on it, so its vector stays in Redis.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from ...engine.arrays import NO_ROWS, Array, joined, narrowed
from ...engine.matching import FEW, Collector, Matches
from ...engine.scores import Hit, Order, Score, SortKey, sort
from ...engine.segments import LargeSegment, Segment
from ...storage.steps import Steps, gather
from .signs import Limbs

MAX_EXACT = 200  # Up to this many matches are all compared exactly.
SAMPLE = 4000  # The bounds that are looked at to choose the first candidates.
CANDIDATES = 500  # At least this many rows get a close bound before any vector is fetched.
_KEY = Score()  # Stands for the key in an order.


class BoundedScore(Score):
    """A score whose lower bound can be computed from the rows' signs, without their vectors."""

    def limbs(self, segment: Segment, rows: Array) -> Steps[tuple[Limbs, Array]]:
        raise NotImplementedError

    def rough_bounds(self, limbs: Limbs, places: Array) -> Array:
        raise NotImplementedError

    def close_bounds(self, limbs: Limbs, places: Array) -> Array:
        raise NotImplementedError


class _Part:
    """The matches of one segment. A variable named ``at`` holds offsets into ``rows``."""

    def __init__(self, score: BoundedScore, segment: Segment, rows: Array) -> None:
        self.score, self.segment, self.rows = score, segment, rows
        self.level = -inf  # The rows whose rough bound is up to this have become candidates.
        self.waiting, self.bounds = NO_ROWS, np.empty(0)  # Candidates that have not been compared.
        self.compared, self.distances, self.keys = NO_ROWS, np.empty(0), np.empty(0)

    def start(self) -> Steps[None]:
        self.limbs, self.places = yield from self.score.limbs(self.segment, self.rows)
        self.rough: Array = self.score.rough_bounds(self.limbs, self.places)

    def admit(self, level: float) -> None:
        if level > self.level:
            at = (self.rough <= level).nonzero()[0]
            at = narrowed(at, self.rough.take(at) > self.level)
            close = self.score.close_bounds(self.limbs, self.places.take(at))
            self.bounds = joined([self.bounds, np.maximum(close, self.rough.take(at))])
            self.waiting, self.level = joined([self.waiting, at]), level

    def admit_all_unbounded(self) -> None:
        self.waiting, self.bounds = np.arange(len(self.rows)), np.full(len(self.rows), -inf)

    def compare(self, level: float) -> Steps[None]:
        """Fetch the vectors of the candidates whose bound is up to a level."""
        if len(chosen := (is_due := self.bounds <= level).nonzero()[0]):
            chosen = chosen.take(self.waiting.take(chosen).argsort())
            at, bounds = self.waiting.take(chosen), self.bounds.take(chosen)
            distances = yield from self.score.keys(self.segment, self.rows.take(at), ())
            self.compared = joined([self.compared, at])
            self.distances = joined([self.distances, distances])
            self.keys = joined([self.keys, np.maximum(distances, bounds)])
            self.waiting, self.bounds = self.waiting[~is_due], self.bounds[~is_due]


class NearestPage(Collector[_Part, list[Hit]]):
    records = FEW

    def __init__(
        self,
        score: BoundedScore,
        order: Order,
        scores: Sequence[Score],
        start: int,
        end: int | None,
    ) -> None:
        self.score, self.order, self.scores = score, order, scores
        self.start, self.end = start, end

    def prepare(self, segment: LargeSegment) -> None:
        """The later keys only break ties, for which the records will do."""

    def collect(self, segment: Segment, matches: Matches) -> Steps[_Part]:
        yield from ()
        return _Part(self.score, segment, joined(list(matches.numbers())))

    def merge(self, segment_results: Sequence[_Part]) -> Steps[list[Hit]]:
        total = sum(len(part.rows) for part in segment_results)
        if total <= self.start:
            return []
        count = min(self.end or total, total)
        if total <= MAX_EXACT:
            for part in segment_results:
                part.admit_all_unbounded()
            yield from gather([part.compare(inf) for part in segment_results])
        else:
            yield from _compare_enough(segment_results, count, total)
        last = _nth([part.keys for part in segment_results], count)
        hits = yield from gather([self._hits(part, last) for part in segment_results])
        found = [hit for own in hits for hit in own]
        found = sort(found, [SortKey(_KEY), *self.order[1:]], [*self.scores, _KEY])
        return [hit[:-1] for hit in found[self.start : self.end]]

    def _hits(self, part: _Part, last: float) -> Steps[list[Hit]]:
        if not len(chosen := (part.keys <= last).nonzero()[0]):
            return []
        chosen = chosen.take(part.compared.take(chosen).argsort())
        segment, rows, columns = part.segment, part.rows.take(part.compared.take(chosen)), []
        for score in self.scores:
            if score is self.score:
                columns.append(part.distances.take(chosen).tolist())
            else:
                columns.append(
                    (yield from score.keys(segment, rows, self.statistics[score])).tolist()
                )
        assert segment.snapshot
        records = yield from segment.snapshot.records(segment.row_numbers(rows))
        hits = zip(records, *columns, part.keys.take(chosen).tolist(), strict=True)
        return [hit for hit in hits if hit[0]]


def _compare_enough(parts: Sequence[_Part], count: int, total: int) -> Steps[None]:
    """Compare the likeliest rows, and then any whose bound is within the first ``count`` keys."""
    yield from gather([part.start() for part in parts])
    batch, step = 4 * count + 30, max(1, total // SAMPLE)
    level = _nth([part.rough[::step] for part in parts], max(CANDIDATES, 4 * batch) // step + 1)
    last = inf
    while True:
        for part in parts:
            part.admit(level)
        due = min(last, _nth([part.bounds for part in parts], batch))
        if level >= last and not any((part.bounds <= due).any() for part in parts):
            return
        yield from gather([part.compare(due) for part in parts])
        level = last = _nth([part.keys for part in parts], count)
        batch *= 4


def _nth(arrays: Sequence[Array], count: int) -> float:
    """Return the greatest of the least ``count`` values, or infinity if there are fewer."""
    values = joined(arrays)
    return float(np.partition(values, count - 1)[count - 1]) if len(values) >= count else inf
