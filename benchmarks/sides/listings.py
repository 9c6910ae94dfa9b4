"""List pages through the ORM and through the library, on one table with each column indexed."""

from django.db.models import Count, Q, Sum
from django.db.models.expressions import RawSQL

from benchmarks import tables
from benchmarks.listings import FACETS, PAGE
from benchmarks.measure import process_cpu
from benchmarks.models import ListedPlace
from django_redis_indexer import Point

from . import Side, postgresql
from .postgresql import POINT, tsvector, where

TABLE = ListedPlace._meta.db_table
WORD_AND_POINT_INDEXES = {
    "listed_by_word": f"{TABLE} USING gin (words)",
    "listed_by_location": f"{TABLE} USING gist (location)",
}


def load(places, more_indexes):
    tables.load(ListedPlace, [])
    rows = ((*place, tsvector(place.timezone)) for place in places)
    postgresql.refill(TABLE, ["words tsvector", postgresql.LOCATION], rows)
    columns = [field.column for field in ListedPlace._meta.fields if not field.primary_key]
    postgresql.index_and_analyze(TABLE, postgresql.column_indexes(TABLE, columns) | more_indexes)


class Listings(Side):
    def sized(self, continent, size):
        return self.places.filter(continent=continent, population__range=size)

    def count_sets(self, continent, country):
        return self.places.filter(continent=continent, country=country).count()

    def count_set_range(self, continent, size):
        return self.sized(continent, size).count()

    def count_ranges(self, size, band):
        return self.places.filter(population__range=size, latitude__range=band).count()

    def count_not(self, continent, country):
        return self.places.filter(continent=continent).exclude(country=country).count()

    def count_or(self, country, size):
        return self.places.filter(Q(country=country) | Q(population__range=size)).count()

    def count_word_set(self, word, country):
        return self.with_word(word).filter(country=country).count()

    def facets_set(self, continent):
        return self.facets(self.places.filter(continent=continent), "country")

    def facets_word(self, word):
        return self.facets(self.with_word(word), "country")

    def sum_set(self, country):
        return self.places.filter(country=country).aggregate(total=Sum("population"))["total"]

    def page_three(self, continent, size, band):
        matches = self.sized(continent, size).filter(latitude__range=band)
        return list(matches.order_by("-population", "-id")[:PAGE])

    def page_fifty(self, continent, size):
        return list(self.sized(continent, size).order_by("name", "id")[49 * PAGE : 50 * PAGE])

    def whole_page(self, continent, size):
        matches = self.sized(continent, size)
        rows = list(matches.order_by("name", "id")[:PAGE])
        return rows, matches.count(), self.facets(matches, *FACETS)


class SqlListings(Listings):
    places = ListedPlace.objects

    def with_word(self, word):
        return self.places.filter(where("words @@ %s::tsquery", f"'{word}'"))

    def facets(self, matches, *fields):
        return {name: dict(matches.values_list(name).annotate(count=Count("*"))) for name in fields}

    def nearest_abroad(self, lat, lon, country):
        distance = RawSQL(f"location <-> {POINT}", (lon, lat))
        return list(self.places.filter(country=country).order_by(distance)[:10])


class SqlSorting(Side):
    """The planner walks the GiST index however far the country is, when sorting may be quicker."""

    def nearest_abroad(self, lat, lon, country):
        distance = RawSQL(f"(location <-> {POINT}) + 0", (lon, lat))
        return list(ListedPlace.objects.filter(country=country).order_by(distance)[:10])


class LibraryListings(Listings):
    places = ListedPlace.redis_objects

    def server_cpu(self):
        return process_cpu(self.servers.redis.process.pid)

    def with_word(self, word):
        return self.places.filter(timezone__contains_word=word)

    def facets(self, matches, *fields):
        return matches.facets(*fields)

    def nearest_abroad(self, lat, lon, country):
        matches = self.places.filter(country=country)
        return list(matches.nearest("location", Point(lat=lat, lon=lon))[:10])
