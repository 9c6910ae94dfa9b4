"""The message of NotIndexed, which names the declaration to add."""

from typing import Any

from django.core.exceptions import FieldError

from ..indexes.columns import Column, InvalidDeclaration, resolve_column, split_path
from ..indexes.schema import Schema
from ..indexes.score import ScoreIndex

_EQUALITY = ("exact", "in", "isnull")
_ORDER = ("gt", "gte", "lt", "lte", "range")
_FOR_TEXT = {
    **dict.fromkeys(("startswith", "istartswith", "iexact"), "LexIndex({!r})"),
    **dict.fromkeys(("endswith", "iendswith"), "LexIndex({!r}, suffix=True)"),
    **dict.fromkeys(("contains", "icontains"), "LexIndex({!r}, substring=True)"),
    **dict.fromkeys(("contains_word", "contains_any_word", "contains_phrase"), "WordIndex({!r})"),
    **dict.fromkeys(("autocomplete", "autocomplete_phrase"), "AutocompleteIndex({!r})"),
}
_FOR_NAMES = {
    **dict.fromkeys(("distance_lte", "within"), "GeoIndex({!r}, lat=..., lon=...)"),
    "contains": "IntervalIndex({!r}, start=..., end=...)",
}
_PERIODS = {"date": ("year",), "datetime": ("year", "date")}


def advise(schema: Schema, path: str, lookup: str) -> str:
    key = path if lookup == "exact" else f"{path}__{lookup}"
    column = _column(schema, path)
    if column and column.collation and lookup in _ORDER + _EQUALITY * column.has_loose_equality:
        return _collated(column, "filter")
    known = lookup in (*_EQUALITY, *_ORDER, *_FOR_TEXT)
    return _advice(schema, repr(key), known and _for_lookup(schema, path, lookup), "filter")


def advise_own_lookup(schema: Schema, key: str) -> str | None:
    """Return None unless the key has one of the lookups that only an index has."""
    name, _, after = key.partition("__")
    if name in schema.named:
        return f"{schema.named[name]!r} answers {', '.join(schema.lookups[name])}, not {key!r}."
    if not split_path(schema.model, key)[0]:
        if after not in _FOR_NAMES:
            return None
        advice = _advice(schema, repr(key), _FOR_NAMES[after].format(name), "filter")
        return f"{schema.model._meta.object_name} has no field {name!r}. {advice}"
    path, _, lookup = key.rpartition("__")
    is_own = _FOR_TEXT.get(lookup, "").startswith(("Word", "Auto"))
    return advise(schema, path, lookup) if is_own and _column(schema, path) else None


def advise_ordering(schema: Schema, path: str) -> str:
    column = _column(schema, path)
    if column and column.collation:
        return _collated(column, "order_by")
    return _advice(schema, f"ordering by {path!r}", column and _sorted(column), "order_by")


def advise_facet(schema: Schema, path: str) -> str:
    declaration = _column(schema, path) and f"SetIndex({path!r})"
    return _advice(schema, f"a facet of {path!r}", declaration, "values")


def computed(what: str, method: str) -> str:
    return f"No index holds {what}, which is computed. Use to_queryset().{method}() for it."


def _collated(column: Column, method: str) -> str:
    return (
        f"No index compares {column.path!r} by its collation, {column.collation}. "
        f"Use to_queryset().{method}() for it."
    )


def _column(schema: Schema, path: str) -> Column | None:
    try:
        return resolve_column(schema.model, path)
    except (InvalidDeclaration, FieldError):
        return None


def _for_lookup(schema: Schema, path: str, lookup: str) -> str | None:
    if not (column := _column(schema, path)):
        return None
    if lookup in _FOR_TEXT:
        return _FOR_TEXT[lookup].format(path) if column.codec.kind == "text" else None
    whole, _, part = path.rpartition("__")
    if whole and (dated := _column(schema, whole)) and part in _PERIODS.get(dated.codec.kind, ()):
        return _sorted(dated)
    return _sorted(column) if lookup in _ORDER else f"SetIndex({path!r})"


def _sorted(column: Column) -> str:
    return f"{'Score' if column.codec.kind in ScoreIndex.kinds else 'Lex'}Index({column.path!r})"


def _advice(schema: Schema, need: str, declaration: Any, method: str) -> str:
    if not declaration:
        return f"No kind of index answers {need}. Use to_queryset().{method}() for it."
    manager = f"{schema.model._meta.object_name}.{schema.name}"
    text = declaration.replace("'", '"')
    return f"No index answers {need}. Add {text} to {manager}, and rebuild."
