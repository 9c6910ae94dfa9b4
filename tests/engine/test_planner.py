"""How much Redis reads for a query, counted from the commands that it runs."""

import operator
import random
import socket
from functools import reduce
from itertools import takewhile

import pytest
from django.contrib.gis.measure import D
from django.db.models import Q, Sum

from django_redis_indexer import Point
from django_redis_indexer.engine import cache, segments, snapshot
from django_redis_indexer.storage import steps
from tests.apps.catalog.models import Item
from tests.support.marks import once, slow
from tests.support.random_queries import metres

pytestmark = once
R = Item.redis_objects
ROWS = 5000
PARIS = Point(lat=48.85, lon=2.35)


@pytest.fixture
def items(redis_server, build):
    rng = random.Random(0)
    items = Item.objects.bulk_create(
        Item(
            name=f"name {rng.randrange(10**6)}",
            kind="rare" if n % 1000 == 7 else rng.choice("abc"),
            number=rng.randrange(10**6),
            stock=0 if n % 2 else rng.randrange(1000),
            title=f"common {'unusual' if n % 1000 == 9 else 'filler ' * rng.randrange(9)}",
            lat=rng.uniform(40, 55),
            lon=rng.uniform(-5, 15),
        )
        for n in range(ROWS)
    )
    build(Item)
    return items


def work_of(server, monkeypatch, evaluate):
    """Return the answer, the round trips that it took, and the records that Redis read."""
    trips, exchange = [], steps._exchange

    def counted(calls):
        replies = exchange(calls)
        if None not in replies:  # Not one that found the stamp old, which depends on the clock.
            trips.append(calls)
        return replies

    evaluate()  # The process then keeps the columns, unless it has not been worth loading them.
    with (
        socket.create_connection(("127.0.0.1", server.port)) as monitor,
        monitor.makefile("rb") as lines,
        server.client() as client,
        monkeypatch.context() as patch,
    ):
        patch.setattr(steps, "_exchange", counted)
        monitor.sendall(b"MONITOR\r\n")
        lines.readline()
        answer = evaluate()
        client.echo("the end")
        log = list(takewhile(lambda line: b"the end" not in line, lines))
    reads = [line for line in log if b'lua] "HMGET"' in line and b':rows" ' in line]
    return answer, len(trips), sum(line.count(b'" "') - 1 for line in reads)


@slow
def test_ordinary_queries_take_few_trips_and_read_little(items, redis_server, monkeypatch):
    monkeypatch.setattr(segments, "RECORD_COST", ROWS)

    def expect(rows, expected, most, calls=1):
        evaluate = rows if callable(rows) else lambda: list(rows.all())
        answer, trips, read = work_of(redis_server, monkeypatch, evaluate)
        assert (answer, trips) == (expected, calls)
        assert read <= most

    by_number = sorted(items, key=lambda item: (item.number, item.pk))
    by_distance = sorted(items, key=lambda item: metres(item.lat, item.lon, PARIS))
    rare = [item for item in by_number if item.kind == "rare"]
    low = [item for item in by_number if item.number < 900_000]

    expect(R.order_by("number")[4000:4020], by_number[4000:4020], 20)
    expect(R.order_by("-number")[4000:4020], by_number[::-1][4000:4020], 20)
    expect(R.filter(number__lt=900_000).count, len(low), 0)
    expect(lambda: R.get(pk=items[9].pk), items[9], 1)
    expect(lambda: R.facets("kind")["kind"]["rare"], 5, 0)
    # The same query starts from the kind when that is rare, and from the order when it is not.
    expect(R.filter(kind="rare").order_by("number")[:3], rare[:3], 5)
    common = [item for item in by_number if item.kind == "a"]
    expect(R.filter(kind="a").order_by("number")[:10], common[:10], 110, 2)
    unusual = [item for item in low if "unusual" in item.title]
    expect(
        R.filter(title__contains_word="unusual", number__lt=900_000).order_by("number"), unusual, 5
    )
    ties = sorted(items, key=lambda item: (item.stock, item.name, item.pk))
    expect(R.order_by("stock", "name")[:10], ties[:10], 18, 2)
    expect(
        R.filter(name__istartswith="NAME").order_by("name")[:1],
        [min(items, key=lambda i: i.name)],
        1,
    )
    expect(R.nearest("location", PARIS)[:10], by_distance[:10], 12)
    near = [item for item in by_distance if metres(item.lat, item.lon, PARIS) <= 50_000]
    expect(R.filter(location__distance_lte=(PARIS, D(km=50))).count, len(near), 24)
    shortest = [item for item in items[::-1] if item.title == "common "]
    expect(R.search("common")[:10], shortest[:10], 18, 2)
    wide = R.filter(kind="a", number__lt=900_000).exclude(stock=0)
    matches = [item for item in low if item.kind == "a" and item.stock]
    expect(wide.count, len(matches), 0)
    expect(lambda: wide.facets("kind", "stock")["kind"], {"a": len(matches)}, 0)
    expect(lambda: wide.aggregate(n=Sum("stock")), {"n": sum(i.stock for i in matches)}, 0)
    by_name = sorted(matches, key=lambda item: (item.name, item.pk))
    expect(wide.order_by("name")[400:420], by_name[400:420], 40, 2)


