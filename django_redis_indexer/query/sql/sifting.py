"""Find the rows of lookups that SQL does not have, such as words, for a query that SQL runs."""

from collections.abc import Callable, Sequence
from heapq import nlargest
from typing import Any

from django.db import connections
from django.db.models import QuerySet

from ...db import journal, triggers
from ...db.connections import Connection, in_test_case, in_transaction
from ...db.rows import Select, indexed_rows
from ...exceptions import IndexUnavailable
from ...indexes.base import Cells
from ...indexes.filters import And
from ...indexes.search import Search
from ...storage.batching import batches
from ...storage.encoding import END
from ...storage.steps import Steps, run
from ...sync.copies import Copy
from ...sync.drain import BATCH, Drain
from ...sync.mending import require_tables
from ...sync.mirror import Mirror, NotBuilt, mirror_of
from ...sync.tracking import has_own_writes, own_entries, unlogged_entries
from ..reading import allow_fallback, read, resolved
from ..redis import executor, searching
from ..redis.planner import Plan
from ..redis.reader import Reader, Stale
from ..spec import Spec

MAX_SIFTED = 10_000


class Matches:
    """The cells of the matching rows, and what ranks them, as the caller's connection sees them."""

    def __init__(
        self,
        spec: Spec,
        alias: str,
        narrowed: Callable[[], QuerySet[Any]],
        use_redis: bool,
        search: Search | None,
    ) -> None:
        """``narrowed`` gives rows that include every match. ``search`` is the one to rank by."""
        self.schema, self.narrowed, self.search = spec.schema, narrowed, search
        self.mirror: Mirror = mirror_of(spec.schema, alias)
        self.connection: Connection = connections[alias]
        self.statistics: Sequence[int] = ()
        self.spec = resolved(spec)
        self.failure = self.mirror.failure
        testing = in_test_case(self.connection)
        rows = self._from_redis() if use_redis and not testing else None
        # A TestCase can never use Redis, and its table has only the rows that it made.
        self.rows = self._sift(None if testing else MAX_SIFTED) if rows is None else rows

    def scores(self) -> dict[str, float]:
        assert self.search
        score = self.search.scorer(self.search.weights(self.statistics))
        return {cells[0]: score(cells) for cells in self.rows}

    def keep_best(self, count: int) -> None:
        """Drop the rows that rank below the first ``count``, which SQL would have to sort."""
        scores = self.scores()
        least = min(nlargest(count, scores.values()), default=0)
        self.rows = [cells for cells in self.rows if scores[cells[0]] >= least]

    def _from_redis(self) -> list[Cells] | None:
        own = has_own_writes(self.schema, self.mirror.alias)
        try:
            if own and journal.is_serial(self.connection) and in_transaction(self.connection):
                return run(self._read_as_only_writer())
            return run(read(self.mirror, self.spec, self._read))
        except IndexUnavailable as failure:
            self.failure = failure
            if not own:
                allow_fallback(self.schema, self.mirror.alias, failure)
            return None

    def _read(self, reader: Reader, spec: Spec) -> Steps[list[Cells] | None]:
        return self._merge(reader.copy, reader, spec)

    def _read_as_only_writer(self) -> Steps[list[Cells] | None]:
        """SQLite may lock out the connection of a refresh. This one sees all of the journal."""
        require_tables(self.connection)
        copy = Drain(self.mirror, self.connection).live_copy()
        if triggers.missing(self.connection, self.schema.label, copy.generation.sources):
            raise NotBuilt(f"A trigger of {self.schema.label} is missing.")
        reader = Reader(copy, trusted=True)
        try:
            spec = yield from searching.without_unknown_guesses(reader, self.spec)
            return (yield from self._merge(copy, reader, spec))
        except Stale:
            return None

    def _merge(self, copy: Copy, reader: Reader, spec: Spec) -> Steps[list[Cells] | None]:
        """Take Redis's word for every row but those that it has not been told about."""
        # The journal is read first, so an entry that someone settles meanwhile is in Redis.
        if (changed := self._changed(copy)) is None:
            return None
        hits = yield from executor.rows(reader, Plan(self.schema, spec.filters), (), 0, None)
        current = self._load(changed)
        if self.search:
            records = (copy.records(batch).values() for batch in batches(changed, BATCH))
            old = [record.split(END) for found in records for record in found]
            held = yield from searching.statistics(reader, self.search)
            steps = held, self.search.statistics(current), self.search.statistics(old)
            self.statistics = [was + new - gone for was, new, gone in zip(*steps, strict=True)]
        ids, rows = set(changed), (hit[0].split(END) for hit in hits)
        return [cells for cells in rows if cells[0] not in ids] + self._matching(current)

    def _changed(self, copy: Copy) -> list[str] | None:
        """Return None if others have left too much in the journal, or any row may have changed."""
        limit = MAX_SIFTED + 2 * own_entries(self.schema, self.mirror.alias)
        after = copy.position() if journal.is_serial(self.connection) else 0
        _, entries = journal.read(self.connection, self.schema.label, limit + 1, after)
        if len(entries) > limit:
            return None
        entries += unlogged_entries(self.schema, self.mirror.alias)
        drain = Drain(self.mirror, self.connection)
        found: list[Any] = [drain.named_rows(batch) for batch in batches(entries, BATCH)]
        return None if None in found else sorted(set().union(*found))

    def _sift(self, limit: int | None) -> list[Cells]:
        # A rank depends on every row of the index, whatever the filter leaves.
        rows = indexed_rows(self.schema) if self.search else self.narrowed()
        paths = self.mirror.loader(self.connection).key_paths
        keys = Select(rows, paths, self.connection, limit and limit + 1).rows(self.connection)
        if limit and len(keys) > limit:
            raise IndexUnavailable(
                f"{self.failure or f'Redis cannot answer for {self.schema.label} now.'} SQL does "
                f"not have this lookup, and Python would have to sift more than {limit:,} rows."
            )
        current = self._load([self.schema.key.id_of(key) for key in keys])
        if self.search:
            self.statistics = self.search.statistics(current)
        return self._matching(current)

    def _matching(self, rows: Sequence[Cells]) -> list[Cells]:
        return list(filter(And(self.spec.filters).holds, rows))

    def _load(self, ids: Sequence[str]) -> list[Cells]:
        load = self.mirror.loader(self.connection).records
        found = (load(self.connection, batch).values() for batch in batches(ids, 400))
        return [record.split(END) for records in found for record in records]
