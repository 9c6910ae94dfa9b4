"""Row triggers for MySQL and MariaDB."""

import re
from collections.abc import Sequence
from itertools import pairwise

from django.db import OperationalError

from ...exceptions import IndexUnavailable
from ...schema.sources import Watch
from .. import identity
from ..catalog import Catalog
from ..connections import Connection, error_code, execute, placeholders
from ..tables import JOURNAL
from .base import CatalogFacts, Installed, Trigger

INSTALLED = """
    SELECT trigger_name, event_object_table, 1 FROM information_schema.triggers
    WHERE trigger_schema = DATABASE()
"""
BUSY = {1205, 1213, 1359}  # A lock, a deadlock, or another process that made the same trigger.
HINTS = {
    1142: "The user needs the TRIGGER privilege on the table.",
    1419: "With binary logging on, the user needs the SUPER privilege, or the server needs "
    "log_bin_trust_function_creators = 1.",
}
_UNKNOWN_COLUMN, _UNKNOWN_TABLE, _NEEDS_PROCESS_PRIVILEGE = 1054, 1146, 1227
_ROWS = {"INSERT": ["NEW"], "UPDATE": ["OLD", "NEW"], "DELETE": ["OLD"]}


def events(connection: Connection, watch: Watch) -> Sequence[str]:
    """A watch without keys exists only for cascading deletes, which fire no child's trigger."""
    return list(_ROWS) if watch.keys else ["DELETE"]


def works(connection: Connection, wanted: Trigger, found: Installed) -> bool:
    return True


def repairs(connection: Connection, wanted: Sequence[Trigger]) -> list[str]:
    return []


def _literal(text: str) -> str:
    return f"_utf8mb4 X'{text.encode().hex()}'"  # Reads the same in every sql_mode.


def _types(connection: Connection, table: str) -> dict[str, str]:
    sql = (
        "SELECT column_name, column_type FROM information_schema.columns "
        "WHERE table_schema = DATABASE() AND table_name = %s ORDER BY ordinal_position"
    )
    return dict(execute(connection, sql, [table]))


def create(connection: Connection, trigger: Trigger) -> list[str]:
    (name, label, watch, verb), quote = trigger, connection.ops.quote_name
    types = _types(connection, watch.table)
    binary = {column for column, kind in types.items() if re.match(r"\w*(binary|blob)", kind)}

    def key(row: str) -> str:
        values = (
            ("HEX({})" if c in binary else "{}").format(f"{row}.{quote(c)}") for c in watch.keys
        )
        return f"CONVERT(JSON_ARRAY({', '.join(values)}) USING utf8mb4)" if watch.keys else "'*'"

    def log(key: str) -> str:
        values = f"{_literal(label)}, {_literal(watch.tag)}, {key}"
        return f"INSERT INTO {JOURNAL} (label, source, row_key) VALUES ({values});"

    def same(old: str, new: str) -> str:
        """Compare both ways: a collation may equate two texts, and two floats may print alike."""
        return f"{old} <=> {new} AND CAST({old} AS BINARY) <=> CAST({new} AS BINARY)"

    first, *second = map(key, _ROWS[verb])
    body, unless = log(first), ""
    for other in second:
        body += f" IF NOT ({same(first, other)}) THEN {log(other)} END IF;"
        unchanged = " AND ".join(same(f"OLD.{c}", f"NEW.{c}") for c in map(quote, watch.columns))
        unless = (
            f"BEGIN DECLARE EXIT HANDLER FOR {_UNKNOWN_COLUMN} BEGIN END; "
            f"IF {unchanged} THEN LEAVE logging; END IF; END;"
        )
    everything = log("'*'")
    # The handlers keep writes working after a column is renamed or the journal is dropped.
    return [
        f"CREATE TRIGGER {name} AFTER {verb} ON {quote(watch.table)} FOR EACH ROW "
        f"logging: BEGIN DECLARE EXIT HANDLER FOR {_UNKNOWN_TABLE} BEGIN END; {unless} "
        f"BEGIN DECLARE EXIT HANDLER FOR {_UNKNOWN_COLUMN} {everything} {body} END; END"
    ]


def drop(name: str) -> str:
    return f"DROP TRIGGER IF EXISTS {name}"


def facts(catalog: Catalog, watches: Sequence[Watch], names: list[str]) -> CatalogFacts:
    """TRUNCATE fires no trigger, but it gives the table a new InnoDB id."""
    connection, facts = catalog.connection, dict[str, str]()
    database = connection.settings_dict["NAME"]
    tables = {_file_name(database, watch.table): watch.table for watch in watches}
    for table in tables.values():
        read = {name for watch in watches if watch.table == table for name in watch.columns}
        # Record each column's predecessor too, to notice when another column takes over its name.
        types = _types(connection, table)
        pairs = pairwise(["", *types])
        facts |= {f"{table} {name}": f"{was} {types[name]}" for was, name in pairs if name in read}
    is_mariadb = "MariaDB" in connection.connection.get_server_info()
    if names:
        facts |= _created(connection, names)
        facts |= _replicated(connection) if is_mariadb else {}
    view = "information_schema." + ("innodb_sys_tables" if is_mariadb else "innodb_tables")
    sql = f"SELECT name, table_id FROM {view} WHERE name IN ({placeholders(len(tables))})"
    try:
        facts |= {name: str(number) for name, number in execute(connection, sql, list(tables))}
    except OperationalError as error:
        if error_code(error) != _NEEDS_PROCESS_PRIVILEGE:
            raise
    # A role that cannot see the InnoDB id can still see that AUTO_INCREMENT was reset.
    hidden = [table for name, table in tables.items() if names and name not in facts]
    counters = {f"next id of {table}": _next_id(connection, table) for table in hidden}
    optional = frozenset([*tables, *(f"next id of {table}" for table in tables.values())])
    return CatalogFacts(facts | counters, optional, counters=frozenset(counters))


def _next_id(connection: Connection, table: str) -> str:
    """Use SHOW CREATE TABLE, since information_schema's value may be a day old."""
    ((_, text, *_),) = execute(connection, f"SHOW CREATE TABLE {connection.ops.quote_name(table)}")
    found = re.search(r"^\) .*? AUTO_INCREMENT=(\d+)", text, re.MULTILINE)
    return found[1] if found else "1"


def _created(connection: Connection, names: list[str]) -> dict[str, str]:
    """Return the creation times. A recreated trigger has missed the writes in between."""
    sql = (
        "SELECT trigger_name, UNIX_TIMESTAMP(created) FROM information_schema.triggers "
        f"WHERE trigger_schema = DATABASE() AND trigger_name IN ({placeholders(len(names))})"
    )
    return {name: str(created) for name, created in execute(connection, sql, names)}


def _replicated(connection: Connection) -> dict[str, str]:
    """Return MariaDB's replication position if replicated writes fire no trigger.

    Raise IndexUnavailable while the server is still replicating that way.
    """
    sql = "SELECT @@gtid_slave_pos, @@slave_run_triggers_for_rbr"
    ((position, runs_triggers),) = execute(connection, sql)
    if not position or runs_triggers != "NO":
        return {}
    if identity.is_replica(connection):
        raise IndexUnavailable(
            "This server replicates from another, whose writes fire no trigger here. "
            "Set slave_run_triggers_for_rbr = YES."
        )
    return {"replicated": position}


def _file_name(*parts: str) -> str:
    """InnoDB writes "my-shop" as "my@002dshop"."""
    return "/".join(re.sub(r"\W", lambda found: f"@{ord(found[0]):04x}", part) for part in parts)
