"""Facets and aggregates in SQL, with the results that Redis gives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from django.db import connections
from django.db.models import (
    Aggregate,
    Avg,
    BinaryField,
    Count,
    Expression,
    F,
    Func,
    JSONField,
    Max,
    Min,
    OrderBy,
    Q,
    QuerySet,
    Sum,
)

from ...compat import queries
from ...compat.expressions import AsIndexed, is_overridden
from ...db.column_types import is_retyped
from ...schema import jsonkeys
from ...schema.as_indexed import Sortable
from ...schema.binding import Schema
from ...schema.paths import Column, InvalidDeclaration, canonical_path, resolve_column, split_path
from ...storage.encoding import has_conversion
from ..summaries import aggregated_cell, default_of, largest_first, sort_cell
from .query import IndexedQuery


def facet(
    rows: QuerySet[Any], schema: Schema, name: str, limit: int | None, choices: Sequence[Any]
) -> dict[Any, int]:
    column = None
    with suppress(InvalidDeclaration):  # An annotation, or a type that no index holds.
        column = (
            None
            if is_overridden(queries.annotations(rows.query), name)
            else resolve_column(schema, name)
        )
    if column and _has_database_equality(
        column, rows.db
    ):  # Only the database knows which are equal.
        if column.is_array:
            return _element_counts(rows, schema, column, limit)
    elif column and column.kind != "point":
        counts = _value_counts(rows, schema, column)
        return largest_first(schema, column, rows.db, counts, limit, choices)
    joins = any(field.is_relation for field in split_path(schema.model, name)[0])
    groups = _groups(rows, schema, name, joins)
    field = queries.expression_named(rows.query, name).output_field
    if type(field) is JSONField and not field.decoder:
        cells: Counter[str] = Counter()
        for value, count in groups:
            cells[jsonkeys.cell_of(value)] += count
        return jsonkeys.facet(cells, limit)
    return dict(sorted(groups, key=lambda group: -group[-1])[:limit])


def _element_counts(
    rows: QuerySet[Any], schema: Schema, column: Column, limit: int | None
) -> dict[Any, int]:
    """An array that is NULL or empty counts for None, as it does in Redis."""
    template = "unnest(coalesce(nullif(%(expressions)s, '{}'), '{NULL}'))"
    element = Func(F(column.path), template=template, output_field=column.field)
    groups = _groups(rows, schema, "facet_element", True, facet_element=element)
    return dict(sorted(groups, key=lambda group: -group[-1])[:limit])


def _has_database_equality(column: Column, alias: str) -> bool:
    return column.has_loose_equality or is_retyped(connections[alias], column.behind)


def ranges(
    rows: QuerySet[Any], schema: Schema, path: str, lookups: Mapping[Any, Mapping[str, Any]]
) -> dict[Any, int]:
    column = schema.columns.get(canonical_path(schema.model, path))
    many = any(f.many_to_many or f.one_to_many for f in split_path(schema.model, path)[0])
    key, counts = "pk" if many else schema.key.fields[0].name, {}
    for number, ends in enumerate(lookups.values()):
        tests = [(k, AsIndexed(v, "key") if column and column.key else v) for k, v in ends.items()]
        # Django drops a bound that is past the column's range, and would so count NULL.
        tests.append((f"{path}__isnull", False))
        counts[f"range_{number}"] = Count(key, filter=Q(*tests), distinct=many)
    rows = (
        rows
        if is_overridden(queries.annotations(rows.query), path)
        else _with_fresh_joins(rows, schema)
    )
    return dict(zip(lookups, rows.aggregate(**counts).values(), strict=True))


def _with_fresh_joins(rows: QuerySet[Any], schema: Schema) -> QuerySet[Any]:
    """Return the same rows, with joins of their own whatever else is joined."""
    fresh = QuerySet[Any](rows.model, using=rows.db).filter(pk__in=rows.values("pk"))
    IndexedQuery.adopt(fresh.query, schema).sorts_as_indexed = False
    return fresh


def _groups(
    rows: QuerySet[Any], schema: Schema, path: str, joins: bool, **more: Expression
) -> list[Any]:
    may_repeat = (
        joins or queries.is_distinct(rows.query) or not queries.aggregates_all_matches(rows.query)
    )
    if may_repeat and path not in queries.annotations(rows.query):
        rows = _with_fresh_joins(rows, schema)
    groups = rows.annotate(**more).order_by().values_list(*dict.fromkeys([path, *more]))
    return list(groups.annotate(facet_rows=Count("pk", distinct=True) if joins else Count("*")))


def _value_counts(rows: QuerySet[Any], schema: Schema, column: Column) -> Counter[str]:
    path, more = column.path, dict[str, Any]()
    if column.key:
        path = "facet_key"
        more[path] = jsonkeys.KeyPart(column.key.document, column.key.keys, "listed")
    elif column.kind == "text" and not column.is_array:  # A collation may group texts that differ.
        more["facet_bytes"] = Sortable(F(path), "text", output_field=BinaryField())
    counts: Counter[str] = Counter()
    joins = bool(column.group) and not column.is_array
    for found, *_, count in _groups(rows, schema, path, joins, **more):
        if column.key:
            found = jsonkeys.cell_of_listed(found or "[null]")
        converted = not column.key and has_conversion(column.field)
        values = (found or [None]) if column.is_array else [found]
        plain = (column.prepare(v) if converted and v is not None else v for v in values)
        counts.update(dict.fromkeys(map(column.encode, plain), count))
    return counts


def aggregate(
    rows: QuerySet[Any], schema: Schema, aggregates: Mapping[str, Any]
) -> dict[str, object]:
    """Some kinds are sorted instead, since SQL would use a collation, or has no MIN for them."""
    found = {}
    for name, function in aggregates.items():
        cell: Any = aggregated_cell(schema, function)
        kind = cell.column and cell.column.codec.kind
        compares = type(function) in (Min, Max) or function.distinct
        compares = compares and not (cell.column and _has_database_equality(cell.column, rows.db))
        if compares and kind in ("text", "ip", "uuid", "boolean", "binary"):
            column = schema.columns_of(sort_cell(schema, cell))[0]
            found[name] = _by_index_order(rows, column, function)
        elif type(function) is Avg and kind != "float" and connections[rows.db].vendor == "mysql":
            found[name] = _exact_average(rows, cell.column.path, function)
    found |= rows.aggregate(**{k: v for k, v in aggregates.items() if k not in found})
    return {name: _rounded(found[name], schema, aggregates[name], rows.db) for name in aggregates}


def _rounded(value: object, schema: Schema, function: Aggregate, alias: str) -> object:
    """SQLite adds decimals up as floats, which leaves digits that no row has."""
    cell: Any = aggregated_cell(schema, function)
    is_total = isinstance(value, Decimal) and type(function) is Sum
    inexact = is_total and value != default_of(function, cell.column, alias)
    return cell.column.codec.decode(cell.column.encode(value)) if inexact else value


def _exact_average(rows: QuerySet[Any], path: str, function: Any) -> Any:
    """MySQL's AVG keeps only four more decimal places than the column has."""
    parts = Sum(path, distinct=function.distinct), Count(path, distinct=function.distinct)
    total, count = rows.aggregate(*parts).values()
    return total / count if count else rows.aggregate(default=function)["default"]


def _by_index_order(rows: QuerySet[Any], column: Column, function: Aggregate) -> object:
    path = column.path
    if type(function) is Count:
        values = Sortable(F(path), column.codec.kind)
        return rows.aggregate(values=Count(values, distinct=True))["values"]
    order = OrderBy(Sortable(F(path), column.kind), descending=type(function) is Max)
    present = rows.filter((f"{path}__isnull", False)).order_by(order)
    if best := list(present.values_list(path, flat=True)[:1]):
        return best[0]
    return default_of(function, column, rows.db)
