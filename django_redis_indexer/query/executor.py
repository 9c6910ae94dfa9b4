"""Answer a plan from Redis: a page of rows, a count, or a tally of one cell."""

from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from operator import itemgetter
from typing import Any

from ..indexes.base import Cell, Measure, Scan, SortKey
from ..indexes.filters import Between
from ..indexes.search import Search
from ..storage.encoding import END, SEP, equal_to
from ..storage.scripts import Script
from ..storage.steps import Steps
from ..sync.copies import Partition
from ..sync.writer import batches
from .planner import MAX_RANGES, SORTED, Plan
from .reader import Reader, Stale
from .scan import SCAN, Hit, dumps, scan
from .shortcuts import is_plain_nearest, shortcut
from .spec import Spec

PAGE = Script(__package__, "guard", "ranks", "page")
MEMBER = Script(__package__, "guard", "ranks", "member")
SIZES = Script(__package__, "guard", "sizes")
TALLY = Script(__package__, "guard", "tally")
SHALLOW = 60  # An offset up to this is cheaper to fetch from every partition than to locate.
DEEP = 100  # Past this offset, a second trip costs less than the records before the page.


def rows(
    reader: Reader, plan: Plan, measures: Sequence[Measure], start: int, stop: int | None
) -> Steps[list[Hit]]:
    if plan.is_empty or start == stop:
        return []
    if plan.others and (hits := (yield from shortcut(reader, plan, measures, stop))) is not None:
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
    span = _Span(only.sorted_set.name, "[" + low, "(" + high, plan)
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


class _Span:
    """One range that holds just the matches, in order, so that an offset is a rank."""

    def __init__(self, name: str, low: str, high: str, plan: Plan) -> None:
        self.name, self.low, self.high, self.order = name, low, high, plan.order
        self.reverse = int(bool(plan.order) and plan.order[0].descending)

    def holds(self, member: str) -> bool:
        return self.low[1:] <= member < self.high[1:] and "(" + member != self.low

    def as_way(self) -> dict[str, object]:
        ranges = [(self.name, self.low, self.high)]
        return {"ranges": ranges, "sorted": SORTED, "exact": True, "reverse": bool(self.reverse)}

    def page(
        self, reader: Reader, partitions: Sequence[Partition], start: int, size: int | None
    ) -> Steps[list[Hit] | None]:
        """Return None if the page is too long for one call."""
        alone = len(partitions) == 1
        skip, limit = start if alone else 0, -1 if size is None else size if alone else start + size
        args = self.name, self.low, self.high, skip, limit, self.reverse
        replies = yield from reader.ask(PAGE, partitions, *args)
        if 0 in replies:
            return None
        if any(None in records for records in replies):
            raise Stale
        if alone:
            return list(zip(replies[0]))
        hits = sort([(record,) for records in replies for record in records], self.order, ())
        return hits[start : None if size is None else start + size]

    def skip(self, reader: Reader, partitions: Sequence[Partition], offset: int) -> Steps[int]:
        """Move the start of the range past most of the offset, and return what is left of it.

        Take each partition's member at an equal share of the offset. No more rows than the offset
        come up to the first of those, and nearly as many do, since keys are spread at random.
        """
        while offset > max(SHALLOW, len(partitions)):
            args = self.name, self.low, self.high, offset // len(partitions) - 1, self.reverse
            replies = yield from reader.ask(MEMBER, partitions, *args)
            members = [member for reply in replies for member in reply]
            if not members:
                self.low = self.high = "("  # Fewer rows than the offset are left.
                return 0
            pivot = (max if self.reverse else min)(members)
            passed = ("[" + pivot, self.high) if self.reverse else (self.low, "[" + pivot)
            sizes = yield from reader.ask(SIZES, partitions, self.name, *passed)
            offset = max(0, offset - sum(size for (size,) in sizes))
            self.low, self.high = (
                (self.low, "(" + pivot) if self.reverse else ("(" + pivot, self.high)
            )
        return offset


