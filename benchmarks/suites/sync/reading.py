"""Reads that find the index in need of a check: after a pause, and while others write."""

import itertools
import logging
import random
import statistics
import time
from contextlib import ExitStack, nullcontext
from unittest.mock import patch

import psycopg
from django.db import transaction

from benchmarks import tables
from benchmarks.child import Child
from benchmarks.measure import timed
from benchmarks.models import StandardPlace
from benchmarks.report import Table
from benchmarks.sides import Side
from benchmarks.suites.writes import drift
from django_redis_indexer.signals import query_executed

from . import postgres

TABLE = StandardPlace._meta.db_table
PAUSE = 1.2
READERS = 8
READER_REST = 0.01  # Readers that never rest would measure only the queue for a core.
ROWS_A_SECOND = 2000
ROWS_A_STATEMENT = 20


def get(manager, pk):
    return [manager.get(pk=pk)]


def page(manager, pk):
    return list(manager.order_by("-population", "-pk")[:20])


READS = {"get by key": get, "page of 20": page}
BLOCKS = {"no": nullcontext, "yes": transaction.atomic}
MANAGERS = {"ORM": StandardPlace.objects, "library": StandardPlace.redis_objects}


def after_a_pause(servers, data, options):
    rng, count = random.Random(options.seed), 3 if options.quick else 20
    rows, wrong = [], []
    tables.execute(f"CREATE INDEX ON {TABLE} (population, id)", f"ANALYZE {TABLE}")
    with tables.indexed(StandardPlace):
        for (name, read), (atomic, block) in itertools.product(READS.items(), BLOCKS.items()):
            for manager in MANAGERS.values():
                read(manager, data.places[0].id)  # To open connections and fill caches.
            results = {side: [] for side in MANAGERS}
            for place, side in itertools.product(rng.sample(data.places, count), MANAGERS):
                results[side].append(pause_and_read(block, read, MANAGERS[side], place.id))
            answers = {}
            for side, own in results.items():
                answers[side], times, opened = zip(*own, strict=True)
                summary = [of(times) * 1e6 for of in (statistics.median, statistics.mean, max)]
                rows.append([name, atomic, side, *summary, sum(opened)])
            if answers["library"] != answers["ORM"]:
                wrong.append(f"pause: the library disagrees with the ORM on a {name}")
    columns = ["Read", "In atomic()", "Side", "median", "mean", "worst", "Connections opened"]
    note = (
        f"{count} reads for each row. An SQL index serves both queries. "
        "The time in atomic() is that of the whole block."
    )
    return Table(f"A read after a pause of {PAUSE} s, µs", columns, rows, note, wrong)


def pause_and_read(block, read, manager, pk):
    """Return the answer, its seconds, and how many connections to PostgreSQL were opened."""
    with patch.object(psycopg, "connect", wraps=psycopg.connect) as connect:
        time.sleep(PAUSE)
        start = time.perf_counter()
        with block():
            answer = read(manager, pk)
        return answer, time.perf_counter() - start, connect.call_count


def beside_outside_writes(servers, data, options):
    with tables.indexed(StandardPlace):
        rows = [read_beside(rate, servers, data, options) for rate in (0, ROWS_A_SECOND)]
        tables.redis_index("sync", StandardPlace)
        wrong = drift()
    columns = ["Rows changed a second", "Reads", "median, ms", "p99", "worst", "By SQL, %"]
    columns.append("Rows read for each changed")
    note = (
        f"Each reader asks for a country's 20 largest places, and rests for {READER_REST} s. "
        f"The program aims at {ROWS_A_SECOND:,} rows a second, {ROWS_A_STATEMENT} to a statement. "
        "Rows read leave out the one that each update finds, and include those of SQL's answers, "
        "which have no SQL index to use."
    )
    return Table(f"{READERS} readers beside another program's updates", columns, rows, note, wrong)


def read_beside(rate, servers, data, options):
    rng, seconds = random.Random(options.seed), 2 * options.rounds
    countries = [place.country for place in rng.sample(data.places, 100)]
    before = postgres.rows_read(StandardPlace)
    with ExitStack() as cleanup:
        readers = [Child(Side, servers, cleanup, FALLBACK=True) for _ in range(READERS)]
        for reader in readers:
            reader.call(keep_reading, countries, 0.1)  # To open connections and fill caches.
        for reader in readers:
            reader.send(keep_reading, rng.sample(countries, len(countries)), seconds)
        changed = keep_updating([place.id for place in data.places], rng, rate, seconds)
        times, by_sql = zip(*(reader.receive() for reader in readers), strict=True)
    read = postgres.rows_read(StandardPlace) - before - changed
    times = sorted(each * 1e3 for each in itertools.chain(*times))
    summary = statistics.median(times), times[len(times) * 99 // 100], times[-1]
    share = 100 * sum(by_sql) / len(times)
    return [changed // seconds, len(times), *summary, share, read / changed if changed else None]


def keep_reading(side, countries, seconds):
    """Return the seconds that each read took, and how many of them SQL answered."""
    times, sources, end = [], [], time.perf_counter() + seconds

    def note(source, **kwargs):
        sources.append(source)

    def largest(country):
        return list(
            StandardPlace.redis_objects.filter(country=country).order_by("-population")[:20]
        )

    # Otherwise each answer by SQL would print a warning.
    logging.getLogger("django_redis_indexer.query").setLevel(logging.ERROR)
    query_executed.connect(note)
    for country in itertools.cycle(countries):
        times.append(timed(largest, country))
        if time.perf_counter() > end:
            break
        time.sleep(READER_REST)
    query_executed.disconnect(note)
    return times, sources.count("sql")


def keep_updating(ids, rng, rate, seconds):
    """Return the number of rows changed, which falls short if PostgreSQL cannot keep up."""
    sql = f"UPDATE {TABLE} SET population = population + 1 WHERE id = ANY(%s::bigint[])"
    changed, start = 0, time.perf_counter()
    with postgres.outside_connection() as program:
        while changed < rate * seconds and time.perf_counter() < start + seconds:
            changed += program.execute(sql, [rng.sample(ids, ROWS_A_STATEMENT)]).rowcount
            time.sleep(max(0, start + changed / rate - time.perf_counter()))
    return changed
