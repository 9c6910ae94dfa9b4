"""Direct one run, and judge what the actors logged against what the database held."""

import json
import random
import threading
import time
from bisect import bisect_right
from collections import Counter
from contextlib import closing

from django.conf import settings
from django.db import connections

from django_redis_indexer.maintenance.status import status
from django_redis_indexer.maintenance.verify import verify
from django_redis_indexer.storage.keys import hash_tag
from django_redis_indexer.sync.mirror import mirror_of
from tests.apps.league.models import Player
from tests.fault_run.questions import COLOURS, ROWS, regular
from tests.servers import wait_until

PROMISE_SECONDS = 2
OUTAGE_SECONDS = [0.3, 0.3, 0.8, PROMISE_SECONDS + 0.5]


def add_players():
    Player.objects.bulk_create(
        Player(pk=pk, score=1, **regular(COLOURS[pk % len(COLOURS)])) for pk in range(1, ROWS + 1)
    )


class Run:
    def __init__(self, spawn, directory, redis, seed, without=None):
        self.directory, self.redis, self.chance = directory, redis, random.Random(seed)
        self.mirror = mirror_of(Player.redis_objects.schema, "default")
        self.partitions = self.mirror.schema.partitions
        self.faults, self.counts, self.problems = Counter(), Counter(), []
        self.slowest_write = self.stalest_read = 0
        self.times, self.history = [], []  # When the database was seen to hold which scores.
        self.offsets = Counter()
        self.ended = threading.Event()
        self.observer = threading.Thread(target=self._observe)
        self.nursery = spawn(
            "tests.fault_run.actors:nursery",
            *(directory, seed, self.partitions, without),
            settings={"REDIS_INDEXER": settings.REDIS_INDEXER | {"FALLBACK": True}},
        )

    def go(self, kinds, faults, writes):
        """Go on until there have been so many faults and writes, or a problem."""
        self.observer.start()
        try:
            self._wait_for_redis_to_answer()
            waiting = []
            while not self.problems and (self.faults.total() < faults or self.writes < writes):
                waiting = waiting or self.chance.sample(kinds, len(kinds))
                self._inflict(waiting.pop())
            self._wait_for_redis_to_answer()
            self.nursery.send()
            if any(codes := self.nursery.result()):
                self.problems.append(f"An actor crashed: {codes}")
        finally:
            self.ended.set()
            self.observer.join()
        self._judge_logs()
        self._verify()
        return self

    @property
    def writes(self):
        return self.counts["writes"]

    def outage(self):
        time.sleep(self.chance.choice(OUTAGE_SECONDS))

    def partition_key(self):
        return f"{{{hash_tag(self.chance.randrange(self.partitions), self.partitions)}}}"

    def _inflict(self, fault):
        fault(self)
        self.faults[fault.__name__] += 1
        if self.chance.random() < 0.75:  # Otherwise the next one strikes during the repair.
            self._wait_for_redis_to_answer()
            self._verify()  # Now, since a later rebuild would hide any drift.
        self._judge_logs()

    def _wait_for_redis_to_answer(self):
        """Looking at the status changes nothing, so the actors have to mend the index."""
        wait_until(lambda: status(self.mirror)["state"] == "ready", "the index to mend itself")
        self._judge_logs()
        before = self.counts.copy()

        def in_full_swing():
            self._judge_logs()
            since = self.counts - before
            return self.problems or (since["redis"] >= 20 and since["writes"] >= 20)

        wait_until(in_full_swing, "reads from Redis")

    def _verify(self):
        if not (report := verify(self.mirror)).clean:
            self.problems.append(f"verify: {report}")

    def _observe(self):
        with closing(connections["default"]):
            while not self.ended.wait(0.03):
                self.history.append(dict(Player.objects.values_list("pk", "score")))
                self.times.append(time.monotonic())

    def _judge_logs(self):
        for path in [*self.directory.glob("writes-*"), *self.directory.glob("reads-*")]:
            with path.open("rb") as log:
                log.seek(self.offsets[path])
                for line in log:
                    if not line.endswith(b"\n"):  # It is still being written.
                        break
                    self.offsets[path] += len(line)
                    self._judge(path.name, **json.loads(line))

    def _judge(self, actor, started, took, error=None, wrong=None, committed=None, **read):
        if error:
            self.problems.append(f"{actor} failed: {error}")
        elif wrong:
            self.problems.append(f"wrong answer to {wrong}")
        elif read:
            self.counts[read["source"]] += 1
            self.counts["patched"] += read.get("patched", False)
            if read["rows"]:
                self._judge_age(started, read["rows"])
        else:
            self.counts["writes" if committed else "rollbacks"] += 1
            self.slowest_write = max(self.slowest_write, took)

    def _judge_age(self, started, rows):
        # A row that is not on a page of the best was taken to be no better than the last one.
        scores = dict.fromkeys(range(1, ROWS + 1), rows[-1][0]) | {pk: score for score, pk in rows}
        seen = bisect_right(self.times, started)
        for pk, score in scores.items():
            if seen and self.history[seen - 1][pk] > score:
                outdated = bisect_right(self.history, score, hi=seen, key=lambda held: held[pk])
                age = started - self.times[outdated]
                self.stalest_read = max(self.stalest_read, age)
                if age > PROMISE_SECONDS:
                    self.problems.append(f"stale read: row {pk} was {age:.1f} s old")

    def __str__(self):
        faults = ", ".join(f"{count} {name}" for name, count in sorted(self.faults.items()))
        return (
            f"{self.writes:,} writes and {self.counts['rollbacks']:,} rollbacks; "
            f"the slowest took {self.slowest_write:.2f} s\n"
            f"{self.counts['redis']:,} reads from Redis and {self.counts['sql']:,} from SQL; "
            f"the stalest was {self.stalest_read:.2f} s old\n"
            f"{self.counts['patched']:,} reads patched a layer that their process kept\n"
            f"{self.faults.total()} faults: {faults}\n"
            f"{len(self.problems)} problems" + "".join(f"\n  {p}" for p in self.problems[:5])
        )
