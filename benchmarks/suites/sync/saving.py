"""Writes through the ORM: from many processes, to a related table, and under an old snapshot."""

import itertools
import random
import statistics
import time
from contextlib import ExitStack

from benchmarks import tables
from benchmarks.child import Child
from benchmarks.measure import process_cpu, race, timed
from benchmarks.models import BarePlace, BareRegion, Region, StandardPlace, Town
from benchmarks.report import Table
from benchmarks.sides import Side
from benchmarks.suites.writes import drift
from benchmarks.workload import Query, same_values

from . import postgres

MODELS = {"bare": BarePlace, "indexed": StandardPlace}
WRITERS = (1, 16)
ROWS_PER_WRITER = 2000
CHILDREN = 20_000
WRITES_UNDER_SNAPSHOT = 100_000


def save(model, place, population):
    model(*place._replace(population=population)).save()


def update(model, place, population):
    model.objects.filter(pk=place.id).update(population=population)


WRITES = {"save()": save, "filter(pk=).update()": update}


def writers(servers, data, options):
    rng, seconds, most = random.Random(options.seed), options.rounds / 2, max(WRITERS)
    places = rng.sample(data.places, min(len(data.places), most * ROWS_PER_WRITER))
    rows = []
    with tables.indexed(StandardPlace), ExitStack() as cleanup:
        shares = [(Child(Side, servers, cleanup), places[n::most]) for n in range(most)]
        for (name, write), count, table in itertools.product(WRITES.items(), WRITERS, MODELS):
            job = servers, shares[:count], write, MODELS[table], rng
            write_together(*job, seconds / 10)  # To open connections and fill caches.
            rate, *cpu = write_together(*job, seconds)
            rows.append([name, count, table, rate, sum(cpu), *cpu])
        wrong = drift()
    columns = ["Write", "Writers", "Table", "Writes a second", "CPU, µs"]
    columns += ["of it clients", "PostgreSQL", "Redis"]
    note = "CPU is for one write. Each writer changes the population of rows of its own."
    return Table("Writer processes", columns, rows, note, wrong)


def write_together(servers, shares, write, model, rng, seconds):
    """Return the writes a second, then the CPU for each in the clients, PostgreSQL and Redis."""

    def server_cpu():
        return postgres.cpu(servers.postgres), process_cpu(servers.redis.process.pid)

    before, start = server_cpu(), time.perf_counter()
    for child, places in shares:
        child.send(keep_writing, write, model, places, rng.random(), seconds)
    counts, client_cpu = zip(*(child.receive() for child, _ in shares), strict=True)
    elapsed, writes = time.perf_counter() - start, sum(counts)
    used = [sum(client_cpu), *(now - then for now, then in zip(server_cpu(), before, strict=True))]
    return writes / elapsed, *(cpu / writes * 1e6 for cpu in used)


def keep_writing(side, write, model, places, seed, seconds):
    """Return the number of writes, and the CPU time of all of this process's threads."""
    rng, cpu, end = random.Random(seed), time.process_time(), time.perf_counter() + seconds
    for count, place in enumerate(itertools.cycle(places), start=1):
        write(model, place, rng.randrange(10**6))
        if time.perf_counter() > end:
            return count, time.process_time() - cpu
    raise ValueError("There are no rows to write.")


class RegionSaver(Side):
    turn_limit = 1

    def __init__(self, region):
        self.region = region

    def save(self, visits):
        self.region.visits = visits
        self.region.save()


def parent(servers, data, options):
    children = CHILDREN // data.step
    for model in (BareRegion, Region):
        tables.load(model, [(1, "crowded", 0), (2, "empty", 0)])
    tables.load(Town, [(pk, 1) for pk in range(1, children + 1)])
    sides = {
        "read by no index": RegionSaver(BareRegion.objects.get(name="crowded")),
        "with no children": RegionSaver(Region.objects.get(name="empty")),
        f"with {children:,} children": RegionSaver(Region.objects.get(name="crowded")),
    }
    query = Query("save", "visits", lambda data, rng: (rng.randrange(10**9),), same_values)
    with tables.indexed(Town):
        results = race(query, sides, data, options)
        tables.redis_index("sync", Town)
        found = Town.redis_objects.filter(region__name="crowded").count()
    bare = results["read by no index"]
    rows = [[name, each.median, each.p95, each.over(bare)] for name, each in results.items()]
    note = "The children's index reads the parent's name. Each save changes another column."
    wrong = [] if found == children else [f"parent: the index has {found} of {children} children"]
    return Table("save() of a parent, µs", ["Parent", "median", "p95", "Ratio"], rows, note, wrong)


def under_an_old_snapshot(servers, data, options):
    rng, writes = random.Random(options.seed), WRITES_UNDER_SNAPSHOT // data.step
    seconds = {table: [] for table in MODELS}
    with tables.indexed(StandardPlace):
        for model in MODELS.values():
            save(model, data.places[0], 1)  # To open connections and fill caches.
        with postgres.outside_connection() as report:
            report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            report.execute("SELECT 1")  # The first query takes the snapshot.
            for _ in range(writes):
                change = rng.choice(data.places), rng.randrange(10**6)
                for table, model in MODELS.items():
                    seconds[table].append(timed(save, model, *change))
        wrong = drift()
    sample, rows = writes // 100, []
    for table, statistic in itertools.product(MODELS, (statistics.median, statistics.mean)):
        times = seconds[table]
        first, last = (statistic(end) * 1e6 for end in (times[:sample], times[-sample:]))
        rows.append([table, statistic.__name__, first, last, last / first])
    columns = ["Table", "", f"First {sample:,}", f"Last {sample:,}", "Ratio"]
    note = "While a REPEATABLE READ transaction is open, PostgreSQL can remove no dead row."
    return Table(f"{writes:,} saves under an old snapshot, µs", columns, rows, note, wrong)
