"""The QuerySet that ``Model.redis_objects`` makes. These methods choose rows and their order.

A QuerySet starts lazy: it records simple calls and updates a Spec. After any other, Django builds
the Query, as it would for the model's own QuerySet, and the Spec is read from that.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, overload

from django.core.exceptions import FieldError
from django.db import router
from django.db.models import Model, Q, QuerySet
from django.db.models.expressions import Combinable

from ..compat import projections, queries, querysets, subclasses
from ..compat.queries import BaseQuery
from ..compat.querysets import LazyQuery, M
from ..conf import config
from ..engine.filters import NOTHING, Filter
from ..engine.scores import Score, SortKey
from ..exceptions import NotIndexed
from ..indexes.vector.hybrid import Hybrid
from ..indexes.vector.index import VectorIndex, holds_vectors
from ..indexes.words.ranking import Search
from ..indexes.words.suggestions import suggestion
from ..indexes.words.wording import Options
from ..schema.binding import Schema
from ..schema.paths import split_path
from ..storage.steps import arun, run
from .advice import advise_distance, advise_search
from .evaluation import Evaluation
from .fallback import OnlySQL, refusal, writing
from .fetching import Fetching
from .lazy_calls import (
    apply_collapse,
    apply_filter,
    apply_score,
    apply_score_order,
    projecting_method,
)
from .lookups import SimpleFilter
from .spec import Collapse, Spec, group_cell, lookups_order, parse_ordering
from .sql.lookups import add_filter
from .sql.query import IndexedQuery
from .translate import translate
from .writes import locked_for_writing


def _write_method(name: str) -> Callable[..., object]:
    """Undo Django's marking of the QuerySet for writing, which would send later reads to SQL."""

    @wraps(getattr(QuerySet, name))
    def method(self: "RedisQuerySet[Any]", /, *args: object, **kwargs: object) -> object:
        before = self._redis_is_for_write
        try:
            return getattr(super(RedisQuerySet, self), name)(*args, **kwargs)
        finally:
            self._redis_is_for_write = before

    return method


def _locking_write_method(name: str) -> Callable[..., object]:
    write = _write_method(name)

    @wraps(write)
    def method(self: "RedisQuerySet[Any]", /, **values: object) -> object:
        if self._redis_is_collapsed:
            raise TypeError(f"Cannot {name}() after collapse(). Filter by pk__in= that query.")
        with locked_for_writing(self) as rows:
            return write(rows, **values)

    return method


def _after_collapse(name: str) -> Callable[..., object]:
    """dates() and datetimes() reorder the rows, which must not change what collapse() keeps."""

    @wraps(getattr(QuerySet, name))
    def method(self: "RedisQuerySet[Any]", /, *args: object, **kwargs: object) -> object:
        rows = self.to_queryset() if self._redis_is_collapsed else super(RedisQuerySet, self)
        return getattr(rows, name)(*args, **kwargs)

    return method


