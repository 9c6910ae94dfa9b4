from collections import UserList
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from math import cos, radians
from typing import TYPE_CHECKING, Any

from django.contrib.gis.measure import D
from django.db.models import F, FloatField, Model, Q
from django.db.models.functions import ASin, Cast, Cos, Least, Power, Radians, Sin, Sqrt
from django.db.models.lookups import LessThanOrEqual

from ..storage.columns import Points
from ..storage.encoding import END, NULL, SEP, Range
from . import geometry
from .base import Cells, Index, Measure, Values
from .expressions import where
from .filters import Lookup, Node, Test
from .geometry import Box, Point
from .structures import Scan

if TYPE_CHECKING:
    from .schema import Schema


ANYWHERE = 2.0  # Past every haversine.
_NO_DISTANCE = D(m=0)


def _position(cell: str) -> tuple[float, float]:
    lat, lon = cell.split(" ")
    return float(lat), float(lon)


@dataclass(slots=True, eq=False)
class InCircle(Test):
    centre: Point
    reach: float  # As a haversine.

    def holds(self, cells: Cells) -> bool:
        cell = cells[self.cell.position]
        return cell != NULL and geometry.haversine_from(self.centre)(*_position(cell)) <= self.reach


@dataclass(slots=True, eq=False)
class InBox(Test):
    box: Box

    def holds(self, cells: Cells) -> bool:
        cell, box = cells[self.cell.position], self.box
        if cell == NULL:
            return False
        lat, lon = _position(cell)
        sides = (lon >= box.west) + (lon <= box.east)
        return box.south <= lat <= box.north and sides >= (1 if box.west > box.east else 2)


class Distance(Measure):
    def __init__(self, index: "GeoIndex", centre: Point, name: str = "distance") -> None:
        self.index, self.centre, self.name = index, centre, name
        self.schema, self.filter = index.schema, index.located

    def __reduce__(self) -> tuple[Any, ...]:
        return _distance, (self.schema, self.index.field, self.centre, self.name)

    def origin(self) -> tuple[Any, ...]:
        """Return the sorted set, and where in it the search for the nearest rows begins."""
        centre = self.centre
        square = int(geometry.quadkey(centre.lat, centre.lon), 16)
        return self.index.squares.name, centre.lat, centre.lon, square

    def of(self, records: Iterable[str]) -> list[float]:
        haversine, at = geometry.haversine_from(self.centre), self.index.cell.position
        cells = [record.split(END, at + 1)[at].split(" ") for record in records]
        return [haversine(float(lat), float(lon)) for lat, lon in cells]

    def reach_of(self, node: Node) -> float | None:
        """Return how far from the centre a filter reaches, if it says no more than that."""
        test = node.child if type(node) is Lookup else None
        if type(test) is InCircle and test.cell is self.index.cell and test.centre == self.centre:
            return test.reach
        return ANYWHERE if node is self.index.located else None

    def sql(self) -> Any:
        return 2 * geometry.EARTH_RADIUS * ASin(Sqrt(Least(self.haversine(), 1.0)))

    def haversine(self) -> Any:
        lat, lon = (Cast(F(column.path), FloatField()) for column in self.index.columns)
        north = Power(Sin(Radians(lat - self.centre.lat) / 2.0), 2.0)
        east = Power(Sin(Radians(lon - self.centre.lon) / 2.0), 2.0)
        return north + cos(radians(self.centre.lat)) * Cos(Radians(lat)) * east

    @staticmethod
    def to_sql(number: float) -> float:
        return geometry.to_metres(number)

    @staticmethod
    def present(number: float) -> D:
        made = object.__new__(D)  # Several times quicker than D(m=...).
        made.__dict__ = vars(_NO_DISTANCE) | {"m": geometry.to_metres(number)}
        return made

    @staticmethod
    def field() -> Any:
        return _MetresField()


class _MetresField(FloatField):
    def from_db_value(self, value: float | None, expression: Any, connection: Any) -> D | None:
        return None if value is None else D(m=value)

    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(value.m if isinstance(value, D) else value)


def _distance(schema: Any, index: str, centre: Point, name: str) -> Distance:
    return Distance(schema.named[index], centre, name)


