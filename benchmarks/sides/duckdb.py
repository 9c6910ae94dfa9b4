"""A column store in the process: the limit for list pages, with no round trip and no QuerySet."""

import csv
import tempfile
from collections import Counter

import duckdb

from benchmarks.data import ListedRow, words
from benchmarks.listings import FACETS, PAGE

from . import Side

CONTINENT, COUNTRY = "continent = ?::continent", "country = ?::country"
SIZE, BAND = "population BETWEEN ? AND ?", "latitude BETWEEN ? AND ?"
WORD = "timezone IN (SELECT timezone FROM zone_words WHERE word = ?)"
# The haversine of the angle, which grows with the distance.
DISTANCE = """
    pow(sin(radians(latitude - $2) / 2), 2)
    + cos(radians(latitude)) * cos(radians($2)) * pow(sin(radians(longitude - $3) / 2), 2)
"""


class DuckDB(Side):
    def __init__(self, servers, cleanup):
        super().__init__(servers, cleanup)
        self.execute = cleanup.enter_context(duckdb.connect()).execute

    def load(self, places):
        # An ENUM is a dictionary code, which is the quickest to compare and to group by.
        values = {name: sorted({getattr(place, name) for place in places}) for name in FACETS}
        for name in FACETS:
            listed = ", ".join(f"'{value}'" for value in values[name])
            self.execute(f"CREATE TYPE {name} AS ENUM ({listed})")
        self.execute(
            "CREATE TABLE places (id BIGINT, name TEXT, country country, population INT, "
            "latitude DOUBLE, longitude DOUBLE, timezone timezone, continent continent)"
        )
        self.execute("CREATE TABLE zone_words (word TEXT, timezone timezone)")
        self.copy("places", places)
        self.copy("zone_words", [(w, zone) for zone in values["timezone"] for w in words(zone)])

    def copy(self, table, rows):
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
            file.flush()
            self.execute(f"COPY {table} FROM '{file.name}' (AUTO_DETECT false, HEADER false)")

    def select(self, columns, rest, *params):
        return self.execute(f"SELECT {columns} FROM places WHERE {rest}", params).fetchall()

    def count(self, condition, *params):
        return self.select("count(*)", condition, *params)[0][0]

    def rows(self, rest, *params):
        return [ListedRow(*row) for row in self.select("*", rest, *params)]

    def countries(self, condition, *params):
        return {
            "country": dict(self.select("country, count(*)", f"{condition} GROUP BY 1", *params))
        }

    def count_sets(self, continent, country):
        return self.count(f"{CONTINENT} AND {COUNTRY}", continent, country)

    def count_set_range(self, continent, size):
        return self.count(f"{CONTINENT} AND {SIZE}", continent, *size)

    def count_ranges(self, size, band):
        return self.count(f"{SIZE} AND {BAND}", *size, *band)

    def count_not(self, continent, country):
        return self.count(f"{CONTINENT} AND NOT {COUNTRY}", continent, country)

    def count_or(self, country, size):
        return self.count(f"{COUNTRY} OR {SIZE}", country, *size)

    def count_word_set(self, word, country):
        return self.count(f"{WORD} AND {COUNTRY}", word, country)

    def facets_set(self, continent):
        return self.countries(CONTINENT, continent)

    def facets_word(self, word):
        return self.countries(WORD, word)

    def sum_set(self, country):
        return self.select("sum(population)", COUNTRY, country)[0][0]

    def page_three(self, continent, size, band):
        order = f"ORDER BY population DESC, id DESC LIMIT {PAGE}"
        return self.rows(f"{CONTINENT} AND {SIZE} AND {BAND} {order}", continent, *size, *band)

    def page_fifty(self, continent, size):
        return self.by_name(continent, size, 49 * PAGE)

    def by_name(self, continent, size, offset):
        order = f"ORDER BY name, id LIMIT {PAGE} OFFSET {offset}"
        return self.rows(f"{CONTINENT} AND {SIZE} {order}", continent, *size)

    def nearest_abroad(self, lat, lon, country):
        return self.rows(f"country = $1::country ORDER BY {DISTANCE} LIMIT 10", country, lat, lon)

    def whole_page(self, continent, size):
        # These three have few combinations, so one pass and a sum in Python is the quickest.
        columns, facets = ", ".join(FACETS), {name: Counter() for name in FACETS}
        grouped = f"{CONTINENT} AND {SIZE} GROUP BY ALL"
        for *values, count in self.select(f"{columns}, count(*)", grouped, continent, *size):
            for name, value in zip(FACETS, values, strict=True):
                facets[name][value] += count
        return self.by_name(continent, size, 0), facets["continent"].total(), facets
