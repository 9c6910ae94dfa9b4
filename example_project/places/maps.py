"""Maps made of nothing but places: the many small dots are what draws the land."""

from itertools import count
from math import atan2, ceil, cos, degrees, dist, hypot, log10, radians, sin, tau
from typing import NamedTuple
from urllib.parse import urlencode

from django.contrib.gis.measure import D

from django_redis_indexer import Point
from example_project.places.models import Place

WIDTH, HEIGHT = 640, 400
MAX_DOTS = 6000
REGION_KM = 3000  # Places that lie further than this from their middle get the world map.
PIN = 33  # The width of a pin on a phone, where it is largest.


class World:
    query, rings, dot_size = "", (), 2

    def xy(self, lat, lon):
        # No town is south of 60° S, so the map is centred north of the equator.
        return (lon + 180) / 360 * WIDTH, HEIGHT / 2 - (lat - 10) * 2.3

    def places(self):
        return Place.redis_objects.all()


class Around:
    """An azimuthal equidistant map: distances from the centre are true, even across a pole."""

    dot_size = 3

    def __init__(self, lat, lon, km):
        self.centre, self.km = Point(lat=lat, lon=lon), km
        self.scale = HEIGHT / 2 / km
        self.query = urlencode({"lat": lat, "lon": lon, "km": km})

    def xy(self, lat, lon):
        start, end, turn = radians(self.centre.lat), radians(lat), radians(lon - self.centre.lon)
        north = cos(start) * sin(end) - sin(start) * cos(end) * cos(turn)
        bearing = atan2(sin(turn) * cos(end), north)
        reach = km_between(self.centre, Point(lat=lat, lon=lon)) * self.scale
        return WIDTH / 2 + reach * sin(bearing), HEIGHT / 2 - reach * cos(bearing)

    def places(self):
        to_corner = D(km=hypot(WIDTH, HEIGHT) / 2 / self.scale)
        return Place.redis_objects.filter(location__distance_lte=(self.centre, to_corner))

    @property
    def rings(self):
        """The distance, the radius and the right edge of a few circles at round distances."""
        unit = 10 ** int(log10(max(1, self.km / 3)))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 3 >= self.km)
        distances = range(step, int(self.km * 1.4) + 1, step)
        return [(km, km * self.scale, WIDTH / 2 + km * self.scale) for km in distances]


def km_between(first, second):
    return Place.redis_objects.distance("location", first, second).km


def middle_of(places):
    """The mean direction from the earth's centre. Mean longitudes fail at the antimeridian."""
    angles = [(radians(place.latitude), radians(place.longitude)) for place in places]
    x = sum(cos(lat) * cos(lon) for lat, lon in angles)
    y = sum(cos(lat) * sin(lon) for lat, lon in angles)
    z = sum(sin(lat) for lat, _ in angles)
    return Point(lat=round(degrees(atan2(z, hypot(x, y))), 2), lon=round(degrees(atan2(y, x)), 2))


def fitted(places, near):
    """Return a map that holds all the places, centred on `near` if there is one."""
    if not (places or near):
        return World()
    centre = Point(lat=near.latitude, lon=near.longitude) if near else middle_of(places)
    furthest = max((km_between(centre, place) for place in places), default=0)
    if not near and furthest > REGION_KM:
        return World()
    km = ceil(furthest * 1.12) if furthest > 0.5 else 100
    return Around(centre.lat, centre.lon, km if near else max(km, 30))


class Pin(NamedTuple):
    number: int
    place: Place
    spot: tuple[float, float]  # Where the place is.
    head: tuple[float, float]  # Where its number is drawn.


def pins(view, page):
    """A pin that would cover an earlier one moves aside, and the map joins it to its spot."""
    placed = []
    for number, place in enumerate(page, page.start_index()):
        spot = view.xy(place.latitude, place.longitude)
        head = next(
            (x, y)
            for x, y in outwards(*spot)
            if PIN / 2 <= x <= WIDTH - PIN / 2 and PIN / 2 <= y <= HEIGHT - PIN / 2
            if all(dist((x, y), pin.head) >= PIN for pin in placed)
        )
        placed.append(Pin(number, place, spot, head))
    return placed


def outwards(x, y):
    yield x, y
    for radius in count(PIN // 2, 6):
        for step in range(24):
            yield x + radius * sin(step * tau / 24), y - radius * cos(step * tau / 24)


def dots(view):
    """The largest places in view, as an SVG path."""
    largest = view.places().order_by("-population").values_list("latitude", "longitude")
    points = (view.xy(lat, lon) for lat, lon in largest[:MAX_DOTS])
    return "".join(f"M{x:.1f} {y:.1f}h0" for x, y in points)
