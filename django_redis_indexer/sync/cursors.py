"""Tell the tracker of the writes that Django's execute wrappers never see."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.db import connections
from django.db.backends.utils import CursorWrapper

from ..compat.hooks import django_callproc, django_executescript, replace_cursor_methods
from ..db.connections import Connection
from .capture import text_of, tracker_of

Cursor = Any  # Each driver has a class of its own.


def install() -> None:
    replace_cursor_methods(callproc, executescript)


def track_copy(connection: Connection) -> None:
    if connection.vendor == "postgresql":
        driver = connection.connection
        driver.cursor_factory = _with_tracked_copy(driver.cursor_factory)


@contextmanager
def _tracked(cursor: Cursor, sql: object) -> Iterator[None]:
    try:
        yield
    finally:
        for connection in connections.all(initialized_only=True):
            if connection.connection is cursor.connection:
                tracker_of(connection).may_have_written(text_of(sql, cursor), cursor.rowcount)


def callproc(self: CursorWrapper, procname: str, *args: Any, **kwargs: Any) -> object:
    def run(*_: object) -> Any:
        return django_callproc(self, procname, *args, **kwargs)

    verb = {"postgresql": "SELECT", "mysql": "CALL"}.get(self.db.vendor)
    if not verb:
        return run()
    return tracker_of(self.db)(run, f"{verb} {procname}()", None, False, {"cursor": self})


def executescript(self: Cursor, script: str, /) -> Cursor:
    with _tracked(self, script):
        return django_executescript(self, script)


@cache
def _with_tracked_copy(base: Any) -> Any:
    """Extend the driver's own class, since callers often reach past Django's cursor for COPY."""
    if hasattr(base, "is_tracked"):  # A pool has lent this connection before.
        return base

    class Psycopg(base):  # type: ignore[misc]
        is_tracked = True

        @contextmanager
        def copy(self, statement: object, *args: object, **kwargs: object) -> Iterator[object]:
            with _tracked(self, statement), super().copy(statement, *args, **kwargs) as copy:
                yield copy

    class Psycopg2(base):  # type: ignore[misc]
        is_tracked = True

        def copy_expert(self, sql: object, *args: object, **kwargs: object) -> None:
            with _tracked(self, sql):
                super().copy_expert(sql, *args, **kwargs)

        def copy_from(self, file: object, table: str, *args: object, **kwargs: object) -> None:
            with _tracked(self, f"COPY {table} FROM STDIN"):
                super().copy_from(file, table, *args, **kwargs)

    return Psycopg2 if hasattr(base, "copy_expert") else Psycopg
