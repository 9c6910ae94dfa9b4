"""The ORM on PostgreSQL with the "C" collation, and an index made for each query.

The stored tsvector and geography columns are not on the models, so no query pays to fetch them.
"""

import re

from django.db import connection
from django.db.models import BooleanField, Count, Window
from django.db.models.expressions import RawSQL
from django.test.utils import CaptureQueriesContext

from benchmarks.data import indexed_words, prefixes
from benchmarks.measure import children_cpu, process_cpu
from benchmarks.models import Prefix
from benchmarks.tables import execute, insert, load
from benchmarks.workload import RADIUS_KM

from .orm import Sql

POINT = "ST_Point(%s, %s, 4326)::geography"
LOCATION = f"location geography GENERATED ALWAYS AS ({POINT % ('longitude', 'latitude')}) STORED"
# The counterparts of the library's set, lex, score, word, autocomplete and geo indexes.
STANDARD_INDEXES = {
    "by_country": "benchmarks_place (country)",
    "by_name": "benchmarks_place (name, id)",
    "by_population": "benchmarks_place (population, id) INCLUDE (country)",
    "by_name_word": "benchmarks_place USING gin (words)",
    "by_prefix": "benchmarks_prefix (text, population, place_id)",
    "by_location": "benchmarks_place USING gist (location)",
}
MORE_INDEXES = {
    "by_population_only": "benchmarks_place (population)",
    "by_country_population": "benchmarks_place (country, population, id)",
    "by_population_name": "benchmarks_place (population DESC, name, id)",
    "by_trigram": "benchmarks_place USING gin (name gin_trgm_ops)",
    "by_upper_trigram": "benchmarks_place USING gin (upper(name) gin_trgm_ops)",
}


def backend_cpu():
    connection.ensure_connection()  # A rebuild with workers closes it.
    return process_cpu(connection.connection.info.backend_pid)


def where(sql, *params):
    return RawSQL(sql, params, BooleanField())


def tsvector(text):
    quoted = (word.replace("'", "''") for word in indexed_words(text))
    return " ".join(f"'{word}':{position}" for position, word in enumerate(quoted, start=1))


def prefix_rows(places):
    entries = [
        (text, place.population, place.id) for place in places for text in prefixes(place.name)
    ]
    return [(pk, *entry) for pk, entry in enumerate(entries, start=1)]


def refill(table, columns, rows):
    """Load the rows again with more columns. An UPDATE would leave the table half empty."""
    execute(f"TRUNCATE {table}", *(f"ALTER TABLE {table} ADD {column}" for column in columns))
    insert(table, rows)


def add_place_columns(places):
    rows = ((*place, tsvector(place.name)) for place in places)
    refill("benchmarks_place", ["words tsvector", LOCATION], rows)
    load(Prefix, prefix_rows(places))


def create_indexes(indexes):
    execute(*(f"CREATE INDEX {name} ON {definition}" for name, definition in indexes.items()))


def column_indexes(table, columns):
    return {f"{table}_by_{column}": f"{table} ({column})" for column in columns}


def index_and_analyze(table, indexes):
    create_indexes(indexes)
    execute(f"VACUUM ANALYZE {table}")


class PostgreSQL(Sql):
    def load_places(self, rows):
        add_place_columns(rows)
        index_and_analyze("benchmarks_place, benchmarks_prefix", STANDARD_INDEXES | MORE_INDEXES)

    def load_networks(self, rows):
        index_and_analyze("benchmarks_network", {"by_start": "benchmarks_network (start)"})

    def load_definitions(self, rows):
        table = "benchmarks_definition"
        refill(table, ["words tsvector"], ((*row, tsvector(row.text)) for row in rows))
        index_and_analyze(table, {"by_word": f"{table} USING gin (words)"})

    def server_cpu(self):
        return backend_cpu() + children_cpu(self.servers.postgres.process.pid)

    def scans(self, query, args):
        """How PostgreSQL plans to read its tables for one call."""
        with CaptureQueriesContext(connection) as captured:
            getattr(self, query.name)(*args)
        with connection.cursor() as cursor:
            cursor.execute(f"EXPLAIN {captured[-1]['sql']}")
            plan = "\n".join(line for (line,) in cursor)
        found = re.findall(r"(Seq|Index|Index Only) Scan(?: Backward)? (?:using|on) (\w+)", plan)
        return " + ".join(f"{name} ({kind.lower()})" for kind, name in found)

    def with_word(self, word):
        return self.places.filter(where("words @@ %s::tsquery", word))

    def within(self, queryset, lat, lon):
        # `false` measures on the sphere, as <-> and the library do.
        inside = where(f"ST_DWithin(location, {POINT}, %s, false)", lon, lat, RADIUS_KM * 1000)
        return queryset.filter(inside)

    def nearest(self, lat, lon):
        return list(self.places.order_by(RawSQL(f"location <-> {POINT}", (lon, lat)))[:10])

    def nearby(self, lat, lon):
        distance = RawSQL(f"location <-> {POINT}", (lon, lat))
        return list(self.within(self.places, lat, lon).order_by(distance)[:20])

    def word_circle(self, word, lat, lon):
        return self.top(self.within(self.with_word(word), lat, lon))

    def ranked(self, words, operator=" & "):
        query = operator.join(words)
        matches = self.definitions.filter(where("words @@ %s::tsquery", query))
        return matches.order_by(RawSQL("ts_rank(words, %s::tsquery)", [query]).desc())

    def search(self, *words):
        return list(self.ranked(words)[:10])

    def any_and_count(self, *words):
        return self.search_and_count(*words, operator=" | ")

    def search_and_count(self, *words, operator=" & "):
        matches = self.ranked(words, operator)
        top = list(matches[:10])
        return top, len(top) if len(top) < 10 else matches.count()


class OneStatement(PostgreSQL):
    """Counting in a window saves a statement, but has to hold every match."""

    def search_and_count(self, *words, operator=" & "):
        top = list(self.ranked(words, operator).annotate(total=Window(Count("*")))[:10])
        return top, top[0].total if top else 0
