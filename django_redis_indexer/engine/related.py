"""Filters through a to-many relation, which must hold for one related row, as with a join."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ..storage.encoding import EVERYTHING
from ..storage.steps import Steps
from .arrays import (
    Array,
    Rows,
    distinct,
    length,
    marked,
    narrowed,
    numbers_of,
    overlap,
    refine_mask,
)
from .filters import (
    POSTINGS,
    RELATED_VALUES,
    And,
    Filter,
    Or,
    Predicate,
    Test,
    Wrapper,
    conjuncts,
    has_terms,
)
from .layout import Layout
from .segments import LargeSegment, Segment, SmallSegment
from .snapshot import MAX_RANGES
from .structures import Cell, Terms

MAX_JOINED = 5000  # Rows whose related rows are in memory at once.


def for_one_related_row(test: Filter, group: str) -> Filter:
    """Return a filter that holds if the test does for some one row of a to-many relation.

    As few tests as possible are put under a Related, which is slow. A row with no related rows
    counts as having one that is all NULL, as in a LEFT JOIN.
    """
    if not _cells_of(test, group):
        return test
    if type(test) is Or:
        return Or([for_one_related_row(child, group) for child in test.children])
    if type(test) is And:
        parts = list(conjuncts([test]))
        own = [part for part in parts if _cells_of(part, group)]
        rest = [part for part in parts if part not in own]
        # What must hold for one related row must also hold for each part alone, which is quicker.
        loose = [for_one_related_row(part, group) for part in own]
        if len(own) > 1 and all(cell.in_sql for cell in _cells_of(test, group)):
            loose = []
        joined = [Related(And(own), group)] if len(own) > 1 else []
        parts = [*rest, *loose, *joined]
        return parts[0] if len(parts) == 1 else And(parts)
    # A cell that SQL cannot test has postings of its own, which are for all its related rows.
    is_plain = all(isinstance(part, Test | Predicate | Or) for part in test.walk())
    if is_plain and not any(cell.in_sql for cell in _cells_of(test, group)):
        return test
    return Related(test, group)


def _free_cells(test: Filter) -> Iterator[Cell]:
    if isinstance(test, Test):
        yield test.cell
    elif type(test) is not Unjoined:
        bound = test.group if type(test) is Related else ""
        yield from (c for child in test.below() for c in _free_cells(child) if c.group != bound)


def _cells_of(test: Filter, group: str) -> set[Cell]:
    return {cell for cell in _free_cells(test) if cell.group == group}


@dataclass(slots=True, eq=False)
class Related(Wrapper):
    """Its child must hold for a single related row. Tags in the postings identify that row."""

    group: str

    def _terms(self, layout: Layout, test: Filter) -> Terms | None:
        """Return the terms to read for a test of one cell: those that pass, or else all."""
        cells = set(_free_cells(test))
        if len(cells) != 1 or any(type(part) in (Related, Unjoined) for part in test.walk()):
            return None
        cell, bound = cells.pop(), test.bound()
        if cell.group != self.group or cell not in layout.listed:
            return None
        ranges = bound[1] if bound and len(bound[1]) <= MAX_RANGES else [EVERYTHING]
        return Terms(layout.listed[cell], tuple(ranges))

    def _by_cell(self, layout: Layout) -> list[tuple[Filter, Terms]] | None:
        """Split the test into one for each cell, if postings can answer those."""
        if terms := self._terms(layout, self.child):
            return [(self.child, terms)]
        parts = self.child.below() if type(self.child) is And else ()
        found = [(part, terms) for part in parts if (terms := self._terms(layout, part))]
        return found if parts and len(found) == len(parts) else None

    def _exact_terms(self, layout: Layout) -> Terms | None:
        bound = self.child.bound()
        return self._terms(layout, self.child) if bound and len(bound[1]) <= MAX_RANGES else None

    def sources(self, layout: Layout) -> Sequence[Terms]:
        return [terms for _, terms in self._by_cell(layout) or () if terms.ranges != (EVERYTHING,)]

    def source_is_exact(self, layout: Layout) -> bool:
        return bool(self._exact_terms(layout) and self.sources(layout))

    def prepare(self, segment: LargeSegment) -> None:
        for _, terms in self._by_cell(segment.layout) or ():
            segment.want_posting_list(terms)

    def cost(self, layout: Layout) -> int:
        return POSTINGS if self._by_cell(layout) else RELATED_VALUES

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        found = None
        if type(segment) is not LargeSegment:
            pass
        elif terms := self._exact_terms(segment.layout):
            found = yield from has_terms(segment, terms, rows)
        elif tests := self._by_cell(segment.layout):
            found = yield from self._by_tags(segment, tests, rows)
        elif type(self.child) is And:  # Each part must hold for some related row.
            parts = [for_one_related_row(part, self.group) for part in self.child.children]
            cheap = And([part for part in parts if part.cost(segment.layout) < RELATED_VALUES])
            maybe = yield from cheap.mask(segment, rows)
            found = yield from refine_mask(rows, maybe, partial(self._by_values, segment))
        return (yield from self._by_values(segment, rows)) if found is None else found

    def _by_tags(
        self, segment: Segment, tests: Sequence[tuple[Filter, Terms]], rows: Rows
    ) -> Steps[Array | None]:
        pairs = []  # For each test, its related rows: each is its row's number and its own tag.
        for test, terms in tests:
            if not (posting_list := (yield from segment.posting_list(terms, length(rows)))):
                return None
            values = SmallSegment(segment.layout, {next(_free_cells(test)): posting_list.names})
            passes = posting_list.for_each_posting((yield from test.mask(values, values.every_row)))
            tagged = terms.postings.after
            own = posting_list.field(0, ">u8") if tagged else posting_list.numbers << 32
            pairs.append(distinct(narrowed(own.astype(np.uint64), passes)))
        numbers = distinct((reduce(np.intersect1d, pairs) >> 32).astype(np.intp))
        return marked(overlap(numbers_of(rows), numbers)[0], length(rows))

    def _by_values(self, segment: Segment, rows: Rows) -> Steps[Array]:
        numbers, found = numbers_of(rows), np.zeros(length(rows), bool)
        for start in range(0, len(numbers), MAX_JOINED):
            some = numbers[start : start + MAX_JOINED]
            parts = {}
            for cell in _cells_of(self.child, self.group):
                parts[cell] = list(map(cell.split, (yield from segment.values(cell, some))))
            # After a conflict the cells may be of different versions, and have unequal lengths.
            sizes = [min(map(len, row)) for row in zip(*parts.values(), strict=True)]
            columns = {
                cell: [
                    value for own, size in zip(split, sizes, strict=True) for value in own[:size]
                ]
                for cell, split in parts.items()
            }
            owners = np.arange(len(some)).repeat(sizes)
            joined = _Joined(segment, some.take(owners), columns)
            passes = yield from self.child.mask(joined, joined.every_row)
            found[narrowed(owners, passes) + start] = True
        return found


class _Joined(SmallSegment):
    """A join: one row for each related row. Cells outside the relation come from the parent row."""

    def __init__(self, parent: Segment, owners: Array, columns: dict[Cell, list[str]]) -> None:
        super().__init__(parent.layout, columns)
        self.parent, self.owners, self.own = parent, owners, set(columns)

    def values(self, cell: Cell, rows: Rows, longest: int = 0) -> Steps[list[str]]:
        if cell in self.own:
            return (yield from super().values(cell, rows))
        owners, places = np.unique(self.owners[rows], return_inverse=True)
        values = yield from self.parent.values(cell, owners)
        return [values[at] for at in places.tolist()]


class Unjoined(Wrapper):
    """Tests its child against all the related rows, even inside a Related, as a subquery would."""

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        if type(segment) is not _Joined:
            return (yield from self.child.mask(segment, rows))
        owners, places = np.unique(segment.owners[rows], return_inverse=True)
        return (yield from self.mask(segment.parent, owners)).take(places)
