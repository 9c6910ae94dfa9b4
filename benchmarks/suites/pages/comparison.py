"""The table that sets the library's times for list pages beside PostgreSQL's."""

from statistics import geometric_mean

from benchmarks.measure import problems, quickest_sql
from benchmarks.models import ListedPlace
from benchmarks.report import Table

COLUMNS = ["Query", "postgresql", "p95", "library", "p95", "Redis's CPU", "duckdb", "Times faster"]


def compare(title, results, note=""):
    """`results` has, for each query, what `race` returned."""
    rows = [[query.title, *figures(by_side)] for query, by_side in results.items()]
    wrong = [line for query, by_side in results.items() for line in problems(query, by_side)]
    title = f"{title}, on {ListedPlace.objects.count():,} places: median µs"
    return Table(title, COLUMNS, rows, note, wrong)


def with_mean(table):
    mean = geometric_mean(row[-1] for row in table.rows)
    table.rows.append(["**Geometric mean**", *[None] * (len(table.columns) - 2), mean])
    return table


def figures(results):
    sql, library, limit = quickest_sql(results), results["library"], results.get("duckdb")
    cpu = library.server_cpu / len(library.seconds) * 1e6 or None
    times = [sql.median, sql.p95, library.median, library.p95, cpu, limit and limit.median]
    return [*times, sql.over(library)]


def without_duckdb(sides):
    return {name: side for name, side in sides.items() if name != "duckdb"}
