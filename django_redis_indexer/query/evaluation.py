"""Each way to evaluate a QuerySet, written once as steps for both blocking and async callers."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.core.exceptions import FieldError
from django.db import DEFAULT_DB_ALIAS
from django.db.models import QuerySet

from ..exceptions import NotIndexed
from ..schema.binding import Schema
from ..schema.filters import NOTHING
from ..signals import query_executed
from ..storage.steps import Steps
from ..sync import usage
from ..sync.replicas import primary_of
from . import compat
from .advice import advise_aggregate, joined
from .lookups import in_default_zone
from .ordering import Order, asked_order
from .redis import ranges, summaries
from .redis.explain import explain
from .redis.fitting import require
from .redis.hits import Hit
from .redis.planner import Plan
from .redis.reader import Reader
from .results import Results
from .routing import FromRedis, OnlySQL, answer
from .spec import Spec
from .sql import summaries as sql_summaries
from .sql.caches import uncached
from .sql.query import IndexedQuery
from .translate import translate
from .unindexed import record, refuse_or_report, unreported, writing

T = TypeVar("T")
FromSQL = Callable[[Any], T]  # Takes a plain QuerySet of the rows.


class Evaluation:
    spec: Spec | None = None  # Once it is known that the indexes can answer.
    used: Sequence[Any] = ()  # The cells that it sorts or counts by.

    def __init__(self, queryset: Any) -> None:
        self.queryset, self.model = queryset, queryset.model
        self.schema: Schema = queryset._redis_schema
        self.live = self.schema  # Without what Redis lacks, during a deploy.
        self.lazy: compat.LazyQuery | None = queryset._redis_lazy
        self.named: str | None = queryset._redis_named_database
        alone = len(settings.DATABASES) == 1 and self.named in (None, DEFAULT_DB_ALIAS)
        self.alias: str = DEFAULT_DB_ALIAS if alone else ""

    def read(self, ordered: bool) -> Spec:
        """Raise NotIndexed if an index is lacking, and OnlySQL if that is not the reason."""
        queryset = self.queryset
        if queryset._redis_is_for_write or writing.get():
            raise OnlySQL
        if self.lazy:
            spec: Spec = self.lazy.spec
        else:
            spec = translate(self.schema, queryset.query, queryset.db, ordered)
        if ordered and spec.order is None and self.model._meta.ordering:
            try:
                asked_order(spec, self.model)
            except FieldError as error:
                lenient = not self.lazy and queryset.query.lenient
                raise (OnlySQL if lenient or type(error) is FieldError else error) from None
        self.spec = spec
        return spec

    def order(self, spec: Spec) -> Order:
        return asked_order(spec, self.model) or Plan(spec.schema, spec.filters).natural_order()

    def in_sql(self, ordered: bool, use_redis: bool = True) -> Any:
        """Return the model's own QuerySet. Unless it is told to, Redis's order is not kept."""
        rows = self.queryset._redis_built()._redis_as_own_class()
        if self.spec and self.alias:  # The primary answers, since a replica may lag.
            rows = compat.on_database(rows, self.alias)
        elif len(settings.DATABASES) > 1:
            rows = compat.on_database(rows, self.queryset.db)
        if isinstance(query := rows.query, IndexedQuery):
            query.use_redis = use_redis
            if self.spec and NOTHING in self.spec.filters:
                query.set_empty()
            if ordered:
                query.fix_order(self.spec and self.order(self.spec))
        return rows

    def _answer(
        self, name: str, from_redis: FromRedis[T] | None, from_sql: FromSQL[T], ordered: bool
    ) -> Steps[Any]:
        started = time.perf_counter()
        try:
            spec = self.read(ordered)
        except OnlySQL:
            from_redis = None
        except NotIndexed as error:
            from_redis = None
            yield from refuse_or_report(self.schema, self.queryset.db, error)
        if from_redis is None or NOTHING in spec.filters:
            result, source = (yield lambda: from_sql(self.in_sql(ordered))), "sql"
        else:
            if not self.alias:
                chosen = self.named and (yield partial(primary_of, self.schema, self.named))
                self.alias = chosen or self.queryset.db
            instead = partial(self._instead, from_sql, ordered)
            result, source = yield from answer(spec, self.alias, from_redis, instead)
            if news := unreported(spec, self.used):
                yield partial(usage.note_used, self.schema.label, self.alias, news)
        if query_executed.receivers and name:
            duration = time.perf_counter() - started
            details = {"queryset": self.queryset, "operation": name, "duration": duration}
            yield partial(query_executed.send_robust, self.model, source=source, **details)
        return result, source

    def _instead(self, from_sql: FromSQL[T], ordered: bool, use_redis: bool) -> T:
        with uncached():
            return from_sql(self.in_sql(ordered, use_redis))

    def _plan(self, spec: Spec) -> Plan:
        plan = Plan(spec.schema, spec.filters)
        order = asked_order(spec, self.model) or (
            self.order(self.spec or spec) if spec.deferred else plan.natural_order()
        )
        self.used = [key.by for key in order]
        require(spec.schema, self.used)
        for by in self.used:
            column = getattr(by, "column", None)
            if column and column.zoned and not in_default_zone():
                raise OnlySQL
        return plan.sort(order, spec.reverse)

    def hits(self, from_sql: FromSQL[Any], ordered: bool = True) -> Steps[tuple[Any, str]]:
        """Return hits from Redis, or what ``from_sql`` does."""

        def from_redis(reader: Reader, spec: Spec) -> Steps[Any]:
            self.live = spec.schema
            plan = self._plan(spec) if ordered else Plan(spec.schema, spec.filters)
            return ranges.rows(reader, plan, spec.scores, spec.start, spec.stop)

        return self._answer("fetch", from_redis, from_sql, ordered)

    def build(self, hits: Sequence[Hit]) -> Steps[list[Any]]:
        assert self.spec
        projection = self.queryset._redis_projection
        if (
            not hits and projection.names is not None
        ):  # Otherwise Django may have an error to raise.
            return []
        results = Results(self.queryset, self.live, self.alias, self.spec.scores, projection)
        make = partial(results.from_records, hits)
        rows = (yield make) if compat.runs_user_code(self.model) else make()  # Which may use SQL.
        return (yield partial(results.from_database, hits)) if rows is None else rows

    def fetch(self, ordered: bool = True) -> Steps[list[Any]]:
        found, source = yield from self.hits(compat.fetch, ordered)
        return found if source == "sql" else (yield from self.build(found))

    def count(self) -> Steps[int]:
        ordered = (
            self.queryset._redis_is_sliced
        )  # An order through a to-many relation repeats rows.
        found, _ = yield from self._answer("count", _count, QuerySet.count, ordered)
        return found  # type: ignore[no-any-return]

    def exists(self) -> Steps[bool]:
        def from_redis(reader: Reader, spec: Spec) -> Steps[Any]:
            if spec.sliced:
                return _count(reader, spec)
            return ranges.rows(reader, Plan(spec.schema, spec.filters), (), 0, 1)

        found, _ = yield from self._answer("exists", from_redis, QuerySet.exists, False)
        return bool(found)

    def aggregate(self, args: Sequence[Any], named: Mapping[str, Any]) -> Steps[Any]:
        schema, functions = self.schema, summaries.simple_aggregates(self.schema, args, named)
        plain = self.lazy.spec if self.lazy else None
        if functions is None or not (
            not plain.sliced if plain else compat.aggregates_rows(self.queryset.query)
        ):
            if lacking := summaries.unindexed_paths(schema, [*args, *named.values()]):
                advice = joined([advise_aggregate(schema, path) for path in lacking])
                yield partial(record, schema, self.queryset.db, advice)
            found, _ = yield from self._answer(
                "aggregate", None, lambda rows: QuerySet.aggregate(rows, *args, **named), True
            )
            return found

        self.used = [summaries.aggregated_cell(schema, each) for each in functions.values()]

        def from_redis(reader: Reader, spec: Spec) -> Steps[Any]:
            require(spec.schema, self.used)
            return summaries.aggregate(reader, spec, self.alias, functions)

        found, _ = yield from self._answer(
            "aggregate",
            from_redis,
            lambda rows: sql_summaries.aggregate(compat.bare(rows), schema, functions),
            False,
        )
        return found

    def summary(self, name: str, from_redis: FromRedis[T], from_sql: FromSQL[T]) -> Steps[T]:
        """Return any other fact about the rows, in whatever order."""
        own_rules = compat.hides_rows_late(self.queryset._redis_own_class)
        found, _ = yield from self._answer(name, None if own_rules else from_redis, from_sql, False)
        return found  # type: ignore[no-any-return]

    def explain(self, ordered: bool = True) -> Steps[str]:
        def from_redis(reader: Reader, spec: Spec) -> Steps[str]:
            spec = spec if ordered else spec._replace(order=(), start=0, stop=None)
            return explain(reader, self._plan(spec), spec)

        def from_sql(rows: Any) -> str:
            return f"SQL answers for {self.schema.label}:\n{compat.statement(rows)}"

        text, _ = yield from self._answer("", from_redis, from_sql, ordered)
        return text  # type: ignore[no-any-return]


def _count(reader: Reader, spec: Spec) -> Steps[int]:
    total = yield from ranges.count(reader, Plan(spec.schema, spec.filters))
    return max(0, (total if spec.stop is None else min(total, spec.stop)) - spec.start)