class RedisQuerySet(Fetching[M]):
    @property
    def db(self) -> str:
        """The primary answers, since a replica may lag behind the index."""
        return self._redis_named_database or router.db_for_write(
            self.model, **self._redis_routing_hints
        )

    def to_queryset(self) -> QuerySet[M]:
        """Return the model's own QuerySet of the same rows, in the same order."""
        evaluation = Evaluation(self)
        with suppress(OnlySQL, NotIndexed):
            evaluation.read_spec()
        return querysets.with_added_methods(self, evaluation.in_sql())  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """Pickle the rows, as Django does, in the model's own QuerySet."""
        return _itself, (querysets.with_result_cache(copy(self).to_queryset(), list(self)),)

    def _redis_checked(self, ordered: bool = False) -> Self:
        """Under STRICT, raise for a missing index at the very call that needs the index."""
        if config().strict and not (self._redis_is_for_write or writing.get()):
            try:
                with suppress(OnlySQL):
                    translate(self._redis_schema, self.query, self.db, ordered)
            except NotIndexed as error:
                raise refusal(self._redis_schema, self.db, error.args[0]) from None
        return self

    # Choosing rows.

    def _redis_filter_lazily(
        self, lazy: LazyQuery, negated: bool, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Self | None:
        if not (args or kwargs):
            return self._redis_with(lazy)
        spec, simple = lazy.spec, SimpleFilter(self._redis_schema)
        if (
            spec.sliced
            or self._redis_is_for_write
            or not simple.read((*args, *kwargs.items()), negated)
        ):
            return None
        filters = (*spec.filters, *simple.nodes)
        spec = Spec._make(
            (spec.schema, filters, *spec[2:7], spec.deferred or simple.deferred, *spec[8:])
        )
        call = apply_filter, (simple.children, negated, simple.keys), True
        return self._redis_with_call(lazy, spec, call)

    @property
    def _redis_caller_lookups(self) -> dict[Filter, str]:
        """The key of each lookup that the caller has added, while the query is lazy."""
        calls = self._redis_lazy.calls if self._redis_lazy else ()
        own = (args[-1] for call, args, chooses in calls if call is apply_filter and chooses)
        return {node: key for keys in own for node, key in keys.items()}

    def _redis_filter_now(self, query: BaseQuery, wanted: Q) -> None:
        if not isinstance(query, IndexedQuery):  # The caller assigned .query, so SQL will answer.
            subclasses.mix_in(query, IndexedQuery)
        add_filter(self._redis_schema, query, wanted, self.db, self._redis_is_for_write)

    def _redis_with_call(self, lazy: LazyQuery, spec: Spec, call: querysets.NotedCall) -> Self:
        _, projection, query, calls, projecting, every = lazy
        return self._redis_with(
            LazyQuery(spec, projection, query, (*calls, call), projecting, every)
        )

    def complex_filter(self, filter_obj: Any) -> Self:
        return self.filter(filter_obj) if isinstance(filter_obj, Q) else self.filter(**filter_obj)

    def search(
        self,
        text: str,
        *,
        fuzzy: bool = False,
        prefix: bool = False,
        match: Literal["all", "most"] = "all",
        fields: Iterable[str] | None = None,
        boost: str | None = None,
        near: Mapping[str, object] | None = None,
    ) -> Self:
        """Keep the rows that match a search box's text, best first, each with ``search_rank``.

        With ``near``, a row also matches if it is among the nearest to a vector.
        """
        search = self._redis_search(text, Options(fuzzy, prefix, match, fields, boost))
        if not isinstance(near, Mapping | None):
            raise TypeError(f'near is like {{"embedding": vector}}, not {near!r:.60}.')
        distances = [self._redis_vector_distance(*each) for each in (near or {}).items()]
        return self._redis_scored(Hybrid(search, distances) if near else search, descending=True)

    def _redis_vector_distance(self, name: str, vector: object) -> Score:
        schema = self._redis_schema
        if not isinstance(schema.distances.get(name), VectorIndex):
            raise refusal(schema, self.db, _advise_vector(schema, name))
        return schema.nearest(name, vector, "distance")

    def _redis_search(self, text: str, options: Options) -> Search:
        try:
            query = self._redis_lazy.query if self._redis_lazy else self.query
            return Search(self._redis_schema, text, options, getattr(query, "scope", None))
        except NotIndexed as error:
            advice = advise_search(self._redis_schema, options.fields, options.boost)
            raise refusal(self._redis_schema, self.db, advice or str(error)) from None

    def suggest(
        self, text: str, *, prefix: bool = False, fields: Iterable[str] | None = None
    ) -> str | None:
        """Return the text with its likely mistakes corrected to words of these rows, or None."""
        return run(suggestion(self, text, fields, prefix))

    async def asuggest(
        self, text: str, *, prefix: bool = False, fields: Iterable[str] | None = None
    ) -> str | None:
        return await arun(suggestion(self, text, fields, prefix))

    def nearest(
        self, name: str, centre: object, *, to_attr: str = "distance", exact: bool = False
    ) -> Self:
        """Keep the rows that have a place or a vector, nearest first, each with its distance."""
        self._redis_distances(name)
        score = self._redis_schema.nearest(name, centre, to_attr, exact)
        return self._redis_scored(score, descending=False)

    def distance(self, name: str, first: object, second: object) -> Any:
        """Return a D between two points, or a float between two vectors. Both may be instances."""
        return self._redis_distances(name).distance(first, second)

    def _redis_distances(self, name: str) -> Any:
        schema = self._redis_schema
        if name not in schema.distances:
            fields = split_path(self.model, name)[0]
            advise = _advise_vector if fields and holds_vectors(fields[-1]) else advise_distance
            raise refusal(schema, self.db, advise(schema, name))
        return schema.distances[name]

    def _redis_score(self, name: str) -> Score:
        lazy = self._redis_lazy
        scores: Iterable[Score] = lazy.spec.scores if lazy else self.query.scores().values()
        return next(score for score in scores if score.name == name)

    def _redis_scored(self, score: Score, descending: bool) -> Self:
        if self._redis_is_sliced:
            raise TypeError("Cannot reorder a query once a slice has been taken.")
        if score.name in projections.field_names(self.model):
            raise ValueError(f"{score.name!r} would overwrite a field or an annotation.")
        lazy = self._redis_lazy
        if lazy is None or lazy.projecting or not self._redis_is_unpatched:
            # Call filter(), since a package may add attributes to the QuerySet that it returns.
            return apply_score_order(apply_score(self.filter(), score), score, descending)
        spec = lazy.spec
        scores = (*(other for other in spec.scores if other.name != score.name), score)
        filters, order = (*spec.filters, score.filter), (SortKey(score, descending),)
        collapse = spec.collapse and spec.collapse._replace(reverse=False)
        spec = Spec(spec.schema, filters, order, False, 0, None, scores, spec.deferred, collapse)
        calls: Any = (
            *lazy.calls,
            (apply_score, (score,), False),
            (apply_score_order, (score, descending), True),
        )
        return self._redis_with(
            LazyQuery(spec, lazy.projection, lazy.query, calls, (), lazy.has_every_row)
        )

    def collapse(self, field: str) -> Self:
        """Keep the first row for each value of a field, whatever filters and order follow."""
        if not isinstance(field, str):
            raise TypeError(f"collapse() takes the name of one field, not {field!r}.")
        if self._redis_is_sliced:
            raise TypeError("Cannot collapse a query once a slice has been taken.")
        if self._redis_is_collapsed:
            raise TypeError("Cannot collapse a query twice.")
        with suppress(NotIndexed):
            group_cell(self._redis_schema, field)
            if lazy := self._redis_lazy:
                spec = lazy.spec._replace(collapse=Collapse(field, lazy.spec.reverse))
                return self._redis_with_call(lazy, spec, (apply_collapse, (field,), True))
        if any(step.one_to_many or step.many_to_many for step in split_path(self.model, field)[0]):
            raise ValueError(f"collapse() needs {field!r} to have one value for each row.")
        rows = self.filter()
        queries.expression_named(rows.query, field)  # Refuses an unknown name.
        return apply_collapse(rows, field)._redis_checked()

    # Ordering and slicing.

    def order_by(self, *field_names: str | Combinable) -> Self:
        lazy = self._redis_lazy
        if lazy and not (spec := lazy.spec).sliced:
            try:
                order = parse_ordering(spec.schema, field_names, {s.name: s for s in spec.scores})
            except FieldError:
                pass
            else:
                spec = Spec(spec.schema, spec.filters, order, *spec[3:])
                return self._redis_with_call(lazy, spec, (QuerySet.order_by, field_names, True))
        return super().order_by(*field_names)._redis_checked(ordered=True)

    def reverse(self) -> Self:
        lazy = self._redis_lazy
        if lazy is None or lazy.spec.sliced:
            return super().reverse()
        spec = lazy.spec._replace(reverse=not lazy.spec.reverse)
        return self._redis_with_call(lazy, spec, (QuerySet.reverse, (), True))

    @property
    def ordered(self) -> bool:
        if (lazy := self._redis_lazy) is None:
            own = self.query.own_filters() if getattr(self.query, "index_schema", None) else ()
            return super().ordered or bool(lookups_order(own))
        spec = lazy.spec
        inherits = spec.order is None and self.model._meta.ordering
        return bool(
            spec.order or inherits or lookups_order(spec.filters) or NOTHING in spec.filters
        )

    @overload
    def __getitem__(self, key: int) -> M: ...

    @overload
    def __getitem__(self, key: "slice[Any, Any, None]") -> Self: ...

    @overload
    def __getitem__(self, key: "slice[Any, Any, int]") -> list[M]: ...

    @overload
    def __getitem__(self, key: slice) -> Self | list[M]: ...

    def __getitem__(self, key: Any) -> Any:
        lazy = self._redis_lazy
        if lazy is None or self._redis_rows is not None or type(key) not in (int, slice):
            return super().__getitem__(key)
        start, stop = (key, key + 1) if type(key) is int else (key.start or 0, key.stop)
        if (
            type(start) is not int
            or start < 0
            or not (stop is None or (type(stop) is int and stop > start))
        ):
            return super().__getitem__(key)
        call = QuerySet.__getitem__, (slice(start, stop),), True
        part = self._redis_with_call(lazy, lazy.spec.slice(start, stop), call)
        if type(key) is int:
            return list(part)[0]  # noqa: RUF015
        return list(part)[:: key.step] if key.step else part

    # What is yielded, and writes.

    def contains(self, obj: Model) -> bool:
        if self._redis_rows is not None or not self._redis_matches_are_interdependent:
            return super().contains(obj)
        every: QuerySet[M] = querysets.every_row_like(self)
        return every.filter(pk__in=self.values("pk")).contains(obj)

    if not TYPE_CHECKING:  # So that these keep the types of Django's own.
        dates, datetimes = _after_collapse("dates"), _after_collapse("datetimes")
        values, values_list = projecting_method("values"), projecting_method("values_list")
        only, defer, distinct = (
            projecting_method("only"),
            projecting_method("defer"),
            projecting_method("distinct"),
        )

        update, delete, create = (
            _locking_write_method("update"),
            _locking_write_method("delete"),
            _write_method("create"),
        )
        bulk_create, bulk_update = _write_method("bulk_create"), _write_method("bulk_update")
        get_or_create, update_or_create = (
            _write_method("get_or_create"),
            _write_method("update_or_create"),
        )


def _advise_vector(schema: Schema, name: str) -> str:
    declaration = f'VectorIndex("{name}", dimensions=...)'
    return f"No index has the vectors of {name!r}. Add {declaration} to {schema.model._meta.label}."


def _itself(rows: QuerySet[Any]) -> QuerySet[Any]:
    return rows
