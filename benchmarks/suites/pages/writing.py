"""A whole page while its table changes."""

import gc
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from django.db import connection
from django.db.models import F, Sum

from benchmarks.child import Child
from benchmarks.listings import WHOLE_PAGE, size
from benchmarks.measure import CALLS_PER_TURN, Result, check, race
from benchmarks.models import ListedPlace
from benchmarks.sides import Side

from .comparison import compare, without_duckdb

WRITES_A_SECOND = 200


def before_each(servers, sides, data, options):
    rng, results = random.Random(options.seed), {"postgresql": Result(), "library": Result()}
    gc.freeze()
    for number in range(-CALLS_PER_TURN, options.rounds * CALLS_PER_TURN):
        place = rng.choice(data.listed_places)
        low, high = size(place, rng)
        # The place leaves the range that is asked for, so a stale answer is a wrong one.
        ListedPlace(*place._replace(population=high + 1)).save()
        calls, answers = {number: (place.continent, (low, high))}, {}
        for name in rng.sample(list(results), len(results)):
            result = results[name] if number >= 0 else Result()
            answers[name] = result.add(sides[name].take_turn(WHOLE_PAGE.name, calls))
        check(WHOLE_PAGE, calls, answers, results)
    note = "Each save() changes the answer, and is not timed. Both sides then ask, in either order."
    return compare("A write before every query", {WHOLE_PAGE: results}, note)


class Writer(Side):
    """Writes in a thread, so that its process can be told to stop."""

    def start(self, keys):
        self.stopping, self.written, self.started = threading.Event(), 0, time.perf_counter()
        pool = self.cleanup.enter_context(ThreadPoolExecutor(1))
        self.cleanup.callback(self.stopping.set)
        self.writing = pool.submit(self.write, keys)

    def write(self, keys):
        rng = random.Random(0)
        while not self.stopping.wait(
            self.started + self.written / WRITES_A_SECOND - time.perf_counter()
        ):
            place = ListedPlace.objects.filter(pk=rng.choice(keys))
            place.update(population=F("population").bitxor(1))
            self.written += 1
        connection.close()

    def stop(self):
        """Return the writes a second that were made."""
        self.stopping.set()
        self.writing.result()
        return self.written / (time.perf_counter() - self.started)


def stream(servers, sides, data, options):
    with ExitStack() as cleanup:
        writer = Child(Writer, servers, cleanup)
        writer.call(Writer.start, [place.id for place in data.listed_places])
        results = race(WHOLE_PAGE, without_duckdb(sides), data, options)
        rate = writer.call(Writer.stop)
    note = (
        f"The writer aims at {WRITES_A_SECOND} a second, and Redis's CPU time includes its work. "
        "Each write flips the last bit of a population, which changes a column that the page "
        "reads but not the answer."
    )
    title = f"{rate:.0f} writes a second from another process"
    table = compare(title, {WHOLE_PAGE: results}, note)
    if totals(ListedPlace.redis_objects) != totals(ListedPlace.objects):
        table.problems.append("stream: the library missed some of the writes")
    return table


def totals(manager):
    """Unlike the page, these sums show whether the writes arrived."""
    continents = ListedPlace.objects.values_list("continent", flat=True).distinct()
    return {
        name: manager.filter(continent=name).aggregate(Sum("population")) for name in continents
    }
