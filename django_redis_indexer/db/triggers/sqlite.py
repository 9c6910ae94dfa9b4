import json
import re
from collections.abc import Sequence

from ..connections import Connection, execute
from ..tables import JOURNAL

INSTALLED = "SELECT name, tbl_name, 1 FROM sqlite_master WHERE type = 'trigger'"
ROWS = {"INSERT": ["NEW"], "UPDATE": ["OLD", "NEW"], "DELETE": ["OLD"]}
# REPLACE deletes the rows in its way, and fires no trigger for them.
_BEFORE = ["BEFORE_INSERT", "BEFORE_UPDATE"]
# JSON has no blobs, and json_array() rounds a float to 15 digits.
_VALUE = "CASE typeof({0}) WHEN 'blob' THEN hex({0}) WHEN 'real' THEN quote({0}) ELSE {0} END"


def events(source: str) -> Sequence[str]:
    return [*ROWS, *_BEFORE]


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _unique_keys(connection: Connection, table: str) -> list[dict[str, str]]:
    """Return each key's columns and collations. Unlike an index, a key lasts with its table."""
    keys: dict[str, dict[str, str]] = {}
    for name, column, collation in execute(
        connection,
        "SELECT i.name, c.name, c.coll FROM pragma_index_list(%s) i, pragma_index_xinfo(i.name) c "
        "WHERE i.origin <> 'c' AND c.key "
        "UNION ALL SELECT '', name, 'BINARY' FROM pragma_table_info(%s) WHERE pk",
        [table, table],
    ):
        keys.setdefault(name, {})[column] = collation
    return list(keys.values())


def create(connection: Connection, name: str, event: str, label: str, source: str) -> list[str]:
    (table, *columns), quote = json.loads(source), connection.ops.quote_name

    def entry(row: str) -> str:
        key = ", ".join(_VALUE.format(f"{row}.{quote(column)}") for column in columns)
        return f"SELECT {_literal(label)}, {_literal(source)}, json_array({key})"

    def in_the_way(key: dict[str, str]) -> str:
        def equal(row: str) -> str:
            tests = (f"t.{quote(c)} = {row}.{quote(c)} COLLATE {quote(key[c])}" for c in key)
            return " AND ".join(tests)

        other = f" AND ({equal('OLD')}) IS NOT 1" if event == "BEFORE_UPDATE" else ""
        return f"{entry('t')} FROM {quote(table)} t WHERE {equal('NEW')}{other}"

    if event in _BEFORE:
        keys = [key for key in _unique_keys(connection, table) if not key.keys() >= set(columns)]
        when, entries = event.replace("_", " "), list(map(in_the_way, keys))
    else:
        when, entries = f"AFTER {event}", list(map(entry, ROWS[event]))
    insert = f"INSERT INTO {JOURNAL} (label, source, row_key) {' UNION '.join(entries)}"
    body = insert if entries else "SELECT 1"
    return [f"CREATE TRIGGER {name} {when} ON {quote(table)} BEGIN {body}; END"]


def drop(name: str) -> str:
    return f"DROP TRIGGER IF EXISTS {name}"


def make_way(connection: Connection, sql: str) -> None:
    """Drop our triggers that name a column about to be dropped, which SQLite would refuse."""
    if found := re.fullmatch(r'ALTER TABLE "(.+)" DROP COLUMN (".+")', sql):
        naming = f"{INSTALLED} AND tbl_name = %s AND instr(sql, %s) AND instr(sql, %s)"
        for name, _, _ in execute(connection, naming, [found[1], f".{found[2]}", JOURNAL]):
            execute(connection, drop(name))
