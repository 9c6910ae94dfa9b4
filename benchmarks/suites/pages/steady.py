"""List pages in a process that has been running, while nothing is written."""

from statistics import geometric_mean

from benchmarks.listings import LISTINGS, WHOLE_PAGE
from benchmarks.measure import race

from .comparison import compare

WHOLE = (
    "A whole page is 20 rows by name, the count and three facets, of a continent and a range of "
    "populations: five statements for the ORM. Redis's CPU time is a mean."
)


def queries(servers, sides, data, options):
    note = (
        "PostgreSQL has an index on each column, GIN for words and GiST for points. For the "
        f"nearest rows it has the quicker of walking that index and sorting the country. {WHOLE}"
    )
    results = {query: race(query, sides, data, options) for query in LISTINGS}
    table = compare("List pages", results, note)
    mean = geometric_mean(row[-1] for row in table.rows)
    table.rows.append(["**Geometric mean**", *[None] * (len(table.columns) - 2), mean])
    return table


def whole(servers, sides, data, options):
    return compare("No writes", {WHOLE_PAGE: race(WHOLE_PAGE, sides, data, options)}, WHOLE)
