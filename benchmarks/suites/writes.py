"""What keeping the index in step adds to a write, beside the same table with no index."""

import tracemalloc

from django.db.models import F

from benchmarks import tables
from benchmarks.measure import race, timed
from benchmarks.models import BarePlace, StandardPlace
from benchmarks.report import Table, progress
from benchmarks.sides import Side
from benchmarks.workload import Query, same_values

BULK_ROWS = 100_000
# A virtual disk may confirm a flush at once, so commit_delay stands in for one that takes time.
COMMITS = {
    "1 ms added to each flush": ["commit_siblings = 0", "commit_delay = 1000"],
    "default": ["commit_delay = 0"],
}


class Saver(Side):
    def __init__(self, model):
        self.model = model

    def save(self, row):
        self.model(*row).save()


def new_population(data, rng):
    return (rng.choice(data.places)._replace(population=rng.randrange(10**6)),)


def new_everything(data, rng):
    return (rng.choice(data.places)._replace(id=rng.choice(data.places).id),)


def run(servers, data, options):
    for model in (BarePlace, StandardPlace):
        tables.load(model, data.places)
    with tables.indexed(StandardPlace):
        yield saves(data, options)
    yield bulk_writes(data.places[: BULK_ROWS // data.step])


def saves(data, options):
    sides, rows = {"bare": Saver(BarePlace), "indexed": Saver(StandardPlace)}, []
    for commit, settings in COMMITS.items():
        tables.execute(*(f"SET {setting}" for setting in settings))
        for changed, draw in (("population", new_population), ("every field", new_everything)):
            # The title seeds the arguments, and a repeated save would change nothing.
            query = Query("save", f"{changed} {commit}", draw, same_values)
            bare, indexed = race(query, sides, data, options).values()
            times = [bare.median, bare.p95, indexed.median, indexed.p95]
            rows.append([changed, commit, *times, indexed.over(bare)])
    columns = [
        "Changed",
        "Commit",
        "bare",
        "bare p95",
        "indexed",
        "indexed p95",
        "Ratio",
    ]
    note = "Six indexes in Redis. Both tables have only their primary key in PostgreSQL."
    return Table("save(), µs", columns, rows, note, drift())


def bulk_writes(places):
    seconds, memory, wrong = {}, {}, []
    # Tracing allocations slows Python several times, so memory has a pass of its own.
    for results, measure in ((seconds, timed), (memory, peak_megabytes)):
        for model in (BarePlace, StandardPlace):
            tables.load(model, [])
        with tables.indexed(StandardPlace):
            for model in (BarePlace, StandardPlace):
                with progress(f"bulk writes: {model.__name__}, {measure.__name__}"):
                    instances = [model(*place) for place in places]
                    results["bulk_create", model] = measure(bulk_create, model, instances)
                    results["update", model] = measure(update, model)
            wrong += drift()
    rows = [
        [
            f"{write}()",
            *(r[write, m] for r in (seconds, memory) for m in (BarePlace, StandardPlace)),
        ]
        for write in ("bulk_create", "update")
    ]
    columns = ["Write", "bare, s", "indexed, s", "bare, peak MB", "indexed, peak MB"]
    note = "Memory is what Python allocates during the call, beyond the instances passed to it."
    return Table(f"Writing {len(places):,} rows in one call", columns, rows, note, wrong)


def bulk_create(model, instances):
    model.objects.bulk_create(instances, batch_size=2000)


def update(model):
    model.objects.update(population=F("population") + 1)


def peak_megabytes(function, *args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def drift():
    """A write that left its work undone would look fast."""
    behind = tables.status(StandardPlace)["backlog"]
    sql, redis = (
        list(manager.order_by("population", "id").values_list("id", "population", "name"))
        for manager in (StandardPlace.objects, StandardPlace.redis_objects)
    )
    return [f"writes: the index is behind (backlog {behind})"] if behind or sql != redis else []
