"""Every query on every side, in turns, with the answers compared."""

import random
from collections import Counter
from contextlib import ExitStack
from statistics import geometric_mean

from django.utils.module_loading import import_string

from benchmarks import chart, tables
from benchmarks.measure import CALLS_PER_TURN, problems, race
from benchmarks.models import TABLES
from benchmarks.report import Table, progress
from benchmarks.sides import SIDES
from benchmarks.sides.earlier import Earlier
from benchmarks.workload import QUERIES


def run(servers, data, options):
    queries = [query for query in QUERIES if {query.name, query.group} & set(options.queries)]
    names = [name for name in SIDES if name in options.sides]
    with ExitStack() as cleanup:
        sides = {name: import_string(SIDES[name])(servers, cleanup) for name in names}
        if options.against:
            sides["earlier"] = Earlier(servers, cleanup, options.against)
            names.append("earlier")
        yield load(sides, data, dict.fromkeys(query.table for query in queries))
        results = {}
        for query in queries:
            with progress(query.name):
                results[query] = race(query, sides, data, options)
        yield latencies(results, names, options)
        if "library" in sides and len(sides) > 1:
            yield ratios(results, [name for name in names if name != "library"])
        if options.against:
            yield changes(results, options.against)
        yield server_cost(results, [name for name in names if name != "sqlite"])
        yield profile(
            results, [name for name in ("postgresql", "library", "floor") if name in sides]
        )
        if "postgresql" in sides:
            yield plans(sides["postgresql"], queries, data)
    if options.chart:
        chart.draw(results, names, options.chart)


def load(sides, data, needed):
    for table in needed:
        with progress(f"read {table}"):
            tables.load(TABLES[table], getattr(data, table))
        for name, side in sides.items():
            with progress(f"load {table}: {name}"):
                getattr(side, f"load_{table}")(getattr(data, table))
    tables.execute("CHECKPOINT")  # Otherwise it would run during the measurements.
    return Table("Data", ["Table", "Rows"], [[name, len(getattr(data, name))] for name in needed])


def latencies(results, names, options):
    columns = [f"{name}{suffix}" for name in names for suffix in ("", " p95")]
    rows = [
        [query.title]
        + [getattr(by_side.get(name), stat, None) for name in names for stat in ("median", "p95")]
        for query, by_side in results.items()
    ]
    note = (
        f"{options.rounds} turns of {CALLS_PER_TURN} calls each. SQLite, rom and walrus end a turn "
        "early when they are slow. An empty cell is a query that the side does not do."
    )
    wrong = [line for query, by_side in results.items() for line in problems(query, by_side)]
    return Table("Median and 95th percentile, µs", ["Query", *columns], rows, note, wrong)


def ratios(results, names):
    rows = {
        query: [by_side[n].over(by_side["library"]) if n in by_side else None for n in names]
        for query, by_side in results.items()
    }
    core = zip(*(row for query, row in rows.items() if query.group == "core"), strict=True)
    means = [geometric_mean(filter(None, column)) if any(column) else None for column in core]
    lines = [[query.title, *row] for query, row in rows.items()]
    if means:
        core_count = sum(query.group == "core" for query in rows)
        lines.insert(core_count, ["**Geometric mean of the above**", *means])
    note = "Above 1, the library is faster. Medians are taken over the calls that both sides made."
    return Table("Each side's median over the library's", ["Query", *names], lines, note)


def changes(results, checkout):
    rows = [
        [query.title, new.median, old.median, new.over(old), new.p95 / old.p95]
        for query, by_side in results.items()
        if (new := by_side["library"]) and (old := by_side.get("earlier"))
    ]
    columns = ["Query", "New, µs", "Old, µs", "New/old", "New/old at p95"]
    note = "Above 1, this checkout is slower. A query that the other cannot do is left out."
    return Table(f"This checkout beside {checkout}", columns, rows, note)


def server_cost(results, names):
    def rate(result):
        return len(result.seconds) / result.server_cpu if result and result.server_cpu else None

    rows = [[query.title, *(rate(r.get(name)) for name in names)] for query, r in results.items()]
    note = "The library's includes the time that PostgreSQL spends on its freshness checks."
    return Table("Queries per second of server CPU time", ["Query", *names], rows, note)


def profile(results, names):
    def means(result):
        seconds = (result.client_cpu, result.server_cpu) if result else ()
        return [total / len(result.seconds) * 1e6 for total in seconds] or [None, None]

    columns = [f"{name}: {place}" for name in names for place in ("Python", "server")]
    rows = [[q.title, *(x for n in names for x in means(r.get(n)))] for q, r in results.items()]
    return Table("Mean CPU time of a call, µs", ["Query", *columns], rows)


def plans(postgresql, queries, data):
    rng, rows = random.Random(0), []
    for query in queries:
        seen = Counter(postgresql.scans(query, query.draw(data, rng)) for _ in range(10))
        rows.append([query.title, "; ".join(f"{n} × {scan}" for scan, n in seen.most_common())])
    return Table("What PostgreSQL's plans read, in ten calls", ["Query", "Scans"], rows)
