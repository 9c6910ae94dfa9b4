"""What a write or a read costs, beside other writers, a pooler or a long transaction."""

import threading
from contextlib import closing
from unittest.mock import patch

import pytest
from django.db import connection, connections, models, transaction
from django.db.models import F
from django.db.models.signals import post_delete, post_save, pre_save
from django.test.utils import CaptureQueriesContext

from django_redis_indexer import IndexUnavailable, RedisManager, ScoreIndex, SetIndex
from django_redis_indexer.db import journal
from django_redis_indexer.db.connections import execute
from django_redis_indexer.db.tables import JOURNAL
from django_redis_indexer.storage.server import Session
from django_redis_indexer.sync import chores
from tests.apps.league.models import Player
from tests.apps.music.models import Band, Musician
from tests.support.fixtures import join_recovery
from tests.support.league import (
    LABEL,
    add_players,
    behind_its_back,
    expire_verification,
    handle,
    in_redis,
    in_sql,
    live_generation,
)
from tests.support.marks import needs_program, needs_redis_server, vendor
from tests.support.servers import PgBouncer
from tests.support.work import at_once, committing, connections_opened, journal_reads, rows_read
from tests.support.writes import answered_by, assert_synced, held, rebuild, run_sql

pytestmark = committing


@pytest.fixture
def no_audit(monkeypatch):
    monkeypatch.setattr(chores, "AUDIT_SECONDS", 10**9)


WRITES = {
    "create": lambda player: Player.objects.create(pk=50),
    "save": lambda player: Player(pk=player.pk, score=99).save(),
    "save some fields": lambda player: Player(pk=player.pk, score=99).save(update_fields=["score"]),
}


@pytest.mark.parametrize("atomic", [False, True], ids=["autocommit", "atomic"])
@pytest.mark.parametrize("name", WRITES)
def test_a_signal_syncs_its_row_alone_through_watch_and_multi(players, name, atomic):
    def noting(session, commands):
        sent.extend(command[0] for command in commands)
        return send(session, commands)

    sent, send, player, before = [], Session.send, Player.objects.get(pk=3), held(Player)
    with behind_its_back():
        Player.objects.filter(pk=7).update(score=77)
    write = transaction.atomic(WRITES[name]) if atomic else WRITES[name]
    with journal_reads() as reads, rows_read() as ids, patch.object(Session, "send", noting):
        write(player)
    assert (reads.call_count, len(set(ids))) == (0, 1)
    assert [name for name in sent if name in ("WATCH", "MULTI")][:2] == ["WATCH", "MULTI"]
    assert {i for i, _ in before.items() ^ held(Player).items()} == set(ids)


def test_an_insert_that_the_database_numbers_is_synced_by_its_signal(build):
    build(Player)
    in_redis()
    with journal_reads() as reads:
        Player.objects.create(name="first")
    assert reads.call_count == 0
    assert_synced(Player)


def test_bulk_deletes_stay_bulk_unless_the_project_listens(players):
    def statements(rows):
        with CaptureQueriesContext(connection) as log:
            rows.delete()
        return [query["sql"].split()[0] for query in log if "league_player" in query["sql"]]

    def listener(instance, **kwargs):
        heard.append(instance.pk)

    heard = []
    assert statements(Player.objects.filter(pk__lt=5)) == ["DELETE"]
    post_delete.connect(listener, Player)
    try:
        assert statements(Player.objects.filter(pk__lt=7)) == ["SELECT", "DELETE"]
    finally:
        post_delete.disconnect(listener, Player)
    assert sorted(heard) == [5, 6]
    assert_synced(Player)


def test_a_model_that_no_index_reads_has_no_handler(scratch):
    class Unread(scratch.Model):
        pass

    scratch.create()
    assert not any(signal.has_listeners(Unread) for signal in (pre_save, post_save, post_delete))


