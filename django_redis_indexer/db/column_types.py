"""Find columns whose real type or collation differs from what their fields declare."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any
from weakref import WeakSet

from django.db.models import Field

from ..engine.structures import Cell
from ..schema.binding import Schema
from ..schema.column_types import (
    Difference,
    collation_difference,
    declared_difference,
    type_difference,
)
from .catalog import TABLES, Catalog
from .connections import Connection, execute, in_transaction, placeholders, run_hooks
from .triggers.sqlite import listed_terms

# A column's type, its collation ("" for the default), and whether the collation is deterministic.
Definition = tuple[str, str, bool | None]

# A domain compares like its base type.
_POSTGRESQL = f"""SELECT name, attname,
    CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
        ELSE format_type(atttypid, atttypmod) END,
    coalesce(nullif(collname, 'default'), ''), collisdeterministic
    FROM unnest({TABLES}) name
    JOIN pg_attribute ON attrelid = to_regclass(name) AND attnum > 0
    JOIN pg_type ON pg_type.oid = atttypid
    LEFT JOIN pg_collation ON pg_collation.oid = attcollation
"""
# On MySQL every column has a collation, so a default one cannot be told from a chosen one.
_MYSQL = """SELECT table_name, column_name, column_type FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name IN ({})
"""
_SQLITE = """SELECT m.name, c.name, c.type, c.cid, m.type = 'view', m.sql
    FROM sqlite_master m, pragma_table_xinfo(m.name) c
    WHERE m.type IN ('table', 'view') AND m.name COLLATE NOCASE IN ({})
"""


# By alias and field: the stamp at the last read of the catalog, and the difference found then.
_known: dict[tuple[str, "Field[Any, Any]"], tuple[object, Difference | None]] = {}
_redefining: WeakSet[Connection] = WeakSet()


def note_redefinition(connection: Connection) -> None:
    """Clear the cache once this connection's DDL is committed or rolled back."""
    _redefining.add(connection)


def is_retyped(
    connection: Connection,
    fields: Sequence["Field[Any, Any]"],
    stamp: object = None,
    catalog: Catalog | None = None,
) -> bool:
    """Tell whether any of the fields is undeclared(). Cached until ``stamp`` changes."""
    alias = connection.alias
    if connection in _redefining:
        if in_transaction(connection, ask=False):
            return bool(undeclared(connection, fields))
        _redefining.discard(connection)
        _known.clear()
    known = {field: _known.get((alias, field)) for field in fields if _has_column(field)}
    if stale := [f for f, seen in known.items() if not seen or stamp not in (None, seen[0])]:
        found = undeclared(connection, stale, catalog)
        for field in stale:
            known[field] = _known[alias, field] = stamp, found.get(field)
    return any(seen and seen[1] for seen in known.values())


def retyped_cells(
    connection: Connection, schema: Schema, stamp: object = None, catalog: Catalog | None = None
) -> frozenset[Cell]:
    """Return the cells that Redis would compare differently from the database.

    Cells of words and of a human order are exempt, since they never follow the column's type.
    """
    fields = [field for column in schema.columns.values() for field in column.behind]
    if not is_retyped(connection, fields, stamp, catalog):
        return frozenset()
    paths = [path for path, each in schema.columns.items() if is_retyped(connection, each.behind)]
    names = {f"{prefix}{path}" for path in paths for prefix in ("", "digest:", "array:")}
    return frozenset(
        cell
        for name, cell in schema.cells.items()
        if name in names or any(c.path in paths and not c.order for c in schema.columns_of(cell))
    )


def undeclared(
    connection: Connection, fields: Iterable["Field[Any, Any]"], catalog: Catalog | None = None
) -> dict["Field[Any, Any]", Difference]:
    """Return the fields whose comparisons depend on an undeclared column type or collation."""
    tables = {f: f.model._meta.db_table for f in fields if _has_column(f)}
    definitions = _definitions(connection, sorted(set(tables.values())), catalog) if tables else {}
    found = {}
    for field, table in tables.items():
        key = table.lower(), str(field.column).lower()
        sql_type, collation, deterministic = definitions.get(key, ("", "", None))
        real = type_difference(field, sql_type, connection.vendor)
        real = real or collation_difference(collation, deterministic)
        declared = declared_difference(field, field.model)
        if real and (declared is None or real.in_equality > declared.in_equality):
            found[field] = real
    return found


def _has_column(field: "Field[Any, Any]") -> bool:
    """An expression's output field has no model, and an array's base field borrows its array's."""
    return hasattr(field, "model") and field in field.model._meta.concrete_fields


def _definitions(
    connection: Connection, tables: list[str], catalog: Catalog | None
) -> dict[tuple[str, str], Definition]:
    """Return each column's definition, by lower-case table name and column name."""
    rows: list[Any] = []
    names = placeholders(len(tables))
    if connection.vendor == "postgresql":
        run_hooks(connection)
        quoted = {connection.ops.quote_name(table): table for table in tables}
        found = (catalog or Catalog(connection, tables)).ask(_POSTGRESQL)
        rows = [(quoted[name], *rest) for name, *rest in found if name in quoted]
    elif connection.vendor == "mysql":
        rows = [(*row, "", None) for row in execute(connection, _MYSQL.format(names), tables)]
    elif connection.vendor == "sqlite":
        found = execute(connection, _SQLITE.format(names), tables)
        for table, column, sql_type, place, is_view, statement in found:
            if is_view:
                collation = _view_collation(connection, table, column)
            else:
                collation = _table_collations(statement).get(place, "")
            rows.append((table, column, sql_type, collation, None))
    return {(row[0].lower(), row[1].lower()): row[2:] for row in rows}


@lru_cache(maxsize=256)
def _table_collations(create_table: str) -> dict[int, str]:
    """Return collations by column position. SQLite has them only in the CREATE TABLE text."""
    found = {}
    for place, term in enumerate(listed_terms(create_table)[0]):
        words = [token for token, depth in term if not depth and token.strip()]
        for word, name in pairwise(words):
            if word.upper() == "COLLATE":
                found[place] = name.strip("\"'`[]")
    return found


def _view_collation(connection: Connection, view: str, column: str) -> str:
    """Find a view column's collation by experiment: a UNION uses that of its first SELECT."""
    view, column = map(connection.ops.quote_name, (view, column))
    sql = f"SELECT {column} FROM {view} WHERE 0 UNION VALUES ('a'), ('A'), ('A '), ('a  ')"
    return {3: "NOCASE", 2: "RTRIM"}.get(len(execute(connection, sql)), "")
