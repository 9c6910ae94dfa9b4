"""Make Redis hold what the database holds for some rows.

Watching before the rows are read is what orders concurrent syncs, with no clock or version:
one that read a row before another wrote it fails, and reads again.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis.exceptions import NoScriptError

from ..db.connections import Connection
from ..db.rows import Loader
from ..storage.batching import batches
from ..storage.scripts import Command, with_source
from ..storage.server import Session
from .copies import RECORDS, Copy, Lost, Partition
from .difference import QUEUED, REFUSED, WRITE, Difference, finish

logger = logging.getLogger("django_redis_indexer.sync")
BATCH = 250  # The time that WATCH takes grows with the square of this.
RECEIPT_SECONDS = 600


class _Again(Exception):
    """Redis did not know the script, or was still writing a large row."""


class Writer:
    """``name`` has Redis count this writer's batches, so that a lost one shows: see advance.lua."""

    def __init__(
        self, copy: Copy, loader: Loader, connection: Connection, condition: str, name: str = ""
    ) -> None:
        self.copy, self.loader, self.connection = copy, loader, connection
        self.schema, self.condition, self.name = loader.schema, condition, name
        self.size = BATCH
        self.receipts: Counter[Partition] = Counter()
        self.changed: list[str] = []  # The rows whose records differed, in the last call.
        self.times: list[Any] = []  # Of each partition written: now, stamp, synced and dirty.

    def sync(self, ids: Sequence[str]) -> None:
        """Apply the difference between each row's record and its row. Repeating is harmless."""
        self.changed, self.times = [], []
        for partition, own in self.copy.by_partition(ids).items():
            while own:
                some = own[: self.size]
                if not (done := self._attempt(partition, some)):
                    self._settle_conflict(partition, some)
                    done = len(some)
                elif done < len(some):
                    self.size = done
                elif done == self.size:  # Slowly, since rows that do not fit are read in vain.
                    self.size = min(done + done // 8 + 1, BATCH)
                own = own[done:]

    def _settle_conflict(self, partition: Partition, ids: list[str]) -> None:
        """Sync rows of which someone else keeps writing some."""
        if len(ids) == 1:
            # Whoever gets in first a second time began after the first, and so read a row that
            # is at least as new as this sync needs.
            self._attempt(partition, ids)
            return
        ids = self._differing(partition, ids)
        for some in batches(ids, -(-len(ids) // 4) or 1):
            rest = list(some)
            while rest and (done := self._attempt(partition, rest)):
                rest = rest[done:]
            if rest:
                self._settle_conflict(partition, rest)

    def _differing(self, partition: Partition, ids: list[str]) -> list[str]:
        """Leave out the rows that are in step, which takes no WATCH and so cannot conflict."""
        server, key = partition
        with Session(server) as session:
            asked = ("EXISTS", f"{key}:unreadable"), RECORDS(key, *ids)
            *_, any_unreadable, held = session.call(
                [*_touch(_guards(key, ids)), *self._receipt(partition), *asked]
            )
        new, unreadable = self.loader.readable(self.connection, ids, self.condition)
        if any_unreadable or unreadable:
            return ids
        old = (record and record.decode(errors="replace") for record in held[1::2])
        return [row_id for row_id, was in zip(ids, old, strict=True) if was != new.get(row_id)]

    def _attempt(self, partition: Partition, ids: Sequence[str]) -> int:
        """Return how many of the rows, from the first, are now in step. None are, on a conflict."""
        with_script = False
        while True:
            with suppress(_Again):
                return self._transaction(partition, ids, with_script)
            with_script = True

    def _transaction(self, partition: Partition, ids: Sequence[str], with_script: bool) -> int:
        server, key = partition
        guards = _guards(key, ids)
        with Session(server) as session:
            _, present, now, times, held = session.call(
                [
                    ("WATCH", f"{key}:built", *guards),
                    ("EXISTS", f"{key}:built", f"{key}:built", f"{key}:unreadable"),
                    ("TIME",),
                    ("HMGET", key, self.copy.stamp_field, "synced", "dirty"),
                    RECORDS(key, *ids),
                ]
            )
            if present < 2:
                raise Lost(f"Redis at {server.address} does not have {self.schema.label}.")
            new, unreadable = self.loader.readable(self.connection, ids, self.condition)
            difference, changed, done = Difference(self.schema), [], 0
            for row_id, number, old in zip(ids, held[::2], held[1::2], strict=True):
                old, record = old and old.decode(errors="replace"), new.get(row_id)
                if old != record:
                    if not difference.add(number, old, record):
                        break
                    changed.append(row_id)
                done += 1
            commands = _touch(guards[:done])
            if present > 2:
                commands.append(("HDEL", f"{key}:unreadable", *ids[:done]))
            commands += set_aside(key, unreadable)
            if difference:
                write = WRITE(key, *difference.arguments())
                commands.append(with_source(write) if with_script else write)
            commands = [("MULTI",), *commands, ("EXEC",)]
            replies = session.call(commands + self._receipt(partition))[len(commands) - 1]
        if replies is None:
            return 0
        self._check(partition, replies)
        self.changed += changed
        self.times.append((now, *times))
        return done

    def _check(self, partition: Partition, replies: Sequence[Any]) -> None:
        for reply in replies:
            if isinstance(reply, NoScriptError):
                raise _Again
            if isinstance(reply, Exception):
                failure = partition.server.failure(reply)
                if failure.refused or failure.code == "READONLY":
                    raise failure
                raise Lost(f"A key of {self.schema.label} is damaged: {reply}")
        if replies[-1] in (QUEUED, REFUSED):
            finish(partition)
        if replies[-1] == REFUSED:
            raise _Again

    def _receipt(self, partition: Partition) -> list[Command]:
        if not self.name:
            return []
        self.receipts[partition] += 1
        receipt = f"{partition.key}:lease:receipt:{self.name}"
        return [("INCR", receipt), ("EXPIRE", receipt, RECEIPT_SECONDS)]


def _guards(key: str, ids: Sequence[str]) -> list[str]:
    """One hash holds all records, so each row has a key that exists only to be watched."""
    return [f"{key}:sync:{row_id}" for row_id in ids]


def _touch(guards: Sequence[str]) -> list[Command]:
    """Fail every sync that has read these rows earlier, even if they are unchanged now."""
    return [("MSET", *(part for guard in guards for part in (guard, ""))), ("DEL", *guards)]


def set_aside(key: str, unreadable: dict[str, str]) -> list[Command]:
    """Return the commands that note why some rows are left out of a partition."""
    for error in unreadable.values():
        logger.error("%s The index leaves it out until it changes.", error)
    pairs = [part for pair in unreadable.items() for part in pair]
    return [("HSET", f"{key}:unreadable", *pairs)] if pairs else []
