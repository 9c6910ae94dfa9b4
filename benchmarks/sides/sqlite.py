"""The ORM on SQLite, in the same process, with B-tree, FTS5 and R*Tree indexes."""

import math

from django.db import connections
from django.db.models.expressions import RawSQL

from benchmarks.data import EARTH_RADIUS, indexed_words
from benchmarks.models import Definition, Network, Place, Prefix, TenantPlace, UnstoredPlace
from benchmarks.tables import execute, insert
from benchmarks.workload import RADIUS_KM

from .orm import Sql
from .postgresql import prefix_rows, where

# The haversine of the angle to a point, which grows with the distance.
HAVERSINE = (
    "power(sin(radians(latitude - %s) / 2), 2)"
    " + cos(radians(latitude)) * %s * power(sin(radians(longitude - %s) / 2), 2)"
)
IN_BOX = "SELECT id FROM boxes WHERE north >= %s AND south <= %s AND east >= %s AND west <= %s"


def load(model, rows, *indexes):
    table = model._meta.db_table
    with connections["sqlite"].schema_editor() as editor:
        editor.create_model(model)
    insert(table, rows, "sqlite")
    for number, columns in enumerate(indexes):
        execute(f"CREATE INDEX {table}_{number} ON {table} ({columns})", using="sqlite")
    execute(f"ANALYZE {table}", using="sqlite")


def load_words(name, texts):
    tokenizer = "\"ascii tokenchars '''+#._'\""
    execute(f"CREATE VIRTUAL TABLE {name} USING fts5(text, tokenize={tokenizer})", using="sqlite")
    insert(
        f"{name} (rowid, text)",
        [(pk, " ".join(indexed_words(text))) for pk, text in texts],
        "sqlite",
    )
    execute(f"INSERT INTO {name} ({name}) VALUES ('optimize')", using="sqlite")


def bounding_box(lat, lon, angle):
    height = math.degrees(angle)
    reach = math.sin(angle) / math.cos(math.radians(lat)) if abs(lat) + height < 90 else 1
    width = math.degrees(math.asin(reach))
    west, east = (lon - width, lon + width) if reach < 1 and abs(lon) + width < 180 else (-180, 180)
    return lat - height, lat + height, west, east


class SQLite(Sql):
    turn_limit = 0.05
    places = Place.objects.db_manager("sqlite")
    tenant_places = TenantPlace.objects.db_manager("sqlite")
    unstored_places = UnstoredPlace.objects.db_manager("sqlite")
    networks = Network.objects.db_manager("sqlite")
    definitions = Definition.objects.db_manager("sqlite")

    def load_places(self, rows):
        indexes = ["country, population", "population, id, country", "population DESC, name"]
        load(Place, rows, "name", *indexes)
        load(Prefix, prefix_rows(rows), "text, population, place_id")
        load_words("name_words", [(place.id, place.name) for place in rows])
        execute(
            "CREATE VIRTUAL TABLE trigrams USING fts5(name, tokenize=trigram)",
            "INSERT INTO trigrams (rowid, name) SELECT id, name FROM benchmarks_place",
            "CREATE VIRTUAL TABLE boxes USING rtree(id, south, north, west, east)",
            "INSERT INTO boxes SELECT id, latitude, latitude, longitude, longitude"
            " FROM benchmarks_place",
            using="sqlite",
        )

    def load_networks(self, rows):
        load(Network, rows, "start")

    def load_definitions(self, rows):
        load(Definition, rows)
        load_words("text_words", [(row.id, row.text) for row in rows])

    def prefix(self, text):
        # SQLite's startswith ignores case, and so cannot use the index.
        matches = self.places.filter(name__range=(text, text + "\U0010ffff"))
        return list(matches.order_by(*self.by_name)[:10])

    def like(self, pattern):
        keys = RawSQL("SELECT rowid FROM trigrams WHERE name LIKE %s", [pattern])
        return self.places.filter(pk__in=keys)

    def icontains(self, text):
        return self.top(self.like(f"%{text}%"), 10)

    def endswith(self, text):
        return self.top(self.like(f"%{text}").filter(where("name GLOB %s", f"*{text}")), 10)

    def with_word(self, word):
        keys = RawSQL("SELECT rowid FROM name_words(%s)", [f'"{word}"'])
        return self.places.filter(pk__in=keys)

    def within(self, queryset, lat, lon, km):
        """Nearest first."""
        angle, centre = km * 1000 / EARTH_RADIUS, (lat, math.cos(math.radians(lat)), lon)
        inside = where(f"{HAVERSINE} <= %s", *centre, math.sin(angle / 2) ** 2)
        matches = queryset.filter(inside, pk__in=RawSQL(IN_BOX, bounding_box(lat, lon, angle)))
        return matches.order_by(RawSQL(HAVERSINE, centre))

    def nearest(self, lat, lon):
        km = RADIUS_KM
        while len(found := list(self.within(self.places, lat, lon, km)[:10])) < 10:
            km *= 3
        return found

    def nearby(self, lat, lon):
        return list(self.within(self.places, lat, lon, RADIUS_KM)[:20])

    def word_circle(self, word, lat, lon):
        return self.top(self.within(self.with_word(word), lat, lon, RADIUS_KM))

    def search(self, *words):
        sql = (
            "SELECT benchmarks_definition.* FROM benchmarks_definition JOIN"
            " (SELECT rowid AS hit, bm25(text_words) AS score FROM text_words(%s)"
            " ORDER BY score LIMIT 10) ON id = hit ORDER BY score"
        )
        return list(self.definitions.raw(sql, [" ".join(f'"{word}"' for word in words)]))
