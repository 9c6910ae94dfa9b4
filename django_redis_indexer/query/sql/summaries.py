"""Facets and aggregates in SQL, with the results that Redis gives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from django.db import connections
from django.db.models import Avg, BinaryField, Count, F, Max, Min, OrderBy, QuerySet, Sum

from ...exceptions import NotIndexed
from ...indexes.columns import Column, InvalidDeclaration, resolve_column, split_path
from ...indexes.expressions import Sortable
from ...indexes.schema import Schema
from ...storage.encoding import NULL
from .. import compat
from ..advice import advise_facet
from ..redis.summaries import aggregated_cell, largest_first
from ..results import decoder


def refusal(queryset: Any, schema: Schema, names: Sequence[str]) -> NotIndexed:
    queryset.all().values(*names)  # Raises the ORM's error for a name that it does not know.
    return NotIndexed(" ".join(advise_facet(schema, name) for name in names))


def facet(given: Any, schema: Schema, name: str) -> dict[Any, int]:
    rows = compat.bare(given)
    try:
        column = resolve_column(schema.model, name)
    except InvalidDeclaration:  # An annotation, or a type that no index holds.
        groups = _groups(rows, name, any(f.is_relation for f in split_path(schema.model, name)[0]))
        return dict(sorted(groups, key=lambda group: -group[-1]))
    return largest_first(column, rows.db, _tally(rows, column))


def _groups(rows: QuerySet[Any], path: str, joins: bool, **more: Any) -> list[Any]:
    if (joins or not compat.aggregates_rows(rows.query)) and path not in rows.query.annotations:
        # A fresh join, whatever else is joined.
        rows = QuerySet(rows.model, using=rows.db).filter(pk__in=rows.values("pk"))
    groups = rows.annotate(**more).order_by().values_list(path, *more)
    return list(groups.annotate(facet_rows=Count("pk", distinct=True) if joins else Count("*")))


def _tally(rows: QuerySet[Any], column: Column) -> Counter[str]:
    more = {}
    if column.codec.kind == "text":  # A collation may group texts that differ.
        more["facet_bytes"] = Sortable(F(column.path), "text", output_field=BinaryField())
    counts: Counter[str] = Counter()
    for value, *_, count in _groups(rows, column.path, bool(column.group), **more):
        converted = value is not None and hasattr(column.field, "from_db_value")
        counts[column.encode(column.prepare(value) if converted else value)] += count
    return counts


def aggregate(rows: QuerySet[Any], schema: Schema, aggregates: Mapping[str, Any]) -> Any:
    """Some kinds are compared here, since SQL would use a collation, or has no MIN for them."""
    found = {}
    for name, function in aggregates.items():
        cell: Any = aggregated_cell(schema, function)
        kind = cell.column and cell.column.codec.kind
        compares = type(function) in (Min, Max) or function.distinct
        if compares and kind == "text":
            found[name] = _text_aggregate(rows, cell.column.path, function)
        elif compares and kind in ("ip", "uuid", "boolean", "binary"):
            keys = _tally(rows, cell.column).keys() - {NULL}
            pick = min if type(function) is Min else max
            best = decoder(cell.column, rows.db)(pick(keys)) if keys else function.default
            found[name] = len(keys) if function.distinct else best
        elif type(function) is Avg and kind != "float" and connections[rows.db].vendor == "mysql":
            found[name] = _exact_average(rows, cell.column.path, function)
    found |= rows.aggregate(**{k: v for k, v in aggregates.items() if k not in found})
    return {name: _rounded(found[name], schema, aggregates[name]) for name in aggregates}


def _rounded(value: Any, schema: Schema, function: Any) -> Any:
    """SQLite adds decimals up as floats, which leaves digits that no row has."""
    cell: Any = aggregated_cell(schema, function)
    inexact = isinstance(value, Decimal) and value != function.default and type(function) is Sum
    return cell.column.codec.decode(cell.column.encode(value)) if inexact else value


def _exact_average(rows: QuerySet[Any], path: str, function: Any) -> Any:
    """MySQL's AVG keeps only four more decimal places than the column has."""
    parts = Sum(path, distinct=function.distinct), Count(path, distinct=function.distinct)
    total, count = rows.aggregate(*parts).values()
    return total / count if count else rows.aggregate(default=function)["default"]


def _text_aggregate(rows: QuerySet[Any], path: str, function: Any) -> Any:
    if type(function) is Count:
        return rows.aggregate(texts=Count(Sortable(F(path), "text"), distinct=True))["texts"]
    order = OrderBy(Sortable(F(path), "text"), descending=type(function) is Max)
    present = rows.filter((f"{path}__isnull", False)).order_by(order)
    return next(iter(present.values_list(path, flat=True)[:1]), function.default)
