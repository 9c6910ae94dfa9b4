"""What a transaction has changed, and the sync that follows its commit."""

import json
import logging
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field

from django.db import Error

from ..db import journal, tables
from ..db.connections import Connection, outside_transaction, private
from ..db.journal import Entry
from ..indexes.schema import Schema
from . import health
from .mirror import Mirror, mirror_of

logger = logging.getLogger("django_redis_indexer.sync")


@dataclass
class Change:
    """What has been written that one index reads.

    The statement of a save() or a delete() raises ``awaited``. Its signal lowers that again, and
    either names the rows or raises ``unnamed``. The ``ids`` suffice if both end at 0.
    """

    ids: set[str] = field(default_factory=set)  # Rows that signals have named.
    awaited: int = 0  # Journal entries of a save() or a delete() whose signal is yet to come.
    unnamed: int = 0  # Those of other statements.
    wide: bool = False  # Some are about a related table.
    redefined: bool = False
    every_row: bool = False  # Any row may have changed, and no trigger says so.

    def __bool__(self) -> bool:
        return bool(self.ids or self.awaited or self.unnamed or self.redefined)

    def absorb(self, other: "Change") -> None:
        self.ids |= other.ids
        self.unnamed += other.awaited + other.unnamed
        self.wide, self.redefined = self.wide or other.wide, self.redefined or other.redefined
        self.every_row = self.every_row or other.every_row

    def unlogged(self, mirror: Mirror) -> list[Entry]:
        """Return the entries that no trigger has written."""
        named = () if mirror.triggers else self.ids
        entries = [Entry(journal.BY_ID, json.dumps(row_id)) for row_id in named]
        return [Entry("", journal.EVERY_ROW)] if self.every_row else entries


class Pending:
    def __init__(self) -> None:
        self.changes: defaultdict[Schema, Change] = defaultdict(Change)

    def absorb(self, other: "Pending") -> None:
        for schema, change in other.changes.items():
            self.changes[schema].absorb(change)

    def sync(self, connection: Connection, pinned: bool = False) -> None:
        """Never raises, since the write has been committed.

        A ``pinned`` connection has an open cursor, which holds SQLite to an old snapshot.
        """
        for schema, change in self.changes.items():
            if not change:
                continue
            mirror = None
            try:
                mirror = mirror_of(schema, connection.alias)  # Wrong settings must fail no write.
                with outside_transaction(connection) as outside:
                    if (entries := change.unlogged(mirror)) and tables.exist(outside):
                        journal.add(outside, schema.label, entries)
                    with private(mirror.alias, 0.2) if pinned else nullcontext(outside) as fresh:
                        _sync(mirror, fresh, change)
            except Exception as error:
                if mirror:
                    mirror.doubt()
                unexpected = not isinstance(error, Error)
                logger.warning("%s is not synced yet: %s", schema.label, error, exc_info=unexpected)


def _sync(mirror: Mirror, connection: Connection, change: Change) -> None:
    unnamed = change.awaited + change.unnamed if mirror.triggers else int(change.every_row)
    if unnamed or change.ids or change.redefined:
        ids = sorted(change.ids)
        health.after_commit(mirror, connection, ids, unnamed, change.wide, change.redefined)
