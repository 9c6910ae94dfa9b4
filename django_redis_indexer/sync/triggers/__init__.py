"""Install, list and remove the triggers that fill the journal.

A trigger names only the journal and key columns of its own table, so that it outlives
migrations, and it fails no write: docs/guarantees.md has the details.
"""

import json
import time
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import sha256
from typing import Any

from django.db import DatabaseError

from ...exceptions import IndexUnavailable
from .. import journal
from ..database import Connection, execute, private, transaction
from . import mysql, postgresql, sqlite

PREFIX = "redis_indexer_"
PATIENCE_SECONDS = 60
_DIALECTS: dict[str, Any] = {"postgresql": postgresql, "sqlite": sqlite, "mysql": mysql}


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:10]


def _prefix(label: str) -> str:
    return f"{PREFIX}{_digest(label)}_"


def _wanted(connection: Connection, label: str, sources: Iterable[str]) -> dict[str, Any]:
    return {
        f"{_prefix(label)}{_digest(source)}_{event.lower()}": (source, event)
        for source in sources
        for event in _DIALECTS[connection.vendor].events(source)
    }


def installed(connection: Connection, label: str | None = None) -> dict[str, tuple[str, bool]]:
    """Return the table of each trigger and whether it is enabled, by the trigger's name."""
    rows = execute(connection, _DIALECTS[connection.vendor].INSTALLED)
    prefix = _prefix(label) if label else PREFIX
    return {name: (table, bool(on)) for name, table, on in rows if name.startswith(prefix)}


def missing(connection: Connection, label: str, sources: Iterable[str]) -> dict[str, Any]:
    wanted = _wanted(connection, label, sources)
    working = (
        {name for name, (_, on) in installed(connection, label).items() if on} if wanted else ()
    )
    return {name: details for name, details in wanted.items() if name not in working}


def install(alias: str, label: str, sources: Iterable[str], catch_up: bool) -> None:
    """Add the missing triggers. ``catch_up`` journals that writes may have gone unseen."""
    with private(alias) as connection:
        for name, (source, event) in missing(connection, label, sources).items():
            create = partial(_create, connection, name, label, source, event, catch_up)
            _persist(connection, create, f"install a trigger on {json.loads(source)[0]}")


def _create(
    connection: Connection, name: str, label: str, source: str, event: str, catch_up: bool
) -> None:
    dialect, (table, *columns) = _DIALECTS[connection.vendor], json.loads(source)
    old_table, enabled = installed(connection, label).get(name, (None, False))
    if enabled:  # Another process was quicker.
        return
    if old_table:
        execute(connection, dialect.drop(connection, name, old_table))
    for statement in dialect.create(connection, name, table, columns, event, label, source):
        execute(connection, statement)
    if catch_up:
        journal.add(connection, label, source, [journal.EVERY_ROW])


def remove(alias: str, label: str, keep: Iterable[str] = ()) -> None:
    with private(alias) as connection:
        wanted, drop = _wanted(connection, label, keep), _DIALECTS[connection.vendor].drop
        for name, (table, _) in installed(connection, label).items():
            if name not in wanted:
                remove_one = partial(execute, connection, drop(connection, name, table))
                _persist(connection, remove_one, f"remove a trigger from {table}")


def removal_statements(connection: Connection) -> list[str]:
    """Return the SQL that removes every trigger of the library, and what they call."""
    dialect = _DIALECTS[connection.vendor]
    found = installed(connection).items()
    return [*(dialect.drop(connection, name, on) for name, (on, _) in found), *dialect.CLEAN_UP]


def _persist(connection: Connection, change: Callable[[], object], aim: str) -> None:
    """Retry with short waits, since writes would queue behind one long wait for the lock."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            with transaction(connection):
                change()
            return
        except DatabaseError as error:
            busy = any(word in str(error).lower() for word in ("lock", "concurrently", "exists"))
            if not busy or time.monotonic() > deadline:
                hint = "A long transaction is using the table." if busy else _REFUSED
                raise IndexUnavailable(f"Could not {aim}: {error}. {hint}") from error
            time.sleep(0.3)


_REFUSED = 'If the database cannot have triggers, set REDIS_INDEXER["TRIGGERS"] to False.'
