"""One statement that tells, for every index in a PostgreSQL database, whether anything is new."""

import json
import time
from collections.abc import Iterable
from typing import NamedTuple

from . import state
from .catalog import TOKENS, Catalog
from .connections import Connection, select_aside
from .tables import JOURNAL, STATE

# Above READ COMMITTED, a transaction sees the database as it was at its start. A serializable
# transaction would conflict with every writer if it read the end of the journal.
_POLL = f"""SELECT json_build_array(
    CASE current_setting('transaction_isolation') WHEN 'read committed' THEN 0
        ELSE extract(epoch FROM statement_timestamp() - now()) END,
    pg_current_snapshot()::text,
    (SELECT json_object_agg(label, ARRAY[{state.TOKENS["postgresql"]}, (
        SELECT concat(txid, ' ', id) FROM {JOURNAL} WHERE label = s.label
        AND current_setting('transaction_isolation') <> 'serializable'
        ORDER BY txid DESC, id DESC LIMIT 1
    )]) FROM {STATE} s),
    (SELECT json_object_agg(name, token) FROM ({TOKENS}) tokens)
)::text"""


class Poll(NamedTuple):
    time: float  # By time.monotonic(). The poll saw every commit up to this time.
    running: list[str]  # The transactions that were open.
    indexes: dict[str, list[str]]  # By label: the token of its state, and its last event.
    tables: dict[str, str | None]  # The token of each table that was asked about.

    def finds_nothing_past(self, label: str, position: str) -> bool:
        """Tell whether the journal has no events past a position: see journal/postgresql.py."""
        *last, waiting = json.loads(position) or (0, 0, [])
        ended = self.indexes[label][1] == f"{last[0]} {last[1]}"
        return ended and all(str(txid) in self.running for txid, _ in waiting)


def poll(connection: Connection, tables: Iterable[str]) -> Poll:
    catalog, started = Catalog(connection, tables), time.monotonic()
    reply = select_aside(connection, catalog.with_tables(_POLL))
    age, snapshot, indexes, tokens = json.loads(reply)
    running = snapshot.rpartition(":")[2].split(",")
    return Poll(
        started - age, running, indexes or {}, dict.fromkeys(catalog.names) | (tokens or {})
    )
