"""Check that a database session sees exactly the rows that an index holds.

A session may see other rows because of row-level security, a view that depends on the session, or a
search_path that resolves a table's name to another schema.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from django.db import connections

from ..exceptions import IndexUnavailable
from . import state, triggers
from .catalog import TABLES, Catalog, literal
from .connections import Connection, execute, left_as_found, private, run_hooks
from .state import State
from .tables import STATE


class NotVisible(IndexUnavailable):
    """The session sees other rows than the index holds. No recovery is needed."""


class Table(NamedTuple):
    name: str  # Quoted, as in the ORM's SQL.
    oid: int
    schema: str
    row_security: bool
    row_security_active: bool  # Whether row-level security applies to this session.
    temporary: bool
    readable: bool
    shadowed: bool  # Whether another schema has a table of this name.
    is_view: bool
    has_login_role: bool  # Whether the session has the role with which it logged in.


class VisibleTables(NamedTuple):
    """The tables that an index's table names resolve to in a session. Only for PostgreSQL."""

    tables: tuple[Table, ...] = ()
    missing: tuple[str, ...] = ()
    state_schema: str | None = None
    shadowed: bool = False
    # An AND clause that holds while the session sees all rows of these same tables.
    condition: str = ""
    session_dependent_views: tuple[
        tuple[str, str], ...
    ] = ()  # Each view's name, and why its rows depend on the session.

    @property
    def has_policies(self) -> bool:
        return any(table.row_security for table in self.tables)

    @property
    def key(self) -> tuple[object, ...]:
        """Sessions with the same key read the same index."""
        return self.state_schema, *(table.oid for table in self.tables)


_KINDS = "('r', 'p', 'v', 'm', 'f')"  # Whatever a SELECT can read.
_RESOLVE = f"""SELECT name, c.oid, c.relnamespace::regnamespace::text, c.relrowsecurity,
    row_security_active(c.oid), c.relpersistence = 't', has_table_privilege(c.oid, 'SELECT'),
    EXISTS (
        SELECT FROM pg_class o
        WHERE o.relname = c.relname AND o.oid <> c.oid AND o.relkind IN {_KINDS} OFFSET 0
    ), c.relkind = 'v', current_user = session_user
    FROM unnest({TABLES} || '{STATE}'::text) name,
    LATERAL (SELECT * FROM pg_class WHERE oid = to_regclass(name) OFFSET 0) c
"""  # OFFSET 0 keeps the planner to the catalog's indexes, which matters with many schemas.
# Lists what a view reads, directly or through other views, that may differ between sessions.
_SESSION_DEPENDENCIES = r"""WITH RECURSIVE used (kind, oid) AS (
        SELECT 'pg_class'::regclass::oid, {:d}::oid UNION SELECT refclassid, refobjid FROM used
        JOIN pg_class c ON c.oid = used.oid AND kind = c.tableoid AND relkind = 'v'
        JOIN pg_rewrite r ON ev_class = c.oid
        JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
    )
    SELECT concat(c.oid::regclass, ' has row-level security')
    FROM used JOIN pg_class c USING (oid) WHERE kind = c.tableoid AND relrowsecurity
    UNION ALL SELECT concat(c.oid::regclass, ' reads the session''s role or settings')
    FROM used JOIN pg_class c USING (oid) WHERE kind = c.tableoid AND relkind = 'v'
    AND regexp_replace(pg_get_viewdef(c.oid), '''[^'']*''', '', 'g') ~
        '\m(current_setting|pg_has_role|(CURRENT_|SESSION_)?USER|CURRENT_ROLE)\M'
    UNION ALL SELECT concat(p.oid::regprocedure, ' is not IMMUTABLE, and so may read anything')
    FROM used JOIN pg_proc p USING (oid) JOIN pg_language l ON l.oid = prolang
    WHERE kind = p.tableoid AND provolatile <> 'i' AND lanname NOT IN ('c', 'internal')
"""
# Lists each schema that has a table of this name, with the schema of the journal that the table's
# triggers write to.
_NAMESAKES = f"""SELECT c.relnamespace::regnamespace::text, (
        SELECT min(pronamespace::regnamespace::text) FROM pg_trigger
        JOIN pg_proc ON pg_proc.oid = tgfoid WHERE tgrelid = c.oid AND starts_with(tgname, %s)
    )
    FROM pg_class c
    WHERE c.relname = (SELECT relname FROM pg_class WHERE oid = %s) AND c.relkind IN {_KINDS}
"""


def tables_in(current: State) -> list[str]:
    """Return the tables of an index that may no longer be declared."""
    sources = current.live.sources if current.live else ()
    return [*(json.loads(source)[0] for source in sources), *current.metadata.get("schemas", ())]


