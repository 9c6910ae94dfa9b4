"""A page of a plan's rows, or their number: in one call if a range of a sorted set has them.

Anything else is worked out from arrays, starting in selection.py.
"""

from collections.abc import Sequence
from typing import Any

from ...indexes.autocomplete import WholeWords
from ...indexes.geo import Distance
from ...indexes.interval import Classes
from ...schema.filters import Predicate, Score, SortKey
from ...schema.structures import AccessPath, Dictionary
from ...search.ranking import Search
from ...storage.encoding import END, SEP, Range
from ...storage.server import Script
from ...storage.steps import Steps, gather
from ...sync.generations import Partition
from .cache import cache
from .hits import Hit, sort
from .masks import values_in
from .paging import page
from .planner import MAX_RANGES, Plan
from .reader import Reader
from .selection import select
from .snapshot import Snapshot, access_arguments

PAGE, COUNT = Script(__package__, "page"), Script(__package__, "count")
MEMBER = Script(__package__, "member", raw=True)
RECORD, NEAREST = Script(__package__, "record"), Script(__package__, "nearest")
STABBING, TOP_K = Script(__package__, "stabbing"), Script(__package__, "top_k")
COMPLETIONS = Script(__package__, "completions")

SHALLOW = 60  # An offset up to this is cheaper to fetch from every partition than to locate.
MAX_ROWS = 500
MAX_TOP_K = 50  # Rows of a search.
# Lua ranks so many postings of one word, or looks up so many in other words', sooner than the
# process can make a second call.
MAX_RANKED, MAX_LOOKED_UP = 1000, 200


def rows(
    reader: Reader,
    plan: Plan,
    scores: Sequence[Score],
    start: int,
    stop: int | None,
    ids_suffice: bool = False,
) -> Steps[list[Hit]]:
    if plan.is_empty or start == stop:
        return []
    if plan.order and type(first := plan.order[0].by) is WholeWords:
        scores = (*scores, first)  # A lookup has brought it, and it only sorts.
    if (steps := _shortcut(reader, plan, scores, stop)) and (
        hits := (yield from steps)
    ) is not None:
        return (sort(hits, plan.order, scores) if len(hits) > 1 else hits)[start:stop]
    if not scores and (access := plan.one_range()):
        steps = RankRange(access, plan).page(reader, reader.holding(plan), start, stop, ids_suffice)
        if (hits := (yield from steps)) is not None:
            return hits
    return (yield from page(reader, plan, scores, start, stop))


def count(reader: Reader, plan: Plan) -> Steps[int]:
    if plan.is_empty:
        return 0
    partitions = reader.holding(plan)
    if (access := plan.one_range() or plan.exact_access()) and access.spellings:
        asked = [
            Snapshot(reader, each).ask("count", *access_arguments(access)) for each in partitions
        ]
        return sum((yield from gather(asked)))
    if access:
        edges = _edges(access.ranges)
        return sum((yield from reader.ask(COUNT, partitions, access.sorted_set.name, *edges)))
    if len(plan.bounds) == 1 and not plan.others:
        ((cell, ranges),) = plan.bounds.items()
        dictionary = plan.schema.dictionaries.get(cell)
        if dictionary and len(ranges) <= MAX_RANGES and (values := values_in(ranges)):
            counts = [_having(Snapshot(reader, each), dictionary, *values) for each in partitions]
            return sum((yield from gather(counts)))
    if len(plan.others) == 1 and not plan.bounds:
        (node,) = plan.others
        if type(node) is Predicate and node.exact and len(node.terms) == len(node.terms[0][1]) == 1:
            counts = [_listed(Snapshot(reader, each), node) for each in partitions]
            return sum((yield from gather(counts)))
    return sum(
        each.count() for each in (yield from select(reader, partitions, plan, wants="number"))
    )


def _edges(ranges: Sequence[Range]) -> list[str]:
    edges: list[str] = []
    for low, high in ranges:
        edges += "[" + low, "(" + high
    return edges


def _listed(snapshot: Snapshot, predicate: Predicate) -> Steps[int]:
    (listing,) = yield from snapshot.postings(*predicate.terms[0])
    if not snapshot.records:
        return listing.count if listing.is_simple else len(listing.rows)
    changed = sum(predicate.holds(each.split(END)) for each in snapshot.records.values() if each)
    return len(snapshot.from_arrays(snapshot.within(listing.rows))) + changed


def _having(
    snapshot: Snapshot, dictionary: Dictionary, values: Sequence[str], negated: bool
) -> Steps[int]:
    count = sum(rows for _, rows in (yield from snapshot.codes(dictionary, values)))
    return snapshot.rows - count if negated else count


