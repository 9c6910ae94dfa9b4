"""The quadtree against brute force, where its squares are at their most awkward."""

import random

from django.contrib.gis.measure import D

from django_redis_indexer import Point
from tests.apps.catalog.models import Item
from tests.support.marks import once
from tests.support.random_queries import metres

pytestmark = once
CENTRES = [(90, 0), (-90, 0), (0, 180), (0, 0), (45, 90), (-67.5, -180), (51.5, -0.12)]


def near(rng, spread):
    lat, lon = (degrees + rng.gauss(0, spread) for degrees in rng.choice(CENTRES))
    lat = max(-90, min(lat if abs(lat) <= 90 else lat - 2 * (lat - 90 * lat / abs(lat)), 90))
    return Point(lat=lat, lon=(lon + 180) % 360 - 180)


def test_nearest_and_circles(build):
    rng = random.Random(0)
    points = [near(rng, rng.choice([0, 1e-5, 1e-3, 0.1, 10])) for _ in range(1200)]
    items = Item.objects.bulk_create(
        Item(lat=point.lat, lon=point.lon, stock=rng.randrange(10)) for point in points
    )
    build(Item)
    for _ in range(120):
        centre, count = near(rng, rng.choice([0, 1e-4, 0.1, 30])), rng.choice([1, 5, 20, 100])
        most, radius = rng.choice([0, 9, 9]), rng.choice([None, None, 3, 200, 2e4, 3e6])
        rows = Item.redis_objects.filter(stock__lte=most)
        expected = sorted(metres(i.lat, i.lon, centre) for i in items if i.stock <= most)
        if radius:
            rows = rows.filter(location__distance_lte=(centre, D(m=radius)))
            expected = [distance for distance in expected if distance <= radius]
            assert rows.count() == len(expected), (centre, radius)
        found = [item.distance.m for item in rows.nearest("location", centre)[:count]]
        errors = [abs(a - b) for a, b in zip(found, expected[:count], strict=True)]
        assert max(errors, default=0) < 1e-3, (centre, count, most, radius)
