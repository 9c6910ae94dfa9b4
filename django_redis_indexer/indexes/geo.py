from collections import UserList
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from math import cos, radians
from typing import Any, ClassVar

from django.contrib.gis.measure import D
from django.db.models import F, FloatField, Func, Model, Q
from django.db.models.functions import ASin, Cast, Cos, Least, Power, Radians, Sin, Sqrt
from django.db.models.lookups import LessThanOrEqual
from django.db.models.lookups import Range as Between

from ..schema.as_indexed import where
from ..schema.binding import Index, Schema
from ..schema.filters import Node, Predicate, Score, Test
from ..schema.paths import InvalidDeclaration
from ..schema.structures import AccessPath, Cells, Values
from ..storage import geometry
from ..storage.encoding import END, NULL, SEP, Range
from ..storage.geometry import Box, Point
from ..storage.packing import Points

WGS84 = 4326  # The SRID of latitudes and longitudes.
ANYWHERE = 2.0  # Past every haversine.
_NO_DISTANCE = vars(D(m=0))


def _position(cell: str) -> tuple[float, float]:
    lat, lon = cell.split(" ")
    return float(lat), float(lon)


@dataclass(slots=True, eq=False)
class InCircle(Test):
    centre: Point
    reach: float  # As a haversine.
    slack: ClassVar[float] = 0  # By what share of it the sphere may be wrong.

    def holds(self, cells: Cells) -> bool:
        cell = cells[self.cell.position]
        return cell != NULL and geometry.haversine_from(self.centre)(*_position(cell)) <= self.reach


@dataclass(slots=True, eq=False)
class InGeodesic(InCircle):
    """A circle on the spheroid, as PostGIS draws it for a geography."""

    metres: float
    slack: ClassVar[float] = 0.012

    def holds(self, cells: Cells) -> bool:
        cell = cells[self.cell.position]
        return cell != NULL and geometry.geodesic(self.centre, *_position(cell)) <= self.metres


@dataclass(slots=True, eq=False)
class InPolygon(Test):
    """As in GeoDjango, its edges are straight in degrees, and are not within it."""

    polygon: Any  # Of GEOS.
    box: Box

    @property
    def rings(self) -> list[Any]:
        parts = self.polygon if self.polygon.geom_type == "MultiPolygon" else [self.polygon]
        return [ring for part in parts if not part.empty for ring in part.coords]

    def holds(self, cells: Cells) -> bool:
        cell = cells[self.cell.position]
        return cell != NULL and bool(self.polygon.contains(_geos_point(*_position(cell))))


def _geos_point(lat: float, lon: float) -> Any:
    from django.contrib.gis import geos  # Only now, since it needs GDAL.

    return geos.Point(lon, lat, srid=WGS84)


def _in_degrees(shape: Any) -> Any:
    """Return a copy of a GEOS geometry. One with no SRID is taken to be in degrees already."""
    return shape.transform(WGS84, clone=True) if shape.srid else shape.clone()


class _Coordinate(Func):
    """Of a PointField. A point that is NULL or empty is off the globe."""

    template, output_field = "COALESCE(%(function)s(%(expressions)s), 999)", FloatField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        template = self.template.replace("%(expressions)s", "%(expressions)s::geometry")
        return self.as_sql(compiler, connection, template=template)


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


