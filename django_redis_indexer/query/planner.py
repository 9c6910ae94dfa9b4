"""List the ways to find a query's rows. Lua counts them, and takes the cheapest."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from ..indexes.base import Cell, Scan, SortedSet, SortKey
from ..indexes.filters import And, Between, Lookup, Node, Not, Or, Related, Unjoined, Xor
from ..indexes.schema import Schema
from ..storage.encoding import (
    EVERYTHING,
    SEP,
    Range,
    are_points,
    complement,
    intersection,
    is_point,
    union,
)
from .lookups import conjuncts
from .ordering import Order, total_order

MAX_RANGES = 1000  # In one way, so that counting it is quick.
MAX_UNIONS = 4
UNSORTED, SORTED_BUT_FOR_TIES, SORTED = 0, 1, 2
Bounds = dict[Cell, Sequence[Range]]


class Way(NamedTuple):
    """Scans that together hold every match."""

    scans: Sequence[Scan]
    exact: bool = False  # They hold each match once, and nothing else.
    order: tuple[Cell, ...] | None = None


def ranges_of(node: Node) -> tuple[Cell, Sequence[Range]] | None:
    """Return the cell and its ranges, if the node says no more than that."""
    if type(node) is Lookup:
        child = node.child
        return (child.cell, child.ranges) if type(child) is Between and not node.scans else None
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
        self.listed: set[Cell] = set()  # Those with a long list, even if another filter cuts it.
        for node in conjuncts(filters):
            self._add(node)
        self.is_empty = not all(self.bounds.values())
        self.order: Order = ()
        self._known_ways: list[Way] | None = None

    @property
    def ways(self) -> list[Way]:
        """Listed on first use, since a shortcut needs none."""
        if self._known_ways is None:
            self._known_ways = [] if self.is_empty else [*self._ways(), *self._ways_in_order()]
        return self._known_ways

    def _add(self, node: Node) -> None:
        if type(node) is Related:
            # "Some related row has this value" reads like an equality on a column.
            found = ranges_of(node.child)
            found = found if found and is_point(found[1]) and found[0] not in self.bounds else None
        else:
            found = ranges_of(node)
        if found and len(found[1]) > MAX_RANGES:
            self.listed.add(found[0])
        if found is None:
            self.others.append(node)
        elif found[0] in self.bounds:
            self.bounds[found[0]] = intersection(self.bounds[found[0]], found[1])
        else:
            self.bounds[found[0]] = found[1]

    def _ways(self) -> Iterator[Way]:
        if self.bounds:
            for sorted_set in self.schema.sorted_sets.values():
                bounded = sorted_set.parts and sorted_set.parts[0] in self.bounds
                if bounded and (way := self._way_over(sorted_set)):
                    yield way
        alone = len(self.others) == 1 and not self.bounds
        for node in self.others:
            if type(node) is Lookup:
                for scan in node.scans:
                    yield Way((scan,), alone and scan.exact, scan.order)
            elif type(node) in (Related, Unjoined):
                yield from (Way(way.scans) for way in Plan(self.schema, node.below())._some_ways())
            elif type(node) in (Or, Xor):
                options = [Plan(self.schema, [child])._some_ways() for child in node.below()]
                for ways in islice(product(*options), MAX_UNIONS):
                    scans = [scan for way in ways for scan in way.scans]
                    if sum(len(scan.ranges) for scan in scans) <= 2 * MAX_RANGES:
                        yield Way(scans)

    def _some_ways(self) -> list[Way]:
        # Those that use more of the filter come first, in case not all are tried.
        return [Way(())] if self.is_empty else sorted(self.ways, key=lambda way: not way.exact)

    def _way_over(self, sorted_set: SortedSet) -> Way | None:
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
        return Way((Scan(sorted_set, ranges),), exact, None if repeats else order)

    def natural_order(self) -> Order:
        """Return the cheapest order to read in. It must not depend on the data, to be stable."""
        for way in self.ways:
            if way.exact and way.order is not None:
                return tuple(map(SortKey, way.order))
        return ()

    def sort(self, order: Order, reverse: bool = False) -> "Plan":
        bounds, pk = self.bounds, self.schema.key.cell
        keys = total_order(self.schema, order, reverse)
        self.order = tuple(
            key
            for key in keys
            if key.by is pk or not is_point(bounds.get(key.by, ()))  # type: ignore[arg-type]
        )
        if self._known_ways is not None and not self.is_empty:
            self._known_ways += self._ways_in_order()
        return self

    def _ways_in_order(self) -> Iterator[Way]:
        """Yield the ways that go through all rows by the first sort key."""
        if self.order and (first := self.order[0].by) not in self.bounds:
            for sorted_set in self.schema.sorted_sets.values():
                leads = sorted_set.parts and sorted_set.parts[0] is first
                if leads and (way := self._way_over(sorted_set)):
                    yield way

    def best_ways(self) -> Sequence[Way]:
        """Leave out the ways that no count could make better than an exact one."""
        exact = [way for way in self.ways if way.exact]
        for way in exact:
            if self.sortedness(way) == SORTED:
                return (way,)
        if exact:
            return exact + [way for way in self.ways if not way.exact and self.sortedness(way)]
        if self.ways or self.is_empty:
            return self.ways
        everything = not self.bounds and not self.others
        return (Way((Scan(self.schema.ids, (EVERYTHING,)),), everything, self.schema.ids.parts),)

    def sortedness(self, way: Way) -> int:
        wanted, pk = self.order, self.schema.key.cell
        if not wanted:
            return SORTED
        if way.order is None:
            return UNSORTED
        given = [
            cell for cell in way.order if cell is pk or not is_point(self.bounds.get(cell, ()))
        ]
        descending = wanted[0].descending
        for position, cell in enumerate([*given, pk]):
            if wanted[position] != (cell, descending):
                return SORTED_BUT_FOR_TIES if 0 < position == len(given) else UNSORTED
            if cell is pk:
                break
        return SORTED

    def way_through_ties(self, way: Way) -> "tuple[Plan, Way] | None":
        """Return a way over all rows in the order of the keys after the first, and its plan."""
        if len(way.order or ()) > 1:
            return None
        rest = Plan(self.schema, ()).sort(self.order[1:])
        found = [way for way in rest.ways if len(way.order or ()) == 1 and rest.sortedness(way)]
        return (rest, found[0]) if found else None

    def pieces(self) -> list["Plan"]:
        """Split a very long `in` list into plans whose matches are apart."""
        for cell, ranges in self.bounds.items():
            leads = any(s.parts[:1] == (cell,) for s in self.schema.sorted_sets.values())
            long = cell in self.listed or len(ranges) > MAX_RANGES
            if long and are_points(ranges) and leads:
                rest = [
                    n for n in conjuncts(self.filters) if (ranges_of(n) or [None])[0] is not cell
                ]
                parts = (ranges[at : at + MAX_RANGES] for at in range(0, len(ranges), MAX_RANGES))
                plans = [Plan(self.schema, [Between(cell, part), *rest]) for part in parts]
                for plan in plans:
                    plan.order = self.order
                return plans[0].pieces() if len(plans) == 1 else plans
        return [self]
