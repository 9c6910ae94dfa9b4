"""Filters, which tell for some rows of a segment whether each matches."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ..storage.encoding import Range, are_points, complement, intersection, union
from ..storage.steps import Steps
from . import columns
from .arrays import Array, Rows, flags, length, refine_mask
from .layout import Layout
from .segments import LargeSegment, Segment
from .structures import AccessPath, Cell, Cells, Terms

# What a filter costs for each row, by what it reads. The cheaper ones of a query go first.
POSTINGS, COLUMN, VALUES, RELATED_VALUES = range(4)
MAX_LISTED = 64  # For more values of a cell, its column is quicker than their postings.
Bound = tuple[Cell, Sequence[Range]]


class Filter:
    __slots__ = ("matches",)  # Set by matching.py, so that a page and its count test it once.
    matches: Any

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        """Return a mask of the rows that match. The caller must not modify it."""
        raise NotImplementedError

    def sources(self, layout: Layout) -> Sequence[Terms]:
        """Return sources: sets of terms, each of whose rows include every match."""
        return ()

    def source_is_exact(self, layout: Layout) -> bool:
        """Tell whether the filter has one source, and every row of that source matches."""
        return False

    def prepare(self, segment: LargeSegment) -> None:
        """Say which arrays mask() will use, so that those come with the query's first call."""
        for child in self.below():
            child.prepare(segment)

    def cost(self, layout: Layout) -> int:
        return max([child.cost(layout) for child in self.below()], default=POSTINGS)

    def bound(self) -> Bound | None:
        """Return a cell and its ranges, if the filter is exactly "the cell is in these ranges"."""
        return None

    def below(self) -> Sequence["Filter"]:
        """Return the child filters."""
        return ()

    def walk(self) -> Iterator["Filter"]:
        yield self
        for child in self.below():
            yield from child.walk()


@dataclass(slots=True, eq=False)
class Test(Filter):
    """A filter of one cell. It needs only holds(), and is quicker with a mask() of its own."""

    cell: Cell

    def holds(self, cells: Cells) -> bool:
        raise NotImplementedError

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        cells, verdicts = [""] * (self.cell.position + 1), []
        for cells[-1] in (yield from segment.values(self.cell, rows)):
            verdicts.append(self.holds(cells))
        return flags(verdicts)

    def prepare(self, segment: LargeSegment) -> None:
        segment.want_cells(self.cell)

    def cost(self, layout: Layout) -> int:
        return VALUES


@dataclass(slots=True, eq=False)
class Between(Test):
    ranges: Sequence[Range]  # Sorted and disjoint.

    def bound(self) -> Bound:
        return self.cell, self.ranges

    def _terms(self, layout: Layout) -> tuple[Terms, bool] | None:
        """Return the terms to read, if the cell has postings, and whether to negate their rows."""
        if self.cell.group or not (postings := layout.listed.get(self.cell)):
            return None
        ranges, negated = self.ranges, False
        if not are_points(ranges) and are_points(others := complement(ranges)):
            ranges, negated = others, True
        if self.cell in layout.packed and not (len(ranges) <= MAX_LISTED and are_points(ranges)):
            return None
        return Terms(postings, tuple(ranges)), negated

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        layout = segment.layout
        if found := self._terms(layout):
            if (mask := (yield from has_terms(segment, found[0], rows))) is not None:
                return ~mask if found[1] else mask
        elif column := layout.packed.get(self.cell):
            return (yield from columns.between(segment, column, self.ranges, rows))
        return (yield from columns.by_values(segment, self.cell, self.ranges, rows))

    def sources(self, layout: Layout) -> Sequence[Terms]:
        found = self._terms(layout)
        return [found[0]] if found and not found[1] else ()

    def source_is_exact(self, layout: Layout) -> bool:
        return bool(self.sources(layout))

    def prepare(self, segment: LargeSegment) -> None:
        if found := self._terms(segment.layout):
            segment.want_posting_list(found[0])
        else:
            Test.prepare(self, segment)

    def cost(self, layout: Layout) -> int:
        if self.cell in layout.listed and not self.cell.group:
            return POSTINGS
        return COLUMN if self.cell in layout.packed else VALUES


def has_terms(segment: Segment, terms: Terms, rows: Rows) -> Steps[Array | None]:
    posting_list = yield from segment.posting_list(terms, length(rows))
    return posting_list.has(rows, segment.size) if posting_list else None


@dataclass(slots=True, eq=False)
class Branch(Filter):
    children: Sequence[Filter]

    def below(self) -> Sequence[Filter]:
        return self.children

    def _by_cost(self, layout: Layout) -> list[tuple[int, Filter]]:
        found = [(child.cost(layout), child) for child in self.children]
        return sorted(found, key=lambda pair: pair[0])

    def _bounds(self) -> tuple[Cell, list[Sequence[Range]]] | None:
        found = [bound for child in self.children if (bound := child.bound())]
        alike = [ranges for cell, ranges in found if cell is found[0][0]]
        return (found[0][0], alike) if alike and len(alike) == len(self.children) else None


