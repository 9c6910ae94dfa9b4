"""The methods of RedisQuerySet that read. Blocking and async forms run the same steps."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar

from asgiref.sync import sync_to_async
from django.db.models import Aggregate, Model, QuerySet, prefetch_related_objects

from ..compat import projections, queries, querysets
from ..compat.querysets import MAX_GET_RESULTS, BaseQuerySet, M
from ..engine.counting import Wanted, count, count_values
from ..engine.matching import Collector, collect
from ..engine.paging import page
from ..engine.planner import Plan
from ..engine.reader import Reader
from ..engine.scores import Score
from ..schema.binding import Schema
from ..storage.batching import batches
from ..storage.steps import Steps, arun, blocking, run
from . import summaries
from .advice import advise_aggregate, joined
from .evaluation import Evaluation
from .facets import Facet, Faceting
from .fallback import note_lacking
from .results import Results
from .spec import Spec, count_in_slice, group_cell
from .sql import summaries as sql_summaries
from .sql.in_python import collected

CHUNK_SIZE = 2000
Facets = dict[str, dict[Any, int]]
T = TypeVar("T")


def _sync_and_async(
    name: str, steps: Callable[..., Steps[Any]], when_built: bool = False
) -> tuple[Callable[..., object], Callable[..., object]]:
    """Return a method and its async form, which run ``steps`` while the QuerySet is lazy.

    Once the Query is built, they call Django's own methods instead, unless ``when_built`` is set.
    """
    usual, awaited = getattr(QuerySet, name), getattr(QuerySet, f"a{name}")

    @wraps(usual)
    def method(self: "Fetching[Any]", /, *args: object, **kwargs: object) -> object:
        if self._redis_lazy is None and not when_built:
            return usual(self, *args, **kwargs)
        return run(steps(self, *args, **kwargs))

    @wraps(awaited)
    async def async_method(self: "Fetching[Any]", /, *args: object, **kwargs: object) -> object:
        if self._redis_lazy is None and not (when_built and self._redis_overrides_nothing):
            return await awaited(self, *args, **kwargs)
        return await arun(steps(self, *args, **kwargs))

    return method, async_method


class Fetching(BaseQuerySet[M]):
    _redis_schema: Schema

    @property
    def _redis_matches_are_interdependent(self) -> bool:
        """Tell whether a filter that takes some rows out could let others in."""
        lazy = self._redis_lazy
        scores: Iterable[Score] = (
            lazy.spec.scores if lazy else getattr(self.query, "scores", dict)().values()
        )
        return self._redis_is_collapsed or any(score.premises for score in scores)

    # Many rows.

    def _redis_fetch(self, ordered: bool = True) -> Steps[Any]:
        if self._redis_rows is None:
            results = Results(self, ordered)
            found = yield from results.answer("fetch", results.hits, projections.fetch)
            if results.source == "redis":
                found = yield from results.items(found)
            self._redis_rows = found
        if self._redis_prefetched and (prefetch := self._redis_prefetching()):
            yield prefetch
        return self._redis_rows

    async def __aiter__(self) -> AsyncIterator[M]:
        by_overrides = sync_to_async(lambda: list(self))
        for row in await (
            arun(self._redis_fetch()) if self._redis_overrides_nothing else by_overrides()
        ):
            yield row

    def _redis_finish(self, results: Results, chunk: Any) -> Steps[list[M]]:
        rows = chunk if results.source == "sql" else (yield from results.items(chunk))
        if self._redis_prefetched:
            yield partial(prefetch_related_objects, rows, *self._redis_prefetched)
        return rows

    def _redis_chunks(self, size: int, *options: object) -> Iterator[M]:
        """Find all the rows at once, and make each chunk's instances when it is reached."""
        results = Results(self)
        found: Any = run(results.answer("fetch", results.hits, _unchanged))
        if results.source == "sql":
            yield from projections.stream(found, *options)
        else:
            for chunk in batches(found, size):
                yield from run(self._redis_finish(results, chunk))

    async def aiterator(self, chunk_size: int = CHUNK_SIZE) -> AsyncIterator[M]:
        if chunk_size <= 0:
            raise ValueError("Chunk size must be strictly positive.")
        results = Results(self)
        found: Any = await arun(results.answer("fetch", results.hits, _unchanged))
        if results.source == "sql":
            async for row in QuerySet.aiterator(found, chunk_size):
                yield row
        else:
            for chunk in batches(found, chunk_size):
                for row in await arun(self._redis_finish(results, chunk)):
                    yield row

    def _redis_in_bulk(
        self, id_list: Iterable[object] | None = None, *, field_name: str = "pk"
    ) -> Steps[dict[Any, M]]:
        """Django's own would ask in batches, which only SQL needs."""
        if id_list is not None and self._redis_matches_are_interdependent:
            every = querysets.every_row_like(self).only(field_name)
            wanted = yield partial(every.in_bulk, id_list, field_name=field_name)
            found = yield from self.all()._redis_fetch()
            return {key: row for row in found if (key := getattr(row, field_name)) in wanted}
        lazy = self._redis_lazy
        rows: Any = lazy and self._redis_projection.has_instances and not lazy.spec.sliced
        if rows and (field_name == "pk" or _is_unique(self.model, field_name)):
            values = None if id_list is None else list(id_list)
            rows = self.all() if values is None else self.filter(**{f"{field_name}__in": values})
            if rows._redis_lazy and len(values or ()) <= 10_000:
                found = yield from rows._redis_fetch(ordered=rows.ordered)
                return {getattr(row, field_name): row for row in found}
            id_list = values
        return (
            yield from blocking(partial(QuerySet.in_bulk, self, id_list, field_name=field_name))
        )

    # One row.

    def _redis_get(self, /, *args: object, **kwargs: object) -> Steps[Any]:
        matching = self.filter(*args, **kwargs)
        is_part = matching._redis_is_sliced or matching._redis_is_collapsed
        if matching._redis_lazy is None and not matching._redis_is_collapsed:
            return (yield from blocking(partial(QuerySet.get, matching)))
        rows = yield from matching[:MAX_GET_RESULTS]._redis_fetch(ordered=is_part)
        if len(rows) != 1:
            raise _get_error(self.model, len(rows))
        return rows[0]

    def _redis_first_or_last(self, last: bool) -> Steps[M | None]:
        rows: Any = self if self.ordered else self.order_by("pk")
        rows = (rows.reverse() if last else rows)[:1]
        found = rows if isinstance(rows, list) else (yield from rows._redis_fetch())
        return found[0] if found else None

    def _redis_earliest_or_latest(self, name: str, fields: Sequence[Any]) -> Steps[Any]:
        assert self._redis_lazy
        by = fields or self.model._meta.get_latest_by
        if not by or self._redis_is_sliced or self._redis_is_collapsed:  # Django may raise.
            return (yield from blocking(partial(getattr(QuerySet, name), self, *fields)))
        rows = self.order_by(*(by if isinstance(by, list | tuple) else [by]))
        return (yield from (rows.reverse() if name == "latest" else rows)[:1]._redis_get())

    def get(self, /, *args: object, **kwargs: object) -> M:
        if self._redis_lazy is None and not self._redis_is_collapsed:
            return super().get(*args, **kwargs)
        return run(self._redis_get(*args, **kwargs))  # type: ignore[no-any-return]

    # Counts, aggregates and facets.

    def _redis_count(self) -> Steps[int]:
        if self._redis_rows is not None:
            return len(self._redis_rows)
        # In a slice the order matters, since one through a to-many relation repeats rows.
        evaluation = Evaluation(self, ordered=self._redis_is_sliced)
        return (yield from evaluation.answer("count", _count, QuerySet.count))

    def _redis_exists(self) -> Steps[bool]:
        if self._redis_rows is not None:
            return bool(self._redis_rows)
        return (yield from Evaluation(self, False).answer("exists", _exists, QuerySet.exists))

    def _redis_aggregate(self, /, *args: Aggregate, **named: Aggregate) -> Steps[Any]:
        schema, lazy = self._redis_schema, self._redis_lazy
        functions = summaries.simple_aggregates(schema, args, named)
        is_part = self._redis_is_sliced or self._redis_is_collapsed
        if not functions or (is_part if lazy else not queries.aggregates_all_matches(self.query)):
            lacking = summaries.unindexed_paths(schema, [*args, *named.values()])
            if lacking and not is_part:
                advice = joined([advise_aggregate(schema, path) for path in lacking])
                yield partial(note_lacking, schema, self.db, advice)
            steps = Evaluation(self).answer(
                "aggregate", None, lambda rows: QuerySet.aggregate(rows, *args, **named)
            )
            return (yield from steps)

        def from_redis(reader: Reader, spec: Spec) -> "Steps[Any]":
            return summaries.aggregate(reader, spec, evaluation.alias, functions)

        def from_sql(rows: "QuerySet[Any]") -> Any:
            return sql_summaries.aggregate(querysets.without_overrides(rows), schema, functions)

        evaluation = Evaluation(self, ordered=False)
        evaluation.used = [summaries.aggregated_cell(schema, each) for each in functions.values()]
        return (yield from evaluation.answer("aggregate", from_redis, from_sql))

    def _redis_explain(self, **options: Any) -> Steps[str]:
        """Options are the database's, so with any it explains its own plan."""
        if all(value is None for value in options.values()):
            return Evaluation(self).explain()
        return blocking(lambda: QuerySet.explain(Evaluation(self).in_sql(), **options))

    async def acontains(self, obj: Model) -> bool:
        meta: Any = getattr(obj, "_meta", None)
        ours = meta and meta.concrete_model is self.model._meta.concrete_model
        saved = ours and all(getattr(obj, field.attname) is not None for field in meta.pk_fields)
        if (
            saved
            and self._redis_lazy
            and self._redis_projection.has_instances
            and self._redis_rows is None
            and not self._redis_matches_are_interdependent
        ):
            return bool(await self.filter(pk=obj.pk).aexists())
        return await super().acontains(obj)

    def _redis_collect(
        self, name: str, make: Callable[[Sequence[Score]], Collector[Any, T]]
    ) -> Steps[T]:
        """Run a collector over the rows. ``make`` gets the query's scores, as Redis has them."""

        def from_redis(reader: Reader, spec: Spec) -> Steps[T]:
            return collect(reader, Plan(spec.schema, spec.filters), make(spec.scores))

        def from_sql(rows: Any) -> T:
            return collected(self._redis_schema, rows, make([*rows.query.scores().values()]))

        may_hide_rows = querysets.may_hide_rows_on_fetch(self._redis_own_class)
        return Evaluation(self, False).answer(name, None if may_hide_rows else from_redis, from_sql)

    def _redis_facets(self, fields: Sequence[str | Facet]) -> Steps[Facets]:
        facets = [each if isinstance(each, Facet) else Facet(each) for each in fields]
        rows = self.filter()  # So that a QuerySet class which refuses all reads refuses this one.
        if rows._redis_is_sliced:
            raise TypeError("Cannot count facets once a slice has been taken.")
        if rows._redis_is_collapsed:
            raise TypeError("Facets count rows and not groups, so call facets() before collapse().")
        return Faceting(rows, facets).counts()

    def facets(self, *fields: str | Facet) -> Facets:
        """Count the matching rows for each value of each field, largest first."""
        return run(self._redis_facets(fields))

    async def afacets(self, *fields: str | Facet) -> Facets:
        return await arun(self._redis_facets(fields))

    if not TYPE_CHECKING:  # So that these keep the types of Django's own.
        in_bulk, ain_bulk = _sync_and_async("in_bulk", _redis_in_bulk, when_built=True)
        aget = _sync_and_async("get", _redis_get)[1]
        first, afirst = _sync_and_async("first", lambda self: self._redis_first_or_last(False))
        last, alast = _sync_and_async("last", lambda self: self._redis_first_or_last(True))
        earliest, aearliest = _sync_and_async(
            "earliest", lambda self, *by: self._redis_earliest_or_latest("earliest", by)
        )
        latest, alatest = _sync_and_async(
            "latest", lambda self, *by: self._redis_earliest_or_latest("latest", by)
        )
        count, acount = _sync_and_async("count", _redis_count, when_built=True)
        exists, aexists = _sync_and_async("exists", _redis_exists, when_built=True)
        aggregate, aaggregate = _sync_and_async("aggregate", _redis_aggregate, when_built=True)
        explain, aexplain = _sync_and_async("explain", _redis_explain, when_built=True)


