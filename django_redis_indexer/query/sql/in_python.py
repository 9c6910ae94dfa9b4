"""Find the rows of lookups that SQL does not have, such as words, for a query that SQL runs."""

import time
from collections.abc import Callable, Collection, Sequence
from heapq import nlargest
from operator import add
from typing import Any, Literal, NamedTuple

from django.db import connections
from django.db.models import QuerySet

from ...db import journal, state
from ...db.connections import Connection, borrowed, execute_logged, in_test_case
from ...db.rows import Select, indexed_rows
from ...exceptions import IndexUnavailable
from ...schema.binding import Schema
from ...schema.filters import And, Node, cells_in
from ...schema.structures import Cells
from ...search.ranking import Search
from ...storage.batching import batches
from ...storage.encoding import END, encode_text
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


class LookupRules(NamedTuple):
    """How sure a query must be of the rows that it lists. Any subquery may be part of a write."""

    purpose: Literal["read", "perhaps a write", "write"] = "perhaps a write"
    use_redis: bool = True  # False once Redis has failed this read.
    locked: Sequence[str] | None = None  # The only rows that a write may change: see writes.py.


class Matches:
    """The cells of the matching rows, and what ranks them, as the caller's connection sees them."""

    def __init__(
        self,
        spec: Spec,
        alias: str,
        narrowed: Callable[[], QuerySet[Any]],
        rules: LookupRules,
        required: Sequence[Node],
        search: Search | None = None,
    ) -> None:
        """``narrowed`` gives rows that include every match, and ``search`` is the one to rank by.

        SQL cannot test the ``required`` filters of the spec. The others only narrow the list.
        """
        self.schema, self.narrowed, self.rules = spec.schema, narrowed, rules
        self.asked = self.search = search  # They differ while a WordIndex is not built yet.
        self.handle: IndexHandle = handle_of(spec.schema, alias)
        self.connection: Connection = connections[alias]
        self.statistics: Sequence[int] = ()
        self.spec, self.required = resolved(spec), [node in required for node in spec.filters]
        self.failure: object = "" if rules.use_redis else self.handle.failure
        self.limit: int | None = MAX_EVALUATED
        self.has_spare_rows = False  # Whether some may fail a filter that is not required.
        self.rows = self._find()

    def _find(self) -> list[Cells]:
        rules = self.rules
        if rules.locked is not None:
            return self._matching(self._load(rules.locked))
        # A TestCase can never use Redis. With no triggers, Redis may have missed any write.
        unsure = not self.handle.triggers and rules.purpose != "read"
        if in_test_case(self.connection) or (unsure and rules.purpose == "write"):
            return self._evaluate(None)
        asks_redis = rules.use_redis and not (unsure and self._keys(MAX_EVALUATED))
        if not asks_redis or (rows := self._from_redis()) is None:
            return self._evaluate(self.limit)
        return self._matching(self._load([cells[0] for cells in rows])) if unsure else rows

    def related_keys(self, path: str, test: Node) -> list[tuple[Any, ...]]:
        """Return the keys of the matches' related rows whose value at a path passes a test."""
        load, values = self.handle.loader(self.connection).related_values, {}
        for batch in batches([cells[0] for cells in self.rows], 400):
            values.update(load(self.connection, path, batch, self._run))
        cells, row = cells_in(test), [""] * len(self.schema.cells)

        def passes(value: object) -> bool:
            for cell in cells:
                row[cell.position] = cell.compute({path: [value]})
            return test.holds(row)

        return [key for key, value in values.items() if passes(value)]

    def scores(self) -> dict[str, float]:
        assert self.search
        score = self.search.scorer(self.search.weights(self.statistics))
        return {cells[0]: score(cells) for cells in self.rows}

    def keep_best(self, count: int) -> None:
        """Drop the rows that rank below the first ``count``, which SQL would have to sort."""
        if self.has_spare_rows:
            return
        scores = self.scores()
        least = min(nlargest(count, scores.values()), default=0)
        self.rows = [cells for cells in self.rows if scores[cells[0]] >= least]

    def _from_redis(self) -> list[Cells] | None:
        own = has_own_writes(self.schema, self.handle.alias)
        try:
            if not own:
                unsure, strict = is_unsure(self.handle), self.rules.purpose != "read"
                try:
                    found = read(self.handle, Spec(self.schema), self._merge, unsure, True, strict)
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
        filters = self._usable(reader.unreadable)
        filters = [node for node in filters if node in spec.filters]
        hits = yield from ranges.rows(reader, Plan(spec.schema, filters), (), 0, None)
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

    def _usable(self, unreadable: Collection[str]) -> Sequence[Node]:
        """Return the filters that can be tested although these cells could not be read."""
        if not unreadable:
            return self.spec.filters
        usable = []
        for node, required in zip(self.spec.filters, self.required, strict=True):
            names = [cell.name for cell in cells_in(node) if encode_text(cell.name) in unreadable]
            if names and required and self.rules.purpose != "read":
                raise IndexUnavailable(
                    f"Some row of {self.schema.label} has a value for {min(names)!r} that cannot "
                    "be read, so a write cannot tell whether it matches: "
                    "`manage.py redis_index status` names it."
                )
            usable += [node] if required or not names else []
        self.has_spare_rows |= len(usable) < len(self.spec.filters)
        return usable

    def _matching(self, rows: Sequence[Cells]) -> list[Cells]:
        unreadable_in = self.schema.unreadable_in
        return [cells for cells in rows if And(self._usable(unreadable_in(cells))).holds(cells)]

    def _load(self, ids: Sequence[str]) -> list[Cells]:
        load = self.handle.loader(self.connection).records
        found = (load(self.connection, batch, self._run).values() for batch in batches(ids, 400))
        return [record.split(END) for records in found for record in records]

    def _run(self, connection: Connection, sql: str, params: Sequence[Any]) -> list[Any]:
        # At REPEATABLE READ, MySQL's writes and locking reads see later commits than its SELECT.
        locks = self.rules.locked is not None and connection.vendor == "mysql"
        return execute_logged(connection, sql + " LOCK IN SHARE MODE" * locks, params)