class And(Branch):
    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        return self.narrow(segment, rows, None)

    def narrow(self, segment: Segment, rows: Rows, mask: Array | None) -> Steps[Array]:
        """Like mask(), but only rows that are set in ``mask`` can match."""
        for cost, child in self._by_cost(segment.layout):
            if mask is None:
                mask = yield from child.mask(segment, rows)
            else:
                mask = yield from refine_mask(
                    rows, mask, partial(child.mask, segment), cost < VALUES
                )
        return np.ones(length(rows), bool) if mask is None else mask

    def sources(self, layout: Layout) -> Sequence[Terms]:
        return [terms for child in self.children for terms in child.sources(layout)]

    def bound(self) -> Bound | None:
        found = self._bounds()
        return found and (found[0], reduce(intersection, found[1]))


class Or(Branch):
    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        if bound := self.bound():
            return (yield from Between(*bound).mask(segment, rows))
        found = np.zeros(length(rows), bool)
        for cost, child in self._by_cost(segment.layout):
            test = partial(child.mask, segment)
            found |= yield from (test(rows) if cost < VALUES else refine_mask(rows, ~found, test))
        return found

    def prepare(self, segment: LargeSegment) -> None:
        for child in [Between(*bound)] if (bound := self.bound()) else self.children:
            child.prepare(segment)

    def bound(self) -> Bound | None:
        found = self._bounds()
        return found and (found[0], union(span for ranges in found[1] for span in ranges))


class Xor(Branch):
    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        found = np.zeros(length(rows), bool)
        for child in self.children:
            found ^= yield from child.mask(segment, rows)
        return found


@dataclass(slots=True, eq=False)
class Wrapper(Filter):
    child: Filter

    def below(self) -> Sequence[Filter]:
        return (self.child,)

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        return self.child.mask(segment, rows)


class Not(Wrapper):
    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        return ~(yield from self.child.mask(segment, rows))

    def bound(self) -> Bound | None:
        found = self.child.bound()
        return found and (found[0], complement(found[1]))


@dataclass(slots=True, eq=False)
class Predicate(Wrapper):
    """One argument of filter(): its test, and the structures that can find its rows."""

    # For a lookup that Django lacks: takes the database vendor, and returns a Q that is never NULL.
    sql: Callable[[str], Any] | None = None
    accesses: Sequence[AccessPath] = ()  # A Between needs none: the planner finds its sorted sets.
    order: tuple[Any, ...] = ()  # The SortKeys to use if the query asks for none.
    terms: Sequence[Terms] = ()  # Every match is in each of these.
    exact: bool = False  # Every row that is in each of them matches.
    # A shortcut to the first rows of a query that has no other filter: see Score.top(). It takes
    # the reader, the order, and how many rows are wanted, or None for all.
    top: Callable[..., Steps[Any]] | None = None

    def bound(self) -> Bound | None:
        return None if self.accesses or self.terms else self.child.bound()

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        masks, exact = [], self.exact
        for terms in self.terms:
            masks.append((yield from has_terms(segment, terms, rows)))
        for access in self.accesses:
            if access.spellings and (ranges := (yield from segment.spellings(access))) is not None:
                (cell,), exact = access.sorted_set.parts, access.exact
                masks.append((yield from Between(cell, ranges).mask(segment, rows)))
        if not (known := [mask for mask in masks if mask is not None]):
            return (yield from self.child.mask(segment, rows))
        found: Array = reduce(np.logical_and, known)
        if exact and len(known) == len(masks):
            return found
        return (yield from refine_mask(rows, found, partial(self.child.mask, segment)))

    def sources(self, layout: Layout) -> Sequence[Terms]:
        return self.terms or self.child.sources(layout)

    def source_is_exact(self, layout: Layout) -> bool:
        return (
            self.exact and len(self.terms) == 1
            if self.terms
            else self.child.source_is_exact(layout)
        )

    def prepare(self, segment: LargeSegment) -> None:
        for terms in self.terms:
            segment.want_posting_list(terms)
        for access in self.accesses:
            if access.spellings:
                segment.want_spellings(access)
        if not self.exact:
            self.child.prepare(segment)

    def cost(self, layout: Layout) -> int:
        return POSTINGS if self.exact else self.child.cost(layout)


NOTHING = Or(())


def conjuncts(filters: Iterable[Filter], whole: Container[Filter] = ()) -> Iterator[Filter]:
    for each in filters:
        if type(each) is And and each not in whole:
            yield from conjuncts(each.children, whole)
        else:
            yield each


def cells_in(*filters: Filter) -> set[Cell]:
    return {part.cell for each in filters for part in each.walk() if isinstance(part, Test)}
