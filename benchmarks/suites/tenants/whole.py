"""What a new process fetches for queries of the whole table: in threads, and after writes."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain

from django.db import connection

from benchmarks import traffic
from benchmarks.child import Child
from benchmarks.measure import call_once, resident_bytes, start_watching
from benchmarks.report import Table, progress

from .queries import WHOLE_TABLE, LibraryTickets, SqlTickets
from .tickets import BULK_ROWS

THREADS = (1, 8)
CACHE_MB = 128


def after_writes(servers, tickets):
    rng, sql, writes = random.Random(0), SqlTickets(servers, None), tickets.writes
    steps = {
        "Cold": None,
        "Again": None,
        "After an insert": writes.insert,
        "After a save() of an old row": writes.replace,
        f"After a bulk_create() of {BULK_ROWS:,}": writes.insert_many,
        f"After an update() of {BULK_ROWS:,} scattered rows": writes.update_many,
    }
    rows, wrong = {query: [] for query in WHOLE_TABLE}, []
    with ExitStack() as cleanup:
        readers = {query: Child(LibraryTickets, servers, cleanup) for query in WHOLE_TABLE}
        for step, write in steps.items():
            if write:
                with progress(f"tenants: {write.__name__}"):
                    write(rng)
            for query, reader in readers.items():
                answer, seconds, size = reader.call(call_once, query.name)
                rows[query].append([query.title, step, seconds * 1e3, size / 1e3])
                if not query.agree((), getattr(sql, query.name)(), answer):
                    wrong.append(f"{query.name}: the library disagrees with the ORM. {step}")
    note = "One call each. Each query has a process of its own, and another process writes."
    columns, lines = ["Query", "When", "ms", "KB from Redis"], list(chain(*rows.values()))
    return Table(f"The whole table of {tickets.size:,} tickets", columns, lines, note, wrong)


def threads(servers, tickets):
    sql, rows, wrong = SqlTickets(servers, None), [], []
    expected = {query: getattr(sql, query.name)() for query in WHOLE_TABLE}
    for count in THREADS:
        with ExitStack() as cleanup:
            reader = Child(LibraryTickets, servers, cleanup, CACHE_MB=CACHE_MB)
            answers, seconds, size, growth = reader.call(ask_in_threads, count)
        megabytes = size / 1e6
        times = megabytes / rows[0][2] if rows else 1.0
        rows.append([count, seconds, megabytes, times, growth / 2**20])
        wrong += [
            f"{query.name}: one of {count} threads disagrees with the ORM"
            for own in answers
            for query in WHOLE_TABLE
            if not query.agree((), expected[query], own[query.name])
        ]
    columns = ["Threads", "Seconds", "MB from Redis", "Times one thread's", "Peak RSS growth, MiB"]
    note = f"All start together, and ask for a deep page, a facet and a search. {CACHE_MB=}."
    return Table(f"A new process, on {tickets.size:,} tickets", columns, rows, note, wrong)


def ask_in_threads(side, count):
    """Return each thread's answers, the seconds, the bytes fetched and the growth at its peak."""
    together = threading.Barrier(count)

    def ask(number):
        together.wait()
        answers = {query.name: getattr(side, query.name)() for query in WHOLE_TABLE}
        connection.close()
        return answers

    traffic.start_counting()
    before, start = start_watching(), time.perf_counter()
    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(ask, range(count)))
    return answers, time.perf_counter() - start, traffic.received, resident_bytes()[1] - before
