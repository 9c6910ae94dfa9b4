import random
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import ip_address, ip_network

import pytest
from django.contrib.gis.measure import D
from django.db import models

from django_redis_indexer import Box, GeoIndex, IntervalIndex, Point, RedisManager, SetIndex
from django_redis_indexer.testing import assert_index_matches
from tests.support.marks import once, slow, vendor
from tests.support.scratch import Scratch, column, forget_models, model_of, transactional_db  # noqa: F401
from tests.support.tunings import each_tuning, tune

SPAN = IntervalIndex("span", start="low", end="high")
NOON = datetime(2021, 6, 1, 12, tzinfo=UTC)
# A field, and an exact, increasing function from small integers to its values.
KINDS = {
    "integer": (models.BigIntegerField, {}, lambda n: n * 2**40 + 2**53),
    "decimal": (
        models.DecimalField,
        {"max_digits": 9, "decimal_places": 3},
        lambda n: Decimal(n) / 1000,
    ),
    "float": (models.FloatField, {}, lambda n: n / 8),
    "tiny float": (models.FloatField, {}, lambda n: n * 2.0**-200),
    "huge float": (models.FloatField, {}, lambda n: n * 2.0**200),
    "date": (models.DateField, {}, lambda n: date(1970, 1, 1) + timedelta(n)),
    "datetime": (models.DateTimeField, {}, lambda n: NOON + timedelta(microseconds=n)),
    "IPv4": (models.GenericIPAddressField, {}, lambda n: str(ip_address("10.0.0.0") + n)),
    "IPv6": (models.GenericIPAddressField, {}, lambda n: str(ip_address("2001::") + n * 2**60)),
}


@pytest.fixture
def place(create):
    @create
    class Place(Scratch):
        name = models.CharField(max_length=20)
        lat = models.FloatField(null=True)
        lon = models.FloatField(null=True)
        redis_objects = RedisManager(SetIndex("name"), GeoIndex("location", lat="lat", lon="lon"))

    return Place


def near(rows, lat, lon):
    circle = Point(lat=lat, lon=lon), D(km=5)
    return sorted(column(rows.filter(location__distance_lte=circle), "name"))


def test_places_at_the_edges_of_the_map(place, serve, source):
    edges = {"pole": (-89.98, 0), "line": (10, 180), "null island": (0, 0), "nowhere": (None, None)}
    edges |= {"east": (0, 179.99), "west": (0, -179.99)}
    for built in (False, True):
        rows = serve(place) if built else None
        for name, (lat, lon) in edges.items():
            place.objects.create(name=name, lat=lat, lon=lon)
    assert near(rows, -89.99, 120) == ["pole"] * 2
    assert near(rows, 10, -179.99) == near(rows, 10, 180) == ["line"] * 2
    assert near(rows, 0.01, 0.01) == ["null island"] * 2
    assert near(rows, 0, 179.99) == near(rows, 0, -179.99) == ["east", "east", "west", "west"]
    assert rows.nearest("location", Point(lat=0, lon=0)).count() == 10
    if source == "redis":
        assert_index_matches(place)


def test_the_box_of_a_panned_or_zoomed_map(place, serve):
    spots = [(lat, lon) for lat in (-90, -10, 50) for lon in (-179, -160, -59.9, 0, 150, 179.5)]
    place.objects.bulk_create(place(lat=lat, lon=lon) for lat, lon in spots)
    rows = serve(place)
    spans = [(150, 200), (-260, 260), (-210, -160), (510, 560), (300.1, 360), (0, 360), (1, 359)]
    for west, east in spans:
        for south, north in [(-30, 0), (-130, 95)]:
            box = Box(south=south, west=west, north=north, east=east)
            assert set(rows.filter(location__within=box).values_list("lat", "lon")) == {
                (lat, lon)
                for lat, lon in spots
                for turns in range(-2, 3)
                if south <= lat <= north and west <= round(lon + 360 * turns, 6) <= east
            }, box


@once
@pytest.mark.parametrize("edge", ["south", "west", "north", "east"])
@pytest.mark.parametrize("wrong", ["nan", "inf", "-inf"])
def test_the_edges_of_a_box_are_finite(edge, wrong):
    with pytest.raises(ValueError, match=f"{edge} must be a finite number"):
        Box(**{"south": 0, "west": 0, "north": 1, "east": 1, edge: float(wrong)})


def test_the_nearest_among_the_filtered(place, serve):
    french = [place(name="FR", lat=48.8 + n / 1000, lon=2.35) for n in range(200)]
    german = [place(name="DE", lat=50, lon=7 + n / 10) for n in range(40)]
    place.objects.bulk_create([*french, *german[::-1]])
    nearest = serve(place).filter(name="DE").nearest("location", Point(lat=48.857, lon=2.352))
    assert column(nearest[:5], "lon") == column(german[:5], "lon")


def entries_read(rows):
    (entries,) = re.findall(r"(?:Read|May start from) .*: ([\d,]+) entries", rows.explain())
    return int(entries.replace(",", ""))


def ranges(create, kind, **options):
    return create(model_of(SPAN, **{end: kind(null=True, **options) for end in ("low", "high")}))


