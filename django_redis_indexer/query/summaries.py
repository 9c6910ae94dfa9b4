"""Facets and aggregates, which both come from a tally of a column's values."""

from collections import Counter
from collections.abc import Mapping
from decimal import Context, Decimal, localcontext
from math import fsum
from typing import Any

from django.db import connections
from django.db.models import Avg, BinaryField, Count, F, Max, Min, OrderBy, QuerySet, Sum
from django.db.models.expressions import Star

from ..exceptions import NotIndexed
from ..indexes.base import Cell, SortKey
from ..indexes.columns import canonical_path
from ..indexes.expressions import Bytewise, where
from ..indexes.filters import Between
from ..indexes.schema import Schema
from ..storage.encoding import END, NOT_NULL, NULL
from ..storage.steps import Steps
from . import executor
from .advice import advise_facet
from .ordering import can_be_null
from .planner import Plan
from .reader import Reader
from .results import decoder
from .spec import Spec
from .tallies import tally

_SUMMABLE = ("integer", "float", "decimal", "duration")
_EXACT = Context(prec=2000)


def facet_cell(schema: Schema, name: str) -> Cell:
    if not isinstance(name, str):
        raise TypeError(f"facets() takes the names of fields, one to an argument, not {name!r}.")
    cell = schema.cells.get(canonical_path(schema.model, name))
    if not (cell and cell.column):
        raise NotIndexed(advise_facet(schema, name))
    return cell


def largest_first(schema: Schema, cell: Cell, alias: str, counts: Counter[str]) -> dict[Any, int]:
    decode = decoder(schema, cell.name, alias)
    keys = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    return {decode(key): counts[key] for key in keys}


def tally_in_sql(rows: QuerySet[Any], schema: Schema, cell: Cell) -> Counter[str]:
    column = cell.column
    assert column
    if cell.group:  # A fresh join, whatever the filter has joined.
        rows = QuerySet(schema.model, using=rows.db).filter(pk__in=rows.values("pk"))
    if column.codec.kind == "text":  # A collation may group texts that differ.
        rows = rows.annotate(facet_bytes=Bytewise(column.path, output_field=BinaryField()))
    groups = rows.order_by().values_list(column.path, *rows.query.annotation_select)
    counted = groups.annotate(facet_rows=Count("pk", distinct=True) if cell.group else Count("*"))
    counts: Counter[str] = Counter()
    for value, *_, count in counted:
        converted = value is not None and hasattr(column.field, "from_db_value")
        counts[column.encode(column.prepare(value) if converted else value)] += count
    return counts


def aggregated_cell(schema: Schema, aggregate: Any) -> Cell | None:
    """Return the cell that a simple aggregate is over, or None if it is for SQL to compute."""
    if type(aggregate) not in (Count, Min, Max, Sum, Avg):
        return None
    source, *more = aggregate.get_source_expressions()
    typed = "output_field" in aggregate._constructor_args[1]
    if any(more) or typed or hasattr(aggregate.default, "resolve_expression"):
        return None
    if isinstance(source, Star):
        return schema.key.cell
    name: Any = source.name if type(source) is F else ""  # type: ignore[attr-defined]
    cell = schema.cells.get(canonical_path(schema.model, name))
    if cell is schema.key.cell and not aggregate.distinct and type(aggregate) is Count:
        return cell  # Even a composite key, which is no one column.
    if not (cell and cell.column) or cell.group or cell.column.zoned:
        return None
    # The ORM passes a total through the field's from_db_value(), whatever that makes of it.
    adds_up = cell.column.codec.kind in _SUMMABLE and not hasattr(
        cell.column.field, "from_db_value"
    )
    return cell if adds_up or type(aggregate) not in (Sum, Avg) else None


def aggregate(reader: Reader, spec: Spec, alias: str, aggregates: Mapping[str, Any]) -> Steps[Any]:
    schema, found = spec.schema, {}
    tallies: dict[Cell, Counter[str]] = {}
    for name, function in aggregates.items():
        cell: Any = aggregated_cell(schema, function)
        not_null = [Between(cell, [NOT_NULL])] if can_be_null(schema, cell.name) else []
        present = Plan(schema, [*spec.filters, *not_null])
        if type(function) is Count and not function.distinct:  # type: ignore[attr-defined]
            value: Any = yield from executor.count(reader, present)
        elif type(function) in (Min, Max):
            present.sort((SortKey(cell, type(function) is Max),))
            hits = yield from executor.rows(reader, present, (), 0, 1)
            decode = decoder(schema, cell.name, alias)
            value = decode(hits[0][0].split(END)[cell.position]) if hits else None
        else:
            if cell not in tallies:
                tallies[cell] = yield from tally(reader, present, cell)
            value = _total(function, cell, tallies[cell])
        found[name] = _default(function, cell) if value is None else value
    return found


def _default(function: Any, cell: Any) -> Any:
    """Give the default the type of the result, as the database would."""
    kind = cell.column.codec.kind
    if function.default is None or kind not in ("integer", "float", "decimal"):
        return function.default
    if kind == "decimal":
        return cell.column.field.to_python(function.default)
    return float(function.default) if kind == "float" or type(function) is Avg else function.default


def _total(function: Any, cell: Any, counts: Counter[str]) -> Any:
    if type(function) is Count:
        return len(counts)
    if not counts:
        return None
    decode, kind = cell.column.codec.decode, cell.column.codec.kind
    pairs = [(decode(key), 1 if function.distinct else count) for key, count in counts.items()]
    with localcontext(_EXACT):
        parts = [value * count for value, count in pairs]
        total = _float_sum(parts) if kind == "float" else sum(parts[1:], parts[0])
    return total if type(function) is Sum else total / sum(count for _, count in pairs)


def _float_sum(parts: list[float]) -> float:
    try:
        return fsum(parts)
    except (ValueError, OverflowError):  # The sum is NaN or infinite.
        return sum(parts)


def aggregate_in_sql(rows: QuerySet[Any], schema: Schema, aggregates: Mapping[str, Any]) -> Any:
    """Some kinds are compared here, since SQL would use a collation, or has no MIN for them."""
    found = {}
    for name, function in aggregates.items():
        cell: Any = aggregated_cell(schema, function)
        kind = cell.column and cell.column.codec.kind
        compares = type(function) in (Min, Max) or function.distinct
        if compares and kind == "text":
            found[name] = _text_aggregate(rows, cell.column.path, function)
        elif compares and kind in ("ip", "uuid", "boolean", "binary"):
            keys = tally_in_sql(rows, schema, cell).keys() - {NULL}
            pick = min if type(function) is Min else max
            best = decoder(schema, cell.name, rows.db)(pick(keys)) if keys else function.default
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
        return rows.aggregate(texts=Count(Bytewise(path), distinct=True))["texts"]
    order = OrderBy(Bytewise(path), descending=type(function) is Max)
    present = rows.filter(where(path, "isnull", False)).order_by(order)
    return next(iter(present.values_list(path, flat=True)[:1]), function.default)
