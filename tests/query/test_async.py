"""The async methods, which must give what the blocking ones do without holding up the loop."""

import asyncio
import gc
import threading
import time
from functools import wraps

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connections, transaction
from django.db.models import Count, Max, Sum

from django_redis_indexer import IndexUnavailable, NotIndexed, deferred_sync
from django_redis_indexer.storage import aio, steps
from django_redis_indexer.storage.server import RedisFailure
from django_redis_indexer.storage.topology import topology
from tests.apps.bookshop.models import Author, Book, CuriousAuthor
from tests.apps.bookshop.stock import (  # noqa: F401
    ORIGIN,
    keys,
    own_writes,
    restock,
    shop,
    transactional_db,
)
from tests.support.fixtures import no_sql_on
from tests.support.marks import needs_program, needs_redis_server, once, slow
from tests.support.servers import RedisNode, free_port, hang, hung, resume

R = Book.redis_objects


def in_a_loop(test):
    """Blocking steps come back to the test's own thread, and so to its connection."""

    @wraps(test)
    def blocking(*args, **kwargs):
        return async_to_sync(test)(*args, **kwargs)

    return blocking


async def listed(rows):
    return [row async for row in rows]


CALLS = [
    ("get", {"isbn": "isbn08"}),
    ("first", {}),
    ("last", {}),
    ("earliest", {}),
    ("latest", {}),
    ("count", {}),
    ("exists", {}),
    ("in_bulk", {"id_list": [4, 8, 9, 10]}),
    ("contains", {"obj": Book(pk=8)}),
    ("contains", {"obj": Book(pk=7)}),
    ("contains", {"obj": Author(pk=8)}),
    ("aggregate", {"most": Max("pages"), "all": Sum("pages")}),
    ("explain", {}),
]


def check_every_method(rows):
    for name, options in CALLS:
        expected = getattr(rows.all(), name)(**options)
        assert async_to_sync(getattr(rows.all(), f"a{name}"))(**options) == expected, name
    assert async_to_sync(rows.afacets)("year") == rows.facets("year") != {"year": {}}
    for part in (rows, rows[2:5], rows.values("title")):
        assert async_to_sync(listed)(part.all()) == list(part.all()) != []
        assert async_to_sync(listed)(part.aiterator(chunk_size=2)) == list(part.all())


@pytest.mark.parametrize("manager", [R, Book.on_sale], ids=["stored", "partly-stored"])
def test_every_method_agrees_with_its_blocking_form(manager):
    check_every_method(manager.filter(year__lt=1992).order_by("-title"))
    inner = Book.objects.filter(year=1990)
    check_every_method(manager.filter(pk__in=inner).nearest("setting", ORIGIN))
    with own_writes():
        check_every_method(manager.search("harbour"))


def test_no_sql_when_redis_holds_everything():
    with no_sql_on(Book):
        check_every_method(R.search("harbour"))


@needs_redis_server
@in_a_loop
async def test_reads_use_async_connections(monkeypatch):
    await R.acount()
    for module in (aio, steps):
        monkeypatch.setattr(module, "exchange", None)
    assert keys((await R.ain_bulk([3])).values()) == [3]
    assert await R.acontains(await R.alatest())
    assert "Redis answers" in await R.aexplain()


@in_a_loop
async def test_errors():
    with pytest.raises(Book.DoesNotExist):
        await R.aget(year=5)
    with pytest.raises(Book.MultipleObjectsReturned):
        await R.aget(year=1991)
    with pytest.raises(NotIndexed):
        await R.aget(note="x")
    with pytest.raises(ValueError, match="unsaved"):
        await R.acontains(Book())


@in_a_loop
async def test_steps_that_need_sql():
    book = await R.select_related("author").prefetch_related("genres").aget(pk=2)
    assert (book.author.name, [genre.name for genre in book.genres.all()]) == (
        "ben north",
        ["crime"],
    )
    chunks = R.filter(pk=12).prefetch_related("genres").aiterator()
    assert [len(book.genres.all()) async for book in chunks] == [3]
    years = R.search("castle").values_list("year").annotate(Count("pk")).order_by("year")
    assert await listed(years) == [(1991, 7), (1992, 6)]
    assert await R.aaggregate(n=Count("note")) == {"n": 25}
    assert await R.search("rivre", fuzzy=True).acount() == 6
    assert (await CuriousAuthor.redis_objects.aget(pk=1)).written == 4


@in_a_loop
async def test_writes(restock):
    await R.acreate(pk=30, isbn="a", blurb="whale")
    await R.abulk_create([Book(pk=31, isbn="b", blurb="whale")])
    await R.aget_or_create({"pk": 32, "blurb": "whale"}, isbn="c")
    await R.aupdate_or_create({"blurb": "whale"}, isbn="isbn01")
    await R.abulk_update([Book(pk=2, blurb="whale")], ["blurb"])
    assert await R.search("whale").aupdate(year=5) == 5
    assert sorted(keys(await listed(R.filter(year=5)))) == [1, 2, 30, 31, 32]
    await R.search("whale").adelete()
    assert await R.acount() == 23