def test_a_write_is_synced_whatever_becomes_of_the_signals(players, monkeypatch):
    with pytest.raises(ValueError, match="expected a number"):
        Player(pk=1, score="many").save()
    Player.objects.filter(pk=2).update(score=50)
    assert_synced(Player)
    with transaction.atomic():
        gone = Player.objects.get(pk=3)
        Player.objects.filter(pk=3).delete()
        Player.objects.filter(pk=4).update(score=51)
        gone.delete()  # Its signal must not be taken for that of the update.
    assert_synced(Player)
    with monkeypatch.context() as muted:  # As factory_boy's mute_signals() does.
        muted.setattr(post_save, "receivers", [])
        Player(pk=5, score=52).save()
    assert_synced(Player)


@needs_redis_server
@vendor("postgresql", "mysql")
def test_sixteen_writers_do_not_repeat_each_others_work(players):
    def write(number):
        for score in range(10):
            Player(pk=number + 1, score=100 + score).save()

    with rows_read() as ids:
        at_once(write, 16)
    assert len(ids) == 160
    assert_synced(Player)


@needs_redis_server
@pytest.mark.parametrize("role", ["readers", "writers"])
def test_one_of_many_applies_another_programs_changes(build, another_program, no_audit, role):
    def read(number):
        ready.wait()
        return Player.redis_objects.filter(score=100).count()

    def write(number):
        ready.wait()
        return Player.objects.filter(pk=number + 1).update(name="written")

    add_players(600)
    build(Player)
    another_program("UPDATE league_player SET score = 100 WHERE id > 8")
    expire_verification()
    ready = threading.Barrier(8)
    with rows_read() as ids:
        assert set(at_once(read if role == "readers" else write, 8)) == {
            592 if role == "readers" else 1
        }
        assert in_redis() == in_sql()
        join_recovery()
    assert len(ids) < 2 * 592


@pytest.mark.parametrize("triggers", [True, False], ids=["triggers", "signals"])
def test_a_column_that_no_index_reads_costs_nothing(indexes, cast, configure, no_audit, triggers):
    configure(TRIGGERS=triggers)
    rebuild(Musician)
    size = journal.size(connection, "music.musician")
    with rows_read() as ids:
        cast.beatles.active = False
        cast.beatles.save()
        cast.who.save(update_fields=["active"])
        Band.objects.update(active=True)
        Musician.objects.update(email=None)
    assert (ids, journal.size(connection, "music.musician")) == ([], size)
    cast.beatles.name = "beatles"  # Equal under MySQL's collation.
    cast.beatles.save()
    assert_synced(Musician)


@needs_redis_server
@vendor("postgresql", "sqlite")
def test_a_read_after_a_pause_opens_no_connection_and_writes_nothing(players, another_program):
    atomic = [transaction.atomic(in_redis)] if connection.vendor == "postgresql" else []
    for read in (in_redis, *atomic):
        another_program("UPDATE league_player SET score = score + 1")
        expire_verification()
        size = journal.size(connection, LABEL)
        with connections_opened() as opened, answered_by("redis"):
            assert read() == in_sql()
        assert (opened, journal.size(connection, LABEL)) == ([], size)


@needs_redis_server
@vendor("postgresql")
def test_a_failed_catch_up_leaves_the_transaction_whole(players, another_program, configure):
    configure(FALLBACK=True)
    another_program(f"ALTER TABLE {JOURNAL} RENAME TO mislaid")
    try:
        expire_verification()
        with transaction.atomic(), answered_by("sql"):
            assert in_redis() == in_sql()
            assert execute(connection, "SHOW lock_timeout") == [("0",)]
    finally:
        another_program(f"ALTER TABLE mislaid RENAME TO {JOURNAL}")


@needs_redis_server
@needs_program("pgbouncer")
@vendor("postgresql")
def test_atomic_requests_in_a_full_pool_never_wait(players, database_server, monkeypatch, no_audit):
    def request(number):
        for _ in range(5):
            with transaction.atomic():
                Player.objects.exists()  # Takes one of the pool's connections.
                expire_verification()
                assert Player.redis_objects.count() == 25
                Player(pk=number + 1, name="seen").save()
                assert Player.redis_objects.filter(pk=number + 1, name="seen").exists()

    with PgBouncer(database_server, pool_size=2) as pooler, monkeypatch.context() as pooled:
        pooled.setitem(connection.settings_dict, "PORT", pooler.port)
        with connections_opened() as opened:
            at_once(request, 6)
        join_recovery()
    assert len(opened) == 6
    assert_synced(Player)


