"""walrus, with its own model instances out.

Its keys are written in bulk, as its save() lays them out, because saving every row takes minutes.
Its models have no prefixes, geo queries or facets, and its Autocomplete cannot rank by a field.
"""

from collections import Counter

import walrus
from walrus.query import Executor

from benchmarks.data import indexed_words, rank, words

from .keys import OwnRedis


class Place(walrus.Model):
    id = walrus.IntegerField(primary_key=True)
    name = walrus.TextField()
    country = walrus.TextField(index=True)
    population = walrus.IntegerField(index=True)
    latitude = walrus.FloatField()
    longitude = walrus.FloatField()
    timezone = walrus.TextField()
    rank = walrus.IntegerField()  # walrus sorts by one field.


class Network(walrus.Model):
    id = walrus.IntegerField(primary_key=True)
    start = walrus.IntegerField()
    end = walrus.IntegerField(index=True)
    country = walrus.TextField()


class Definition(walrus.Model):
    id = walrus.IntegerField(primary_key=True)
    word = walrus.TextField()
    text = walrus.TextField(fts=True, stemmer=False, stopwords_file="/dev/null")


def store(write, model, row, **more):
    key = f"{model}:id.{row.id}"
    write("HSET", key, *(item for pair in (row._asdict() | more).items() for item in pair))
    return key


class Walrus(OwnRedis):
    turn_limit = 0.05

    def __init__(self, servers, cleanup):
        super().__init__(servers, cleanup)
        self.database = walrus.Database(host="127.0.0.1", port=self.server.port, protocol=2)
        for model in (Place, Network, Definition):
            model.__database__ = self.database

    def load_places(self, rows):
        with self.writing() as write:
            for place in rows:
                key = store(write, "place", place, rank=rank(place.population, place.id))
                write("SADD", "place:all", key)
                write("SADD", f"place:country.absolute.{place.country}", key)
                write("ZADD", "place:population.continuous", place.population, key)

    def load_networks(self, rows):
        with self.writing() as write:
            for network in rows:
                write(
                    "ZADD", "network:end.continuous", network.end, store(write, "network", network)
                )

    def load_definitions(self, rows):
        with self.writing() as write:
            for row in rows:
                key, length = store(write, "definition", row), len(words(row.text))
                for word, count in Counter(indexed_words(row.text)).items():
                    write("ZADD", f"definition:text.fts.{word}", -count / (length + 1), key)

    # query() has no limit or count, so these use what it is built from.

    def top(self, expression, offset=0):
        key = Executor(self.database).execute(expression).key if expression else "place:all"
        keys = self.database.sort(key, start=offset, num=20, by="*->rank", desc=True)
        return [Place.load(key, convert_key=False) for key in keys]

    def count(self, expression):
        return len(Executor(self.database).execute(expression))

    def get(self, pk):
        return [Place.load(pk)]

    def range_top(self, low, high):
        return self.top(Place.population.between(low, high))

    def country_top(self, country):
        return self.top(Place.country == country)

    def deep_page(self, offset):
        return self.top(None, offset)

    def count_range(self, low, high):
        return self.count(Place.population.between(low, high))

    def count_both(self, country, low, high):
        return self.count((Place.country == country) & Place.population.between(low, high))

    def negation(self, country, low, high):
        return self.top((Place.country != country) & Place.population.between(low, high))

    def ip(self, address):
        ends = self.database.ZSet("network:end.continuous")
        keys = ends.range_by_score(address, "+inf", start=0, num=1)
        after = [Network.load(key, convert_key=False) for key in keys]
        return [network for network in after if network.start <= address]

    def search(self, *words):
        matches = Executor(self.database).execute(Definition.text.match(" ".join(words)))
        return [Definition.load(key, convert_key=False) for key in matches.range(0, 9)]
