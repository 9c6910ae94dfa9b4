"""The journal: a log of the keys of changed rows, written in the transaction that changed them.

Each consumer keeps its own position in the journal. A position's format depends on the vendor.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.db import DatabaseError

from ...storage.batching import batches
from ..connections import Connection, borrowed, execute, is_serializable
from ..state import State
from ..tables import JOURNAL, STATE
from . import mysql, postgresql, sqlite
from .events import BY_ID, EVERY_ROW, START, Event, Page

__all__ = ["BY_ID", "EVERY_ROW", "START", "Event", "Page"]

KEEP = 100_000  # Events kept per index, so that a Redis restored from a snapshot can catch up.
_VENDORS: dict[str, Any] = {"postgresql": postgresql, "sqlite": sqlite, "mysql": mysql}


def read(
    connection: Connection, current: State, position: str, limit: int, token: str = "''"
) -> Page:
    """Return the first events past a position, with the value of the SQL expression ``token``."""
    page: Page = _VENDORS[connection.vendor].read(connection, current, position, limit, token)
    return page


def newest(connection: Connection, label: str, count: int) -> list[Event]:
    order = "txid DESC, id DESC" if connection.vendor == "postgresql" else "id DESC"
    sql = f"SELECT source, row_key FROM {JOURNAL} WHERE label = %s ORDER BY {order} LIMIT {count:d}"
    return [Event(*row) for row in execute(connection, sql, [label])]


def may_have_own_events(connection: Connection, label: str) -> bool:
    """Only PostgreSQL can tell the open transaction's events from the others."""
    if connection.vendor != "postgresql":
        return True
    if execute(connection, "SELECT pg_current_xact_id_if_assigned()") == [(None,)]:
        return False
    with suppress(DatabaseError), borrowed(connection):
        return is_serializable(connection) or postgresql.has_own_events(connection, label)
    return True


def number(connection: Connection, label: str) -> None:
    """On MySQL, number the newest events. A position cannot pass an unnumbered event."""
    if connection.vendor == "mysql":
        mysql.number(connection, label, batches=1)


def end(connection: Connection, label: str) -> str:
    """Return the position past what is committed now."""
    return str(_VENDORS[connection.vendor].end(connection, label))


def begin(connection: Connection, label: str) -> str:
    """Return a new consumer's position. Adds an empty event for that position to refer to."""
    if connection.vendor == "postgresql":
        postgresql.prepare(connection, label)
    add(connection, label, [Event("", "")])
    return end(connection, label)


def add(connection: Connection, label: str, events: Sequence[Event]) -> None:
    """Add events to the journal as a trigger would, if the index exists."""
    for some in batches(events, 400):
        rows = " UNION ALL ".join(["SELECT %s AS source, %s AS row_key"] * len(some))
        execute(
            connection,
            f"INSERT INTO {JOURNAL} (label, source, row_key) "
            f"SELECT label, source, row_key FROM {STATE}, ({rows}) given WHERE label = %s",
            [*(part for event in some for part in event), label],
        )


def size(connection: Connection, label: str) -> int:
    return int(
        execute(connection, f"SELECT COUNT(*) FROM {JOURNAL} WHERE label = %s", [label])[0][0]
    )


def trim(connection: Connection, current: State) -> None:
    """Delete all but the newest events. A consumer that needed the others will notice."""
    if connection.vendor != "sqlite":
        _VENDORS[connection.vendor].trim(connection, current, KEEP)


def clear(connection: Connection, label: str) -> None:
    _VENDORS[connection.vendor].clear(connection, label)
