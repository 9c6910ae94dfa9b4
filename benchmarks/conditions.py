"""Reading a table that is still, that is written before every read, or that is written all along.

A write is a function of a random generator. It goes to other processes, so it must be picklable.
"""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from django.db import connection

from .measure import problems, race
from .report import Table, progress
from .sides import Side

CONDITIONS = ("still", "write", "stream")
WRITES_A_SECOND = 200


class Writer(Side):
    """Writes in a thread, so that its process can be told to stop."""

    def start(self, write):
        write(random.Random(1))  # A process's first write is slow.
        self.stopping, self.written, self.started = threading.Event(), 0, time.perf_counter()
        pool = self.cleanup.enter_context(ThreadPoolExecutor(1))
        self.cleanup.callback(self.stopping.set)
        self.writing = pool.submit(self.keep_writing, write)

    def keep_writing(self, write):
        rng = random.Random(0)
        while not self.stopping.wait(
            self.started + self.written / WRITES_A_SECOND - time.perf_counter()
        ):
            write(rng)
            self.written += 1
        connection.close()

    def stop(self):
        """Return the writes a second that were made."""
        self.stopping.set()
        self.writing.result()
        return self.written / (time.perf_counter() - self.started)


def under(condition, write, sides, new_writers, measure):
    """Return a title for the condition, and what `measure()` returns under it.

    Each of `new_writers` takes a side's class and an ExitStack, and returns a Child.
    """
    if condition == "still":
        return "No writes", measure()
    with ExitStack() as cleanup:
        if condition == "write":
            for side in sides.values():
                side.write_before_each(write)
                cleanup.callback(side.write_before_each, None)
            return "A write before every read", measure()
        writers = [new(Writer, cleanup=cleanup) for new in new_writers]
        for writer in writers:
            writer.call(Writer.start, write)
        results = measure()
        rate = min(writer.call(Writer.stop) for writer in writers)
    return f"{rate:.0f} writes a second from another process", results


def race_all(queries, sides, data, options, compare=lambda query: True):
    results = {}
    for query in queries:
        with progress(query.title):
            results[query] = race(query, sides, data, options, compare(query))
    return results


def costs(title, results, note):
    """The library's time beside PostgreSQL's, and what each of its calls fetched."""
    rows = []
    for query, by_side in results.items():
        sql, library = by_side["postgresql"], by_side["library"]
        sizes = [size / 1e3 for size in library.received.values()]
        times = [sql.median, sql.p95, library.median, library.p95, library.over(sql)]
        rows.append([query.title, *times, sum(sizes) / len(sizes), max(sizes)])
    columns = ["Query", "postgresql, µs", "p95", "library, µs", "p95", "Times as long"]
    columns += ["KB from Redis, mean", "worst"]
    wrong = [line for query, by_side in results.items() for line in problems(query, by_side)]
    return Table(title, columns, rows, note, wrong)
