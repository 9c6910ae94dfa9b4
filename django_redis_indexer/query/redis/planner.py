"""What the filters and the order of a query let the sorted sets do."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from ...schema.binding import Schema
from ...schema.filters import And, Between, Node, Not, Or, Predicate, Related, SortKey
from ...schema.structures import AccessPath, Cell, SortedSet
from ...storage.encoding import (
    EVERYTHING,
    NULL,
    SEP,
    Range,
    are_points,
    complement,
    equal_to,
    intersection,
    is_point,
    union,
)
from ..spec import Order, total_order

MAX_RANGES = 1000  # In one access path, so that counting it is quick.
UNSORTED, SORTED_BUT_FOR_TIES, SORTED = 0, 1, 2
Bounds = dict[Cell, Sequence[Range]]


def ranges_of(node: Node) -> tuple[Cell, Sequence[Range]] | None:
    """Return the cell and its ranges, if the node says no more than that."""
    if type(node) is Predicate:
        child = node.child
        return (child.cell, child.ranges) if type(child) is Between and not node.accesses else None
    if type(node) is Between:
        return node.cell, node.ranges
    if type(node) not in (Not, And, Or):
        return None
    found = [ranges_of(child) for child in node.below()]
    parts = [part for part in found if part and found[0] and part[0] is found[0][0]]
    if not parts or len(parts) < len(found):
        return None
    cell, ranges = parts[0]
    if type(node) is Or:
        return cell, union(span for _, spans in parts for span in spans)
    for _, more in parts[1:]:
        ranges = intersection(ranges, more)
    return cell, complement(ranges) if type(node) is Not else ranges


class Plan:
    """``bounds`` are the cells that the filters hold to ranges, and ``others`` the rest."""

    def __init__(self, schema: Schema, filters: Sequence[Node]) -> None:
        self.schema, self.filters = schema, filters
        self.bounds: Bounds = {}
        self.others: list[Node] = []
        self.joined: list[Node] = []  # The filters behind the bounds of to-many cells.
        for node in filters:
            self._add(node)
        self.is_empty = not all(self.bounds.values())
        # The cells that are held to one value.
        self.points = tuple([cell for cell, ranges in self.bounds.items() if is_point(ranges)])
        self.order: Order = ()
        self._known_accesses: list[AccessPath] | None = None

    @property
    def accesses(self) -> list[AccessPath]:
        """The access paths that each hold every match. A shortcut never needs them."""
        if self._known_accesses is None:
            self._known_accesses = [] if self.is_empty else list(self._accesses())
        return self._known_accesses

    def _add(self, node: Node) -> None:
        if type(node) is And:
            for child in node.children:
                self._add(child)
            return
        if type(node) is Related:
            # "Some related row has this value" reads like an equality on a column.
            found = ranges_of(node.child)
            found = found if found and is_point(found[1]) and found[0] not in self.bounds else None
            found = found if found and found[0].group else None
            self.joined += [node] if found else []
        else:
            found = ranges_of(node)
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
            for sorted_set in self.schema.sorted_sets.values():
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
        pk, keys = self.schema.key.cell, []
        for key in total_order(self.schema, order, reverse):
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
        if not (found := _one_range_of_shape(self.schema, tuple(bounds), self.points, self.order)):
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
            return self._access_over(self.schema.ids)
        return next((access for access in self.accesses if access.exact), None)

    def access_in_order(self) -> AccessPath | None:
        """Return the access path with the most matches early on, of those that are in order."""
        if not self.order:
            return self.exact_access() or next(
                iter(self.accesses), self._access_over(self.schema.ids)
            )
        accesses = [access for access in self.accesses if self.sortedness(access)]
        if not accesses and (first := self.order[0].by) not in self.bounds:
            leading = (s for s in self.schema.sorted_sets.values() if s.parts[:1] == (first,))
            accesses = [
                access
                for access in map(self._access_over, leading)
                if access and self.sortedness(access)
            ]
        if len(accesses) < 2:
            return accesses[0] if accesses else None
        return max(accesses, key=lambda a: (a.exact, self.sortedness(a), len(a.sorted_set.parts)))

    def sortedness(self, access: AccessPath) -> int:
        wanted, pk = self.order, self.schema.key.cell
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
    schema: Schema, bounded: tuple[Cell, ...], points: tuple[Cell, ...], order: Order
) -> tuple[SortedSet, tuple[Cell, ...] | None, Sequence[Cell], Cell] | None:
    """Plan once for all queries that differ only in their values, by planning with stand-ins.

    Return the sorted set, its order, the cells that lead its range, and the one that ends it.
    """
    stand_ins = [Between(c, [equal_to("1") if c in points else ("1", "2")]) for c in bounded]
    plan = Plan(schema, stand_ins)
    plan.order = order
    if not (access := plan._one_range()):
        return None
    parts, leading = access.sorted_set.parts, access.ranges[0][0].count(SEP)
    return access.sorted_set, access.order, parts[:leading], parts[leading]
