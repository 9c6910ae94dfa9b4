import multiprocessing
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from unittest.mock import patch

import pytest
from django.core.management import CommandError
from django.db import connection, connections
from django.db.models import F

from django_redis_indexer import IndexUnavailable, LexIndex, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.db import loader, state, triggers
from django_redis_indexer.engine import filling
from django_redis_indexer.storage.server import Server, Session
from django_redis_indexer.sync import catchup, generations, health, lease, live, rebuild
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player, PlayerState
from tests.support.league import (
    LABEL,
    add_players,
    backlog,
    behind_its_back,
    command,
    current_state,
    declared,
    expire_verification,
    generations_in_redis,
    handle,
    in_redis,
    in_sql,
    rebuild_in_steps,
)
from tests.support.marks import needs_redis_server, once, slow
from tests.support.servers import wait_until


def assert_whole_and_tidy():
    assert in_redis() == in_sql()
    assert_index_matches(Player)
    assert current_state().building is None
    assert generations_in_redis() == {current_state().live.number}
    assert backlog() == 0


def rename_delete_and_insert():
    """Each on both sides of the tenth row, where a paused rebuild stands."""
    Player.objects.filter(pk__in=[2, 22]).update(name="renamed", score=F("score") + 10)
    Player.objects.filter(pk__in=[3, 23]).delete()
    Player.objects.bulk_create([Player(pk=-5, name="new"), Player(pk=100, name="new")])


def pause(spawn, **options):
    child = spawn("tests.support.league:paused_rebuild", **options)
    assert child.receive() == "paused"
    return child


def test_an_empty_table(build):
    build(Player)
    assert in_redis() == []
    add_players(1)
    assert_whole_and_tidy()


def test_uuid_keys_with_an_ordering_are_read_in_batches_without_offset(build):
    PlayerState.objects.bulk_create(PlayerState(name=f"{n:02}") for n in range(25))
    statements, sizes, execute = [], [], loader.execute

    def logging(connection, sql, params=None):
        statements.append(sql)
        return execute(connection, sql, params)

    with patch.object(rebuild, "BATCH", 10), patch.object(loader, "execute", logging):
        assert rebuild.rebuild(handle(PlayerState), progress=sizes.append) == 25
    assert sizes == [10, 10, 5]
    assert any("league_playerstate" in sql for sql in statements)
    assert not any("OFFSET" in sql for sql in statements)
    assert list(PlayerState.redis_objects.all()) == list(PlayerState.objects.all())


@slow
@needs_redis_server
def test_memory_follows_the_batch_and_not_the_table(build, settings):
    def peak():
        tracemalloc.start()
        try:
            with patch.object(rebuild, "BATCH", 200):
                rebuild.rebuild(handle())
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    settings.DEBUG = True  # With which Django remembers queries.
    add_players(600)
    build(Player)
    small = peak()
    command("drop", LABEL)
    add_players(5400, first=601)
    assert peak() < 2.5 * small  # For ten times the rows. The collector's timing varies.


@slow
@needs_redis_server
def test_writes_during_another_process_s_rebuild_hold(players, spawn):
    child = pause(spawn)
    assert in_redis() == in_sql()
    rename_delete_and_insert()
    assert in_redis() == in_sql()
    assert "ready, rebuilding" in command("status", LABEL)
    child.send()
    assert child.result() == 25
    assert_whole_and_tidy()


@pytest.mark.parametrize("first", [True, False], ids=["first-build", "rebuild"])
@pytest.mark.parametrize("synced", [True, False], ids=["orm", "another-program"])
def test_writes_between_any_two_batches_hold(build, first, synced):
    def write():
        Player.objects.filter(pk__lte=25).update(score=F("score") + 1)
        Player.objects.filter(pk=doomed.pop()).delete()

    doomed = [25, 15, 24, 1]
    add_players()
    if not first:
        build(Player)
    with nullcontext() if synced else behind_its_back():
        rebuild_in_steps(write)
    assert len(doomed) == 1
    assert_whole_and_tidy()


def test_steady_inserts_do_not_keep_a_rebuild_from_ending(players):
    keys = [28, 27, 26]
    assert rebuild_in_steps(lambda: Player.objects.create(pk=keys.pop())) == 28
    assert_whole_and_tidy()


@pytest.mark.vendor("postgresql", "mysql")
def test_kept_entries_do_not_pile_up_during_a_long_rebuild(players, monkeypatch):
    def write():
        Player.objects.filter(pk=1).update(score=F("score") + 1)
        backlogs.append(backlog())

    backlogs = []
    rebuild_in_steps(write)
    assert backlogs == backlogs[:1] * 3
    assert_whole_and_tidy()


