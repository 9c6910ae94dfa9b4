"""The methods of RedisQuerySet that read. Blocking and async forms run the same steps."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from typing import Any

from django.db.models import Model, QuerySet, prefetch_related_objects
from django.db.models.query import MAX_GET_RESULTS

from ..storage.batching import batches
from ..storage.steps import Steps, arun, blocking, run
from .evaluation import Evaluation
from .lazy import LazyQuerySet, M, unless_changed

CHUNK_SIZE = 2000
Facets = dict[str, dict[Any, int]]


class Fetching(LazyQuerySet[M]):
    # Many rows.

    def _fetch(self, ordered: bool = True) -> Steps[list[M]]:
        if self._result_cache is None:
            self._result_cache = yield from Evaluation(self).fetch(ordered)
        if self._prefetch_related_lookups and not self._prefetch_done:
            yield self._prefetch_related_objects  # type: ignore[attr-defined]
        return self._result_cache

    @unless_changed
    def _fetch_all(self) -> None:
        if self._result_cache is None or self._prefetch_related_lookups:
            run(self._fetch())

    @unless_changed
    async def __aiter__(self) -> AsyncIterator[M]:
        for row in await arun(self._fetch()):
            yield row

    def _chunks(self, size: int) -> Steps[Iterator[Steps[list[M]]]]:
        """Find all the rows at once, and make each chunk's instances when it is reached."""
        evaluation = Evaluation(self)
        found, source = yield from evaluation.hits()

        def finish(chunk: Any) -> Steps[list[M]]:
            rows: Any = chunk if source == "sql" else (yield from evaluation.build(chunk))
            if self._prefetch_related_lookups:
                yield partial(prefetch_related_objects, rows, *self._prefetch_related_lookups)
            return rows  # type: ignore[no-any-return]

        return map(finish, batches(found, size))

    def _iterate(self, size: int) -> Iterator[M]:
        for chunk in run(self._chunks(size)):
            yield from run(chunk)

    @unless_changed
    def iterator(self, chunk_size: int | None = None) -> Iterator[M]:
        return self._iterate(_chunk_size(chunk_size))

    @unless_changed
    async def aiterator(self, chunk_size: int = CHUNK_SIZE) -> AsyncIterator[M]:
        for chunk in await arun(self._chunks(_chunk_size(chunk_size))):
            for row in await arun(chunk):
                yield row

    def _in_bulk(self, values: Any, field_name: str) -> Steps[dict[Any, M]]:
        if self._fields is not None:  # What this gives depends on the version of Django.
            theirs = partial(QuerySet.in_bulk, self, values, field_name=field_name)
            return (yield from blocking(theirs))
        spec = self._unsliced("use in_bulk() on")
        if field_name != "pk" and not _is_unique(self.model, field_name):
            raise ValueError(
                f"in_bulk()'s field_name must be a unique field but {field_name!r} isn't."
            )
        rows = self._with(spec) if values is None else self.filter(**{f"{field_name}__in": values})
        found = yield from rows._fetch(ordered=rows.ordered)
        return {getattr(row, field_name): row for row in found}

    @unless_changed
    def in_bulk(self, id_list: Any = None, *, field_name: str = "pk") -> dict[Any, M]:
        return run(self._in_bulk(id_list, field_name))

    @unless_changed
    async def ain_bulk(self, id_list: Any = None, *, field_name: str = "pk") -> dict[Any, M]:
        return await arun(self._in_bulk(id_list, field_name))

    # One row.

    def _get(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Steps[M]:
        matching = self.filter(*args, **kwargs)
        if not isinstance(matching, Fetching):
            return (yield matching.get)
        spec = matching._spec
        matching._spec = spec.slice(0, MAX_GET_RESULTS)
        rows = yield from matching._fetch(ordered=spec.sliced)
        if len(rows) != 1:
            raise _not_one(self.model, len(rows))
        return rows[0]

    @unless_changed
    def get(self, *args: Any, **kwargs: Any) -> M:
        return run(self._get(args, kwargs))

    @unless_changed
    async def aget(self, *args: Any, **kwargs: Any) -> M:
        return await arun(self._get(args, kwargs))

    def _first(self, reverse: bool) -> Steps[M | None]:
        ordered = self if self.ordered else self.order_by("pk")
        rows = (ordered.reverse() if reverse else ordered)[:1]
        found = rows if isinstance(rows, list) else (yield from rows._fetch())
        return found[0] if found else None

    @unless_changed
    def first(self) -> M | None:
        return run(self._first(False))

    @unless_changed
    async def afirst(self) -> M | None:
        return await arun(self._first(False))

    @unless_changed
    def last(self) -> M | None:
        return run(self._first(True))

    @unless_changed
    async def alast(self) -> M | None:
        return await arun(self._first(True))

    def _least(self, fields: Any, reverse: bool) -> Steps[M]:
        fields = fields or self.model._meta.get_latest_by
        if not fields:
            raise ValueError("earliest() and latest() need fields, or get_latest_by in Meta.")
        ordered = self.order_by(*(fields if isinstance(fields, list | tuple) else [fields]))
        return (ordered.reverse() if reverse else ordered)[:1]._get((), {})

    @unless_changed
    def earliest(self, *fields: Any) -> M:
        return run(self._least(fields, False))

    @unless_changed
    async def aearliest(self, *fields: Any) -> M:
        return await arun(self._least(fields, False))

    @unless_changed
    def latest(self, *fields: Any) -> M:
        return run(self._least(fields, True))

    @unless_changed
    async def alatest(self, *fields: Any) -> M:
        return await arun(self._least(fields, True))

    # No rows, only facts about them.

    def _count(self) -> Steps[int]:
        cached = self._result_cache
        return len(cached) if cached is not None else (yield from Evaluation(self).count())

    @unless_changed
    def count(self) -> int:
        return run(self._count())

    @unless_changed
    async def acount(self) -> int:
        return await arun(self._count())

    def _exists(self) -> Steps[bool]:
        cached = self._result_cache
        return bool(cached) if cached is not None else (yield from Evaluation(self).exists())

    @unless_changed
    def exists(self) -> bool:
        return run(self._exists())

    @unless_changed
    async def aexists(self) -> bool:
        return await arun(self._exists())

    @unless_changed
    async def acontains(self, obj: Any) -> bool:
        meta = getattr(obj, "_meta", None)
        ours = meta and meta.concrete_model is self.model._meta.concrete_model
        if ours and obj._is_pk_set() and self._fields is None and self._result_cache is None:
            return await self.filter(pk=obj.pk).aexists()
        return self.contains(obj)  # Which answers or refuses without a query.

    @unless_changed
    def aggregate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return run(Evaluation(self).aggregate(args, kwargs))  # type: ignore[no-any-return]

    @unless_changed
    async def aaggregate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return await arun(Evaluation(self).aggregate(args, kwargs))  # type: ignore[no-any-return]

    @unless_changed
    def facets(self, *fields: str) -> Facets:
        """Count the matching rows for each value of each field, largest first."""
        return run(Evaluation(self).facets(fields))

    @unless_changed
    async def afacets(self, *fields: str) -> Facets:
        return await arun(Evaluation(self).facets(fields))

    def _explain(self, options: dict[str, Any]) -> Steps[str]:
        if any(value is not None for value in options.values()):
            raise ValueError("explain() has no options. For SQL's, use to_queryset().explain().")
        return Evaluation(self).explain()

    @unless_changed
    def explain(self, **options: Any) -> str:
        """Describe how the rows would be found now."""
        return run(self._explain(options))

    @unless_changed
    async def aexplain(self, **options: Any) -> str:
        return await arun(self._explain(options))


def _chunk_size(given: int | None) -> int:
    if given is not None and given <= 0:
        raise ValueError("Chunk size must be strictly positive.")
    return given or CHUNK_SIZE


def _is_unique(model: type[Model], name: str) -> bool:
    constraints = model._meta.total_unique_constraints
    by_constraint = any(tuple(constraint.fields) == (name,) for constraint in constraints)
    return by_constraint or getattr(model._meta.get_field(name), "unique", False)


def _not_one(model: Any, found: int) -> Any:
    name = model._meta.object_name
    if not found:
        return model.DoesNotExist(f"{name} matching query does not exist.")
    number = found if found < MAX_GET_RESULTS else f"more than {found - 1}"
    return model.MultipleObjectsReturned(
        f"get() returned more than one {name} -- it returned {number}!"
    )
