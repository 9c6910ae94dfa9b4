"""Answer a plan from Redis: a page of rows, or their number."""

from collections.abc import Sequence

from ...indexes.autocomplete import WholeWords
from ...indexes.base import Measure
from ...indexes.filters import Lookup
from ...indexes.structures import Dictionary, Scan
from ...storage.encoding import END
from ...storage.steps import Steps, together
from .hits import Hit, sort
from .masks import values_in
from .paging import page
from .planner import MAX_RANGES, SORTED, Plan
from .reader import SIZES, Reader
from .selection import select
from .shortcuts import shortcut
from .snapshot import Snapshot, scan_arguments
from .spans import Span


def rows(
    reader: Reader, plan: Plan, measures: Sequence[Measure], start: int, stop: int | None
) -> Steps[list[Hit]]:
    if plan.is_empty or start == stop:
        return []
    if plan.order and type(first := plan.order[0].by) is WholeWords:
        measures = (*measures, first)  # A lookup has brought it, and it only sorts.
    if (hits := (yield from shortcut(reader, plan, measures, stop))) is not None:
        return sort(hits, plan.order, measures)[start:stop]
    way = None if measures else one_range(plan)
    if way and (hits := (yield from _by_rank(reader, plan, way, start, stop))) is not None:
        return hits
    return (yield from page(reader, plan, measures, start, stop))


def one_range(plan: Plan) -> Scan | None:
    """Return the range that holds just the matches and in the wanted order, if one does."""
    way = plan.way_in_order()
    fits = way and way.exact and not way.spellings and len(way.ranges) == 1
    return way if way and fits and plan.sortedness(way) == SORTED else None


def _by_rank(
    reader: Reader, plan: Plan, way: Scan, start: int, stop: int | None
) -> Steps[list[Hit] | None]:
    span, partitions = Span(way, plan), reader.holding(plan)
    size = None if stop is None else stop - start
    if len(partitions) > 1:
        start = yield from span.skip(reader, partitions, start)
    return (yield from span.page(reader, partitions, start, size))


def count(reader: Reader, plan: Plan) -> Steps[int]:
    if plan.is_empty:
        return 0
    partitions = reader.holding(plan)
    if (way := plan.exact_way()) and way.spellings:
        asked = [Snapshot(reader, each).ask("count", *scan_arguments(way)) for each in partitions]
        return sum((yield from together(asked)))
    if way:
        name = way.sorted_set.name
        args = [part for low, high in way.ranges for part in (name, "[" + low, "(" + high)]
        return sum(map(sum, (yield from reader.ask(SIZES, partitions, *args))))
    if len(plan.bounds) == 1 and not plan.others:
        ((cell, ranges),) = plan.bounds.items()
        dictionary = plan.schema.dictionaries.get(cell)
        if dictionary and len(ranges) <= MAX_RANGES and (values := values_in(ranges)):
            counts = [_having(Snapshot(reader, each), dictionary, *values) for each in partitions]
            return sum((yield from together(counts)))
    if len(plan.others) == 1 and not plan.bounds:
        (node,) = plan.others
        if type(node) is Lookup and node.exact and len(node.terms) == len(node.terms[0][1]) == 1:
            counts = [_listed(Snapshot(reader, each), node) for each in partitions]
            return sum((yield from together(counts)))
    return sum(
        each.count() for each in (yield from select(reader, partitions, plan, wants="number"))
    )


def _listed(snapshot: Snapshot, lookup: Lookup) -> Steps[int]:
    (listing,) = yield from snapshot.postings(*lookup.terms[0])
    if not snapshot.records:
        return listing.count if listing.is_simple else len(listing.rows)
    changed = sum(lookup.holds(each.split(END)) for each in snapshot.records.values() if each)
    return len(snapshot.unsettled(snapshot.within(listing.rows))) + changed


def _having(
    snapshot: Snapshot, dictionary: Dictionary, values: Sequence[str], negated: bool
) -> Steps[int]:
    count = sum(rows for _, rows in (yield from snapshot.codes(dictionary, values)))
    return snapshot.rows - count if negated else count