def sort(hits: list[Hit], order: Sequence[SortKey], measures: Sequence[Measure]) -> list[Hit]:
    if len(hits) < 2 or not order:
        return hits
    cells = 1 + max((by.position for by, _ in order if isinstance(by, Cell)), default=0)
    keyed = [[*hit[0].split(END, cells)[:cells], *hit[1:], hit] for hit in hits]
    for by, descending in reversed(order):
        position = by.position if isinstance(by, Cell) else cells + measures.index(by)
        keyed.sort(key=itemgetter(position), reverse=descending)
    return [row[-1] for row in keyed]


def count(reader: Reader, plan: Plan) -> Steps[int]:
    if plan.is_empty:
        return 0
    way = plan.best_ways()[0]
    if way.exact and not way.scans[0].spellings:
        name = way.scans[0].sorted_set.name
        args = [part for low, high in way.scans[0].ranges for part in (name, "[" + low, "(" + high)]
        return sum(map(sum, (yield from reader.ask(SIZES, reader.holding(plan), *args))))
    return (yield from scan(reader, plan, "count")).count


def tally(reader: Reader, plan: Plan, cell: Cell) -> Steps[Counter[str]]:
    """Count the matching rows that have each value of a cell."""
    counts: Counter[str] = Counter()
    if plan.is_empty:
        return counts
    if (args := _tally_arguments(plan, cell)) and 0 not in (
        replies := (yield from reader.ask(TALLY, reader.partitions, *args))
    ):
        for values, numbers in replies:
            counts.update({key: n for key, n in zip(values, numbers, strict=True) if n})
        if ranges := plan.bounds.get(cell):
            test, row = Between(cell, ranges), cell.position + 1
            return Counter({key: n for key, n in counts.items() if test.holds([key] * row)})
        return counts
    found = yield from scan(reader, plan, "cells", cell=cell.position)
    values = (hit[0].partition(END)[2] for hit in found.hits)
    counts.update((key for v in values for key in set(v.split(SEP))) if cell.group else values)
    return counts


def _tally_arguments(plan: Plan, cell: Cell) -> list[str] | None:
    """Find a sorted set in which the rows of each value are a few ranges."""
    rest = [other for other in plan.bounds if other is not cell or cell.group]
    inner = plan.bounds[rest[0]] if rest else []
    if plan.others or len(inner) > 10:
        return None
    for sorted_set in plan.schema.sorted_sets.values():
        parts = sorted_set.parts
        fits = parts == (cell, *rest) or (not rest and parts[:1] == (cell,) and not parts[-1].group)
        if fits and sorted_set is not plan.schema.ids:
            return [sorted_set.name, *(edge for span in inner for edge in span)]
    return None


def statistics(reader: Reader, search: Search) -> Steps[list[int]]:
    """Add up the partitions' word counts, so that each ranks as a single one would."""
    asked = dumps({"want": "statistics", "measures": [search.lua()], "order": []})
    replies = yield from reader.ask(SCAN, reader.partitions, asked)
    return [sum(numbers) for numbers in zip(*replies, strict=True)]


def without_unknown_guesses(reader: Reader, spec: Spec) -> Steps[Spec]:
    """Narrow a fuzzy search's thousands of near misses to the few that some row has."""
    for old in spec.measures:
        if isinstance(old, Search) and old.fuzzy:
            known = set()
            for guesses in batches(old.guesses(), MAX_RANGES * 2):
                args = [part for name, word in guesses for part in (name, f"[{word}", f"({word}\2")]
                for sizes in (yield from reader.ask(SIZES, reader.partitions, *args)):
                    known |= {word for (_, word), n in zip(guesses, sizes, strict=True) if n}
            new = Search(spec.schema, old.text, True, known)
            spec = spec._replace(
                filters=tuple(new.filter if node is old.filter else node for node in spec.filters),
                measures=tuple(new if measure is old else measure for measure in spec.measures),
                order=spec.order
                and tuple(SortKey(new if by is old else by, d) for by, d in spec.order),
            )
    return spec
