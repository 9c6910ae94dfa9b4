"""The message of NotIndexed, which names the declaration to add."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from django.core.exceptions import FieldError
from django.db.models import Field

from ..schema.binding import Schema
from ..schema.paths import Column, InvalidDeclaration, resolve_column, split_path
from ..schema.proposals import is_declared, spelled
from ..schema.sorted import SCORED_KINDS
from ..storage.encoding import codec_for

_EQUALITY = ("exact", "in", "isnull")
_ORDER = ("gt", "gte", "lt", "lte", "range")
_FOR_TEXT: dict[str, tuple[str, ...]] = {  # The kind, then its options.
    **dict.fromkeys(("startswith", "istartswith", "iexact"), ("LexIndex",)),
    **dict.fromkeys(("endswith", "iendswith"), ("LexIndex", "suffix")),
    **dict.fromkeys(("contains", "icontains"), ("LexIndex", "substring")),
    **dict.fromkeys(("contains_word", "contains_any_word", "contains_phrase"), ("WordIndex",)),
    **dict.fromkeys(("autocomplete", "autocomplete_phrase"), ("AutocompleteIndex",)),
}
_FOR_ARRAYS = ("contains", "overlap", "contained_by", "isnull")
_FOR_PLACES = ("distance_lte", "within")
# The words by which the fields of an index with a name of its own are guessed.
_COORDINATES = {"lat": ("lat", "latitude"), "lon": ("lon", "lng", "long", "longitude")}
_ENDS = {
    "start": ("start", "starts", "first", "low", "from", "begin", "min"),
    "end": ("end", "ends", "last", "high", "to", "until", "max"),
}
_PROSE = ("name", "title", "headline", "subject", "summary")
_PERIODS = {"date": ("year",), "datetime": ("year", "date")}


class Advice(str):
    declarations: tuple[str, ...] = ()  # Those that it names.
    obstacle = ""  # If set, why SQL would answer even with those.


def _naming(text: str, declarations: Iterable[str]) -> Advice:
    advice = Advice(text)
    advice.declarations = tuple(dict.fromkeys(declarations))
    return advice


def declarations_in(message: str) -> tuple[str, ...]:
    return message.declarations if isinstance(message, Advice) else ()


def joined(messages: Sequence[str], helps: bool = True) -> Advice:
    """Join messages. Unless ``helps``, the text names the declarations but `advise` omits them."""
    named = (each for message in messages for each in declarations_in(message))
    advice = _naming(" ".join(dict.fromkeys(messages)), named)
    obstacles = [obstacle_in(each) for each in messages if not declarations_in(each)]
    if not helps or any(getattr(each, "obstacle", "") for each in messages):
        advice.declarations = ()
        advice.obstacle = " ".join(dict.fromkeys(obstacles)) or "A filter is one that only SQL has."
    return advice


def obstacle_in(message: str) -> str:
    return getattr(message, "obstacle", "") or message


@lru_cache(maxsize=4096)
def advise(schema: Schema, path: str, lookup: str) -> str:
    key = path if lookup == "exact" else f"{path}__{lookup}"
    column = column_at(schema, path)
    is_affected = lookup in _ORDER or (column and column.has_loose_equality)
    if column and column.ordered_by and is_affected and not _is_for_words(lookup):
        return _left_to_sql(column, "filter")
    return _advice(schema, repr(key), column and _for_lookup(schema, column, lookup), "filter")


def advise_own_lookup(schema: Schema, key: str) -> str | None:
    """Return None unless the key has one of the lookups that only an index has."""
    name, _, after = key.partition("__")
    if name in schema.named:
        return f"{schema.named[name]!r} answers {', '.join(schema.lookups[name])}, not {key!r}."
    if not split_path(schema.model, key)[0] and name not in schema.computed:
        if after not in (*_FOR_PLACES, "contains"):
            return None
        kind = ("GeoIndex", _COORDINATES) if after in _FOR_PLACES else ("IntervalIndex", _ENDS)
        advice = _advice(schema, repr(key), _guessed(schema, name, *kind), "filter")
        return joined([f"{schema.model._meta.object_name} has no field {name!r}.", advice])
    path, _, lookup = key.rpartition("__")
    return (
        advise(schema, path, lookup) if _is_for_words(lookup) and column_at(schema, path) else None
    )


def _is_for_words(lookup: str) -> bool:
    return _FOR_TEXT.get(lookup, [""])[0].startswith(("Word", "Auto"))


def advise_ordering(schema: Schema, path: str) -> str:
    column = column_at(schema, path)
    if column and column.ordered_by:
        return _left_to_sql(column, "order_by")
    return _advice(schema, f"ordering by {path!r}", column and _sorted(column), "order_by")


def advise_facet(schema: Schema, path: str, ranges: bool = False) -> str:
    column = column_at(schema, path)
    if column and (column.has_loose_equality or (column.ordered_by and ranges)):
        return _left_to_sql(column, "values")
    declaration = column and column.kind != "point" and spelled("SetIndex", column.path)
    declaration = _for_lookup(schema, column, "gte") if column and ranges else declaration
    return _advice(schema, f"a facet of {path!r}", declaration, "values")


def advise_collapse(schema: Schema, path: str) -> str:
    column = column_at(schema, path)
    is_plain = column and not (column.group or column.key or column.has_loose_equality)
    declaration = column and is_plain and _for_lookup(schema, column, "exact")
    return _advice(schema, f"collapse({path!r})", declaration, "distinct")


def advise_aggregate(schema: Schema, path: str) -> str:
    column = column_at(schema, path)
    if column and column.ordered_by:
        return _left_to_sql(column, "aggregate")
    declaration = column and not (column.group or column.key) and _sorted(column)
    return _advice(schema, f"an aggregate of {path!r}", declaration, "aggregate")


def advise_distance(schema: Schema, name: str) -> str:
    place = column_at(schema, name)
    declaration = spelled("GeoIndex", name) if place else None
    declaration = declaration or _guessed(schema, name, "GeoIndex", _COORDINATES)
    return _advice(schema, f"a distance from {name!r}", declaration, "annotate")


def advise_search(schema: Schema, named: Iterable[str] | None, boost: str | None) -> str:
    """If no fields are named, propose each TextField, and fields such as "name" or "title"."""
    texts = [f for f in schema.model._meta.concrete_fields if _is_text(f)]
    prose = [f.name for f in texts if f.get_internal_type() == "TextField" or f.name in _PROSE]
    paths = named or prose or [field.name for field in texts[:1]]
    if not named and any("search" in index.methods for index in schema.indexes):
        paths = []
    wanted = [_for_lookup(schema, c, "contains_word") for p in paths if (c := column_at(schema, p))]
    if boost and (column := column_at(schema, boost)) and column.kind in SCORED_KINDS:
        wanted.append(_sorted(column))
    lacking = [each for each in wanted if each and not is_declared(schema, each)]
    return joined([_advice(schema, "this search", each, "filter") for each in lacking])


def computed(what: str, method: str) -> str:
    return (
        f"No index holds {what}, which is computed. Declare one with expression= and use its "
        f"name, or use to_queryset().{method}()."
    )


def _left_to_sql(column: Column, method: str) -> str:
    return (
        f"No index compares {column.path!r} as the database does, by {column.ordered_by}. "
        f"Use to_queryset().{method}() for it."
    )


def _is_text(field: Field) -> bool:
    codec = codec_for(field)
    return bool(codec and codec.kind == "text" and not (field.is_relation or field.choices))


def _guessed(schema: Schema, name: str, kind: str, words: dict[str, tuple[str, ...]]) -> str:
    fields = [field.name for field in schema.model._meta.concrete_fields if not _is_text(field)]
    options = {}
    for option, usual in words.items():
        found = [field for field in fields if set(field.lower().split("_")) & set(usual)]
        found = [field for field in found if name in field] or found
        options[option] = found[0] if len(found) == 1 else ...
    return spelled(kind, name, **options)


@lru_cache(maxsize=4096)
def column_at(schema: Schema, path: str) -> Column | None:
    try:
        return resolve_column(schema, path)
    except (InvalidDeclaration, FieldError):
        return None


def _for_lookup(schema: Schema, column: Column, lookup: str) -> str | None:
    path = column.path
    if column.is_array:
        return spelled("SetIndex", path) if lookup in _FOR_ARRAYS else None
    if column.kind == "point":
        return spelled("GeoIndex", path) if lookup in _FOR_PLACES else None
    if lookup in _FOR_TEXT and column.kind == "text":
        kind, *options = _FOR_TEXT[lookup]
        return spelled(kind, path, **dict.fromkeys(options, True))
    if lookup not in (*_EQUALITY, *_ORDER):
        return None
    whole, _, part = path.rpartition("__")
    if whole and (dated := column_at(schema, whole)) and part in _PERIODS.get(dated.kind, ()):
        return _sorted(dated)
    return _sorted(column) if lookup in _ORDER else spelled("SetIndex", path)


def _sorted(column: Column) -> str | None:
    if column.is_array or column.kind == "point":
        return None
    return spelled("ScoreIndex" if column.kind in SCORED_KINDS else "LexIndex", column.path)


def _advice(schema: Schema, need: str, declaration: Any, method: str) -> str:
    if not declaration:
        return f"No kind of index answers {need}. Use to_queryset().{method}() for it."
    manager = f"{schema.model._meta.object_name}.{schema.name}"
    text = f"No index answers {need}. Add {declaration} to {manager}, and rebuild."
    return _naming(text, [declaration])
