"""A restart, a failover and a physical copy, which all have the original's state row."""

import os
import select
import signal
import sys
from contextlib import contextmanager

import pytest
from django.db import connections, models

from django_redis_indexer import RedisManager, WordIndex
from django_redis_indexer.db.connections import execute
from django_redis_indexer.sync import ownership
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player, PlayerState
from tests.support.database_copies import PhysicalCopy, restart
from tests.support.fixtures import join_recovery
from tests.support.isolation import another_process, assert_answers, committing, rows, snapshot
from tests.support.league import (
    LABEL,
    add_players,
    command,
    current_state,
    expire_verification,
    forget_checks,
    generations_in_redis,
    live_generation,
)
from tests.support.marks import needs_redis_server, slow, vendor
from tests.support.servers import wait_until
from tests.support.work import rows_read
from tests.support.writes import rebuild

pytestmark = [committing, needs_redis_server, slow, vendor("postgresql")]


@pytest.fixture(autouse=True)
def players(redis_server, build, configure, monkeypatch):
    monkeypatch.setattr(ownership, "SILENT_SECONDS", 0.3)
    configure(FALLBACK=True)
    add_players(300)
    build(Player)
    assert_answers("redis")


def settle():
    """Every answer is right, and soon Redis gives it again."""
    assert rows(Player.redis_objects) == rows(Player.objects)
    join_recovery()
    assert rows(Player.redis_objects) == rows(Player.objects)
    join_recovery()
    return assert_answers("redis")


@pytest.fixture
def moved(database_server):
    """Gives a function, after which the database is at another address and the old one silent."""

    @contextmanager
    def moved(meanwhile=lambda: None):
        with PhysicalCopy(database_server) as copy:
            meanwhile()
            restart(copy)
            with another_process(PORT=copy.port):
                yield copy

    return moved


def test_a_restart_at_another_address_compares_only_what_may_differ(moved):
    before = current_state()
    with moved(lambda: Player(pk=7, name="lost in the crash").save()), rows_read() as ids:
        assert "lost in the crash" not in settle()
        assert 0 < len(ids) < 10
        Player.objects.filter(pk=8).update(name="after")
        assert "after" in assert_answers("redis")
        assert (current_state(), generations_in_redis()) == (before, {before.live.number})


@pytest.mark.parametrize("read", [False, True], ids=["synced", "caught up"])
def test_a_failover_that_loses_writes(database_server, read):
    before = current_state()
    with PhysicalCopy(database_server, standby=True) as standby:
        assert standby.execute("SELECT pg_promote()") == "t"
        Player.objects.filter(pk=1).delete()
        Player(pk=999, name="lost").save()
        if read:
            expire_verification()
            assert_answers("redis")
        with another_process(PORT=standby.port):
            Player(pk=2, name="after").save()
            assert assert_answers("redis")[:2] == ["player 1", "after"]
            assert_index_matches(Player)
            assert (current_state(), generations_in_redis()) == (before, {before.live.number})


@pytest.mark.parametrize("then_restart", [False, True])
def test_a_crash_that_loses_commits(moved, then_restart):
    with moved() as server:
        settle()
        early = connections["default"].copy()
        execute(early, "BEGIN; UPDATE league_player SET name = 'lost' WHERE id = 20")
        Player(pk=21, name="kept").save()
        server.execute("CHECKPOINT")
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
        os.kill(writer := int(server.execute(query)), signal.SIGSTOP)
        execute(early, "COMMIT")
        early.close()
        command("sync", LABEL)
        Player(pk=999, name="lost").save()
        os.kill(writer, signal.SIGKILL)
        wait_until(lambda: (server.directory / "log").read_text().count("ready to accept") > 1)
        connections["default"].close()
        if then_restart:
            restart(server)
        expire_verification()
        assert "lost" not in settle()


def test_the_index_of_a_second_database_outlives_a_restart(database_server):
    Player.objects.using("other").create(pk=1, name="other")
    command("rebuild", LABEL, database="other")
    with PhysicalCopy(database_server) as moved, another_process("other", PORT=moved.port):
        Player.objects.using("other").create(pk=2, name="later")
        assert assert_answers("redis", "other") == ["other", "later"]


