"""Each fault takes the run, and ends with the servers running again."""

import time
from contextlib import suppress

from django.core.management import call_command

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.storage.topology import topology
from django_redis_indexer.sync.generations import LEASE_MS
from tests.support import backends
from tests.support.fault_run import crowd, database, hosting_faults, pauses, trap
from tests.support.fault_run.releases import RELEASES
from tests.support.league import backlog, live_generation
from tests.support.servers import hung

UNREACHABLE = "unreachable"
# A process that has had a timeout asks Redis nothing until a thread of its own has had an answer.
BREAKER_SECONDS = 0.2


# The project's processes.


def kill_writer(run):
    writers = [pid for pid, role in run.actors.items() if role == "writer"]
    run.tell_nursery("kill", run.chance.choice(writers))


def kill_lease_holder(run):
    def give_readers_a_reason():
        with suppress(IndexUnavailable):
            live_generation().invalidate()

    role = run.chance.choice(["writer", "reader"])
    with trap.lease_holder(run.directory, role, give_readers_a_reason) as pid:
        run.tell_nursery("kill", pid)


def stall_writer(run):
    """It goes on with an old row, once others have synced a newer one and moved the position."""
    if not run.was_settled:
        run.settle()
    with trap.syncing_writer(run.directory):
        database.raise_scores()
        time.sleep(1.5)  # The row is then no longer hot, so no write will cover up the harm.
        live_generation().invalidate()
        run.wait_for_searches(run.release)


def rebuild(run):
    call_command("redis_index", "rebuild", "league.Player", verbosity=0)


def deploy(run):
    old = run.release
    new = run.chance.choice([each for each in RELEASES if each != old])
    run.tell_nursery("start", new)
    run.wait_for_searches(old, new)
    run.adopt(new)
    call_command("redis_index", "rebuild", "league.Player", "--outdated", verbosity=0)
    run.wait_for_searches(old, new)
    run.tell_nursery("end", old)


def pause_writes(run):
    """Readers find the site quiet, and must then notice a write that nobody tells them of."""
    if not run.was_settled:
        run.settle()
    with pauses.paused(run.directory, pauses.WRITING):
        run.wait_for(lambda: not backlog(), "readers to catch up")
        if backends.DATABASE == "postgresql":  # The others have no poll.
            before = run.counts["quiet"]
            run.wait_for(lambda: run.counts["quiet"] >= before + 3, "polls that find nothing")
        database.raise_scores()
        run.wait_for(lambda: not backlog(), "readers to notice the write")


# One Redis, behind a RedisEndpoint.


def drop_idle_connections(run):
    """Neither end is told, and no search may raise."""
    if not run.was_settled:
        run.settle()
    with pauses.paused(run.directory, pauses.WRITING), pauses.paused(run.directory, pauses.READING):
        time.sleep(0.5)  # Background threads end their rounds.
        run.redis.proxy.forget()
        for server in topology().servers:  # The director's own calls would wait for 10 seconds.
            server.reconnect()
    run.settle()


def hang(run):
    with run.redis_is(UNREACHABLE, grace=BREAKER_SECONDS), hung(run.redis.master):
        run.outage()


def fill(run):
    with run.redis.client() as client:
        client.config_set("maxmemory", client.info()["used_memory"] + 3_000_000)
        client.setrange("ballast", 6_000_000, "x")
        run.outage()
        client.config_set("maxmemory", 0)
        client.delete("ballast")


def refuse_writes(run):
    with run.redis.client() as client:
        client.config_set("min-replicas-to-write", 1)
        run.outage()
        client.config_set("min-replicas-to-write", 0)


def flush(run):
    with run.redis.client() as client, run.losing_data():
        client.flushall()


def restart_empty(run):
    server = run.redis.master
    with run.losing_data():
        server.stop()
        (server.directory / "dump.rdb").unlink(missing_ok=True)
        run.outage()
        server.start()


