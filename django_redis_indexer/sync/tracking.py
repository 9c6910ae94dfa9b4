"""Notice each write on a connection, and sync when it commits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet, ref

from django.db import connections

from ..indexes.schema import Schema
from . import journal, triggers
from .database import Connection, in_test_case, in_transaction
from .pending import Pending
from .statements import READS, effect_of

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
        if not isinstance(sql, str) or READS.match(sql):
            return execute(sql, params, many, context)
        connection, cursor = self.connection, context["cursor"]
        effect = effect_of(sql, connection.vendor)
        if effect.verb == "ALTER" and connection.vendor == "sqlite":
            triggers.sqlite.make_way(connection, sql)
        result = execute(sql, params, many, context)
        if effect.verb in ("BEGIN", "START", "COMMIT", "END", "ROLLBACK"):
            self._follow_raw_transaction(effect.verb, sql)
        for schema in effect.rewritten:
            self.changes().add_entry(schema, "", journal.EVERY_ROW)
        if effect.changed and cursor.description and connection.vendor == "sqlite":
            self._wait_for_close(cursor, effect.changed)
        elif effect.changed or effect.rewritten:
            self._count(effect.changed, cursor.rowcount)
        return result

    def _follow_raw_transaction(self, verb: str, sql: str) -> None:
        if "SAVEPOINT" not in sql.upper():
            self.connection.redis_indexer_began = verb in ("BEGIN", "START")
            if verb in ("COMMIT", "END"):
                self.schedule()

    def _wait_for_close(self, cursor: Any, schemas: Any) -> None:
        """SQLite commits a statement that returns rows only after they have been read."""
        inner = cursor.cursor

        def close() -> None:
            vars(cursor).pop("close", None)
            rows = inner.rowcount
            inner.close()
            self._count(schemas, rows)

        if in_transaction(self.connection):
            self._count(schemas, 1000)  # The rows are not counted yet, and a batch has fewer.
        else:
            cursor.close = close

    def _count(self, schemas: Any, rows: int) -> None:
        pending = self.changes()
        for schema in schemas:
            pending.add(schema, max(rows, 1))
        self.schedule()

    def changes(self) -> Pending:
        busy_trackers.add(self)
        return self.pending

    def schedule(self) -> None:
        connection = self.connection
        if not in_transaction(connection):
            self.flush()
        elif connection.in_atomic_block and not in_test_case(connection):
            # First, so that the user's own hooks find the index current and cannot cancel this.
            hooks = connection.run_on_commit
            if not hooks or hooks[0][1] != self.flush:
                hooks.insert(0, (set(), self.flush, True))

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
            self.flush()  # The transaction was rolled back, or committed by hand.
        elif connection.in_atomic_block and connection.commit_on_exit:
            hooked = connection.run_on_commit and connection.run_on_commit[0][1] == self.flush
            if not hooked and not in_test_case(connection):
                return False  # What is pending is from a transaction that was rolled back.
        return schema in self.pending.rows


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


def unlogged_entries(schema: Schema, alias: str) -> list[journal.Entry]:
    """Return the entries that the caller has yet to write to the journal."""
    waiting = [tracker_of(connections[alias]).pending, (_deferred.get() or {}).get(alias)]
    sources = [pending.unlogged.get(schema, {}) for pending in waiting if pending]
    return [journal.Entry(0, name, key) for s in sources for name in s for key in s[name]]


@contextmanager
def deferred_sync() -> Iterator[None]:
    """Sync the writes of this block when it ends, in batches. Until then SQL answers its reads."""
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
