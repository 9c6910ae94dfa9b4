"""Read ranges of a sorted set, in which an offset is a rank."""

from collections.abc import Sequence

from ..storage.encoding import END, PAST, SEP, Range
from ..storage.server import Argument, Script
from ..storage.steps import Steps
from .arrays import numbers_of
from .planner import Plan
from .reader import Partition, Reader
from .scores import Hit, Score, sort
from .segments import SmallSegment
from .structures import AccessPath, Cell, SortedSet

PAGE, COUNT = Script(__package__, "page"), Script(__package__, "count")
# Up to this offset, fetching the skipped rows from every partition beats locating the page.
SHALLOW = 60


def edges_of(ranges: Sequence[Range]) -> list[str]:
    edges: list[str] = []
    for low, high in ranges:
        edges += "[" + low, "(" + high
    return edges


def first_hits(
    score: Score, reader: Reader, sorted_set: SortedSet, span: Range, count: int
) -> Steps[list[Hit] | None]:
    """Return each partition's first rows in a range, for a score that rises in the set's order."""
    args: tuple[Argument, ...] = sorted_set.name, *edges_of([span]), 0, count, 0
    reader.slots += tuple([cell.position for cell in score.cells])
    if not (records := (yield from reader.records(PAGE, reader.partitions, *args))):
        return None if records is None else []
    segment = SmallSegment(reader.layout, [record.split(END) for record in records])
    keys = yield from score.keys(segment, numbers_of(segment.every_row), ())
    return list(zip(records, keys.tolist(), strict=True))


class RankRange:
    """One range that holds just the matches, in order, so that an offset is a rank."""

    def __init__(self, access: AccessPath, plan: Plan) -> None:
        (self.span,) = access.ranges
        self.name, self.plan, self.order = access.sorted_set.name, plan, plan.order
        self.reverse = int(bool(plan.order) and plan.order[0].descending)

    def page(
        self, reader: Reader, start: int, stop: int | None, ids_suffice: bool
    ) -> Steps[list[Hit] | None]:
        """Return None if the page is too long for one call."""
        partitions = self.plan.partitions_to_read(reader)
        alone, size = len(partitions) == 1, None if stop is None else stop - start
        if not alone:
            reader.slots += tuple([by.position for by, *_ in self.order if type(by) is Cell])
            start = yield from self._skip(reader, partitions, start)
        skip, limit = start if alone else 0, -1 if size is None else size if alone else start + size
        args = self.name, "[" + self.span[0], "(" + self.span[1], skip, limit, self.reverse
        if ids_suffice and alone:  # Several partitions' rows are merged by their records.
            (entries,) = yield from reader.ask(PAGE, partitions, *args, "ids")
            return None if entries == 0 else [(each.rpartition(SEP)[2],) for each in entries]
        if (records := (yield from reader.records(PAGE, partitions, *args))) is None:
            return None
        hits: list[Hit] = list(zip(records))
        if alone:
            return hits
        return sort(hits, self.order, ())[start : None if size is None else start + size]

    def _skip(self, reader: Reader, partitions: Sequence[Partition], offset: int) -> Steps[int]:
        """Move the start of the range past most of the offset, and return what is left of it.

        Take the member at rank offset / partitions in each partition, and cut at the first of
        those. At most ``offset`` rows come before the cut, and nearly that many do, since rows are
        spread at random.
        """
        while offset > max(SHALLOW, len(partitions)):
            share = offset // len(partitions)
            args: tuple[Argument, ...] = (
                self.name,
                *edges_of([self.span]),
                share - 1,
                1,
                self.reverse,
            )
            replies = yield from reader.ask(PAGE, partitions, *args, "ids")
            if not (members := [member for reply in replies for member in reply]):
                self.span = "", ""  # Fewer rows than the offset are left.
                return 0
            (low, high), cut = self.span, max(members) if self.reverse else min(members) + PAST
            below, above = (low, cut), (cut, high)
            passed, self.span = (above, below) if self.reverse else (below, above)
            sizes = yield from reader.ask(COUNT, partitions, self.name, *edges_of([passed]))
            offset = max(0, offset - sum(sizes))
        return offset