def visible_tables(
    connection: Connection, tables: Sequence[str], catalog: Catalog | None = None
) -> VisibleTables:
    if connection.vendor == "mysql":
        ((used,),) = execute(connection, "SELECT DATABASE()")
        # Whether names keep their case is up to the server.
        if str(used).lower() != connection.settings_dict["NAME"].lower():
            raise NotVisible(f"This session has switched to the database {used}.")
    if connection.vendor != "postgresql":
        return VisibleTables()
    run_hooks(connection)
    names = list(dict.fromkeys(map(connection.ops.quote_name, tables)))
    found = {row[0]: Table(*row) for row in (catalog or Catalog(connection, tables)).ask(_RESOLVE)}
    seen = tuple(found[name] for name in names if name in found)
    views = {table.name: _SESSION_DEPENDENCIES.format(table.oid) for table in seen if table.is_view}
    tests = [
        f" AND to_regclass({literal(t.name)}) = {t.oid:d} AND NOT row_security_active({t.oid:d})"
        for t in seen
    ] + [f" AND NOT EXISTS ({sql})" for sql in views.values()]
    return VisibleTables(
        seen,
        missing=tuple(name for name in names if name not in found),
        state_schema=found[STATE].schema if STATE in found else None,
        shadowed=any(table.shadowed for table in seen),
        condition="".join(tests).replace("%", "%%"),
        session_dependent_views=tuple(
            (name, reason) for name, sql in views.items() for (reason,) in execute(connection, sql)
        ),
    )


def require_all_rows(visible: VisibleTables, label: str) -> None:
    """Raise NotVisible unless the session sees every row of every table."""
    for table in visible.tables:
        if table.row_security_active:
            raise NotVisible(
                f"The table {table.name} has row-level security that binds this session. Redis "
                f"cannot enforce that, so the session cannot use the index of {label}."
            )
        if table.temporary:
            raise NotVisible(f"A temporary table hides {table.name}, which {label} reads.")
    for name, reason in visible.session_dependent_views:
        raise NotVisible(
            f"The view {name} may show each session other rows, since {reason}. "
            f"So {label} cannot use an index."
        )
    if visible.missing:
        raise NotVisible(f"The table {visible.missing[0]}, which {label} reads, is not found.")


def require_indexed_tables(
    connection: Connection, visible: VisibleTables, current: State, strict: bool = True
) -> None:
    """Raise unless the session's tables are those that the index belongs to.

    Without ``strict``, a table may stand in for one that is gone, as it may for a rebuild.
    """
    recorded = current.metadata.get("schemas", {})
    for table in visible.tables:
        home = recorded.get(table.name)
        if home != table.schema:
            home = _indexed_schema(connection, visible, current.label, table, home)
        if home is None and strict:
            raise NotVisible(
                f"{current.label} was built from {recorded[table.name]}.{table.name}, which is "
                "gone: run `manage.py redis_index rebuild`."
            )
        if home not in (None, table.schema):
            raise NotVisible(
                f"The index of {current.label} belongs to {home}.{table.name}, but this "
                f"session's search_path leads to {table.schema}.{table.name}. For an index of "
                f"its own, {table.schema} needs its own {STATE} and journal tables."
            )


def _indexed_schema(
    connection: Connection, visible: VisibleTables, label: str, table: Table, recorded: str | None
) -> str | None:
    """Return the schema whose table of this name the index belongs to, or None if that is gone."""
    journals = dict(execute(connection, _NAMESAKES, [triggers.prefix(label), table.oid]))
    if recorded in journals:
        return recorded
    # Triggers move with their table, so they show the index's schema even if none is recorded.
    for schema, journal in journals.items():
        if journal and journal == visible.state_schema:
            return str(schema)
    if journals.get(table.schema):
        raise NotVisible(
            f"{table.schema}.{table.name} already feeds the index of {label} in the schema "
            f"{journals[table.schema]}, and cannot feed a second one."
        )
    if recorded:
        return None
    return visible.state_schema if visible.state_schema in journals else table.schema


def is_recorded(visible: VisibleTables, current: State) -> bool:
    recorded = current.metadata.get("schemas", {})
    return all(recorded.get(table.name) == table.schema for table in visible.tables)


def record_schemas(connection: Connection, visible: VisibleTables, current: State) -> bool:
    """Record the tables' schemas. Return False if the state row changed meanwhile."""
    schemas = current.metadata.get("schemas", {}) | {t.name: t.schema for t in visible.tables}
    return state.update_metadata(connection, current, {"schemas": schemas}) is not None


def require_default_path(alias: str, label: str, tables: Sequence[str]) -> None:
    """Raise unless a new connection, as maintenance uses, sees the same tables as the caller."""
    shared = connections[alias]
    if shared.vendor != "postgresql":
        return
    with left_as_found(shared), private(alias) as fresh:
        own, usual = visible_tables(shared, tables), visible_tables(fresh, tables)
    if own.key != usual.key:
        others = [f"{t.schema}.{t.name}" for t in own.tables if t not in usual.tables]
        raise NotVisible(
            f"This session's search_path leads to {others[0] if others else 'other tables'}, and "
            f"that of a new connection does not, so the index of {label} is left alone. Reset "
            "search_path, or set it in the database's OPTIONS."
        )
