"""The private hooks of a QuerySet and of its manager."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from django.db.models import Model, Q, QuerySet
from django.db.models import query as iterables
from django.db.models.manager import BaseManager
from django.db.models.sql import Query

from ..storage.steps import Steps, run
from .projections import _FETCH_ONE, Projection, projection
from .queries import BaseQuery, drop_filters
from .subclasses import overridden
from .where_tree import Clause, clause_of, parts_of

M = TypeVar("M", bound=Model)
MAX_GET_RESULTS: int = iterables.MAX_GET_RESULTS


def may_hide_rows_on_fetch(cls: type[Any]) -> bool:
    """Tell whether a QuerySet class may leave out rows as it is evaluated."""
    return bool(overridden(cls, QuerySet) & {"_fetch_all", "__iter__"})


def without_overrides(rows: Any) -> QuerySet[Any]:
    """Return the same rows in a plain QuerySet, unless the project's class may hide some."""
    return (
        rows
        if may_hide_rows_on_fetch(type(rows))
        else QuerySet(rows.model, rows.query.chain(), rows._db)
    )


def every_row_like(rows: Any) -> Any:
    """Return a QuerySet of the same class and database, with no filter."""
    return getattr(rows, "_redis_own_class", type(rows))(model=rows.model, using=rows._db)


def with_added_methods(source: Any, plain: Any) -> Any:
    """django-money puts its methods on each QuerySet that one of those methods returns."""
    if "filter" not in vars(source):
        return plain
    decoy = source.filter()
    decoy._filter_or_exclude = lambda *args: plain
    return decoy.filter()


def rewritten_field_names(rows: Any, names: Sequence[str]) -> Sequence[str]:
    """Return the fields that a QuerySet class puts for these names, as modeltranslation does."""
    if "order_by" not in overridden(rows._redis_own_class, QuerySet):
        return names
    found = rows._redis_built()._redis_as_own_class().order_by(*names).query.order_by
    return found if [type(name) for name in found] == [str] * len(names) else names


def has_explicit_output_field(aggregate: Any) -> bool:
    return "output_field" in aggregate._constructor_args[1]


def on_database(rows: QuerySet[M], alias: str) -> QuerySet[M]:
    rows._db = alias  # type: ignore[attr-defined]
    return rows


def set_query(rows: Any, query: Query) -> Any:
    """Django's own setter would also change what the QuerySet yields."""
    rows._query = query
    return query


def with_result_cache(rows: Any, items: list[Any]) -> Any:
    rows._result_cache, rows._prefetch_done = items, True
    return rows


def without_order_and_slice(rows: Any, drop: Callable[[Clause], bool], hide: Iterable[str]) -> None:
    """Remove the order, the slice, collapse(), and some filters and annotations, in place."""
    query = rows.query
    if query.collapse:
        query.forget_collapse()
    query.clear_limits()
    query.clear_ordering(force=True)
    drop_filters(query, [part for part in parts_of(query.where) if drop(clause_of(query, part))])
    if hidden := set(hide):
        query.set_annotation_mask([name for name in query.annotation_select if name not in hidden])


# A function, its arguments, and whether it only filters, sorts or slices.
NotedCall = tuple[Callable[..., Any], tuple[Any, ...], bool]


class LazyQuery(NamedTuple):
    """The calls that a QuerySet has recorded, and the Spec that Redis answers in their place.

    Building a Query takes as long as Redis takes to answer, so it is built only on demand.
    """

    spec: Any
    projection: Projection
    query: Any  # Shared, so never changed.
    calls: tuple[NotedCall, ...] = ()
    projecting: tuple[Any, ...] = ()  # The calls that decided the projection.
    has_every_row: bool = False  # The manager has no filter other than its ``condition``.


_STATE = (*vars(QuerySet()), "_redis_lazy")


def _alias(name: str) -> property:
    return property(operator.attrgetter(name), lambda self, value: setattr(self, name, value))