def test_own_writes_are_seen(restock):
    whales = R.search("whale")
    with transaction.atomic():
        Book.objects.filter(pk=1).update(blurb="whale")
        assert async_to_sync(whales.acount)() == 1
        transaction.set_rollback(True)
    assert async_to_sync(whales.acount)() == 0

    async def deferred():
        await Book.objects.filter(pk=2).aupdate(blurb="whale")
        return await whales.acount()

    with deferred_sync():
        assert async_to_sync(deferred)() == 1


@in_a_loop
async def test_fallback(settings, caplog):
    nowhere = {"URL": f"redis://127.0.0.1:{free_port()}/0"}
    settings.REDIS_INDEXER = nowhere | {"FALLBACK": True}
    assert await R.search("river").acount() == 6
    assert keys(await listed(R.order_by("-pk")[:2])) == [25, 24]
    assert "SQL answers for bookshop.book" in caplog.text
    settings.REDIS_INDEXER = nowhere | {"FALLBACK": False}
    with pytest.raises(IndexUnavailable):
        await R.acount()


@in_a_loop
async def test_many_tasks_each_get_their_own_answer():
    numbers = [n % 25 + 1 for n in range(200)]
    assert keys(await asyncio.gather(*(R.aget(pk=n) for n in numbers))) == numbers


def test_a_queryset_outlives_event_loops():
    async def count():
        try:
            return await rows.acount()
        finally:
            await sync_to_async(connections.close_all)()

    rows = R.filter(year=1991)
    with asyncio.Runner() as first, asyncio.Runner() as second:
        assert [runner.run(count()) for runner in (first, second, first, second)] == [7] * 4
    assert [asyncio.run(count()) for _ in range(3)] == [7] * 3
    assert aio._loops == {}


# The connections themselves.


@pytest.fixture
def node(request, settings):
    with RedisNode(**getattr(request, "param", {})) as node:
        settings.REDIS_INDEXER = {"URL": node.url, "OPTIONS": node.options}
        yield node


async def ask(*command):
    (reply,) = await aio.aexchange([(topology().servers[0], command)])
    return reply


def on_its_own_server(test):
    return once(needs_redis_server(in_a_loop(test)))


@needs_program("openssl")
@pytest.mark.parametrize("node", [{"tls": True, "username": "me", "password": "p"}], indirect=True)
@once
@needs_redis_server
def test_tls_and_a_password(node):
    async def ask_and_leave():
        assert await ask("ACL", "WHOAMI") == "me"
        hang(node)
        late.start()

    late = threading.Timer(0.1, resume, [node])  # So that closing takes a while.
    asyncio.run(ask_and_leave())
    late.join()
    gc.collect()  # A socket that was left open warns, which fails the test.


@on_its_own_server
async def test_connections_are_bounded_and_replaced_when_closed(node):
    used = await asyncio.gather(*(ask("CLIENT", "ID") for _ in range(500)))
    assert 1 < len(set(used)) <= aio.MAX_CONNECTIONS
    node.call("CLIENT", "KILL", "TYPE", "normal")
    assert await ask("CLIENT", "ID") not in used


@on_its_own_server
async def test_replies_of_several_servers_keep_their_order(node, settings):
    with RedisNode() as second:
        settings.REDIS_INDEXER = {"URL": [node.url, second.url]}
        calls = [(topology().servers[n % 2], ("ECHO", n)) for n in range(5)]
        assert await aio.aexchange(calls) == list("01234")


@on_its_own_server
async def test_a_cancelled_call_leaves_no_reply_for_the_next(node):
    await ask("PING")
    with hung(node):
        cancelled = asyncio.create_task(ask("ECHO", "old"))
        await asyncio.sleep(0.01)
        cancelled.cancel()
        await asyncio.wait([cancelled])
    assert await ask("ECHO", "new") == "new"


@slow
@on_its_own_server
async def test_a_hung_server_costs_one_timeout_and_does_not_block_the_loop(node):
    await ask("PING")
    with hung(node):
        waiting = asyncio.create_task(ask("PING"))
        await asyncio.sleep(0)
        assert not waiting.done()
        with pytest.raises(RedisFailure, match="No answer within"):
            await waiting
        with pytest.raises(RedisFailure, match="has not answered since"):
            await ask("PING")


@slow
@on_its_own_server
async def test_a_blocked_loop_is_not_blamed_on_redis(node):
    await ask("PING")
    with hung(node):
        waiting = asyncio.create_task(ask("ECHO", "patient"))
        await asyncio.sleep(0.02)
    time.sleep(0.6)
    assert await waiting == "patient"


@needs_redis_server
@in_a_loop
async def test_lost_scripts_are_sent_again():
    await R.acount()
    await ask("SCRIPT", "FLUSH")
    assert await R.acount() == 25
