"""A read that takes several calls, with writes between them."""

import random
from collections import Counter

import pytest
from django.db.models import Sum

from django_redis_indexer import IndexUnavailable, Point
from django_redis_indexer.engine.snapshot import Snapshot
from tests.apps.catalog.models import Item, Tag
from tests.support.league import live_generation
from tests.support.marks import once, slow
from tests.support.random_queries import metres
from tests.support.tunings import tune

pytestmark = once
R, ORM = Item.redis_objects, Item.objects
CENTRE, FACETS = Point(lat=0.5, lon=0.5), ("kind", "name", "tags")


def facets(rows):
    some = rows.filter(stock=1)
    if rows is R:
        return some.facets(*FACETS)
    return {path: Counter(some.values_list(path, flat=True)) for path in FACETS}


def nearest(rows):
    some = rows.filter(kind="a")
    if rows is R:
        return list(some.nearest("location", CENTRE)[3:8])
    return sorted(some, key=lambda item: metres(item.lat, item.lon, CENTRE))[3:8]


def search(rows):
    if rows is R:
        return set(R.search("old sea"))
    return set(ORM.filter(title__contains="old").filter(title__contains="sea"))


QUERIES = {
    "facets": facets,
    "nearest": nearest,
    "search": search,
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
    call = Snapshot.call

    def install(write, tuning="columns"):
        def interrupted(snapshot, *commands):
            if snapshot.version:
                write()
            return call(snapshot, *commands)

        build(Item)
        tune(monkeypatch, tuning)
        monkeypatch.setattr(Snapshot, "call", interrupted)

    return install


@slow
@pytest.mark.parametrize("cache_mb", [0, 64])
@pytest.mark.parametrize("tuning", ["columns", "walks", "records"])
def test_the_answer_is_that_of_one_moment(between_calls, settings, tuning, cache_mb):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"CACHE_MB": cache_mb}
    rng, writes = random.Random(1), []
    tags = [Tag.objects.create(label=label, level=1) for label in "xy"]

    def write():
        pks = sorted(ORM.values_list("pk", flat=True))
        first = ORM.exclude(stock=1).order_by("-number").first().pk
        ORM.filter(pk__in=[first, rng.choice(pks)]).update(**values(rng))
        ORM.filter(pk__in=rng.sample(pks, rng.randrange(3))).delete()
        writes.append(ORM.create(**values(rng)))
        writes[-1].tags.add(rng.choice(tags))
        answers.append(query(ORM))

    between_calls(write, tuning)
    for name, query in [*QUERIES.items()] * 2:
        answers = [query(ORM)]
        assert query(R) in answers, name
    assert len(writes) > 15


def test_changes_that_redis_does_not_list_give_no_answer(between_calls, settings):
    def write():
        ORM.filter(pk=first).update(number=rng.randrange(10**6))
        live_generation(Item).each("DEL", ":changes")

    rng, first = random.Random(1), ORM.first().pk
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"CACHE_MB": 0}
    between_calls(write)
    with pytest.raises(IndexUnavailable, match="too quickly"):
        QUERIES["count"](R)
