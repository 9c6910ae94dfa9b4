"""With one writer at a time, events commit in the order of their ids.

A position is ``[id, nonce]``. The random nonce distinguishes two events that got the same id
because an older file was restored. A trigger on the journal trims it: see migration 0002.
"""

import json

from ..connections import Connection, execute, in_transaction
from ..state import State
from ..tables import JOURNAL
from .events import START, Event, Page


def read(connection: Connection, current: State, position: str, limit: int, token: str) -> Page:
    last = json.loads(position)
    found = execute(
        connection,
        f"SELECT * FROM (SELECT {token}) LEFT JOIN (SELECT id, nonce, source, row_key "
        f"FROM {JOURNAL} WHERE label = %s AND id >= %s ORDER BY id LIMIT {limit + 2:d}) "
        "ORDER BY id",
        [current.label, last[0] if last else 0],
    )
    rows = [row[1:] for row in found if row[1]]
    seen = bool(rows) and list(rows[0][:2]) == last
    more, rows = len(rows) - seen > limit, rows[seen : seen + limit]
    has_fixed_snapshot = in_transaction(connection)
    return Page(
        [Event(*row[2:]) for row in rows],
        json.dumps(rows[-1][:2]) if rows else position,
        more,
        known=seen or not last or (has_fixed_snapshot and not rows),
        token=found[0][0],
        committed=not has_fixed_snapshot,
    )


def end(connection: Connection, label: str) -> str:
    sql = f"SELECT id, nonce FROM {JOURNAL} WHERE label = %s ORDER BY id DESC LIMIT 1"
    rows = execute(connection, sql, [label])
    return json.dumps(rows[0]) if rows else START


def clear(connection: Connection, label: str) -> None:
    execute(connection, f"DELETE FROM {JOURNAL} WHERE label IN (%s, '')", [label])