def test_a_copy_leaves_the_unread_index_of_a_busy_original_alone(
    database_server, spawn, monkeypatch, build
):
    monkeypatch.setattr(ownership, "SILENT_SECONDS", 3)
    PlayerState.objects.create(name="a")
    build(PlayerState)
    live_generation(PlayerState).each("HSET", "", "born", 1, "heard_at", 1, "verified_at", 1)
    before = snapshot(pattern := f"*:{current_state(PlayerState).epoch}:*:rows")
    (original := spawn(f"{__name__}:keep_reading")).receive()
    with PhysicalCopy(database_server) as copy, another_process(PORT=copy.port):
        command("drop", "league.playerstate")
    original.send()
    assert before and snapshot(pattern) == before


def test_a_search_of_the_original_takes_no_candidates_from_a_copy(database_server, scratch):
    class Note(scratch.Model):
        text = models.TextField()
        redis_objects = RedisManager(WordIndex("text"))

    scratch.create()
    Note.objects.bulk_create(Note(text="harbour") for _ in range(2500))
    rebuild(Note)
    with PhysicalCopy(database_server) as copy, another_process(PORT=copy.port):
        Note.objects.update(text="redacted")
    assert Note.redis_objects.search("redacted").count() == 0
    assert len(Note.redis_objects.search("harbour")[:10]) == 10


def test_a_process_outlives_a_restart_and_its_own_connection(moved):
    with moved() as server:
        settle()
        before = current_state()
        expire_verification()
        restart(server, signal.SIGINT)
        server.execute("UPDATE league_player SET name = 'x' WHERE id = 1", before.database)
        forget_checks()
        assert settle()[0] == "x"
        assert current_state() == before


def test_a_copy_of_a_database_that_is_in_use_gets_keys_of_its_own(
    database_server, spawn, monkeypatch
):
    monkeypatch.setattr(ownership, "SILENT_SECONDS", 3)
    epoch, original = current_state().epoch, spawn(f"{__name__}:keep_reading")
    original.receive()
    with PhysicalCopy(database_server) as copy, another_process(PORT=copy.port):
        before = snapshot(f"*:{epoch}:*:rows")
        Player(pk=2, name="copy").save()
        assert settle()[1] == "copy"
        assert current_state().epoch != epoch
        command("drop", LABEL)
        assert snapshot(f"*:{epoch}:*:rows") == before
    original.send()
    assert original.result() == ["player 2"]


def keep_reading():
    names = set(assert_answers("redis")[1:2])
    print("reading")
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        names.add(assert_answers("redis")[1])
    return sorted(names)


def test_a_copy_from_before_a_rebuild_leaves_the_later_keys_alone(database_server, monkeypatch):
    monkeypatch.setattr(ownership, "GRACE_SECONDS", 0)
    with PhysicalCopy(database_server) as copy:
        command("rebuild", LABEL)
        before = snapshot(pattern := f"*:{current_state().epoch}:*")
        with another_process(PORT=copy.port):
            Player(pk=2, name="copy").save()
            assert settle()[1] == "copy"
    assert snapshot(pattern) == before


@pytest.mark.parametrize("step", ["drop", "rebuild", "sync"])
def test_a_quiet_original_takes_its_keys_back(database_server, step):
    before = current_state()
    with PhysicalCopy(database_server) as copy:
        with another_process(PORT=copy.port):
            Player(pk=2, name="copy").save()
            Player.objects.filter(pk=3).delete()
            command(step, LABEL)
        assert settle()[1:3] == ["player 2", "player 3"]
        assert current_state() == before
        if step != "drop":
            with another_process(PORT=copy.port):
                Player(pk=4, name="later").save()
                assert settle()[1:3] == ["copy", "later"]
    assert assert_answers("redis")[1:4] == ["player 2", "player 3", "player 4"]
    assert_index_matches(Player)


def test_a_role_that_may_not_read_the_system_identifier(database_server):
    name = current_state().database
    database_server.execute(
        "CREATE ROLE site LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO site;"
        "REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC",
        name,
    )
    try:
        with another_process(USER="site"):
            Player(pk=1, name="site").save()
            assert assert_answers("redis")[0] == "site"
    finally:
        undo = "GRANT EXECUTE ON FUNCTION pg_control_system() TO PUBLIC; DROP OWNED BY site"
        database_server.execute(f"{undo}; DROP ROLE site", name)
