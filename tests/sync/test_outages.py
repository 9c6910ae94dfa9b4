"""One Redis server that stops, hangs, fills up or forgets, and writers that stall or die."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import patch

import pytest
from django.core.management import CommandError
from django.db import connection, connections, transaction
from django.db.models import F

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.db import triggers
from django_redis_indexer.db.loader import Loader
from django_redis_indexer.storage import server
from django_redis_indexer.sync import chores, health, writer
from django_redis_indexer.sync.capture import Pending
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player
from tests.support.fixtures import join_recovery
from tests.support.league import (
    LABEL,
    add_players,
    backlog,
    behind_its_back,
    command,
    configure,
    counting_timeouts,
    current_state,
    expire_verification,
    generations_in_redis,
    handle,
    in_redis,
    in_sql,
    live_generation,
    wait_for_the_right_answer,
)
from tests.support.marks import needs_redis_server, once, slow
from tests.support.servers import RedisNode, full, hung, stopped


@pytest.fixture
def client(redis_server):
    with redis_server.client() as client:
        yield client


@slow
@pytest.mark.parametrize("outage", [stopped, hung, full])
def test_50_saves_commit_during_an_outage_and_reach_redis_after_it(
    redis_server, players, settings, caplog, outage
):
    configure(settings, FALLBACK=True)
    before, hooks = current_state(), []
    with outage(redis_server), counting_timeouts() as timeouts:
        for pk in range(100, 150):
            with transaction.atomic():
                Player(pk=pk).save()
                transaction.on_commit(lambda: hooks.append(True))
        assert in_redis() == in_sql()
        assert "SQL answers for league.player" in caplog.text
    assert (Player.objects.count(), len(hooks)) == (75, 50)
    assert len(timeouts) == 1 if outage is hung else len(timeouts) <= 1

    configure(settings, FALLBACK=False)
    wait_for_the_right_answer()
    assert (current_state() == before) == (outage is not stopped)  # Only a loss needs a rebuild.
    assert_index_matches(Player)


@slow
@once
def test_the_breaker_stays_open_while_it_is_needed_and_closes_by_itself(
    redis_server, players, monkeypatch
):
    monkeypatch.setattr(server, "BREAKER_SECONDS", 1)
    with hung(redis_server), counting_timeouts() as timeouts:
        deadline = time.monotonic() + 2.5
        while time.monotonic() < deadline:
            with pytest.raises(IndexUnavailable, match=str(redis_server.port)):
                in_redis()
    assert len(timeouts) == 1
    wait_for_the_right_answer()


def test_a_full_redis_still_answers_while_nothing_changes(redis_server, players):
    expire_verification()
    with full(redis_server):
        assert in_redis() == in_sql()


def test_a_write_that_a_full_redis_refuses_is_never_read_past(redis_server, players):
    expire_verification()
    assert in_redis() == in_sql()
    with full(redis_server):
        Player.objects.create(pk=50)
        with pytest.raises(IndexUnavailable, match="maxmemory"):
            in_redis()


@pytest.mark.parametrize("noticed_by", ["reader", "writer"])
def test_a_flush_never_gives_an_empty_answer_and_is_mended(client, players, noticed_by):
    client.flushall()
    if noticed_by == "writer":
        Player.objects.create(pk=50)
    else:
        with pytest.raises(IndexUnavailable, match=r"does not have league\.player"):
            in_redis()
    handle().thread.join()
    assert in_redis() == in_sql()


def test_an_old_snapshot_catches_up_even_after_new_writes(redis_server, client, players):
    expire_verification()
    client.save()
    Player.objects.filter(pk__lt=10).delete()
    redis_server.stop()
    redis_server.start()
    Player.objects.create(pk=50)
    assert in_redis() == in_sql()
    assert generations_in_redis() == {1}


@slow
@once
def test_a_lost_index_is_mended_in_the_memory_of_one_copy(client, build):
    add_players(4000)
    empty = client.info()["used_memory"]
    build(Player)
    used = client.info()["used_memory"]
    client.config_set("maxmemory", used + (used - empty) // 2)
    live_generation().each("DEL", ":built")
    health.recover(handle())
    assert Player.redis_objects.count() == 4000


@slow
@once
def test_an_index_that_does_not_fit_is_not_rebuilt_over_and_over(client, build, caplog):
    add_players(4000)
    build(Player)
    client.flushall()
    client.config_set("maxmemory", client.info()["used_memory"] + 1_000_000)
    started = time.monotonic()
    health.start_recovery(handle())
    handle().thread.join()
    assert "maxmemory" in caplog.text
    assert handle().retry_at - started > 5 * (time.monotonic() - started)
    assert client.dbsize() == 0


@slow
@needs_redis_server
def test_a_large_backlog_is_left_to_one_thread(players, monkeypatch, settings, caplog):
    configure(settings, FALLBACK=True)
    monkeypatch.setattr(health, "MAX_REQUEST_ROWS", 900)
    with behind_its_back():
        add_players(4100, first=100)
    expire_verification()
    before = current_state()
    with (
        patch.object(health, "start_recovery") as start,
        patch.object(writer.Writer, "sync") as sync,
    ):
        assert in_redis() == in_sql()
    assert ("catching up" in caplog.text, start.called, sync.called) == (True, True, False)
    in_redis()
    handle().thread.join()
    assert backlog() == 0
    assert current_state() == before


@pytest.mark.parametrize("change", ["update", "delete", "change back"])
def test_a_stalled_writer_does_not_undo_a_later_one(players, change):
    def second_writer():
        with closing(connections["default"]):
            row = Player.objects.filter(pk=1)
            if change == "delete":
                row.delete()
            else:
                row.update(score=1 if change == "change back" else 200)

    def stall(*args):
        rows = records(*args)
        Loader.records = records
        with ThreadPoolExecutor() as pool:
            pool.submit(second_writer).result()
        return rows

    records = Loader.records
    with patch.object(Loader, "records", stall):
        Player.objects.filter(pk=1).update(score=100)
        assert Loader.records is records
    assert not Player.objects.filter(score=100)
    assert in_redis() == in_sql()
    assert_index_matches(Player)


def die_after_commit():
    with patch.object(Pending, "sync", lambda *args: os.kill(os.getpid(), signal.SIGKILL)):
        Player.objects.filter(pk=1).update(score=F("score") + 100)


@slow
@needs_redis_server
def test_a_writer_killed_between_commit_and_sync_is_seen_in_2_seconds(players, spawn):
    child = spawn("tests.sync.test_outages:die_after_commit")
    while child.poll() is None:
        in_redis()  # Keeps the stamp as fresh as it can be.
        time.sleep(0.05)
    assert child.returncode == -signal.SIGKILL
    time.sleep(1.1)
    assert Player.redis_objects.get(score=101).pk == 1


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random"])
@once
def test_an_allkeys_policy_with_a_limit_is_refused(client, build, policy):
    client.config_set("maxmemory-policy", policy)
    client.config_set("maxmemory", "1gb")
    with pytest.raises(CommandError, match=f"eviction policy {policy}.*Use noeviction"):
        build(Player)
    assert (triggers.installed(connection), client.dbsize()) == ({}, 0)


def test_an_unsafe_policy_is_noticed_later_too(client, players):
    for policy, limit in [("volatile-lru", "1gb"), ("allkeys-lru", 0)]:
        client.config_set("maxmemory", limit)
        client.config_set("maxmemory-policy", policy)
        expire_verification()
        assert in_redis() == in_sql()
    client.config_set("maxmemory", "1gb")
    with pytest.raises(IndexUnavailable, match="eviction policy"):
        for _ in range(chores.AUDIT_SECONDS + 1):
            live_generation().each("HSET", "", "audited_at", 1)
            expire_verification()
            in_redis()
            join_recovery()
    assert "eviction policy" in command("status", LABEL)


@slow
@once
@needs_redis_server
def test_a_new_replica_costs_no_rebuild_and_is_never_trusted(build, settings):
    with RedisNode() as master, RedisNode() as replica:
        configure(settings, URL=master.url)
        add_players()
        build(Player)
        replica.call("REPLICAOF", "127.0.0.1", master.port)
        master.wait_for_replica()
        assert in_redis() == in_sql()

        configure(settings, URL=replica.url)
        with pytest.raises(IndexUnavailable, match="is a replica"):
            in_redis()

        # There and back: the same process is master again, and may have lost writes meanwhile.
        replica.call("REPLICAOF", "NO", "ONE")
        master.call("REPLICAOF", "127.0.0.1", replica.port)
        master.call("REPLICAOF", "NO", "ONE")
        configure(settings, URL=master.url)
        Player.objects.create(pk=50)
        assert in_redis() == in_sql()
        assert generations_in_redis() == {1}


def test_script_flush_and_dropped_connections_go_unnoticed(client, players, caplog):
    for upset in (client.script_flush, lambda: client.client_kill_filter(_type="normal")):
        upset()
        assert in_redis() == in_sql()
        upset()
        Player.objects.update(score=F("score") + 1)
        upset()
        expire_verification()
        assert in_redis() == in_sql()
    assert (caplog.text, backlog()) == ("", 0)
