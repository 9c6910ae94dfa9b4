"""Searches while a very large write is being applied."""

import itertools
import logging
import statistics
import threading
import time
from contextlib import ExitStack

from benchmarks import tables
from benchmarks.child import Child
from benchmarks.models import Offer, Seller
from benchmarks.report import Table, progress
from benchmarks.sides import Side
from django_redis_indexer import IndexUnavailable

from .sync import postgres

ROWS, REST = 500_000, 0.02
OFFERS, SELLERS = Offer._meta.db_table, Seller._meta.db_table


def rename_by_django(titles):
    Seller(pk=1, name="zorvex").save()


def rename_by_another_program(titles):
    with postgres.outside_connection() as program:
        program.execute(f"UPDATE {SELLERS} SET name = 'quilm' WHERE id = 1")


def import_by_django(titles):
    Offer.objects.bulk_create(
        Offer(pk=len(titles) + n, seller_id=2, title=title) for n, title in enumerate(titles, 1)
    )


def import_by_another_program(titles):
    count = len(titles)
    with postgres.outside_connection() as program:
        rows = f"SELECT id + {2 * count}, 2, title FROM {OFFERS} WHERE id <= {count}"
        program.execute(f"INSERT INTO {OFFERS} (id, seller_id, title) {rows}")


# Each write, and the seller's name that no longer matches once it is committed.
WRITES = {
    "Renamed through their parent, by Django": (rename_by_django, "brindlex"),
    "The same by another program": (rename_by_another_program, "zorvex"),
    "Imported by Django": (import_by_django, "zorvex"),
    "Imported by another program": (import_by_another_program, "zorvex"),
}


def run(servers, data, options):
    names = itertools.cycle(place.name for place in data.places)
    titles = list(itertools.islice(names, options.rows or ROWS // data.step))
    tables.load(Seller, [(1, "brindlex"), (2, "other")])
    tables.load(Offer, [(n, 1, title) for n, title in enumerate(titles, 1)])
    rows = []
    with tables.indexed(Offer), ExitStack() as cleanup:
        reader = Child(Side, servers, cleanup, FALLBACK=True)
        for name, (write, old) in WRITES.items():
            reader.run(start_searching, old)
            with progress(name):
                started = time.perf_counter()
                write(titles)
                tables.redis_index("sync", Offer)
            rows.append([name, time.perf_counter() - started, *reader.run(stop_searching)])
    columns = ["Rows are", "Applied in, s", "Searches", "Median, ms", "Worst, ms", "Failed"]
    columns.append("Old name shown for, s")
    note = (
        f"One process asks for the top ten and the count, and rests for {REST} s. It searches in "
        "turn for a common word, a rare one and the seller's old name. The last column is the time "
        "from the commit until that name last found a row."
    )
    yield Table(f"Searches while {len(titles):,} rows are written", columns, rows, note)


searching = {}


def start_searching(old):
    def search():
        for text in itertools.cycle(["san", "lyon", old]):
            is_old = text == old and not Seller.objects.filter(name=old).exists()
            seen["renamed"] = seen["renamed"] or (is_old and time.perf_counter())
            started, rows = time.perf_counter(), Offer.redis_objects.search(text)
            try:
                if (list(rows[:10]), rows.count())[0] and is_old:
                    seen["shown"] = started - seen["renamed"]
            except IndexUnavailable:
                seen["failed"] += 1
            seen["times"].append((time.perf_counter() - started) * 1000)
            if done.wait(REST):
                return

    logging.getLogger("django_redis_indexer.query").setLevel(logging.ERROR)
    for text in ("san", "lyon", old):
        list(Offer.redis_objects.search(text)[:10])
    done, seen = threading.Event(), {"times": [], "failed": 0, "renamed": None, "shown": 0.0}
    searching.update(done=done, seen=seen, thread=threading.Thread(target=search))
    searching["thread"].start()


def stop_searching():
    searching["done"].set()
    searching["thread"].join()
    times, failed, _, shown = searching["seen"].values()
    return len(times), statistics.median(times), max(times), failed, shown
