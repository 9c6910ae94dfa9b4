"""Which indexes an SQL statement may change. A miss only delays a sync until the next refresh."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ..indexes.columns import InvalidDeclaration, split_path
from ..indexes.registry import schemas
from ..indexes.schema import Schema
from .sources import cascading_models, paths_of, sources_of

_FLAGS = re.IGNORECASE | re.VERBOSE | re.DOTALL
_COMMENTS = r"(?: \s | \( | /\*.*?\*/ | --[^\n]*\n )*+"
READS = re.compile(
    rf"{_COMMENTS} (?: SELECT | SAVEPOINT | RELEASE | PRAGMA | SET | SHOW )\b", _FLAGS
)
_VERB = re.compile(rf"{_COMMENTS} (\w+)", _FLAGS)
_TARGET = re.compile(r'(?:INSERT(?: OR)?(?: IGNORE)? INTO|UPDATE|DELETE FROM) ["`]([^"`]+)["`] ')
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "COPY", "LOAD", "TRUNCATE"}
_OPAQUE = {"CALL", "DO", "EXECUTE"}


class Effect(NamedTuple):
    verb: str
    changed: Sequence[Schema] = ()
    rewritten: Sequence[Schema] = ()  # Changed in a way that fires no trigger.


@lru_cache(maxsize=1)
def _watched(known: tuple[Schema, ...]) -> dict[str, list[Schema]]:
    found: dict[str, list[Schema]] = {}
    for schema in known:
        with suppress(InvalidDeclaration):
            for model in {source.model for source in sources_of(schema)} | cascading_models(schema):
                found.setdefault(model._meta.db_table.strip('"').lower(), []).append(schema)
    return found


def effect_of(sql: str, vendor: str) -> Effect:
    watched = _watched(schemas())
    if target := _TARGET.match(sql):  # As the ORM writes it.
        return Effect("", watched.get(target[1].lower(), ()))
    verb = (_VERB.match(sql) or ["", ""])[1].upper()
    if verb in _OPAQUE:
        return Effect(verb, [schema for found in watched.values() for schema in found])
    text = sql[:100_000].lower()
    if verb == "WITH" and re.search(r"\b(insert|delete|update(?!\s*(of|nowait|skip|$)))\b", text):
        verb = "UPDATE"
    if verb not in _WRITES and verb != "ALTER":
        return Effect(verb)
    named = [s for table, found in watched.items() if _names(text, table) for s in found]
    if verb == "ALTER":
        changing = [s for s in named if any(_names(text, column) for column in _columns(s))]
        keeps_values = re.search(r"constraint|not null$|default$|rename", text)
        return Effect(verb, (), () if keeps_values else changing)
    return Effect(verb, named, named if verb == "TRUNCATE" and vendor == "mysql" else ())


def _names(text: str, name: str) -> bool:
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def _columns(schema: Schema) -> list[Any]:
    fields = [field for path in paths_of(schema) for field in split_path(schema.model, path)[0]]
    return [field.column.lower() for field in fields if getattr(field, "column", None)]
