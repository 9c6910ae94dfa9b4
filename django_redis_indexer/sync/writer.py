"""Make Redis hold what the database holds for some rows.

WATCH comes before the SQL read, which orders concurrent syncs without a clock or a version. If
another sync writes the row in between, this sync's transaction fails, and it reads again.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from redis.exceptions import NoScriptError

from ..db.connections import Connection
from ..db.functions import Reuse
from ..db.loader import Loader
from ..engine.difference import QUEUED, REFUSED, WRITE, Difference, finish
from ..engine.reader import Lost, Partition
from ..engine.records import RECORDS, by_id
from ..exceptions import IndexUnavailable
from ..storage.batching import batches
from ..storage.server import Command, Session, shows_damage, with_source
from .generations import Generation

logger = logging.getLogger("django_redis_indexer.sync")
BATCH = 250  # The time that WATCH takes grows with the square of this.
RECEIPT_SECONDS = 600


class OtherRun(IndexUnavailable):
    """The keys belong to another run of the database than the one that the caller is using."""


class Writer:
    """Syncs rows. With a ``name``, Redis counts its batches to reveal a loss: see advance.lua."""

    def __init__(
        self,
        generation: Generation,
        loader: Loader,
        connection: Connection,
        condition: str,
        name: str = "",
    ) -> None:
        self.generation, self.loader, self.connection = generation, loader, connection
        self.condition, self.name, self.size = condition, name, BATCH
        # What to do when a row's ``compute=`` value is outdated. None recomputes every value.
        self.if_outdated: Literal["call", "raise"] | None = "call"
        self.receipts: Counter[Partition] = Counter()
        # Records that did not fit in a batch, kept so that ``compute=`` need not run again.
        self.unsent: dict[str, str] = {}
        self.found = 0  # Rows that the database had under the ids that were asked for.
        self.changed: list[str] = []  # The rows whose records differed, in the last call.
        self.ahead = 0  # The rows that all writers have synced since the last catch-up.
        self.is_invalidated = False  # Whether readers have been told not to trust the generation.

    def sync(self, ids: Sequence[str]) -> None:
        """Apply the difference between each row's record and its row. Repeating is harmless."""
        self.changed, self.unsent = [], {}
        for partition, own in self.generation.by_partition(ids).items():
            for conflicted in self._write(partition, own):
                self._resolve_conflict(partition, conflicted)

    def _write(self, partition: Partition, ids: list[str]) -> list[list[str]]:
        """Return the batches that someone else wrote first.

        While one batch is read from the database, Redis applies the last and watches the next.
        """
        conflicted = []
        last = batch = None
        while ids or batch or last:
            coming = _Batch(self, partition, ids[: self.size]) if ids else None
            ids = ids[self.size :]
            if last:
                last.send()
            if batch:
                done = batch.prepare()
                if done < len(batch.watched):
                    self.size, ids = done, batch.watched[done:] + ids
                # Grow slowly, since rows that do not fit are read for nothing.
                elif done >= self.size:
                    self.size = min(done + done // 8 + 1, BATCH)
            if last and not last.receive():
                conflicted.append(last.ids)
            last, batch = batch, coming
        return conflicted

    def _resolve_conflict(self, partition: Partition, ids: list[str]) -> None:
        if len(ids) == 1:
            # Retry once. If that conflicts too, the winner began after our first try, so the row
            # that it read is new enough.
            self._write(partition, ids)
            return
        ids = self._differing(partition, ids)
        # Smaller batches soon leave out the row that someone else keeps writing.
        for some in batches(ids, -(-len(ids) // 4) or 1):
            for conflicted in self._write(partition, list(some)):
                self._resolve_conflict(partition, conflicted)

    def _differing(self, partition: Partition, ids: list[str]) -> list[str]:
        """Return the ids of the rows that differ. This uses no WATCH, and so cannot conflict."""
        server, key = partition
        with Session(server) as session:
            *_, held = session.call(
                [*_touch(_sync_keys(key, ids)), *self.receipt(partition), RECORDS(key, *ids)]
            )
        old = by_id(ids, held)
        new, _ = self.read(ids, old)
        return [row_id for row_id in ids if old.get(row_id) != new.get(row_id)]

    def read(
        self, ids: Sequence[str], held: dict[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        reuse = (
            Reuse(held | self.unsent, self.if_outdated, is_alike=True) if self.if_outdated else None
        )
        return self.loader.readable(self.connection, ids, self.condition, reuse)

    def receipt(self, partition: Partition) -> list[Command]:
        if not self.name:
            return []
        self.receipts[partition] += 1
        receipt = f"{partition.key}:lease:receipt:{self.name}"
        return [("INCR", receipt), ("EXPIRE", receipt, RECEIPT_SECONDS)]


class _Batch:
    """One WATCH and its MULTI. If anything fails, its connection is dropped with it."""

    def __init__(self, writer: Writer, partition: Partition, ids: list[str]) -> None:
        self.writer, self.partition, self.watched = writer, partition, ids
        self.label, (server, key) = writer.generation.label, partition
        self.sync_keys, self.session = _sync_keys(key, ids), Session(server)
        self.session.send(
            [
                ("WATCH", f"{key}:built", *self.sync_keys),
                ("EXISTS", f"{key}:built"),
                ("HMGET", key, "run", "synced_at", "dirty"),
                RECORDS(key, *ids),
            ]
        )

    def prepare(self, with_script: bool = False) -> int:
        """Read the rows, and return how many of them, from the first, fit in one call."""
        writer, (server, key), ids = self.writer, self.partition, self.watched
        # Only now is the WATCH in force.
        _, present, (run, synced_at, invalidated_at), held = self.session.receive()
        if not present:
            raise Lost(f"Redis at {server.address} does not have {self.label}.")
        if run != writer.generation.run:
            raise OtherRun(f"{self.label} holds the rows of another run of the database.")
        writer.is_invalidated |= bool(invalidated_at) and (
            (int(invalidated_at) + 1) * 1000 > int(synced_at or 0)
        )
        new, unreadable = writer.read(ids, records := by_id(ids, held))
        difference, done = Difference(writer.loader.schema), 0
        self.changed = []
        for row_id, number in zip(ids, held[::2], strict=True):
            old, record = records.get(row_id), new.get(row_id)
            if old != record:
                if not difference.add(number, old, record):
                    break
                self.changed.append(row_id)
            done += 1
        self.ids = ids[:done]
        if writer.loader.functions:
            writer.unsent |= {row_id: new[row_id] for row_id in ids[done:] if row_id in new}
        writer.found += sum(row_id in new for row_id in self.ids)
        self.commands = [
            ("MULTI",),
            ("HINCRBY", key, "ahead", done),
            *_touch(self.sync_keys[:done]),
        ]
        log_unreadable([unreadable[row_id] for row_id in self.changed if row_id in unreadable])
        if difference:
            write = WRITE(key, *difference.arguments())
            self.commands.append(with_source(write) if with_script else write)
        self.commands.append(("EXEC",))
        return done

    def send(self) -> None:
        self.session.send(self.commands + self.writer.receipt(self.partition))

    def receive(self) -> bool:
        """Return False if someone else wrote one of the rows first."""
        with self.session:
            replies = self.session.receive()[len(self.commands) - 1]
        if replies is None:
            return False
        for reply in replies:
            if isinstance(reply, Exception) and not isinstance(reply, NoScriptError):
                if shows_damage(reply):
                    raise Lost(f"A key of {self.label} is damaged: {reply}")
                raise self.partition.server.failure(reply)
        if replies[-1] in (QUEUED, REFUSED):
            finish(self.partition)
        if replies[-1] == REFUSED or isinstance(replies[-1], NoScriptError):
            again = _Batch(self.writer, self.partition, self.ids)
            whole = again.prepare(with_script=True) == len(self.ids)
            again.send()
            return again.receive() and whole
        self.writer.changed += self.changed
        self.writer.ahead = max(self.writer.ahead, replies[0])
        return True


def _sync_keys(key: str, ids: Sequence[str]) -> list[str]:
    """One hash holds all records, so each row has a key that exists only to be watched."""
    return [f"{key}:sync:{row_id}" for row_id in ids]


def _touch(sync_keys: Sequence[str]) -> list[Command]:
    """Fail every sync that has read these rows earlier, even if they are unchanged now."""
    return [("MSET", *(part for key in sync_keys for part in (key, ""))), ("DEL", *sync_keys)]


def log_unreadable(errors: Sequence[str]) -> None:
    if errors:
        others = f" So have {len(errors) - 1} other rows." if errors[1:] else ""
        logger.error("%s%s The index leaves that value out until it changes.", errors[0], others)