class BaseQuerySet(QuerySet[M]):
    """A base class after the model's own. Django's private hooks call ``_redis_`` methods."""

    _redis_lazy: LazyQuery | None = None
    _redis_own_class: Any  # The model's own QuerySet class.
    _redis_schema: Any  # A Schema, which this package cannot import.
    _redis_overrides_nothing = True  # That class overrides no method that builds or reads a query.

    _db: str | None
    _for_write: bool
    _hints: dict[str, Any]
    _prefetch_done: bool
    _prefetch_related_lookups: tuple[Any, ...]

    def _redis_filter_lazily(
        self, lazy: LazyQuery, negated: bool, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Self | None:
        """Return None if Django has to build this filter now."""
        raise NotImplementedError

    @property
    def _redis_caller_lookups(self) -> dict[Any, str]:
        raise NotImplementedError

    def _redis_filter_now(self, query: BaseQuery, wanted: Q) -> None:
        raise NotImplementedError

    def _redis_checked(self, ordered: bool = False) -> Self:
        raise NotImplementedError

    def _redis_fetch(self) -> Steps[Any]:
        raise NotImplementedError

    def _redis_chunks(self, size: int, *options: object) -> Iterator[Any]:
        raise NotImplementedError

    # Django's private attributes, under names of our own.
    _redis_rows: Any = _alias("_result_cache")
    _redis_named_database: Any = _alias("_db")
    _redis_routing_hints: Any = _alias("_hints")
    _redis_is_for_write: Any = _alias("_for_write")
    _redis_prefetched: Any = _alias("_prefetch_related_lookups")

    @property
    def _redis_is_sliced(self) -> bool:
        lazy = self._redis_lazy
        return bool(self.query.is_sliced if lazy is None else lazy.spec.sliced)

    @property
    def _redis_is_collapsed(self) -> bool:
        lazy = self._redis_lazy
        return bool(getattr(self.query if lazy is None else lazy.spec, "collapse", None))

    @property
    def _redis_projection(self) -> Projection:
        if (lazy := self._redis_lazy) is None:
            return projection(self)
        # Any method may set these two on its copy.
        kind, mode = self._iterable_class, self.__dict__.get("_fetch_mode")
        same = kind is lazy.projection.kind and mode is _FETCH_ONE
        return lazy.projection if same else Projection(kind, None)

    @property
    def _redis_is_unpatched(self) -> bool:
        """Tell whether no package has put attributes of its own on this instance."""
        return len(self.__dict__) == len(_STATE)

    @classmethod
    def _redis_blank(cls, model: type[Model], lazy: LazyQuery) -> Self:
        made = object.__new__(cls)
        vars(made).update(vars(QuerySet(model)), _redis_lazy=lazy)
        return made

    def _redis_for_manager(self, manager: Any) -> Self:
        made = self._redis_with(self._redis_lazy)
        made._db, made._hints = manager._db, manager._hints or {}
        made._known_related_objects = {}  # type: ignore[attr-defined]
        return made

    def _redis_with(self, lazy: LazyQuery | None) -> Self:
        """Copy what Django's _clone() does, and so no attribute that others have added."""
        other, fields = object.__new__(type(self)), self.__dict__
        fields = fields.copy() if len(fields) == len(_STATE) else {n: fields[n] for n in _STATE}
        fields["_redis_lazy"], fields["_result_cache"] = lazy, None
        fields["_prefetch_done"] = False
        other.__dict__ = fields
        return other

    def _redis_projected_like(self, sample: Any, lazy: LazyQuery) -> Self:
        other: Any = self._redis_with(lazy)
        other._fields, other._iterable_class = sample._fields, sample._iterable_class
        return other  # type: ignore[no-any-return]

    def _redis_replayed(self, lazy: LazyQuery, choosing: bool = True) -> Self:
        rows = type(self)(self.model, lazy.query.chain(), self._db, self._hints)
        for function, args, chooses in lazy.calls:
            if choosing or not chooses:
                rows = function(rows, *args)
        return rows

    def _redis_built(self, choosing: bool = True) -> Self:
        """Return a copy that has a Query of its own."""
        if (lazy := self._redis_lazy) is None:
            return self._clone()
        other: Any = self._redis_with(None)
        other._query = self._redis_replayed(lazy, choosing).query
        return other  # type: ignore[no-any-return]

    def _redis_as_own_class(self) -> QuerySet[M]:
        vars(self).pop("_redis_lazy", None)
        self.__class__ = self._redis_own_class
        return self

    @property
    def query(self) -> Any:
        if (lazy := self._redis_lazy) is not None:
            # In this order, since threads share the QuerySets that views and forms declare.
            self._query = self._redis_replayed(lazy).query
            self._redis_lazy = None
        return super().query

    @query.setter
    def query(self, query: Any) -> None:
        self._redis_lazy = None
        QuerySet.query.fset(self, query)  # type: ignore[attr-defined]

    def _clone(self) -> Self:
        lazy = self._redis_lazy
        return super()._clone() if lazy is None else self._redis_with(lazy)  # type: ignore[misc]

    def __copy__(self) -> Self:
        return self._clone()

    def __deepcopy__(self, memo: object) -> Self:
        return self._clone()

    def _filter_or_exclude(self, negate: bool, args: Any, kwargs: Any) -> Any:
        lazy, postponed = self._redis_lazy, self._defer_next_filter  # type: ignore[attr-defined]
        rows = lazy and not postponed and self._redis_filter_lazily(lazy, negate, args, kwargs)
        if isinstance(rows, QuerySet):
            return rows
        rows = super()._filter_or_exclude(negate, args, kwargs)  # type: ignore[misc]
        return rows if postponed or not (args or kwargs) else rows._redis_checked()

    def _filter_or_exclude_inplace(
        self, negate: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        if kwargs.keys() & {"_connector", "_negated"}:  # For Django to refuse.
            return super()._filter_or_exclude_inplace(negate, args, kwargs)  # type: ignore[misc,no-any-return]
        wanted = Q(*args, **kwargs)
        return self._redis_filter_now(self._query, ~wanted if negate else wanted)

    def _not_support_combined_queries(self, operation_name: str) -> None:
        if self._redis_lazy is None:
            super()._not_support_combined_queries(operation_name)  # type: ignore[misc]

    def _disable_cloning(self) -> Self:
        self._query = self.query  # Builds it, since later calls will change it in place.
        return super()._disable_cloning()  # type: ignore[misc,no-any-return]

    def _add_hints(self, **hints: object) -> None:
        """Django calls this as it begins to filter by a relation, to prefetch for one."""
        self._hints = self._hints | hints
        if getattr(self.query, "lenient", False) is None:
            self.query.lenient = True

    def _combinator_query(self, combinator: str, *others: Any, all: bool = False) -> Any:
        """SQLite refuses a part that is ordered, and no database keeps its order."""
        first, *rest = (
            rows.order_by() if isinstance(rows, BaseQuerySet) and _is_whole(rows.query) else rows
            for rows in (self, *others)
        )
        return super(BaseQuerySet, first)._combinator_query(combinator, *rest, all=all)  # type: ignore[misc]

    def _fetch_all(self) -> None:
        if self._result_cache is None or self._prefetch_related_lookups:
            run(self._redis_fetch())

    def _redis_prefetching(self) -> Callable[[], None] | None:
        waiting = self._prefetch_related_lookups and not self._prefetch_done
        return self._prefetch_related_objects if waiting else None  # type: ignore[attr-defined]

    def _iterator(self, use_chunked_fetch: bool, chunk_size: int | None) -> Iterator[Any]:
        return self._redis_chunks(chunk_size or 2000, use_chunked_fetch, chunk_size)


def _is_whole(query: Query) -> bool:
    is_part = query.is_sliced or query.distinct_fields or getattr(query, "collapse", None)
    return not (is_part or query.combinator)


def take_over(rows: Any, cls: type[Any]) -> Any:
    """Return a manager's QuerySet as one of ``cls``, with a Query that nothing else has."""
    # A copy would lose the methods that django-money puts on this very instance.
    added = {name: vars(rows)[name] for name in vars(rows).keys() - _STATE}
    if not any(map(callable, added.values())):
        rows = rows._clone()
        vars(rows).update(added)
    rows._query = rows.query.clone()
    rows.__class__, rows._redis_lazy = cls, None
    return rows


def manager_named(model: type[Model], name: str | None) -> Any:
    if name is None:
        return model._meta.default_manager
    return (
        model._meta.base_manager if name == "_base_manager" else model._meta.managers_map.get(name)
    )


def blank_queryset_class(manager: Any) -> Any:
    """Return the class that a manager makes, if it starts from all rows with no code of its own."""
    usual = type(manager).get_queryset is BaseManager.get_queryset
    return manager._queryset_class if usual and "get_queryset" not in manager.__dict__ else None


def is_proxy_method(method: object) -> bool:
    """Tell whether a manager's method only passes the call on to a QuerySet."""
    inner = getattr(method, "__wrapped__", None)
    return getattr(getattr(inner, "__code__", None), "co_name", "") == "manager_method"


def manager_methods(manager_class: type[Any], queryset_class: type[Any]) -> dict[str, Any]:
    """Return a method for each public one of the QuerySet class that the manager lacks."""
    return manager_class._get_queryset_methods(queryset_class)  # type: ignore[no-any-return]
