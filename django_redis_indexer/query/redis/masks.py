"""Judge a filter tree for many rows at once. Each node's holds() does the same for one record."""

from collections.abc import Sequence
from functools import partial, reduce
from math import cos, degrees, pi, radians
from typing import Any

import numpy as np

from ...indexes.geo import InBox, InCircle, InPolygon
from ...schema.binding import Schema
from ...schema.filters import (
    And,
    Between,
    Contains,
    EndsWith,
    Node,
    Not,
    Or,
    Predicate,
    Related,
    Test,
    Unjoined,
    Xor,
)
from ...schema.structures import Cell, PackedColumn, Terms
from ...search.cells import Has
from ...storage import geometry
from ...storage.encoding import Range, are_points, complement
from ...storage.geometry import Point
from ...storage.packing import Packing
from ...storage.steps import Steps
from . import phrases, polygons, related
from .arrays import Array, Rows, each_once, joined, marked, places
from .columns import Columns, among, both
from .planner import ranges_of
from .snapshot import Snapshot

# The share by which haversines() may differ from Python's, which decide.
ROUGH = 4e-6


def haversines(centre: Point, lats: Array, lons: Array) -> Array:
    """Single precision is four times as fast. Each angle is first brought under a right one."""

    def sine(angles: Array, unit: float) -> Array:
        return np.sin(angles.astype(np.float32) * np.float32(unit))  # type: ignore[no-any-return]

    apart = abs(lons - centre.lon)
    north, east = sine(lats - centre.lat, pi / 360), sine(np.minimum(apart, 360 - apart), pi / 360)
    scale = cos(radians(centre.lat)) * sine(90 - abs(lats), pi / 180)
    return north * north + scale * east * east  # type: ignore[no-any-return]


def error(haversine: float) -> float:
    """Return by how much haversines() may be wrong. The constant is for points at a pole."""
    return ROUGH * abs(haversine) + 1e-15


def degrees_within(haversine: float) -> float:
    """No point that near is further north or south than this."""
    return degrees(geometry.to_metres(haversine + error(haversine)) / geometry.EARTH_RADIUS) + 1e-5


def values_in(ranges: Sequence[Range]) -> tuple[list[str], bool] | None:
    """Return the values that some ranges hold, or with True those that they lack, if it can."""
    negated = not are_points(ranges)
    if negated and not are_points(ranges := complement(ranges)):
        return None
    return [value for value, _ in ranges], negated


