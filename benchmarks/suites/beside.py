"""This checkout beside an earlier one. Each has a process, a database and a Redis of its own."""

from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean, mean

from benchmarks import tables
from benchmarks.child import ROOT
from benchmarks.conditions import CONDITIONS, race_all, under
from benchmarks.measure import problems, timed
from benchmarks.models import TABLES, Definition, ListedPlace, Network, Place, StandardPlace
from benchmarks.report import Table, progress
from benchmarks.sides.earlier import Earlier
from benchmarks.workload import QUERIES

from . import writes
from .build import used_memory

# In this order, a machine that grows steadily busier costs both alike.
TURNS = ("old", "new", "new", "old")
REWRITTEN_ROWS = 2000


def run(servers, data, options):
    parts = options.suites["beside"]
    with ExitStack() as cleanup:
        sides = {
            "old": Earlier(servers, cleanup, options.against, "beside_old"),
            "new": Earlier(servers, cleanup, ROOT, "beside_new"),
        }
        if "rebuild" in parts:
            yield in_turns("rebuild --workers 2", rebuild, sides, data.places)
        if "update" in parts:
            yield in_turns("update()", update, sides, data.places[: writes.BULK_ROWS // data.step])
        if "memory" in parts:
            yield memory(sides, data)
        # These come last, because their indexes stay until the processes end.
        if conditions := [name for name in CONDITIONS if name in parts]:
            queries = [query for query in QUERIES if query.group == "core"]
            for side in sides.values():
                for table in TABLES:
                    getattr(side, f"load_{table}")(getattr(data, table))
            tables.execute("CHECKPOINT")  # Otherwise it would run during the measurements.
            for condition in conditions:
                yield small_queries(condition, queries, sides, data, options)


def in_turns(what, measure, sides, places):
    seconds, wrong = {name: [] for name in sides}, []
    for name in TURNS:
        sides[name].run(tables.load, StandardPlace, places)
        with progress(f"{what}: {name}"):
            taken, drift = sides[name].run(measure)
        seconds[name].append(taken)
        wrong += [f"{name}: {line}" for line in drift]
    rows = [
        [name, *runs, len(places) / mean(runs), mean(seconds["old"]) / mean(runs)]
        for name, runs in seconds.items()
    ]
    columns = ["Checkout", "First run, s", "Second run, s", "Rows a second", "Times as fast"]
    return Table(f"{what} of {len(places):,} places", columns, rows, measure.__doc__, wrong)


def rebuild():
    """Set, lex, score, word, autocomplete and geo indexes."""
    with ExitStack() as built:
        return timed(built.enter_context, tables.indexed(StandardPlace)), writes.drift()


def update():
    """Every population changes. The time includes the SQL, and a `sync` of whatever is left."""
    with tables.indexed(StandardPlace):
        seconds = timed(writes.update, StandardPlace)
        return seconds + timed(tables.redis_index, "sync", StandardPlace), writes.drift()


def memory(sides, data):
    contents = {
        StandardPlace: data.places,
        Place: data.places,
        ListedPlace: data.listed_places,
        Network: data.networks,
        Definition: data.definitions,
    }
    rows = []
    for model, content in contents.items():
        with progress(f"memory: {model.__name__}"):
            old, new = (bytes_a_row(sides[name], model, content) for name in ("old", "new"))
        rows.append([model.__name__, len(content), new, old, new / old])
    columns, note = ["Model", "Rows", "New", "Old", "New/old"], "What `drop` frees of used_memory."
    return Table("Redis memory, bytes a row", columns, rows, note)


def bytes_a_row(side, model, rows):
    side.run(tables.load, model, rows)
    side.run(tables.redis_index, "rebuild", model, "--workers", "2")
    built = used_memory(side.redis)
    side.run(tables.redis_index, "drop", model)
    return (built - used_memory(side.redis)) / len(rows)


def rewrite(model, rows, rng):
    """Give one row the values of another."""
    model(rng.choice(rows).id, *rng.choice(rows)[1:]).save()


def small_queries(condition, queries, sides, data, options):
    writers, results, titles = [side.another for side in sides.values()], {}, {}
    for table, model in TABLES.items():
        rows = getattr(data, table)
        write = partial(rewrite, model, rows[:: max(1, len(rows) // REWRITTEN_ROWS)])
        own = [query for query in queries if query.table == table]
        # Both sides make the same writes, but two streams do not keep in step.
        measure = partial(race_all, own, sides, data, options, lambda _: condition != "stream")
        titles[table], more = under(condition, write, sides, writers, measure)
        results |= more
    rows = [
        [query.title, new.median, old.median, new.over(old), new.p95 / old.p95]
        for query, (old, new) in ((query, both.values()) for query, both in results.items())
    ]
    rows.append(["**Geometric mean**", None, None, geometric_mean(row[3] for row in rows), None])
    note = "Above 1, this checkout is slower."
    note += " Answers are not compared." if condition == "stream" else ""
    wrong = [line for query, by_side in results.items() for line in problems(query, by_side)]
    columns = ["Query", "New, µs", "Old, µs", "New/old", "New/old at p95"]
    return Table(f"Beside {options.against}. {titles['places']}", columns, rows, note, wrong)
