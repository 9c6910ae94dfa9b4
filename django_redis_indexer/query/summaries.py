"""Facets and aggregates, from the counts of a cell's values."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Context, localcontext
from typing import Any

from django.db.models import Aggregate, Avg, Count, DecimalField, F, Max, Min, Sum
from django.db.models.expressions import Star

from ..compat.querysets import has_explicit_output_field
from ..engine.counting import PartialSums, Wanted, count, count_values, float_sum
from ..engine.filters import Between
from ..engine.matching import collect
from ..engine.paging import page
from ..engine.planner import Plan
from ..engine.reader import Reader
from ..engine.scores import SortKey
from ..engine.structures import Cell
from ..schema import jsonkeys
from ..schema.binding import Schema
from ..schema.paths import Column, Prepared, can_be_null, canonical_path, split_path
from ..storage.encoding import END, NOT_NULL, NULL, TEXT, has_conversion
from ..storage.steps import Steps
from .fitting import require
from .lookups import BAD_VALUE
from .results import decoder
from .spec import Spec

_SIMPLE = Count, Min, Max, Sum, Avg
_SUMMABLE = ("integer", "float", "decimal", "duration")
_EXACT, _AVERAGES = Context(prec=2000), Context(prec=28)  # Not the thread's, as SQL ignores that.


def facet_cell(schema: Schema, name: str) -> Cell | None:
    cell = schema.cells.get(canonical_path(schema.model, name))
    return cell if cell and cell.column and not cell.column.has_loose_equality else None


def _in_order(schema: Schema, path: str, counts: Counter[str]) -> Counter[str]:
    """Put a text's values in the order that its index gives rows, which may be one of its own."""
    order = schema.orderings.get(path)
    if order and order.sorts and order.sorts.codec is TEXT:
        texts = {key: None if key == NULL else TEXT.decode(key) for key in counts}
        keys = sorted(counts, key=lambda key: order.compute({path: texts[key]}))
    else:
        keys = sorted(counts)
    return Counter({key: counts[key] for key in keys})


def largest_first(
    schema: Schema,
    column: Column,
    alias: str,
    counts: Counter[str],
    limit: int | None,
    choices: Sequence[Any],
) -> dict[Any, int]:
    """Ties are in the index's order. The ``choices`` are listed whatever their counts."""
    decode = decoder(column, alias)
    chosen = dict.fromkeys(_keys_of(column, decode, choices), 0)
    counts = _in_order(schema, column.path, Counter(chosen | counts) if chosen else counts)
    if column.key:
        return jsonkeys.facet(counts, limit, chosen)
    keys = sorted(counts, key=counts.__getitem__, reverse=True)
    if limit:
        keys[limit:] = filter(chosen.__contains__, keys[limit:])
    # Printable text has no escapes and is not NULL, so it is its own value.
    as_is = column.codec is TEXT and not has_conversion(column.field)
    values = keys if as_is and "".join(keys).isprintable() else map(decode, keys)
    return dict(zip(values, map(counts.__getitem__, keys), strict=True))


def _keys_of(column: Column, decode: Callable[[str], Any], values: Sequence[Any]) -> Iterator[str]:
    """Leave out a value that no row could have, such as a price with too many decimal places."""
    for value in values:
        plain = value.value if type(value) is Prepared else value
        if isinstance(plain, list | tuple | dict):  # A whole array or document.
            continue
        with suppress(*BAD_VALUE, LookupError):
            given = plain if column.key else value
            key = NULL if plain is None else column.encode(column.prepare(given))
            decode(key)  # A field's own from_db_value() may refuse it.
            if key == NULL or column.key or column.encode(column.codec.decode(key)) == key:
                yield key


def sort_cell(schema: Schema, cell: Cell) -> Cell:
    return schema.orderings.get(cell.name, cell)


