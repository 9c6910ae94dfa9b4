"""FAULT_RUN_WRITES, FAULT_RUN_FAULTS and FAULT_RUN_SEED make these runs longer, or different."""

import os

import pytest

from tests.apps.league.models import Player
from tests.fault_run import faults, sabotage
from tests.fault_run.questions import with_words
from tests.fault_run.run import Run, add_players
from tests.marks import needs_redis_server, once
from tests.servers import RedisCluster, RedisSentinel

pytestmark = needs_redis_server
WRITES, FAULTS, SEED = (
    int(os.environ.get(f"FAULT_RUN_{name}", 0)) for name in ("WRITES", "FAULTS", "SEED")
)


@pytest.fixture
def start(build, settings, spawn, tmp_path):
    def start(redis, partitions=1, without=None):
        settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"URL": redis.url}
        add_players()
        build(Player, partitions=partitions)
        return Run(spawn, tmp_path, redis, SEED, without)

    with with_words():
        yield start


@pytest.fixture
def survive(start, capsys):
    def survive(redis, kinds, partitions=1):
        run = start(redis, partitions).go(kinds, FAULTS or len(kinds), WRITES)
        if WRITES or FAULTS:
            with capsys.disabled():
                print(f"\n{run}")
        assert not run.problems, str(run)
        assert run.counts["patched"], str(run)
        assert len(run.faults) == min(len(kinds), run.faults.total())

    return survive


def test_one_server(redis_server, survive):
    survive(redis_server, faults.ON_ONE_SERVER)


@once
def test_cluster(survive):
    with RedisCluster(replicas=True, node_timeout=2) as cluster:
        survive(cluster, faults.ON_A_CLUSTER, partitions=6)


@once
def test_sentinel(survive):
    with RedisSentinel(down_after=5) as sentinel:
        survive(sentinel, faults.UNDER_SENTINEL)


@once
@pytest.mark.parametrize("mechanism", ["watch", "journal"])
def test_the_run_fails_without(redis_server, start, mechanism):
    with sabotage.without(mechanism):
        run = start(redis_server, without=mechanism)
        run.go([faults.kill_writer, faults.fill], faults=40, writes=0)
    assert run.problems
    assert all(p.startswith(("verify", "stale read", "wrong answer")) for p in run.problems)


@once
@pytest.mark.parametrize("mechanism", ["checking layers", "checking postings"])
def test_the_run_fails_if_kept_blocks_are_trusted(redis_server, start, mechanism):
    run = start(redis_server, without=mechanism).go([faults.kill_writer], faults=40, writes=0)
    assert any(problem.startswith("wrong answer") for problem in run.problems), str(run)
    assert not any(problem.startswith("verify") for problem in run.problems), str(run)
