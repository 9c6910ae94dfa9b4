"""From one lookup to a node of the filter tree, and from simple calls of filter() to whole trees.

Whatever is not simple is left to Django, and translate.py reads what Django made of it.
"""

from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import FieldError, ValidationError
from django.db.models import Field, Model, Q
from django.utils import timezone
from django.utils.functional import LazyObject, Promise

from ..compat.where_tree import lookup_origin
from ..engine.filters import And, Filter, Not, Or
from ..engine.related import for_one_related_row
from ..schema.binding import Answer, Schema
from ..schema.filters import DeferredPredicate, has_deferred, resolve_deferred
from ..schema.paths import Column, canonical_path, has_gaps, split_path
from ..storage.encoding import overrides

MAX_DEPTH = 32
MAX_LOOKUPS = 1000
# How fields and indexes refuse a value. Django then gets the value, and raises its own error.
BAD_VALUE = (TypeError, ValueError, ArithmeticError, AttributeError, ValidationError)
_SCALARS = frozenset({str, int, bool, float, type(None), Decimal, date, datetime})
_ORDER = ("gt", "gte", "lt", "lte", "range")
_OF_ARRAYS = ("overlap", "contained_by")


class Resolved(NamedTuple):
    """What answers a key such as ``name__startswith``."""

    make: Callable[[Any], Filter]
    column: Column | None
    lookup: str
    in_django: bool  # Otherwise only the index has this lookup.
    first: Any  # The first field that the key names, if any.
    joins: bool  # Whether it compares a column of another table.
    last: Any  # The last field that the key names, if any.
    can_be_lazy: bool  # False if the field overrides get_prep_value(), which must run only once.


def _compared(schema: Schema, path: str, column: Column | None) -> Iterable[Column]:
    """Return the columns that a lookup compares. That of a composite key has several."""
    return schema.key.columns if path == "pk" else filter(None, [column])


def answer_for(schema: Schema, path: str, lookup: str) -> Answer | None:
    """Return None if no index has the lookup, or if a type or a collation changes its meaning."""
    path = canonical_path(schema.model, path)
    answer = schema.lookups.get(path, {}).get(lookup)
    in_sql = lookup in Field.class_lookups or lookup in _OF_ARRAYS
    if answer is None or lookup == "isnull" or not in_sql:
        return answer
    # The lookups of an array are registered with no column.
    for column in _compared(schema, path, answer.column or schema.columns.get(path)):
        if column.has_loose_equality or (column.ordered_by and lookup in _ORDER):
            return None
    return answer


@lru_cache(maxsize=4096)
def resolve(schema: Schema, key: str) -> Resolved | None:
    fields, rest = split_path(schema.model, key)
    for path, lookup in [key.rpartition("__")[::2]] * bool(rest) + [(key, "exact")]:
        if answer := answer_for(schema, path, lookup):
            origin = lookup_origin(schema, path, lookup)
            if origin == "custom" and lookup in Field.class_lookups:
                return None  # The field gives one of Django's names a meaning of its own.
            columns = _compared(schema, path, answer.column)
            own = any(overrides(column.field, "get_prep_value") for column in columns)
            first, last = (fields[0], fields[-1]) if fields else (None, None)
            joins = len(fields) > 1 or bool(first and not first.concrete)
            in_django = origin == "django" and not (answer.column and answer.column.in_python)
            return Resolved(*answer, lookup, in_django, first, joins, last, not own)
    return None


def in_default_zone() -> bool:
    """Parts of datetimes are indexed in the default time zone."""
    current, default = timezone.get_current_timezone_name, timezone.get_default_timezone_name
    return not settings.USE_TZ or current() == default()


def node_for(make: Callable[[Any], Filter], column: Column | None, value: object) -> Filter:
    node = make(value)
    if not (column and column.zoned):
        return node
    now = node.resolve if type(node) is DeferredPredicate else lambda: node
    return DeferredPredicate(lambda: now() if in_default_zone() else None)


def related(group: str, test: Filter) -> Filter:
    if not has_deferred(test):
        return for_one_related_row(test, group)
    return DeferredPredicate(lambda: (now := resolve_deferred(test)) and related(group, now))


class _NotSimple(Exception):
    pass


