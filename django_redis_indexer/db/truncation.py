"""TRUNCATE fires no trigger on MySQL, but it gives the table a new InnoDB id."""

import json
import re
from collections.abc import Sequence

from django.db import OperationalError

from . import journal, state
from .connections import Connection, execute, placeholders

_NEEDS_PROCESS_PRIVILEGE = 1227


def notice(connection: Connection, label: str, sources: Sequence[str]) -> None:
    """Journal every row if a table's id is not the one last seen, and remember the ids."""
    if connection.vendor != "mysql" or not sources or not (now := _table_ids(connection, sources)):
        return
    while (current := state.read(connection, label)) and current.noted | now != current.noted:
        if any(current.noted.get(table, number) != number for table, number in now.items()):
            journal.add(connection, label, "", [journal.EVERY_ROW])
        if state.note(connection, current, now):
            return


def _table_ids(connection: Connection, sources: Sequence[str]) -> dict[str, int]:
    database = connection.settings_dict["NAME"]
    names = [_file_name(database, json.loads(source)[0]) for source in sources]
    is_mariadb = "MariaDB" in connection.connection.get_server_info()
    view = "information_schema." + ("innodb_sys_tables" if is_mariadb else "innodb_tables")
    sql = f"SELECT name, table_id FROM {view} WHERE name IN ({placeholders(len(names))})"
    try:
        return dict(execute(connection, sql, names))
    except OperationalError as error:
        if error.args[0] != _NEEDS_PROCESS_PRIVILEGE:
            raise
        return {}


def _file_name(*parts: str) -> str:
    """InnoDB writes "my-shop" as "my@002dshop"."""
    return "/".join(re.sub(r"\W", lambda found: f"@{ord(found[0]):04x}", part) for part in parts)
