"""Each side loads the data its own way and answers the workload's queries as well as it can."""

import math
import random

from benchmarks import measure

# Answers are compared with those of the first side in a run. SQL comes before the library because
# it adds columns to the tables that both read.
SIDES = {
    "postgresql": "benchmarks.sides.postgresql.PostgreSQL",
    "library": "benchmarks.sides.library.Library",
    "floor": "benchmarks.sides.floor.Floor",
    "sqlite": "benchmarks.sides.sqlite.SQLite",
    "rom": "benchmarks.sides.rom.Rom",
    "walrus": "benchmarks.sides.walrus.Walrus",
}


class Side:
    """A subclass has `load_<table>(rows)` for each table, and a method for each query it can do."""

    # Seconds after which a turn ends early, for sides whose slowest queries would fill the run.
    turn_limit = math.inf
    write = None

    def __init__(self, servers, cleanup):
        self.servers = servers
        self.cleanup = cleanup

    def server_cpu(self):
        return 0.0

    def write_before_each(self, write):
        """Have `write(rng)` precede each call, untimed. None ends that."""
        # Sides that share a table must not repeat each other's writes, which would change nothing.
        self.write, self.write_rng = write, random.Random(type(self).__name__)

    def before_call(self):
        if self.write:
            self.write(self.write_rng)

    def does(self, name):
        return bool(getattr(self, name, None))

    def take_turn(self, name, calls):
        return measure.take_turn(self, name, calls)

    def search_one(self, word):
        return self.search(word)

    def search_two(self, *words):
        return self.search(*words)

    def search_common(self, word):
        return self.search(word)