READ_ONLY = {
    "postgresql": ["SET default_transaction_read_only = on", "RESET default_transaction_read_only"],
    "mysql": ["SET SESSION TRANSACTION READ ONLY", "SET SESSION TRANSACTION READ WRITE"],
    "sqlite": ["PRAGMA query_only = on", "PRAGMA query_only = off"],
}


@needs_redis_server
def test_a_read_only_session_catches_up(players, another_program):
    begin, end = READ_ONLY[connection.vendor]
    another_program("UPDATE league_player SET score = 5")
    run_sql(begin)
    try:
        expire_verification()
        assert in_redis() == in_sql()
    finally:
        run_sql(end)


@needs_redis_server
@vendor("postgresql", "mysql")
def test_a_large_change_needs_no_spare_connection(players, monkeypatch):
    with behind_its_back():
        add_players(2500, first=100)
    expire_verification()
    with monkeypatch.context() as full:
        full.setitem(connection.settings_dict, "PORT", 1)
        with pytest.raises(IndexUnavailable, match="large change"):
            Player.redis_objects.count()
        join_recovery()
        assert Player.redis_objects.count() == 2525
        join_recovery()


@needs_redis_server
@vendor("postgresql", "mysql")
def test_a_dropped_connection_is_checked_as_django_does(players, another_program, monkeypatch):
    postgres = connection.vendor == "postgresql"
    ((own,),) = execute(connection, f"SELECT {'pg_backend_pid' if postgres else 'CONNECTION_ID'}()")
    expire_verification()
    another_program("UPDATE league_player SET score = 5")
    another_program(f"SELECT pg_terminate_backend({own}, 5000)" if postgres else f"KILL {own}")
    monkeypatch.setitem(connection.settings_dict, "CONN_HEALTH_CHECKS", True)
    connection.health_check_enabled = True
    connection.health_check_done = False  # As at the start of a request.
    assert Player.redis_objects.filter(score=5).count() == 25


@vendor("postgresql")
def test_an_old_snapshot_does_not_make_the_journal_slower_to_read(players, monkeypatch):
    def entries_read():
        sql = "SELECT pg_stat_get_xact_tuples_returned(%s::regclass)"
        return sum(execute(connection, sql, [name])[0][0] for name in (JOURNAL, f"{JOURNAL}_pkey"))

    monkeypatch.setattr(journal, "KEEP", 100)
    execute(connection, f"VACUUM (ANALYZE, TRUNCATE false) {JOURNAL}")
    with closing(connections["default"].copy()) as old:
        execute(old, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM league_player")
        add_players(500, first=100)
        for _ in range(10):
            Player.objects.update(score=F("score") + 1)
        chores.trim(handle(), connection)
        (position,), state = live_generation().each("HGET", "", "position"), handle().known.state
        with transaction.atomic():
            before = entries_read()
            assert journal.read(connection, state, position, 900).events == []
            assert entries_read() - before < 250  # The planner may scan a journal this small.


def test_a_key_that_is_an_expression_is_followed_without_triggers(scratch, indexes):
    class Standing(scratch.Model):
        id = models.IntegerField(primary_key=True)
        score = models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("score"), triggers=False)

    scratch.create()
    rebuild(Standing)
    Standing.objects.create(id=5, score=1)
    Standing(id=models.Value(2) + 3, score=2).save(force_update=True)
    with answered_by("redis"):
        assert list(Standing.redis_objects.values_list("score", flat=True)) == [2]


@vendor("postgresql", "mysql")
def test_one_manager_does_without_triggers(scratch, indexes, another_program):
    class Standing(scratch.Model):
        score = Player._meta.get_field("score").clone()
        redis_objects = RedisManager(ScoreIndex("score"), triggers=False)
        by_value = RedisManager(SetIndex("score"))

    scratch.create()
    rebuild(Standing)
    Standing.objects.create(score=1)
    assert [
        rows.filter(score=1).count() for rows in (Standing.redis_objects, Standing.by_value)
    ] == [1, 1]
    Standing.objects.update(score=2)
    assert Standing.by_value.filter(score=2).count() == 1
    assert Standing.redis_objects.filter(score=2).count() == 0
