"""How soon Redis answers again after it restarts from a file that lacks the last changes."""

import random
import time
from contextlib import ExitStack, suppress

from django.db import connections

from benchmarks import tables
from benchmarks.child import Child
from benchmarks.models import StandardPlace
from benchmarks.report import Table
from benchmarks.sides import Side
from benchmarks.suites.writes import drift
from django_redis_indexer import IndexUnavailable

from . import postgres

CHANGES = 1000
WORD = "rechristened"  # In no place's name.
PATIENCE = 600


def from_a_snapshot(servers, data, options):
    places = random.Random(options.seed).sample(data.places, CHANGES // data.step)
    with tables.indexed(StandardPlace):
        with ExitStack() as cleanup:
            site = Child(Side, servers, cleanup)
            with servers.redis.client(socket_timeout=PATIENCE) as client:
                client.save()
            site.run(rename, places)
            before = postgres.rows_read(StandardPlace)
            servers.redis.stop()
            servers.redis.start()  # This returns when the loading has ended.
            seconds, stale = site.run(search_until_right, {place.id for place in places})
        read = postgres.rows_read(StandardPlace) - before
        tables.redis_index("sync", StandardPlace)
        wrong = drift()
    (servers.redis.directory / "dump.rdb").unlink()
    wrong += [f"restart: {stale} searches gave a wrong answer"] if stale else []
    wrong += [f"restart: no right answer in {PATIENCE} s"] if seconds is None else []
    columns = ["Rows", "Changes lost", "Seconds until search() is right", "Rows read"]
    note = "From the end of Redis's loading. FALLBACK is off, so only Redis's own answer counts."
    rows = [[len(data.places), len(places), seconds, read]]
    return Table("Redis restarted from an old snapshot", columns, rows, note, wrong)


def search():
    return set(StandardPlace.redis_objects.search(WORD).values_list("pk", flat=True))


def rename(places):
    for place in places:
        StandardPlace(*place._replace(name=f"{WORD} {place.name}")).save()
    search()  # The process has been serving reads, as a site's has.
    connections.close_all()


def search_until_right(expected):
    """Return the seconds that this took, and the number of wrong answers before the right one."""
    start, wrong = time.perf_counter(), 0
    while time.perf_counter() < start + PATIENCE:
        with suppress(IndexUnavailable):
            if search() == expected:
                return time.perf_counter() - start, wrong
            wrong += 1
        time.sleep(0.01)
    return None, wrong