class SimpleFilter:
    """Reads one call of filter() or exclude() whose meaning needs nothing of Django's joins.

    ``children`` are its arguments, copied so that they mean the same when SQL is made of them.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema, self.deferred, self.count, self.joined = schema, False, 0, False
        self.nodes: list[Filter] = []
        self.children: list[Any] = []
        self.keys: dict[Filter, str] = {}  # Of each lookup.
        self.relations: set[Any] = set()  # Those that the lookups so far start with.

    def read(self, children: Iterable[Any], negated: bool) -> bool:
        """Return False if the call is not simple, or has an error."""
        try:
            for child in children:
                read = self._lookup if type(child) is tuple else self._branch
                node, copy = read(child, negated, not negated, 0)
                self.children.append(copy)
                if node:
                    self.nodes.append(node)
        except (_NotSimple, FieldError, *BAD_VALUE):
            return False
        if negated and self.nodes:
            self.nodes = [Not(self.nodes[0] if len(self.nodes) == 1 else And(self.nodes))]
        return True

    def _branch(
        self, child: object, negated: bool, top: bool, depth: int
    ) -> tuple[Filter | None, Any]:
        """``negated`` if under any NOT, and ``top`` if under nothing but AND."""
        if type(child) is not Q or child.connector == Q.XOR or depth == MAX_DEPTH:
            raise _NotSimple
        negated, every = negated or child.negated, child.connector == Q.AND
        top = top and every and not negated
        parts = [
            (self._lookup if type(part) is tuple else self._branch)(part, negated, top, depth + 1)
            for part in child.children
        ]
        copy = Q.create([part for _, part in parts], child.connector, child.negated)
        if not (nodes := [node for node, _ in parts if node]):
            return None, copy
        node = nodes[0] if len(nodes) == 1 else (And if every else Or)(nodes)
        return Not(node) if child.negated else node, copy

    def _lookup(self, child: Any, negated: bool, top: bool, _: int) -> tuple[Filter, Any]:
        key, value = child
        self.count += 1
        if (found := resolve(self.schema, key)) is None or self.count > MAX_LOOKUPS:
            raise _NotSimple
        make, column, lookup, in_django, first, joins, last, can_be_lazy = found
        if not can_be_lazy:
            raise _NotSimple
        if lookup in ("in", "range"):
            value = _frozen_list(value, last)
        elif type(value) not in _SCALARS:
            value = _frozen(value, last if in_django else None)
        # Django takes a generated column for one that has no NULL, unless it is told otherwise.
        # And a part of a document or an array may be NULL when the whole is not.
        if negated and (getattr(last, "generated", False) or (column and last and has_gaps(last))):
            raise _NotSimple
        if first is not None and first.is_relation:
            # An earlier lookup may have made the join inner for the moment. Django then leaves
            # IS NOT NULL out of a negation, which so fails for a row that has no related row.
            if negated and joins and first in self.relations:
                raise _NotSimple
            self.relations.add(first)
        node = node_for(make, column, value)
        self.deferred = self.deferred or type(node) is DeferredPredicate
        if column and column.group:
            if self.joined or not top:
                raise _NotSimple
            self.joined, node = True, related(column.group, node)
        self.keys[node] = key
        return node, (key, value)


def _frozen(value: Any, field: Any) -> Any:
    """Return a value that will not change, in place of one that may."""
    if isinstance(value, Model) and isinstance(field, Field) and field.is_relation:
        target: Any = field.target_field  # type: ignore[attr-defined]
        fits = isinstance(value, field.related_model) and value.pk is not None  # type: ignore[arg-type]
        if fits and (key := getattr(value, target.attname)) is not None:
            return key
    if isinstance(value, Model | LazyObject | Promise) or hasattr(value, "resolve_expression"):
        raise _NotSimple
    if isinstance(value, tuple | list):
        _frozen_list([item for item in value if not isinstance(item, Model)], None)
    return type(value)(value) if type(value) in (list, set) else value


def _frozen_list(values: Iterable[object], field: object) -> list[Any]:
    """An iterator is left to Django, since this could fail after it has been used up."""
    if hasattr(values, "__next__") or hasattr(values, "resolve_expression"):
        raise _NotSimple
    items = list(values)
    kinds = set(map(type, items))
    if type(None) in kinds:
        raise _NotSimple
    return items if kinds <= _SCALARS else [_frozen(item, field) for item in items]