def restart_cleanly(run):
    server = run.redis.master
    with run.without_a_rebuild(), run.redis_is(UNREACHABLE):
        with server.client() as client:
            client.shutdown(save=True)
        server.process.wait()
        run.outage()
        server.start()


def restart_from_snapshot(run):
    with run.without_a_rebuild():
        run.redis.master.call("SAVE")
        database.raise_scores()
        run.outage()
        _crash(run)


def restart_during_catch_up(run):
    """A catch-up that began before the crash is about to move the position of the snapshot."""
    with run.without_a_rebuild():
        # The snapshot has the lease, which keeps the others from catching up first.
        lease = f"{live_generation().partitions[0].key}:lease:catch-up"
        with trap.lease_holder(run.directory, "writer"):
            run.redis.master.call("PERSIST", lease)  # It would expire before the crash.
            run.redis.master.call("SAVE")
            run.redis.master.call("PEXPIRE", lease, LEASE_MS)
        database.raise_scores()
        live_generation().invalidate()
        run.wait_for_searches(run.release)  # So the position has passed those rows.
        with trap.lease_holder(run.directory, "writer"):
            _crash(run)
            run.redis.master.call("PEXPIRE", lease, 200)


def _crash(run):
    with run.redis_is(UNREACHABLE), run.rewinding_redis():
        run.redis.master.stop()
        run.redis.master.start()


def fail_over(run):
    """The replica lags. The old master either dies, or keeps its clients and becomes a replica."""
    endpoint, dies = run.redis, run.chance.random() < 0.5
    with run.without_a_rebuild():
        endpoint.replicate()
        endpoint.cut_replication()
        database.raise_scores()
        run.outage()
        with run.redis_is(UNREACHABLE), run.rewinding_redis():
            endpoint.switch()
            if dies:
                endpoint.spare.stop()
            else:
                endpoint.replicate()
    if not dies:
        with run.redis_is(UNREACHABLE):
            endpoint.spare.stop()


# A cluster, and Sentinel.


def _slot_in_use(run):
    return run.redis.slot_of(run.partition_key())


def migrate_slot(run):
    slot = _slot_in_use(run)
    with run.redis_is(UNREACHABLE):  # No node serves keys that are split between two.
        run.redis.migrate_slot(slot, after_each_key=lambda key: time.sleep(0.03))


def kill_cluster_master(run):
    master = run.redis.master_of(_slot_in_use(run))
    with run.losing_data():  # The replica may lack a generation that has just been built.
        run.redis.kill_master(master)
    run.redis.restart(master)


def force_failover(run):
    with run.redis_is(UNREACHABLE):
        run.redis.failover()
    run.outage()  # The old master still acknowledges writes.
    with run.redis_is(UNREACHABLE), run.rewinding_redis():
        run.redis.wait_for_replica()


ON_ANY_DATABASE = [
    *(kill_writer, stall_writer, kill_lease_holder, rebuild, deploy),
    *(hang, fill, refuse_writes, flush, fail_over, drop_idle_connections),
    *(restart_empty, restart_cleanly, restart_from_snapshot, restart_during_catch_up),
    *(crowd.large_write_by_orm, crowd.large_write_by_another_program, database.empty_journal),
]
# Those that only some databases have, or that take another path on each.
ON_THIS_DATABASE = {
    "sqlite": [pause_writes, database.restore_table],
    "mysql": [pause_writes],
    "postgresql": [
        *(pause_writes, database.restore_table, database.write_as_a_replica),
        *(hosting_faults.restart_database, hosting_faults.crash_and_move_database),
        *(hosting_faults.fail_over_database, hosting_faults.copy_database),
    ],
}[backends.DATABASE]
ON_A_CLUSTER = [kill_writer, rebuild, migrate_slot, kill_cluster_master]
UNDER_SENTINEL = [kill_writer, rebuild, force_failover]
