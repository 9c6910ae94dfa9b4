"""Notice each write on a connection, and sync when it commits."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakSet, ref

from django.db import Error, connections
from django.db.backends.utils import CursorWrapper
from django.db.models import Model
from django.db.models.signals import post_save
from django.utils.asyncio import async_unsafe

from ..db import column_types, journal, tables
from ..db.connections import (
    Connection,
    execute,
    in_test_case,
    in_transaction,
    outside_transaction,
    private,
    this_thread,
)
from ..db.journal import Event
from ..schema.binding import Schema
from ..schema.registry import schemas
from . import health, sessions, statements
from .handle import IndexHandle, handle_of
from .statements import Effect

logger = logging.getLogger("django_redis_indexer.sync")


@dataclass
class Change:
    """The unsynced writes to the tables of one index.

    The SQL of a save() increments ``awaited``. The post_save handler decrements it, and either adds
    the rows to ``ids`` or increments ``unnamed``. If both counts end at 0, ``ids`` is complete.
    """

    # Ids of the rows that signal handlers have reported.
    ids: set[str] = field(default_factory=set)
    awaited: int = 0  # Journal events of a save() whose signal is yet to come.
    unnamed: int = 0  # Journal events whose rows are known only to the journal.
    wide: bool = False  # Some writes were to a related table, and so may affect many rows.
    redefined: bool = False
    every_row: bool = False  # Any row may have changed, and no trigger says so.

    def __bool__(self) -> bool:
        return bool(self.ids or self.awaited or self.unnamed or self.redefined)

    def absorb(self, other: "Change") -> None:
        self.ids |= other.ids
        self.unnamed += other.awaited + other.unnamed
        self.wide, self.redefined = self.wide or other.wide, self.redefined or other.redefined
        self.every_row = self.every_row or other.every_row

    def unlogged(self, handle: IndexHandle) -> list[Event]:
        """Return the events that no trigger has written."""
        named = () if handle.triggers else self.ids
        events = [Event(journal.BY_ID, json.dumps(row_id)) for row_id in named]
        return [Event("", journal.EVERY_ROW)] if self.every_row else events

    def sync(self, handle: IndexHandle, connection: Connection) -> None:
        unnamed = self.awaited + self.unnamed if handle.triggers else int(self.every_row)
        if unnamed or self.ids or self.redefined:
            ids = sorted(self.ids)
            health.after_commit(handle, connection, ids, unnamed, self.wide, self.redefined)


class Pending:
    def __init__(self) -> None:
        self.changes: defaultdict[Schema, Change] = defaultdict(Change)

    def absorb(self, other: "Pending") -> None:
        for schema, change in other.changes.items():
            self.changes[schema].absorb(change)

    def sync(self, connection: Connection, holds_old_snapshot: bool = False) -> None:
        """Sync each changed index. Never raises, since the write has been committed.

        A connection that ``holds_old_snapshot`` has an open SQLite cursor and would read outdated
        rows, so the sync uses a connection of its own.
        """
        for schema, change in self.changes.items():
            if not change:
                continue
            handle = None
            try:
                handle = handle_of(schema, connection.alias)  # Wrong settings must fail no write.
                with outside_transaction(connection) as outside:
                    if (events := change.unlogged(handle)) and tables.exist(outside):
                        journal.add(outside, schema.label, events)
                    with (
                        private(handle.alias, 0.2)
                        if holds_old_snapshot
                        else nullcontext(outside) as fresh
                    ):
                        change.sync(handle, fresh)
            except Exception as error:
                if handle:
                    handle.require_catch_up()
                unexpected = not isinstance(error, Error)
                logger.warning("%s is not synced yet: %s", schema.label, error, exc_info=unexpected)


@dataclass
class Deferral:
    """A deferred_sync() block. A copy of its context may run in another thread, or after its end.

    So only the block's own thread defers its syncs. Other threads only read ``pending``.
    """

    thread: tuple[int, int] | None  # None once the block has ended.
    pending: dict[str, Pending] = field(default_factory=dict)  # By alias.


# Trackers with unsynced writes. While this is empty, a read skips the check for its own writes.
busy_trackers: WeakSet["Tracker"] = WeakSet()
models_with_save_handler: set[type[Model]] = set()
# The model that is being saved.
saving: ContextVar[type[Model] | None] = ContextVar("redis_indexer_saving", default=None)
_deferrals: ContextVar[tuple[Deferral, ...]] = ContextVar("deferred_sync", default=())


def _own_deferral() -> Deferral | None:
    return next((each for each in _deferrals.get() if each.thread == this_thread()), None)


def _deferred(alias: str) -> list[Pending]:
    return [pending for each in _deferrals.get() if (pending := each.pending.get(alias))]


class Tracker:
    """An execute wrapper that decides when to sync. Signals and the journal say what changed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = ref(connection)
        self.pending = Pending()
        # The indexes that the open transaction may have changed by a function or a trigger.
        self.maybe_written: set[Schema] = set()
        self.cursors: WeakSet[Any] = WeakSet()  # On SQLite, the cursors that may still be reading.

    @property
    def connection(self) -> Connection:
        return self._connection()  # type: ignore[return-value]

    def __call__(
        self, run: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
    ) -> Any:
        connection, cursor = self.connection, context["cursor"]
        text, vendor = text_of(sql, cursor.cursor), connection.vendor
        if vendor != "sqlite" and statements.may_change_visible_tables(text, params):
            sessions.mark_for_recheck(connection)
        if is_raw := statements.is_raw(text):
            sessions.may_have_switched_role.add(connection)
            if statements.may_leave_state(text):
                sessions.with_session_state.add(connection)
        if statements.is_read(text):
            if vendor == "sqlite":
                self.cursors.add(cursor.cursor)
            elif connection.in_atomic_block and is_raw and not text.startswith("SET "):
                self._mark_maybe_written()
            return run(sql, params, many, context)
        effect = statements.effect_of(text)
        try:
            result = run(sql, params, many, context)
        except Exception:
            # Only one plain statement on PostgreSQL is sure to fail as a whole.
            if many or not effect.counted or vendor != "postgresql":
                self.may_have_written(text)
            raise
        if not effect.counted:
            # The statement may have begun a transaction: see in_transaction().
            connection.redis_indexer_began = True  # type: ignore[attr-defined]
        # A raw statement may also have ended a transaction that had pending changes.
        if effect.tables or (self.pending.changes and not effect.counted):
            if saved := saving.get():
                has_handler = saved in models_with_save_handler and bool(post_save.receivers)
                self._note(effect, max(cursor.rowcount, bool(cursor.description)), has_handler)
                # Outside a transaction, the handler starts the sync.
                if in_transaction(connection) or not has_handler:
                    self.schedule()
            elif (vendor == "sqlite" and cursor.description) or (
                vendor == "mysql" and statements.may_have_more_results(text, cursor.description)
            ):
                self._wait_for_close(cursor, effect)
            else:
                self._count(effect, max(cursor.rowcount, 0))
        if not statements.is_control(text):
            self._mark_maybe_written()
        return result

    def may_have_written(self, sql: str, rows: int = 0) -> None:
        """Record a statement that failed or bypassed Django. Never hides the statement's error."""
        self.connection.redis_indexer_began = True  # type: ignore[attr-defined]
        with suppress(Error):
            effect = statements.effect_of(sql)
            if effect.tables or self.pending.changes:
                self._count(effect, max(rows, 1))
            self._mark_maybe_written()

    def _mark_maybe_written(self) -> None:
        if in_transaction(self.connection, ask=False):
            self.maybe_written.update(schemas())
            busy_trackers.add(self)

    def _wait_for_close(self, cursor: CursorWrapper, effect: Effect) -> None:
        """Sync when the cursor is closed.

        SQLite counts and commits a statement that returns rows only after they are read. On MySQL,
        the first statement of a sync would discard the results not yet read.
        """
        # Weak, since a reference cycle would keep an abandoned cursor open, and its write
        # uncommitted.
        inner, outer = cursor.cursor, ref(cursor)

        def close() -> None:
            if wrapper := outer():
                vars(wrapper).pop("close", None)
            rows = max(inner.rowcount, 1)
            try:
                inner.close()
            finally:  # A later statement may have failed after an earlier one was committed.
                self._count(effect, rows)

        vars(cursor)["close"] = close
        # Also record the write now, in case the caller never closes the cursor.
        if self.connection.in_atomic_block or not self.connection.autocommit:
            self._count(effect, 1)
        elif self.connection.vendor == "mysql" or in_transaction(self.connection):
            self._note(effect, 1)

    def _count(self, effect: Effect, rows: int) -> None:
        # The rowcount omits what a procedure or a WITH clause wrote.
        self._note(effect, rows or not effect.counted)
        self.schedule()

    def _note(self, effect: Effect, rows: int, awaits_signal: bool = False) -> None:
        if effect.redefines and effect.tables:
            column_types.note_redefinition(self.connection)
        for table in effect.tables:
            readers = statements.readers_of(table)
            for schema in readers:
                change, own = self.change(schema), statements.table_key(schema.model._meta.db_table)
                wide = table != own or readers.count(schema) > 1
                if awaits_signal:
                    change.awaited += rows
                else:
                    change.unnamed += rows
                change.wide |= wide
                change.redefined |= effect.redefines
                change.every_row |= effect.truncates and self.connection.vendor == "mysql"

    def change(self, schema: Schema) -> Change:
        busy_trackers.add(self)
        return self.pending.changes[schema]

    @property
    def holds_old_snapshot(self) -> bool:
        """Tell whether an open cursor may hold the connection to an old snapshot."""
        return bool(self.cursors) and execute(self.connection, "PRAGMA journal_mode") == [("wal",)]

    def schedule(self) -> None:
        connection = self.connection
        if not in_transaction(connection):
            self.flush()
        elif not (connection.in_atomic_block and connection.commit_on_exit):
            # on_commit() does not work for a transaction that the user ends by hand.
            for name in ("commit", "rollback"):
                setattr(connection, name, partial(self._end_by_hand, name))
        elif not in_test_case(connection):
            # First, so that the user's own hooks find the index current and cannot cancel this.
            hooks = connection.run_on_commit
            if not hooks or hooks[0][1] != self.flush:
                hooks.insert(0, (set(), self.flush, True))

    def _end_by_hand(self, name: str) -> None:
        connection = self.connection
        getattr(type(connection), name)(connection)
        del connection.commit, connection.rollback
        self.flush()

    def flush(self) -> None:
        pending, self.pending = self.pending, Pending()
        self.maybe_written.clear()
        if deferral := _own_deferral():
            deferral.pending.setdefault(self.connection.alias, Pending()).absorb(pending)
        elif pending.changes:
            pending.sync(self.connection, self.holds_old_snapshot)
        busy_trackers.discard(self)

    def has_written(self, schema: Schema) -> bool:
        connection = self.connection
        if not in_transaction(connection):
            self.flush()  # The transaction was rolled back.
        elif connection.in_atomic_block and connection.commit_on_exit:
            hooked = connection.run_on_commit and connection.run_on_commit[0][1] == self.flush
            if not hooked and not in_test_case(connection):
                return False  # What is pending is from a transaction that was rolled back.
        return bool(self.pending.changes.get(schema))


