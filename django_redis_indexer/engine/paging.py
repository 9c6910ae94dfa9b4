"""A page of a plan's rows: from one range, by a score's shortcut, or by comparing sort keys."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..storage.encoding import NULL
from ..storage.packing import limbs_of
from ..storage.server import Script
from ..storage.steps import Steps, gather
from . import matching
from .arrays import Array, joined, narrowed
from .filters import Predicate
from .matching import Collector, Matches, collect
from .planner import Plan
from .ranges import RankRange
from .reader import Reader
from .scores import Hit, Order, Score, sort
from .segments import LargeSegment, Segment
from .structures import Cell

RECORD = Script(__package__, "record")
MAX_TOP = 500  # A page that ends later than this does not use the top() of a score or a lookup.
SLACK = 8  # Fetching this many extra records costs less than comparing another sort key.
SAMPLE = 2000  # How many keys are sampled to estimate where a page ends.
# Across segments, a row is its number in the low 32 bits, and its segment's offset above them.
_NUMBER = 2**32 - 1

Part = tuple[Segment, Array]


def page(
    reader: Reader,
    plan: Plan,
    scores: Sequence[Score],
    start: int,
    stop: int | None,
    ids_suffice: bool = False,
    in_sequence: bool = False,
) -> Steps[list[Hit]]:
    """Return a page of hits. Each has these scores, followed by any others in the order.

    An approximate score's page is sorted by the exact score. With ``in_sequence`` it keeps the
    approximate order, so that it is the start of any longer page.
    """
    if plan.is_empty or start == stop:
        return []
    order, hits = plan.order, None
    if plan.points == (plan.layout.id_cell,) and not (
        scores or plan.others or len(plan.bounds) > 1
    ):
        ((row_id, _),) = plan.bounds[plan.layout.id_cell]
        if (
            records := (yield from reader.records(RECORD, plan.partitions_to_read(reader), row_id))
        ) is not None:
            return list(zip(records))[start:stop]
    if not scores and (access := plan.one_range()):
        found = yield from RankRange(access, plan).page(reader, start, stop, ids_suffice)
        if found is not None:
            return found
    scores = with_order_scores(scores, order)
    reader.slots += tuple([by.position for by, *_ in order if type(by) is Cell])
    first = order[0].by if order and not order[0].descending else None
    if isinstance(first, Score) and first.is_approximate and (start or stop):
        found = yield from collect(reader, plan, first.collector(order, scores, start, stop))
        return found if in_sequence else sort(found, order, scores)
    top = stop if stop and stop <= MAX_TOP else None
    only = plan.others[0] if len(plan.others) == 1 else None
    if top and order and len(scores) == 1 and order[0].by is scores[0]:
        hits = yield from scores[0].top(reader, plan.filters, order, top)
    elif not (scores or plan.bounds) and type(only) is Predicate and only.top:
        hits = yield from only.top(reader, order, top)
    if hits is not None:
        return sort(hits, order, scores)[start:stop]
    return (yield from collect(reader, plan, Page(plan, scores, start, stop)))


def with_order_scores(scores: Sequence[Score], order: Order) -> list[Score]:
    return [*scores, *[by for by, *_ in order if isinstance(by, Score) and by not in scores]]


class Page(Collector[Part, list[Hit]]):
    """Narrows the matches one sort key and one limb at a time, and then reads their records."""

    def __init__(self, plan: Plan, scores: Sequence[Score], start: int, stop: int | None) -> None:
        self.order, self.scores, self.start, self.stop = plan.order, scores, start, stop
        # The last key is the id. The page's records can usually break those ties, so skip its
        # column.
        keys = plan.order[: max(len(plan.order) - 1, 1)] if start or stop else ()
        self.cells = [by for by, *_ in keys if isinstance(by, Cell)]
        self.records = matching.FEW if stop else 2 * matching.FEW**2

    def prepare(self, segment: LargeSegment) -> None:
        """The later keys only break ties, for which a few records will do."""
        first = self.order[0].by if self.cells else None
        if isinstance(first, Cell):
            segment.want_cells(first)

    def collect(self, segment: Segment, matches: Matches) -> Steps[Part]:
        parts, stop = [], self.stop
        for rows in matches.numbers():
            if stop and self.order and isinstance(first := self.order[0].by, Score):
                rows = yield from first.narrow(
                    segment, rows, self.statistics[first], stop, self.order[0].descending
                )
            if stop and len(matches.pieces) > 1:
                rows, _ = yield from _RankSelector(self, [(segment, rows)]).between(0, stop)
            parts.append(rows)
        return segment, joined(parts)

    def merge(self, segment_results: Sequence[Part]) -> Steps[list[Hit]]:
        selector = _RankSelector(self, segment_results)
        chosen, skipped = yield from selector.between(self.start, self.stop)
        if not len(chosen):
            return []
        scores = []
        for score in self.scores:
            scores.append((yield from selector.scores(score, chosen)).tolist())
        wanted: dict[object, list[int]] = {}  # A partition's segments share their calls.
        for segment, rows in selector.split(chosen):
            wanted.setdefault(segment.snapshot, []).extend(segment.row_numbers(rows))
        found = yield from gather([each.records(own) for each, own in wanted.items()])  # type: ignore[attr-defined]
        records = [record for own in found for record in own]
        hits = [hit for hit in zip(records, *scores, strict=True) if hit[0]]
        stop = None if self.stop is None else self.stop - skipped
        return sort(hits, self.order, self.scores)[self.start - skipped : stop]


class _RankSelector:
    """Selects the rows between two ranks from several segments' matches, without a full sort."""

    def __init__(self, page: Page, parts: Sequence[Part]) -> None:
        self.order, self.statistics = page.order, page.statistics
        self.segments = [segment for segment, _ in parts]
        self.rows = joined([rows + (n << 32) if n else rows for n, (_, rows) in enumerate(parts)])
        self.chosen: list[Array] = []
        self.skipped = 0
        self.known: dict[Score, tuple[Array, Array]] = {}  # Some rows, and their scores.

    def between(self, start: int, stop: int | None) -> Steps[tuple[Array, int]]:
        """Return a superset of the rows of these ranks, and how many earlier rows it leaves out."""
        yield from self._choose(self.rows, 0, 0, start, len(self.rows) if stop is None else stop)
        chosen = joined(self.chosen)
        return np.sort(chosen) if len(self.chosen) > 1 else chosen, self.skipped

    def split(self, rows: Array) -> Iterator[Part]:
        if len(self.segments) == 1:
            yield self.segments[0], rows
            return
        ends = rows.searchsorted(np.arange(len(self.segments) + 1) << 32).tolist()
        for segment, start, stop in zip(self.segments, ends, ends[1:], strict=False):
            if start < stop:
                yield segment, rows[start:stop] & _NUMBER

    def scores(self, score: Score, rows: Array) -> Steps[Array]:
        if known := self.known.get(score):
            at = known[0].searchsorted(rows)
            if at[-1] < len(known[0]) and (known[0].take(at) == rows).all():
                return known[1].take(at)
        statistics = self.statistics[score]
        keys = joined(
            (
                yield from gather(
                    [score.keys(each, own, statistics) for each, own in self.split(rows)]
                )
            )
        )
        self.known.setdefault(score, (rows, keys))
        return keys

    def _limb(self, cell: Cell, depth: int, rows: Array) -> Steps[Array | None]:
        """Return a limb of the rows' keys, unless no segment has it as an array."""
        parts, column = list(self.split(rows)), self.segments[0].layout.packed.get(cell)
        if not (column and any(type(segment) is LargeSegment for segment, _ in parts)):
            return None
        limbs = yield from gather([segment.limb(column, depth, own) for segment, own in parts])
        if all(limb is None for limb in limbs):
            return None
        found = []
        for (segment, own), limb in zip(parts, limbs, strict=True):
            found.append(
                (yield from segment.limb_with_fallback(column, depth, own))
                if limb is None
                else limb
            )
        return joined(found)

    def _ranks(self, cell: Cell, nulls_least: bool, rows: Array) -> Steps[Array]:
        found = yield from gather([each.values(cell, own) for each, own in self.split(rows)])
        values = [value for own in found for value in own]
        ranks = {value: rank for rank, value in enumerate(sorted(set(values)), 1)}
        if nulls_least:
            ranks[NULL] = 0
        return np.array(list(map(ranks.__getitem__, values)), np.uint64)

    def _choose(self, rows: Array, level: int, depth: int, low: int, high: int) -> Steps[None]:
        """Choose at least the rows that rank from ``low`` to ``high``, and skip those before.

        The rows all tie on the sort keys before ``level``, and on that key's limbs before
        ``depth``.
        """
        high = min(high, len(rows))
        if low >= high:
            self.skipped += len(rows)
            return
        if len(rows) <= high - low + SLACK or level == len(self.order):
            self.chosen.append(rows if level < len(self.order) else rows[:high])
            return
        by, descending, nulls_least = self.order[level]
        packing, shift = None, 0
        if isinstance(by, Score):
            keys = yield from self.scores(by, rows)
        elif (limb := (yield from self._limb(by, depth, rows))) is None:
            keys = yield from self._ranks(by, nulls_least, rows)
        else:
            keys, packing = limb, self.segments[0].layout.packed[by].packing
            if nulls_least and not depth:  # Wrap NULL's key round, so that it sorts first.
                shift = -limbs_of(packing.key(NULL))[0] % 2**64
                keys = keys + np.uint64(shift)
        if len(rows) > 2 * SAMPLE and (near := _leading(keys, high, descending)) is not None:
            rows, keys = rows.take(near), keys.take(near)
        flip = np.negative if isinstance(by, Score) else np.invert
        keys = flip(keys) if descending else keys
        ordered = np.sort(keys)
        first, last = ordered[low] if low else None, ordered[high - 1]
        if first is None and ordered.searchsorted(last, "right") <= high + SLACK:
            self.chosen.append(narrowed(rows, keys <= last))
            return
        inside = keys < last
        if first is not None:
            self.skipped += int(ordered.searchsorted(first))
            inside &= keys > first
        self.chosen.append(narrowed(rows, inside))
        for key in [last] if first is None or first == last else [first, last]:
            part = packing and (int(flip(key) if descending else key) - shift) % 2**64
            goes_on = packing and not packing.ends(part, depth)
            ahead, tied = int(ordered.searchsorted(key)), narrowed(rows, keys == key)
            following = (level, depth + 1) if goes_on else (level + 1, 0)
            yield from self._choose(tied, *following, max(0, low - ahead), high - ahead)


def _leading(keys: Array, count: int, descending: bool) -> Array | None:
    """Return the offsets of a superset of the first ``count`` keys, or None if sampling fails."""
    step = len(keys) // SAMPLE
    sample = np.sort(keys[::step])
    if (rank := count // step + count // (4 * step) + 8) >= len(sample):
        return None
    near = (keys >= sample[-1 - rank] if descending else keys <= sample[rank]).nonzero()[0]
    return near if len(near) >= count else None
