"""Apply the journal to Redis, and only then settle the entries that were applied."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from math import inf

from django.core.exceptions import ValidationError
from django.db import OperationalError

from ..db import identity, journal, visibility
from ..db.connections import Connection, brief_lock_waits, is_in_memory, private
from ..db.journal import Entry
from ..db.state import State, read
from ..exceptions import IndexUnavailable
from ..schema.sources import sources_of
from ..signals import rows_synced
from ..storage.server import RedisFailure
from . import lease, ownership, writer
from .copies import Copy, Lost
from .difference import finish
from .mirror import Mirror, NotBuilt

BATCH = 900
ENTRIES_PER_ROW = 4  # More than a change to one row usually leaves in the journal.


class Behind(IndexUnavailable):
    """The journal holds more than the caller should wait for."""


class Drain:
    """``budget`` is the number of rows to sync before giving up with Behind."""

    def __init__(
        self, mirror: Mirror, connection: Connection, budget: float = inf, patient: bool = False
    ) -> None:
        self.mirror, self.connection = mirror, connection
        self.budget, self.patient = budget, patient
        self.label, self.loader = mirror.schema.label, mirror.loader(connection)
        self.serial = journal.is_serial(connection)
        self.state: State | None = None
        self.synced = 0

    def live_copy(self, may_write: bool = False) -> Copy:
        """Find the live generation anew, and check that Redis has all of it."""
        may_write = may_write or not self.serial
        while True:
            self.state = self._own_state(may_write)
            live = self.mirror.live(self.state)
            assert self.state is not None
            view = self._view(self.state)
            copy = Copy(self.state, live, self.patient)
            copy.shadowed, copy.condition = view.shadowed, view.condition
            with self.unless_replaced(copy):
                self.probes = copy.examine(self.mirror.schema)
                for partition in copy.partitions:
                    finish(partition)
                return copy

    def _own_state(self, may_write: bool) -> State | None:
        try:
            return ownership.own_state(self.connection, self.label, may_write)
        except ownership.Copied as copied:
            self.state = None
            if ownership.may_adopt(self.mirror, self.connection):
                raise
            raise NotBuilt(f"{copied} Run `manage.py redis_index rebuild`.") from None

    def _view(self, current: State) -> visibility.View:
        """Return what the session sees, provided that it is what the index holds."""
        connection, mirror = self.connection, self.mirror
        view = visibility.look(connection, visibility.tables_of(mirror.schema))
        mirror.shadowed = mirror.shadowed or view.shadowed
        visibility.require_whole(view, self.label)
        if mirror.view and mirror.view != view.key:
            raise visibility.NotVisible(
                f"This session's search_path leads to other tables of {self.label} than that of "
                "a new connection."
            )
        visibility.require_home(connection, view, current)
        unrecorded = not visibility.is_recorded(view, current)
        if unrecorded and identity.is_writable(connection):
            visibility.record(connection, view, current)
        return view

    @contextmanager
    def unless_replaced(self, copy: Copy) -> Iterator[None]:
        """Keys that are gone are no loss if a rebuild has switched generations meanwhile."""
        try:
            yield
        except Lost:
            if copy.is_live_in(read(self.connection, self.label)):
                raise

    def run(self, known: Copy | None, may_write: bool = True) -> Copy:
        """Bring the live generation up to date with all that was committed before this call."""
        started = time.perf_counter()
        copy = known or self.live_copy(may_write)
        while True:
            try:
                with self.unless_replaced(copy):
                    if self._apply_to(copy, may_write):
                        break
            except RedisFailure:
                # A cluster or Sentinel may by now name another server.
                if copy is not known or not copy.topology.discovers:
                    raise
            copy = self.live_copy(may_write)
        if self.state and self.state.building and (may_write or not self.serial):
            lease.clear_if_abandoned(self.connection, self.state)
        if self.synced:
            rows_synced.send_robust(
                self.mirror.schema.model,
                using=self.mirror.alias,
                rows=self.synced,
                duration=time.perf_counter() - started,
            )
        return copy

    def _apply_to(self, copy: Copy, may_write: bool) -> bool:
        after = copy.position() if self.serial else 0
        while True:
            self.state, entries = journal.read(
                self.connection, self.label, BATCH, after, copy.generation.number, copy.condition
            )
            if not (self.state and copy.is_live_in(self.state)):
                return False
            building = self.state.building
            if len(entries) == BATCH and not self.synced:
                self._refuse_long_backlog(after, copy.generation.number)
            if entries:
                self.apply(copy, entries)
                after = max(entry.id for entry in entries)
                if self.serial:
                    copy.mark("position", [after] * len(copy.partitions))
                else:
                    ids = [entry.id for entry in entries]
                    # The entries stay if row-level security began while the rows were read.
                    keep_for = building and building.number
                    journal.settle(self.connection, self.label, ids, keep_for, copy.condition)
            if self.serial and may_write and after:
                # While a generation builds, this deletes nothing and only tests the snapshot.
                self._trim(copy, entries, 0 if building else after)
            if len(entries) < BATCH:
                return True

    def _refuse_long_backlog(self, after: int, number: int) -> None:
        """Give up at once, or every caller would spend its whole budget before it did."""
        if self.budget == inf:
            return
        limit = int(self.budget) * ENTRIES_PER_ROW
        if journal.is_longer(self.connection, self.label, limit, after, number):
            self._spend(inf)

    def _trim(self, copy: Copy, entries: Sequence[Entry], position: int) -> None:
        try:
            journal.trim(self.connection, self.label, position)
        except OperationalError:
            # Another writer is at work. If an open cursor has held this connection to an old
            # snapshot, what was just read may be older than what it replaced.
            if entries and not is_in_memory(self.connection):
                with private(self.mirror.alias) as fresh:
                    Drain(self.mirror, fresh).apply(copy, entries)

    def apply(self, copy: Copy, entries: Sequence[Entry]) -> None:
        load = partial(self.mirror.records, self.connection)
        # A write must not wait for a table that only the index joins.
        joins = not self.patient and len(sources_of(self.mirror.schema)) > 1
        with brief_lock_waits(self.connection) if joins else nullcontext():
            for ids in self._affected(copy, entries):
                self._spend(len(ids))
                writer.sync(self.mirror.schema, copy, ids, load)
                self.synced += len(ids)

    def _spend(self, rows: float) -> None:
        self.budget -= rows
        if self.budget < 0:
            raise Behind(f"{self.label} is catching up with a large change.")

    def _affected(self, copy: Copy, entries: Sequence[Entry]) -> Iterator[list[str]]:
        ids = self.named_rows(entries)
        if ids is not None:
            return iter([ids])
        if self.budget < inf:
            rows = sum(copy.each("HLEN", ":rows")) + self.loader.count(self.connection, BATCH * 10)
            self._spend(rows)
            self.budget = inf
        return chain(self.table_ids(BATCH), copy.every_id(BATCH))

    def table_ids(self, batch: int) -> Iterator[list[str]]:
        """Stop at the first short batch, or steady inserts would keep the end out of reach."""
        for ids in self.loader.every_id(self.connection, batch):
            yield ids
            if len(ids) < batch:
                return

    def named_rows(self, entries: Sequence[Entry]) -> list[str] | None:
        """Return the ids that the entries affect, or None if that may be any row."""
        keys = defaultdict(set)
        for entry in entries:
            keys[entry.source].add(entry.key)
            if entry.key == journal.EVERY_ROW:
                return None
        ids: set[str] = set(map(json.loads, keys.get(journal.BY_ID, ())))
        for source in sources_of(self.mirror.schema):
            try:
                values = [source.parse(key) for key in keys.get(source.name, ())]
            except (ValueError, TypeError, ArithmeticError, ValidationError):
                return None  # The key's type has changed, or another program wrote a strange one.
            if values := [value for value in values if None not in value]:
                ids.update(self.loader.affected(self.connection, source, values))
        return sorted(ids)
