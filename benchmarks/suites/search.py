"""A page of search results as a site shows it: the top ten and how many there are in all."""

from contextlib import ExitStack

from benchmarks.measure import problems, quickest_sql, race
from benchmarks.report import Table, progress
from benchmarks.sides.library import Library
from benchmarks.sides.postgresql import OneStatement, PostgreSQL
from benchmarks.sides.tantivy import Tantivy
from benchmarks.workload import Query, as_many_and_same_count, commonest_word, definition_words

from .queries import load

SIDES = {"postgresql": PostgreSQL, "library": Library, "tantivy": Tantivy}
SEARCHES = [
    Query("search_and_count", title, draw, as_many_and_same_count, "definitions")
    for title, draw in (
        ("One word", definition_words(1)),
        ("Two words", definition_words(2)),
        ("A commonest word", commonest_word),
    )
]


def run(servers, data, options):
    rows, wrong = [], []
    with ExitStack() as cleanup:
        sides = {name: side(servers, cleanup) for name, side in SIDES.items()}
        yield load(sides, data, ["definitions"])
        sides["postgresql in one statement"] = OneStatement(servers, cleanup)
        for query in SEARCHES:
            with progress(query.title):
                results = race(query, sides, data, options)
            rows.append([query.title, *figures(results)])
            wrong += problems(query, results)
    columns = [f"{name}{suffix}" for name in SIDES for suffix in ("", " p95")]
    note = (
        "PostgreSQL's figures are the better of two statements and of one with a window. Neither "
        "it nor the library counts after finding fewer than ten. tantivy runs in the process, and "
        "takes its rows from a dict."
    )
    columns = ["Search", *columns, "Times faster", "Times faster at p95"]
    yield Table("Top ten and count: median and 95th percentile, µs", columns, rows, note, wrong)


def figures(results):
    median, p95 = quickest_sql(results).median, quickest_sql(results, "p95").p95
    library, limit = results["library"], results["tantivy"]
    times = [median, p95, library.median, library.p95, limit.median, limit.p95]
    return [*times, median / library.median, p95 / library.p95]
