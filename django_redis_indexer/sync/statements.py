"""Which indexes an SQL statement may change. A miss only delays a sync until the next refresh."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ..indexes.columns import InvalidDeclaration, split_path
from ..indexes.schema import Schema
from ..schema.registry import schemas
from ..schema.sources import cascading_models, paths_of, sources_of

FLAGS = re.IGNORECASE | re.VERBOSE | re.DOTALL
COMMENTS = r"(?: \s | \( | /\*.*?\*/ | --[^\n]*\n )*+"
READS = re.compile(rf"{COMMENTS} (?: SELECT | SAVEPOINT | RELEASE | PRAGMA | SET | SHOW )\b", FLAGS)
_VERB = re.compile(rf"{COMMENTS} (\w+)", FLAGS)
_TARGET = re.compile(r'(?:INSERT(?: OR)?(?: IGNORE)? INTO|UPDATE|DELETE FROM) ["`]([^"`]+)["`] ')
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "COPY", "LOAD", "TRUNCATE"}
_OPAQUE = {"CALL", "DO", "EXECUTE"}
_WRAPPERS = {"WITH", "BEGIN", "START"}  # Which may have a write further on.
_INNER_WRITE = re.compile(r"\b(insert|delete|merge|update(?!\s+(of|nowait|skip)\b|\s*$))\b")
_BEGIN = re.compile(r"\s* (BEGIN (?!\s+NOT) | START\s+TRANSACTION) [^;]* ;? \s*", FLAGS)
_END = re.compile(r"\s* (COMMIT | END | ROLLBACK) (\s+ (WORK | TRANSACTION))? [\s;]*", FLAGS)
_NEW_VALUES = re.compile(r"\b(type|modify|change|rename|(add|drop) column|expression)\b")
_NEW_ROWS = re.compile(r"\b((attach|detach|drop|truncate|exchange) partition|convert to)\b")
_QUOTED = re.compile(r""" '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | `[^`]*` """, FLAGS)


class Effect(NamedTuple):
    verb: str = ""  # BEGIN and END stand for every way to start and finish a transaction.
    changed: Sequence[Schema] = ()
    rewritten: Sequence[Schema] = ()  # Changed in a way that fires no trigger.


@lru_cache(maxsize=1)
def _watched(known: tuple[Schema, ...]) -> dict[str, list[Schema]]:
    """List an index under a table once for each journal entry that one changed row makes."""
    found: dict[str, list[Schema]] = {}
    for schema in known:
        with suppress(InvalidDeclaration):
            models = {source.name: source.model for source in sources_of(schema)}.values()
            for model in [*models, *cascading_models(schema).difference(models)]:
                found.setdefault(model._meta.db_table.strip('"').lower(), []).append(schema)
    return found


def effect_of(sql: str, vendor: str) -> Effect:
    watched = _watched(schemas())
    if target := _TARGET.match(sql):  # As the ORM writes it.
        return Effect("", watched.get(target[1].lower(), ()))
    if _BEGIN.fullmatch(sql):
        return Effect("BEGIN")
    if _END.fullmatch(sql):
        return Effect("END")
    verb, text = (_VERB.match(sql) or ["", ""])[1].upper(), sql[:100_000].lower()
    if verb in _OPAQUE:
        return Effect("", [schema for found in watched.values() for schema in found])
    if not (
        verb in _WRITES or verb == "ALTER" or (verb in _WRAPPERS and _INNER_WRITE.search(text))
    ):
        return Effect()
    named = [s for table, found in watched.items() if _names(text, table) for s in found]
    if verb == "ALTER":
        return Effect(verb, (), [schema for schema in named if _is_rewritten(schema, text)])
    return Effect("", named, named if verb == "TRUNCATE" and vendor == "mysql" else ())


def may_have_more_results(sql: str, description: Any) -> bool:
    """Tell whether MySQL may have more to send after the first result of a statement."""
    if ";" in sql and ";" in _QUOTED.sub("", sql).rstrip("; \t\r\n"):
        return True
    return bool(description) and (_VERB.match(sql) or ["", ""])[1].upper() in _OPAQUE


def _is_rewritten(schema: Schema, alter: str) -> bool:
    keywords = re.sub(r'"[^"]*"|`[^`]*`', "", alter)
    if _NEW_VALUES.search(keywords) and any(_names(alter, name) for name in _columns(schema)):
        return True
    return _NEW_ROWS.search(keywords) is not None


def _names(text: str, name: str) -> bool:
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def _columns(schema: Schema) -> list[Any]:
    fields = [field for path in paths_of(schema) for field in split_path(schema.model, path)[0]]
    return [field.column.lower() for field in fields if getattr(field, "column", None)]
