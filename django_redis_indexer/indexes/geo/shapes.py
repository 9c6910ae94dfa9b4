"""A row's position as a cell and as a column, and the filters of the shapes that it may lie in."""

import struct
from dataclasses import dataclass
from functools import partial
from math import cos, pi, radians
from typing import TYPE_CHECKING, Any

import numpy as np

from ...engine.arrays import Array, Rows, refine_mask
from ...engine.filters import COLUMN, Test
from ...engine.layout import Layout
from ...engine.segments import Segment
from ...engine.structures import Cell
from ...storage.encoding import NULL
from ...storage.packing import Packing
from ...storage.steps import Steps
from . import geometry, polygons
from .geometry import Box, Point

if TYPE_CHECKING:  # GEOS needs GDAL, which most projects lack.
    from django.contrib.gis.geos import GEOSGeometry

WGS84 = 4326  # The SRID of latitudes and longitudes.
LATITUDES, LONGITUDES = 0, 1
# The relative error of a haversine on the sphere, compared with the spheroid.
SPHEROID_SLACK = 0.012


def position(cell: str) -> tuple[float, float]:
    lat, lon = ("nan", "nan") if cell == NULL else cell.split(" ")
    return float(lat), float(lon)


class Positions(Packing):
    """A limb of latitudes and one of longitudes, as plain doubles. They are never sorted."""

    def key(self, cell: str) -> bytes:
        return struct.pack(">dd", *position(cell))

    def cell(self, key: bytes) -> str:
        lat, lon = struct.unpack(">dd", key.ljust(16, b"\0"))
        return f"{lat!r} {lon!r}" if lat == lat else NULL

    def ends(self, limb: Any, depth: int) -> Any:
        return np.full(np.shape(limb), depth == LONGITUDES)


def degrees(segment: Segment, cell: Cell, depth: int, rows: Rows) -> Steps[Array]:
    return (yield from segment.limb_with_fallback(segment.layout.packed[cell], depth, rows)).view(
        float
    )


def haversines(centre: Point, lats: Array, lons: Array) -> Array:
    """A haversine is from 0 to 1, grows with the distance, and is cheaper to compute."""
    north, east = np.sin((lats - centre.lat) * (pi / 360)), np.sin((lons - centre.lon) * (pi / 360))
    scale = cos(radians(centre.lat)) * np.cos(lats * (pi / 180))
    return north * north + scale * east * east  # type: ignore[no-any-return]


def geos_point(lat: float, lon: float) -> "GEOSGeometry":
    from django.contrib.gis import geos  # Imported late, since GEOS needs GDAL.

    return geos.Point(lon, lat, srid=WGS84)


@dataclass(slots=True, eq=False)
class InBox(Test):
    box: Box

    def cost(self, layout: Layout) -> int:
        return COLUMN

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        box, lats = self.box, (yield from degrees(segment, self.cell, LATITUDES, rows))
        band: Array = (lats >= box.south) & (lats <= box.north)
        if (box.west, box.east) == (-180, 180):
            return band
        return (yield from refine_mask(rows, band, partial(self._across, segment), is_cheap=True))

    def _across(self, segment: Segment, rows: Rows) -> Steps[Array]:
        box, lons = self.box, (yield from degrees(segment, self.cell, LONGITUDES, rows))
        combine = np.logical_and if box.west <= box.east else np.logical_or
        return combine(lons >= box.west, lons <= box.east)


class InShape(InBox):
    """Only the points in a box around the shape are tested."""

    def inside(self, lats: Array, lons: Array) -> Array:
        raise NotImplementedError

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        def test(near: Rows) -> Steps[Array]:
            lats = yield from degrees(segment, self.cell, LATITUDES, near)
            return self.inside(lats, (yield from degrees(segment, self.cell, LONGITUDES, near)))

        return (yield from refine_mask(rows, (yield from super().mask(segment, rows)), test))


class InCircle(InShape):
    def __init__(self, cell: Cell, centre: Point, metres: float, on_spheroid: bool) -> None:
        """A circle ``on_spheroid`` is as PostGIS draws it for a geography."""
        self.cell, self.centre, self.metres, self.on_spheroid = cell, centre, metres, on_spheroid
        self.reach = geometry.from_metres(metres)  # As a haversine.

    @property
    def edges(self) -> tuple[float, float, float, float]:
        return geometry.box_around(
            self.centre, self.metres * (1 + SPHEROID_SLACK * self.on_spheroid)
        )

    @property
    def box(self) -> Box:  # type: ignore[override]
        south, west, north, east = self.edges
        return Box(south=south, west=west, north=north, east=east)

    def inside(self, lats: Array, lons: Array) -> Array:
        distances = haversines(self.centre, lats, lons)
        found: Array = distances <= self.reach
        if self.on_spheroid:
            for at in np.flatnonzero(abs(distances - self.reach) <= SPHEROID_SLACK * self.reach):
                found[at] = geometry.geodesic(self.centre, lats[at], lons[at]) <= self.metres
        return found


class InPolygon(InShape):
    """A polygon. As in GeoDjango, edges are straight in degrees, and points on them are outside."""

    def __init__(self, cell: Cell, box: Box, polygon: Any) -> None:
        self.cell, self.box, self.polygon = cell, box, polygon

    def inside(self, lats: Array, lons: Array) -> Array:
        parts = self.polygon if self.polygon.geom_type == "MultiPolygon" else [self.polygon]
        rings = [ring for part in parts if not part.empty for ring in part.coords]
        found, doubtful = polygons.inside(rings, lons, lats)
        for at in np.flatnonzero(doubtful):
            found[at] = self.polygon.contains(geos_point(float(lats[at]), float(lons[at])))
        return found
