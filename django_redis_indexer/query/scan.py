"""Run query/lua/scan.lua to its end, in as many calls as it needs, on every partition at once."""

import json
from collections.abc import Sequence
from typing import Any

from ..exceptions import IndexUnavailable
from ..indexes.base import Cell, Measure
from ..indexes.filters import And, Between, Contains, Lookup, Node
from ..indexes.geo import ANYWHERE, Distance
from ..storage.encoding import END, is_point
from ..storage.scripts import Script
from ..storage.steps import Steps
from .hits import Hit
from .planner import SORTED_BUT_FOR_TIES, Plan, Way
from .reader import Reader

_PARTS = "guard", "order", "rows", "filters", "hits", "quadtree", "geo", "rank", "ways", "scan"
SCAN = Script(__package__, *_PARTS)
MAX_VALUES = 20_000  # That one call is sent. Lua reads them in about 10 ms.
ROW_COST = 1  # Divides the rows that one call may read. Tests raise it, to make scans long.
ATTEMPTS = 6
dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Found:
    """The hits, or for a count their number too. ``is_page`` if Lua has sorted and sliced them."""

    def __init__(self) -> None:
        self.hits: list[Hit] = []
        self.count = 0
        self.is_page = False


def request(plan: Plan, want: str, measures: Sequence[Measure] = ()) -> dict[str, Any]:
    made: dict[str, Any] = {
        "want": want,
        "ways": [_way(plan, way) for way in plan.best_ways()],
        "measures": [measure.lua() for measure in measures],
        "order": [
            (by.position if type(by) is Cell else -1 - measures.index(by), descending)
            for by, descending in plan.order
        ],
        "skip": 0,
        "cost": ROW_COST * max((measure.cost for measure in measures), default=1),
    }
    if plan.filters:
        test = plan.filters[0] if len(plan.filters) == 1 else And(plan.filters)
        made["test"] = test.lua()
        made["cost"] += _size(test) // 8
        _add_hints(made, plan)
    return made


def _size(test: Node) -> int:
    nodes, values = [test], 0
    for node in nodes:
        nodes += node.below()
        values += len(node.ranges) if type(node) is Between else 0
    if values > MAX_VALUES:
        raise IndexUnavailable(f"The filter has more than {MAX_VALUES:,} values to test.")
    return len(nodes)


def _add_hints(made: dict[str, Any], plan: Plan) -> None:
    tests = [node.child for node in plan.others if type(node) is Lookup]
    # Texts that every match's record holds, which are quicker to find than its cells.
    made["needles"] = [test.text for test in tests if type(test) is Contains]
    if plan.order and type(nearest := plan.order[0].by) is Distance:
        reaches = [reach for node in plan.others if (reach := nearest.reach_of(node)) is not None]
        made["reach"] = min(reaches, default=ANYWHERE)


def _way(plan: Plan, way: Way) -> dict[str, Any]:
    scans, sortedness = way.scans, plan.sortedness(way)
    made: dict[str, Any] = {
        "ranges": [
            (s.sorted_set.name, "[" + low, "(" + high) for s in scans for low, high in s.ranges
        ],
        "sorted": sortedness,
        "exact": way.exact,
    }
    if sortedness and plan.order and plan.order[0].descending:
        made["reverse"] = True
    if spellings := [(s.sorted_set.name, *s.spellings) for s in scans if s.spellings]:
        made["spellings"] = spellings
    if len(scans) == 1 and scans[0].sieve:
        made["sieve"] = scans[0].sieve
        made["alone"] = len(plan.filters) == 1 and type(plan.filters[0]) is Lookup
    if len(scans) == 1 and plan.order and scans[0].carries is plan.order[0].by:
        made["carried"] = True
    if (head := _head(way)) is not None:
        same = (other for other in plan.ways if other.scans[0:1] and other is not way)
        heads = [_head(o) for o in same if o.scans[0].sorted_set is scans[0].sorted_set]
        if probes := [other for other in heads if other not in (None, head)]:
            made |= {"set": scans[0].sorted_set.name, "head": head, "probes": probes}
    if sortedness == SORTED_BUT_FOR_TIES and (second := plan.way_through_ties(way)):
        # Lua tells ties by the first key alone, so the second way has no second of its own.
        made["second"] = _way(*second) | {"exact": False, "second": False}
    return made


def _head(way: Way) -> str | None:
    """Return the first part of all the way's members, if others can be looked up from them."""
    if len(way.scans) == 1 and way.scans[0].probed and is_point(way.scans[0].ranges):
        return way.scans[0].ranges[0][0]
    return None


def scan(
    reader: Reader,
    plan: Plan,
    want: str,
    measures: Sequence[Measure] = (),
    start: int = 0,
    stop: int | None = None,
    **extra: Any,
) -> Steps[Found]:
    """Find at least the first ``stop`` rows. ``want`` is "rows", "keys", "cells" or "count"."""
    pieces = [(piece, request(piece, want, measures) | extra) for piece in plan.pieces()]
    spare = 0
    for _ in range(ATTEMPTS):
        homes = [(home, made) for piece, made in pieces for home in reader.holding(piece)]
        for _, made in pieces:
            made["skip"] = start if len(homes) == 1 else 0
            if stop is not None:
                made["need"] = stop + spare
        jobs = [(home, (dumps(made),)) for home, made in homes]
        found, dropped = yield from _run(reader, jobs, len(measures))
        # Each row that was passed over had `need` rows before it, of which these may be gone.
        if found and (stop is None or dropped <= spare):
            if found.is_page and spare:
                del found.hits[(stop or 0) - start :]
            return found
        spare = 4 * dropped + 16
    raise IndexUnavailable("The index changed too quickly for a long scan to finish.")


def _run(reader: Reader, jobs: list[Any], size: int) -> Steps[tuple[Found | None, int]]:
    found, dropped, alone = Found(), 0, len(jobs) == 1
    partial_of: dict[Any, dict[str, Hit]] = {}
    while jobs:
        replies = yield from reader.call(SCAN, jobs)
        unfinished = []
        for (home, args), reply in zip(jobs, replies, strict=True):
            if reply == 0:  # More rows changed since the last call than Redis lists.
                return None, dropped
            if len(reply) == 1:
                found.count += reply[0]
                continue
            rows, values, is_page, *more = reply
            numbers = list(map(float, values))
            hits = zip(rows, *(numbers[n::size] for n in range(size)), strict=True)
            if not more:
                found.hits += hits
                found.is_page = alone and is_page
                continue
            changed, resume = more
            own = partial_of.setdefault((home, args[0]), {})
            dropped += sum(own.pop(row_id, None) is not None for row_id in changed)
            own.update((hit[0].partition(END)[0], hit) for hit in hits)
            if resume:
                unfinished.append((home, (args[0], resume)))
        jobs = unfinished
    for own in partial_of.values():
        found.hits += own.values()
    found.count += len(found.hits)
    return found, dropped
