"""Common queries that would take longer to plan and set up than to answer.

A small script returns a few more records than are wanted, and Python tests or ranks them.
"""

from collections.abc import Sequence
from typing import Any

from ...indexes.base import Measure, SortKey
from ...indexes.filters import Lookup
from ...indexes.geo import Distance
from ...indexes.interval import Classes
from ...indexes.search import Search
from ...storage.encoding import END, is_point
from ...storage.scripts import Script
from ...storage.steps import Steps
from .cache import cache
from .hits import Hit
from .planner import Plan
from .reader import Reader

RECORD = Script(__package__, "guard", "record")
NEAREST = Script(__package__, "guard", "quadtree", "nearest")
REACHING = Script(__package__, "guard", "reaching")
RANKED = Script(__package__, "guard", "ranked")
BEST = Script(__package__, "guard", "best")
MAX_ROWS = 500
MAX_BEST = 50  # Rows of a search.
# Lua ranks so many postings of one word, or looks up so many in other words', sooner than the
# process can make a second call.
MAX_RANKED, MAX_LOOKED_UP = 1000, 200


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
    if len(measures) == 1 and stop and stop <= MAX_BEST and _is_plain_search(plan, measures[0]):
        return (yield from _best(reader, measures[0], stop))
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


def _is_plain_search(plan: Plan, search: Any) -> bool:
    """Tell whether the plan is for the best rows that have all of some words, in the only field."""
    if not (type(search) is Search and search.is_plain and len(search.fields) == 1):
        return False
    alone = len(plan.filters) == 1 and plan.filters[0] is search.filter
    return alone and not search.boost and plan.order[0] == SortKey(search, True)


def _best(reader: Reader, search: Any, stop: int) -> Steps[list[Hit] | None]:
    if len(reader.partitions) > 1:  # None of them would know the others' statistics.
        return None
    (field,), spans = search.fields, [span for _, span in search.counted]
    most, name = MAX_LOOKED_UP if spans[1:] else MAX_RANKED, field.postings.name
    # Postings that the process keeps tell when the call would be wasted.
    kept = [cache().get((reader.partitions[0].key, name, span)) for span in spans]
    counts = [each[1].count if each else 0 for each in kept]
    if min(counts) > most or max(counts) > 5 * MAX_RANKED:
        return None
    words = [word for word, _ in spans]
    (reply,) = yield from reader.ask(BEST, reader.partitions, name, field.total, stop, most, *words)
    if not reply:
        return None
    score = search.scorer(search.weights(reply[0]))
    return [(record, score(record.split(END))) for record in reader.gathered(reply[1:])]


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
    spans: Any
    postings, spans = lookup.terms[0]
    if not (postings.rank and plan.order[0] == (postings.rank, True, lookup.order[0].nulls_least)):
        return None
    term = spans[0][0]
    records = yield from _records(reader, RANKED, postings.name, term, stop, postings.before)
    return None if records is None else list(zip(records))


def _records(reader: Reader, script: Script, *args: Any) -> Steps[list[str] | None]:
    replies = yield from reader.ask(script, reader.partitions, *args)
    return None if 0 in replies else reader.gathered(replies)
