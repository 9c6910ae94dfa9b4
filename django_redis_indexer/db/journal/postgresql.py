"""Events are in the order of their transactions' ids, which is not the order of the commits.

So a position is the last event that was read, and the transactions before it that were still
open: ``[txid, id, [[open txid, last id read], ...]]``.
"""

import json
from collections.abc import Sequence

from .. import state
from ..connections import Connection, execute, in_transaction
from ..state import State
from ..tables import JOURNAL
from .events import START, Event, Page

BATCH = 5000
MAX_ELSEWHERE = 50
_IN_OTHER_DATABASES = """
    SELECT backend_xid::text FROM pg_stat_activity WHERE datname <> current_database() UNION ALL
    SELECT transaction::text FROM pg_prepared_xacts WHERE database <> current_database()
"""
_COLUMNS = f"txid, id, source, row_key FROM {JOURNAL}"
_SESSION = (
    "pg_current_snapshot()::text, pg_current_xact_id_if_assigned()::text, "
    "current_setting('transaction_isolation')"
)
_OWN_EVENT = (
    f"SELECT true FROM {JOURNAL} WHERE label = %s AND txid = pg_current_xact_id_if_assigned() "
    "ORDER BY id LIMIT 1"
)


def read(connection: Connection, current: State, position: str, limit: int, token: str) -> Page:
    *last, waiting = json.loads(position) or (0, 0, [])
    gaps = dict(waiting)
    # Read the position's own event again. If that event is gone, the position is no longer valid.
    ranges = [f"(txid, id) >= ('{last[0]:d}', {last[1]:d})"]
    ranges += [f"txid = '{txid:d}' AND id > {after:d}" for txid, after in gaps.items()]
    selects = (
        f"(SELECT {_COLUMNS} WHERE label = %s AND {each} ORDER BY txid, id LIMIT {limit + 2:d})"
        for each in ranges
    )
    written = f"({_OWN_EVENT})" if in_transaction(connection) else "false"
    # Fetch one JSON value, which the driver decodes much faster than rows.
    listed = "json_agg(ARRAY[txid::text, id::text, source, row_key])"
    sql = f"SELECT json_build_array({token}, {written}, {_SESSION}, {listed})::text "
    labels = [current.label] * (len(ranges) + (written != "false"))
    ((reply,),) = execute(connection, f"{sql} FROM ({' UNION ALL '.join(selects)}) listed", labels)
    value, has_written, snapshot, own, isolation, found = json.loads(reply)
    running = _running(snapshot, own)
    has_fixed_snapshot = in_transaction(connection) and isolation in (
        "repeatable read",
        "serializable",
    )
    rows = sorted([(int(txid), int(n), source, key) for txid, n, source, key in found or ()])
    unread = [row for row in rows if row[1] != last[1] or row[0] != last[0]]
    more, rows_read = len(unread) > limit, unread[:limit]
    known = len(unread) < len(rows) or (not more if position == START else has_fixed_snapshot)
    # An old snapshot may not show the position's event, so only the horizon reveals a trim.
    needed = [*gaps, *([last[0] + 1] if has_fixed_snapshot and last[0] else [])]
    elsewhere = current.metadata.get("elsewhere", ())
    known = known and all(txid >= _horizon(current) or txid in elsewhere for txid in needed)
    passed = [row for row in rows_read if row[0] not in running]
    if passed:
        txid, number = passed[-1][:2]
        last = max(last, [txid, number])
        if more and txid in gaps:
            gaps[txid] = number
    unfinished = passed[-1][0] if more and passed else 0 if more else 2**64
    gaps = {txid: after for txid, after in gaps.items() if txid >= unfinished}
    return Page(
        [Event(source, key) for _, _, source, key in rows_read],
        _position(last, running, gaps),
        more,
        known,
        value,
        committed=not (has_fixed_snapshot or has_written),
    )


def has_own_events(connection: Connection, label: str) -> bool:
    return bool(execute(connection, _OWN_EVENT, [label]))


def _running(snapshot: str, own: str | None) -> set[int]:
    """A snapshot is "xmin:xmax:open ids", and leaves out the session's own transaction."""
    return {int(txid) for txid in (*snapshot.rpartition(":")[2].split(","), own) if txid}


def _position(last: Sequence[int], running: set[int], gaps: dict[int, int]) -> str:
    gaps = {txid: 0 for txid in running if txid < last[0]} | gaps
    return json.dumps([*last, sorted(gaps.items())]) if last[0] else START


def end(connection: Connection, label: str) -> str:
    rows = execute(
        connection,
        f"SELECT {_SESSION}, txid::text, id FROM {JOURNAL} WHERE label = %s "
        "AND txid IS DISTINCT FROM pg_current_xact_id_if_assigned() "
        f"ORDER BY {JOURNAL}.txid DESC, id DESC LIMIT 1",
        [label],
    )
    if not rows:
        return START
    snapshot, own, _, txid, number = rows[0]
    return _position([int(txid), number], _running(snapshot, own), {})


def prepare(connection: Connection, label: str) -> None:
    """Delete events from a restored dump whose transaction ids this server has not reached."""
    _delete(connection, label, "txid >= pg_snapshot_xmax(pg_current_snapshot())")


def _horizon(current: State) -> int:
    """Return the transaction before which events may have been trimmed."""
    epoch, txid = current.metadata.get("trimmed", ("", 0))
    return int(txid) if epoch == current.epoch else 0


def trim(connection: Connection, current: State, keep: int) -> None:
    """Trim no further than the oldest open transaction, which may still commit events."""
    ((snapshot,),) = execute(connection, "SELECT pg_current_snapshot()::text")
    others = {int(xid) for (xid,) in execute(connection, _IN_OTHER_DATABASES) if xid}
    running = _running(snapshot, None)
    elsewhere = {txid for txid in running if txid % 2**32 in others}
    oldest = min(running - elsewhere, default=int(snapshot.split(":")[1]))
    rows = execute(
        connection,
        f"SELECT txid::text, id FROM {JOURNAL} WHERE label = %s AND txid < '{oldest:d}' "
        f"ORDER BY {JOURNAL}.txid DESC, id DESC LIMIT 1 OFFSET {keep:d}",
        [current.label],
    )
    for txid, number in rows:
        horizon = max(int(txid) + 1, _horizon(current))
        # A position may be waiting for transactions of other databases. Record those, so that the
        # trim does not invalidate it.
        passed = {*current.metadata.get("elsewhere", ()), *(t for t in elsewhere if t < horizon)}
        changes = {
            "trimmed": [current.epoch, horizon],
            "elsewhere": sorted(passed)[-MAX_ELSEWHERE:],
        }
        if state.update_metadata(connection, current, changes):
            _delete(connection, current.label, f"(txid, id) <= ('{int(txid):d}', {number:d})")


def clear(connection: Connection, label: str) -> None:
    _delete(connection, label, "true")


def _delete(connection: Connection, label: str, condition: str) -> None:
    """Delete the oldest first, in batches that skip locked rows."""
    after = "('0', 0)"
    while rows := execute(
        connection,
        f"WITH gone AS (DELETE FROM {JOURNAL} WHERE ctid = ANY (ARRAY("
        f"SELECT ctid FROM {JOURNAL} WHERE label = %s AND (txid, id) > {after} AND {condition} "
        f"ORDER BY txid, id LIMIT {BATCH} FOR UPDATE SKIP LOCKED)) RETURNING txid, id) "
        "SELECT txid::text, id FROM gone ORDER BY gone.txid DESC, id DESC LIMIT 1",
        [label],
    ):
        after = f"('{int(rows[0][0]):d}', {rows[0][1]:d})"
