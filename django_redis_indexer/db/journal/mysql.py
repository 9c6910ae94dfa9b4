"""MySQL does not say which transactions are open, so events are numbered once they are seen.

An event's number is a ``tick``: a timestamp that only rises, assigned under a lock on the state
row. A position is ``[tick, id]``. A read-only session reads unnumbered events, but cannot move its
position past them.
"""

import json
import time
from collections.abc import Sequence

from django.db import OperationalError

from .. import identity
from ..connections import Connection, error_code, execute, in_transaction, transaction
from ..state import State
from ..tables import JOURNAL, STATE
from .events import START, Event, Page

BATCH = 5000
_LOCKED_OR_DENIED = 1205, 3572, 1142, 1792
_IN_ORDER = f"FROM {JOURNAL} FORCE INDEX (in_order) WHERE label = %s"
_BY_ID = f"{JOURNAL} FORCE INDEX (PRIMARY)"  # A scan would wait for events not yet committed.


def read(connection: Connection, current: State, position: str, limit: int, token: str) -> Page:
    last, label = json.loads(position), current.label
    tick, number = last or (0, 0)
    select = f"SELECT tick, id, source, row_key {_IN_ORDER}"
    found = execute(
        connection,
        f"SELECT * FROM (SELECT {token} AS token) once LEFT JOIN ("
        f"({select} AND (tick = {tick:d} AND id >= {number:d} OR tick > {tick:d}) "
        f"ORDER BY tick, id LIMIT {limit + 2:d}) UNION ALL "
        f"({select} AND tick IS NULL ORDER BY tick, id LIMIT {limit + 1:d})) listed ON true",
        [label, label],
    )
    rows = sorted(row[1:] for row in found if row[1])
    seen = bool(rows) and list(rows[0][:2]) == last
    unread = rows[seen:] + [row[1:] for row in found if row[2] and not row[1]]
    more, rows_read = len(unread) > limit, unread[:limit]
    passed = [row for row in rows_read if row[0]]
    # No variable gives the open transaction's isolation level, so assume REPEATABLE READ.
    has_fixed_snapshot = in_transaction(connection)
    return Page(
        [Event(*row[2:]) for row in rows_read],
        json.dumps(passed[-1][:2]) if passed else position,
        more,
        known=seen or (has_fixed_snapshot and not rows if last else not more),
        token=found[0][0],
        committed=not has_fixed_snapshot,
    )


def number(connection: Connection, label: str, batches: float = float("inf")) -> None:
    """Give committed events a tick, so that positions can pass them. Needs write access."""
    unnumbered = f"SELECT id {_IN_ORDER} AND tick IS NULL LIMIT {BATCH}"
    while batches and not in_transaction(connection):
        ids = [each for (each,) in execute(connection, unnumbered, [label])]
        if not ids or not identity.is_writable(connection):
            return
        with transaction(connection):
            if not _lock(connection, label):
                return
            ((last,),) = execute(connection, f"SELECT MAX(tick) {_IN_ORDER}", [label])
            tick = max((last or 0) + 1, time.time_ns() // 1000)
            which = f"tick IS NULL AND {_among(ids)}"
            execute(connection, f"UPDATE {_BY_ID} SET tick = {tick:d} WHERE {which}")
        batches = batches - 1 if len(ids) == BATCH else 0


def _lock(connection: Connection, label: str) -> bool:
    """Return False if another session is numbering, or this role may only read."""
    try:
        execute(connection, f"SELECT 1 FROM {STATE} WHERE label = %s FOR UPDATE NOWAIT", [label])
    except OperationalError as error:
        if error_code(error) not in _LOCKED_OR_DENIED:
            raise
        return False
    return True


def _among(ids: Sequence[int]) -> str:
    return f"id IN ({', '.join(f'{each:d}' for each in ids)})"


def end(connection: Connection, label: str) -> str:
    number(connection, label)
    sql = f"SELECT tick, id {_IN_ORDER} AND tick > 0 ORDER BY tick DESC, id DESC LIMIT 1"
    rows = execute(connection, sql, [label])
    return json.dumps(rows[0]) if rows else START


def trim(connection: Connection, current: State, keep: int) -> None:
    number(connection, current.label)
    newest = f"SELECT tick, id {_IN_ORDER} AND tick > 0 ORDER BY tick DESC, id DESC"
    for tick, last in execute(connection, f"{newest} LIMIT 1 OFFSET {keep:d}", [current.label]):
        _delete(
            connection, current.label, f"(tick < {tick:d} OR tick = {tick:d} AND id <= {last:d})"
        )


def clear(connection: Connection, label: str) -> None:
    _delete(connection, label, "true")


def _delete(connection: Connection, label: str, condition: str) -> None:
    """Delete the oldest first, in batches that hold no lock for long."""
    oldest = f"SELECT id {_IN_ORDER} AND {condition} ORDER BY tick, id LIMIT {BATCH}"
    while ids := [each for (each,) in execute(connection, oldest, [label])]:
        execute(connection, f"DELETE {JOURNAL} FROM {_BY_ID} WHERE {_among(ids)}")
