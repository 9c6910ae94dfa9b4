"""The methods of RedisQuerySet that may need SQL: to select more, to merge rows, or to write."""

from contextlib import suppress
from functools import wraps
from typing import Any, Self

from django.core.exceptions import FieldError
from django.db.models import QuerySet

from ..indexes.base import Measure
from .lazy import LazyQuerySet, M, unless_changed
from .shapes import Shape


def _like_django(name: str, method: Any) -> Any:
    """Take the signature, and the marks that keep delete() off the manager and out of templates."""
    return unless_changed(wraps(getattr(QuerySet, name))(method))


def _shaping(name: str) -> Any:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        shape = self._shape.then(self.model, self._spec.measures, name, args, kwargs)
        if shape.keeps_rows and (not self._distinct or shape.selects_key()):
            return self._shaped(shape)
        return getattr(self._for_merging(shape), name)(*args, **kwargs)

    return _like_django(name, method)


def _reading(name: str) -> Any:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._as_part(), name)(*args, **kwargs)

    return _like_django(name, method)


def _compounding(name: str) -> Any:
    def method(self: Any, /, *others: Any, **kwargs: Any) -> Any:
        first, *rest = (_compound_part(rows.all()) for rows in (self, *others))
        return getattr(first, name)(*rest, **kwargs)

    return _like_django(name, method)


def _compound_part(rows: Any) -> Any:
    """SQLite refuses a part that is ordered, and no database keeps its order."""
    if not isinstance(rows, Handoff):
        return rows
    return rows._plain() if rows._spec.sliced else rows._as_stated().order_by()


def _writing(name: str) -> Any:
    """Writes choose their rows in SQL, as they are at that moment."""

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._result_cache = None
        return getattr(self._for_writing(), name)(*args, **kwargs)

    return _like_django(name, method)


def _getting_or_writing(name: str) -> Any:
    """A plain ``field=value`` is left to the database, whose unique constraints will judge it."""

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        for key in [key for key in kwargs if "__" in key]:
            with suppress(FieldError):
                self = self.filter(**{key: kwargs[key]})
                del kwargs[key]
        return getattr(self._for_writing(), name)(*args, **kwargs)

    return _like_django(name, method)


class Handoff(LazyQuerySet[M]):
    def _shaped(self, shape: Shape) -> Self:
        other, sample = self._with(self._spec), vars(shape.sample)
        other._shape = shape
        for name in sample.keys() & {"_fields", "_iterable_class", "_fetch_mode"}:
            setattr(other, name, sample[name])
        return other

    def _ordered_without(self, measures: Any) -> Self:
        spec = self._spec
        order = spec.order and tuple(key for key in spec.order if key.by not in measures)
        return self._with(spec._replace(order=order))

    def _for_merging(self, shape: Shape) -> Any:
        """SQL groups by what it sorts by, so a rank that is not selected would split the groups."""
        if shape.selects_key():
            return self._as_part()
        hidden: list[Measure] = [m for m in self._spec.measures if not shape.selects(m.name)]
        return self._ordered_without(hidden)._as_stated()

    def _for_writing(self) -> Any:
        """The order is kept for MySQL, which updates rows in it."""
        rows = self._ordered_without(self._spec.measures)
        if not self._shape.calls:
            rows._spec = rows._spec._replace(measures=())
        return rows._as_stated()

    @unless_changed
    def distinct(self, *field_names: Any) -> Any:
        other = self._with(self._unsliced("make distinct"))
        other._distinct = True
        if field_names:
            return self._distinct_on(field_names)
        return other if self._shape.selects_key() else other._for_merging(self._shape)

    def _distinct_on(self, names: Any) -> Any:
        """PostgreSQL wants the order to begin with these very columns, so under no collation."""
        rows, order = self._as_stated(), self._spec.order
        if order:
            rows = rows.order_by(*("-" * descending + by.name for by, descending in order))
        return rows.distinct(*names)

    @unless_changed
    def prefetch_related(self, *lookups: Any) -> Any:
        other = self._with(self._spec)
        kept = self._prefetch_related_lookups
        other._prefetch_related_lookups = () if lookups == (None,) else (*kept, *lookups)
        return other

    @unless_changed
    def select_for_update(self, *args: Any, **kwargs: Any) -> Any:
        return self._plain().select_for_update(*args, **kwargs)

    values, values_list = _shaping("values"), _shaping("values_list")
    only, defer = _shaping("only"), _shaping("defer")
    annotate, alias = _shaping("annotate"), _shaping("alias")
    select_related = _shaping("select_related")
    if hasattr(QuerySet, "fetch_mode"):
        fetch_mode = _shaping("fetch_mode")

    dates, datetimes, extra, raw = map(_reading, ("dates", "datetimes", "extra", "raw"))
    union, intersection, difference = map(_compounding, ("union", "intersection", "difference"))
    update, delete, create = map(_writing, ("update", "delete", "create"))
    bulk_create, bulk_update = map(_writing, ("bulk_create", "bulk_update"))
    get_or_create = _getting_or_writing("get_or_create")
    update_or_create = _getting_or_writing("update_or_create")
