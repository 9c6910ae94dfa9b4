import json
from collections.abc import Sequence

from ..connections import Connection, execute
from ..tables import JOURNAL
from .sqlite import ROWS

INSTALLED = """
    SELECT trigger_name, event_object_table, 1 FROM information_schema.triggers
    WHERE trigger_schema = DATABASE()
"""
_UNKNOWN_COLUMN, _UNKNOWN_TABLE = 1054, 1146


def events(source: str) -> Sequence[str]:
    """A source with no columns is a table whose deletes cascade, which fires no other trigger."""
    return list(ROWS) if json.loads(source)[1:] else ["DELETE"]


def _literal(text: str) -> str:
    return f"_utf8mb4 X'{text.encode().hex()}'"  # Reads the same in every sql_mode.


def _binary_columns(connection: Connection, table: str) -> set[str]:
    sql = (
        "SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() "
        "AND table_name = %s AND data_type REGEXP 'binary|blob'"
    )
    return {column for (column,) in execute(connection, sql, [table])}


def create(connection: Connection, name: str, event: str, label: str, source: str) -> list[str]:
    (table, *columns), quote = json.loads(source), connection.ops.quote_name
    binary = _binary_columns(connection, table)

    def key(row: str) -> str:
        values = (("HEX({})" if c in binary else "{}").format(f"{row}.{quote(c)}") for c in columns)
        return f"CONVERT(JSON_ARRAY({', '.join(values)}) USING utf8mb4)" if columns else "'*'"

    def log(key: str) -> str:
        values = f"{_literal(label)}, {_literal(source)}, {key}"
        return f"INSERT INTO {JOURNAL} (label, source, row_key) VALUES ({values});"

    first, *second = map(key, ROWS[event])
    body = log(first)
    for other in second:
        body += f" IF CAST({first} AS BINARY) <> CAST({other} AS BINARY) THEN {log(other)} END IF;"
    everything = log("'*'")
    # The handlers keep writes working after the key is renamed or the journal is dropped.
    return [
        f"CREATE TRIGGER {name} AFTER {event} ON {quote(table)} FOR EACH ROW "
        f"BEGIN DECLARE EXIT HANDLER FOR {_UNKNOWN_TABLE} BEGIN END; "
        f"BEGIN DECLARE EXIT HANDLER FOR {_UNKNOWN_COLUMN} {everything} {body} END; END"
    ]


def drop(name: str) -> str:
    return f"DROP TRIGGER IF EXISTS {name}"
