"""Each fault takes the run, and ends with the servers running again."""

import time

from django.core.management import call_command

from tests.fault_run.actors import WRITERS
from tests.servers import hung


def kill_writer(run):
    run.nursery.send(run.chance.randrange(WRITERS))


def rebuild(run):
    call_command("redis_index", "rebuild", "league.Player", verbosity=0)


def stop(run):
    run.redis.stop()
    run.outage()
    run.redis.start()


def hang(run):
    with hung(run.redis):
        run.outage()


def fill(run):
    with run.redis.client() as client:
        client.config_set("maxmemory", client.info()["used_memory"] + 3_000_000)
        client.setrange("ballast", 6_000_000, "x")
        run.outage()
        client.config_set("maxmemory", 0)
        client.delete("ballast")


def flush(run):
    with run.redis.client() as client:
        client.flushall()


def restart_from_snapshot(run):
    with run.redis.client() as client:
        client.save()
    run.outage()
    run.redis.stop()
    time.sleep(0.5)
    run.redis.start()


def _slot_in_use(run):
    return run.redis.slot_of(run.partition_key())


def migrate_slot(run):
    run.redis.migrate_slot(_slot_in_use(run), after_each_key=lambda key: time.sleep(0.1))


def kill_cluster_master(run):
    master = run.redis.master_of(_slot_in_use(run))
    run.redis.kill_master(master)
    run.redis.restart(master)


def force_failover(run):
    run.redis.failover()
    run.outage()  # The old master still acknowledges writes.
    run.redis.wait_for_replica()


ON_ONE_SERVER = [kill_writer, rebuild, stop, hang, fill, flush, restart_from_snapshot]
ON_A_CLUSTER = [kill_writer, rebuild, migrate_slot, kill_cluster_master]
UNDER_SENTINEL = [kill_writer, rebuild, force_failover]
