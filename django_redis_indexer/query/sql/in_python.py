"""Find the rows of lookups that SQL does not have, such as words, for a query that SQL runs."""

import time
from collections.abc import Callable, Sequence
from heapq import nlargest
from operator import add
from typing import Any

from django.db import connections
from django.db.models import QuerySet

from ...db import journal, state
from ...db.connections import Connection, borrowed, in_test_case
from ...db.rows import Select, indexed_rows
from ...exceptions import IndexUnavailable
from ...schema.binding import Schema
from ...schema.filters import And
from ...schema.structures import Cells
from ...search.ranking import Search
from ...storage.batching import batches
from ...storage.encoding import END
from ...storage.server import RedisFailure
from ...storage.steps import Steps, run
from ...sync import health, live
from ...sync.capture import has_own_writes, is_unsure, own_change
from ...sync.catchup import BATCH, CatchUp, Unapplied
from ...sync.difference import finish
from ...sync.generations import LiveGeneration, Lost
from ...sync.handle import IndexHandle, handle_of
from ..fallback import allow_fallback
from ..redis import ranges, searching
from ..redis.fitting import parts_of, require, with_live_words
from ..redis.planner import Plan
from ..redis.reader import ATTEMPTS, Reader, Stale, needs_index, read, refuses_writes, resolved
from ..spec import Spec

