"""rom, with its own model instances out and its per-thread cache of them off.

Its keys are written in bulk, as its save() lays them out, because saving every row takes minutes.
It has no facets and no ranked search.
"""

import rom

from benchmarks.data import indexed_words, rank, rank_bounds, words
from benchmarks.workload import RADIUS_KM

from .keys import REDIS_METRES_PER_KM, OwnRedis


def order_scores(column, row):
    """A sorted set of all places and one for each country, largest population first."""
    return {"": row[column], row["country"]: row[column]}


class Place(rom.Model):
    name = rom.Text(index=True, keygen=words, prefix=True)
    country = rom.Text()
    population = rom.Integer()
    latitude = rom.Float()
    longitude = rom.Float()
    timezone = rom.Text()
    # get_by(), much the fastest way to a range, can only ascend.
    order = rom.Integer(index=True, keygen2=order_scores)
    # Whole names: rom sorts text by its first seven bytes only.
    title = rom.IndexOnly(keygen2=lambda _, row: [row["name"]], prefix=True, suffix=True)
    geo_index = [rom.GeoIndex("location", lambda row: {"lon": row.longitude, "lat": row.latitude})]


class Network(rom.Model):
    start = rom.Integer()
    end = rom.Integer(index=True)
    country = rom.Text()


def pairs(row, **more):
    return [item for pair in (row._asdict() | more).items() for item in pair]


def order_range(low, high):
    low, high = rank_bounds(low, high)
    return -high, -low


class Rom(OwnRedis):
    turn_limit = 0.05
    search_one = search_two = search_common = None

    def __init__(self, servers, cleanup):
        super().__init__(servers, cleanup)
        rom.util.set_connection_settings(host="127.0.0.1", port=self.server.port, protocol=2)
        rom.util.use_null_session()

    def load_places(self, rows):
        with self.writing() as write:
            for place in rows:
                order = -rank(place.population, place.id)
                write("HSET", f"Place:{place.id}", *pairs(place, order=order))
                write("ZADD", "Place:order:idx", order, place.id)
                write("ZADD", f"Place:order:{place.country}:idx", order, place.id)
                write("GEOADD", "Place:location:geo", place.longitude, place.latitude, place.id)
                affixes = [("title:pre", place.name), ("title:suf", place.name[::-1])]
                for word in indexed_words(place.name):
                    write("SADD", f"Place:name:{word}:idx", place.id)
                    affixes.append(("name:pre", word))
                for key, text in affixes:
                    write(
                        "ZADD", f"Place:{key}", rom.util._prefix_score(text), f"{text}\0{place.id}"
                    )

    def load_networks(self, rows):
        with self.writing() as write:
            for network in rows:
                write("HSET", f"Network:{network.id}", *pairs(network))
                write("ZADD", "Network:end:idx", network.end, network.id)

    def load_definitions(self, rows):
        pass

    def top(self, query, count):
        return query.order_by("order").limit(0, count).all()

    def get(self, pk):
        return [Place.get(pk)]

    def range_top(self, low, high):
        return Place.get_by(order=order_range(low, high), _limit=(0, 20))

    def country_top(self, country):
        return Place.query.filter(**{f"order:{country}": (None, None)}).limit(0, 20).all()

    def deep_page(self, offset):
        return Place.get_by(order=(None, None), _limit=(offset, 20))

    def count_range(self, low, high):
        return Place.query.filter(order=order_range(low, high)).count()

    def count_both(self, country, low, high):
        return Place.query.filter(**{f"order:{country}": order_range(low, high)}).count()

    def prefix(self, text):
        return sorted(Place.query.startswith(title=text), key=lambda row: (row.name, row.id))[:10]

    def autocomplete(self, text):
        return self.top(Place.query.startswith(name=text), 10)

    def nearest(self, lat, lon):
        km = RADIUS_KM
        while len(found := Place.query.near("location", lon, lat, km, "km", 10).all()) < 10:
            km *= 3
        return found

    def nearby(self, lat, lon):
        radius = RADIUS_KM * REDIS_METRES_PER_KM
        return Place.query.near("location", lon, lat, radius, "m", 20).all()

    def ip(self, address):
        after = Network.get_by(end=(address, None), _limit=(0, 1))
        return [network for network in after if network.start <= address]

    def endswith(self, text):
        return self.top(Place.query.endswith(title=text), 10)

    def rare_word(self, word, low, high):
        return (
            Place.query.filter(name=word, order=order_range(low, high))
            .order_by("order")
            .limit(0, 20)
            .all()
        )

    def word_circle(self, word, lat, lon):
        radius = RADIUS_KM * REDIS_METRES_PER_KM
        return self.top(Place.query.filter(name=word).near("location", lon, lat, radius, "m"), 20)

    def ties(self, offset):
        return Place.get_by(order=order_range(0, 0), _limit=(offset, 20))