@pytest.mark.vendor("postgresql", "mysql")
def test_entries_taken_from_the_journal_reach_rows_that_were_copied_before(players, monkeypatch):
    writes = [rename_delete_and_insert]
    rebuild_in_steps(lambda: writes and writes.pop()())
    assert_whole_and_tidy()


@slow
@pytest.mark.parametrize("workers", [1, 2])
def test_postings_that_outgrow_the_builder_s_memory_are_merged(build, monkeypatch, workers):
    monkeypatch.setattr(filling, "MEMORY_BYTES", 0)
    monkeypatch.setattr(filling, "ENTRIES_PER_CALL", 7)
    monkeypatch.setattr(rebuild, "BATCH", 100)
    add_players(900)
    with declared(LexIndex("name"), SetIndex("team"), ScoreIndex("score"), WordIndex("name")):
        build(Player, workers=workers)
        Player.objects.filter(score=3).delete()
        Player.objects.filter(score=4).update(team="team 1", name="renamed")
        add_players(200, first=1000)
        found = Player.redis_objects.filter(team="team 1", name__contains_word="player")
        expected = Player.objects.filter(team="team 1", name__startswith="player")
        assert list(found.order_by("pk")) == list(expected.order_by("pk"))
        assert_whole_and_tidy()


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (generations.Generation, "probe"),
        (catchup.CatchUp, "_advance"),
        (triggers, "missing"),
        (catchup.CatchUp, "run"),
    ],
)
def test_a_reader_that_meets_the_switch_at_any_step_has_its_answer(players, owner, name):
    usual = getattr(owner, name)

    def switch_first(*args, **kwargs):
        with patch.object(owner, name, usual):
            rebuild.rebuild(handle())
        setattr(owner, name, usual)
        return usual(*args, **kwargs)

    before = current_state().live
    expire_verification()
    handle().forget()
    with patch.object(owner, name, switch_first):
        assert in_redis() == in_sql()
    assert current_state().live != before


def test_a_reader_that_has_just_checked_the_old_keys_has_its_answer_as_they_go(players):
    def read_after_each_deletion(server, *args):
        reply = call(server, *args)
        if args[0] == "UNLINK":
            handle().current, answers = (
                None,
                iter([old, live.find(handle(), connections["default"])]),
            )
            with patch.object(health, "for_reading", lambda *_: next(answers)):
                found.append(in_redis())
        return reply

    old, call, found = live.find(handle(), connections["default"]), Server.call, []
    with patch.object(Server, "call", read_after_each_deletion):
        rebuild.rebuild(handle())
    assert len(found) > 5
    assert all(answer == in_sql() for answer in found)


@slow
@needs_redis_server
def test_readers_have_complete_answers_through_many_rebuilds(players):
    def read():
        with closing(connections["default"]):
            counts = []
            while not done.wait(0.001):
                counts += Player.redis_objects.count(), len(in_redis())
            return counts

    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for _ in range(8):
                command("rebuild", LABEL)
                Player.objects.filter(pk=1).update(score=F("score") + 1)
        finally:
            done.set()
    assert {count for reader in readers for count in reader.result()} == {25}
    assert_whole_and_tidy()


@slow
@needs_redis_server
def test_a_killed_rebuild_harms_nothing_and_the_next_clears_its_keys(players, spawn):
    child = pause(spawn, lease_seconds=1, workers=2)
    child.kill()
    child.communicate(timeout=30)  # Its workers share the pipe, so they have ended too.
    assert len(generations_in_redis()) == 2
    rename_delete_and_insert()
    assert in_redis() == in_sql()

    wait_until(lambda: not lease.is_building(current_state()))
    command("rebuild", LABEL)
    assert_whole_and_tidy()


@slow
@needs_redis_server
def test_a_second_rebuild_waits_for_the_first(players, spawn):
    def second():
        with closing(connections["default"]):
            return rebuild.rebuild(handle())

    child = pause(spawn)
    building = current_state().building
    with (
        patch.object(lease, "is_building", wraps=lease.is_building) as looks,
        ThreadPoolExecutor() as pool,
    ):
        waiting = pool.submit(second)
        wait_until(lambda: looks.call_count > 2)
        assert current_state().building == building
        child.send()
        assert child.result() == waiting.result() == 25
    assert_whole_and_tidy()


