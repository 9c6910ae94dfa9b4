"""Queries that nobody tuned for, to find where the library loses to PostgreSQL."""

import gc
import math
import time
from functools import partial
from itertools import pairwise
from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks import mixture, tables
from benchmarks.measure import process_cpu
from benchmarks.models import Product
from benchmarks.report import Table, progress
from benchmarks.sides import products

RUNS = 3
BOUNDS = (0, 0.03, 0.1, 0.3, 0.5, 1, 1.5, 3, math.inf)


class Timing(NamedTuple):
    """Medians in ms. `way` is the quickest of those in which PostgreSQL was asked."""

    way: str
    sql: float
    library: float
    redis_cpu: float
    agreed: bool

    @property
    def ratio(self):
        return self.library / self.sql


def run(servers, data, options):
    parts = options.suites["mix"]
    with progress("load products"):
        products.load(data.products)
    with tables.indexed(Product):
        tables.execute("CHECKPOINT")  # Otherwise it would run during the measurements.
        gc.freeze()
        if "random" in parts:
            yield from random_mix(servers, data, options)
        if "costly" in parts:
            yield costly(servers, data, options)


def measure(servers, request):
    ways = products.sql_ways(request)
    calls = ways | {"library": partial(products.library, request)}
    expected, agreed = next(iter(ways.values()))(), True
    times, cpu = {name: [] for name in calls}, []
    for _ in range(1 + RUNS):  # The first only warms up.
        for name, call in calls.items():
            used, start = process_cpu(servers.redis.process.pid), time.perf_counter()
            answer = call()
            times[name].append(time.perf_counter() - start)
            if name == "library":
                cpu.append(process_cpu(servers.redis.process.pid) - used)
            agreed &= answer == expected  # Instances are equal if their keys are.
    medians = {name: median(seconds[1:]) * 1000 for name, seconds in times.items()}
    way = min(ways, key=medians.get)
    return Timing(way, medians[way], medians["library"], median(cpu[1:]) * 1000, agreed)


def random_mix(servers, data, options):
    timings, requests, matches = {}, {}, {}
    with progress("random mix"):
        for number in options.numbers or range(1, 101 if options.quick else 301):
            request = mixture.draw(data, options.seed, number)
            matches[number] = products.sql(mixture.Request(request.filters))
            # Nobody asks for a page past the last.
            last = max(matches[number] - mixture.PAGE, 0)
            requests[number] = request._replace(offset=min(request.offset, last))
            timings[number] = measure(servers, requests[number])
    wrong = [
        f"mix: answers differ on {n}, {requests[n]}" for n, t in timings.items() if not t.agreed
    ]
    yield distribution([timing.ratio for timing in timings.values()], len(data.products), wrong)
    worst = sorted(timings, key=lambda number: -timings[number].ratio)
    rows = [
        [n, t.ratio, t.library, t.redis_cpu, t.sql, t.way, matches[n], str(requests[n])]
        for n in (worst if options.numbers else worst[:5])
        for t in [timings[n]]
    ]
    columns = ["Number", "Ratio", "library", "Redis's CPU", "postgresql", "By", "Matches", "Query"]
    yield Table("The worst of the mix, ms", columns, rows, "--numbers runs these again alone.")


def distribution(ratios, count, wrong):
    rows = [
        [f"{low:g} to {high:g}" if high < math.inf else f"over {low:g}", number]
        for low, high in pairwise(BOUNDS)
        for number in [sum(low < ratio <= high for ratio in ratios)]
    ]
    note = (
        f"Best {min(ratios):.3f}, median {median(ratios):.3f}, geometric mean "
        f"{geometric_mean(ratios):.3f}, worst {max(ratios):.3f}. Above 1, the library is slower. "
        f"Each time is the median of {RUNS} runs after one more. PostgreSQL has an index on each "
        "column, and the quickest of Exists, distinct() and fetching a deep page's keys first."
    )
    title = (
        f"{len(ratios)} random queries on {count:,} products: the library's time over PostgreSQL's"
    )
    return Table(title, ["Ratio", "Queries"], rows, note, wrong)


def costly(servers, data, options):
    rows, wrong = [], []
    for title, request in mixture.costly(data, options.seed).items():
        with progress(title):
            timing = measure(servers, request)
        rows.append([title, timing.sql, timing.library, timing.redis_cpu])
        wrong += [] if timing.agreed else [f"mix: answers differ on {title}"]
    columns = ["Count of", "postgresql", "library", "Redis's CPU"]
    return Table("Costly filters: median ms", columns, rows, problems=wrong)
