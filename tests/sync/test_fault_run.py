"""FAULT_RUN_WRITES, _FAULTS, _WRITERS and _SEED make these runs longer, busier or different."""

import os
import random
from contextlib import ExitStack

import pytest

from tests.apps.league.models import Player
from tests.support import backends
from tests.support.fault_run import faults, hosting_faults, sabotage
from tests.support.fault_run.actors import IS_LONG, WRITERS
from tests.support.fault_run.hosting import HostedDatabase
from tests.support.fault_run.journal import shortened_on_sqlite
from tests.support.fault_run.questions import with_words
from tests.support.fault_run.run import Run, add_players
from tests.support.marks import needs_redis_server, once, require_program, slow, vendor
from tests.support.servers import RedisCluster, RedisEndpoint, RedisSentinel

pytestmark = [slow, needs_redis_server]
WRITES, FAULTS, SEED = (
    int(os.environ.get(f"FAULT_RUN_{name}", 0)) for name in ("WRITES", "FAULTS", "SEED")
)
POOL_SIZE = 2 + WRITERS // 2  # Fewer than the actors, of whom six are readers.
SAMPLE = 7  # A short run has so many of the common faults. On PostgreSQL it has all the others.


@pytest.fixture
def endpoint():
    with RedisEndpoint() as endpoint:
        yield endpoint


@pytest.fixture
def start(build, settings, spawn, tmp_path, database_server):
    def start(redis, partitions=1, without=None):
        settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"URL": redis.url}
        add_players()
        build(Player, partitions=partitions)
        return Run(spawn, tmp_path, redis, SEED, without, database)

    with with_words(), shortened_on_sqlite(), ExitStack() as stack:
        database = None
        if backends.DATABASE == "postgresql":
            require_program("pgbouncer")
            database = stack.enter_context(HostedDatabase(database_server, POOL_SIZE, tmp_path))
        yield start


@pytest.fixture
def survive(start, capsys):
    def survive(redis, kinds, partitions=1):
        run = start(redis, partitions).go(kinds, FAULTS or len(kinds), WRITES)
        if IS_LONG:
            with capsys.disabled():
                print(f"\n{run}")
        assert not run.problems, str(run)
        assert run.counts["patched"], str(run)
        assert len(run.faults) == min(len(kinds), run.faults.total())

    return survive


def test_one_server(endpoint, survive):
    common = faults.ON_ANY_DATABASE
    if not IS_LONG:
        sample = random.Random(SEED).sample(common, SAMPLE)
        others = [fault for fault in common if fault not in sample]
        common = others if backends.DATABASE == "postgresql" else sample
    survive(endpoint, [*common, *faults.ON_THIS_DATABASE])


@once
def test_cluster(survive):
    with RedisCluster(replicas=True, node_timeout=2) as cluster:
        survive(cluster, faults.ON_A_CLUSTER, partitions=6)


@once
def test_sentinel(survive):
    with RedisSentinel(down_after=5) as sentinel:
        survive(sentinel, faults.UNDER_SENTINEL)


@once
@pytest.mark.parametrize(
    ("mechanism", "fault"),
    [
        ("watch", faults.stall_writer),
        ("journal", faults.refuse_writes),
        ("checking positions", faults.restart_during_catch_up),
    ],
)
def test_the_run_fails_without(endpoint, start, mechanism, fault):
    with sabotage.without(mechanism):
        run = start(endpoint, without=mechanism).go([fault], faults=40, writes=0)
    drift = "verify", "stale read", "wrong answer"
    assert any(p.startswith(drift) or "lost or damaged" in p for p in run.problems), str(run)
    # A search raises once the library has noticed the damage.
    assert all(p.startswith((*drift, "search raised")) for p in run.problems), str(run)


@vendor("postgresql")
def test_the_run_fails_if_any_run_of_the_database_may_use_the_keys(redis_server, start):
    with sabotage.without(mechanism := "checking the run"):
        run = start(redis_server, without=mechanism).go([hosting_faults.copy_database], 3, writes=0)
    assert any(problem.startswith("wrong answer") for problem in run.problems), str(run)


@once
@pytest.mark.parametrize("mechanism", ["hiding changed rows", "updating postings"])
def test_the_run_fails_if_kept_blocks_are_trusted(redis_server, start, mechanism):
    run = start(redis_server, without=mechanism).go([faults.kill_writer], faults=40, writes=0)
    assert any(problem.startswith("wrong answer") for problem in run.problems), str(run)
    assert not any(problem.startswith("verify") for problem in run.problems), str(run)
