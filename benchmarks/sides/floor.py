"""The least that Redis can do: one command or small script per query, on a bare connection.

It has no QuerySet, no planner and no check that the index is fresh. Its scores are worked out
beforehand, BM25's included, and it holds only for this data.
"""

import json
from collections import Counter

from benchmarks.data import indexed_words, prefixes, rank, rank_bounds, words
from benchmarks.models import Definition, Network, Place
from benchmarks.workload import RADIUS_KM

from .keys import REDIS_METRES_PER_KM, OwnRedis

# Each script that finds rows leaves their keys in `ids`. KEYS[1] is the hash of rows.
FETCH = """
    if #ids == 0 then return '' end
    return table.concat(redis.call('HMGET', KEYS[1], unpack(ids)), ',')
"""
SCRIPTS = {
    "range": "local ids = redis.call('ZRANGE', KEYS[2], unpack(ARGV))" + FETCH,
    "names": """
        local ids = redis.call('ZRANGE', KEYS[2], ARGV[1], ARGV[2], 'BYLEX', 'LIMIT', 0, 10)
        for i, member in ipairs(ids) do ids[i] = tonumber(member:sub(-8)) end
    """
    + FETCH,
    "nearest": """
        local count, limit, radius, ids = tonumber(ARGV[3]), tonumber(ARGV[4]), 6250
        repeat
            radius = math.min(radius * 2, limit)
            ids = redis.call('GEOSEARCH', KEYS[2], 'FROMLONLAT', ARGV[1], ARGV[2],
                             'BYRADIUS', radius, 'm', 'ASC', 'COUNT', count)
        until #ids == count or radius == limit
    """
    + FETCH,
    "both_words": """
        local function idf(key)
            local found = redis.call('ZCARD', key)
            return math.log(1 + (redis.call('HLEN', KEYS[1]) - found + 0.5) / (found + 0.5))
        end
        local a, b = KEYS[2], KEYS[3]
        local all = redis.call('ZINTER', 2, a, b, 'WEIGHTS', -idf(a), -idf(b))
        local ids = {unpack(all, 1, math.min(#all, 10))}
    """
    + FETCH,
    "facets": """
        local counts = {}
        for _, country in ipairs(redis.call('SMEMBERS', KEYS[1])) do
            local count = redis.call('ZCOUNT', 'country:' .. country, ARGV[1], ARGV[2])
            if count > 0 then counts[country] = count end
        end
        return cjson.encode(counts)
    """,
}


class Floor(OwnRedis):
    def __init__(self, servers, cleanup):
        super().__init__(servers, cleanup)
        client = self.server.client(protocol=2, socket_timeout=None)
        self.scripts = {name: client.script_load(source) for name, source in SCRIPTS.items()}
        self.connection = client.connection_pool.make_connection()

    def load_places(self, rows):
        with self.writing() as write:
            for place in rows:
                score = rank(place.population, place.id)
                write("HSET", "Place", place.id, json.dumps(place))
                write("SADD", "countries", place.country)
                write("ZADD", "names", 0, f"{place.name}\0{place.id:08}")
                write("GEOADD", "locations", place.longitude, place.latitude, place.id)
                for key in ("population", f"country:{place.country}"):
                    write("ZADD", key, score, place.id)
                for text in prefixes(place.name):
                    write("ZADD", f"prefix:{text}", score, place.id)

    def load_networks(self, rows):
        with self.writing() as write:
            for network in rows:
                write("ZADD", "starts", network.start, json.dumps(network))

    def load_definitions(self, rows):
        average = sum(len(words(row.text)) for row in rows) / len(rows)
        with self.writing() as write:
            for row in rows:
                write("HSET", "Definition", row.id, json.dumps(row))
                damping = 1.2 * (0.25 + 0.75 * len(words(row.text)) / average)
                for word, count in Counter(indexed_words(row.text)).items():
                    write("ZADD", f"word:{word}", count * 2.2 / (count + damping), row.id)

    def call(self, *args):
        self.connection.send_command(*args, check_health=False)
        return self.connection.read_response()

    def rows(self, model, script, keys, *args):
        sha = self.scripts[script]
        return instances(
            model, self.call("EVALSHA", sha, 1 + len(keys), model.__name__, *keys, *args)
        )

    def get(self, pk):
        return instances(Place, self.call("HGET", "Place", pk))

    def prefix(self, text):
        start = f"[{text}".encode()
        return self.rows(Place, "names", ["names"], start, start + b"\xff")

    def range_top(self, low, high):
        low, high = rank_bounds(low, high)
        return self.rows(
            Place, "range", ["population"], high, low, "BYSCORE", "REV", "LIMIT", 0, 20
        )

    def country_top(self, country):
        return self.rows(Place, "range", [f"country:{country}"], 0, 19, "REV")

    def deep_page(self, offset):
        return self.rows(Place, "range", ["population"], offset, offset + 19, "REV")

    def count_range(self, low, high):
        return self.call("ZCOUNT", "population", *rank_bounds(low, high))

    def count_both(self, country, low, high):
        return self.call("ZCOUNT", f"country:{country}", *rank_bounds(low, high))

    def autocomplete(self, text):
        return self.rows(Place, "range", [f"prefix:{text}"], 0, 9, "REV")

    def facets(self):
        return self.countries("-inf", "+inf")

    def facets_range(self, low, high):
        return self.countries(*rank_bounds(low, high))

    def countries(self, *bounds):
        return json.loads(self.call("EVALSHA", self.scripts["facets"], 1, "countries", *bounds))

    def nearest(self, lat, lon):
        return self.rows(Place, "nearest", ["locations"], lon, lat, 10, 2e7)

    def nearby(self, lat, lon):
        radius = RADIUS_KM * REDIS_METRES_PER_KM
        return self.rows(Place, "nearest", ["locations"], lon, lat, 20, radius)

    def ip(self, address):
        before = self.call("ZRANGE", "starts", address, 0, "BYSCORE", "REV", "LIMIT", 0, 1)
        return [row for row in instances(Network, b"".join(before)) if row.end >= address]

    def search(self, *words):
        keys = [f"word:{word}" for word in words]
        if len(keys) == 1:
            return self.rows(Definition, "range", keys, 0, 9, "REV")
        return self.rows(Definition, "both_words", keys)


def instances(model, records):
    # from_db reads the field names only when some values are missing.
    return [model.from_db("default", (), row) for row in json.loads(f"[{records.decode()}]")]
