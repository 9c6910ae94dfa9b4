"""Go through a query's rows in order, a batch at a time, until enough of them have been kept.

This serves what the engine cannot decide from one row's cells: a filter that only the database can
test, and whether a row is the first of its group.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..engine.filters import Between, Not
from ..engine.paging import page
from ..engine.planner import Plan
from ..engine.reader import Reader
from ..engine.scores import Hit, Score
from ..engine.structures import Cell
from ..storage.encoding import END, equal_to
from ..storage.steps import Steps

Check = Callable[[Sequence[Hit]], list[Hit]]  # Returns those that pass, in order. It may block.
GROWTH = 4  # From one batch to the next.


class Sieve(NamedTuple):
    first_batch: int
    checks: Sequence[Check] = ()
    group: Cell | None = None  # Only the first row with each value of it is kept.
    most_rejected: float = float("inf")  # After so many have failed a check, it gives up.


def sift(
    reader: Reader, plan: Plan, scores: Sequence[Score], wanted: int | None, sieve: Sieve
) -> Steps[tuple[list[Hit], bool]]:
    """Return at least the first ``wanted`` rows that pass and True, or fewer rows and False.

    Each batch starts from the first row again, so that a write in between makes it skip none.
    """
    group, size = sieve.group, None if wanted is None else sieve.first_batch
    kept: dict[str, Hit] = {}  # By the row's group, or its id.
    seen: set[str] = set()
    rejected, kept_by = 0, group.position if group else 0
    reader.slots += (kept_by,)
    while True:
        hits = yield from page(reader, plan, scores, 0, size, in_sequence=True)
        new = [h for h in hits if id_of(h) not in seen and _cell(h, kept_by) not in kept]
        seen.update(map(id_of, new))
        rejected += len(new)
        for check in sieve.checks:
            new = (yield partial(check, new)) if new else new
        rejected -= len(new)
        for hit in new:
            kept.setdefault(_cell(hit, kept_by), hit)
        is_whole = wanted is None or size is None or len(kept) >= wanted or len(hits) < size
        if is_whole or rejected >= sieve.most_rejected:
            return [*kept.values()], is_whole
        if group:
            counts = Counter(_cell(hit, kept_by) for hit in hits)
            large = [value for value, n in counts.items() if value in kept and 8 * n > len(hits)]
            plan = _without_groups(plan, group, large)
        size = GROWTH * len(hits)


def _without_groups(plan: Plan, group: Cell, values: Sequence[str]) -> Plan:
    """Filter out groups that already have their row, since one may hold a million more."""
    if not values:
        return plan
    others = Not(Between(group, [equal_to(value) for value in sorted(values)]))
    return Plan(plan.layout, [*plan.filters, others]).sort(plan.order)


def id_of(hit: Hit) -> str:
    return _cell(hit, 0)


def _cell(hit: Hit, position: int) -> str:
    record: str = hit[0]
    return record.split(END, position + 1)[position]
