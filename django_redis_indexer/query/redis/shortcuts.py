"""Common queries that would take longer to plan and set up than to answer.

A small script returns a few more records than are wanted, and Python tests or ranks them.
"""

from collections.abc import Sequence
from typing import Any

from ...indexes.base import Measure, SortKey
from ...indexes.filters import Lookup
from ...indexes.geo import Distance
from ...indexes.interval import Classes
from ...storage.encoding import END, is_point
from ...storage.scripts import Script
from ...storage.steps import Steps
from .hits import Hit
from .planner import Plan
from .reader import Reader

RECORD = Script(__package__, "guard", "record")
NEAREST = Script(__package__, "guard", "quadtree", "nearest")
REACHING = Script(__package__, "guard", "reaching")
RANKED = Script(__package__, "guard", "ranked")
MAX_ROWS = 500


def shortcut(
    reader: Reader, plan: Plan, measures: Sequence[Measure], stop: int | None
) -> Steps[list[Hit] | None]:
    """Return at least the first ``stop`` hits, in no order, or None if no shortcut applies."""
    keys = plan.bounds.get(plan.schema.key.cell, ())
    if not measures and is_point(keys):
        found = reader.gathered((yield from reader.ask(RECORD, reader.holding(plan), keys[0][0])))
        if len(plan.bounds) > 1 or plan.others:
            found = [r for r in found if all(node.holds(r.split(END)) for node in plan.filters)]
        return list(zip(found))
    if plan.bounds or not (plan.others and plan.order):
        return None
    if len(measures) == 1 and stop and stop <= MAX_ROWS and is_plain_nearest(plan):
        return (yield from _nearest(reader, plan, stop))
    lookup = plan.others[0]
    if len(plan.others) > 1 or type(lookup) is not Lookup or measures:
        return None
    if lookup.exact and stop and stop <= MAX_ROWS:
        return (yield from _ranked(reader, plan, lookup, stop))
    return (yield from _interval(reader, lookup))


def is_plain_nearest(plan: Plan) -> bool:
    """Tell whether the plan is for the nearest rows, with no filter but on how far they are."""
    if plan.bounds or not plan.order:
        return False
    by, descending, _ = plan.order[0]
    return type(by) is Distance and not descending and None not in map(by.reach_of, plan.others)


def _nearest(reader: Reader, plan: Plan, stop: int) -> Steps[list[Hit] | None]:
    distance: Any = plan.order[0].by
    reach = min(map(distance.reach_of, plan.others))
    records = yield from _records(reader, NEAREST, *distance.origin(), reach, stop)
    if not records:
        return records  # type: ignore[return-value]
    return [hit for hit in zip(records, distance.of(records), strict=True) if hit[1] <= reach]


def _interval(reader: Reader, lookup: Lookup) -> Steps[list[Hit] | None]:
    scan = lookup.scans[0] if lookup.scans else None
    if not scan or type(scan.ranges) is not Classes:
        return None
    edges = [edge for low, high in scan.ranges.likely() for edge in ("[" + low, "(" + high)]
    records = yield from _records(reader, REACHING, scan.sorted_set.name, scan.ranges.value, *edges)
    return None if records is None else [(r,) for r in records if lookup.holds(r.split(END))]


def _ranked(reader: Reader, plan: Plan, lookup: Lookup, stop: int) -> Steps[list[Hit] | None]:
    """Postings that start with their row's rank have the best rows last.

    That rank may be rough, so all that tie with the last are read, and their records decide.
    """
    postings, spans = lookup.terms[0]
    if not (postings.rank and plan.order[0] == SortKey(postings.rank, True)):
        return None
    term = spans[0][0]
    records = yield from _records(reader, RANKED, postings.name, term, stop, postings.before)
    return None if records is None else list(zip(records))


def _records(reader: Reader, script: Script, *args: Any) -> Steps[list[str] | None]:
    replies = yield from reader.ask(script, reader.partitions, *args)
    return None if 0 in replies else reader.gathered(replies)
