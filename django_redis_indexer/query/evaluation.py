"""Each way to evaluate a QuerySet, written once as steps for both blocking and async callers."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import QuerySet

from ..indexes.filters import NOTHING
from ..signals import query_executed
from ..storage.steps import Steps
from ..sync.replicas import primary_of
from . import executor, summaries
from .explain import explain
from .fallback import Translation
from .hits import Hit
from .lookups import in_default_zone
from .ordering import Order, asked_order, total_order
from .planner import Plan
from .reader import Reader
from .reading import FromRedis, OnlySQL, answer
from .results import Results, runs_user_code
from .shapes import Shape
from .spec import Spec
from .tallies import tally

T = TypeVar("T")


class Evaluation:
    def __init__(self, queryset: Any) -> None:
        self.queryset, self.model = queryset, queryset.model
        self.spec: Spec = queryset._spec
        self.shape: Shape = queryset._shape
        alone = len(settings.DATABASES) == 1 and queryset._db in (None, DEFAULT_DB_ALIAS)
        self.alias: str = DEFAULT_DB_ALIAS if alone else ""

    def find_alias(self) -> str:
        """The primary answers, since a replica may lag behind the index."""
        if not self.alias:
            chosen = self.queryset._db
            self.alias = (
                primary_of(self.spec.schema, chosen)
                if chosen
                else router.db_for_write(self.model, **self.queryset._hints)
            )
        return self.alias

    def order(self) -> Order:
        spec = self.spec
        return asked_order(spec, self.model) or Plan(spec.schema, spec.filters).natural_order()

    def in_sql(self, use_redis: bool = True, order: Order | None = None) -> QuerySet[Any]:
        """Return the plain QuerySet. By default it has the whole order, ties included."""
        spec, queryset = self.spec, self.queryset
        translation = Translation(spec, self.find_alias(), use_redis)
        rows = translation.filter(QuerySet(self.model, using=self.alias, hints=queryset._hints))
        rows = self.shape.apply(rows, {m: translation.measure(m) for m in spec.measures})
        if order is None:
            order = total_order(spec.schema, self.order(), spec.reverse)
        if order or spec.order is not None:
            rows = rows.order_by(*translation.order(order))
        rows = rows[spec.start : spec.stop] if spec.sliced else rows
        return rows.prefetch_related(*queryset._prefetch_related_lookups)

    def unordered_sql(self, use_redis: bool = True) -> QuerySet[Any]:
        """Return the same rows with no order or measure, unless a slice needs them."""
        if self.spec.sliced:
            return self.in_sql(use_redis)
        translation = Translation(self.spec._replace(measures=()), self.find_alias(), use_redis)
        return translation.filter(QuerySet(self.model, using=self.alias))

    def _answer(
        self, name: str, redis: FromRedis[T] | None, sql: Callable[[bool], T]
    ) -> Steps[Any]:
        started = time.perf_counter()
        if not self.alias:
            self.alias = (yield self.find_alias) if self.queryset._db else self.find_alias()
        if redis is None or NOTHING in self.spec.filters:  # The ORM runs no query for none().
            result, source = (yield partial(sql, True)), "sql"
        else:
            result, source = yield from answer(self.spec, self.alias, redis, sql)
        if query_executed.receivers:
            duration = time.perf_counter() - started
            details = {"queryset": self.queryset, "operation": name, "duration": duration}
            yield partial(query_executed.send_robust, self.model, source=source, **details)
        return result, source

    def _plan(self, spec: Spec) -> Plan:
        plan = Plan(spec.schema, spec.filters)
        order = asked_order(spec, self.model) or (
            self.order() if spec.late else plan.natural_order()
        )
        for by, _ in order:
            column = getattr(by, "column", None)
            if column and column.zoned and not in_default_zone():
                raise OnlySQL
        return plan.sort(order, spec.reverse)

    def hits(self, ordered: bool = True) -> Steps[tuple[Any, str]]:
        """Return hits from Redis, or finished rows from SQL."""

        def from_redis(reader: Reader, spec: Spec) -> Steps[Any]:
            plan = self._plan(spec) if ordered else Plan(spec.schema, spec.filters)
            return executor.rows(reader, plan, spec.measures, spec.start, spec.stop)

        def from_sql(use_redis: bool) -> Any:
            return list(self.in_sql(use_redis, None if ordered else ()).prefetch_related(None))

        return self._answer("fetch", from_redis, from_sql)

    def build(self, hits: Sequence[Hit]) -> Steps[list[Any]]:
        if not hits:
            return []
        results = Results(self.spec.schema, self.model, self.alias, self.spec.measures, self.shape)
        make = partial(results.from_records, hits)
        rows = (yield make) if runs_user_code(self.model) else make()  # Which may use SQL.
        return (yield partial(results.from_database, hits)) if rows is None else rows

    def fetch(self, ordered: bool = True) -> Steps[list[Any]]:
        found, source = yield from self.hits(ordered)
        return found if source == "sql" else (yield from self.build(found))

    def count(self) -> Steps[int]:
        whole = self.spec
        self.spec = whole._replace(start=0, stop=None) if whole.sliced else whole
        total, _ = yield from self._answer(
            "count",
            lambda reader, spec: executor.count(reader, Plan(spec.schema, spec.filters)),
            lambda use_redis: self.unordered_sql(use_redis).count(),
        )
        return max(0, int(total if whole.stop is None else min(total, whole.stop)) - whole.start)

    def exists(self) -> Steps[bool]:
        if self.spec.sliced:
            return (yield from self.count()) > 0
        found, _ = yield from self._answer(
            "exists",
            lambda reader, spec: executor.rows(reader, Plan(spec.schema, spec.filters), (), 0, 1),
            lambda use_redis: self.unordered_sql(use_redis).exists(),
        )
        return bool(found)

    def facets(self, names: Sequence[str]) -> Steps[dict[str, dict[Any, int]]]:
        if self.spec.sliced:
            raise TypeError("Cannot count facets once a slice has been taken.")
        schema = self.spec.schema
        cells: list[Any] = [summaries.facet_cell(schema, name) for name in names]

        def from_redis(reader: Reader, spec: Spec) -> Steps[Any]:
            if any(cell.column.zoned for cell in cells) and not in_default_zone():
                raise OnlySQL
            plan, found = Plan(schema, spec.filters), []
            for cell in cells:
                found.append((yield from tally(reader, plan, cell)))
            return found

        def from_sql(use_redis: bool) -> Any:
            return [summaries.tally_in_sql(self.unordered_sql(use_redis), schema, c) for c in cells]

        tallies, _ = yield from self._answer("facets", from_redis, from_sql)
        return {
            name: summaries.largest_first(schema, cell, self.alias, counts)
            for name, cell, counts in zip(names, cells, tallies, strict=True)
        }

    def aggregate(self, args: Sequence[Any], named: Mapping[str, Any]) -> Steps[Any]:
        schema, every = self.spec.schema, [*args, *named.values()]
        simple = all(summaries.aggregated_cell(schema, function) for function in every)
        if not simple or self.spec.sliced or not self.shape.only_fields:
            found, _ = yield from self._answer(
                "aggregate", None, lambda use: self.in_sql(use).aggregate(*args, **named)
            )
            return found
        functions = {function.default_alias: function for function in args} | dict(named)
        found, _ = yield from self._answer(
            "aggregate",
            lambda reader, spec: summaries.aggregate(reader, spec, self.alias, functions),
            lambda use: summaries.aggregate_in_sql(self.unordered_sql(use), schema, functions),
        )
        return found

    def explain(self) -> Steps[str]:
        def from_sql(use_redis: bool) -> str:
            return f"SQL answers for {self.spec.schema.label}:\n{self.in_sql(use_redis).query}"

        text, _ = yield from answer(
            self.spec,
            (yield self.find_alias),
            lambda reader, spec: explain(reader, self._plan(spec), spec),
            from_sql,
        )
        return text
