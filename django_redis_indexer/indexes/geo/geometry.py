"""Points, boxes and circles on a sphere, and the quadtree that orders them."""

from dataclasses import dataclass
from fractions import Fraction
from math import asin, atan, atan2, cos, degrees, hypot, isfinite, pi, radians, sin, sqrt, tan

from ...storage.encoding import PAIRS, PAST, SEP, Range, union

EARTH_RADIUS = 6371008.8  # The mean radius in metres, which PostGIS uses too.
_EQUATORIAL, _FLATTENING = 6378137.0, 1 / 298.257223563  # Of the WGS 84 spheroid.
LEVELS = 20  # The smallest square is about 38 by 19 metres.
_SIDE = 1 << LEVELS
_SPREAD = [int(f"{n:b}", 4) for n in range(1024)]  # Puts a zero before each bit.
_FINE = 2**24  # The resolution of the approximate position in a member: about a metre.
_MARGIN = 1e-7  # Degrees added to a circle's box, for rounding.


def _coordinate(name: str, value: float, limit: int) -> float:
    if not -limit <= float(value) <= limit:
        raise ValueError(f"{name} must be between -{limit} and {limit}, not {value!r}.")
    return float(value)


@dataclass(frozen=True, init=False)
class Point:
    lat: float
    lon: float

    def __init__(self, *, lat: float, lon: float) -> None:
        vars(self).update(lat=_coordinate("lat", lat, 90), lon=_coordinate("lon", lon, 180))


@dataclass(frozen=True, kw_only=True)
class Box:
    """Its edges are inside it. If west is greater than east, it crosses the antimeridian.

    A map that is panned or zoomed out gives edges that are off the globe. They are brought onto it.
    """

    south: float
    west: float
    north: float
    east: float

    def __post_init__(self) -> None:
        for name, edge in vars(self).items():
            if not isfinite(float(edge)):
                raise ValueError(f"{name} must be a finite number, not {edge!r}.")
        south, west, north, east = map(float, (self.south, self.west, self.north, self.east))
        if south > north:
            raise ValueError(f"south ({south}) must not be above north ({north}).")
        south, north = (max(-90.0, min(lat, 90.0)) for lat in (south, north))
        west, east = (-180.0, 180.0) if east - west >= 360 else (_wrapped(west), _wrapped(east))
        vars(self).update(south=south, west=west, north=north, east=east)


def _wrapped(lon: float) -> float:
    """Wrap a longitude into -180 to 180.

    Use exact fractions, since in floats 300.1 - 360 is not -59.9.
    """
    return lon if -180 <= lon <= 180 else float((Fraction(repr(lon)) + 180) % 360 - 180)


def geodesic(start: Point, lat: float, lon: float) -> float:
    """Return the metres between two points of the spheroid, by Vincenty's formulae."""
    f, polar = _FLATTENING, _EQUATORIAL * (1 - _FLATTENING)
    one, two = (atan((1 - f) * tan(radians(each))) for each in (start.lat, lat))
    sines, cosines = sin(one) * sin(two), cos(one) * cos(two)
    turn = apart = radians((lon - start.lon + 180) % 360 - 180)
    for _ in range(100):  # It converges in a few rounds, except between opposite points.
        across = cos(one) * sin(two) - sin(one) * cos(two) * cos(turn)
        sine, cosine = hypot(cos(two) * sin(turn), across), sines + cosines * cos(turn)
        arc, heading = atan2(sine, cosine), sine and cosines * sin(turn) / sine
        square = 1 - heading**2
        middle = square and cosine - 2 * sines / square
        c = f / 16 * square * (4 + f * (4 - 3 * square))
        step = (
            (1 - c) * f * heading * (arc + c * sine * (middle + c * cosine * (2 * middle**2 - 1)))
        )
        if abs(apart + step - turn) < 1e-13:
            break
        turn = apart + step
    u = square * (_EQUATORIAL**2 / polar**2 - 1)
    a = 1 + u / 16384 * (4096 + u * (u * (320 - 175 * u) - 768))
    b = u / 1024 * (256 + u * (u * (74 - 47 * u) - 128))
    last = cosine * (2 * middle**2 - 1) - b / 6 * middle * (4 * sine**2 - 3) * (4 * middle**2 - 3)
    return polar * a * (arc - b * sine * (middle + b / 4 * last))


def to_metres(haversine: float) -> float:
    return 2 * EARTH_RADIUS * asin(sqrt(haversine) if haversine < 1 else 1)


def from_metres(metres: float) -> float:
    return sin(metres / EARTH_RADIUS / 2) ** 2 if metres < pi * EARTH_RADIUS else 2.0


def _column(lon: float) -> int:
    return min(int((lon + 180) / 360 * _SIDE), _SIDE - 1)


def _row(lat: float) -> int:
    return min(int((lat + 90) / 180 * _SIDE), _SIDE - 1)


def _interleave(x: int, y: int) -> int:
    high = _SPREAD[y >> 10] * 2 + _SPREAD[x >> 10]
    return (high << 20) + _SPREAD[y & 1023] * 2 + _SPREAD[x & 1023]


def quadkey(lat: float, lon: float) -> int:
    """Return a point's quadtree key.

    The points of any one square have a contiguous range of keys.
    """
    return _interleave(_column(lon), _row(lat))


def head(lat: float, lon: float) -> str:
    """Return the quadkey, then each coordinate as four digits of base 64, which suit Lua."""
    y, x = int((lat + 90) / 180 * _FINE), int((lon + 180) / 360 * _FINE)
    y, x = y - (y == _FINE), x - (x == _FINE)
    square = _interleave(x >> 24 - LEVELS, y >> 24 - LEVELS).to_bytes(LEVELS // 4).hex()
    return f"{square}{SEP}{PAIRS[y >> 12]}{PAIRS[y & 4095]}{PAIRS[x >> 12]}{PAIRS[x & 4095]}"


def cover_box(south: float, west: float, north: float, east: float) -> list[Range]:
    """Return the ranges of a few squares that together hold the box."""
    if west > east:
        return union(cover_box(south, -180, north, east) + cover_box(south, west, north, 180))
    left, right, bottom, top = _column(west), _column(east), _row(south), _row(north)
    shift = max(0, max(right - left, top - bottom).bit_length() - 1)
    squares = sorted(
        _interleave(x, y)
        for x in range(left >> shift, (right >> shift) + 1)
        for y in range(bottom >> shift, (top >> shift) + 1)
    )
    firsts = [square for square in squares if square - 1 not in squares]
    lasts = [square for square in squares if square + 1 not in squares]
    return [
        (f"{first << 2 * shift:010x}", f"{((last + 1) << 2 * shift) - 1:010x}{PAST}")
        for first, last in zip(firsts, lasts, strict=True)
    ]


def box_around(centre: Point, metres: float) -> tuple[float, float, float, float]:
    angle = degrees(metres / EARTH_RADIUS) + _MARGIN
    south, north = centre.lat - angle, centre.lat + angle
    if south <= -90 or north >= 90:
        return max(south, -90), -180, min(north, 90), 180
    reach = degrees(asin(min(1.0, sin(radians(angle)) / cos(radians(centre.lat)))))
    west, east = centre.lon - reach, centre.lon + reach
    return south, west + 360 if west < -180 else west, north, east - 360 if east > 180 else east
