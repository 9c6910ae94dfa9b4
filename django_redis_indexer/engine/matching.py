"""Find the rows of each segment that a plan's filters leave, and hand them to a collector.

A query starts from its shortest source: a range or a posting list that includes every match. If
that has few rows, their cells come with the first call and make a small segment. Otherwise the
query runs over the partition's large segment, and over a small one of the rows that have changed
since the arrays were read.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from operator import add
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..storage.encoding import EVERYTHING
from ..storage.steps import Steps, gather
from . import segments
from .arrays import Array, Rows, distinct, length, narrowed, numbers_of, overlap, unpacked
from .candidates import Candidates
from .changes import Base, time_of
from .filters import And, Filter, Not, cells_in
from .planner import SORTED, Plan
from .reader import Partition, Reader, Stale
from .scores import Score
from .segments import LargeSegment, Segment, SmallSegment
from .snapshot import Snapshot, access_arguments
from .structures import AccessPath, Cell

SegmentResult = TypeVar("SegmentResult")
Result = TypeVar("Result")
Statistics = dict[Score, Sequence[int]]

FEW = 40  # Up to this many rows are quicker to test from their records than in cached arrays.
# Rows are tested in pieces of this size, to bound memory. Two pieces' worth run as one.
PIECE = 2**17
# Up to these fractions of all rows, reading a range or a posting list beats scanning a column.
RANGE_SHARE, POSTINGS_SHARE = 1 / 400, 1 / 3
# For a source of up to this many rows, sorting it is as fast as walking all rows in order.
SHORT_LIST = 50_000
MAX_WALKED = 300  # A page that ends later than this is not looked for by walking a sorted set.
ATTEMPTS = 8


class Matches:
    """The matching rows of a segment, in pieces.

    A piece is some rows and a mask, or None for all.
    """

    def __init__(self, pieces: Sequence[tuple[Rows, Array | None]]) -> None:
        self.pieces = pieces

    @cached_property
    def count(self) -> int:
        counts = (length(r) if m is None else np.count_nonzero(m) for r, m in self.pieces)
        return int(sum(counts))

    @cached_property
    def _only_piece(self) -> Array:
        return _listed(*self.pieces[0])

    def numbers(self) -> Iterator[Array]:
        """Yield the row numbers of each piece that has any matches."""
        for rows, mask in self.pieces:
            numbers = self._only_piece if len(self.pieces) == 1 else _listed(rows, mask)
            if len(numbers):
                yield numbers

    def flags(self, size: int) -> Array:
        found = np.zeros(size, bool)
        for rows, mask in self.pieces:
            found[rows] = True if mask is None else mask
        return found

    def without(self, hidden: Array) -> "Matches":
        pieces = []
        for rows, mask in self.pieces:
            if isinstance(rows, slice):
                at = hidden[slice(*hidden.searchsorted((rows.start, rows.stop)))] - rows.start
            else:
                at = overlap(rows, hidden)[0]
            if len(at) and (mask is None or mask.take(at).any()):
                mask = np.ones(length(rows), bool) if mask is None else mask.copy()
                mask[at] = False
            pieces.append((rows, mask))
        same = all(new[1] is old[1] for new, old in zip(pieces, self.pieces, strict=True))
        return self if same else Matches(pieces)


def _listed(rows: Rows, mask: Array | None) -> Array:
    return numbers_of(rows) if mask is None else narrowed(rows, mask)


class Collector(Generic[SegmentResult, Result]):
    """Computes a result from each segment's matches, and merges those into the query's result."""

    cells: Sequence[Cell] = ()  # The cells that collect() reads, apart from the scores' cells.
    scores: Sequence[Score] = ()
    # If set, only the first ``stop`` matches in the plan's order are needed.
    stop: int | None = None
    records = 0  # With up to this many candidates, the first call fetches their whole records.

    def prepare(self, segment: LargeSegment) -> None:
        """Say which arrays collect() will use, so that those come with the query's first call."""
        segment.want_cells(*self.cells)

    def use(self, statistics: Statistics) -> None:
        """Receive the scores' statistics. This is called before collect()."""
        self.statistics = statistics

    def collect(self, segment: Segment, matches: Matches) -> Steps[SegmentResult]:
        raise NotImplementedError

    def merge(self, segment_results: Sequence[SegmentResult]) -> Steps[Result]:
        raise NotImplementedError


