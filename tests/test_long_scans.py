"""A read that takes several calls, with writes between them."""

import random

import pytest

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.query import scan
from django_redis_indexer.query.redis.reader import Reader
from django_redis_indexer.sync import writer
from tests.apps.catalog.models import Item

QUERIES = {
    "all": lambda rows: list(rows.filter(kind="a").order_by("number", "pk")),
    "walk": lambda rows: list(rows.exclude(stock=1).order_by("-number", "-pk")[5:25]),
    "ties": lambda rows: list(rows.order_by("stock", "-number", "-pk")[:15]),
    "best": lambda rows: list(rows.filter(kind="a").order_by("weight", "pk")[:8]),
    "count": lambda rows: rows.filter(kind="a", number__gt=10).count(),
}


def values(rng):
    numbers = {"number": rng.randrange(100), "stock": rng.randrange(2), "weight": rng.random()}
    return numbers | {"kind": rng.choice("aab")}


@pytest.fixture
def between_calls(build, monkeypatch):
    """Make a call read ten rows, and run `write` before each one that goes on with a scan."""
    rng = random.Random(0)
    Item.objects.bulk_create(Item(**values(rng)) for _ in range(60))
    monkeypatch.setattr(scan, "ROW_COST", 1000)
    call = Reader.call

    def install(write, partitions=1):
        def interrupted(reader, script, jobs):
            if script is scan.SCAN and len(jobs[0][1]) > 1:
                write()
            return call(reader, script, jobs)

        build(Item, partitions=partitions)
        monkeypatch.setattr(Reader, "call", interrupted)

    return install


def test_the_answer_is_that_of_the_last_call(between_calls):
    rng, writes = random.Random(1), []

    def write():
        pks = rng.sample(sorted(Item.objects.values_list("pk", flat=True)), 3)
        Item.objects.filter(pk__in=pks[:2]).update(**values(rng))
        Item.objects.filter(pk=pks[2]).delete()
        writes.append(Item.objects.create(**values(rng)))

    between_calls(write)
    for name, query in QUERIES.items():
        before = len(writes)
        for _ in range(2):
            assert query(Item.redis_objects) == query(Item.objects), name
        assert len(writes) > before, name


def test_more_changes_than_redis_lists_give_no_answer(between_calls, monkeypatch):
    rng = random.Random(1)
    monkeypatch.setattr(writer, "CHANGES_KEPT", 5)
    between_calls(lambda: Item.objects.update(number=rng.randrange(11, 10**6)))
    with pytest.raises(IndexUnavailable, match="changed too quickly"):
        QUERIES["count"](Item.redis_objects)


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("order", [("number", "pk"), ("-number", "-pk"), ("pk",), ("-pk",)])
def test_a_write_to_a_row_before_the_offset_keeps_it_out(between_calls, order, partitions):
    # Wide rows make a call read few, so that a hundred are too many for page.lua.
    Item.objects.bulk_create(Item(number=n, extra="x" * 40_000) for n in range(200))
    first = Item.objects.order_by(*order)[:1].get()
    between_calls(lambda: Item.objects.filter(pk=first.pk).update(weight=0), partitions)
    assert list(Item.redis_objects.order_by(*order)[130:]) == list(
        Item.objects.order_by(*order)[130:]
    )