@slow
@needs_redis_server
def test_a_frozen_builder_that_was_replaced_spoils_nothing(players, spawn):
    child = pause(spawn, lease_seconds=1)
    child.send_signal(signal.SIGSTOP)
    rename_delete_and_insert()
    command("rebuild", LABEL)
    child.send_signal(signal.SIGCONT)
    child.send()
    assert child.result() == 25
    assert_whole_and_tidy()


def test_a_builder_does_not_bring_back_a_dropped_index(players, monkeypatch):
    monkeypatch.setattr(rebuild, "RETRY_SECONDS", 0)
    namespace = generations.namespace_of(current_state(), current_state().live.prefix)
    assert generations.keys_by_generation(generations.topology(), namespace)
    with pytest.raises(IndexUnavailable, match="dropped while it was being rebuilt"):
        rebuild_in_steps(lambda: command("drop", LABEL))
    assert current_state() is None
    assert triggers.installed(connection) == {}
    assert generations.keys_by_generation(generations.topology(), namespace) == {}


def interrupt():
    Player.objects.filter(pk=1).update(score=99)
    raise KeyboardInterrupt


def test_an_interrupted_rebuild_leaves_nothing(players):
    with pytest.raises(KeyboardInterrupt):
        rebuild_in_steps(interrupt)
    assert_whole_and_tidy()


def test_an_interrupted_first_build_leaves_no_trigger_to_fill_the_journal(build):
    add_players()
    with pytest.raises(KeyboardInterrupt):
        rebuild_in_steps(interrupt)
    assert (triggers.installed(connection), backlog(), generations_in_redis()) == ({}, 0, set())


def test_a_rebuild_that_does_not_fit_gives_its_memory_back(redis_server, build):
    add_players(4000)
    with redis_server.client() as client:
        empty = client.info()["used_memory"]
        build(Player)
        used = client.info()["used_memory"]
        client.config_set("maxmemory", used + (used - empty) // 2)
    with pytest.raises(CommandError, match="maxmemory"):
        command("rebuild", LABEL)
    assert generations_in_redis() == {current_state().live.number}
    Player.objects.filter(pk=1).update(score=99)
    assert Player.redis_objects.get(score=99).pk == 1


def test_a_rebuild_outlasts_a_flush(redis_server, players, monkeypatch):
    monkeypatch.setattr(rebuild, "RETRY_SECONDS", 0)
    with redis_server.client() as client:
        flushes = [client.flushall]
        assert rebuild_in_steps(lambda: flushes and flushes.pop()()) == 25
    assert_whole_and_tidy()


def test_a_call_that_is_sent_again_after_a_cut_adds_nothing_twice(players, monkeypatch):
    def call_twice_if_allowed(session, commands):
        adds = commands[0][0] == "HINCRBY" or filling.FILL.sha in commands[0]
        if session.may_repeat and adds:
            call(session, commands)
        return call(session, commands)

    call = Session.call
    monkeypatch.setattr(rebuild, "ATTEMPTS", 1)
    with patch.object(Session, "call", call_twice_if_allowed):
        command("rebuild", LABEL)
    assert_whole_and_tidy()


def test_a_restored_state_does_not_build_on_the_keys_of_a_later_generation(players):
    backup = current_state()
    command("rebuild", LABEL)
    with connection.cursor() as cursor:
        cursor.execute("UPDATE redis_indexer_state SET counter = %s", [backup.counter - 1])
    state.swap(connection, current_state(), live=backup.live)
    assert current_state() == backup
    with behind_its_back():
        Player.objects.filter(pk__gt=20).delete()
    with patch.object(rebuild, "ATTEMPTS", 1):
        assert "repaired" in command("verify", "--repair", LABEL)
    assert_whole_and_tidy()


@pytest.mark.parametrize("partitions", [1, 3])
def test_workers_build_the_same_index(build, partitions):
    add_players(95)
    with patch.object(rebuild, "BATCH", 10):
        build(Player, partitions=partitions, workers=3)
    assert_whole_and_tidy()
    assert multiprocessing.active_children() == []


@once
@needs_redis_server
def test_a_worker_that_dies_stops_the_rebuild_cleanly(players):
    def kill_a_worker():
        for worker in multiprocessing.active_children()[:1]:
            os.kill(worker.pid, signal.SIGKILL)
            wait_until(lambda: not multiprocessing.active_children())

    add_players(100, first=26)
    with pytest.raises(IndexUnavailable, match="A worker process died"):
        rebuild_in_steps(kill_a_worker, workers=2)
    assert_whole_and_tidy()