class RankRange:
    """One range that holds just the matches, in order, so that an offset is a rank."""

    def __init__(self, access: AccessPath, plan: Plan) -> None:
        ((low, high),) = access.ranges
        self.low: str | bytes = "[" + low
        self.high: str | bytes = "(" + high
        self.name, self.order = access.sorted_set.name, plan.order
        self.reverse = int(bool(plan.order) and plan.order[0].descending)

    def page(
        self,
        reader: Reader,
        partitions: Sequence[Partition],
        start: int,
        stop: int | None,
        ids_suffice: bool,
    ) -> Steps[list[Hit] | None]:
        """Return None if the page is too long for one call."""
        alone, size = len(partitions) == 1, None if stop is None else stop - start
        if not alone:
            start = yield from self._skip(reader, partitions, start)
        skip, limit = start if alone else 0, -1 if size is None else size if alone else start + size
        args = self.name, self.low, self.high, skip, limit, self.reverse
        if ids_suffice and alone:  # Several partitions' rows are merged by their records.
            (entries,) = yield from reader.ask(PAGE, partitions, *args, "ids")
            return None if entries == 0 else [(each.rpartition(SEP)[2],) for each in entries]
        if (records := reader.records((yield reader.calls(PAGE, partitions, *args)))) is None:
            return None
        hits: list[Hit] = list(zip(records))
        if alone:
            return hits
        return sort(hits, self.order, ())[start : None if size is None else start + size]

    def _skip(self, reader: Reader, partitions: Sequence[Partition], offset: int) -> Steps[int]:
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
            passed = (b"[" + pivot, self.high) if self.reverse else (self.low, b"[" + pivot)
            sizes = yield from reader.ask(COUNT, partitions, self.name, *passed)
            offset = max(0, offset - sum(sizes))
            self.low, self.high = (
                (self.low, b"(" + pivot) if self.reverse else (b"(" + pivot, self.high)
            )
        return offset


# Common queries that would take longer to set up arrays for than to answer. A small script returns
# a few more records than are wanted, and Python tests or ranks them.


def _shortcut(
    reader: Reader, plan: Plan, scores: Sequence[Score], stop: int | None
) -> Steps[list[Hit] | None] | None:
    """Return the steps that give at least the first ``stop`` hits, in no order, or give up."""
    if not scores and plan.schema.key.cell in plan.points:
        return _by_key(reader, plan)
    if plan.bounds or not (plan.others and plan.order):
        return None
    if len(scores) == 1 and stop and stop <= MAX_ROWS and _is_plain_nearest(plan):
        return _nearest(reader, plan, stop)
    if len(scores) == 1 and stop and stop <= MAX_TOP_K and _is_plain_search(plan, scores[0]):
        return _top_k(reader, scores[0], stop)
    predicate = plan.others[0]
    if len(plan.others) > 1 or type(predicate) is not Predicate or scores:
        return None
    if predicate.exact and stop and stop <= MAX_ROWS:
        return _completions(reader, plan, predicate, stop)
    return _interval(reader, predicate)


def _by_key(reader: Reader, plan: Plan) -> Steps[list[Hit] | None]:
    ((row_id, _),) = plan.bounds[plan.schema.key.cell]
    found = reader.records((yield reader.calls(RECORD, reader.holding(plan), row_id))) or []
    if len(plan.bounds) > 1 or plan.others:
        found = [r for r in found if all(node.holds(r.split(END)) for node in plan.filters)]
    return list(zip(found))


def _is_plain_nearest(plan: Plan) -> bool:
    """Tell whether the plan is for the nearest rows, with no filter but on how far they are."""
    if plan.bounds or not plan.order:
        return False
    by, descending, _ = plan.order[0]
    return type(by) is Distance and not descending and None not in map(by.reach_of, plan.others)


def _nearest(reader: Reader, plan: Plan, stop: int) -> Steps[list[Hit] | None]:
    distance: Any = plan.order[0].by
    reach = min(map(distance.reach_of, plan.others))
    records = reader.records(
        (yield reader.calls(NEAREST, reader.partitions, *distance.origin(), reach, stop))
    )
    if not records:
        return records  # type: ignore[return-value]
    return [hit for hit in zip(records, distance.of(records), strict=True) if hit[1] <= reach]


def _is_plain_search(plan: Plan, search: Any) -> bool:
    """Tell whether the plan is for the best rows that have all of some words, in the only field."""
    if not (type(search) is Search and search.is_plain and len(search.fields) == 1):
        return False
    alone = len(plan.filters) == 1 and plan.filters[0] is search.filter
    return alone and not search.boost and plan.order[0] == SortKey(search, True)


def _top_k(reader: Reader, search: Any, stop: int) -> Steps[list[Hit] | None]:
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
    (reply,) = yield from reader.ask(
        TOP_K, reader.partitions, name, field.total, stop, most, *words
    )
    if not reply:
        return None
    rank_of = search.scorer(search.weights(reply[0]))
    return [(record, rank_of(record.split(END))) for record in reader.records(reply[1:]) or ()]


def _interval(reader: Reader, predicate: Predicate) -> Steps[list[Hit] | None]:
    access = predicate.accesses[0] if predicate.accesses else None
    if not access or type(access.ranges) is not Classes:
        return None
    edges = _edges(access.ranges.likely())
    records = reader.records(
        (
            yield reader.calls(
                STABBING, reader.partitions, access.sorted_set.name, access.ranges.value, *edges
            )
        )
    )
    return None if records is None else [(r,) for r in records if predicate.holds(r.split(END))]


def _completions(
    reader: Reader, plan: Plan, predicate: Predicate, stop: int
) -> Steps[list[Hit] | None]:
    """Postings that start with their row's rank have the best rows last.

    That rank may be rough, so all that tie with the last are read, and their records decide.
    """
    spans: Any
    postings, spans = predicate.terms[0]
    if not (
        postings.rank and plan.order[0] == (postings.rank, True, predicate.order[0].nulls_least)
    ):
        return None
    term = spans[0][0]
    records = reader.records(
        (
            yield reader.calls(
                COMPLETIONS, reader.partitions, postings.name, term, stop, postings.before
            )
        )
    )
    return None if records is None else list(zip(records))