def text_of(sql: object, cursor: object) -> str:
    """Drivers also take bytes, and psycopg its own composed statements."""
    if isinstance(sql, str):
        return sql
    if isinstance(sql, bytes):
        return sql.decode(errors="replace")
    return str(sql.as_string(cursor)) if hasattr(sql, "as_string") else ""


def tracker_of(connection: Connection) -> Tracker:
    for wrapper in connection.execute_wrappers:
        if isinstance(wrapper, Tracker):
            return wrapper
    # At the front, since a user's `with execute_wrapper()` removes the last one as it ends.
    connection.execute_wrappers.insert(0, tracker := Tracker(connection))
    return tracker


def may_have_own_writes() -> bool:
    return bool(busy_trackers) or any(each.pending for each in _deferrals.get())


def has_own_writes(schema: Schema, alias: str) -> bool:
    """Tell whether the caller has changed rows of this index that Redis does not have."""
    tracker = tracker_of(connections[alias])
    if tracker in busy_trackers and tracker.has_written(schema):
        return True
    return any(pending.changes.get(schema) for pending in _deferred(alias))


def may_have_uncommitted_writes(handle: IndexHandle) -> bool:
    """Tell whether the caller's transaction may have written by a function or a trigger."""
    connection, schema = connections[handle.alias], handle.schema
    maybe_written = tracker_of(connection).maybe_written
    can_check = schema in maybe_written and handle.known and not connection.needs_rollback
    if can_check and not journal.may_have_own_events(connection, schema.label):
        maybe_written.discard(schema)
    return schema in maybe_written


def own_change(schema: Schema, alias: str) -> Change:
    """Return all that the caller has written and not yet synced."""
    found = Change()
    for pending in (tracker_of(connections[alias]).pending, *_deferred(alias)):
        if schema in pending.changes:
            found.absorb(pending.changes[schema])
    return found


@async_unsafe("deferred_sync() blocks as it ends. Use it inside a sync_to_async() function.")
def _refuse_event_loop() -> None:
    """Fail at the start of the block, before it has writes that could not be synced."""


@contextmanager
def deferred_sync() -> Iterator[None]:
    """Sync the writes of this block when it ends, in batches. Until then SQL answers its reads."""
    _refuse_event_loop()
    if _own_deferral():
        yield
        return
    deferral = Deferral(this_thread())
    token = _deferrals.set((*_deferrals.get(), deferral))
    try:
        yield
    finally:
        deferral.thread = None
        _deferrals.reset(token)
        for alias, pending in deferral.pending.items():
            tracker = tracker_of(connections[alias])
            busy_trackers.add(tracker)
            tracker.pending.absorb(pending)
            tracker.schedule()
        deferral.pending.clear()