def _unchanged(rows: Any) -> Any:
    return rows


def _count(reader: Reader, spec: Spec) -> Steps[int]:
    plan = Plan(spec.schema, spec.filters)
    if spec.collapse:
        wanted = Wanted(group_cell(spec.schema, spec.collapse.name))
        total = len(+(yield from count_values(reader, plan, [wanted]))[0])
    else:
        total = yield from count(reader, plan)
    return count_in_slice(total, spec.start, spec.stop)


def _exists(reader: Reader, spec: Spec) -> Steps[bool]:
    if spec.sliced:
        return bool((yield from _count(reader, spec)))
    return bool((yield from page(reader, Plan(spec.schema, spec.filters), (), 0, 1)))


def _is_unique(model: type[Model], name: str) -> bool:
    constraints = model._meta.total_unique_constraints
    by_constraint = any(tuple(constraint.fields) == (name,) for constraint in constraints)
    return by_constraint or getattr(model._meta.get_field(name), "unique", False)


def _get_error(model: type[Model], found: int) -> Exception:
    name = model._meta.object_name
    if not found:
        return model.DoesNotExist(f"{name} matching query does not exist.")
    number = found if found < MAX_GET_RESULTS else f"more than {found - 1}"
    return model.MultipleObjectsReturned(
        f"get() returned more than one {name} -- it returned {number}!"
    )
