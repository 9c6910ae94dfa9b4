"""A transaction sees its own writes, and nobody else does."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from contextvars import copy_context

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connection, connections, transaction
from django.http import JsonResponse
from django.urls import path

from django_redis_indexer import deferred_sync
from django_redis_indexer.query.sql import in_python
from django_redis_indexer.signals import rows_synced
from tests.apps.music.models import Band, Label, Musician
from tests.support.fixtures import backlog_of, join_recovery
from tests.support.marks import once, slow, vendor
from tests.support.writes import (
    answered_by,
    assert_same_rows,
    assert_synced,
    committing,
    held,
    names,
    rebuild,
    run_sql,
    wait_out_the_stamp,
)

pytestmark = committing
M, R = Musician.objects, Musician.redis_objects


@pytest.fixture
def built(lasting_indexes, cast, caplog):
    rebuild(Musician)
    yield cast
    assert [record.getMessage() for record in caplog.get_records("call")] == []


def elsewhere(function):
    def run():
        with closing(connections["default"]):
            return function()

    with ThreadPoolExecutor() as pool:
        return pool.submit(run).result()


def change_guitarists(cast):
    cast.john.bio = "plays piano"
    cast.john.save()
    cast.who.name = "High Numbers"
    cast.who.save()
    M.create(name="George", bio="guitar, and more guitar", year=1990)


def guitarists():
    return names(R.filter(bio__contains_word="guitar"))


def ranked(text):
    return [(row.name, pytest.approx(row.search_rank)) for row in R.search(text)]


def test_own_writes(either_way, built, monkeypatch):
    monkeypatch.setattr(in_python, "MAX_EVALUATED", 1)
    with transaction.atomic():
        change_guitarists(built)
        assert_same_rows(Musician)
        assert guitarists() == ["George", "Pete"]
        assert names(R.filter(bio__contains_word="guitar", band__name="High Numbers")) == ["Pete"]
        assert R.exclude(bio__contains_word="guitar").facets("year") == {"year": {1990: 2}}
        assert [row.name for row in R.search("guitar")[1:2]] == ["Pete"]
        assert names(R.search("guiter", fuzzy=True)) == names(R.search("guitar"))
        inside = ranked("guitar OR plays")
        assert elsewhere(guitarists) == ["John", "Pete"]
    assert_synced(Musician)
    assert [(row.name, row.search_rank) for row in R.search("guitar OR plays")] == inside


def test_a_rollback_leaves_no_trace(either_way, built):
    before = held(Musician)
    with transaction.atomic():
        change_guitarists(built)
        assert guitarists() == ["George", "Pete"]
        transaction.set_rollback(True)
    assert held(Musician) == before
    assert backlog_of("music.musician") == 0
    with transaction.atomic(), answered_by("redis"):
        assert guitarists() == ["John", "Pete"]
    assert_synced(Musician)


def test_a_savepoint_that_is_rolled_back(either_way, built):
    with transaction.atomic():
        with suppress(LookupError), transaction.atomic():
            change_guitarists(built)
            assert guitarists() == ["George", "Pete"]
            raise LookupError
        assert guitarists() == ["John", "Pete"]
        built.pete.delete()
        assert guitarists() == ["John"]
    assert_synced(Musician)


def test_redis_answers_a_transaction_that_changed_other_indexes(built):
    Band.objects.create()
    rebuild(Band)
    with transaction.atomic(), answered_by("redis"):
        Label.objects.create(code="emi")
        assert Band.redis_objects.count() == 3


def test_own_writes_need_no_redis(built, configure, stopped_redis, redis_url):
    configure(URL=stopped_redis)
    with transaction.atomic():
        change_guitarists(built)
        assert guitarists() == ["George", "Pete"]
        transaction.set_rollback(True)
    configure(URL=redis_url)


@slow
def test_own_writes_beside_those_of_another_program(built, another_program):
    assert guitarists() == ["John", "Pete"]
    another_program("UPDATE music_musician SET bio = 'guitar' WHERE name = 'Paul'")
    with transaction.atomic():
        change_guitarists(built)
        assert guitarists() == ["George", "Paul", "Pete"]


@vendor("postgresql")
def test_a_reader_does_not_wait_for_its_own_lock(
    lasting_indexes, cast, another_program, configure, monkeypatch
):
    configure(FALLBACK=True)
    rebuild(Musician)
    another_program("UPDATE music_musician SET year = 1")
    # Makes a failure of what would be a hang.
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "options", "-c statement_timeout=5s")
    with transaction.atomic(), answered_by("sql"):
        run_sql("LOCK TABLE music_musician")
        assert R.filter(year=1).count() == 3


@once
@slow
def test_own_writes_in_a_table_too_large_for_python(built):
    size = in_python.MAX_EVALUATED + 1
    with transaction.atomic():
        # So much that SQLite locks out every other connection.
        extras = (Musician(name="Extra", bio="hums " + "-" * 300) for _ in range(size))
        M.bulk_create(extras, batch_size=2000)
        assert R.filter(bio__contains_word="hums").count() == size
    with transaction.atomic():
        change_guitarists(built)
        assert guitarists() == ["George", "Pete"]
        inside = ranked("guitar")
        page = list(R.search("hums OR guitar")[:5])
    assert [(row.name, row.search_rank) for row in R.search("guitar")] == inside
    assert list(R.search("hums OR guitar")[:5]) == page


def sign_up(request):
    M.create(name=request.GET["name"], bio="learns guitar")
    found = guitarists()
    if "fail" in request.GET:
        raise LookupError
    return JsonResponse({"found": found})


urlpatterns = [path("", sign_up)]


@pytest.mark.urls(__name__)
def test_atomic_requests(lasting_indexes, cast, client, monkeypatch, settings):
    settings.MIDDLEWARE = []
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    rebuild(Musician)
    assert client.get("/?name=George").json() == {"found": ["George", "John", "Pete"]}
    assert_synced(Musician)
    settings.DEBUG_PROPAGATE_EXCEPTIONS = True
    with pytest.raises(LookupError):
        client.get("/?name=Stuart&fail")
    assert_synced(Musician)
    assert guitarists() == ["George", "John", "Pete"]


@slow
@pytest.mark.parametrize("in_atomic", [False, True])
def test_autocommit_off(either_way, built, in_atomic):
    transaction.set_autocommit(False)
    try:
        # SQLite would commit a savepoint that begins a transaction.
        Label.objects.create(code="emi")
        with transaction.atomic() if in_atomic else nullcontext():
            change_guitarists(built)
        assert guitarists() == ["George", "Pete"]
        assert elsewhere(guitarists) == ["John", "Pete"]
        transaction.commit()
        assert_synced(Musician)
        built.pete.delete()
        assert guitarists() == ["George"]
        transaction.rollback()
        assert_synced(Musician)
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)


@pytest.mark.vendor("postgresql", "mysql")
def test_an_old_snapshot_is_never_written_to_redis(built, another_program):
    another_program("UPDATE music_musician SET year = 1")
    with transaction.atomic():
        run_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert M.filter(year=1).count() == 3
        another_program("UPDATE music_musician SET year = 2")
        wait_out_the_stamp()
        assert R.filter(year__in=[1, 2]).count() == 3  # Its own snapshot, or a later one.
        assert guitarists() == ["John", "Pete"]
        join_recovery()
    assert_synced(Musician)


def test_deferred_sync(either_way, built):
    syncs = []

    def note(rows, **kwargs):
        syncs.append(rows)

    before = held(Musician)
    rows_synced.connect(note, Musician)
    with deferred_sync():
        with deferred_sync(), transaction.atomic():
            change_guitarists(built)
        for number in range(20):
            M.create(name=str(number))
        assert (held(Musician), syncs) == (before, [])
        assert R.count() == 24
    assert len(syncs) == 1
    assert_synced(Musician)


def test_a_deferred_block_sees_its_own_words(either_way, built):
    assert guitarists() == ["John", "Pete"]
    with deferred_sync():
        change_guitarists(built)
        assert guitarists() == ["George", "Pete"]


def test_a_deferred_block_that_fails_syncs_what_it_wrote(either_way, built):
    with pytest.raises(LookupError), deferred_sync():
        change_guitarists(built)
        raise LookupError
    assert_synced(Musician)


def test_a_deferred_block_in_a_transaction(either_way, built):
    with transaction.atomic():
        with deferred_sync():
            change_guitarists(built)
        assert guitarists() == ["George", "Pete"]
    assert_synced(Musician)


def add_ringo():
    M.create(name="Ringo", bio="no guitar")


def add_ringo_in_a_block():
    with deferred_sync():
        add_ringo()


def add_ringo_in_a_task():
    async def write():
        await asyncio.create_task(M.acreate(name="Ringo", bio="no guitar"))

    async_to_sync(write)()


@slow
@pytest.mark.parametrize("write", [add_ringo, add_ringo_in_a_block, add_ringo_in_a_task])
def test_a_copied_context_writes_after_a_deferred_block(either_way, built, write):
    with deferred_sync():
        change_guitarists(built)
        context = copy_context()
    context.run(write)
    context.run(assert_synced, Musician)
    assert guitarists() == ["George", "Pete", "Ringo"]


@pytest.mark.parametrize("write", [add_ringo, add_ringo_in_a_block])
def test_another_thread_writes_during_a_deferred_block(either_way, built, write):
    def write_and_read():
        write()
        seen.extend(guitarists())

    seen = []
    with deferred_sync():
        change_guitarists(built)
        context = copy_context()
        elsewhere(lambda: context.run(write_and_read))
        assert any("Ringo" in record for record in held(Musician).values())
        assert seen == guitarists() == ["George", "Pete", "Ringo"]
    assert_synced(Musician)


@once
def test_deferred_sync_refuses_an_event_loop():
    async def load():
        with deferred_sync():
            await M.acreate()

    with pytest.raises(SynchronousOnlyOperation, match="sync_to_async"):
        asyncio.run(load())


def test_a_users_execute_wrapper_does_not_remove_ours(built):
    def write():
        # The connection opens, and gets our wrapper, inside the block.
        with connection.execute_wrapper(lambda execute, *args: execute(*args)):
            M.count()
        M.create(name="Ringo")

    elsewhere(write)
    assert_synced(Musician)
