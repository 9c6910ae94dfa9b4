"""Find the rows of lookups that SQL does not have, such as words, for a query that SQL runs."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from heapq import nlargest, nsmallest
from itertools import compress, groupby
from operator import itemgetter, sub
from typing import Any, Literal, NamedTuple, TypeVar

from django.db import connections
from django.db.models import QuerySet

from ...db import journal, state
from ...db.connections import Connection, Run, borrowed, execute_logged, in_test_case
from ...db.rows import Keys, Select, indexed_rows
from ...engine.difference import finish
from ...engine.filters import And, Between, Filter, Not, cells_in
from ...engine.matching import Collector, Matches, Statistics, added_up, collect, matches_in
from ...engine.paging import page
from ...engine.planner import Plan
from ...engine.reader import Lost, Stale
from ...engine.scores import Premise, Score, SortKey
from ...engine.segments import Segment, SmallSegment
from ...engine.structures import Cell, Cells
from ...exceptions import IndexUnavailable
from ...schema.binding import Schema
from ...storage.batching import batches
from ...storage.encoding import END, encode_text, equal_to
from ...storage.server import RedisFailure
from ...storage.steps import Steps, run
from ...sync import health, live
from ...sync.capture import has_own_writes, may_have_uncommitted_writes, own_change
from ...sync.catchup import BATCH, Behind, CatchUp, Unapplied
from ...sync.generations import LiveGeneration
from ...sync.handle import IndexHandle, handle_of
from ...sync.replicas import primary_of
from ..behind import MAX_CHECKED, current_rows
from ..fallback import allow_fallback
from ..fitting import parts_of, require, with_live_scores
from ..reading import ATTEMPTS, LiveReader, needs_index, read, refuses_writes, resolved
from ..rewriting import Rewriter, has_premises
from ..sifting import id_of
from ..spec import Spec

T = TypeVar("T")
Found = dict[str, Any]  # By the id of each match, its score or its cell, if either is wanted.
MAX_EVALUATED = 10_000
# A transaction that has written waits so long for another session's catch-up. That session may be
# waiting for this one's locks, or for its place in a pool. So Python then tests a larger table too.
WAIT_SECONDS, MAX_EVALUATED_AFTER_WAITING = 1, 1_000_000
MAX_LOADED = 10_000  # Rows in memory at once, of those that Python tests.
MAX_OTHER_EVENTS = 10_000  # Other sessions' journal events whose rows Python will test.


class LookupRules(NamedTuple):
    """How sure a query must be of the rows that it lists. Any subquery may be part of a write."""

    purpose: Literal["read", "perhaps a write", "write"] = "perhaps a write"
    use_redis: bool = True  # False once Redis has failed this read.
    checked: bool = False  # The list is made again after its statement: see guard.py.
    locked: Sequence[str] | None = None  # The only rows that a write may change.


class _Ids(Collector[Found, Found]):
    def __init__(self, by: Score | Cell | None, id_cell: Cell) -> None:
        self.by, self.scores = by, [by] if isinstance(by, Score) else []
        self.cells = [id_cell, by] if isinstance(by, Cell) else [id_cell]
        # The statistics of the changed rows, as Redis held them and as the database does.
        self.correction: tuple[Sequence[int], Sequence[int]] | None = None

    def use(self, statistics: Statistics) -> None:
        super().use({score: self._corrected(own) for score, own in statistics.items()})

    def _corrected(self, statistics: Sequence[int]) -> Sequence[int]:
        if not self.correction:
            return statistics
        held, current = self.correction
        # A catch-up may have taken the held rows out since, and no count may be negative.
        return added_up([[max(0, rest) for rest in map(sub, statistics, held)], current])

    def collect(self, segment: Segment, matches: Matches) -> Steps[Found]:
        found: Found = {}
        for rows in matches.numbers():
            ids = values = yield from segment.values(self.cells[0], rows)
            if isinstance(by := self.by, Score):
                values = (yield from by.keys(segment, rows, self.statistics[by])).tolist()
            elif by:
                values = yield from segment.values(by, rows)
            found.update(zip(ids, values, strict=True))
        return found

    def merge(self, segment_results: Sequence[Found]) -> Steps[Found]:
        yield from ()
        return {row_id: value for found in segment_results for row_id, value in found.items()}


def collected(schema: Schema, rows: QuerySet[Any], collector: Collector[Any, T]) -> T:
    """Run a collector over the rows that SQL gives."""
    ids = [schema.key.id_for(pk) for pk in rows.order_by().values_list("pk", flat=True)]
    handle = handle_of(schema, primary_of(schema, rows.db))
    segment_results = [
        _segment_result(schema, current_rows(handle, some, range(schema.slots)), collector)
        for some in batches(ids, 400)
    ]
    return run(collector.merge(segment_results))


def statistics_for_sql_query(score: Score, matches: QuerySet[Any]) -> Sequence[int]:
    """Return the statistics that a score would have, if SQL ran a query of its matches."""
    schema, rules = score.schema, getattr(matches.query, "lookup_rules", LookupRules())
    spec, every = Spec(schema, (score.filter,), scores=(score,)), partial(indexed_rows, schema)
    keys = KeyList(spec, primary_of(schema, matches.db), every, rules, spec.filters, score)
    return next(iter(keys.ids.statistics.values()))


def _segment_result(schema: Schema, rows: Sequence[Cells], collector: Collector[T, Any]) -> T:
    segment = SmallSegment(schema, rows)
    return run(collector.collect(segment, Matches([(segment.every_row, None)])))


class KeyList:
    """The matching rows as the caller's connection sees them.

    Redis answers for the rows that it has right. The others are read from the database, and make a
    small segment that goes through the same filters and score.
    """

    def __init__(
        self,
        spec: Spec,
        alias: str,
        narrowed: Callable[[], QuerySet[Any]],
        rules: LookupRules,
        required: Sequence[Filter],
        by: Score | Cell | None = None,
        first: int | None = None,
        passing: Callable[[], QuerySet[Any]] | None = None,
    ) -> None:
        """``narrowed`` gives rows that include every match, and ``by`` what is wanted of each.

        SQL cannot test the ``required`` filters of the spec. The others only narrow the list.
        With ``first``, only so many rows are needed: those with the least scores. ``passing`` gives
        the rows that pass the query's filters, if the spec lacks some of those.
        """
        self.schema, self.narrowed, self.rules, self.first = spec.schema, narrowed, rules, first
        self.handle: IndexHandle = handle_of(spec.schema, alias)
        self.connection: Connection = connections[alias]
        self.spec, self.required = resolved(spec), [each in required for each in spec.filters]
        self.failure: object = "" if rules.use_redis else self.handle.failure
        if has_premises(self.spec):
            if rules.purpose == "write":
                raise TypeError(
                    "Cannot write by search(near=), whose rows depend on one another. Read their "
                    "keys into a list first."
                )
            rewriter = Rewriter(partial(self._premise, passing))
            self.spec = run(rewriter.spec(self.spec))
            by = rewriter.score(by) if isinstance(by, Score) else by
        if passing and isinstance(by, Score) and by.is_approximate and not rules.checked:
            # Listing the rows that pass costs far less than this score does for those that fail.
            filters = *self.spec.filters, self._among_rows(passing())
            self.spec, self.required = self.spec._replace(filters=filters), [*self.required, False]
        self.ids = _Ids(by, spec.schema.id_cell)
        self.limit: int | None = MAX_EVALUATED
        self.has_spare_rows = False  # Whether some may fail a filter that is not required.
        self.related: dict[tuple[str, Filter], set[tuple[Any, ...]]] = {}  # From related_keys().
        self.run: Run = execute_logged
        self.reader: LiveReader | None = None  # Once Redis has answered.
        self.every = self._find()
        if rules.locked:
            self._test_locked(rules.locked)
        self.found = self.every  # Or only the best of them.

    def _premise(
        self,
        passing: Callable[[], QuerySet[Any]] | None,
        premise: Premise,
        others: Sequence[Filter],
    ) -> Steps[Found]:
        yield from ()
        score, own, count = premise
        filters = [*others, *own, score.filter]
        filters += [self._among_rows(passing())] if passing else []
        spec = Spec(self.schema, tuple(filters), scores=(score,))
        rules = self.rules
        keys = KeyList(spec, self.handle.alias, self.narrowed, rules, own, score, count)
        self.rules = self.rules._replace(use_redis=rules.use_redis and not keys.failure)
        self.failure = keys.failure
        return dict(nsmallest(count, keys.found.items(), key=itemgetter(1, 0)))

    def _among_rows(self, rows: QuerySet[Any]) -> Filter:
        return self._among(Keys(self.schema, rows, self.connection).ids(self.connection))

    def _among(self, ids: Sequence[str]) -> Filter:
        return Between(self.schema.id_cell, [equal_to(row_id) for row_id in sorted(set(ids))])

    def is_current(self, among: Sequence[str] | None) -> bool:
        """Tell whether the same rows match now, of all rows or of some."""
        before = self.every.keys()
        self.rules = self.rules._replace(use_redis=self.rules.use_redis and not self.failure)
        self.found = self._find()
        differing = before ^ self.found.keys()
        if among is not None:
            return differing.isdisjoint(among)
        related = self.related.copy().items()
        return not differing and all(keys == {*self.related_keys(*of)} for of, keys in related)

    def _test_locked(self, ids: Sequence[str]) -> None:
        """Test the rows that a write may change by their current values in the database."""
        if self.connection.vendor == "mysql":
            self.run = _with_share_lock
        for some in batches(ids, MAX_LOADED):
            for row_id in some:
                self.every.pop(row_id, None)
            self.every |= self._found_in(self._matching(self._load(some)))

    def _find(self) -> Found:
        rules = self.rules
        # A TestCase can never use Redis. With no triggers, Redis may have missed any write.
        may_be_stale = not self.handle.triggers and rules.purpose != "read"
        if in_test_case(self.connection) or (may_be_stale and rules.purpose == "write"):
            return self._evaluate(None)
        asks_redis = rules.use_redis and not (may_be_stale and self._keys(MAX_EVALUATED))
        if not asks_redis or (found := self._from_redis()) is None:
            return self._evaluate(self.limit)
        return self._found_in(self._matching(self._load([*found]))) if may_be_stale else found

    def related_keys(self, path: str, test: Filter) -> list[tuple[Any, ...]]:
        """Return the keys of the matches' related rows whose value at a path passes a test."""
        load, values = self.handle.loader(self.connection).related_values, {}
        for batch in batches([*self.found], 400):
            values.update(load(self.connection, path, batch, self.run))
        cells = {c: [c.compute({path: [v]}) for v in values.values()] for c in cells_in(test)}
        segment = SmallSegment(self.schema, cells)
        keys = list(compress(values, run(test.mask(segment, segment.every_row)) if values else ()))
        self.related[path, test] = set(keys)
        return keys

    def keep_best(self, count: int, descending: bool) -> None:
        """Drop the rows that come after the first ``count``, which SQL would have to sort."""
        if not self.has_spare_rows:
            best = set((nlargest if descending else nsmallest)(count, self.found.values()))
            self.found = {row_id: score for row_id, score in self.found.items() if score in best}

    @property
    def _is_plain_read(self) -> bool:
        return self.rules.purpose == "read" and not self.rules.checked

    def _from_redis(self) -> Found | None:
        own = has_own_writes(self.schema, self.handle.alias)
        strict = not self._is_plain_read
        try:
            if not own:
                uncommitted = may_have_uncommitted_writes(self.handle)
                try:
                    found = read(
                        self.handle,
                        Spec(self.schema),
                        self._merge,
                        uncommitted,
                        True,
                        strict,
                    )
                    return run(found)
                except IndexUnavailable as failure:
                    if not (isinstance(failure, Unapplied) or refuses_writes(failure)):
                        raise
            return self._from_redis_and_journal(may_lag=not (own or strict))
        except IndexUnavailable as failure:
            self.failure, self.reader = failure, None
            if not own:
                allow_fallback(self.schema, self.handle.alias, failure)
            return None

    def _from_redis_and_journal(self, may_lag: bool) -> Found | None:
        """Use Redis for all rows except those with journal events that it has not applied.

        Redis need not be fresh for this, and the caller's own events are among those.
        """
        deadline, failures = time.monotonic() + WAIT_SECONDS, 0
        while failures < ATTEMPTS:
            try:
                with borrowed(self.connection):
                    if (rows := self._merge_with_journal(may_lag)) is not None:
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
            health.start_recovery(self.handle)  # Only another session can move the position.
            time.sleep(0.05)
        return None

    def _merge_with_journal(self, may_lag: bool) -> Found | None:
        generation = live.find(self.handle, self.connection)
        try:
            changed = self._changed(generation)
        except Lost:
            if not generation.is_live_in(state.read(self.connection, generation.label)):
                raise Stale from None
            health.start_recovery(self.handle)
            raise
        is_behind = changed is None
        if is_behind and (generation.may_hold_rows_of_copy or not may_lag):
            return None
        if is_behind:
            reason = Behind(f"{generation.label} is catching up with a large change.")
            allow_fallback(self.schema, self.handle.alias, reason)
        return run(self._merge(LiveReader(generation, True, is_behind), self.spec, changed or ()))

    def _changed(self, generation: LiveGeneration) -> list[str] | None:
        """Return None if others have left too much in the journal, or any row may have changed."""
        own, probes = (
            own_change(self.schema, self.handle.alias),
            generation.probe(size_checks=generation.size_checks),
        )
        for partition, probe in zip(generation.partitions, probes, strict=True):
            if probe.run != generation.run or generation.may_hold_rows_of_copy:
                return None
            if probe.unfinished:
                finish(partition)
        limit, events = MAX_OTHER_EVENTS + 2 * own.unnamed, own.unlogged(self.handle)
        for position, catalog in {(probe.position or "", probe.catalog) for probe in probes}:
            page = journal.read(self.connection, generation.state, position, limit + len(own.ids))
            if page.more or not page.known or generation.catalog.differs_from(catalog):
                return None
            events += page.events
        return CatchUp(self.handle, self.connection, generation).affected(events)

    def _merge(self, reader: LiveReader, _: Spec, changed: Sequence[str] = ()) -> Steps[Found]:
        """The ``changed`` rows come from the database, and the others from Redis."""
        spec, generation, self.reader = self.spec, reader.generation, reader
        if generation.overlap:
            spec = self._fitted(generation.overlap.readable)
        filters = [each for each in self._usable(reader.unreadable) if each in spec.filters]
        # A row that is left out of a list of values would seem to have none.
        may_lag = self._is_plain_read and not isinstance(self.ids.by, Cell)
        may_lag = may_lag and not has_own_writes(self.schema, self.handle.alias)
        current = self._load(changed, may_lag)
        if changed and (score := self._score_with_statistics()):
            held = [
                each for ids in batches(changed, BATCH) for each in generation.records(ids).values()
            ]
            old = self._statistics(score, [each.split(END) for each in reader.checked(held)])
            self.ids.correction = old, self._statistics(score, current)
        if (
            self.first
            and self.ids.scores[0].is_approximate
            and len(filters) == len(self.spec.filters)
        ):
            found = yield from self._first(reader, spec.schema, filters, changed)
        else:
            found = yield from collect(reader, Plan(spec.schema, filters), self.ids)
        for row_id in changed:
            found.pop(row_id, None)
        lacks_filters = len(spec.filters) < len(self.spec.filters)
        if lacks_filters or reader.is_behind:  # Redis has only narrowed them down.
            found, current = {}, [*current, *self._load([*found], may_lag)]
        return found | self._found_in(self._matching(current))

    def _first(
        self, reader: LiveReader, schema: Schema, filters: Sequence[Filter], changed: Sequence[str]
    ) -> Steps[Found]:
        """Score only the first rows, since scoring is costly. A row that is missed here is lost."""
        assert self.first
        score, count = self.ids.scores[0].careful(), self.first + MAX_CHECKED * reader.is_behind
        plan = Plan(schema, [*filters, *[Not(self._among(changed))] * bool(changed)])
        self.ids.use(dict.fromkeys(self.ids.scores, ()))
        hits = yield from page(reader, plan.sort((SortKey(score),)), [score], 0, count)
        return {id_of(hit): hit[1] for hit in hits}

    def _fitted(self, readable: Schema) -> Spec:
        """Leave out the filters that the live generation has no index for."""
        for each in filter(needs_index, self.spec.filters) if self.rules.purpose == "write" else ():
            require(readable, parts_of(each))  # A search of fewer fields would miss rows.
        old, spec = self.spec, with_live_scores(self.spec, readable)
        usable = [each for each in spec.filters if readable.absent.isdisjoint(parts_of(each))]
        for each in filter(needs_index, spec.filters):
            require(readable, parts_of(each))
        require(readable, self.ids.cells)
        for score in self.ids.scores:
            self.ids = _Ids(live_score := spec.scores[old.scores.index(score)], readable.id_cell)
            require(readable, live_score.cells)
        self.spec = spec
        return spec._replace(filters=tuple(usable))

    def _score_with_statistics(self) -> Score | None:
        """Return the score, if it depends on every row of the index."""
        return next((score for score in self.ids.scores if score.has_statistics), None)

    def _statistics(self, score: Score, rows: Sequence[Cells]) -> list[int]:
        return run(score.statistics(SmallSegment(self.schema, rows)))

    def _keys(self, limit: int | None) -> Keys | None:
        """Return the query for the rows that Python would test, unless they are too many."""
        rows = indexed_rows(self.schema) if self._score_with_statistics() else self.narrowed()
        paths = self.handle.loader(self.connection).key_paths
        select = Select(rows, paths, self.connection, limit and limit + 1)
        if limit and select.count(self.connection) > limit:
            return None
        return Keys(self.schema, rows, self.connection)

    def _evaluate(self, limit: int | None) -> Found:
        if not (select := self._keys(limit)):
            raise IndexUnavailable(
                f"{self.failure or f'Redis cannot answer for {self.schema.label} now.'} SQL does "
                f"not have this lookup, and Python would have to test more than {limit:,} rows."
            )
        matching, score = list[Cells](), self._score_with_statistics()
        statistics = [self._statistics(score, [])] if score else [[]]
        for ids in batches(select.ids(self.connection), MAX_LOADED):
            current = self._load(ids)
            matching += self._matching(current)
            statistics += [self._statistics(score, current)] if score else []
        self.ids.correction = None
        self.ids.use(dict.fromkeys(self.ids.scores, added_up(statistics)))
        return self._found_in(matching)

    def _usable(self, unreadable: Collection[str]) -> Sequence[Filter]:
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
        found = []
        for unreadable, alike in groupby(rows, self.schema.unreadable_in):
            segment = SmallSegment(self.schema, some := list(alike))
            matches = run(matches_in(segment, And(self._usable(unreadable))))
            found += [some[at] for numbers in matches.numbers() for at in numbers.tolist()]
        return found

    def _found_in(self, matching: Sequence[Cells]) -> Found:
        return _segment_result(self.schema, matching, self.ids)

    def _load(self, ids: Sequence[str], may_lag: bool = False) -> list[Cells]:
        scored = (cell for score in self.spec.scores for cell in score.cells)
        used = {cell.position for cell in (*cells_in(*self.spec.filters), *self.ids.cells, *scored)}
        return current_rows(self.handle, ids, used, self.reader, may_lag, self.run)


def _with_share_lock(connection: Connection, sql: str, params: Sequence[Any]) -> list[Any]:
    """At REPEATABLE READ, MySQL's writes and locking reads see later commits than its SELECT."""
    return execute_logged(connection, sql + " LOCK IN SHARE MODE", params)
