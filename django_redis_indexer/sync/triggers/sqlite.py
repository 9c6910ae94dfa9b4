import re
from collections.abc import Sequence

from ..database import Connection, execute
from ..tables import JOURNAL

INSTALLED = "SELECT name, tbl_name, 1 FROM sqlite_master WHERE type = 'trigger'"
CLEAN_UP: list[str] = []
ROWS = {"INSERT": ["NEW"], "UPDATE": ["OLD", "NEW"], "DELETE": ["OLD"]}


def events(source: str) -> Sequence[str]:
    return list(ROWS)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def create(
    connection: Connection,
    name: str,
    table: str,
    columns: Sequence[str],
    event: str,
    label: str,
    source: str,
) -> list[str]:
    def select(row: str) -> str:
        values = [f"{row}.{connection.ops.quote_name(column)}" for column in columns]
        key = ", ".join(f"CASE typeof({v}) WHEN 'blob' THEN hex({v}) ELSE {v} END" for v in values)
        return f"SELECT {_literal(label)}, {_literal(source)}, json_array({key})"

    keys = " UNION ".join(map(select, ROWS[event]))
    return [
        f"CREATE TRIGGER {name} AFTER {event} ON {connection.ops.quote_name(table)} "
        f"BEGIN INSERT INTO {JOURNAL} (label, source, row_key) {keys}; END"
    ]


def drop(connection: Connection, name: str, table: str) -> str:
    return f"DROP TRIGGER IF EXISTS {name}"


def make_way(connection: Connection, sql: str) -> None:
    """Drop our triggers that name a column about to be dropped, which SQLite would refuse."""
    if found := re.fullmatch(r'ALTER TABLE "(.+)" DROP COLUMN (".+")', sql):
        naming = f"{INSTALLED} AND tbl_name = %s AND instr(sql, %s) AND instr(sql, %s)"
        for name, table, _ in execute(connection, naming, [found[1], f".{found[2]}", JOURNAL]):
            execute(connection, drop(connection, name, table))