@slow
def test_long_pages_of_the_best_rows_do_not_read_the_table(items, redis_server, monkeypatch):
    crowd = Item.objects.bulk_create(Item(lat=-30, lon=20) for _ in range(2100))
    by_distance = sorted(items, key=lambda item: metres(item.lat, item.lon, PARIS))
    shortest = sorted(items, key=lambda item: (len(item.title.split()), -item.pk))
    for rows, expected, most in (
        (R.nearest("location", PARIS)[300:310], by_distance[300:310], 320),
        (R.nearest("location", PARIS)[600:610], by_distance[600:610], 20),
        (R.nearest("location", Point(lat=-30.1, lon=20))[:5], crowd[:5], len(crowd)),
        (R.search("common")[300:310], shortest[300:310], 30),
    ):
        answer, _, read = work_of(redis_server, monkeypatch, lambda rows=rows: list(rows.all()))
        assert list(answer) == expected
        assert read <= most


def test_an_interval_near_zero_passes_over_far_and_wide_ranges(redis_server, build, monkeypatch):
    Item.objects.bulk_create(Item(low=n << 40, high=(n + 1 << 40) - 1) for n in range(1000))
    build(Item)
    monkeypatch.setattr(snapshot.Snapshot, "call", None)  # It has a script of its own.
    answer, _, read = work_of(redis_server, monkeypatch, lambda: list(R.filter(span__contains=5)))
    assert ([item.low for item in answer], read) == ([0], 1)


@slow
def test_explain_names_what_may_be_read(items):
    plan = R.filter(kind="rare", title__contains_word="unusual").order_by("number")[:3].explain()
    assert "Order: number, pk." in plan
    assert f"May start from by:number: {ROWS:,} entries, in the wanted order" in plan
    assert "Read words:title: 5 entries." in plan
    assert f"Test kind in this process, for at most {ROWS:,} rows." in plan
    assert f"Read by:number: {ROWS:,} entries" in R.order_by("number").explain()


def test_an_offset_past_the_end_reads_no_partition(redis_server, build, monkeypatch):
    Item.objects.bulk_create(Item(number=n) for n in range(50))
    build(Item, partitions=3)
    for order in ("number", "-number"):
        rows = R.order_by(order)[1000:1010]
        answer, _, read = work_of(redis_server, monkeypatch, lambda rows=rows: list(rows.all()))
        assert (answer, read) == ([], 0)


def test_a_long_list_may_be_narrowed_to_a_short_one(build, settings):
    items = Item.objects.bulk_create(Item(number=n) for n in range(200))
    build(Item, partitions=2)
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": False}
    rows = R.filter(pk__in=range(items[0].pk, items[0].pk + 21_000)).order_by("number")
    assert list(rows[150:160]) == items[150:160]
    assert list(rows.filter(pk__lt=items[20].pk)) == items[:20]


@slow
def test_a_query_with_few_rows_loads_no_column(items, redis_server, monkeypatch):
    rows = R.filter(number__lte=sorted(item.number for item in items)[9], stock__gte=0, lasts=None)
    kept = cache.cache().bytes
    assert work_of(redis_server, monkeypatch, rows.count) == (10, 1, 0)
    assert cache.cache().bytes < kept + 8 * ROWS


@slow
def test_costly_filters_read_no_records(items, redis_server, monkeypatch):
    words = Q(*[("title__contains_word", f"w{n}") for n in range(899)], _connector=Q.OR)
    odd = reduce(operator.xor, (Q(number__lt=40_000 * n) for n in range(1, 25)))
    for rows, expected in (
        (R.filter(words | Q(title__contains_word="unusual")), 5),
        (R.filter(odd), sum(i.number // 40_000 % 2 for i in items if i.number < 960_000)),
        (
            R.exclude(number__in=range(0, 60_000, 2)),
            sum(i.number % 2 or i.number >= 60_000 for i in items),
        ),
        (R.filter(location__distance_lte=(PARIS, D(km=5000))), ROWS),
    ):
        answer, _, read = work_of(redis_server, monkeypatch, rows.count)
        assert (answer, read) == (expected, 0)
