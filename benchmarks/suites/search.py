"""A page of search results as a site shows it: the top ten and how many there are in all."""

from contextlib import ExitStack

from benchmarks.measure import problems, quickest_sql, race
from benchmarks.mistakes import mistyped
from benchmarks.report import Table, progress
from benchmarks.sides.library import Library
from benchmarks.sides.postgresql import OneStatement, PostgreSQL
from benchmarks.sides.tantivy import Tantivy
from benchmarks.workload import (
    Query,
    as_many_and_same_count,
    commonest_word,
    definition_words,
    sentence,
)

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
SEARCHES.append(
    Query("any_and_count", "Any of 15 words", sentence, lambda _, a, b: a[1] == b[1], "definitions")
)


class Typing(Library):
    """Each call is given the words that are meant, and what has been typed of them so far."""

    def __init__(self, servers, cleanup, **options):
        super().__init__(servers, cleanup)
        self.options = options

    def typing(self, meant, typed):
        return self.search_and_count(typed if self.options else meant, **self.options)


def typing(count):
    """One word has a mistake half the time, and the last is cut after three letters or more."""

    def draw(data, rng):
        meant = definition_words(count)(data, rng)
        wrong = rng.randrange(2 * count)
        *typed, last = (mistyped(rng, word) if n == wrong else word for n, word in enumerate(meant))
        return " ".join(meant), " ".join([*typed, last[: rng.randint(3, len(last))]])

    return draw


def run(servers, data, options):
    rows, wrong = [], []
    with ExitStack() as cleanup:
        sides = {name: side(servers, cleanup) for name, side in SIDES.items()}
        yield load(sides, data, ["definitions"])
        sides["postgresql in one statement"] = OneStatement(servers, cleanup)
        for query in SEARCHES:
            for name in ("postgresql", "postgresql in one statement"):
                sides[name].turn_limit = 1  # An ORed sentence takes it a long time.
            with progress(query.title):
                results = race(query, sides, data, options)
            rows.append([query.title, *figures(results)])
            wrong += problems(query, results)
        yield as_you_type(servers, cleanup, data, options)
    columns = [f"{name}{suffix}" for name in SIDES for suffix in ("", " p95")]
    note = (
        "PostgreSQL's figures are the better of two statements and of one with a window. Neither "
        "it nor the library counts after finding fewer than ten. tantivy runs in the process, and "
        "takes its rows from a dict."
    )
    columns = ["Search", *columns, "Times faster", "Times faster at p95"]
    yield Table("Top ten and count: median and 95th percentile, µs", columns, rows, note, wrong)


def as_you_type(servers, cleanup, data, options):
    exact, loose = Typing(servers, cleanup), Typing(servers, cleanup, fuzzy=True, prefix=True)
    rows = []
    for title, count in (("One word", 1), ("Two words", 2)):
        query = Query("typing", title, typing(count))
        slow, quick = race(query, {"loose": loose, "exact": exact}, data, options, False).values()
        rows.append([title, quick.median, quick.p95, slow.median, slow.p95, slow.over(quick)])
    columns = ["Search", "Exact", "p95", "fuzzy and prefix", "p95", "Times as long"]
    return Table("As you type, top ten and count: µs", columns, rows, typing.__doc__)


def figures(results):
    median, p95 = quickest_sql(results).median, quickest_sql(results, "p95").p95
    library, limit = results["library"], results["tantivy"]
    times = [median, p95, library.median, library.p95, limit.median, limit.p95]
    return [*times, median / library.median, p95 / library.p95]
