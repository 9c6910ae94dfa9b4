"""How many of a plan's rows have each value of a cell."""

from collections import Counter

from ..indexes.base import Cell
from ..indexes.filters import Between
from ..storage.encoding import END, SEP
from ..storage.scripts import Script
from ..storage.steps import Steps
from .planner import Plan
from .reader import Reader
from .scan import scan

TALLY = Script(__package__, "guard", "tally")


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
    if plan.others or len(rest) > 1 or len(inner) > 10:
        return None
    leading = (cell, *rest)
    for sorted_set in plan.schema.sorted_sets.values():
        parts = sorted_set.parts
        # A later part with several values would count a row once for each.
        repeats = any(part.group for part in parts[len(leading) :])
        if parts[: len(leading)] == leading and not repeats and sorted_set is not plan.schema.ids:
            return [sorted_set.name, *(edge for span in inner for edge in span)]
    return None
