"""The library beside itself: more partitions, more servers, and ten times the rows."""

from collections import Counter
from contextlib import ExitStack, contextmanager

from django.conf import settings
from django.test import override_settings

from benchmarks import tables
from benchmarks.data import ten_times
from benchmarks.measure import problems, race
from benchmarks.models import LargePlace, PartitionedPlace, StandardPlace
from benchmarks.report import Table
from benchmarks.sides.library import Library
from benchmarks.workload import QUERIES
from tests.support.servers import DelayProxy, RedisServer

from .build import used_memory

DELAY = 0.002
# What the six standard indexes answer without `per=`, whose work should not grow with the table.
NAMES = ("get", "prefix", "range_top", "deep_page", "count_range", "autocomplete", "facets")
PAGES = [query for query in QUERIES if query.name in (*NAMES, "nearest", "nearby")]


def run(servers, data, options):
    parts = options.suites["scale"]
    for model in (StandardPlace, PartitionedPlace):
        tables.load(model, data.places)
    if "partitions" in parts:
        yield partitions(servers, data, options)
    if "delayed" in parts:
        yield from delayed(servers, data, options)
    if "tenfold" in parts:
        yield from tenfold(servers, data, options)


def duel(title, servers, models, data, options, compare=True):
    sides = {name: Library(servers, None, model) for name, model in models.items()}
    rows, wrong = [], []
    for query in PAGES:
        results = race(query, sides, data, options, compare)
        first, second = results.values()
        rows.append([query.title, first.median, second.median, second.over(first)])
        wrong += problems(query, results)
    return Table(f"{title}: median µs", ["Query", *models, "Ratio"], rows, problems=wrong)


def partitions(servers, data, options):
    models = {"1 partition": StandardPlace, "6 partitions": PartitionedPlace}
    with tables.indexed(StandardPlace), tables.indexed(PartitionedPlace):
        return duel("Partitions on one server", servers, models, data, options)


def delayed(servers, data, options):
    setups = {
        "3 servers, no delay": (PartitionedPlace, 3, 0),
        "3 servers, delayed": (PartitionedPlace, 3, DELAY),
        "1 server, no delay": (StandardPlace, 1, 0),
        "1 server, delayed": (StandardPlace, 1, DELAY),
    }
    medians, statuses = {}, {}
    for name, (model, count, delay) in setups.items():
        with behind_proxies(count, delay), tables.indexed(model):
            side = {name: Library(servers, None, model)}
            medians[name] = [race(query, side, data, options)[name].median for query in PAGES]
            statuses[count] = tables.status(model)
    rows = [
        [query.title, *times, (times[1] - times[0]) / (times[3] - times[2])]
        for query, *times in zip(PAGES, *medians.values(), strict=True)
    ]
    note = (
        "Three servers hold six partitions, and every server is behind a proxy. The last column is "
        "what the delay adds with three servers over what it adds with one."
    )
    title = f"A delay of {DELAY * 1000:g} ms before each server: median µs"
    yield Table(title, ["Query", *setups, "Delays paid"], rows, note)
    yield balance(statuses[3])


@contextmanager
def behind_proxies(count, delay):
    with ExitStack() as stack:
        ports = [stack.enter_context(RedisServer()).port for _ in range(count)]
        proxies = [stack.enter_context(DelayProxy(port, delay)) for port in ports]
        urls = [f"redis://127.0.0.1:{proxy.port}/0" for proxy in proxies]
        with override_settings(REDIS_INDEXER=settings.REDIS_INDEXER | {"URL": urls}):
            yield


def balance(status):
    counts = Counter()
    for partition in status["partitions"]:
        counts[partition["server"]] += partition["rows"]
    rows = [[n, count, count / min(counts.values())] for n, count in enumerate(counts.values(), 1)]
    return Table("Rows on each of three servers", ["Server", "Rows", "Over the fewest"], rows)


def tenfold(servers, data, options):
    tables.load(LargePlace, ten_times(data.places))
    models = {f"{m.objects.count():,} rows": m for m in (StandardPlace, LargePlace)}
    client, rows = servers.redis.client(), []
    client.config_set("slowlog-log-slower-than", 1000)
    client.config_set("slowlog-max-len", 10**6)
    client.slowlog_reset()
    with ExitStack() as built:
        for name, model in models.items():
            before = used_memory(servers.redis)
            built.enter_context(tables.indexed(model))
            slow = slow_calls(client)  # First, because the log takes memory too.
            size = (used_memory(servers.redis) - before) / model.objects.count()
            rows.append([f"rebuild of {name}", size, *slow])
        yield duel("Ten times the places", servers, models, data, options, compare=False)
        rows.append(["the queries above", None, *slow_calls(client)])
    columns = ["During", "Bytes a row", "Calls over 20 ms", "Slowest, ms", "Its command"]
    note = "The log holds calls over 1 ms, by the clock: a busy machine lengthens them."
    yield Table("Memory and Redis's slow log", columns, rows, note)


def slow_calls(client):
    calls = [
        (e["duration"] / 1000, e["command"].split()[0].decode()) for e in client.slowlog_get(-1)
    ]
    client.slowlog_reset()
    calls = [call for call in calls if call[1] != "SLOWLOG"]  # Which this benchmark itself sent.
    return [sum(ms > 20 for ms, _ in calls), *max(calls, default=(None, None))]
