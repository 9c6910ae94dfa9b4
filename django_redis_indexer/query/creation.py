"""Make a RedisQuerySet from one of the model's own managers or QuerySets."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.db import connections
from django.db.models import Manager, Model, QuerySet
from django.db.models.manager import BaseManager

from ..compat import projections, queries, querysets, subclasses, where_tree
from ..compat.querysets import LazyQuery, M
from ..exceptions import NotIndexed
from ..schema.binding import Schema
from ..schema.children import LOOKUP as CHILD_LOOKUP
from .fallback import OnlySQL, writing_methods
from .lazy_calls import apply_condition, apply_filter, mark_as_manager_filters
from .marks import OwnLookup
from .queryset import RedisQuerySet
from .scope import ManagerScope
from .spec import Spec
from .sql.lookups import make_case_sensitive, marked
from .sql.query import IndexedQuery
from .translate import translate


def overriding_methods(schema: Schema) -> list[str]:
    """Return the RedisQuerySet methods that override the project's methods of the same name."""
    brought = [name for index in schema.indexes for name in index.methods]
    return ["facets", "afacets", "to_queryset", *["nearest"] * bool(schema.distances), *brought]


@lru_cache(maxsize=1024)
def _queryset_class(own: Any, schema: Schema) -> Any:
    writes = writing_methods(own, skip=(QuerySet,))
    changed = subclasses.overridden(own, QuerySet) - {*writes, "as_manager", "__repr__"}
    members = writes | {name: getattr(RedisQuerySet, name) for name in overriding_methods(schema)}
    members |= {
        "_redis_schema": schema,
        "_redis_own_class": own,
        "_redis_overrides_nothing": not changed,
    }
    bases = (RedisQuerySet,) if own is QuerySet else (own, RedisQuerySet)
    return type(own.__name__, bases, members | {"__module__": own.__module__})


@lru_cache(maxsize=1024)
def _every_row(own: Any, model: Any, schema: Schema) -> Any:
    cls, plain = _queryset_class(own, schema), QuerySet[Any](model)
    if not cls._redis_overrides_nothing:
        return None
    calls = ((apply_condition, (), False),) if schema.condition else ()
    query = IndexedQuery.adopt(plain.query, schema)
    return cls._redis_blank(
        model, LazyQuery(Spec(schema), projections.projection(plain), query, calls, (), True)
    )


def every_indexed_row(like: RedisQuerySet[M]) -> RedisQuerySet[M]:
    """Return all the rows that the index of a query has, whatever any manager hides."""
    schema = like._redis_schema
    rows: RedisQuerySet[M] = _every_row(QuerySet, schema.model, schema).all()
    rows._redis_named_database = like._redis_named_database
    rows._redis_routing_hints = like._redis_routing_hints
    return rows


_empty_classes: dict[tuple[Any, ...], Any] = {}


def _canonical_class(cls: Any) -> Any:
    """django-modeltranslation makes the same empty subclass anew for every QuerySet."""
    if not all(
        name.startswith("__") and not callable(member) for name, member in vars(cls).items()
    ):
        return cls
    return _empty_classes.setdefault((cls.__module__, cls.__qualname__, cls.__bases__), cls)


def queryset_of_manager(
    manager: BaseManager[Model],
    schema: Schema,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> RedisQuerySet[Any]:
    """Return the current get_queryset() of one of the model's managers, as a RedisQuerySet."""
    own: Any = querysets.blank_queryset_class(manager)
    is_child = manager.model._meta.concrete_model in schema.children
    if own and not is_child and (every := _every_row(own, manager.model, schema)) is not None:
        return every._redis_for_manager(manager)  # type: ignore[no-any-return]
    return adopt(manager.get_queryset(*args, **kwargs), schema)


def adopt(given: QuerySet[Any], schema: Schema) -> RedisQuerySet[Any]:
    """Return a manager's QuerySet as one that the indexes answer."""
    rows = _indexed(given, schema)
    query, scope = rows.query, None
    make_case_sensitive(schema, query)
    if not query.scope and where_tree.conjuncts(query):
        query.scope = scope = ManagerScope(schema, query.clone(), rows.db)
    if schema.condition:
        apply_condition(rows)
    lazy = _made_lazy(rows)._redis_lazy
    if scope and lazy and not lazy.spec.deferred:
        scope.known = lazy.spec.filters, True
    return rows


def wrap(manager: Any, queryset: QuerySet[M] | Manager[M]) -> RedisQuerySet[M]:
    """Return the rows of any QuerySet of this model, as a query that the indexes answer."""
    schema, meta = manager._redis_schema, manager.model._meta
    given = queryset.all() if isinstance(queryset, Manager) else queryset
    if not isinstance(given, QuerySet):
        raise TypeError(f"wrap() takes a QuerySet of {meta.label}, not a {type(given).__name__}.")
    own = getattr(given.model, schema.name, manager)  # The parent of a proxy has none.
    if not issubclass(given.model, meta.concrete_model) or own._redis_schema is not schema:
        raise TypeError(
            f"wrap() takes a QuerySet of {meta.label}, not of {given.model._meta.label}."
        )
    if isinstance(given, RedisQuerySet) and given._redis_schema is schema:
        return as_manager_filters(given.all())
    rows, shown = _indexed(given, schema), manager.get_queryset()
    rows.query.is_wrapped = True
    rows.query.scope = getattr((shown._redis_lazy or shown).query, "scope", None)
    return _made_lazy(rows)


def _indexed(given: QuerySet[Any], schema: Schema) -> RedisQuerySet[Any]:
    plain: Any = given.to_queryset() if isinstance(given, RedisQuerySet) else given
    rows = querysets.take_over(plain, _queryset_class(_canonical_class(plain.__class__), schema))
    query = IndexedQuery.adopt(rows.query, schema)
    vars(query).pop("sorts_as_indexed", None)
    if (model := rows.model._meta.concrete_model) in schema.children:
        lookup = OwnLookup(schema, CHILD_LOOKUP, model._meta.label_lower)
        queries.add_q(query, marked(lookup, connections[rows.db].vendor))
    where_tree.mark_chosen(query, False)
    return rows  # type: ignore[no-any-return]


def _made_lazy(rows: RedisQuerySet[M]) -> RedisQuerySet[M]:
    """Make the QuerySet lazy, if it yields plain instances and the indexes answer its filters."""
    schema, query = rows._redis_schema, rows.query
    if rows._redis_overrides_nothing and projections.yields_whole_instances(rows):
        with suppress(OnlySQL, NotIndexed):
            spec = translate(schema, query, rows.db, ordered=True)
            projection = _every_row(QuerySet, rows.model, schema)._redis_lazy.projection
            rows._redis_lazy = LazyQuery(spec, projection, query)
    return rows


def as_manager_filters(rows: RedisQuerySet[M]) -> RedisQuerySet[M]:
    """Treat the filters so far as the manager's, which SQL retests when it fetches a page."""
    if (lazy := rows._redis_lazy) and lazy.calls:
        calls = tuple(
            (call, args, chooses and call is not apply_filter) for call, args, chooses in lazy.calls
        )
        rows._redis_lazy = lazy._replace(
            calls=(*calls, (mark_as_manager_filters, (), False)), has_every_row=False
        )
    return rows if lazy else mark_as_manager_filters(rows)
