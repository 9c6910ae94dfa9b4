"""Find the rows of lookups that SQL does not have, such as words, for a query that SQL runs."""

from collections.abc import Sequence
from typing import Any

from django.db import connections
from django.db.models import QuerySet

from ..exceptions import IndexUnavailable
from ..indexes.base import Cells
from ..indexes.filters import And
from ..indexes.search import Search
from ..storage.encoding import END
from ..storage.steps import Steps, run
from ..sync import journal
from ..sync.database import Connection, in_test_case, is_in_memory
from ..sync.drain import Drain
from ..sync.mirror import Mirror, mirror_of
from ..sync.rows import Select, indexed_rows
from ..sync.tracking import has_own_writes, unlogged_entries
from ..sync.writer import batches
from . import executor
from .planner import Plan
from .reader import Reader
from .reading import OnlySQL, allow_fallback, read, resolved
from .spec import Spec

MAX_SIFTED = 10_000


class Matches:
    """The cells of the matching rows, and what ranks them, as the caller's connection sees them."""

    def __init__(self, spec: Spec, alias: str, narrowed: QuerySet[Any], use_redis: bool) -> None:
        self.schema, self.narrowed = spec.schema, narrowed
        self.mirror: Mirror = mirror_of(spec.schema, alias)
        self.connection: Connection = connections[alias]
        self.statistics: Sequence[int] = ()
        try:
            self.spec = resolved(spec)
        except OnlySQL:
            raise IndexUnavailable(
                "A lookup that only SQL has is under OR or NOT with one that only an index has."
            ) from None
        self.search = next((m for m in spec.measures if isinstance(m, Search)), None)
        rows = self._from_redis() if use_redis and self._can_use_redis() else None
        self.rows = self._sift() if rows is None else rows

    def _can_use_redis(self) -> bool:
        # An in-memory database has no second connection on which to check the index.
        alone = is_in_memory(self.connection) and has_own_writes(self.schema, self.mirror.alias)
        return not alone and not in_test_case(self.connection)

    def _from_redis(self) -> list[Cells] | None:
        """Take Redis's word for every row but those that it has not been told about."""
        try:
            rows, position = run(read(self.mirror, self.spec, self._read))
        except IndexUnavailable as failure:
            if not has_own_writes(self.schema, self.mirror.alias):
                allow_fallback(self.schema, self.mirror.alias, failure)
            return None
        if (changed := self._changed(position)) is None:
            return None
        current = self._load(changed)
        if self.search and changed and self.mirror.copy:
            old = [record.split(END) for record in self.mirror.copy.records(changed).values()]
            steps = self.statistics, self.search.statistics(current), self.search.statistics(old)
            self.statistics = [was + new - gone for was, new, gone in zip(*steps, strict=True)]
        ids, test = set(changed), And(self.spec.filters)
        return [cells for cells in rows if cells[0] not in ids] + list(filter(test.holds, current))

    def _read(self, reader: Reader, spec: Spec) -> Steps[tuple[list[Cells], int]]:
        copy = self.mirror.copy
        position = copy.position() if copy and journal.is_serial(self.connection) else 0
        if self.search:
            self.statistics = yield from executor.statistics(reader, self.search)
        hits = yield from executor.rows(reader, Plan(self.schema, spec.filters), (), 0, None)
        return [hit[0].split(END) for hit in hits], position

    def _changed(self, position: int) -> list[str] | None:
        _, entries = journal.read(self.connection, self.schema.label, MAX_SIFTED + 1, position)
        entries += unlogged_entries(self.schema, self.mirror.alias)
        if len(entries) > MAX_SIFTED:
            return None
        ids = Drain(self.mirror, self.connection).named_rows(entries)
        return None if ids is None or len(ids) > MAX_SIFTED else ids

    def _sift(self) -> list[Cells]:
        # A rank depends on every row of the index, whatever the filter leaves.
        rows = indexed_rows(self.schema) if self.search else self.narrowed
        loader = self.mirror.loader(self.connection)
        keys = Select(rows, loader.key_paths, self.connection, MAX_SIFTED + 1).rows(self.connection)
        if len(keys) > MAX_SIFTED:
            raise IndexUnavailable(
                f"Redis cannot answer for {self.schema.label} now, SQL does not have this lookup, "
                f"and Python would have to sift more than {MAX_SIFTED:,} rows."
            )
        current = self._load([self.schema.key.id_of(key) for key in keys])
        if self.search:
            self.statistics = self.search.statistics(current)
        return list(filter(And(self.spec.filters).holds, current))

    def _load(self, ids: Sequence[str]) -> list[Cells]:
        load = self.mirror.loader(self.connection).records
        found = (load(self.connection, batch).values() for batch in batches(ids, 400))
        return [record.split(END) for records in found for record in records]
