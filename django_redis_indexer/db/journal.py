"""The journal: the keys of changed rows, written in the transaction that changed them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from . import state
from .connections import Connection, execute, placeholders
from .state import State
from .tables import JOURNAL, STATE

EVERY_ROW = "*"  # The key of an entry for a change that names no rows, such as TRUNCATE.
BY_ID = "id"  # The source of an entry whose key is a row's id, as the signal handlers write it.
# Losing a settlement in a crash only repeats a sync, so it need not wait for PostgreSQL's disk.
_UNHURRIED = "set_config('synchronous_commit', 'off', true) IS NOT NULL"


class Entry(NamedTuple):
    id: int
    source: str
    key: str


def is_serial(connection: Connection) -> bool:
    """With one writer at a time, entries commit in order and one id can mark the progress.

    That matters on SQLite, where a reader that deleted entries could fail a user's transaction.
    """
    return bool(connection.vendor == "sqlite")


def read(
    connection: Connection,
    label: str,
    limit: int,
    after: int = 0,
    kept_for: int | None = None,
    condition: str = "",
) -> tuple[State | None, list[Entry]]:
    """Return the state and the first entries, from one snapshot.

    Entries that are kept for a generation are read only with its number as ``kept_for``.
    Nothing is read unless the ``condition`` of a View holds.
    """
    rows = execute(
        connection,
        f"SELECT {state.columns(connection)}, j.id, j.source, j.row_key FROM {STATE} s LEFT JOIN ("
        f"SELECT id, source, row_key FROM {JOURNAL} WHERE label = %s AND id > %s "
        f"AND (kept_for IS NULL OR kept_for = %s) ORDER BY id LIMIT {limit:d}"
        f") j ON 1 = 1 WHERE s.label = %s{condition}",
        [label, after, kept_for or 0, label],
    )
    if not rows:
        return None, []
    entries = [Entry(*row[state.WIDTH :]) for row in rows if row[state.WIDTH] is not None]
    return state.parse(connection, rows[0]), entries


def add(connection: Connection, label: str, source: str, keys: Iterable[str]) -> None:
    """Do a trigger's work, if the index exists."""
    for key in keys:
        execute(
            connection,
            f"INSERT INTO {JOURNAL} (label, source, row_key) "
            f"SELECT label, %s, %s FROM {STATE} WHERE label = %s",
            [source, key, label],
        )


def backlog(connection: Connection, label: str, after: int = 0) -> int:
    sql = f"SELECT COUNT(*) FROM {JOURNAL} WHERE label = %s AND id > %s"
    return int(execute(connection, sql, [label, after])[0][0])


def is_longer(connection: Connection, label: str, limit: int, after: int, kept_for: int) -> bool:
    """Tell whether read() has more than ``limit`` entries to give, without counting them all."""
    sql = (
        f"SELECT 1 FROM {JOURNAL} WHERE label = %s AND id > %s "
        "AND (kept_for IS NULL OR kept_for = %s) LIMIT 1 OFFSET %s"
    )
    return bool(execute(connection, sql, [label, after, kept_for, limit]))


def has_only_keys(connection: Connection, label: str, at_most: int) -> bool:
    """Tell whether the entries still to be applied are so few, and each names its row."""
    ((count, sweeping),) = execute(
        connection,
        f"SELECT COUNT(*), COUNT(CASE row_key WHEN %s THEN 1 END) FROM (SELECT row_key "
        f"FROM {JOURNAL} WHERE label = %s AND kept_for IS NULL LIMIT {at_most + 1:d}) few",
        [EVERY_ROW, label],
    )
    return bool(count <= at_most and not sweeping)


def last_id(connection: Connection) -> int:
    """Return the highest id that a serial journal has ever given out."""
    rows = execute(connection, "SELECT seq FROM sqlite_sequence WHERE name = %s", [JOURNAL])
    return int(rows[0][0]) if rows else 0


def settle(
    connection: Connection,
    label: str,
    ids: Sequence[int],
    keep_for: int | None,
    condition: str = "",
) -> None:
    """Delete exactly these entries, or mark them as still due to a generation that is building."""
    which = f"label = %s AND id IN ({placeholders(len(ids))})"
    table, params = JOURNAL, [label, *ids]
    if connection.vendor == "postgresql" and len(ids) == 1:
        which += f" AND {_UNHURRIED}"  # One row cannot deadlock, and this is quicker to plan.
    elif connection.vendor == "postgresql":
        # ARRAY() runs once. IN would run for each entry, if the journal was empty when analyzed.
        # The planner may then also leave a list out of the index scan, but never a range.
        span = f"id BETWEEN {min(ids):d} AND {max(ids):d}"
        which = (
            f"label = %s AND {span} AND id = ANY (ARRAY("
            f"SELECT id FROM {JOURNAL} WHERE {span} AND {which} "
            f"FOR UPDATE SKIP LOCKED)) AND {_UNHURRIED}"
        )
        params.insert(0, label)
    elif connection.vendor == "mysql":
        table += " FORCE INDEX (PRIMARY)"  # A scan would wait for entries not yet committed.
    if keep_for:
        change = f"UPDATE {table} SET kept_for = {keep_for:d}"
    else:
        change = f"DELETE {JOURNAL if connection.vendor == 'mysql' else ''} FROM {table}"
    execute(connection, f"{change} WHERE {which}{condition}", params)


def trim(connection: Connection, label: str, position: int) -> None:
    """Delete a serial journal's entries up to a position, unless another writer is at work."""
    with _impatient(connection):
        execute(
            connection, f"DELETE FROM {JOURNAL} WHERE label = %s AND id <= %s", [label, position]
        )


@contextmanager
def _impatient(connection: Connection) -> Iterator[None]:
    ((usual,),) = execute(connection, "PRAGMA busy_timeout")
    execute(connection, "PRAGMA busy_timeout = 20")
    try:
        yield
    finally:
        execute(connection, f"PRAGMA busy_timeout = {usual:d}")


def kept(connection: Connection, label: str, number: int, after: int, limit: int) -> list[Entry]:
    """Return entries that are due to a building generation. A serial journal keeps them all."""
    marked = "" if is_serial(connection) else f"AND kept_for = {number:d}"
    sql = f"SELECT id, source, row_key FROM {JOURNAL} WHERE label = %s AND id > %s {marked}"
    rows = execute(connection, f"{sql} ORDER BY id LIMIT {limit:d}", [label, after])
    return [Entry(*row) for row in rows]


def id_batches(connection: Connection, label: str, condition: str = "1 = 1") -> Iterator[list[int]]:
    sql = f"SELECT id FROM {JOURNAL} WHERE label = %s AND id > %s AND {condition} ORDER BY id"
    ids = [0]
    while ids := [row[0] for row in execute(connection, f"{sql} LIMIT 900", [label, ids[-1]])]:
        yield ids


def delete_where(connection: Connection, label: str, condition: str = "1 = 1") -> None:
    """Delete in batches, which hold no lock for long."""
    for ids in id_batches(connection, label, condition):
        settle(connection, label, ids, None)