class Distance(Score):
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
        test = node.child if type(node) is Predicate else None
        if type(test) is InCircle and test.cell is self.index.cell and test.centre == self.centre:
            return test.reach
        return ANYWHERE if node is self.index.located else None

    def sql(self) -> Any:
        return 2 * geometry.EARTH_RADIUS * ASin(Sqrt(Least(self.haversine(), 1.0)))

    def haversine(self) -> Any:
        lat, lon = self.index.coordinates
        north = Power(Sin(Radians(lat - self.centre.lat) / 2.0), 2.0)
        east = Power(Sin(Radians(lon - self.centre.lon) / 2.0), 2.0)
        return north + cos(radians(self.centre.lat)) * Cos(Radians(lat)) * east

    @staticmethod
    def to_sql(number: float) -> float:
        return geometry.to_metres(number)

    @staticmethod
    def present(number: float) -> D:
        made = object.__new__(D)  # Several times quicker than D(m=...).
        made.__dict__ = fields = _NO_DISTANCE.copy()
        fields["m"] = geometry.to_metres(number)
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

    def __init__(self, name: str, *, lat: str | None = None, lon: str | None = None) -> None:
        if (lat is None) != (lon is None):
            raise TypeError("A GeoIndex takes both lat and lon, or just the name of a PointField.")
        super().__init__(name, lat=lat, lon=lon)

    def bind(self, schema: Schema) -> None:
        self.schema = schema
        kinds: tuple[str, ...] = ("float", "decimal", "integer")
        self.is_point = self.options["lat"] is None
        self.paths = [self.field] if self.is_point else list(self.options.values())
        kinds = ("point",) if self.is_point else kinds
        self.columns = [self.single_column(schema, path, kinds) for path in self.paths]
        schema.unfiltered.update(column.path for column in self.columns)
        name = f"geo:{','.join(column.path for column in self.columns)}"
        self.cell = schema.cell(name, self._compute)
        self.squares = schema.sorted_set(name, self._heads, self.cell)
        schema.pack(self.cell, Points())
        lookups = {"distance_lte": self._distance_lte, "within": self._within}
        self.is_geography = self.is_point and self.columns[0].field.geography
        if not self.is_point:
            self.coordinates: list[Any] = [Cast(F(c.path), FloatField()) for c in self.columns]
            schema.answer_name(self, **lookups)
            return
        path, srid = self.columns[0].path, self.columns[0].field.srid
        if srid != WGS84:
            hint = f"Give it srid={WGS84}, or index its coordinates with lat= and lon=."
            raise InvalidDeclaration("E002", f"{self!r} needs degrees, not SRID {srid}.", hint)
        self.coordinates = [_Coordinate(path, function=name) for name in ("ST_Y", "ST_X")]
        schema.named[self.field] = self
        lookups |= {"dwithin": self._distance_lte} if self.is_geography else {}
        schema.answer(path, None, **lookups)

    def _compute(self, values: Values) -> str:
        lat, lon = values[self.columns[0].path], values[self.columns[-1].path]
        if self.is_point and lat is not None:
            lon, lat, *_ = lat.coords or (None, None)
        if lat is None or lon is None:
            return NULL
        lat, lon = float(lat), float(lon)
        return f"{lat!r} {lon!r}" if -90 <= lat <= 90 and -180 <= lon <= 180 else NULL

    def _heads(self, cells: Cells) -> list[str]:
        cell = cells[self.cell.position]
        if cell == NULL:
            return []
        lat, lon = _position(cell)
        return [geometry.quadkey(lat, lon) + SEP + geometry.rough_position(lat, lon)]

    def point(self, place: Any) -> Point:
        if isinstance(place, Point):
            return place
        if getattr(place, "geom_type", None) == "Point" and not place.empty:
            lon, lat, *_ = _in_degrees(place).coords
            return Point(lat=lat, lon=lon)
        if not isinstance(place, Model):
            raise TypeError(f"Expected a Point(lat=..., lon=...) or an instance, not {place!r}.")
        paths = (path.split("__") for path in self.paths)
        found: list[Any] = [reduce(lambda at, to: at and getattr(at, to), p, place) for p in paths]
        if None in found:
            raise ValueError(f"{place!r} has no {self.field}.")
        return self.point(found[0]) if self.is_point else Point(lat=found[0], lon=found[1])

    @cached_property
    def located(self) -> Predicate:
        access = AccessPath(self.squares, [("", NULL)], exact=True)
        globe = InBox(self.cell, Box(south=-90, west=-180, north=90, east=180))
        return Predicate(globe, lambda _: self._box_sql(-90, -180, 90, 180), [access])

    def _distance_lte(self, value: Any) -> Predicate:
        if not (isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], D)):
            raise TypeError(f"distance_lte takes a centre and a D, such as D(km=5), not {value!r}.")
        centre, metres = self.point(value[0]), value[1].m
        if not metres >= 0:
            raise ValueError(f"A distance must be 0 or more, not {value[1]}.")
        reach = geometry.from_metres(metres)

        def sql(vendor: str) -> Q:
            if self.is_geography and vendor != "mysql":
                circle = _geos_point(centre.lat, centre.lon), D(m=metres)
                own = (
                    ("dwithin", circle)
                    if vendor == "postgresql"
                    else ("distance_lte", (*circle, "spheroid"))
                )
                return Q((f"{self.field}__{own[0]}", own[1])) & self._box_sql(-90, -180, 90, 180)
            box = geometry.box_around(centre, metres)
            near = LessThanOrEqual(Distance(self, centre).haversine(), reach)
            return self._box_sql(*box) & Q(near)

        circle = self.cell, centre, reach
        test = InGeodesic(*circle, metres) if self.is_geography else InCircle(*circle)
        return Predicate(
            test, sql, [AccessPath(self.squares, _Cover(centre, metres * (1 + test.slack)))]
        )

    def _within(self, box: Any) -> Predicate:
        if getattr(box, "geom_type", None) in ("Polygon", "MultiPolygon"):
            return self._within_polygon(_in_degrees(box))
        if not isinstance(box, Box):
            raise TypeError(
                f"within takes a Box(south=, west=, north=, east=) or a polygon, not {box!r}."
            )
        edges = box.south, box.west, box.north, box.east
        access = AccessPath(self.squares, geometry.cover_box(*edges))
        return Predicate(InBox(self.cell, box), lambda _: self._box_sql(*edges), [access])

    def _within_polygon(self, polygon: Any) -> Predicate:
        if (reason := polygon.valid_reason) != "Valid Geometry":
            raise ValueError(f"within takes a valid polygon, and this one has: {reason}.")
        extent = zip((0, 0, 0, 0) if polygon.empty else polygon.extent, (180, 90) * 2, strict=True)
        west, south, east, north = (max(-most, min(edge, most)) for edge, most in extent)
        test = InPolygon(self.cell, polygon, Box(south=south, west=west, north=north, east=east))
        access = AccessPath(self.squares, geometry.cover_box(south, west, north, east))

        def sql(vendor: str) -> Q:
            return Q((f"{self.field}__within", polygon)) & self._box_sql(south, west, north, east)

        return Predicate(test, sql if self.is_point else None, [access])

    def _box_sql(self, south: float, west: float, north: float, east: float) -> Q:
        if west > east:
            return self._box_sql(south, west, north, 180) | self._box_sql(south, -180, north, east)
        if self.is_point:
            y, x = self.coordinates
            return Q(Between(y, (south, north)), Between(x, (west, east)))
        (lat, lon), found = self.columns, Q()
        for column, low, high in ((lat, south, north), (lon, west, east)):
            # As text, a decimal column gets the digits that were typed and is not rounded.
            cast = repr if column.codec.kind == "decimal" else float
            found &= where(column, "gte", cast(low)) & where(column, "lte", cast(high))
        return found
