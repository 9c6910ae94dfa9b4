"""Describe an expression or a filter, so that two can be told apart in any process."""

from enum import Enum
from inspect import isroutine
from typing import Any

from django.db.models import Field, Model, QuerySet
from django.db.models.sql import Query
from django.db.models.sql.datastructures import BaseTable, Join
from django.utils.functional import cached_property
from django.utils.tree import Node

# The attributes that identify a subquery, an expression, a table and a field.
_QUERY = (
    *("where", "select", "annotations", "annotation_select", "group_by", "low_mark", "high_mark"),
    *("distinct", "distinct_fields", "order_by", "default_ordering", "standard_ordering"),
)
_EXPRESSION = "function", "template", "arg_joiner", "descending", "nulls_first", "nulls_last"
_TABLE = "table_name", "table_alias", "parent_alias", "join_type", "join_cols"
_FIELD = "name", "max_length", "max_digits", "decimal_places", "db_collation", "base_field", "srid"


def described(value: object) -> object:
    """Like repr(), but with nothing left out, and nothing that differs between processes."""
    if isinstance(value, set | frozenset):
        return sorted(map(described, value), key=repr)
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if isinstance(value, dict):
        return "dict", sorted(map(described, value.items()), key=repr)
    if isinstance(value, Node):
        return value.connector, value.negated, described(value.children)
    if isinstance(value, QuerySet | Query):
        query: Any = getattr(value, "query", value)
        meta = query.model._meta
        return meta.label, described(meta.ordering), _attributes(query, _QUERY)
    if isinstance(value, Join | BaseTable):
        return _attributes(value, _TABLE)
    if isinstance(value, Field):
        return value.get_internal_type(), _attributes(value, _FIELD)
    if isinstance(value, Model | Enum):
        return described(value.pk if isinstance(value, Model) else value.value)
    if isinstance(value, str | bytes | memoryview):
        return repr(value if isinstance(value, str) else bytes(value))
    if isroutine(value):
        return value.__qualname__
    if hasattr(value, "resolve_expression") or " at 0x" in repr(value):
        # Its arguments, unlike its attributes, stay the same from one Django to the next.
        state = getattr(value, "_constructor_args", None) or _uncached(value)
        return type(value).__name__, _attributes(value, _EXPRESSION), described(state)
    return repr(value)


def _uncached(value: object) -> dict[str, object]:
    state, kind = getattr(value, "__dict__", {}), type(value)
    return {k: v for k, v in state.items() if type(getattr(kind, k, None)) is not cached_property}


def _attributes(value: object, names: tuple[str, ...]) -> object:
    return described([getattr(value, name, None) for name in names])
