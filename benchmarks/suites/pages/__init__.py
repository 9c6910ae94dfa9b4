"""List pages beside PostgreSQL, where neither side has an index made for the query."""

from contextlib import ExitStack, contextmanager

from benchmarks import tables
from benchmarks.data import ten_times
from benchmarks.listings import WHOLE_PAGE
from benchmarks.models import ListedPlace
from benchmarks.report import progress
from benchmarks.sides import listings
from benchmarks.sides.duckdb import DuckDB

from . import processes, steady, writing

# Those that write come after those that use DuckDB, whose copy of the rows does not change.
PARTS = {
    "queries": steady.queries,
    "whole": steady.whole,
    "first": processes.first,
    "readers": processes.readers,
    "write": writing.before_each,
    "stream": writing.stream,
    "queries-write": writing.queries_after_writes,
    "queries-stream": writing.queries_in_stream,
    "uncached": processes.uncached,
    "memory": processes.memory,
}


def run(servers, data, options):
    parts = options.suites["pages"]
    if parts & PARTS.keys():
        with loaded(servers, data.listed_places, listings.WORD_AND_POINT_INDEXES) as sides:
            for name in (name for name in PARTS if name in parts):
                with progress(f"pages: {name}"):
                    table = PARTS[name](servers, sides, data, options)
                yield table
    if "tenfold" in parts:
        # A whole page uses neither the GIN nor the GiST index, which are slow to build.
        with loaded(servers, list(ten_times(data.listed_places)), {}) as sides:
            yield steady.whole(servers, sides, data, options)
            if "memory" in parts:
                yield processes.memory(servers, sides, data, options, [WHOLE_PAGE])


@contextmanager
def loaded(servers, places, more_indexes):
    with ExitStack() as cleanup:
        sides = {
            "postgresql": listings.SqlListings(servers, cleanup),
            "postgresql by sorting": listings.SqlSorting(servers, cleanup),
            "library": listings.LibraryListings(servers, cleanup),
            "duckdb": DuckDB(servers, cleanup),
        }
        with progress(f"load {len(places):,} places"):
            listings.load(places, more_indexes)
            sides["duckdb"].load(places)
        cleanup.enter_context(tables.indexed(ListedPlace))
        tables.execute("CHECKPOINT")  # Otherwise it would run during the measurements.
        yield sides
