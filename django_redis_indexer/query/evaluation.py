"""Decide who answers a read: Redis if it has the indexes and is fresh, and otherwise SQL.

Reads are written once, as steps, for both blocking and async callers: see storage/steps.py.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from django.core.exceptions import FieldError
from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections
from django.db.models import Model, QuerySet

from ..compat import projections, queries, querysets
from ..db.caches import uncached
from ..engine.explain import explain
from ..engine.filters import NOTHING, Filter, cells_in
from ..engine.planner import Plan
from ..engine.scores import Order
from ..engine.structures import Cell
from ..exceptions import IndexUnavailable, NotIndexed
from ..schema.binding import Schema
from ..signals import query_executed
from ..storage.steps import Steps
from ..sync import usage
from ..sync.capture import has_own_writes, may_have_own_writes, may_have_uncommitted_writes
from ..sync.catchup import Unapplied
from ..sync.handle import handle_of
from ..sync.replicas import primary_of
from ..sync.sessions import close_if_dropped
from .behind import leave_few_to_sql
from .fallback import OnlySQL, allow_fallback, note_lacking, refuse_or_report, writing
from .fitting import Incomplete, Lacking, parts_of, require
from .lookups import in_default_zone
from .reading import FromRedis, LiveReader, read, refuses_writes, resolved
from .spec import Spec, asked_order, group_cell
from .sql.in_python import LookupRules
from .sql.query import IndexedQuery
from .translate import translate

T = TypeVar("T")
FromSQL = Callable[[Any], T]  # Takes a plain QuerySet of the rows.


class Evaluation:
    """One read of a QuerySet. Unless it is ``ordered``, the order of the rows does not matter."""

    spec: Spec | None = None  # Set once the indexes are known to cover the query.
    used: Sequence[Any] = ()  # The cells that it sorts or counts by.
    tested: Sequence[Filter] = ()  # The filters that Redis was given.
    retyped: frozenset[Cell] = frozenset()  # Cells whose column type only SQL can compare.
    source = "redis"  # Becomes "sql" if SQL answers.

    def __init__(self, queryset: querysets.BaseQuerySet[Any], ordered: bool = True) -> None:
        self.queryset, self.ordered = queryset, ordered
        self.model: type[Model] = queryset.model
        self.schema: Schema = queryset._redis_schema
        self.live_schema = self.schema  # Without what Redis lacks, during a deploy.
        # A snapshot, since another thread may build a shared QuerySet's Query during this read.
        self.lazy: querysets.LazyQuery | None = queryset._redis_lazy
        self.named: str | None = queryset._redis_named_database
        alone = len(connections.settings) == 1 and self.named in (None, DEFAULT_DB_ALIAS)
        self.alias: str = DEFAULT_DB_ALIAS if alone else ""

    def answer(self, name: str, from_redis: FromRedis[T] | None, from_sql: FromSQL[T]) -> Steps[T]:
        """``name`` is the operation that query_executed reports, if any."""
        started, spec = time.perf_counter(), None
        try:
            spec = self.read_spec()
        except OnlySQL as reason:
            for advice in reason.args:
                yield partial(note_lacking, self.schema, self.queryset.db, advice)
        except NotIndexed as error:
            yield from refuse_or_report(self.schema, self.queryset.db, error)
        if from_redis is None or (NOTHING in spec.filters if spec else not self.may_check_in_sql()):
            self.source = "sql"
            name = "" if self._is_empty() else name  # Django answers that, and asks no server.
            result: T = yield lambda: from_sql(self.in_sql(self._rules()))
        else:
            if not self.alias:
                chosen = self.named and (yield partial(primary_of, self.schema, self.named))
                self.alias = chosen or self.queryset.db
            result = yield from self.reconnecting(self._from_either, spec, from_redis, from_sql)
            if news := _unreported(self.tested or (spec.filters if spec else ()), self.used):
                yield partial(usage.note_used, self.schema.label, self.alias, news)
        if query_executed.receivers and name:
            duration = time.perf_counter() - started
            details = {"queryset": self.queryset, "operation": name, "duration": duration}
            yield partial(query_executed.send_robust, self.model, source=self.source, **details)
        return result

    def reconnecting(self, make_steps: Callable[..., Steps[T]], *args: object) -> Steps[T]:
        """Read again if the database has restarted since the site's connection was last used."""
        try:
            return (yield from make_steps(*args))
        except (OperationalError, InterfaceError):
            if not (yield lambda: close_if_dropped(connections[self.alias])):
                raise
        return (yield from make_steps(*args))

    def uses_functions(self, spec: Spec) -> bool:
        """Tell whether it sorts or counts by a value of ``compute=``, which SQL lacks."""
        cells = [*self.used, *(key.by for key in spec.order or ())]
        return any(type(cell) is Cell and not cell.in_sql for cell in cells)

    def may_check_in_sql(self) -> bool:
        """Tell whether SQL may test Redis's candidates against the filters that Redis lacks."""
        return False

    def resolve(self, spec: Spec | None) -> Spec:
        """Return what Redis is to answer now. ``spec`` is None if it cannot test every filter."""
        assert spec
        return resolved(spec)

    def _from_either(
        self, spec: Spec | None, from_redis: FromRedis[T], from_sql: FromSQL[T]
    ) -> Steps[T]:
        try:
            uncommitted = may_have_own_writes() and (yield self._check_own_writes)
            now = spec if spec and not spec.deferred else (yield partial(self.resolve, spec))
            handle, self.tested = handle_of(self.schema, self.alias), now.filters
            checked = partial(self._checked, from_redis)
            needs_redis = bool(self.schema.functions) and self.uses_functions(now)
            return (yield from read(handle, now, checked, uncommitted, needs_redis))
        except (OnlySQL, IndexUnavailable) as reason:
            self.source = "sql"
            result: T = yield partial(self._fall_back, from_sql, reason)
            return result

    def read_spec(self) -> Spec:
        """Raise NotIndexed if an index is missing, or OnlySQL if no index would help."""
        queryset = self.queryset
        if queryset._redis_is_for_write or writing.get():
            raise OnlySQL
        if self.lazy:
            spec: Spec = self.lazy.spec
        else:
            spec = translate(self.schema, queryset.query, queryset.db, self.ordered)
        if self.ordered and spec.order is None and self.model._meta.ordering:
            try:
                asked_order(spec, self.model)
            except FieldError as error:
                lenient = not self.lazy and queryset.query.lenient
                raise (OnlySQL if lenient or type(error) is FieldError else error) from None
        self.spec = spec
        return spec

    def _is_empty(self) -> bool:
        if self.spec:
            return NOTHING in self.spec.filters
        return not self.lazy and queries.is_empty(self.queryset.query)

    def _check_own_writes(self) -> bool:
        if has_own_writes(self.schema, self.alias):
            raise OnlySQL
        return may_have_uncommitted_writes(handle_of(self.schema, self.alias))

    # From Redis.

    def _checked(self, from_redis: FromRedis[T], reader: LiveReader, spec: Spec) -> Steps[T]:
        """``spec`` is in terms of the live generation, and has no deferred predicate left."""
        self.live_schema, self.retyped = spec.schema, reader.generation.retyped
        if self.retyped and any(self.retyped & parts_of(node) for node in spec.filters):
            raise OnlySQL
        if spec.collapse:
            self.used = [group_cell(self.schema, spec.collapse.name)]
        self._require_used()
        return (
            self._while_behind(from_redis, reader, spec)
            if reader.is_behind
            else from_redis(reader, spec)
        )

    def _while_behind(self, from_redis: FromRedis[T], reader: LiveReader, spec: Spec) -> Steps[T]:
        if not self.uses_functions(spec):
            yield from leave_few_to_sql(reader, spec)
        return (yield from from_redis(reader, spec))

    def _require_used(self) -> None:
        """Raise unless Redis can sort and count by the cells that are ``used``."""
        for by in self.used:
            zoned = type(by) is Cell and by.column and by.column.zoned
            if by in self.retyped or (zoned and not in_default_zone()):
                raise OnlySQL
        if self.live_schema.absent:
            require(self.live_schema, self.used)

    def plan(self, spec: Spec) -> Plan:
        plan = Plan(spec.schema, spec.filters)
        if not self.ordered:
            return plan
        order = spec.order or asked_order(spec, self.model)
        if not (order or spec.collapse):
            order = self._order(self.spec or spec) if spec.deferred else plan.natural_order()
        self.used = [*self.used, *[key.by for key in order]]
        self._require_used()
        return plan.sort(order, spec.collapse.reverse if spec.collapse else spec.reverse)

    def explain(self) -> Steps[str]:
        def from_redis(reader: LiveReader, spec: Spec) -> Steps[str]:
            return explain(reader, self.plan(spec), bool(spec.scores))

        def from_sql(rows: "QuerySet[Any]") -> str:
            return f"SQL answers for {self.schema.label}:\n{projections.statement(rows)}"

        return self.answer("", from_redis, from_sql)

    # From SQL.

    def _fall_back(self, from_sql: FromSQL[T], reason: Exception) -> T:
        """Redis may still supply the keys for lookups that SQL lacks, if it has not failed."""
        use_redis = True
        if isinstance(reason, IndexUnavailable) and not isinstance(reason, Unapplied):
            allow_fallback(self.schema, self.alias, reason, always=isinstance(reason, Incomplete))
            use_redis = isinstance(reason, Lacking) or refuses_writes(reason)
            handle_of(self.schema, self.alias).failure = str(reason)
        with uncached():
            return from_sql(self.in_sql(self._rules(use_redis)))

    def _rules(self, use_redis: bool = True) -> LookupRules | None:
        """Return None for a read that is part of a write, which keeps the rules of its Query."""
        queryset = self.queryset
        locks = not self.lazy and queries.locks_rows(queryset.query)
        if queryset._redis_is_for_write or writing.get() or locks:
            return None
        return LookupRules("read", use_redis)

    def in_sql(self, rules: LookupRules | None = None) -> QuerySet[Any]:
        """Return the model's own QuerySet of the same rows."""
        rows = self.queryset._redis_built()._redis_as_own_class()
        if self.spec and self.alias:  # The primary answers, since a replica may lag.
            rows = querysets.on_database(rows, self.alias)
        elif len(connections.settings) > 1:
            rows = querysets.on_database(rows, self.queryset.db)
        if isinstance(query := rows.query, IndexedQuery):
            query.lookup_rules = rules or query.lookup_rules
            if self.spec and NOTHING in self.spec.filters:
                queries.set_empty(query)
            if query.collapse:
                query = querysets.set_query(rows, query.with_collapse_as_filter())
            if self.ordered:
                query.fix_order(self.spec and self._order(self.spec))
        return rows

    def _order(self, spec: Spec) -> Order:
        order = asked_order(spec, self.model)
        return order if order or spec.collapse else Plan(spec.schema, spec.filters).natural_order()


_reported: dict[Any, float] = {}  # When this process may next say that it uses each cell.


def _unreported(filters: Sequence[Filter], cells: Sequence[Any]) -> list[str]:
    """Return the names of the cells in use that were not recently recorded for `advise`."""
    now, news = time.monotonic(), []
    for cell in (*cells, *cells_in(*filters)):
        if type(cell) is Cell and _reported.get(cell, 0) <= now:
            _reported[cell] = now + usage.REPEAT_SECONDS
            news.append(cell.name)
    return news
