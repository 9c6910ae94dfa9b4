from collections import UserList
from functools import cached_property, reduce
from typing import Any

import numpy as np
from django.contrib.gis.measure import D
from django.db.models import F, FloatField, Func, Model, Q
from django.db.models.functions import Cast
from django.db.models.lookups import LessThanOrEqual
from django.db.models.lookups import Range as Between

from ...engine.filters import Predicate
from ...engine.structures import AccessPath, Cells, Values
from ...schema.as_indexed import where
from ...schema.binding import Index, Schema
from ...schema.paths import InvalidDeclaration
from ...storage.encoding import NULL, Range
from . import geometry
from .distance import Distance
from .geometry import Box, Point
from .shapes import WGS84, InBox, InCircle, InPolygon, Positions, geos_point, haversines, position


def _in_degrees(shape: Any) -> Any:
    """Return a copy of a GEOS geometry. One with no SRID is taken to be in degrees already."""
    return shape.transform(WGS84, clone=True) if shape.srid else shape.clone()


class _Coordinate(Func):
    """One coordinate of a PointField. A NULL or empty point gives 999, which is in no box."""

    template, output_field = "COALESCE(%(function)s(%(expressions)s), 999)", FloatField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        template = self.template.replace("%(expressions)s", "%(expressions)s::geometry")
        return self.as_sql(compiler, connection, template=template)


class _Cover(UserList[Range]):
    """The ranges that hold a circle, worked out on first use: nearest() seldom needs them."""

    def __init__(self, circle: InCircle) -> None:
        self.circle = circle

    @cached_property
    def data(self) -> list[Range]:  # type: ignore[override]
        return geometry.cover_box(*self.circle.edges)


class GeoIndex(Index):
    """Circles, boxes and nearest rows. A row with NULL or invalid coordinates never matches."""

    methods = ("distance",)

    def __init__(self, name: str, *, lat: str | None = None, lon: str | None = None) -> None:
        if (lat is None) != (lon is None):
            raise TypeError("A GeoIndex takes both lat and lon, or just the name of a PointField.")
        super().__init__(name, lat=lat, lon=lon)

    def bind(self, schema: Schema) -> None:
        schema.answer_nearest(self)
        kinds: tuple[str, ...] = ("float", "decimal", "integer")
        self.is_point = self.options["lat"] is None
        self.paths = [self.field] if self.is_point else list(self.options.values())
        kinds = ("point",) if self.is_point else kinds
        self.columns = [self.single_column(schema, path, kinds) for path in self.paths]
        schema.unfiltered.update(column.path for column in self.columns)
        name = f"geo:{','.join(column.path for column in self.columns)}"
        self.cell = schema.cell(name, self._compute)
        self.squares = schema.sorted_set(name, self._heads, self.cell)
        schema.pack(self.cell, Positions(limbs=2))
        lookups = {"distance_lte": self._distance_lte, "within": self._within}
        self.is_geography = self.is_point and self.columns[0].field.geography
        if not self.is_point:
            self.coordinates: list[Func] = [Cast(F(c.path), FloatField()) for c in self.columns]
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
        return [] if cell == NULL else [geometry.head(*position(cell))]

    def nearest(self, value: object) -> Distance:
        return Distance(self, self.point(value))

    def distance(self, first: object, second: object) -> D:
        score, end = self.nearest(first), self.point(second)
        return score.present(haversines(score.centre, np.array([end.lat]), np.array([end.lon]))[0])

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

    def _distance_lte(self, value: object) -> Predicate:
        if not (isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], D)):
            raise TypeError(f"distance_lte takes a centre and a D, such as D(km=5), not {value!r}.")
        centre, metres = self.point(value[0]), value[1].m
        if not metres >= 0:
            raise ValueError(f"A distance must be 0 or more, not {value[1]}.")
        test = InCircle(self.cell, centre, metres, self.is_geography)

        def sql(vendor: str) -> Q:
            if self.is_geography and vendor != "mysql":
                circle = geos_point(centre.lat, centre.lon), D(m=metres)
                own = (
                    ("dwithin", circle)
                    if vendor == "postgresql"
                    else ("distance_lte", (*circle, "spheroid"))
                )
                return Q((f"{self.field}__{own[0]}", own[1])) & self._box_sql(-90, -180, 90, 180)
            box = geometry.box_around(centre, metres)
            near = LessThanOrEqual(Distance(self, centre).haversine(), test.reach)
            return self._box_sql(*box) & Q(near)

        return Predicate(test, sql, [AccessPath(self.squares, _Cover(test))])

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
        test = InPolygon(self.cell, Box(south=south, west=west, north=north, east=east), polygon)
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
