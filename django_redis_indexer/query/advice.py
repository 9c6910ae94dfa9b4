"""The message of NotIndexed, which names the declaration to add."""

from typing import Any

from django.db.models.sql import Query

from ..indexes.columns import split_path
from ..indexes.schema import Schema
from ..storage.codecs import codec_for

_ORDERED = ("gt", "gte", "lt", "lte", "range")
_DECLARATIONS = {
    **dict.fromkeys(("exact", "in", "isnull"), "SetIndex({!r})"),
    **dict.fromkeys(("startswith", "istartswith", "iexact"), "LexIndex({!r})"),
    **dict.fromkeys(("endswith", "iendswith"), "LexIndex({!r}, suffix=True)"),
    **dict.fromkeys(("contains", "icontains"), "LexIndex({!r}, substring=True)"),
    **dict.fromkeys(("contains_word", "contains_any_word"), "WordIndex({!r})"),
    **dict.fromkeys(("distance_lte", "within"), "GeoIndex({!r}, lat=..., lon=...)"),
    "autocomplete": "AutocompleteIndex({!r})",
}


def advise(schema: Schema, key: str) -> str:
    """Raises the ORM's FieldError if ``key`` starts with no field or index at all."""
    path, _, lookup = key.rpartition("__")
    fields, rest = split_path(schema.model, key)
    name = key.partition("__")[0]
    if name in schema.named:
        return f"{schema.named[name]!r} answers {', '.join(schema.lookups[name])}, not {key!r}."
    if not fields and lookup == "contains":
        return _add(schema, repr(key), f"IntervalIndex({path!r}, start=..., end=...)")
    if not fields and lookup not in ("distance_lte", "within"):
        Query(schema.model).names_to_path([name], schema.model._meta, fail_on_missing=True)
    if lookup not in (*_DECLARATIONS, *_ORDERED) or not rest:
        if rest and not fields[-1].get_transform(rest[0]):
            return f"No index answers the lookup in {key!r}. Use to_queryset().filter() for it."
        path, lookup = key, "exact"
    if path.endswith(("__year", "__date")) and rest[0] in ("year", "date"):
        return _add(schema, repr(key), f"ScoreIndex({path.rpartition('__')[0]!r})")
    if lookup in _ORDERED:
        return _add(schema, repr(key), _sorted_kind(schema, path))
    return _add(schema, repr(key), _DECLARATIONS[lookup].format(path))


def advise_ordering(schema: Schema, path: str) -> str:
    return _add(schema, f"ordering by {path!r}", _sorted_kind(schema, path))


def advise_facet(schema: Schema, path: str) -> str:
    Query(schema.model).resolve_ref(path)
    return _add(schema, f"a facet of {path!r}", f"SetIndex({path!r})")


def _sorted_kind(schema: Schema, path: str) -> str:
    field: Any = Query(schema.model).resolve_ref(path).output_field
    codec = codec_for(field)
    return (
        f"{'Lex' if codec and codec.kind in ('text', 'uuid', 'binary') else 'Score'}Index({path!r})"
    )


def _add(schema: Schema, need: str, declaration: str) -> str:
    manager = f"{schema.model._meta.object_name}.{schema.name}"
    text = declaration.replace("'", '"')
    return f"No index answers {need}. Add {text} to {manager}, and rebuild."
