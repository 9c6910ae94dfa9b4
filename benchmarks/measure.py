"""Timing several sides in turns, so that a busy moment on the machine costs all of them alike."""

import gc
import os
import random
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from . import traffic

CALLS_PER_TURN = 20


@dataclass
class Result:
    seconds: dict = field(default_factory=dict)  # by the number of the call
    received: dict = field(default_factory=dict)  # bytes from Redis, where they are counted
    server_cpu: float = 0.0
    client_cpu: float = 0.0
    wrong: list = field(default_factory=list)  # arguments for which the answer disagreed

    @property
    def median(self):
        return statistics.median(self.seconds.values()) * 1e6

    @property
    def p95(self):
        return sorted(self.seconds.values())[len(self.seconds) * 95 // 100] * 1e6

    def add(self, turn):
        """Count a turn's times in, and return its answers."""
        answers, result = turn
        self.seconds |= result.seconds
        self.received |= result.received
        self.server_cpu += result.server_cpu
        self.client_cpu += result.client_cpu
        return answers

    def over(self, other):
        """This median divided by the other's, on the calls that both made."""
        calls = self.seconds.keys() & other.seconds.keys()
        mine, theirs = (statistics.median(r.seconds[n] for n in calls) for r in (self, other))
        return mine / theirs


def race(query, sides, data, options, compare=True):
    """Return a Result for each side that has the query. Answers are held against the first's."""
    rng = random.Random(f"{options.seed} {query.title}")
    results = {name: Result() for name, side in sides.items() if side.does(query.name)}
    gc.freeze()  # Otherwise some calls pay for a collector's walk over the data sets.
    for turn in range(-1, options.rounds):
        calls = {(turn, n): query.draw(data, rng) for n in range(CALLS_PER_TURN)}
        # The first round only warms up connections and caches.
        kept = results if turn >= 0 else {name: Result() for name in results}
        order = rng.sample(list(results), len(results))
        answers = {name: kept[name].add(sides[name].take_turn(query.name, calls)) for name in order}
        if compare:
            check(query, calls, answers, results)
    return results


def take_turn(side, name, calls):
    """Make the calls, and return their answers and the Result of this turn alone."""
    method, answers, result = getattr(side, name), {}, Result()
    cpu, deadline = side.server_cpu(), time.perf_counter() + side.turn_limit
    own_cpu = time.thread_time()
    for number, args in calls.items():
        side.before_call()
        received, start = traffic.received, time.perf_counter()
        answers[number] = method(*args)
        end = time.perf_counter()
        result.seconds[number] = end - start
        result.received[number] = traffic.received - received
        if end > deadline:
            break
    result.client_cpu += time.thread_time() - own_cpu
    result.server_cpu += side.server_cpu() - cpu
    return answers, result


def call_once(side, name):
    """Return the answer to a query without arguments, its seconds and its bytes from Redis."""
    traffic.start_counting()
    answers, result = take_turn(side, name, {0: ()})
    return answers[0], result.seconds[0], result.received[0]


def check(query, calls, answers, results):
    expected = answers[next(iter(results))] if results else {}
    for name, given in answers.items():
        results[name].wrong += [
            calls[n]
            for n in given.keys() & expected.keys()
            if not query.agree(calls[n], expected[n], given[n])
        ]


def quickest_sql(results, statistic="median"):
    """Where a query can be put to PostgreSQL in several ways, the best of them is the baseline."""
    ways = [result for name, result in results.items() if name.startswith("postgresql")]
    return min(ways, key=lambda result: getattr(result, statistic))


def problems(query, results):
    return [
        f"{query.name}: {name} disagrees with {next(iter(results))} on {result.wrong[:5]}"
        for name, result in results.items()
        if result.wrong
    ]


def timed(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def process_cpu(pid):
    """Seconds that a process's main thread has run, in user and kernel mode."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def resident_bytes():
    """This process's memory now, and at its highest."""
    lines = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return [int(lines[name].split()[0]) * 1024 for name in ("VmRSS", "VmHWM")]


def start_watching():
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak that the imports reached.
    return resident_bytes()[0]


def children_cpu(pid):
    """Seconds used by a process's finished children, such as PostgreSQL's parallel workers."""
    user, kernel = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    return (int(user) + int(kernel)) / os.sysconf("SC_CLK_TCK")
