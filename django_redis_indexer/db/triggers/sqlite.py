"""SQLite refuses to drop a column that a trigger names as OLD.name or NEW.name.

So these triggers use only the primary key that way. They read other values from the table, before
the write and after it, in a query where a column that is gone means an outer one of its name.
"""

from collections.abc import Sequence
from sqlite3 import SQLITE_BUSY, SQLITE_LOCKED

from ...schema.sources import Watch
from ..connections import Connection, execute
from ..tables import JOURNAL
from .base import CatalogFacts, Installed, Trigger

INSTALLED = "SELECT name, tbl_name, sql FROM sqlite_master WHERE type = 'trigger'"
BUSY = {SQLITE_BUSY, SQLITE_LOCKED}
HINTS: dict[int, str] = {}
_WHEN = {
    "INSERT": "AFTER INSERT",
    "UPDATE": "AFTER UPDATE",
    "DELETE": "BEFORE DELETE",
    "BEFORE_INSERT": "BEFORE INSERT",
    "BEFORE_UPDATE": "BEFORE UPDATE",
}
# A value as JSON. json_array() has no blobs, rounds floats, and may need trusted_schema.
_VALUE = r"""CASE typeof({0}) WHEN 'integer' THEN {0} WHEN 'null' THEN 'null' ELSE '"' ||
    CASE typeof({0}) WHEN 'blob' THEN hex({0}) WHEN 'real' THEN quote({0})
    ELSE replace(replace({0}, '\', '\\'), '"', '\"') END || '"' END"""
# As a blob, since quote() ends a text at its first NUL.
_EXACT = "quote(CASE typeof({0}) WHEN 'text' THEN CAST({0} AS BLOB) ELSE {0} END)"
_INSERT = f"INSERT INTO {JOURNAL} (label, source, row_key, nonce)"


def events(watch: Watch) -> Sequence[str]:
    return list(_WHEN)


def works(connection: Connection, wanted: Trigger, found: Installed) -> bool:
    """When a column is renamed, SQLite makes the trigger follow it."""
    return [found.detail] == create(connection, wanted)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _unique_keys(connection: Connection, table: str) -> dict[str, dict[str, str]]:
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
    return keys


def create(connection: Connection, trigger: Trigger) -> list[str]:
    (name, label, watch, verb), quote = trigger, connection.ops.quote_name
    table, tag, unique = (
        quote(watch.table),
        _literal(watch.tag),
        _unique_keys(connection, watch.table),
    )
    key = " || ',' || ".join(_VALUE.format(quote(column)) for column in watch.keys)
    key = f"'[' || {key} || ']'"
    values = " || ',' || ".join(_EXACT.format(quote(column)) for column in watch.columns)
    stand_ins = ", ".join(f"random() AS {quote(column)}" for column in watch.columns)

    def same_row(row: str) -> str:
        return " AND ".join(f"t.{c} = {row}.{c}" for c in map(quote, unique.get("", ["rowid"])))

    def of(value: str, where: str) -> str:
        return f"(SELECT (SELECT {value} FROM {table} t WHERE {where}) FROM (SELECT {stand_ins}))"

    def log(*keys: str) -> str:
        found = " UNION ".join(f"SELECT {each}" for each in ("NULL AS k", *keys))
        event = f"{_literal(label)}, {tag}, k, random()"
        return f"{_INSERT} SELECT {event} FROM ({found}) WHERE k NOTNULL;"

    def in_the_way(columns: dict[str, str]) -> str:
        """REPLACE deletes such a row, and fires no trigger for it."""
        tests = [f"t.{quote(c)} = NEW.{quote(c)} COLLATE {quote(columns[c])}" for c in columns]
        other = [f"NOT ({same_row('OLD')})"] if verb == "BEFORE_UPDATE" else []
        return of(key, " AND ".join(tests + other))

    replaced = [in_the_way(each) for each in unique.values() if not each.keys() >= set(watch.keys)]
    make_way = log(*replaced) if replaced else "SELECT 1;"
    # From before an update until after it, an event with no label holds the old key and values.
    own = _literal(f"{label} {watch.tag}")  # Another index may have the same watch.
    old = f"FROM {JOURNAL} WHERE label = '' AND source = {own}"
    old_key, new_key = of(key, same_row("OLD")), of(key, same_row("NEW"))
    old_values, new_values = of(values, same_row("OLD")), of(values, same_row("NEW"))
    body = {
        "INSERT": log(new_key),
        "DELETE": log(old_key),
        "BEFORE_INSERT": make_way,
        "BEFORE_UPDATE": f"{make_way} {_INSERT} "
        f"SELECT '', {own}, coalesce({old_key}, '*'), {old_values};",
        "UPDATE": log(
            f"row_key {old} AND nonce IS NOT {new_values}",
            f"{new_key} WHERE NOT EXISTS (SELECT 1 {old} AND nonce IS {new_values})",
        )
        + f" DELETE {old};",
    }[verb]
    return [f"CREATE TRIGGER {name} {_WHEN[verb]} ON {table} BEGIN {body} END"]


def drop(name: str) -> str:
    return f"DROP TRIGGER IF EXISTS {name}"


def catalog(connection: Connection, watches: Sequence[Watch], names: list[str]) -> CatalogFacts:
    facts: dict[str, str] = {}
    sql = "SELECT name, type, dflt_value FROM pragma_table_xinfo(%s) ORDER BY cid"
    for table in dict.fromkeys(watch.table for watch in watches):
        read = {name for watch in watches if watch.table == table for name in watch.columns}
        columns = execute(connection, sql, [table])
        facts |= {f"{table} {name}": repr(rest) for name, *rest in columns if name in read}
    return CatalogFacts(facts)
