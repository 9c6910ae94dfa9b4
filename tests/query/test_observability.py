"""The loggers and signals."""

import logging

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.db.models import Count, Max

from django_redis_indexer.signals import fallback_used, query_executed, rows_synced
from tests.apps.bookshop.models import Author, Book
from tests.apps.bookshop.stock import own_writes, restock, shop, transactional_db  # noqa: F401
from tests.support.servers import free_port

R = Book.redis_objects


@pytest.fixture
def listen():
    connected = []

    def listen(signal, receiver=None):
        heard = []
        receiver = receiver or (lambda **details: heard.append(details))
        signal.connect(receiver)
        connected.append((signal, receiver))
        return heard

    yield listen
    for signal, receiver in connected:
        signal.disconnect(receiver)


@pytest.fixture
def no_redis(settings):
    settings.REDIS_INDEXER = {"URL": f"redis://:hunter2@127.0.0.1:{free_port()}/0"}


def test_each_read_sends_one_signal(listen):
    heard, rows = listen(query_executed), R.filter(year=1991)
    rows.count(), rows.exists(), rows.facets("year"), rows.aggregate(Max("pages"))
    list(rows), list(rows), rows.count()
    async_to_sync(Author.redis_objects.all().afirst)()
    rows.aggregate(Count("note"))
    assert [(h["sender"], h["operation"], h["source"]) for h in heard] == [
        *((Book, name, "redis") for name in ("count", "exists", "facets", "aggregate", "fetch")),
        (Author, "fetch", "redis"),
        (Book, "aggregate", "sql"),
    ]
    assert heard[0]["queryset"] is rows and all(h["duration"] > 0 for h in heard)


def test_a_read_that_asks_no_server_sends_no_signal(listen):
    heard = listen(query_executed)
    assert [list(R.none()), list(R.search("")), list(R.all()[3:3])] == [[], [], []]
    assert (R.none().count(), R.none().facets("year")) == (0, {"year": {}})
    assert heard == []


def test_own_writes_are_not_a_fallback(listen, caplog):
    queries, fallbacks = listen(query_executed), listen(fallback_used)
    with own_writes():
        assert R.count() == 25
    assert [h["source"] for h in queries] == ["sql"]
    assert fallbacks == [] and caplog.records == []


def test_a_fallback_is_signalled_and_logged(listen, caplog, no_redis):
    queries, fallbacks = listen(query_executed), listen(fallback_used)
    assert R.count() == 25
    (fallback,), (record,) = fallbacks, caplog.records
    assert (fallback["sender"], fallback["using"], queries[0]["source"]) == (Book, "default", "sql")
    assert (record.name, record.levelno) == ("django_redis_indexer.query", logging.WARNING)
    assert fallback["reason"] in record.getMessage() and "hunter2" not in caplog.text


def test_a_failed_sync_is_logged(restock, listen, caplog, no_redis):
    heard = listen(rows_synced)
    Author.objects.create(pk=9, name="eve")
    assert {(r.name, r.levelname) for r in caplog.records} == {
        ("django_redis_indexer.sync", "WARNING")
    }
    assert heard == [] and "hunter2" not in caplog.text


def test_a_sync_is_signalled_after_the_commit(restock, listen):
    heard = listen(rows_synced)
    with transaction.atomic():
        Author.objects.bulk_create([Author(pk=8, name="eve"), Author(pk=9, name="fay")])
        assert heard == []
    (sync,) = heard
    assert (sync["sender"], sync["using"], sync["rows"]) == (Author, "default", 2)
    assert sync["duration"] > 0


def test_a_failing_receiver_fails_nothing(restock, listen, caplog):
    for signal in (query_executed, rows_synced):
        listen(signal, lambda **details: 1 / 0)
    Author.objects.create(pk=9, name="eve")
    assert Author.redis_objects.get(name="eve").pk == 9
    assert [record.name for record in caplog.records] == ["django.dispatch"] * 2


def test_receivers_of_either_kind_suit_queries_of_either_kind(listen):
    seen = []

    async def waiting(**details):
        seen.append(await Author.objects.acount())

    listen(query_executed, waiting)
    listen(query_executed, lambda **details: seen.append(Author.objects.count()))
    assert R.count() == async_to_sync(R.all().acount)() == 25
    assert seen == [4] * 4
