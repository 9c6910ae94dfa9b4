"""What a quiet site gets over a network: round trips, and times after a pause."""

import statistics
import time
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

from django.db import connection, transaction

from benchmarks import tables
from benchmarks.child import ROOT, Child
from benchmarks.measure import timed
from benchmarks.models import QUIET_MODELS
from benchmarks.report import Table, progress
from benchmarks.sides import Side
from tests.support.servers import DelayProxy

DELAY, PAUSE, ROWS = 0.001, 1.2, 2000


def read(manager, count, block=nullcontext):
    with block():
        rows = (getattr(model, manager) for model in QUIET_MODELS[:count])
        return [[row.pk for row in each.order_by("-rank")[:10]] for each in rows]


def ten(manager):
    return read(manager, 10)


def ten_in_atomic(manager):
    return read(manager, 10, transaction.atomic)


def one(manager):
    return read(manager, 1)


def save(manager):
    QUIET_MODELS[0](pk=1, name="saved", rank=-time.time_ns() // 10**6).save()


def update(manager):
    QUIET_MODELS[0].objects.filter(pk=2).update(rank=-time.time_ns() // 10**6)


READS = {"Ten models": ten, "Ten models in atomic()": ten_in_atomic, "One model": one}
WRITES = {"save()": save, "update() of one row": update}


def run(servers, data, options):
    for model in QUIET_MODELS:
        tables.load(model, [(n, f"row {n}", n) for n in range(1, ROWS)])
        tables.redis_index("rebuild", model)
    ten("redis_objects")  # So that Redis has the scripts.
    with ExitStack() as cleanup:
        proxies = [cleanup.enter_context(DelayProxy(each.port, DELAY)) for each in servers]
        far = far_servers(servers, *proxies)
        site = Child(Side, far, cleanup, checkout=ROOT)
        site.run(connect)
        rows = [["A process's first ten models", *measure(site, proxies, ten, "redis_objects")]]
        rows[0] += [None] * 3
        for name, work in (READS | WRITES).items():
            with progress(name):
                rows.append([name, *compare(site, proxies, work, name in READS, options.rounds)])
    for model in QUIET_MODELS:
        tables.redis_index("drop", model)
    columns = ["After a pause", "Trips", "ms", "ORM's trips", "ORM, ms", "Times the ORM's"]
    note = (
        f"Medians of {options.rounds}, each after {PAUSE} s. A proxy counts the trips to each "
        f"server and adds {DELAY * 1000:g} ms to each. A read is the top ten of {ROWS:,} rows, for "
        "which the ORM has an index. BEGIN and COMMIT count."
    )
    yield Table("A quiet site over a network", columns, rows, note)


def far_servers(servers, to_postgres, to_redis):
    def settings(name):
        return servers.postgres.settings(name) | {"PORT": to_postgres.port}

    url = f"redis://127.0.0.1:{to_redis.port}/0"
    postgres = SimpleNamespace(settings=settings, process=servers.postgres.process)
    return servers._make([postgres, SimpleNamespace(url=url, process=servers.redis.process)])


def connect():
    connection.ensure_connection()


def compare(site, proxies, work, with_orm, rounds):
    managers = ["redis_objects", "objects"][: 1 + with_orm]
    found = {manager: [] for manager in managers}
    for manager in managers:
        site.run(work, manager)
    for manager in managers * rounds:
        found[manager].append(measure(site, proxies, work, manager))
    ours, *theirs = ([*map(statistics.median, zip(*own, strict=True))] for own in found.values())
    return [*ours, *theirs[0], ours[1] / theirs[0][1]] if theirs else [*ours, None, None, None]


def measure(site, proxies, work, manager):
    before = sum(proxy.trips() for proxy in proxies)
    seconds = site.run(after_a_pause, work, manager)
    return sum(proxy.trips() for proxy in proxies) - before, seconds * 1000


def after_a_pause(work, manager):
    time.sleep(PAUSE)
    return timed(work, manager)
