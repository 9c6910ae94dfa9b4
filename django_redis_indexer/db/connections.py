"""The connections and statements that the library uses for its own work."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from django.core.signals import request_started
from django.db import DatabaseError, DataError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from ..compat.hooks import in_test_case as in_test_case

Connection = BaseDatabaseWrapper
Run = Callable[[Connection, str, Sequence[Any]], list[Any]]  # execute() or execute_logged().
LOCK_SECONDS = 1
# True while a statement runs that the ORM or this library wrote, as opposed to a raw one.
is_generated_sql: ContextVar[bool] = ContextVar("redis_indexer_generated", default=False)
_SHORT_LOCK_WAITS = "SET LOCAL lock_timeout = '200ms'"
_UNDO = "ROLLBACK TO redis_indexer; RELEASE redis_indexer"
_NO_SUCH_SAVEPOINT = 1305
# A subquery with several rows, a function that raises, and a number out of range.
_BAD_VALUES = {"21000", 1242, "P0001", 1644, 1690}
_BAD_VALUES_IN_SQLITE = (
    "Could not decode to UTF-8",
    "user-defined function raised",
    "integer overflow",
    "malformed JSON",
)


def execute(connection: Connection, sql: str, params: Sequence[object] | None = None) -> list[Any]:
    """Run bookkeeping unseen by the query log, where it would make assertNumQueries() flaky."""
    connection.ensure_connection()
    with connection.wrap_database_errors, closing(connection.create_cursor()) as cursor:
        cursor.execute(sql, params, **_unprepared(connection))
        # Looking first at the statement spares psycopg from describing every column.
        return list(cursor.fetchall()) if sql.startswith("SELECT") or cursor.description else []


def _unprepared(connection: Connection) -> dict[str, bool]:
    """Several statements cannot be prepared as one, and most of ours are never the same twice."""
    return {"prepare": False} if connection.Database.__name__ == "psycopg" else {}  # type: ignore[attr-defined]


def execute_logged(connection: Connection, sql: str, params: Sequence[Any]) -> list[Any]:
    token = is_generated_sql.set(True)
    try:
        with connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())
    finally:
        is_generated_sql.reset(token)


def run_hooks(connection: Connection) -> None:
    """Let a tenant package set search_path, which it does when Django is asked for a cursor.

    execute() goes past that, so it could otherwise see other tables than the next query does.
    """
    if connection.vendor == "postgresql":
        connection.cursor().close()


def error_code(error: DatabaseError) -> Any:
    """Return PostgreSQL's SQLSTATE, SQLite's primary result code, or MySQL's error number."""
    cause = error.__cause__
    if code := getattr(cause, "sqlite_errorcode", None):
        return code & 0xFF
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or error.args[0]


def is_about_a_value(error: Exception) -> bool:
    """Tell whether a SELECT failed for what some row holds, and would work for others."""
    if isinstance(error, DataError) or str(error).startswith(_BAD_VALUES_IN_SQLITE):
        return True
    return (
        isinstance(error, DatabaseError) and bool(error.args) and error_code(error) in _BAD_VALUES
    )


def placeholders(count: int) -> str:
    return ", ".join(["%s"] * count)


def in_transaction(connection: Connection, ask: bool = True) -> bool:
    """Also true after a BEGIN sent as raw SQL, which Django does not know of.

    Without ``ask`` it sends nothing to MySQL, and says True when in doubt.
    """
    driver = connection.connection
    if driver is None:
        return not connection.settings_dict["AUTOCOMMIT"]
    if connection.in_atomic_block or not connection.autocommit:
        return True
    if connection.vendor == "postgresql":
        return not driver.closed and driver.info.transaction_status != 0
    if connection.vendor == "sqlite":
        return bool(driver.in_transaction)
    # MySQL's driver does not tell, so the server is asked after a raw statement: see capture.py.
    if ask and getattr(connection, "redis_indexer_began", False):
        connection.redis_indexer_began = _keeps_savepoints(connection)  # type: ignore[attr-defined]
    return not driver.get_autocommit() or getattr(connection, "redis_indexer_began", False)


def _keeps_savepoints(connection: Connection) -> bool:
    try:
        execute(connection, "SAVEPOINT redis_indexer")
        execute(connection, "RELEASE SAVEPOINT redis_indexer")
    except DatabaseError as error:
        return bool(error_code(error) != _NO_SUCH_SAVEPOINT)
    return True


def is_serializable(connection: Connection) -> bool:
    """Such a transaction would conflict with every writer if it read the end of the journal."""
    if connection.vendor != "postgresql" or not in_transaction(connection):
        return False
    return execute(connection, "SHOW transaction_isolation") == [("serializable",)]


def is_in_memory(connection: Connection) -> bool:
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())  # type: ignore[attr-defined]


