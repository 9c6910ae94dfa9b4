"""Two common queries that scan.lua would take longer to set up than to answer.

A small script returns a few more records than match, and Python tests them.
"""

from collections.abc import Sequence
from typing import Any

from ..indexes.base import Measure
from ..indexes.filters import Lookup
from ..indexes.geo import Distance
from ..storage.encoding import END
from ..storage.scripts import Script
from ..storage.steps import Steps
from .planner import Plan
from .reader import Reader, Stale
from .scan import Hit

NEAREST = Script(__package__, "guard", "quadtree", "nearest")
REACHING = Script(__package__, "guard", "order", "reaching")
MAX_NEAREST = 256


def shortcut(
    reader: Reader, plan: Plan, measures: Sequence[Measure], stop: int | None
) -> Steps[list[Hit] | None]:
    """Return at least the first ``stop`` hits, in no order, or None if no shortcut applies."""
    if plan.bounds or not plan.others or not plan.order:
        return None
    by, descending = plan.order[0]
    if type(by) is Distance and not descending and len(measures) == 1 and stop:
        return (yield from _nearest(reader, plan, by, stop)) if stop <= MAX_NEAREST else None
    lookup = plan.others[0]
    if len(plan.others) == 1 and type(lookup) is Lookup and not measures:
        return (yield from _interval(reader, lookup))
    return None


def _nearest(reader: Reader, plan: Plan, distance: Distance, stop: int) -> Steps[list[Hit] | None]:
    reaches: list[Any] = [distance.reach_of(node) for node in plan.others]
    if None in reaches:
        return None
    reach = min(reaches)
    records = yield from _records(reader, NEAREST, *distance.lua()[2:], reach, stop)
    if not records:
        return records  # type: ignore[return-value]
    return [hit for hit in zip(records, distance.of(records), strict=True) if hit[1] <= reach]


def _interval(reader: Reader, lookup: Lookup) -> Steps[list[Hit] | None]:
    scan = lookup.scans[0] if lookup.scans else None
    if not scan or scan.sieve[:1] != ("second",):
        return None
    edges = [edge for low, high in scan.ranges for edge in ("[" + low, "(" + high)]
    records = yield from _records(reader, REACHING, scan.sorted_set.name, scan.sieve[1], *edges)
    return None if records is None else [(r,) for r in records if lookup.holds(r.split(END))]


def _records(reader: Reader, script: Script, *args: Any) -> Steps[list[str] | None]:
    replies = yield from reader.ask(script, reader.partitions, *args)
    if 0 in replies:
        return None
    records = [record for reply in replies for record in reply]
    if None in records:
        raise Stale
    return records
