"""How long an index takes to build, and how much of Redis's memory it takes."""

from benchmarks import tables
from benchmarks.measure import timed
from benchmarks.models import TABLES, Place, StandardPlace
from benchmarks.report import Table
from benchmarks.sides import postgresql
from tests.support.servers import wait_until


def run(servers, data, options):
    parts = options.suites["build"]
    tables.load(StandardPlace, data.places)
    if "speed" in parts:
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