def collect(reader: Reader, plan: Plan, collector: Collector[Any, Result]) -> Steps[Result]:
    counted = [score for score in collector.scores if score.has_statistics]
    partitions = (
        () if plan.is_empty else reader.partitions if counted else plan.partitions_to_read(reader)
    )
    finders = [Finder(reader, partition, plan, collector) for partition in partitions]
    own = {score: steps for score in counted if finders and (steps := score.own_statistics(reader))}
    first: list[Steps[Any]] = [*own.values(), *[finder.begin() for finder in finders]]
    statistics: Statistics = dict.fromkeys(collector.scores, ())
    statistics.update(zip(own, (yield from gather(first)), strict=False))
    for score in [score for score in counted if score not in own] if finders else ():
        found = yield from gather([score.statistics(finder.snapshot) for finder in finders])
        statistics[score] = added_up(found)
    collector.use(statistics)
    for _ in range(ATTEMPTS):
        segment_results = yield from gather([finder.collect() for finder in finders])
        result = yield from collector.merge(list(chain(*segment_results)))
        if not (again := [finder for finder in finders if finder.snapshot.has_conflict]):
            return result
        yield from gather([finder.begin_again() for finder in again])
    raise Stale


def statistics_of(reader: Reader, score: Score) -> Steps[Sequence[int]]:
    """Return what collect() would give the score, for a caller who needs that beforehand."""
    if not score.has_statistics:
        return ()
    if own := score.own_statistics(reader):
        return (yield from own)

    def one_partition(snapshot: Snapshot) -> Steps[Sequence[int]]:
        score.want_statistics(snapshot)
        yield from snapshot.fetch()
        return (yield from score.statistics(snapshot))

    snapshots = [Snapshot(reader, partition) for partition in reader.partitions]
    return added_up((yield from gather(list(map(one_partition, snapshots)))))


def added_up(statistics: Sequence[Sequence[int]]) -> Sequence[int]:
    total = statistics[0]
    for more in statistics[1:]:
        total = list(map(add, total, more))
    return total


def matches_in(segment: SmallSegment, test: Filter) -> Steps[Matches]:
    rows = segment.every_row
    return Matches([(rows, (yield from test.mask(segment, rows)))] if segment.size else [])


class _SharedMatches(NamedTuple):
    """The matches of some filters in a large segment, before any row is hidden."""

    others: Sequence[Filter]  # The query's filters, except the last, on which this tuple is stored.
    base: Base
    until: int
    matches: Matches


