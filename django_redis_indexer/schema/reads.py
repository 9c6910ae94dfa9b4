"""Which columns an ``expression=`` reads, as paths from the indexed model."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from django.conf import settings
from django.db import connections
from django.db.models import DateTimeField, Lookup, Q, Window
from django.db.models.expressions import Col, RawSQL
from django.db.models.functions.datetime import TruncBase
from django.db.models.sql import Query
from django.db.models.sql.where import ExtraWhere, WhereNode

from .expressions import ComputedField
from .paths import RELATIONS_HINT, InvalidDeclaration, can_follow

Ways = dict[str, list[str]]  # The relations that lead to each table of a query, by its alias.
_VOLATILE = re.compile(
    r"\b(rand|random|gen_random_uuid|uuid(v\d|_\w+)|(?<!::)uuid(?=\(|$)|nextval|select|now|sysdate"
    r"|cur(date|time|rent_\w+)|utc_\w+|localtime\w*|(clock|statement|transaction)_timestamp)\b",
    re.IGNORECASE | re.MULTILINE,
)
_FIXED_HINT = "Use only fields, relations and constants, and filter on the rest at query time."


class _Refused(Exception):
    """Its arguments are what the expression has, and a hint."""


@cache
def paths_read(field: ComputedField) -> tuple[str, ...]:
    """Raise InvalidDeclaration if the value could change with no write to one of them."""
    try:
        _require_one_value(field.query, field.value)
        return tuple(dict.fromkeys(_paths(field.query, {"computed0": []})))
    except _Refused as refusal:
        what, hint = refusal.args
        raise InvalidDeclaration("E011", f"The expression {field.name!r} {what}.", hint) from None


def _require_one_value(query: Any, value: Any) -> None:
    for part in _walk(value.get_group_by_cols()):
        for column in part.get_external_cols() if isinstance(part, Query) else [part]:
            table = query.alias_map.get(column.alias) if isinstance(column, Col) else None
            while table and table.parent_alias:
                if getattr(table.join_field, "multiple", False):
                    hint = "Aggregate them, as with Min() or ArrayAgg(), or index the path itself."
                    raise _Refused("has several values for a row", hint)
                table = query.alias_map[table.parent_alias]


def _walk(expressions: Iterable[Any]) -> Iterator[Any]:
    """Stop at subqueries."""
    for each in expressions:
        yield each
        if hasattr(each, "get_source_expressions") and not isinstance(each, Query):
            yield from _walk(each.get_source_expressions())
        if isinstance(each, Lookup) and isinstance(each.rhs, list | tuple):
            yield from _walk(each.rhs)


def _paths(query: Any, known: Ways) -> Iterator[str]:
    if query.combinator or query.extra or query.extra_tables or query._filtered_relations:
        raise _Refused("has union(), extra() or a FilteredRelation", _FIXED_HINT)
    if getattr(query, "index_schema", None):
        raise _Refused("has a query of a RedisManager", "Use the model's own manager.")
    query = query.clone()
    parts = [query.where, *query.select, *query.annotations.values(), *_order(query)]
    ways = _ways(query, known)
    yield from (_path([*ways[alias], "pk"]) for alias in _in_use(query))
    for part in _walk(parts):
        _require_fixed(part)
        if isinstance(part, Query):
            yield from _paths(part, ways)
        elif isinstance(part, Col):
            yield _path([*ways[part.alias], part.target.name])


def _path(way: list[str]) -> str:
    """A link table that has no name is "+" and its onward key, after its many-to-many field."""
    names: list[str] = []
    for name in way:
        if not (names and names[-1].startswith("+")):
            names.append(name)
        elif name not in (names.pop()[1:], "pk", "id"):  # Its other key, which leads back.
            names.pop()
    return "__".join(names) or "pk"


def _order(query: Any) -> list[Any]:
    compiler = query.get_compiler(connection=connections.all()[0])
    compiler.select = None
    terms = compiler._order_by_pairs() if query.is_sliced or query.distinct_fields else ()
    return [term.resolve_expression(query) for term, _ in terms]


def _require_fixed(part: Any) -> None:
    options = getattr(part, "extra", None) or {}
    words = (options.get(name) or getattr(part, name, None) for name in ("function", "template"))
    sql = "\n".join(map(str, filter(None, words)))
    if isinstance(part, RawSQL | ExtraWhere | Window) or _VOLATILE.search(sql):
        what = f"has {type(part).__name__}(), whose value can change with no write to its row"
        raise _Refused(what, _FIXED_HINT)
    if isinstance(part, TruncBase) and type(part.output_field) is DateTimeField and settings.USE_TZ:
        hint = "Truncate to a date, with output_field=DateField()."
        raise _Refused("truncates a datetime, which SQL then gives with no time zone", hint)


def _in_use(query: Any) -> list[str]:
    return [alias for alias, count in query.alias_refcount.items() if count]


def _ways(query: Any, known: Ways) -> Ways:
    """Go out from the known tables, along joins and along equalities with an outer query."""
    links = list(_equalities(query.where, known))
    for alias in _in_use(query):
        if (join := query.alias_map[alias]).parent_alias:
            near, far = join.join_field.get_joining_fields()[0]
            links += [(join.parent_alias, near, alias, far), (alias, far, join.parent_alias, near)]
    ways = dict(known)
    for _ in links:
        for start, near, end, far in links:
            if start in ways and end not in ways and (way := _way(near, far)) is not None:
                ways[end] = ways[start] + way
    if not ways.keys() >= set(_in_use(query)):
        hint = f"{RELATIONS_HINT} Tie a subquery to the row, as with product=OuterRef('pk')."
        raise _Refused("reads rows that no relation leads to", hint)
    return ways


def _equalities(where: Any, outer: Ways) -> Iterator[tuple[str, Any, str, Any]]:
    if isinstance(where, WhereNode):
        every = not where.negated and (where.connector == Q.AND or len(where.children) == 1)
        for child in where.children if every else ():
            yield from _equalities(child, outer)
    elif getattr(where, "lookup_name", None) == "exact":
        for near, far in (where.lhs, where.rhs), (where.rhs, where.lhs):
            if isinstance(near, Col) and isinstance(far, Col) and near.alias in outer:
                yield near.alias, near.target, far.alias, far.target


def _way(near: Any, far: Any) -> list[str] | None:
    """Return the relations that lead from a row to those whose ``far`` equals its ``near``."""
    if near == far and near.unique:
        return []
    meta = near.model._meta
    for field in meta.get_fields(include_hidden=True):
        steps: Any = getattr(field, "path_infos", ())
        joins = steps and steps[0].join_field.get_joining_fields() == ((near, far),)
        if joins and can_follow(field) and meta.get_field(field.name) is field:
            if len(steps) == 1:
                return [field.name]
            if field.many_to_many and far.model._meta.auto_created:
                return [field.name, f"+{steps[1].join_field.name}"]
    onward = _way(near.target_field, far) if near.is_relation else None
    return None if onward is None else [near.name, *onward]