class _Cover(UserList[Range]):
    """The ranges that hold a circle, worked out on first use: nearest() seldom needs them."""

    def __init__(self, centre: Point, metres: float) -> None:
        self.circle = centre, metres

    @cached_property
    def data(self) -> list[Range]:  # type: ignore[override]
        return geometry.cover_box(*geometry.box_around(*self.circle))


class GeoIndex(Index):
    """Circles, boxes and nearest rows. A row whose coordinates are NULL or invalid is nowhere."""

    def __init__(self, name: str, *, lat: str, lon: str) -> None:
        super().__init__(name, lat=lat, lon=lon)

    def bind(self, schema: "Schema") -> None:
        self.schema, kinds = schema, ("float", "decimal", "integer")
        self.columns = [self.single_column(schema, path, kinds) for path in self.options.values()]
        schema.unfiltered.update(column.path for column in self.columns)
        name = f"geo:{','.join(column.path for column in self.columns)}"
        self.cell = schema.cell(name, self._compute)
        self.squares = schema.sorted_set(name, self._entries, self.cell)
        schema.pack(self.cell, Points())
        schema.answer_name(self, distance_lte=self._distance_lte, within=self._within)

    def _compute(self, values: Values) -> str:
        lat, lon = values[self.columns[0].path], values[self.columns[1].path]
        if lat is None or lon is None:
            return NULL
        lat, lon = float(lat), float(lon)
        return f"{lat!r} {lon!r}" if -90 <= lat <= 90 and -180 <= lon <= 180 else NULL

    def _entries(self, cells: Cells) -> list[str]:
        cell = cells[self.cell.position]
        if cell == NULL:
            return []
        lat, lon = _position(cell)
        return [geometry.quadkey(lat, lon) + SEP + geometry.rough_position(lat, lon)]

    def point(self, place: Any) -> Point:
        if isinstance(place, Point):
            return place
        if not isinstance(place, Model):
            raise TypeError(f"Expected a Point(lat=..., lon=...) or an instance, not {place!r}.")
        paths = (path.split("__") for path in self.options.values())
        found: list[Any] = [reduce(lambda at, to: at and getattr(at, to), p, place) for p in paths]
        if None in found:
            raise ValueError(f"{place!r} has no {self.field}.")
        return Point(lat=found[0], lon=found[1])

    @cached_property
    def located(self) -> Lookup:
        scan = Scan(self.squares, [("", NULL)], exact=True)
        globe = InBox(self.cell, Box(south=-90, west=-180, north=90, east=180))
        return Lookup(globe, lambda _: self._box_sql(-90, -180, 90, 180), [scan])

    def _distance_lte(self, value: Any) -> Lookup:
        if not (isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], D)):
            raise TypeError(f"distance_lte takes a centre and a D, such as D(km=5), not {value!r}.")
        centre, metres = self.point(value[0]), value[1].m
        if not metres >= 0:
            raise ValueError(f"A distance must be 0 or more, not {value[1]}.")
        reach = geometry.from_metres(metres)

        def sql(vendor: str) -> Q:
            box = geometry.box_around(centre, metres)
            near = LessThanOrEqual(Distance(self, centre).haversine(), reach)
            return self._box_sql(*box) & Q(near)

        scan = Scan(self.squares, _Cover(centre, metres))
        return Lookup(InCircle(self.cell, centre, reach), sql, [scan])

    def _within(self, box: Any) -> Lookup:
        if not isinstance(box, Box):
            raise TypeError(f"within takes a Box(south=, west=, north=, east=), not {box!r}.")
        edges = box.south, box.west, box.north, box.east
        scan = Scan(self.squares, geometry.cover_box(*edges))
        return Lookup(InBox(self.cell, box), lambda _: self._box_sql(*edges), [scan])

    def _box_sql(self, south: float, west: float, north: float, east: float) -> Q:
        if west > east:
            return self._box_sql(south, west, north, 180) | self._box_sql(south, -180, north, east)
        (lat, lon), found = self.columns, Q()
        for column, low, high in ((lat, south, north), (lon, west, east)):
            # As text, a decimal column gets the digits that were typed and is not rounded.
            cast = repr if column.codec.kind == "decimal" else float
            found &= where(column, "gte", cast(low)) & where(column, "lte", cast(high))
        return found
