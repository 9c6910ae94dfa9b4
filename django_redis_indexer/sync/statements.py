"""What an SQL statement may change. A missed write only delays a sync until the next catch-up.

This module only decides when to sync. The journal and the catalog say what has changed.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ..db.connections import is_generated_sql
from ..schema.binding import Schema
from ..schema.registry import schemas
from ..schema.sources import watches_of

FLAGS = re.IGNORECASE | re.VERBOSE | re.DOTALL
COMMENTS = r"(?: \s | \( | /\*.*?\*/ | --[^\n]*\n )*+"
_READ = re.compile(rf"{COMMENTS} (?: SELECT | SAVEPOINT | RELEASE | PRAGMA | SET | SHOW )\b", FLAGS)
_VERBS = re.compile(rf"(?: ^ | ; ) {COMMENTS} (\w+)", FLAGS)
_TARGET = re.compile(r'(?:INSERT(?: OR)?(?: IGNORE)? INTO|UPDATE|DELETE FROM) ["`]([^"`]+)["`] ')
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "COPY", "LOAD"}
_DEFINITIONS = {"ALTER", "DROP", "RENAME", "TRUNCATE"}
_OPAQUE = {"CALL", "DO", "EXECUTE"}
_WRAPPERS = {"WITH", "BEGIN"}  # These may contain a write.
_INNER_WRITE = re.compile(r"\b(insert|delete|merge|update(?!\s+(of|nowait|skip)\b|\s*$))\b")
_UNIQUE_INDEX = re.compile(r"\bunique\s+index\b")
_CONTROL = re.compile(
    r"\s* (BEGIN (?!\s+NOT) | START | COMMIT | END | ROLLBACK) [^;]* ;? \s*", FLAGS
)
_QUOTED = re.compile(r""" '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | `[^`]*` """, FLAGS)
_SESSION_STATE = re.compile(
    rf"""(?: ^ | ; ) {COMMENTS} (?: SET | USE | DO | CALL | LOCK | LISTEN | PREPARE | DECLARE ) \b
    | \b temp | \b (?! count \( | now \( | version \( | pg_backend_pid \( ) \w++ \(""",
    FLAGS,
)


class Effect(NamedTuple):
    tables: Sequence[str] = ()  # The written tables that some index reads.
    redefines: bool = False  # The statement may change the tables without firing a trigger.
    truncates: bool = False
    counted: bool = False  # The cursor's rowcount covers every row that the statement wrote.


@lru_cache(maxsize=1)
def _watched(known: tuple[Schema, ...]) -> dict[str, list[Schema]]:
    """List an index under a table once for each journal event that one changed row makes."""
    found: dict[str, list[Schema]] = {}
    for schema in known:
        # MySQL's watches include those of every other vendor.
        for watch in watches_of(schema, "mysql"):
            found.setdefault(table_key(watch.table), []).append(schema)
    return found


def table_key(name: str) -> str:
    return name.strip('"').lower()


def readers_of(table: str) -> list[Schema]:
    return _watched(schemas())[table]


def is_read(sql: str) -> bool:
    return _READ.match(sql) is not None and ";" not in sql


def effect_of(sql: str) -> Effect:
    watched = _watched(schemas())
    if (target := _TARGET.match(sql)) and ";" not in sql:  # As the ORM writes it.
        return Effect([table] if (table := target[1].lower()) in watched else (), counted=True)
    text = sql[:100_000].lower()
    verbs = {verb.upper() for verb in _VERBS.findall(text)}
    if verbs & _OPAQUE or ";" in sql[len(text) :]:
        return Effect(list(watched))
    # SQLite's triggers must know each unique index, for the rows that REPLACE removes.
    redefines = bool(verbs & _DEFINITIONS or ("CREATE" in verbs and _UNIQUE_INDEX.search(text)))
    if redefines or verbs & _WRITES or (verbs & _WRAPPERS and _INNER_WRITE.search(text)):
        named = [table for table in watched if _names(text, table)]
        return Effect(named, redefines, "TRUNCATE" in verbs)
    return Effect()


def _names(text: str, name: str) -> bool:
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def is_raw(sql: str) -> bool:
    """Tell whether SQL is hand-written, and so may call a function that writes or sets a role."""
    is_usual = sql.startswith(("SAVEPOINT", "RELEASE", "ROLLBACK", "BEGIN")) and ";" not in sql
    return not (is_generated_sql.get() or is_usual or _TARGET.match(sql))


def may_leave_state(sql: str) -> bool:
    """Tell whether a raw statement may leave the session a setting, a lock or a table."""
    return _SESSION_STATE.search(sql[:10_000]) is not None


def is_control(sql: str) -> bool:
    """Tell whether a statement only begins or ends a transaction, and so writes nothing."""
    return _CONTROL.fullmatch(sql) is not None


def may_have_more_results(sql: str, description: Sequence[object] | None) -> bool:
    """Tell whether MySQL may have more to send after the first result of a statement."""
    if ";" in sql and ";" in _QUOTED.sub("", sql).rstrip("; \t\r\n"):
        return True
    return bool(description) and (_VERBS.match(sql) or ["", ""])[1].upper() in _OPAQUE


_CHANGE = rf"""{COMMENTS} (?:
    (?:RE)?SET \s+ (?: (?:SESSION|LOCAL) \s+ )? "? (?:SEARCH_PATH|SCHEMA|ROLE|SESSION|AUTH\w+|ALL)
    | (?:CREATE|ALTER|DROP) \b [^(;]*? \b (?:TABLE|VIEW|SCHEMA)
    | DISCARD | DO | CALL | USE
) \b"""
_FIRST_CHANGES = re.compile(_CHANGE, FLAGS)
_LATER_CHANGES = re.compile(f"; {_CHANGE}", FLAGS)
_SETTING = re.compile(r"search_path|\brole\b|session_authorization", FLAGS)


def may_change_visible_tables(sql: str, params: object) -> bool:
    """Runs for every statement, so the cheap tests come first."""
    if _FIRST_CHANGES.match(sql) or (";" in sql and _LATER_CHANGES.search(sql)):
        return True
    lowered = sql.lower()
    if "set_config" in lowered:  # Many sites set a variable of their own in each request.
        return _SETTING.search(f"{sql} {params}") is not None
    return "into temp" in lowered