class Masks(Columns):
    def __init__(self, schema: Schema, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.schema = schema

    def want_cell(self, cell: Cell) -> None:
        if dictionary := self.schema.dictionaries.get(cell):
            self.snapshot.want_layer(dictionary.layer, 4)
        if column := self.schema.packed.get(cell):
            self.want(column)

    def prepare(self, node: Node) -> None:
        """Ask in one call for what of() would ask for in several."""
        snapshot = self.snapshot
        if found := ranges_of(node):
            dictionary = self.schema.dictionaries.get(found[0])
            if dictionary and (values := values_in(found[1])):
                snapshot.want_codes(dictionary, values[0])
            self.want_cell(found[0])
        elif type(node) is Related:
            related.prepare(self.schema, snapshot, node.child)
        elif isinstance(node, Test):
            self.want_cell(node.cell)
        else:
            if type(node) is Predicate:
                for structure, spans in node.terms:
                    for span in spans:
                        snapshot.want_postings(structure, span)
                for access in node.accesses:
                    if access.spellings:
                        snapshot.want_spellings(access)
            for child in () if type(node) is Predicate and node.exact else node.below():
                self.prepare(child)

    def of(self, node: Node, rows: Rows, care: Array | None) -> Steps[Array]:
        if found := ranges_of(node):
            return (yield from self._ranges(*found, rows, care))
        if type(node) is Predicate:
            return (yield from self._predicate(node, rows, care))
        if type(node) is And:
            return (yield from self.every(node.children, rows, care))
        if type(node) in (Or, Xor):
            return (yield from self._either(node, rows, care))
        if type(node) is Not:
            return ~(yield from self.of(node.child, rows, care))
        if type(node) is Unjoined:
            return (yield from self.of(node.child, rows, care))
        if type(node) is Has:
            having = yield from phrases.find(self.snapshot, node, self.listed(rows, care))
            return self._marked(having.rows, rows) if having.cells else self.nothing(rows)
        if type(node) is Related:
            if terms := related.terms_for(self.schema, node.child):
                return (yield from self._has(terms, rows))
            numbers = yield from related.rows(self.schema, self.snapshot, node)
            if numbers is not None:
                return self._marked(self.snapshot.within(numbers), rows)
        elif isinstance(node, Test) and (column := self.schema.packed.get(node.cell)):
            if type(node) is InBox:
                return (yield from self._in_box(column, node.box, rows, care))
            if type(node) is InPolygon:
                return (yield from self._in_polygon(column, node, rows, care))
            if isinstance(node, InCircle):
                return (yield from self._in_circle(column, node, rows, care))
            if type(column.packing) is Packing:
                return (yield from self.by_keys(column, partial(_passes, node), rows, care))
        return (yield from self.recheck(rows, care))

    def every(self, nodes: Sequence[Node], rows: Rows, care: Array | None) -> Steps[Array]:
        for node in self.cheapest_first(nodes):
            test = partial(self.of, node)
            care = yield from (test(rows, None) if care is None else among(rows, care, test))
        return ~self.nothing(rows) if care is None else care

    def cheapest_first(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """The costlier tests come last, when fewer rows are left."""
        return sorted(nodes, key=self._cost) if len(nodes) > 1 else nodes

    def _cost(self, node: Node) -> int:
        if type(node) is Between:
            return node.cell not in self.schema.dictionaries
        if type(node) is Predicate and node.exact:
            return 0
        if type(node) is Related and any(cell.split_texts for cell in node.cells):
            return 4  # Only records tell which related row has a word.
        return 3 if isinstance(node, Test) else max(map(self._cost, node.below()), default=0)

    def _either(self, node: Node, rows: Rows, care: Array | None) -> Steps[Array]:
        found, terms = self.nothing(rows), []
        others: list[Node] = []
        for child in node.below():
            if type(node) is Xor:
                found ^= yield from self.of(child, rows, care)
            elif type(child) is Predicate and child.exact and len(child.terms) == 1:
                listings = yield from self.snapshot.postings(*child.terms[0])
                terms += [each.numbers for each in listings if each.count]
            elif type(child) is not Predicate or self._may_have(child):
                others.append(child)
        found = self._marked(self.snapshot.within(joined(terms)), rows) if terms else found
        for child in others:  # A phrase need not be looked for in a row that matches already.
            found |= yield from self.of(child, rows, both(~found, care) if terms else care)
        return found

    def _may_have(self, predicate: Predicate) -> bool:
        return all(self.snapshot.count_of(*terms) for terms in predicate.terms)

    def _marked(self, numbers: Array, rows: Rows) -> Array:
        mask = marked(numbers, self.snapshot.size)
        return mask if rows is None else mask.take(rows)

    def having(self, terms: Terms) -> Steps[Array]:
        """Return the rows that have any of some terms, each once."""
        snapshot = self.snapshot
        parts = [each.rows for each in (yield from snapshot.postings(*terms)) if each.count]
        numbers = snapshot.within(joined(parts))
        return numbers if len(parts) == 1 else each_once(numbers, snapshot.size)

    def _has(self, terms: Terms, rows: Rows) -> Steps[Array]:
        size, found = self.snapshot.latest_size, (yield from self.snapshot.postings(*terms))
        listings = [each for each in found if each.count]
        if rows is not None and listings and len(rows) * 8 < max(each.count for each in listings):
            return reduce(np.logical_or, (places(each.rows, rows, size)[1] for each in listings))
        return self._marked(self.snapshot.within(joined([each.numbers for each in listings])), rows)

    def _predicate(self, predicate: Predicate, rows: Rows, care: Array | None) -> Steps[Array]:
        masks, exact = [], predicate.exact
        for terms in predicate.terms:
            masks.append((yield from self._has(terms, rows)))
        for access in predicate.accesses:
            if access.spellings:
                spellings = yield from self.snapshot.spellings(access)
                (cell,), exact = access.sorted_set.parts, access.exact
                masks.append((yield from self._ranges(cell, spellings, rows, care)))
        if not masks:
            return (yield from self.of(predicate.child, rows, care))
        found = reduce(np.logical_and, masks)
        if exact:
            return found
        return (yield from among(rows, both(found, care), partial(self.of, predicate.child)))

    def _ranges(
        self, cell: Cell, ranges: Sequence[Range], rows: Rows, care: Array | None
    ) -> Steps[Array]:
        dictionary = self.schema.dictionaries.get(cell)
        if dictionary and (values := values_in(ranges)):
            found = yield from self.coded(dictionary, values[0], rows, care)
            return ~found if values[1] else found
        if column := self.schema.packed.get(cell):
            return (yield from self.between(column, ranges, rows, care))
        return (yield from self.recheck(rows, care))

    def _degrees(
        self, column: PackedColumn, depth: int, low: float, high: float, rows: Rows, care: Any
    ) -> Steps[Array]:
        """Test latitudes, or longitudes, which go round."""
        if (words := (yield from self.words(column, depth, rows, care))) is None:
            return (yield from self.recheck(rows, care))
        combine = np.logical_and if low <= high else np.logical_or
        return combine(words.view("<f8") >= low, words.view("<f8") <= high)

    def _in_box(
        self, column: PackedColumn, box: Any, rows: Rows, care: Array | None
    ) -> Steps[Array]:
        band = yield from self._degrees(column, 0, box.south, box.north, rows, care)
        if (box.west, box.east) == (-180, 180):
            return band
        across = partial(self._degrees, column, 1, box.west, box.east)
        return (yield from among(rows, both(band, care), across))

    def _in_circle(
        self, column: PackedColumn, circle: InCircle, rows: Rows, care: Array | None
    ) -> Steps[Array]:
        centre, reach = circle.centre, circle.reach
        metres = geometry.to_metres(reach) * (1 + circle.slack) + 1
        south, west, north, east = geometry.box_around(centre, metres)
        box = geometry.Box(south=south, west=west, north=north, east=east)

        def test(lons: Array, lats: Array) -> tuple[Array, Array]:
            distances = haversines(centre, lats, lons)
            return distances <= reach, abs(distances - reach) <= error(reach) + circle.slack * reach

        return (yield from self._in_shape(column, box, test, rows, care))

    def _in_polygon(
        self, column: PackedColumn, polygon: InPolygon, rows: Rows, care: Array | None
    ) -> Steps[Array]:
        test = partial(polygons.inside, polygon.rings)
        return (yield from self._in_shape(column, polygon.box, test, rows, care))

    def _in_shape(
        self, column: PackedColumn, box: Any, test: Any, rows: Rows, care: Array | None
    ) -> Steps[Array]:
        """``test`` gives the points of the box that are in the shape, and those in doubt."""
        found = both((yield from self._in_box(column, box, rows, care)), care)
        if not len(near := self.listed(rows, found)):
            return found
        lats, lons = (
            (yield from self.words(column, 0, near)),
            (yield from self.words(column, 1, near)),
        )
        if lats is None or lons is None:
            return (yield from self.recheck(rows, found))
        inside, doubtful = test(lons.view("<f8"), lats.view("<f8"))
        yield from self.recheck(near, doubtful)
        found[found.nonzero()[0]] = inside
        return found


def _passes(test: Test, keys: Array) -> Array:
    if type(test) is Contains:
        return np.strings.find(keys, test.text.encode(errors="surrogatepass")) >= 0
    if type(test) is EndsWith:
        return np.strings.endswith(keys, test.text.encode(errors="surrogatepass"))
    position: Any = test.cell.position
    cells: Any = ({position: key.decode()} for key in keys.tolist())
    return np.fromiter(map(test.holds, cells), bool, len(keys))