MAX_EVALUATED = 10_000
# A transaction that has written waits so long for another session's catch-up. That session may be
# waiting for this one's locks, or for its place in a pool. So Python then tests a larger table too.
WAIT_SECONDS, MAX_EVALUATED_AFTER_WAITING = 1, 1_000_000
MAX_LOADED = 10_000  # Rows in memory at once, of those that Python tests.
MAX_OTHERS = 10_000  # Journal events that are judged beside Redis, beyond the caller's own.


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
        self.schema, self.narrowed = spec.schema, narrowed
        self.asked = self.search = search  # They differ while a WordIndex is not built yet.
        self.handle: IndexHandle = handle_of(spec.schema, alias)
        self.connection: Connection = connections[alias]
        self.statistics: Sequence[int] = ()
        self.spec = resolved(spec)
        self.failure: object = "" if use_redis else self.handle.failure
        testing = in_test_case(self.connection)
        # A TestCase can never use Redis, and its table has only the rows that it made.
        self.limit = None if testing else MAX_EVALUATED
        rows = self._from_redis() if use_redis and not testing else None
        self.rows = self._evaluate(self.limit) if rows is None else rows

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
        own = has_own_writes(self.schema, self.handle.alias)
        try:
            if not own:
                unsure = is_unsure(self.handle)
                try:
                    found = read(
                        self.handle, Spec(self.schema), self._merge, unsure, must_wait=True
                    )
                    return run(found)
                except IndexUnavailable as failure:
                    if not (isinstance(failure, Unapplied) or refuses_writes(failure)):
                        raise
            return self._beside_journal()
        except IndexUnavailable as failure:
            self.failure = failure
            if not own:
                allow_fallback(self.schema, self.handle.alias, failure)
            return None

    def _beside_journal(self) -> list[Cells] | None:
        """Take Redis's word for every row but those in the journal past its position.

        Redis need not be fresh for this, and the caller's own events are among those.
        """
        deadline, failures = time.monotonic() + WAIT_SECONDS, 0
        while failures < ATTEMPTS:
            try:
                with borrowed(self.connection):
                    if (rows := self._merge_with_journal()) is not None:
                        return rows
            except (Stale, RedisFailure) as failure:
                if isinstance(failure, RedisFailure) and not failure.moved:
                    raise
                failures += 1
                continue
            own = own_change(self.schema, self.handle.alias)
            stuck = own.redefined or (self.handle.known and not self.handle.known.schema)
            if stuck or self._keys(MAX_EVALUATED):
                break
            if time.monotonic() > deadline:
                self.limit = MAX_EVALUATED_AFTER_WAITING
                break
            health.start(self.handle)  # Only another session can move the position.
            time.sleep(0.05)
        return None

    def _merge_with_journal(self) -> list[Cells] | None:
        generation = live.find(self.handle, self.connection, may_write=False)
        try:
            changed = self._changed(generation)
        except Lost:
            if not generation.is_live_in(state.read(self.connection, generation.label)):
                raise Stale from None
            health.start(self.handle)
            raise
        if changed is None:
            return None
        return run(self._merge(Reader(generation, trusted=True), self.spec, changed))

    def _changed(self, generation: LiveGeneration) -> list[str] | None:
        """Return None if others have left too much in the journal, or any row may have changed."""
        own, probes = (
            own_change(self.schema, self.handle.alias),
            generation.probe(sized=generation.sized),
        )
        for partition, probe in zip(generation.partitions, probes, strict=True):
            if probe.unfinished:
                finish(partition)
        limit, events = MAX_OTHERS + 2 * own.unnamed, own.unlogged(self.handle)
        for position, catalog in {(probe.position or "", probe.catalog) for probe in probes}:
            page = journal.read(self.connection, generation.state, position, limit + len(own.ids))
            if page.more or not page.known or generation.catalog.differs_from(catalog):
                return None
            events += page.events
        return CatchUp(self.handle, self.connection, generation).affected(events)

    def _merge(self, reader: Reader, _: Spec, changed: Sequence[str] = ()) -> Steps[list[Cells]]:
        """Python judges the ``changed`` rows, and Redis the others."""
        spec, generation = self.spec, reader.generation
        if generation.overlap:
            spec = self._fitted(generation.overlap.readable)
        hits = yield from ranges.rows(reader, Plan(spec.schema, spec.filters), (), 0, None)
        current = self._load(changed)
        if self.search:
            records = [[*generation.records(batch).values()] for batch in batches(changed, BATCH)]
            old = [each.split(END) for each in reader.records(records) or ()]
            held = yield from searching.statistics(reader, self.search)
            steps = held, self.search.statistics(current), self.search.statistics(old)
            self.statistics = [was + new - gone for was, new, gone in zip(*steps, strict=True)]
        ids, found = set(changed), (hit[0].split(END) for hit in hits)
        rows: list[Cells] = [cells for cells in found if cells[0] not in ids]
        if spec.schema.absent:  # Redis has only narrowed them down.
            return self._matching([*current, *self._load([cells[0] for cells in rows])])
        return rows + self._matching(current)

    def _fitted(self, readable: Schema) -> Spec:
        """Leave out the filters that the live generation has no index for."""
        searches, spec = self.spec.scores, with_live_words(self.spec, readable)
        usable = [node for node in spec.filters if readable.absent.isdisjoint(parts_of(node))]
        for node in spec.filters:
            if needs_index(node):
                require(readable, parts_of(node))
        if self.search:
            self.search = spec.scores[searches.index(self.search)]  # type: ignore[assignment]
        self.spec = spec
        return spec._replace(filters=tuple(usable))

    def _keys(self, limit: int | None) -> Select | None:
        """Return the query for the rows that Python would test, unless they are too many."""
        # A rank depends on every row of the index, whatever the filter leaves.
        rows = indexed_rows(self.schema) if self.search and self.search.counted else self.narrowed()
        paths = self.handle.loader(self.connection).key_paths
        select = Select(rows, paths, self.connection, limit and limit + 1)
        if limit and select.count(self.connection) > limit:
            return None
        return Select(rows, paths, self.connection)

    def _evaluate(self, limit: int | None) -> list[Cells]:
        if not (select := self._keys(limit)):
            raise IndexUnavailable(
                f"{self.failure or f'Redis cannot answer for {self.schema.label} now.'} SQL does "
                f"not have this lookup, and Python would have to test more than {limit:,} rows."
            )
        found: list[Cells] = []
        self.statistics = self.search.statistics([]) if self.search else ()
        for keys in batches(select.rows(self.connection), MAX_LOADED):
            current = self._load(list(map(self.schema.key.id_of, keys)))
            found += self._matching(current)
            if self.search:
                self.statistics = list(map(add, self.statistics, self.search.statistics(current)))
        return found

    def _matching(self, rows: Sequence[Cells]) -> list[Cells]:
        return list(filter(And(self.spec.filters).holds, rows))

    def _load(self, ids: Sequence[str]) -> list[Cells]:
        load = self.handle.loader(self.connection).records
        found = (load(self.connection, batch).values() for batch in batches(ids, 400))
        return [record.split(END) for records in found for record in records]