@contextmanager
def private(alias: str, lock_seconds: float = LOCK_SECONDS) -> Iterator[Connection]:
    """Open a connection that is outside the caller's transaction.

    On PostgreSQL only transaction() limits lock waits: a pooler would pass a session's limit on.
    """
    shared: Connection = connections[alias]
    if is_in_memory(shared):  # No other connection could find it, or write to it.
        yield shared
        return
    # The caller may hold the pool's last connection.
    settings = _without_pool(shared)
    settings["AUTOCOMMIT"] = True
    if shared.vendor == "sqlite":
        settings["OPTIONS"]["timeout"] = lock_seconds
    connection = type(shared)(settings, alias)
    try:
        connection.ensure_connection()
        if connection.vendor == "mysql":
            # Only MariaDB can be told not to wait at all.
            least = 0 if lock_seconds == 0 and connection.mysql_is_mariadb else 1  # type: ignore[attr-defined]
            execute(
                connection, "SET SESSION lock_wait_timeout = %s", [max(least, int(lock_seconds))]
            )
        run_hooks(connection)
        yield connection
    finally:
        connection.close()


def _without_pool(connection: Connection) -> dict[str, Any]:
    options = dict(connection.settings_dict["OPTIONS"])
    options.pop("pool", None)
    return {**connection.settings_dict, "OPTIONS": options}


def this_thread() -> tuple[int, int]:
    """A forked process has the thread id of its parent."""
    return os.getpid(), threading.get_ident()


_loading = {this_thread()}
request_started.connect(lambda **_: _loading.clear(), weak=False)


def may_be_loading() -> bool:
    """Tell whether this may be a server that loads the application, and then forks its workers."""
    return this_thread() in _loading


def unshared_with_forks(connection: Connection) -> AbstractContextManager[None]:
    return left_as_found(connection) if may_be_loading() else nullcontext()


@contextmanager
def left_as_found(connection: Connection) -> Iterator[None]:
    """Leave no connection or pool open that is closed now, since forks would share it."""
    if connection.connection is not None:
        yield
        return
    usual = connection.settings_dict
    # Closing a pool afterwards would fail the threads that had begun to wait for it.
    if connection.vendor == "postgresql" and connection.pool and connection.pool.closed:  # type: ignore[attr-defined]
        connection.settings_dict = _without_pool(connection)
    try:
        with closing(connection):
            yield
    finally:
        connection.settings_dict = usual


@contextmanager
def borrowed(connection: Connection) -> Iterator[Connection]:
    """Use the caller's connection. Neither a failure nor a lock outlasts the block."""
    if not connection.in_atomic_block:
        connection.close_if_health_check_failed()
    run_hooks(connection)
    with savepoint(connection, _SHORT_LOCK_WAITS):
        yield connection


@contextmanager
def savepoint(connection: Connection, first: str = "") -> Iterator[None]:
    """Keep a read that fails from aborting PostgreSQL's transaction, if one is open."""
    if connection.vendor != "postgresql" or not in_transaction(connection):
        yield
        return
    execute(connection, f"SAVEPOINT redis_indexer; {first}")
    try:
        yield
    finally:
        execute(connection, _UNDO)


def select_aside(connection: Connection, sql: str) -> Any:
    """Return one value from PostgreSQL as within borrowed(), but in one round trip."""
    # psycopg2 gives only the result of the last statement.
    if not in_transaction(connection) or connection.Database.__name__ == "psycopg2":  # type: ignore[attr-defined]
        with borrowed(connection):
            return execute(connection, sql)[0][0]
    run_hooks(connection)
    try:
        with connection.wrap_database_errors, closing(connection.create_cursor()) as cursor:
            cursor.execute(
                f"SAVEPOINT redis_indexer; {_SHORT_LOCK_WAITS}; {sql}; {_UNDO}", prepare=False
            )
            while not cursor.description:
                cursor.nextset()
            return cursor.fetchone()[0]
    except DatabaseError:
        execute(connection, _UNDO)
        raise


def outside_transaction(connection: Connection) -> AbstractContextManager[Connection]:
    if in_transaction(connection):
        return private(connection.alias, lock_seconds=0.2)
    return nullcontext(connection)


@contextmanager
def brief_lock_waits(connection: Connection) -> Iterator[None]:
    """Fail a read of a table that someone has locked, and leave the connection as it was."""
    if connection.vendor == "mysql":
        ((usual,),) = execute(connection, "SELECT @@SESSION.lock_wait_timeout")
        execute(connection, "SET SESSION lock_wait_timeout = 1")
        try:
            yield
        finally:
            execute(connection, f"SET SESSION lock_wait_timeout = {usual:d}")
    else:
        needed = connection.vendor == "postgresql" and not in_transaction(connection)
        with transaction(connection) if needed else nullcontext():
            yield


@contextmanager
def transaction(connection: Connection) -> Iterator[None]:
    """A transaction that gives up on a lock before it holds up those who queue behind it.

    atomic() finds its connection by alias, so it cannot serve a private one.
    """
    begin = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED"}
    execute(connection, begin.get(connection.vendor, "BEGIN"))
    try:
        if connection.vendor == "postgresql":
            execute(connection, _SHORT_LOCK_WAITS)
        yield
        execute(connection, "COMMIT")
    except BaseException:
        with suppress(DatabaseError):
            execute(connection, "ROLLBACK")
        raise
