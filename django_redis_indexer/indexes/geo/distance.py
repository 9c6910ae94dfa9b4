"""The score of nearest()."""

from collections.abc import Sequence
from math import cos, radians
from typing import Protocol

import numpy as np
from django.contrib.gis.measure import D
from django.db.models import Expression, FloatField, Func
from django.db.models.functions import ASin, Cos, Least, Power, Radians, Sin, Sqrt

from ...engine.arrays import Array, narrowed
from ...engine.filters import Filter, Predicate
from ...engine.reader import Reader
from ...engine.scores import Hit, Order, Score
from ...engine.segments import Segment
from ...engine.structures import Cell, SortedSet
from ...storage.encoding import END
from ...storage.server import Script
from ...storage.steps import Steps
from . import geometry
from .geometry import Point
from .shapes import LATITUDES, LONGITUDES, InCircle, degrees, haversines

NEAREST = Script(__package__, "nearest")
ANYWHERE = 2.0  # Greater than any haversine.
SAMPLE = 300  # How many rows are sampled to bound the distance of the nearest ones.
_NO_DISTANCE = vars(D(m=0))


class PositionIndex(Protocol):
    """What a Distance needs of a GeoIndex."""

    cell: Cell
    squares: SortedSet
    coordinates: list[Func]

    @property
    def located(self) -> Predicate: ...


class Distance(Score):
    """The distance from a centre.

    Rows are sorted by its haversine, which is cheaper than metres.
    """

    def __init__(self, index: PositionIndex, centre: Point) -> None:
        self.index, self.centre = index, centre
        self.filter, self.cells = index.located, (index.cell,)

    def keys(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        lats = yield from degrees(segment, self.index.cell, LATITUDES, rows)
        lons = yield from degrees(segment, self.index.cell, LONGITUDES, rows)
        return haversines(self.centre, lats, lons)

    def narrow(
        self, segment: Segment, rows: Array, statistics: Sequence[int], count: int, descending: bool
    ) -> Steps[Array]:
        """Drop the rows whose latitude alone puts them beyond the nearest ``count`` of a sample."""
        if descending or (step := len(rows) // max(SAMPLE, count)) < 2:
            return rows
        lats = yield from degrees(segment, self.index.cell, LATITUDES, rows)
        apart = abs(lats - self.centre.lat)
        level = narrowed(rows, apart <= np.partition(apart, count - 1)[count - 1])
        keys = yield from self.keys(segment, np.union1d(rows[::step], level), ())
        metres = geometry.to_metres(float(np.partition(keys, count - 1)[count - 1]))
        return narrowed(rows, apart <= np.degrees(metres / geometry.EARTH_RADIUS) + 1e-5)

    def top(
        self, reader: Reader, filters: Sequence[Filter], order: Order, count: int
    ) -> Steps[list[Hit] | None]:
        reaches = [reach for each in filters if (reach := self._reach_of(each)) is not None]
        if order[0].descending or len(reaches) < len(filters):
            return None
        centre, reach, at = self.centre, min(reaches), self.index.cell.position
        square = geometry.quadkey(centre.lat, centre.lon)
        args = self.index.squares.name, centre.lat, centre.lon, square, reach, count
        if not (records := (yield from reader.records(NEAREST, reader.partitions, *args))):
            return None if records is None else []
        cells = " ".join([record.split(END, at + 1)[at] for record in records])
        both = np.array(list(map(float, cells.split(" "))))
        keys = haversines(centre, both[::2], both[1::2]).tolist()
        return [hit for hit in zip(records, keys, strict=True) if hit[1] <= reach]

    def _reach_of(self, test: Filter) -> float | None:
        """Return a filter's radius as a haversine, if it is only a circle around this centre."""
        circle = test.child if type(test) is Predicate else None
        if type(circle) is InCircle and circle.cell is self.index.cell and not circle.on_spheroid:
            return circle.reach if circle.centre == self.centre else None
        return ANYWHERE if test is self.index.located else None

    def sql(self) -> Expression:
        return 2 * geometry.EARTH_RADIUS * ASin(Sqrt(Least(self.haversine(), 1.0)))

    def haversine(self) -> Expression:
        lat, lon = self.index.coordinates
        north = Power(Sin(Radians(lat - self.centre.lat) / 2.0), 2.0)
        east = Power(Sin(Radians(lon - self.centre.lon) / 2.0), 2.0)
        return north + cos(radians(self.centre.lat)) * Cos(Radians(lat)) * east

    def to_sql(self, number: float) -> float:
        return geometry.to_metres(number)

    def present(self, number: float) -> D:
        made = object.__new__(D)  # Several times quicker than D(m=...).
        made.__dict__ = fields = _NO_DISTANCE.copy()
        fields["m"] = geometry.to_metres(number)
        return made

    def field(self) -> "_MetresField":
        return _MetresField()


class _MetresField(FloatField):
    def from_db_value(
        self, value: float | None, expression: object, connection: object
    ) -> D | None:
        return None if value is None else D(m=value)

    def get_prep_value(self, value: object) -> object:
        return super().get_prep_value(value.m if isinstance(value, D) else value)
