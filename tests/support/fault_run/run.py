"""Direct one run: start the actors, inflict the faults, and watch the database meanwhile."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress

from django.conf import settings
from django.db import connection, connections
from django.db.models import Q

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.db import journal
from django_redis_indexer.maintenance.status import status
from django_redis_indexer.maintenance.verify import verify
from django_redis_indexer.storage.keys import hash_tag
from tests.apps.league.models import Player
from tests.support.fault_run import releases
from tests.support.fault_run.journal import BOUND
from tests.support.fault_run.judge import DATABASE_DOWN, PROMISE_SECONDS, History, Judge, Window
from tests.support.fault_run.questions import ARRIVING, COLOURS, CROWD, ROWS, regular
from tests.support.fixtures import join_recovery
from tests.support.league import LABEL, current_state, handle, live_generation
from tests.support.servers import wait_until

# A run goes through these in turn, so that a short one has a known length.
OUTAGE_SECONDS = [0.1, 0.3, 0.1, PROMISE_SECONDS + 0.5, 0.1, 0.3, 0.1, 0.1, 0.3, 0.1, 1.2]


def add_players():
    Player.objects.bulk_create(
        Player(pk=pk, score=1, **regular(COLOURS[pk % len(COLOURS)])) for pk in range(1, ROWS + 1)
    )


class Run:
    def __init__(self, spawn, directory, redis, seed, without=None, database=None):
        self.database = database  # A HostedDatabase, on PostgreSQL.
        self.directory, self.redis, self.chance = directory, redis, random.Random(seed)
        self.partitions = handle().schema.partitions
        self.judge, self.faults = Judge(directory), Counter()
        self.problems, self.counts = self.judge.problems, self.judge.counts
        self.release, self.declaration = releases.FIRST, ExitStack()
        self.actors = {}  # The role of each that runs, by its process id.
        self.outages = self.longest_journal = 0
        self.started = time.monotonic()
        self.is_settled = self.was_settled = False  # Now, and when the latest fault began.
        self.losses = []  # The windows that end when the index is whole again.
        self.ended = threading.Event()
        self.observing = threading.Lock()  # Held to keep the observer from the database.
        self.sees_crowd = False  # Whether the observer last saw it with the word ARRIVING.
        entry = connection.settings_dict
        if database:  # Only the actors go through its pooler.
            entry = entry | {"PORT": database.pooler.port, "DISABLE_SERVER_SIDE_CURSORS": True}
        self.nursery = spawn(
            "tests.support.fault_run.nursery:serve",
            *(directory, seed, self.partitions, without),
            settings={
                "REDIS_INDEXER": settings.REDIS_INDEXER | {"FALLBACK": True},
                "DATABASES": settings.DATABASES | {"default": entry},
            },
        )

    def go(self, kinds, faults, writes):
        """Go on until there have been so many faults and writes, or a problem."""
        observer = threading.Thread(target=self._observe)
        observer.start()
        with self.declaration:
            try:
                self.tell_nursery("start", self.release)
                waiting = []
                self.settle()
                while not self.problems and (
                    self.faults.total() < faults or self.counts["writes"] < writes
                ):
                    waiting = waiting or self.chance.sample(kinds, len(kinds))
                    self._inflict(waiting.pop())
                    self._wait_for_writes(writes * min(self.faults.total(), faults) // faults)
                if not self.is_settled:
                    self.settle()
                self.tell_nursery("end", self.release)
                self.nursery.send()
                self.problems += self.nursery.result()
            except BaseException as error:
                error.add_note(str(self))
                raise
            finally:
                self.ended.set()
                observer.join()
            self.judge.read_logs(self.actors)
            self._verify()
        return self

    # What faults are made of.

    def tell_nursery(self, method, argument):
        self.nursery.send(json.dumps([method, argument]))
        self.actors = dict(json.loads(self.nursery.receive()))

    def adopt(self, release):
        """Run this release's code here too, for `rebuild` and `verify`."""
        self.declaration.close()
        self.declaration.enter_context(releases.running(release, self.partitions))
        self.release = release

    def outage(self):
        time.sleep(OUTAGE_SECONDS[self.outages % len(OUTAGE_SECONDS)])
        self.outages += 1

    def partition_key(self):
        return f"{{{hash_tag(self.chance.randrange(self.partitions), self.partitions)}}}"

    @contextmanager
    def redis_is(self, reason, grace=0):
        """Search may raise during the block, and for ``grace`` seconds after it."""
        self.judge.windows.append(window := Window(reason, time.monotonic()))
        yield
        window.end = time.monotonic() + grace

    @contextmanager
    def rewinding_redis(self):
        """Redis loses writes in the block. The two seconds for those begin when it ends."""
        self.judge.read_logs(self.actors)
        self.judge.rewound = window = Window("rewound", time.monotonic())
        yield
        window.end = time.monotonic()

    @contextmanager
    def database_is_down(self):
        """Any step may fail during the block. Afterwards the database may lack its last writes."""
        join_recovery()
        self.judge.windows.append(window := Window(DATABASE_DOWN, time.monotonic()))
        with self.observing, self.database.down():
            yield
            self.judge.read_logs(self.actors)
            self.judge.history = History()
        window.end = time.monotonic()

    @contextmanager
    def losing_data(self):
        """Search may raise from the start of the block until the index is whole again."""
        self.judge.windows.append(window := Window("without its data", time.monotonic()))
        yield
        self.losses.append(window)

    @contextmanager
    def without_a_rebuild(self):
        """The index is whole before the block, and the journal alone must mend it afterwards."""
        if not self.was_settled:
            self.settle()
        before = current_state().live.number
        yield
        self.settle()
        if (after := current_state().live.number) != before:
            self.judge.complain(f"needless rebuild: generation {before} became {after}")

    def wait_for(self, condition, what):
        """Keep judging meanwhile, and give up at the first problem."""

        def is_over():
            self.judge.read_logs(self.actors)
            return self.problems or condition()

        wait_until(is_over, what)

    def _wait_for_writes(self, count):
        """Spread the faults over a long run, or it would spend its time on repairs."""
        while (done := self.counts["writes"]) < count and not self.problems:
            self.wait_for(lambda: self.counts["writes"] > done, "a write")

    def wait_for_searches(self, *by_releases):
        before = self.judge.searches.copy()
        self.wait_for(
            lambda: all(self.judge.searches[each] >= before[each] + 3 for each in by_releases),
            "each release to search",
        )

    def settle(self):
        """Looking at the status changes nothing, so the actors have to mend the index."""

        def is_ready():
            found = status(handle())
            return found["state"] == "ready" and not (found["rebuilding"] or self.losses)

        def in_full_swing():
            since = self.counts - before
            searched = self.judge.searches.total() > searches
            return searched and since["redis"] >= 10 and since["writes"] >= 20

        self.wait_for(is_ready, "the index to mend itself")
        before, searches = self.counts.copy(), self.judge.searches.total()
        self.wait_for(in_full_swing, "reads from Redis")
        self.wait_for(lambda: self._journal_size() <= BOUND, "the journal to be trimmed")
        if not self.problems:
            self._verify()  # Now, since a later rebuild would hide any drift.
        self.is_settled = True

    def _inflict(self, fault):
        self.judge.fault = fault.__name__
        self.was_settled, self.is_settled = self.is_settled, False
        fault(self)
        self.faults[fault.__name__] += 1
        # The others are followed by a fault that strikes during the repair.
        if self.chance.random() < 0.6 and not self.is_settled:
            self.settle()
        self.judge.read_logs(self.actors)

    def _verify(self):
        if not (report := verify(handle())).clean:
            self.judge.complain(f"verify: {report}")

    def _journal_size(self):
        size = journal.size(connection, LABEL)
        self.longest_journal = max(self.longest_journal, size)
        return size

    def _observe(self):
        history = self.judge.history
        with closing(connections["default"]):
            try:
                while not self.ended.wait(0.04):
                    with self.observing:
                        if history is not self.judge.history:  # The database has been down.
                            history = self.judge.history
                            connection.close()
                        self._look_at_rows()
                        self._journal_size()
                        self._end_losses()
            except Exception as error:
                self.judge.complain(f"failure of the observer: {error!r}")

    def _look_at_rows(self):
        arriving = Q(pk=CROWD.start, name__endswith=ARRIVING)
        scores = dict(Player.objects.filter(Q(pk__lte=ROWS) | arriving).values_list("pk", "score"))
        sees_crowd = scores.pop(CROWD.start, None) is not None
        if self.sees_crowd and not sees_crowd:
            self.judge.note_gone(ARRIVING)
        self.sees_crowd = sees_crowd
        self.judge.history.add(scores.items())

    def _end_losses(self):
        if earlier := self.losses[:]:  # The probe says nothing of a loss that comes after it.
            with suppress(IndexUnavailable):
                live_generation().probe()
                for window in earlier:
                    window.end = time.monotonic()
                    self.losses.remove(window)

    def __str__(self):
        faults = ", ".join(f"{count} {name}" for name, count in sorted(self.faults.items()))
        return (
            f"{self.judge}\n"
            f"the journal had at most {self.longest_journal:,} entries\n"
            f"{self.faults.total()} faults in {time.monotonic() - self.started:.0f} s: {faults}\n"
            f"{len(self.problems)} problems" + "".join(f"\n  {p}" for p in self.problems[:5])
        )
