"""Query the database's catalog about several tables at once, and cache the results."""

from collections.abc import Iterable
from typing import Any

from .connections import Connection, execute

TABLES = "@tables"  # In PostgreSQL statements, a placeholder for the array of table names.
# For each table, a token that changes whenever its catalog entries may have changed. Views and
# tables with children get no token.
TOKENS = f"""SELECT name, concat_ws(' ', c.oid, relnamespace, relfilenode, relrowsecurity,
        row_security_active(c.oid),
        (SELECT count(*) FROM pg_class namesake WHERE namesake.relname = c.relname),
        (SELECT sum(xmin::text::bigint) FROM pg_trigger WHERE tgrelid = c.oid),
        (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = c.oid)
    ) AS token FROM unnest({TABLES}) name, LATERAL (
        SELECT * FROM pg_class WHERE oid = to_regclass(name) OFFSET 0
    ) c WHERE NOT relhassubclass AND relkind <> 'v'
"""


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def text_array(texts: Iterable[str]) -> str:
    return f"ARRAY[{', '.join(map(literal, texts))}]::text[]"


class Catalog:
    """Runs each query once and caches the result, so an instance must be short-lived."""

    def __init__(self, connection: Connection, tables: Iterable[str]) -> None:
        self.connection = connection
        self.names = list(dict.fromkeys(map(connection.ops.quote_name, tables)))
        self._answers: dict[str, list[Any]] = {}

    def with_tables(self, sql: str) -> str:
        return sql.replace(TABLES, text_array(self.names))

    def ask(self, sql: str) -> list[Any]:
        if sql not in self._answers:
            self._answers[sql] = execute(self.connection, self.with_tables(sql))
        return self._answers[sql]
