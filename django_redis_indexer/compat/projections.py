"""What a QuerySet yields, and how to make that without Django's compiler."""

import operator
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet, FieldDoesNotExist, FieldError
from django.db import models
from django.db.models import F, Model, QuerySet, Value, signals
from django.db.models import query as iterables
from django.db.models.base import ModelState
from django.db.models.sql import Query
from django.db.models.utils import create_namedtuple_class

from .expressions import Computed, every_row
from .queries import is_own_column, is_score

_FETCH_ONE = getattr(models, "FETCH_ONE", None)  # This and _get_from_db are new in Django 6.1.
_bind_from_db: Any = getattr(iterables, "_get_from_db", None)
INSTANCES, DICTS, TUPLES, NAMED_TUPLES, VALUES = (
    iterables.ModelIterable,
    iterables.ValuesIterable,
    iterables.ValuesListIterable,
    iterables.NamedValuesListIterable,
    iterables.FlatValuesListIterable,
)


class Projection(NamedTuple):
    kind: Any
    names: tuple[str, ...] | None  # Fields, paths and annotations. None if only SQL can say.
    computed: tuple[tuple[str, str], ...] = ()  # (annotation, name of an index's expression)

    @property
    def has_instances(self) -> bool:
        return issubclass(self.kind, INSTANCES)

    @property
    def is_djangos(self) -> bool:
        return self.kind in (INSTANCES, DICTS, TUPLES, NAMED_TUPLES, VALUES)

    def items(self, columns: Sequence[Sequence[Any]]) -> list[Any]:
        """Make what values() or values_list() yields."""
        names, rows = self.names or (), zip(*columns, strict=True)
        if self.kind is DICTS:
            return [dict(zip(names, row, strict=True)) for row in rows]
        if self.kind is NAMED_TUPLES:
            return list(map(create_namedtuple_class(*names)._make, rows))
        return list(columns[0] if self.kind is VALUES else rows)


def projection(rows: Any) -> Projection:
    query, kind = rows.query, rows._iterable_class
    ordinary = getattr(rows, "_fetch_mode", None) is _FETCH_ONE and not query.select_related
    others = {name: each for name, each in query.annotation_select.items() if not is_score(each)}
    own = all(isinstance(each, Computed) and is_own_column(query, each) for each in others.values())
    if not (ordinary and Projection(kind, None).is_djangos and own):
        return Projection(kind, None)
    computed = tuple((name, each.target.name) for name, each in others.items())
    if kind is not INSTANCES:
        return Projection(kind, _value_names(query), computed)
    try:
        mask, meta = query.get_select_mask(), query.model._meta
    except (FieldError, FieldDoesNotExist, AttributeError):
        return Projection(kind, None)  # Django raises this as it compiles.
    fields = (f for f in meta.concrete_fields if not mask or f in mask or f in meta.pk_fields)
    return Projection(kind, tuple(each.attname for each in fields), computed)


def with_placeholders(schema: Any, model: type[Model], scores: Sequence[str]) -> QuerySet[Any]:
    """Return a QuerySet that has annotations where the scores would be."""
    placeholder = Value(0.0)
    placeholder.score = None  # type: ignore[attr-defined]
    return every_row(schema, model).annotate(**dict.fromkeys(scores, placeholder))


def yields_whole_instances(rows: Any) -> bool:
    """Tell whether a QuerySet yields whole instances and nothing else, as a new one does."""
    query = rows.query
    extras = (
        query.annotations or query.select_related or query.distinct or query.deferred_loading[0]
    )
    plain = rows._iterable_class is INSTANCES and getattr(rows, "_fetch_mode", None) is _FETCH_ONE
    return plain and not (extras or rows._sticky_filter)


@cache
def field_names(model: Any) -> frozenset[str]:
    return frozenset(model._meta._forward_fields_map)


def _value_names(query: Query) -> tuple[str, ...]:
    return tuple(query.selected or (*query.values_select, *query.annotation_select))


@lru_cache(maxsize=1024)
def _is_ordinary(model: type[Model]) -> bool:
    setters = (
        getattr(type(getattr(model, f.attname, None)), "__set__", None) for f in model._meta.fields
    )
    return (
        model.from_db.__func__ is Model.from_db.__func__  # type: ignore[attr-defined]
        and all(
            getattr(model, n) is getattr(Model, n) for n in ("__new__", "__init__", "__setattr__")
        )
        and all(not setter or setter.__module__.startswith("django.db.") for setter in setters)
    )


def runs_user_code(model: type[Model]) -> bool:
    """Tell whether making an instance does more than set its attributes."""
    if not _is_ordinary(model):
        return True
    pre, post = signals.pre_init, signals.post_init
    return bool(pre.receivers or post.receivers) and (
        pre.has_listeners(model) or post.has_listeners(model)
    )


def instances(
    rows: Any, alias: str, names: Sequence[str], values: list[Any], by_init: bool
) -> list[Any]:
    """Make the instances that a QuerySet would. ``by_init`` is what runs_user_code() gives."""
    model, made, new = rows.model, [], object.__new__
    if by_init:
        from_db = _bind_from_db(model, _FETCH_ONE) if _FETCH_ONE else model.from_db
        made = [from_db(alias, names, row) for row in values]
    else:
        for row in values:
            instance, state = new(model), new(ModelState)
            state.db, state.adding = alias, False
            instance.__dict__ = fields = dict(zip(names, row))  # noqa: B905
            fields["_state"] = state
            made.append(instance)
    for relation, known in rows._known_related_objects.items():
        keys = [each.attname for each in relation.local_related_fields]
        for instance in made if set(keys) <= set(names) else ():
            if (key := operator.attrgetter(*keys)(instance)) in known:
                setattr(instance, relation.name, known[key])
    return made


def fetch(rows: Any) -> list[Any]:
    """Run the SQL, without the QuerySet class's overrides and without prefetching."""
    return list(rows._iterable_class(rows))


def fetch_with_keys(rows: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the primary key of each item that Django's own iterables make, and that item."""
    query, projected = rows.query, Projection(rows._iterable_class, _value_names(rows.query))
    if projected.has_instances:
        return ((row.pk, row) for row in fetch(rows))
    fields = query.model._meta.pk_fields
    for number, key in enumerate(fields):
        query.add_annotation(F(key.name), f"redis_key_{number}")
    found: list[Any] = list(TUPLES(rows))
    columns = list(zip(*found, strict=True)) or [()] * (len(fields) + 1)
    keys = columns[-1] if len(fields) == 1 else zip(*columns[-len(fields) :], strict=True)
    return zip(keys, projected.items(columns[: -len(fields)]), strict=True)


def stream(rows: QuerySet[Any], *options: object) -> Iterator[Any]:
    return QuerySet._iterator(rows, *options)  # type: ignore[attr-defined,no-any-return]


def statement(rows: QuerySet[Any]) -> str:
    try:
        return str(rows.query)
    except EmptyResultSet:
        return "No row can match, so nothing is read."
