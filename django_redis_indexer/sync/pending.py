"""What a transaction has changed, and the sync that follows its commit."""

import logging
from collections import defaultdict
from contextlib import suppress
from math import inf

from django.db import DatabaseError

from ..db import journal, tables
from ..db.connections import Connection, outside_transaction, run_hooks
from ..db.visibility import NotVisible
from ..exceptions import IndexUnavailable
from ..indexes.schema import Schema
from ..storage.topology import topology
from . import mending
from .copies import Copy, Lost
from .drain import Behind, Drain
from .mirror import Mirror, NotBuilt, mirror_of

logger = logging.getLogger("django_redis_indexer.sync")
OTHERS_BUDGET = 5000  # Rows beyond its own that a writer syncs before it leaves it to a thread.


class Pending:
    def __init__(self) -> None:
        # The number of journal entries to expect.
        self.rows: defaultdict[Schema, int] = defaultdict(int)
        # Journal entries that no trigger writes, as keys by source.
        self.unlogged: defaultdict[Schema, dict[str, set[str]]] = defaultdict(dict)

    def add(self, schema: Schema, rows: int) -> None:
        self.rows[schema] += rows

    def add_entry(self, schema: Schema, source: str, key: str) -> None:
        self.rows[schema] += 1
        self.unlogged[schema].setdefault(source, set()).add(key)

    def absorb(self, other: "Pending") -> None:
        for schema, rows in other.rows.items():
            self.add(schema, rows)
        for schema, sources in other.unlogged.items():
            for source, keys in sources.items():
                self.unlogged[schema].setdefault(source, set()).update(keys)

    def sync(self, connection: Connection) -> None:
        """Never raises: the write has been committed, and the journal keeps what fails here."""
        for schema, rows in self.rows.items():
            try:
                with outside_transaction(connection) as outside:
                    run_hooks(outside)
                    for source, keys in self.unlogged.get(schema, {}).items():
                        journal.add(outside, schema.label, source, keys)
                    _sync(mirror_of(schema, connection.alias), outside, rows)
            except Exception as error:
                if isinstance(error, DatabaseError) and _has_no_tables(connection):
                    continue
                unexpected = not isinstance(error, IndexUnavailable)
                logger.warning("%s is not synced yet: %s", schema.label, error, exc_info=unexpected)


def _has_no_tables(connection: Connection) -> bool:
    try:
        return not tables.exist(connection)
    except DatabaseError:
        return False


def _sync(mirror: Mirror, connection: Connection, entries: int) -> None:
    drain = Drain(mirror, connection, 2 * entries + OTHERS_BUDGET)
    try:
        copy = _drain(drain, entries)
    except Exception as error:
        known, mirror.written = mirror.written, None
        _warn_readers(drain, known)
        # memory:// starts empty in every process, and is built by the first read.
        if isinstance(error, Lost | Behind) and topology().in_memory:
            return
        if isinstance(error, Lost | Behind):
            mending.start(mirror)
        if not isinstance(error, NotBuilt | NotVisible | Behind):
            raise
    else:
        mirror.written = copy


def _drain(drain: Drain, entries: int) -> Copy:
    """One entry, for a renamed band, may affect any number of rows. Its own writer syncs them."""
    try:
        return drain.run(drain.mirror.written)
    except Behind:
        if not journal.has_only_keys(drain.connection, drain.label, at_most=entries):
            raise
    drain.budget = inf
    return drain.run(drain.mirror.written)


def _warn_readers(drain: Drain, known: Copy | None) -> None:
    """Stop readers from trusting a stamp that is older than this write."""
    with suppress(IndexUnavailable):
        if drain.state and drain.state.live:
            Copy(drain.state, drain.state.live).mark_dirty()
        elif known:
            known.mark_dirty()