@pytest.mark.parametrize(
    ("kind", "convert"),
    [(models.GenericIPAddressField, str), (models.BigIntegerField, int)],
    ids=["addresses", "integers"],
)
def test_gaps_and_nested_networks(create, serve, kind, convert):
    model = ranges(create, kind)
    rows = serve(model)

    def add(block):
        network = ip_network(block)
        return model.objects.create(low=convert(network[0]), high=convert(network[-1]))

    def holding(address):
        found = list(rows.filter(span__contains=address))
        assert list(rows.filter(span__contains=ip_address(address))) == found
        return found

    first, second = add("10.0.0.0/24"), add("10.0.2.0/24")
    assert (holding("10.0.1.5"), holding("10.0.0.255")) == ([], [first])
    wide = add("10.0.0.0/8")
    assert (holding("10.0.1.5"), holding("10.0.2.1")) == ([wide], [second, wide])
    assert holding("::10.0.2.1") == []
    if convert is str:
        everything = add("::/0")
        assert holding("::10.0.2.1") == holding("2001:DB8:0::1") == [everything]
        assert holding("10.0.1.5") == [wide]
    for wrong in ("10.0.0", None):
        with pytest.raises(ValueError, match=str(wrong)):
            rows.filter(span__contains=wrong)


@each_tuning
@pytest.mark.parametrize(
    ("field", "options", "convert", "bases"),
    [
        (models.GenericIPAddressField, {}, str, ["192.0.2.0", "2001:db8::"]),
        (models.BigIntegerField, {}, int, ["192.0.2.0", "::1:0:0:0"]),
        (models.DecimalField, {"max_digits": 39, "decimal_places": 0}, int, ["192.0.2.0"]),
    ],
)
def test_the_ranges_that_hold_a_network(
    create, serve, monkeypatch, tuning, field, options, convert, bases
):
    model, bases = ranges(create, field, **options), list(map(ip_address, bases))
    offsets = [(120, 120), (120, 126), (120, 127), (121, 135), (64, 191), (0, 255)]
    spans = [(base + low, base + high) for base in bases for low, high in offsets]
    model.objects.bulk_create(model(low=convert(low), high=convert(high)) for low, high in spans)
    tune(monkeypatch, tuning)
    rows = serve(model)
    networks = [ip_network(base + 120).supernet(bits) for base in bases for bits in range(10)]
    for network in [*networks, ip_network("::/0"), ip_network("0.0.0.0/0")]:
        expected = [
            pk
            for pk, (low, high) in enumerate(spans, 1)
            if low.version == network.version and low <= network[0] and network[-1] <= high
        ]
        assert column(rows.filter(span__contains=network), "pk") == expected
        assert rows.exclude(span__contains=f" {network}").count() == len(spans) - len(expected)
    for wrong in ("192.0.2.1/24", "192.0.2.0/33", "192.0.2.0/", "1/2"):
        with pytest.raises(ValueError, match=f"takes an address, or a network .*{wrong}"):
            rows.filter(span__contains=wrong)


@vendor("postgresql", "mysql")
def test_ipv6_as_numbers(create, serve, source):
    model = ranges(create, models.DecimalField, max_digits=39, decimal_places=0)
    base = int(ip_address("2001:db8::"))
    spans = [(base, base + 2**100 + 1), (base, base + 2**100)]
    spans += [(base + n, base + n + 8) for n in range(0, 5000, 10)]
    model.objects.bulk_create(model(low=low, high=high) for low, high in spans)
    found = serve(model).filter(span__contains=ip_address(base + 2504))
    assert column(found, "pk") == [253, 2, 1]
    assert source == "sql" or entries_read(found) < 40


@slow
@pytest.mark.parametrize("name", KINDS)
def test_random_ranges(create, serve, name):
    kind, options, value = KINDS[name]
    model, pick = ranges(create, kind, **options), random.Random(name)
    starts = [pick.randint(-300, 300) for _ in range(60)]
    spans = [(low, low + pick.choice([-1, 0, 1, 15, 16, 17, 255, 256, 5000])) for low in starts]
    model.objects.bulk_create(model(low=value(low), high=value(high)) for low, high in spans)
    model.objects.bulk_create([model(low=value(0)), model(high=value(0))])
    rows = serve(model)
    for point in {edge + step for span in spans[:8] for edge in span for step in (-1, 0, 1)}:
        expected = [(b - a, pk) for pk, (a, b) in enumerate(spans, 1) if a <= point <= b]
        found = rows.filter(span__contains=value(point))
        assert column(found, "pk") == [pk for _, pk in sorted(expected)]
    assert rows.exclude(span__contains=value(point)).count() == 62 - len(expected)


@pytest.mark.parametrize("source", ["redis"])
@pytest.mark.parametrize("name", [name for name in KINDS if not name.endswith(" float")])
def test_one_wide_range_does_not_make_lookups_scan(create, serve, name):
    kind, options, value = KINDS[name]
    model = ranges(create, kind, **options)
    spans = [(-100_000, 100_000), *((n, n + 8) for n in range(0, 5000, 10))]
    model.objects.bulk_create(model(low=value(low), high=value(high)) for low, high in spans)
    found = serve(model).filter(span__contains=value(2504))
    assert column(found, "pk") == [252, 1]
    assert entries_read(found) < 40
