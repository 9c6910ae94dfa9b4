"""List pages in a process that has been running, while nothing is written."""

from benchmarks.listings import LISTINGS, WHOLE_PAGE
from benchmarks.measure import race

from .comparison import compare, with_mean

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
    return with_mean(compare("List pages", results, note))


def whole(servers, sides, data, options):
    return compare("No writes", {WHOLE_PAGE: race(WHOLE_PAGE, sides, data, options)}, WHOLE)
