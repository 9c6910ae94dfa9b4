"""How long an index takes to build, and how much of Redis's memory it takes."""

from contextlib import ExitStack
from functools import partial
from statistics import mean

from benchmarks import tables
from benchmarks.measure import timed
from benchmarks.models import TABLES, Place, StandardPlace
from benchmarks.report import Table
from benchmarks.sides import postgresql
from benchmarks.sides.earlier import Earlier
from tests.support.servers import wait_until


def run(servers, data, options):
    parts = options.suites["build"]
    tables.load(StandardPlace, data.places)
    if "speed" in parts and options.against:
        yield speed_beside(servers, data.places, options.against)
    elif "speed" in parts:
        yield speed(data.places)
    if "memory" in parts:
        yield sizes(servers, data)


def sizes(servers, data):
    rows = memory(servers.redis, StandardPlace)
    for table, model in TABLES.items():
        tables.load(model, getattr(data, table))
        rows += memory(servers.redis, model)
    note = (
        "StandardPlace has exactly the set, lex, score, word, autocomplete and geo indexes. Lines "
        "for an index are from `redis_index status`. Totals are the growth of `used_memory`."
    )
    return Table("Redis memory", ["Model", "Index", "Entries a row", "Bytes a row"], rows, note)


def speed(places):
    seconds = {f"rebuild --workers {n}": tables.time_rebuild(StandardPlace, n)[0] for n in (1, 2)}
    tables.load(Place, places)
    postgresql.add_place_columns(places)
    seconds["PostgreSQL"] = timed(postgresql.create_indexes, postgresql.STANDARD_INDEXES)
    rows = [[name, taken, len(places) / taken] for name, taken in seconds.items()]
    note = (
        "Set, lex, score, word, autocomplete and geo indexes. PostgreSQL's time is for CREATE "
        "INDEX alone: its words, prefixes and points were worked out beforehand."
    )
    return Table(
        f"Indexing {len(places):,} places", ["Build", "Seconds", "Rows a second"], rows, note
    )


def speed_beside(servers, places, checkout):
    with ExitStack() as cleanup:
        earlier = Earlier(servers, cleanup, checkout)
        earlier.run(tables.load, StandardPlace, places)
        rebuild = {"new": tables.time_rebuild, "old": partial(earlier.run, tables.time_rebuild)}
        runs = {"new": [], "old": []}
        # In this order, a machine that grows steadily busier costs both alike.
        for name in ("old", "new", "new", "old"):
            runs[name].append(rebuild[name](StandardPlace, 2))
    new, old = (mean(seconds for seconds, _ in runs[name]) for name in runs)
    rows = [
        ["Seconds", new, old, new / old],
        ["Rows a second", len(places) / new, len(places) / old, old / new],
    ]
    wrong = [
        f"build: {name} has {n} rows" for name in runs for _, n in runs[name] if n != len(places)
    ]
    title = f"rebuild --workers 2 of {len(places):,} places, beside {checkout}"
    return Table(title, ["", "New", "Old", "New/old"], rows, "The mean of two runs each.", wrong)


def used_memory(server):
    with server.client() as client:
        wait_until(lambda: not client.info("memory")["lazyfree_pending_objects"])
        info = client.info("memory")
    return info["used_memory"] - info["mem_clients_normal"]


def memory(server, model):
    before = used_memory(server)
    with tables.indexed(model):
        total, status = used_memory(server) - before, tables.status(model)
    count, name = status["rows"], model.__name__
    rows = [[name, i["name"], i["entries"] / count, i["memory"] / count] for i in status["indexes"]]
    return [*rows, [name, "**Total**", None, total / count]]