def simple_aggregates(
    schema: Schema, args: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Return the aggregates by their names, or None if any is for SQL to compute or refuse."""
    if not all(aggregated_cell(schema, function) for function in (*args, *named.values())):
        return None
    sources = [getattr(each.get_source_expressions()[0], "name", None) for each in args]
    # A name that is also a field's would change what the aggregates after it are over.
    shadows = len(args) + len(named) > 1 and any(split_path(schema.model, n)[0] for n in named)
    if None in sources or shadows or not all(map(str.isidentifier, named)):
        return None
    return {**named, **{function.default_alias: function for function in args}} or None


def unindexed_paths(schema: Schema, aggregates: Sequence[Any]) -> list[str]:
    """Return the fields that simple aggregates are over, and that no index holds."""
    simple = (each for each in aggregates if type(each) in _SIMPLE)
    sources: list[Any] = [each.get_source_expressions()[0] for each in simple]
    names = [vars(each)["name"] for each in sources if type(each) is F]
    return [n for n in names if split_path(schema.model, n)[0] and not facet_cell(schema, n)]


def aggregated_cell(schema: Schema, aggregate: Any) -> Cell | None:
    """Return the cell that a simple aggregate is over, or None if it is for SQL to compute."""
    if type(aggregate) not in _SIMPLE:
        return None
    source, *more = aggregate.get_source_expressions()
    typed = has_explicit_output_field(aggregate)
    if any(more) or typed or hasattr(aggregate.default, "resolve_expression"):
        return None
    if isinstance(source, Star):
        return schema.key.cell
    name: Any = source.name if type(source) is F else ""  # type: ignore[attr-defined]
    cell = schema.cells.get(canonical_path(schema.model, name))
    if cell is schema.key.cell and not aggregate.distinct and type(aggregate) is Count:
        return cell  # Even a composite key, which is no one column.
    column = cell and cell.column
    if not (cell and column) or cell.group or column.zoned or column.ordered_by or column.key:
        return None
    # The ORM passes a total through the field's from_db_value(), whatever that makes of it.
    adds_up = column.kind in _SUMMABLE and not has_conversion(column.field)
    if type(aggregate) in (Sum, Avg) and not adds_up:
        return None
    try:
        _prepared_default(aggregate, column)
    except BAD_VALUE:  # The ORM refuses it even if there are rows, or the database reads it.
        return None
    return cell


def aggregate(reader: Reader, spec: Spec, alias: str, aggregates: Mapping[str, Any]) -> Steps[Any]:
    schema, found = spec.schema, {}
    sums: dict[Cell, tuple[Counter[str], int]] = {}
    for name, function in aggregates.items():
        cell: Any = aggregated_cell(schema, function)
        not_null = [Between(cell, [NOT_NULL])] if can_be_null(schema.model, cell.name) else []
        present = Plan(schema, [*spec.filters, *not_null])
        if type(function) is Count and not function.distinct:  # type: ignore[attr-defined]
            value: Any = yield from count(reader, present)
        elif type(function) in (Min, Max) and cell in schema.packed:
            require(schema, [sort_cell(schema, cell)])
            present.sort((SortKey(sort_cell(schema, cell), type(function) is Max),))
            reader.slots = (cell.position,)
            hits = yield from page(reader, present, (), 0, 1)
            decode = decoder(cell.column, alias)
            value = decode(hits[0][0].split(END)[cell.position]) if hits else None
        elif function.distinct or type(function) in (Min, Max):
            (counts,) = yield from count_values(reader, present, [Wanted(cell)])
            value = _of_distinct(function, cell, alias, counts)
        else:
            if cell not in sums and cell in schema.packed:
                sums[cell] = yield from collect(reader, present, PartialSums(schema.packed[cell]))
            elif cell not in sums:
                (counts,) = yield from count_values(reader, present, [Wanted(cell)])
                sums[cell] = counts, counts.total()
            value = _total(function, cell, *sums[cell])
        found[name] = default_of(function, cell.column, alias) if value is None else value
    return found


def _prepared_default(function: Any, column: Column) -> Any:
    """Return the default as the ORM sends it, which is as a value of the result's field."""
    default, kind = function.default, column.codec.kind
    if default is None or (kind == "ip" and default == ""):
        return None
    if type(function) is Avg and kind != "duration":
        return DecimalField().to_python(default) if kind == "decimal" else float(default)
    return column.prepare(Prepared(column.field.get_prep_value(default)))


def default_of(function: Aggregate, column: Column, alias: str) -> object:
    """Return what an aggregate gives for no values: its default, as read back from the database."""
    value = _prepared_default(function, column)
    # These need not fit the column.
    unrounded = type(function) is Avg or column.kind == "decimal"
    if value is None or (unrounded and not has_conversion(column.field)):
        return value
    return decoder(column, alias)(column.encode(value))


def _of_distinct(function: Aggregate, cell: Cell, alias: str, counts: Counter[str]) -> object:
    if type(function) is Count:
        return len(counts)
    if counts and type(function) in (Min, Max):
        return decoder(cell.column, alias)((min if type(function) is Min else max)(counts))
    return _total(function, cell, Counter(counts.keys()), len(counts))


def _total(function: Aggregate, cell: Cell, counts: Counter[str], rows: int) -> object:
    if not rows:
        return None
    decode, kind = cell.column.codec.decode, cell.column.codec.kind
    with localcontext(_EXACT):
        parts = [decode(key) * times for key, times in counts.items()]
        total = float_sum(parts) if kind == "float" else sum(parts[1:], parts[0])
    with localcontext(_AVERAGES):
        return total if type(function) is Sum else total / rows
