"""Install, list and remove the triggers that fill the journal.

A trigger names only the journal and key columns of its own table, so that it outlives
migrations, and it fails no write: docs/guarantees.md has the details.
"""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from hashlib import sha256
from typing import Any

from django.db import DatabaseError
from django.db.backends.utils import split_identifier

from ...exceptions import IndexUnavailable
from .. import journal, truncation
from ..connections import Connection, execute, private, transaction
from . import mysql, postgresql, sqlite

PREFIX = "redis_indexer_"
PATIENCE_SECONDS = 60
_DIALECTS: dict[str, Any] = {"postgresql": postgresql, "sqlite": sqlite, "mysql": mysql}


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:10]


def prefix(label: str) -> str:
    return f"{PREFIX}{_digest(label)}_"


def _wanted(connection: Connection, label: str, sources: Iterable[str]) -> dict[str, Any]:
    return {
        f"{prefix(label)}{_digest(source)}_{event.lower()}": (source, event)
        for source in sources
        for event in _DIALECTS[connection.vendor].events(source)
    }


def installed(connection: Connection, label: str | None = None) -> dict[str, tuple[str, bool]]:
    """Return the table of each trigger and whether it is enabled, by the trigger's name."""
    rows = execute(connection, _DIALECTS[connection.vendor].INSTALLED)
    start = prefix(label) if label else PREFIX
    return {name: (table, bool(on)) for name, table, on in rows if name.startswith(start)}


def missing(connection: Connection, label: str, sources: Iterable[str]) -> dict[str, Any]:
    wanted = _wanted(connection, label, sources)
    found = installed(connection, label) if wanted else {}
    return {name: each for name, each in wanted.items() if not _works(found.get(name), each[0])}


def _works(trigger: tuple[str, bool] | None, source: str) -> bool:
    """A trigger follows its table when that is renamed, and another may then take the name."""
    table = split_identifier(json.loads(source)[0])[1]
    # PostgreSQL cuts long names, and MySQL may lower them.
    return trigger is not None and trigger[1] and trigger[0][:63].lower() == table[:63].lower()


def install(alias: str, label: str, sources: Sequence[str], catch_up: bool) -> bool:
    """Add the missing triggers, if any. ``catch_up`` journals that writes may have gone unseen."""
    with private(alias) as connection:
        lacking = missing(connection, label, sources)
        for name, (source, event) in lacking.items():
            create = partial(_create, connection, name, label, source, event, catch_up)
            _persist(connection, create, f"install a trigger on {json.loads(source)[0]}")
        truncation.notice(connection, label, sources)
    return bool(lacking)


def _create(
    connection: Connection, name: str, label: str, source: str, event: str, catch_up: bool
) -> None:
    dialect = _DIALECTS[connection.vendor]
    if old := installed(connection, label).get(name):
        if _works(old, source):  # Another process was quicker.
            return
        execute(connection, dialect.drop(name))
    for statement in dialect.create(connection, name, event, label, source):
        execute(connection, statement)
    if catch_up:
        journal.add(connection, label, source, [journal.EVERY_ROW])


def remove(alias: str, label: str, keep: Iterable[str] = ()) -> None:
    with private(alias) as connection:
        wanted, drop = _wanted(connection, label, keep), _DIALECTS[connection.vendor].drop
        for name, (table, _) in installed(connection, label).items():
            if name not in wanted:
                remove_one = partial(execute, connection, drop(name))
                _persist(connection, remove_one, f"remove a trigger from {table}")


def removal_statements(connection: Connection) -> list[str]:
    """Return the SQL that removes every trigger of the library, and what they call."""
    return [_DIALECTS[connection.vendor].drop(name) for name in installed(connection)]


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
