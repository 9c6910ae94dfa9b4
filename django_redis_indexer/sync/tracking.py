"""Notice each write on a connection, and sync when it commits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakSet, ref

from django.db import connections
from django.utils.asyncio import async_unsafe

from ..db import journal, triggers
from ..db.connections import Connection, in_test_case, in_transaction
from ..indexes.schema import Schema
from . import sessions
from .pending import Pending
from .statements import READS, effect_of, may_have_more_results

# Those with writes that Redis does not have yet. While there are none, a read need not look.
busy_trackers: WeakSet["Tracker"] = WeakSet()
_deferred: ContextVar[dict[str, Pending] | None] = ContextVar("deferred_sync", default=None)


class Tracker:
    """An execute wrapper. Triggers say which rows changed; this says when to look."""

    def __init__(self, connection: Connection) -> None:
        self._connection = ref(connection)
        self.pending = Pending()

    @property
    def connection(self) -> Connection:
        return self._connection()

    def __call__(
        self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
    ) -> Any:
        connection, cursor = self.connection, context["cursor"]
        text = sql if isinstance(sql, str) else _text_of(sql, cursor)
        if connection.vendor != "sqlite" and sessions.may_change_view(text, params):
            sessions.doubt(connection)
        if READS.match(text):
            return execute(sql, params, many, context)
        effect, sqlite = effect_of(text, connection.vendor), connection.vendor == "sqlite"
        if effect.verb == "ALTER" and sqlite:
            triggers.sqlite.make_way(connection, text)
        result = execute(sql, params, many, context)
        if effect.verb in ("BEGIN", "END"):
            connection.redis_indexer_began = effect.verb == "BEGIN"
        for schema in effect.rewritten:
            self.changes().add_entry(schema, "", journal.EVERY_ROW)
        if effect.changed and sqlite and cursor.description:
            self._wait_for_close(cursor, effect.changed)
        elif effect.changed or effect.rewritten or (effect.verb == "END" and self.pending.rows):
            if connection.vendor == "mysql" and may_have_more_results(text, cursor.description):
                self._wait_for_results(cursor, effect.changed)
            else:
                self._count(effect.changed, cursor.rowcount)
        return result

    def _wait_for_results(self, cursor: Any, schemas: Sequence[Schema]) -> None:
        """On MySQL, the first statement of a sync would discard the results not yet read."""
        for schema in schemas:  # At once, for a caller who reads and never closes the cursor.
            self.changes().add(schema, max(cursor.rowcount, 0))
        self._wait_for_close(cursor, schemas)

    def _wait_for_close(self, cursor: Any, schemas: Sequence[Schema]) -> None:
        """Sync when the cursor is closed.

        SQLite counts and commits a statement that returns rows only after they are read.
        """
        # Weak, since a cycle would keep a cursor that the user drops open, and its write undone.
        inner, outer = cursor.cursor, ref(cursor)

        def close() -> None:
            if wrapper := outer():
                vars(wrapper).pop("close", None)
            rows = inner.rowcount
            try:
                inner.close()
            finally:  # A later statement may have failed after an earlier one was committed.
                self._count(schemas, rows)

        cursor.close = close
        if in_transaction(self.connection):
            self._count(schemas, 0)

    def _count(self, schemas: Sequence[Schema], rows: int) -> None:
        pending = self.changes()
        for schema in schemas:
            pending.add(schema, max(rows, 0))
        self.schedule()

    def changes(self) -> Pending:
        busy_trackers.add(self)
        return self.pending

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
        connection.redis_indexer_began = False
        self.flush()

    def flush(self) -> None:
        pending, self.pending = self.pending, Pending()
        if (deferred := _deferred.get()) is not None:
            deferred.setdefault(self.connection.alias, Pending()).absorb(pending)
        else:
            pending.sync(self.connection)
        busy_trackers.discard(self)

    def has_written(self, schema: Schema) -> bool:
        connection = self.connection
        if not in_transaction(connection):
            self.flush()  # The transaction was rolled back.
        elif connection.in_atomic_block and connection.commit_on_exit:
            hooked = connection.run_on_commit and connection.run_on_commit[0][1] == self.flush
            if not hooked and not in_test_case(connection):
                return False  # What is pending is from a transaction that was rolled back.
        return schema in self.pending.rows


def _text_of(sql: Any, cursor: Any) -> str:
    """Drivers also take bytes, and psycopg its own composed statements."""
    if isinstance(sql, bytes):
        return sql.decode(errors="replace")
    return str(sql.as_string(cursor.cursor)) if hasattr(sql, "as_string") else ""


def tracker_of(connection: Connection) -> Tracker:
    for wrapper in connection.execute_wrappers:
        if isinstance(wrapper, Tracker):
            return wrapper
    # At the front, since a user's `with execute_wrapper()` removes the last one as it ends.
    connection.execute_wrappers.insert(0, tracker := Tracker(connection))
    return tracker


def may_have_own_writes() -> bool:
    return bool(busy_trackers) or _deferred.get() is not None


def has_own_writes(schema: Schema, alias: str) -> bool:
    """Tell whether the caller has changed rows of this index that Redis does not have."""
    tracker = tracker_of(connections[alias])
    if tracker in busy_trackers and tracker.has_written(schema):
        return True
    deferred = (_deferred.get() or {}).get(alias)
    return deferred is not None and schema in deferred.rows


def _unsynced(alias: str) -> list[Pending]:
    deferred = (_deferred.get() or {}).get(alias)
    return [tracker_of(connections[alias]).pending, *([deferred] if deferred else [])]


def own_entries(schema: Schema, alias: str) -> int:
    """Return about how many entries the caller's unsynced writes have made."""
    return sum(pending.rows.get(schema, 0) for pending in _unsynced(alias))


def unlogged_entries(schema: Schema, alias: str) -> list[journal.Entry]:
    """Return the entries that the caller has yet to write to the journal."""
    sources = [pending.unlogged.get(schema, {}) for pending in _unsynced(alias)]
    return [journal.Entry(0, name, key) for s in sources for name in s for key in s[name]]


@async_unsafe("deferred_sync() blocks as it ends. Use it inside a sync_to_async() function.")
def _refuse_event_loop() -> None:
    """Fail at the start of the block, before it has writes that could not be synced."""


@contextmanager
def deferred_sync() -> Iterator[None]:
    """Sync the writes of this block when it ends, in batches. Until then SQL answers its reads."""
    _refuse_event_loop()
    if _deferred.get() is not None:
        yield
        return
    deferred: dict[str, Pending] = {}
    token = _deferred.set(deferred)
    try:
        yield
    finally:
        _deferred.reset(token)
        for alias, pending in deferred.items():
            tracker = tracker_of(connections[alias])
            tracker.changes().absorb(pending)
            tracker.schedule()
