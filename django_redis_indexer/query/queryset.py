"""The QuerySet that ``Model.redis_objects`` makes."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from django.contrib.gis.measure import D
from django.db.models import Model, QuerySet, prefetch_related_objects
from django.db.models.query import MAX_GET_RESULTS

from ..exceptions import NotIndexed
from ..indexes import geometry
from ..indexes.base import Measure, SortKey
from ..indexes.filters import NOTHING, And, Node, Or, Xor
from ..indexes.geo import Distance, GeoIndex
from ..indexes.search import Search
from ..storage.steps import Steps, arun, run
from ..sync.writer import batches
from .evaluation import Evaluation
from .lazy import LazyQuerySet, unless_changed
from .lookups import Builder
from .ordering import asked_order, parse_ordering
from .spec import Spec

M = TypeVar("M", bound=Model)
CHUNK_SIZE = 2000


class RedisQuerySet(LazyQuerySet[M]):
    # Choosing rows.

    @unless_changed
    def filter(self, *args: Any, **kwargs: Any) -> Self:
        return self._filtered(args, kwargs, False)

    @unless_changed
    def exclude(self, *args: Any, **kwargs: Any) -> Self:
        return self._filtered(args, kwargs, True)

    @unless_changed
    def complex_filter(self, filter_obj: Any) -> Self:
        return (
            self.filter(**filter_obj) if isinstance(filter_obj, dict) else self.filter(filter_obj)
        )

    def _filtered(self, args: Sequence[Any], kwargs: dict[str, Any], negated: bool) -> Self:
        spec = self._unsliced("filter") if args or kwargs else self._spec
        builder = Builder(spec.schema)
        filters = (*spec.filters, *builder.build((*args, *kwargs.items()), negated))
        return self._with(Spec(spec.schema, filters, *spec[2:7], spec.late or builder.late))

    def _unsliced(self, verb: str) -> Spec:
        if self._spec.sliced:
            raise TypeError(f"Cannot {verb} a query once a slice has been taken.")
        return self._spec

    @unless_changed
    def none(self) -> Self:
        return self._with(self._spec._replace(filters=(NOTHING,), late=False))

    @unless_changed
    def distinct(self, *field_names: Any) -> Any:
        if field_names or self._fields is not None:
            return Evaluation(self).in_sql(order=self._stated_order()).distinct(*field_names)
        return self._with(self._unsliced("make distinct"))  # No row is ever repeated.

    def search(self, text: str, *, fuzzy: bool = False) -> Self:
        """Keep the rows that match a search box's text, best first, each with ``search_rank``."""
        if not isinstance(text, str):
            raise TypeError(f"search() takes a string, not {text!r}.")
        search = Search(self._spec.schema, text, fuzzy)
        return self._measured(search, search.filter, descending=True)

    def nearest(self, name: str, centre: Any, *, to_attr: str = "distance") -> Self:
        """Keep the rows that have a location, nearest first, each with its distance as a D."""
        index = self._geo_index(name)
        distance = Distance(index, index.point(centre), to_attr)
        return self._measured(distance, index.located(), descending=False)

    def distance(self, name: str, first: Any, second: Any) -> D:
        """Return the distance between two points or instances."""
        start, end = map(self._geo_index(name).point, (first, second))
        return Distance.present(geometry.haversine(start, end.lat, end.lon))

    def _geo_index(self, name: str) -> GeoIndex:
        index = self._spec.schema.named.get(name)
        if not isinstance(index, GeoIndex):
            raise NotIndexed(f'Add GeoIndex("{name}", lat=..., lon=...) to {self.model.__name__}.')
        return index

    def _measured(self, measure: Measure, matching: Node, descending: bool) -> Self:
        if self._built is not None and self._became_plain():
            raise TypeError("This QuerySet's query was changed, so only SQL can answer it.")
        spec = self._unsliced("reorder")
        if measure.name in self.model._meta._forward_fields_map:  # type: ignore[attr-defined]
            raise ValueError(f"{measure.name!r} would overwrite the field of that name.")
        measures = (*(other for other in spec.measures if other.name != measure.name), measure)
        order = (SortKey(measure, descending),)
        filters = (*spec.filters, matching)
        return self._with(Spec(spec.schema, filters, order, False, 0, None, measures, spec.late))

    def __and__(self, other: Any) -> Any:
        return self._combined(other, And, "__and__")

    def __or__(self, other: Any) -> Any:
        return self._combined(other, Or, "__or__")

    def __xor__(self, other: Any) -> Any:
        return self._combined(other, Xor, "__xor__")

    def _combined(self, other: Any, branch: Any, method: str) -> Any:
        first, second = self.all(), other.all()
        specs: Any = [getattr(side, "_spec", None) for side in (first, second)]
        alike = all(specs) and specs[0].schema is specs[1].schema and first._db == second._db
        if alike and not any(s.sliced or s.measures for s in specs) and not second._shape.calls:
            filters = (branch([And(spec.filters) for spec in specs]),)
            order, late = specs[1].order or specs[0].order, specs[0].late or specs[1].late
            return first._with(specs[0]._replace(filters=filters, order=order, late=late))
        sides = [s.to_queryset() if hasattr(s, "_spec") else s for s in (first, second)]
        return getattr(sides[0], method)(sides[1])

    # Ordering and slicing.

    @unless_changed
    def order_by(self, *field_names: Any) -> Self:
        spec = self._unsliced("reorder")
        order = parse_ordering(spec.schema, field_names, {m.name: m for m in spec.measures})
        return self._with(Spec(spec.schema, spec.filters, order, *spec[3:]))

    @unless_changed
    def reverse(self) -> Self:
        return self._with(self._unsliced("reverse")._replace(reverse=not self._spec.reverse))

    @property
    def ordered(self) -> bool:
        if self._built is not None and self._became_plain():
            return self.ordered
        spec = self._spec
        inherits = spec.order is None and bool(self.model._meta.ordering)
        return inherits or NOTHING in spec.filters or bool(asked_order(spec, self.model))

    @unless_changed
    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | slice):
            raise TypeError(
                f"QuerySet indices must be integers or slices, not {type(key).__name__}."
            )
        start, stop = (key, key + 1) if isinstance(key, int) else (key.start or 0, key.stop)
        if start < 0 or (stop is not None and stop < 0):
            raise ValueError("Negative indexing is not supported.")
        if self._result_cache is not None:
            return self._result_cache[key]
        part = self._with(self._spec.slice(int(start), None if stop is None else int(stop)))
        if isinstance(key, int):
            return list(part)[0]  # noqa: RUF015
        return list(part)[:: key.step] if key.step else part

    # Evaluating. Each has a blocking and an async form, which run the same steps.

    def _fetch(self, ordered: bool = True) -> Steps[list[Any]]:
        if self._result_cache is None:
            self._result_cache = yield from Evaluation(self).fetch(ordered)
        if self._prefetch_related_lookups and not self._prefetch_done:  # type: ignore[attr-defined]
            yield self._prefetch_related_objects  # type: ignore[attr-defined]
        return self._result_cache

    @unless_changed
    def _fetch_all(self) -> None:
        if self._result_cache is None or self._prefetch_related_lookups:  # type: ignore[attr-defined]
            run(self._fetch())

    @unless_changed
    async def __aiter__(self) -> AsyncIterator[M]:
        for row in await arun(self._fetch()):
            yield row

    def _chunk(self, evaluation: Evaluation, found: Any, source: str) -> Steps[list[Any]]:
        rows = found if source == "sql" else (yield from evaluation.build(found))
        if lookups := self._prefetch_related_lookups:  # type: ignore[attr-defined]
            yield partial(prefetch_related_objects, rows, *lookups)
        return rows

    @unless_changed
    def iterator(self, chunk_size: int | None = None) -> Iterator[M]:
        size = _chunk_size(chunk_size)
        evaluation = Evaluation(self)
        found, source = run(evaluation.hits())
        for chunk in batches(found, size):
            yield from run(self._chunk(evaluation, chunk, source))

    @unless_changed
    async def aiterator(self, chunk_size: int = CHUNK_SIZE) -> AsyncIterator[M]:
        size = _chunk_size(chunk_size)
        evaluation = Evaluation(self)
        found, source = await arun(evaluation.hits())
        for chunk in batches(found, size):
            for row in await arun(self._chunk(evaluation, chunk, source)):
                yield row

    def _get(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Steps[Any]:
        matching = self._filtered(args, kwargs, False)
        spec = matching._spec
        matching._spec = spec.slice(0, MAX_GET_RESULTS)
        rows = yield from matching._fetch(ordered=spec.sliced)
        if len(rows) == 1:
            return rows[0]
        model: Any = self.model
        name = model._meta.object_name
        if not rows:
            raise model.DoesNotExist(f"{name} matching query does not exist.")
        number = len(rows) if len(rows) < MAX_GET_RESULTS else f"more than {len(rows) - 1}"
        raise model.MultipleObjectsReturned(
            f"get() returned more than one {name} -- it returned {number}!"
        )

    def _first(self, reverse: bool) -> Steps[Any]:
        ordered = self if self.ordered else self.order_by("pk")
        rows = (ordered.reverse() if reverse else ordered)[:1]
        found = rows if isinstance(rows, list) else (yield from rows._fetch())
        return found[0] if found else None

    def _count(self) -> Steps[int]:
        cached = self._result_cache
        return len(cached) if cached is not None else (yield from Evaluation(self).count())

    def _exists(self) -> Steps[bool]:
        cached = self._result_cache
        return bool(cached) if cached is not None else (yield from Evaluation(self).exists())

    @unless_changed
    def _earliest(self, *fields: Any) -> Any:
        fields = fields or self.model._meta.get_latest_by  # type: ignore[assignment]
        if not fields:
            raise ValueError("earliest() and latest() need fields, or get_latest_by in Meta.")
        return self.order_by(*([fields] if isinstance(fields, str) else fields))[:1].get()

    @unless_changed
    def get(self, *args: Any, **kwargs: Any) -> M:
        return run(self._get(args, kwargs))  # type: ignore[no-any-return]

    @unless_changed
    def first(self) -> M | None:
        return run(self._first(False))  # type: ignore[no-any-return]

    @unless_changed
    def last(self) -> M | None:
        return run(self._first(True))  # type: ignore[no-any-return]

    @unless_changed
    def count(self) -> int:
        return run(self._count())

    @unless_changed
    def exists(self) -> bool:
        return run(self._exists())

    @unless_changed
    def aggregate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return run(Evaluation(self).aggregate(args, kwargs))  # type: ignore[no-any-return]

    @unless_changed
    def facets(self, *fields: str) -> dict[str, dict[Any, int]]:
        """Count the matching rows for each value of each field, largest first."""
        return run(Evaluation(self).facets(fields))

    @unless_changed
    def explain(self, **options: Any) -> str:
        """Describe how the rows would be found now."""
        return run(Evaluation(self).explain())

    @unless_changed
    async def aget(self, *args: Any, **kwargs: Any) -> M:
        return await arun(self._get(args, kwargs))  # type: ignore[no-any-return]

    @unless_changed
    async def afirst(self) -> M | None:
        return await arun(self._first(False))  # type: ignore[no-any-return]

    @unless_changed
    async def alast(self) -> M | None:
        return await arun(self._first(True))  # type: ignore[no-any-return]

    @unless_changed
    async def acount(self) -> int:
        return await arun(self._count())

    @unless_changed
    async def aexists(self) -> bool:
        return await arun(self._exists())

    @unless_changed
    async def aaggregate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return await arun(Evaluation(self).aggregate(args, kwargs))  # type: ignore[no-any-return]

    @unless_changed
    async def afacets(self, *fields: str) -> dict[str, dict[Any, int]]:
        return await arun(Evaluation(self).facets(fields))

    def to_queryset(self) -> QuerySet[M]:
        """Return a plain QuerySet of the same rows, in the same order."""
        if self._built is not None and self._became_plain():
            return self.all()
        return Evaluation(self).in_sql()


def _chunk_size(given: int | None) -> int:
    if given is not None and given <= 0:
        raise ValueError("Chunk size must be strictly positive.")
    return given or CHUNK_SIZE
