"""A read that takes several calls, with writes between them."""

import random
from collections import Counter

import pytest
from django.db.models import Sum

from django_redis_indexer import IndexUnavailable, Point
from django_redis_indexer.query.redis.snapshot import Snapshot
from django_redis_indexer.sync import difference
from tests.apps.catalog.models import Item, Tag
from tests.support.marks import once, slow
from tests.support.random_queries import metres
from tests.support.tunings import tune

pytestmark = once
R, ORM = Item.redis_objects, Item.objects
QUERIES = {
    "all": lambda rows: list(rows.filter(kind="a").order_by("number", "pk")),
    "walk": lambda rows: list(rows.exclude(stock=1).order_by("-number", "-pk")[:5]),
    "deep": lambda rows: list(rows.exclude(stock=1).order_by("-number", "-pk")[15:25]),
    "ties": lambda rows: list(rows.order_by("stock", "-number", "-pk")[:15]),
    "best": lambda rows: list(rows.filter(kind="a").order_by("weight", "pk")[:8]),
    "text": lambda rows: list(rows.filter(name__contains="name 1").order_by("name", "pk")[2:6]),
    "count": lambda rows: rows.filter(kind="a", number__gt=10).count(),
    "joined": lambda rows: rows.filter(tags__level=1, tags__label="x", stock=1).count(),
    "sum": lambda rows: rows.filter(kind="a").aggregate(Sum("number")),
}


def values(rng):
    return {
        "number": rng.randrange(100),
        "stock": rng.randrange(2),
        "weight": rng.random(),
        "kind": rng.choice(["a", "a", "a", "b", f"k{rng.randrange(50)}"]),
        "name": f"a long name {rng.randrange(30)}",
        "title": " ".join(rng.choices(["old", "town", "sea"], k=rng.randrange(5))),
        "lat": rng.random(),
        "lon": rng.random(),
    }


@pytest.fixture
def between_calls(build, monkeypatch):
    """Run `write` before each call of a read but its first."""
    rng = random.Random(0)
    ORM.bulk_create(Item(**values(rng)) for _ in range(150))
    call = Snapshot._call

    def install(write, tuning="columns"):
        def interrupted(snapshot, *commands):
            if snapshot.version:
                write()
            return call(snapshot, *commands)

        build(Item)
        tune(monkeypatch, tuning)
        monkeypatch.setattr(Snapshot, "_call", interrupted)

    return install


@slow
@pytest.mark.parametrize("cache_mb", [0, 64])
@pytest.mark.parametrize("tuning", ["columns", "walks", "records"])
def test_the_answer_is_that_of_the_last_call(between_calls, settings, tuning, cache_mb):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"CACHE_MB": cache_mb}
    rng, writes, centre = random.Random(1), [], Point(lat=0.5, lon=0.5)
    tags = [Tag.objects.create(label=label, level=1) for label in "xy"]

    def write():
        pks = sorted(ORM.values_list("pk", flat=True))
        first = ORM.exclude(stock=1).order_by("-number").first().pk
        ORM.filter(pk__in=[first, rng.choice(pks)]).update(**values(rng))
        ORM.filter(pk__in=rng.sample(pks, rng.randrange(3))).delete()
        writes.append(ORM.create(**values(rng)))
        writes[-1].tags.add(rng.choice(tags))

    between_calls(write, tuning)
    for _ in range(2):
        for name, query in QUERIES.items():
            assert query(R) == query(ORM), name
        facets, rows = R.filter(stock=1).facets("kind", "name", "tags"), ORM.filter(stock=1)
        assert facets == {path: Counter(rows.values_list(path, flat=True)) for path in facets}
        near = list(R.filter(kind="a").nearest("location", centre)[3:8])
        by_distance = sorted(ORM.filter(kind="a"), key=lambda i: metres(i.lat, i.lon, centre))
        assert near == by_distance[3:8]
        assert set(R.search("old sea")) == set(
            ORM.filter(title__contains="old").filter(title__contains="sea")
        )
    assert len(writes) > 15


def test_more_changes_than_redis_lists_give_no_answer(between_calls, monkeypatch, settings):
    rng, first = random.Random(1), ORM.filter(pk=ORM.first().pk)
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"CACHE_MB": 0}
    monkeypatch.setattr(difference, "WRITES_KEPT", 2)
    between_calls(lambda: [first.update(number=rng.randrange(10**6)) for _ in range(3)])
    with pytest.raises(IndexUnavailable, match="too quickly"):
        QUERIES["count"](R)