class Finder:
    """Finds the matches of one partition."""

    small: SmallSegment | None  # Set if the first call brought every row that may match.
    small_matches: Matches | None
    walked: Array | None  # The first rows in the query's order.
    first: Matches | None  # The matches among ``walked``, if they fill the page.
    listed: tuple[int, Array] | None  # A time, and the rows of the shortest range as of that time.

    def __init__(
        self, reader: Reader, partition: Partition, plan: Plan, collector: Collector[Any, Any]
    ) -> None:
        self.reader, self.partition, self.plan, self.collector = reader, partition, plan, collector
        self.filters, self.accesses = plan.conjuncts, plan.accesses
        self.test = self.filters[0] if len(self.filters) == 1 else And(self.filters)
        self.branches, stop = plan.branches(), collector.stop
        self.access = plan.access_in_order() if stop and stop <= MAX_WALKED else None

    def begin(self, records: int = 0) -> Steps[None]:
        """Make the first call, and another if the first rows in order had too few matches."""
        access, stop = self.access, self.collector.stop or 0
        count = self._walk_length(access, stop) if access else 0
        for may_go_on in (True, False, False):
            yield from self._call(records or self.collector.records, count)
            if self.walked is None:
                return
            if self.small:
                self.small_matches = yield from matches_in(self.small, self.test)
                found = self.small_matches.count
            else:
                self.first = yield from self._tested(self.filters, np.sort(self.walked))
                found = self.first.without(self.snapshot.pinned.hidden).count
            if found >= stop or self.ended:
                return
            count = 2 * max(len(self.walked), stop) * stop // (found + 1) + stop
            most = segments.SMALL if self.small else min(self.large.size * RANGE_SHARE, 10_000)
            if not may_go_on or count > most:
                count, self.first = 0, None
                if not self.small:
                    return

    def begin_again(self) -> Steps[None]:
        if self.small:  # Fetch whole records, so that no later call can conflict.
            yield from self.begin(segments.SMALL)
        else:
            yield from self.snapshot.call() if self._lags() else ()
            self.snapshot.pin()
            self.large.derived.clear()
            self.first = None

    def _lags(self) -> bool:
        """Tell whether another thread has loaded an array since this one's last call."""
        assert self.snapshot.latest
        known = (
            each for each in self.snapshot.known.values() if type(each) is segments.CachedArray
        )
        return any(each.until > self.snapshot.latest.time for each in known)

    def _walk_length(self, access: AccessPath, stop: int) -> int:
        plan = self.plan
        if access.exact:
            return stop + (FEW + 1) * (plan.sortedness(access) != SORTED)
        # Most rows pass a negation.
        rest = (spans for c, spans in plan.bounds.items() if c not in access.sorted_set.parts)
        open_ended = all((spans[0][0], spans[-1][1]) == EVERYTHING for spans in rest)
        only_excludes = open_ended and all(type(each) is Not for each in plan.others)
        return 2 * stop + (8 if only_excludes else 4 * min(stop, 25) + 24)

    # The first call.

    def _call(self, records: int, walk: int) -> Steps[None]:
        snapshot = self.snapshot = Snapshot(self.reader, self.partition, follows=True)
        self.large, collector = LargeSegment(snapshot), self.collector
        self.small = self.small_matches = self.walked = self.first = self.listed = None
        self.sources = [(t, each) for each in self.filters for t in each.sources(self.plan.layout)]
        found = self._found_before()
        # If the matches are few, a short source may spare this query an array.
        shortest = found.matches.count if found else np.inf
        if not found or shortest <= segments.SMALL:
            shortest = min(shortest, self._want_sources())
        collector.prepare(self.large)
        for score in collector.scores:
            score.prepare(self.large)
        ranked = (cell for score in collector.scores for cell in score.cells)
        cells = *cells_in(self.test), *collector.cells, *ranked
        named = [(each.sorted_set, *each.ranges, str(each.spellings)) for each in self.accesses]
        self.candidates = Candidates(snapshot, cells, [*named, *(t for t, _ in self.sources)])
        most, positions = segments.SMALL, self.candidates.positions
        few = most if self.large.lacks_arrays or records > FEW else FEW
        known = self.candidates.known
        snapshot.want(self._receive_rows, "few", few, most, records, positions, *known)
        if walk and self.access and (self.access.exact or shortest > SHORT_LIST):
            self._want_walk(self.access, walk, positions, records)
        if (self.accesses or self.branches) and not found:
            ranges = max((len(access.ranges) for access in self.accesses), default=0)
            share = RANGE_SHARE * min(1 + ranges // 4, 16)
            snapshot.want(self._receive_list, "list", share, most)
        yield from snapshot.fetch()

    def _want_sources(self) -> float:
        """Request the sources. Return the length of the shortest one that is cached."""
        for label, access in enumerate(self.accesses, 1):
            self.snapshot.want(id, "source", label, *access_arguments(access))
        numbered = enumerate(self.sources, 1 + len(self.accesses))
        counts = [self.large.want_posting_list(terms, label) for label, (terms, _) in numbered]
        for accesses, sources in self.branches:
            self.snapshot.want(id, "branch", "")
            for access in accesses:
                self.snapshot.want(id, "source", 0, *access_arguments(access))
            for terms in sources:
                self.large.want_posting_list(terms, 0)
        if self.branches:
            self.snapshot.want(id, "branch", len(self.branches), segments.SMALL)
        self.test.prepare(self.large)
        return min((count for count in counts if count is not None), default=np.inf)

    def _want_walk(self, access: AccessPath, count: int, positions: str, records: int) -> None:
        order = self.plan.order
        reverse, ties = bool(order and order[0].descending), self.plan.sortedness(access) != SORTED
        # Few rows are quicker to test from their records, which then need no second call either.
        is_small = access.exact or count <= 2 * FEW or self.large.lacks_arrays
        records = max(records, count) if records and (access.exact or count <= 2 * FEW) else records
        options = (
            "1" * reverse,
            (self.collector.stop or 0) if ties else "",
            "1" * access.exact,
            SHORT_LIST,
        )
        cells = positions if is_small and count <= segments.SMALL else "", records
        walk = "walk", count, *options, *cells, *access_arguments(access)
        self.snapshot.want(self._receive_walk, *walk)

    def _receive_rows(self, reply: list[Any]) -> None:
        self.small = self.candidates.segment(*reply)

    def _receive_walk(self, reply: list[Any]) -> None:
        self.walked, self.ended = unpacked(reply[0]), bool(reply[2])
        if reply[1] is not None:
            self._receive_rows(reply[:2])
        elif self.snapshot.pinned.base.time > time_of(self.snapshot.version):
            self.walked = None  # Rows may have moved since, and are no longer hidden.
        else:
            self.walked = narrowed(self.walked, self.walked < self.large.size)

    def _receive_list(self, numbers: bytes) -> None:
        self.listed = time_of(self.snapshot.version), distinct(unpacked(numbers))

    # The segments.

    def collect(self) -> Steps[list[Any]]:
        collect, segment_results, small = self.collector.collect, [], self.small
        if not small:
            pinned = self.snapshot.pinned
            matches = self.first or (yield from self._matches())
            matches = matches.without(pinned.hidden) if pinned.recent else matches
            if matches.count:
                segment_results.append((yield from collect(self.large, matches)))
            if not (changed := pinned.present):
                return segment_results
            small = SmallSegment(self.plan.layout, [*changed.values()], [*changed], self.snapshot)
        matches = self.small_matches or (yield from matches_in(small, self.test))
        if matches.count:
            segment_results.append((yield from collect(small, matches)))
        return segment_results

    def _found_before(self) -> _SharedMatches | None:
        """Return the matches that a copy of this query has found, as a page does for its count."""
        filters, latest = self.plan.filters, self.snapshot.latest
        known = getattr(filters[-1], "matches", None) if filters else None
        found: _SharedMatches | None = known.get(self.partition.key) if known else None
        is_same = found and latest and found.base is latest.base and found.others == [*filters[:-1]]
        return found if is_same else None

    def _matches(self) -> Steps[Matches]:
        snapshot, large = self.snapshot, self.large
        found = self._found_before()
        if found and found.base is snapshot.pinned.base and found.until <= snapshot.pinned.time:
            return found.matches
        rows, done = yield from self._candidates()
        matches = yield from self._tested([f for f in self.filters if f is not done], rows)
        if (filters := [*self.plan.filters]) and large.snapshot.cache.limit:
            times = (k.until for k in snapshot.known.values() if type(k) is segments.CachedArray)
            until = max(time_of(snapshot.version), *times, 0)
            found = _SharedMatches(filters[:-1], snapshot.pinned.base, until, matches)
            filters[-1].matches = getattr(filters[-1], "matches", {}) | {self.partition.key: found}
        return matches

    def _candidates(self) -> Steps[tuple[Array | None, Filter | None]]:
        """Return the fewest rows that include every match, and the filter that they all pass."""
        large, layout = self.large, self.plan.layout
        rows, done = None, None
        if self.listed and self.listed[0] >= self.snapshot.pinned.base.time:
            rows = narrowed(self.listed[1], self.listed[1] < large.size)
        # Load a long posting list only if no shorter source is at hand.
        for terms, owner in sorted(self.sources, key=lambda s: not large.has_posting_list(s[0])):
            if rows is not None and not large.has_posting_list(terms):
                break
            posting_list = yield from large.posting_list(terms, large.size)
            is_all = owner.source_is_exact(layout)
            most = np.inf if is_all and len(self.filters) == 1 else large.size * POSTINGS_SHARE
            if posting_list and posting_list.count < (most if rows is None else len(rows)):
                rows, done = posting_list.rows, owner if is_all else None
        return rows, done

    def _tested(self, filters: Sequence[Filter], rows: Array | None) -> Steps[Matches]:
        large, pieces = self.large, list[tuple[Rows, Array | None]]()
        alive = (yield from large.alive()) if rows is None else None
        size = large.size if rows is None else len(rows)
        narrow, step = partial(And(filters).narrow, large), PIECE * (1 + (size <= 2 * PIECE))
        for start in range(0, size, step):
            span = slice(start, min(start + step, size))
            some = span if rows is None else rows if size <= step else rows[span]
            mask = None if alive is None else alive[span]
            pieces.append((some, (yield from narrow(some, mask)) if filters else mask))
        return Matches(pieces)
