"""List pages in new processes: the first query, several readers, and what each one keeps."""

import itertools
import random
import time
from argparse import Namespace
from contextlib import ExitStack
from importlib import import_module

from benchmarks import tables
from benchmarks.child import Child
from benchmarks.listings import LISTINGS, WHOLE_PAGE
from benchmarks.measure import (
    Result,
    check,
    problems,
    process_cpu,
    race,
    resident_bytes,
    start_watching,
)
from benchmarks.models import ListedPlace
from benchmarks.report import Table
from benchmarks.sides.listings import LibraryListings, SqlListings

from .comparison import compare

KINDS = {"postgresql": SqlListings, "library": LibraryListings}
READERS = (1, 2, 4)
DIFFERENT_PAGES = 100


def first(servers, sides, data, options):
    rng, results = random.Random(options.seed), {name: Result() for name in KINDS}
    for number in range(2 * options.rounds):
        calls, answers = {number: WHOLE_PAGE.draw(data, rng)}, {}
        for name in rng.sample(list(KINDS), len(KINDS)):
            with ExitStack() as cleanup:
                child = Child(KINDS[name], servers, cleanup)
                answers[name] = results[name].add(child.take_turn(WHOLE_PAGE.name, calls))
        check(WHOLE_PAGE, calls, answers, results)
    note = (
        f"{2 * options.rounds} processes for each side. Imports and Django's set-up are not timed. "
        "Opening connections is."
    )
    return compare("A new process's first query", {WHOLE_PAGE: results}, note)


def uncached(servers, sides, data, options):
    with ExitStack() as cleanup:
        child = Child(LibraryListings, servers, cleanup, CACHE_MB=0)
        pair = {"postgresql": sides["postgresql"], "library": child}
        return compare("CACHE_MB at 0", {WHOLE_PAGE: race(WHOLE_PAGE, pair, data, options)})


def readers(servers, sides, data, options):
    rng, seconds = random.Random(options.seed), options.rounds / 2
    calls = [WHOLE_PAGE.draw(data, rng) for _ in range(DIFFERENT_PAGES)]
    pages = [(args, sides["postgresql"].whole_page(*args)) for args in calls]
    rows, wrong = [], []
    with ExitStack() as cleanup:
        children = {
            name: [Child(kind, servers, cleanup) for _ in range(max(READERS))]
            for name, kind in KINDS.items()
        }
        for child in itertools.chain(*children.values()):
            child.call(read, pages, seconds / 10)  # To open connections and fill caches.
        for count in READERS:
            rates = {}
            for name in KINDS:
                cpu = process_cpu(servers.redis.process.pid)
                served, rates[name], errors = read_together(children[name][:count], pages, seconds)
                cpu = (process_cpu(servers.redis.process.pid) - cpu) / served
                wrong += [f"readers: {name} gave {errors} wrong pages"] if errors else []
            rows.append([count, *rates.values(), cpu * 1e6, 1 / cpu])
    columns = ["Readers", *KINDS, "Redis's CPU for a page, µs", "Pages for a second of it"]
    note = (
        "The readers share this machine's cores with the servers. The last column is what one "
        "Redis could serve to readers on other machines."
    )
    return Table("Whole pages a second", columns, rows, note, wrong)


def read_together(children, pages, seconds):
    for number, child in enumerate(children):
        start = number * len(pages) // len(children)
        child.send(read, pages[start:] + pages[:start], seconds)
    reports = [child.receive() for child in children]
    return [sum(column) for column in zip(*reports, strict=True)]


def read(side, pages, seconds):
    """Return the pages served, their number a second, and how many were wrong."""
    start, wrong = time.perf_counter(), 0
    for served, (args, expected) in enumerate(itertools.cycle(pages), start=1):
        wrong += not WHOLE_PAGE.agree(args, expected, side.whole_page(*args))
        if (elapsed := time.perf_counter() - start) > seconds:
            return served, served / elapsed, wrong
    raise ValueError("There are no pages to read.")


def memory(servers, sides, data, options, queries=LISTINGS):
    briefly, rows, wrong = Namespace(seed=options.seed, rounds=0), [], []
    stages = {"whole pages": [WHOLE_PAGE]}
    if others := [query for query in queries if query != WHOLE_PAGE]:
        stages["every list-page query"] = others
    for label, settings in (("default", {}), ("0", {"CACHE_MB": 0})):
        with ExitStack() as cleanup:
            child = Child(LibraryListings, servers, cleanup, **settings)
            pair = {"postgresql": sides["postgresql"], "library": child}
            before = child.run(start_watching)
            for stage, chosen in stages.items():
                for query in chosen:
                    wrong += problems(query, race(query, pair, data, briefly))
                growth = [(size - before) / 2**20 for size in child.run(resident_bytes)]
                rows.append([label, stage, *growth, child.run(kept_bytes) / 2**20])
    status = tables.status(ListedPlace)
    parts = ", ".join(f"{i['name']} {i['memory'] / status['rows']:.0f}" for i in status["indexes"])
    note = f"Growth is from just before the first query. Bytes a row in Redis: {parts}."
    columns = ["CACHE_MB", "After", "RSS growth", "At its peak", "Kept"]
    return Table(
        f"A reader's memory, on {status['rows']:,} places: MiB", columns, rows, note, wrong
    )


def kept_bytes():
    return import_module("django_redis_indexer.engine.cache").cache().bytes
