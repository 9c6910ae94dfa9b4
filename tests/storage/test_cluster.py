"""Redis Cluster and Sentinel, one event at a time. The fault run has them under load."""

from contextlib import ExitStack

import pytest
from django.db.models import F

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.storage.keys import slot_of
from django_redis_indexer.sync import rebuild
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player
from tests.support.league import (
    add_players,
    backlog,
    configure,
    count_async,
    counting_timeouts,
    current_state,
    expire_verification,
    generations_in_redis,
    handle,
    in_redis,
    in_sql,
    live_generation,
    rebuild_in_steps,
    wait_for_the_right_answer,
)
from tests.support.marks import needs_redis_server, once, slow
from tests.support.servers import RedisCluster, RedisSentinel, flushed, free_port, hung

pytestmark = [slow, once, needs_redis_server]


@pytest.fixture(scope="module")
def shared_cluster():
    with RedisCluster(node_timeout=15) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, settings, build):
    configure(settings, URL=shared_cluster.url)
    add_players()
    build(Player, partitions=6)
    write()
    assert in_redis() == in_sql()
    return shared_cluster


def write():
    assert Player.objects.update(score=F("score") + 1) == 25


def slot(partition=0):
    return slot_of(live_generation().partitions[partition].key)


@pytest.mark.parametrize("first", [in_redis, write, count_async])
def test_a_moved_slot_is_followed_with_no_rebuild_and_no_warning(cluster, caplog, first):
    before = current_state()
    cluster.migrate_slot(slot())
    first()
    assert backlog() == 0
    assert in_redis() == in_sql()
    assert (current_state(), caplog.text) == (before, "")


def test_a_slot_that_is_split_between_nodes_is_never_half_read_or_taken_for_lost(
    cluster, settings, caplog
):
    def read_and_write(key):
        assert in_redis() == in_sql()
        write()
        assert in_redis() == in_sql()

    configure(settings, FALLBACK=True)
    before = current_state()
    cluster.migrate_slot(slot(), after_each_key=read_and_write)
    assert "SQL answers" in caplog.text
    configure(settings, FALLBACK=False)
    assert in_redis() == in_sql()
    assert (current_state(), "Rebuilding" in caplog.text) == (before, False)
    assert_index_matches(Player)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_rebuild_outlasts_a_resharding(cluster, monkeypatch, workers):
    monkeypatch.setattr(rebuild, "RETRY_SECONDS", 0)
    moves = [slot()]
    assert rebuild_in_steps(lambda: moves and cluster.migrate_slot(moves.pop()), workers=workers)
    assert in_redis() == in_sql()
    assert generations_in_redis() == {current_state().live.number}


def test_lost_scripts(cluster, caplog):
    for action in (in_redis, write, expire_verification, in_redis):
        for node in cluster.nodes:
            node.call("SCRIPT", "FLUSH")
        action()
    assert (in_redis(), caplog.text) == (in_sql(), "")


def test_one_flushed_node_is_mended(cluster):
    with flushed(cluster.master_of(slot())), pytest.raises(IndexUnavailable):
        in_redis()
    wait_for_the_right_answer()


def test_a_dead_first_seed_is_passed_over(cluster, settings):
    configure(settings, URL=f"redis+cluster://127.0.0.1:{free_port()},{cluster.nodes[1].address}")
    assert in_redis() == in_sql()


def test_with_every_node_hung_each_costs_one_timeout(cluster):
    with ExitStack() as stack:
        timeouts = stack.enter_context(counting_timeouts())
        for node in cluster.nodes:
            stack.enter_context(hung(node))
        for _ in range(20):
            write()
    assert len(timeouts) == len(set(timeouts)) == 3
    wait_for_the_right_answer()


def test_writes_that_a_sentinel_failover_loses_come_back(build, settings):
    with RedisSentinel(sentinels=1, down_after=10) as sentinel:
        configure(settings, URL=sentinel.url)
        add_players()
        build(Player)
        write()
        old, key = sentinel.master, live_generation().partitions[0].key
        old.wait_for_replica()
        new = sentinel.failover()

        before = current_state()
        Player.objects.create(pk=50)  # The old master takes it.
        assert old.call("HLEN", f"{key}:rows") == 26
        assert in_redis() == in_sql()
        handle().forget()  # As a process does that asks the sentinel anew.
        assert in_redis() == in_sql()
        assert (new.call("HLEN", f"{key}:rows"), current_state()) == (26, before)
        assert_index_matches(Player)

        sentinel.wait_for_replica()
        Player.objects.create(pk=51)
        assert in_redis() == in_sql()


def test_a_dead_sentinel_master_is_replaced_and_a_dead_sentinel_passed_over(build, settings):
    with RedisSentinel(sentinels=1) as sentinel:
        configure(settings, URL=sentinel.url.replace("://", f"://127.0.0.1:{free_port()},") + "/3")
        add_players()
        build(Player)
        write()
        promoted = sentinel.kill_master()
        write()
        wait_for_the_right_answer()
        assert list(promoted.call("INFO", "keyspace")) == ["db3"]

        configure(settings, URL=sentinel.url + "-other")
        with pytest.raises(IndexUnavailable, match=r"no answer to SENTINEL .* indexes-other"):
            in_redis()
