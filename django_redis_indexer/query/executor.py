"""Answer a plan from Redis: a page of rows, or their number."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

from ..indexes.base import Cell, Measure, Scan
from ..indexes.filters import Between
from ..indexes.search import Search
from ..storage.encoding import END, SEP, equal_to
from ..storage.steps import Steps
from .hits import Hit, sort
from .planner import SORTED, Plan
from .reader import SIZES, Reader
from .scan import scan
from .searching import statistics
from .shortcuts import is_plain_nearest, shortcut
from .spans import Span

DEEP = 100  # Past this offset, a second trip costs less than the records before the page.


def rows(
    reader: Reader, plan: Plan, measures: Sequence[Measure], start: int, stop: int | None
) -> Steps[list[Hit]]:
    if plan.is_empty or start == stop:
        return []
    if (hits := (yield from shortcut(reader, plan, measures, stop))) is not None:
        return sort(hits, plan.order, measures)[start:stop]
    if len(measures) == 1 and stop and is_plain_nearest(plan):
        circle = yield from _circle_around(reader, plan, stop)
        hits = yield from _scanned(reader, circle, "rows", measures, 0, stop, {})
        if len(hits) == stop or circle is plan:  # Otherwise rows have just left the circle.
            return hits[start:]
    ways = plan.best_ways()
    one_range = len(ways) == 1 and ways[0].exact and len(ways[0].scans[0].ranges) == 1
    if one_range and not measures and plan.sortedness(ways[0]) == SORTED:
        return (yield from _by_rank(reader, plan, ways[0].scans[0], start, stop))
    extra = {}
    for search in measures if len(reader.partitions) > 1 else ():
        if isinstance(search, Search):
            extra["statistics"] = yield from statistics(reader, search)
    deep = start > DEEP and stop is not None and len(reader.partitions) > 1
    if (
        deep
        and (page := (yield from _by_keys(reader, plan, measures, start, stop, extra))) is not None
    ):
        return page
    return (yield from _scanned(reader, plan, "rows", measures, start, stop, extra))


def _circle_around(reader: Reader, plan: Plan, wanted: int) -> Steps[Plan]:
    """Narrow a search for more nearest rows than one call finds to a circle that has enough."""
    distance: Any = plan.order[0].by
    for metres in (100 * 3**step for step in range(12)):
        circle = Plan(plan.schema, [distance.within(metres)])
        if (yield from count(reader, circle)) >= wanted:
            narrowed = Plan(plan.schema, [*plan.filters, *circle.filters])
            narrowed.order = plan.order
            return narrowed
    return plan


def _scanned(
    reader: Reader,
    plan: Plan,
    want: str,
    measures: Sequence[Measure],
    start: int,
    stop: int | None,
    extra: dict[str, Any],
) -> Steps[list[Hit]]:
    found = yield from scan(reader, plan, want, measures, start, stop, **extra)
    return found.hits if found.is_page else sort(found.hits, plan.order, measures)[start:stop]


def _by_rank(
    reader: Reader, plan: Plan, only: Scan, start: int, stop: int | None
) -> Steps[list[Hit]]:
    ((low, high),), partitions = only.ranges, reader.holding(plan)
    span = Span(only.sorted_set.name, "[" + low, "(" + high, plan)
    size = None if stop is None else stop - start
    if len(partitions) > 1:
        start = yield from span.skip(reader, partitions, start)
    if (page := (yield from span.page(reader, partitions, start, size))) is not None:
        return page
    start = yield from span.skip(reader, partitions, start)
    stop, extra = None if size is None else start + size, {"ways": [span.as_way()]}
    found = yield from scan(reader, plan, "rows", (), start, stop, **extra)
    if found.is_page:
        return found.hits

    def skipped(hit: Hit) -> bool:
        cells = hit[0].split(END)
        members = [entry + SEP + cells[0] for entry in only.sorted_set.entries(cells)]
        return not any(map(span.holds, members or cells[:1]))

    # A long scan also returns any match that changed meanwhile, even one that skip() has passed.
    return list(dropwhile(skipped, sort(found.hits, plan.order, ())))[start:stop]


def _by_keys(
    reader: Reader,
    plan: Plan,
    measures: Sequence[Measure],
    start: int,
    stop: int | None,
    extra: dict[str, Any],
) -> Steps[list[Hit] | None]:
    """Pass the rows before a page by their sort keys alone. Return None if its own rows move."""
    keys = yield from _scanned(reader, plan, "keys", measures, start, stop, extra)
    ids = sorted(hit[0].partition(END)[0] for hit in keys)
    own = Between(plan.schema.key.cell, [equal_to(row_id) for row_id in ids])
    page = Plan(plan.schema, [own, *plan.filters])
    page.order = plan.order
    hits = (yield from _scanned(reader, page, "rows", measures, 0, None, extra)) if ids else []
    return hits if _sort_cells(hits, plan) == _sort_cells(keys, plan) else None


def _sort_cells(hits: list[Hit], plan: Plan) -> list[list[str]]:
    positions = [by.position for by, _ in plan.order if isinstance(by, Cell)]
    return [[cells[n] for n in positions] for cells in (hit[0].split(END) for hit in hits)]


def count(reader: Reader, plan: Plan) -> Steps[int]:
    if plan.is_empty:
        return 0
    way = plan.best_ways()[0]
    if way.exact and not way.scans[0].spellings:
        name = way.scans[0].sorted_set.name
        args = [part for low, high in way.scans[0].ranges for part in (name, "[" + low, "(" + high)]
        return sum(map(sum, (yield from reader.ask(SIZES, reader.holding(plan), *args))))
    return (yield from scan(reader, plan, "count")).count
