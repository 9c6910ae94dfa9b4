"""The query planner: which sorted sets can serve a query's filters and its order."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from ..storage.encoding import (
    EVERYTHING,
    NULL,
    SEP,
    Range,
    are_points,
    equal_to,
    intersection,
    is_point,
)
from ..storage.keys import partition_of
from .filters import And, Between, Filter, Not, Or, Predicate
from .layout import Layout
from .reader import Partition, Reader
from .related import Related
from .scores import Order, SortKey, total_order
from .snapshot import MAX_RANGES
from .structures import AccessPath, Cell, SortedSet, Terms

MAX_BRANCHES = 8  # Of an OR whose rows are listed.
UNSORTED, SORTED_BUT_FOR_TIES, SORTED = 0, 1, 2
Bounds = dict[Cell, Sequence[Range]]


class Plan:
    """A query's filters and order.

    ``bounds`` has the ranges that the filters allow for each cell, and ``others`` has the remaining
    filters.
    """

    def __init__(self, layout: Layout, filters: Sequence[Filter]) -> None:
        self.layout, self.filters = layout, filters
        self.bounds: Bounds = {}
        self.others: list[Filter] = []
        self.joined: list[Filter] = []  # The filters behind the bounds of to-many cells.
        for node in filters:
            self._add(node)
        self.is_empty = not all(self.bounds.values())
        # The cells that the filters restrict to one value.
        self.points = tuple([cell for cell, ranges in self.bounds.items() if is_point(ranges)])
        self.order: Order = ()
        self._known_accesses: list[AccessPath] | None = None

    @property
    def accesses(self) -> list[AccessPath]:
        """The access paths that each include every match.

        They are found lazily, since shortcuts need none.
        """
        if self._known_accesses is None:
            self._known_accesses = [] if self.is_empty else list(self._accesses())
        return self._known_accesses

    @cached_property
    def conjuncts(self) -> list[Filter]:
        """The filters, with those on one cell brought together."""
        bounds = [Between(cell, spans) for cell, spans in self.bounds.items() if not cell.group]
        return [*bounds, *self.others, *self.joined]

    def branches(self) -> list[tuple[list[AccessPath], Sequence[Terms]]]:
        """Return the sources of each branch of the first OR, if each has some."""
        either = next((node.children for node in self.others if type(node) is Or), ())
        found = []
        for child in either if len(either) <= MAX_BRANCHES else ():
            plan = Plan(self.layout, [child])
            found.append((plan.accesses, And(plan.conjuncts).sources(self.layout)))
            if not any(found[-1]):
                return []
        return found

    def partitions_to_read(self, reader: Reader) -> Sequence[Partition]:
        """Return the partitions that may have matching rows."""
        partitions = reader.partitions
        ids = self.bounds.get(self.layout.id_cell) if len(partitions) > 1 else None
        if not ids or not are_points(ids):
            return partitions
        return [partitions[n] for n in {partition_of(each, len(partitions)) for each, _ in ids}]

    def _add(self, node: Filter) -> None:
        if type(node) is And:
            for child in node.children:
                self._add(child)
            return
        if type(node) is Related:
            # "Some related row has this value" reads like an equality on a column.
            found = node.child.bound()
            found = found if found and is_point(found[1]) and found[0] not in self.bounds else None
            found = found if found and found[0].group else None
            self.joined += [node] if found else []
        else:
            found = node.bound()
        if found is None and type(node) is Not and type(node.child) in (Not, Or):
            # Each part of NOT (a OR b) can narrow the search by itself.
            parts = node.child.below()
            for part in parts if type(node.child) is Not else map(Not, parts):
                self._add(part)
        elif found is None:
            self.others.append(node)
        elif found[0] in self.bounds:
            self.bounds[found[0]] = intersection(self.bounds[found[0]], found[1])
        else:
            self.bounds[found[0]] = found[1]

    def _accesses(self) -> Iterator[AccessPath]:
        if self.bounds:
            for sorted_set in self.layout.sorted_sets.values():
                bounded = sorted_set.parts and sorted_set.parts[0] in self.bounds
                if bounded and (access := self._access_over(sorted_set)):
                    yield access
        alone = len(self.others) == 1 and not self.bounds
        for node in self.others:
            if type(node) is Predicate:
                for access in node.accesses:
                    yield access if alone or not access.exact else access._replace(exact=False)

    def _access_over(self, sorted_set: SortedSet) -> AccessPath | None:
        """Use a sorted set as SQL uses an index on several columns."""
        parts = sorted_set.parts
        ranges, used = self.bounds.get(parts[0], (EVERYTHING,)), 1
        if len(ranges) > MAX_RANGES:
            return None
        order = parts[1:] if is_point(ranges) else parts
        # A part narrows the ranges only if each part before it is held to single values.
        for cell in parts[1:]:
            inner = self.bounds.get(cell)
            if not (inner and are_points(ranges) and len(ranges) * len(inner) <= MAX_RANGES):
                break
            ranges = [(f"{at}{SEP}{a}", f"{at}{SEP}{b}") for at, _ in ranges for a, b in inner]
            used += 1
            order = parts[used:] if is_point(ranges) else order
        repeats = any(cell.group for cell in order)
        exact = self.bounds.keys() <= set(parts[:used]) and not self.others and not repeats
        return AccessPath(sorted_set, ranges, None if repeats else order, exact)

    def natural_order(self) -> Order:
        """Return the cheapest order to read in. It must not depend on the data, to be stable."""
        for access in self.accesses:
            if access.exact and access.order is not None:
                return tuple(map(SortKey, access.order))
        return ()

    def sort(self, order: Order, reverse: bool = False) -> "Plan":
        """Break ties, and leave out the keys on which all matches agree."""
        pk, keys = self.layout.id_cell, []
        for key in total_order(self.layout, order, reverse):
            if key.nulls_least and self._has_no_null(key):
                key = key._replace(nulls_least=False)
            if key.by is pk or key.by not in self.points:
                keys.append(key)
        self.order = tuple(keys)
        return self

    def _has_no_null(self, key: SortKey) -> bool:
        return all(high <= NULL for _, high in self.bounds.get(key.by, [EVERYTHING]))  # type: ignore[arg-type]

    def one_range(self) -> AccessPath | None:
        """Return the range that holds just the matches and in the wanted order, if one does."""
        bounds = self.bounds
        if self.others or sum(map(len, bounds.values())) != len(bounds):
            return self._one_range()
        if not (found := _one_range_of_shape(self.layout, tuple(bounds), self.points, self.order)):
            return None
        sorted_set, order, leading, last = found
        low, high = bounds[last][0] if bounds else EVERYTHING
        head = "".join([bounds[cell][0][0] + SEP for cell in leading]) if leading else ""
        return AccessPath(sorted_set, ((head + low, head + high),), order, True)

    def _one_range(self) -> AccessPath | None:
        access = self.access_in_order()
        fits = access and access.exact and not access.spellings and len(access.ranges) == 1
        return access if access and fits and self.sortedness(access) == SORTED else None

    def exact_access(self) -> AccessPath | None:
        """Return an access path that holds each match once, and no other row."""
        if not (self.bounds or self.others):
            return self._access_over(self.layout.ids)
        return next((access for access in self.accesses if access.exact), None)

    def access_in_order(self) -> AccessPath | None:
        """Return the access path with the most matches early on, of those that are in order."""
        if not self.order:
            return self.exact_access() or next(
                iter(self.accesses), self._access_over(self.layout.ids)
            )
        accesses = [access for access in self.accesses if self.sortedness(access)]
        if not accesses and (first := self.order[0].by) not in self.bounds:
            leading = (s for s in self.layout.sorted_sets.values() if s.parts[:1] == (first,))
            accesses = [
                access
                for access in map(self._access_over, leading)
                if access and self.sortedness(access)
            ]
        if len(accesses) < 2:
            return accesses[0] if accesses else None
        return max(accesses, key=lambda a: (a.exact, self.sortedness(a), len(a.sorted_set.parts)))

    def sortedness(self, access: AccessPath) -> int:
        wanted, pk = self.order, self.layout.id_cell
        if not wanted:
            return SORTED
        if access.order is None:
            return UNSORTED
        given = [cell for cell in access.order if cell is pk or cell not in self.points]
        descending = wanted[0].descending
        for position, cell in enumerate([*given, pk]):
            if wanted[position] != (cell, descending, False):
                return SORTED_BUT_FOR_TIES if 0 < position == len(given) else UNSORTED
            if cell is pk:
                break
        return SORTED


@lru_cache(maxsize=4096)
def _one_range_of_shape(
    layout: Layout, bounded: tuple[Cell, ...], points: tuple[Cell, ...], order: Order
) -> tuple[SortedSet, tuple[Cell, ...] | None, Sequence[Cell], Cell] | None:
    """Plan once for all queries that differ only in their values, by using placeholder values.

    Return the sorted set, its order, the cells that lead its range, and the one that ends it.
    """
    stand_ins = [Between(c, [equal_to("1") if c in points else ("1", "2")]) for c in bounded]
    plan = Plan(layout, stand_ins)
    plan.order = order
    if not (access := plan._one_range()):
        return None
    parts, leading = access.sorted_set.parts, access.ranges[0][0].count(SEP)
    return access.sorted_set, access.order, parts[:leading], parts[leading]
