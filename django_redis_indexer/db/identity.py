"""Tell a database from its copies, which have the same name and the same rows.

The identity comes from the server, never from its address. Addresses change at every restart of a
pod, differ between a pooler and a direct connection, and on some hosts are the same for all
branches.
"""

import os
import re
from typing import Any, NamedTuple

from ..schema.sources import digest
from .connections import Connection, execute, is_in_memory
from .tables import STATE


class Identity(NamedTuple):
    """The database that a connection has reached."""

    # Identifies the data files. A dump and restore changes it, and a physical copy keeps it.
    lineage: str
    started: int = 0  # When the PostgreSQL server started, in microseconds.

    @property
    def run(self) -> str:
        """An id that lasts until the server restarts, or on MySQL until it changes host."""
        return str(self.started or digest(self.lineage))

    def shares_files_with(self, earlier: "Identity") -> bool:
        """Tell whether this database is a restart, a failover or a physical copy of ``earlier``."""
        if self.started:  # A role may be unable to read the system identifier, which comes first.
            short, long = sorted([f"/{self.lineage}", f"/{earlier.lineage}"], key=len)
            return long.endswith(short)
        return _HOST_AND_PORT.sub("", self.lineage) == _HOST_AND_PORT.sub("", earlier.lineage)


_HOST_AND_PORT = re.compile(r"^\S+ \d+ ")  # How a lineage starts on MySQL.
# Crash recovery may keep the postmaster's start time, but it resets the statistics. Before version
# 15, reading the statistics is too slow.
_RESET = "pg_stat_get_bgwriter_stat_reset_time()"
_STARTED = (
    "(extract(epoch FROM greatest(pg_postmaster_start_time(), CASE WHEN "
    f"current_setting('server_version_num')::int >= 150000 THEN {_RESET} END)) * 1000000)::bigint"
)
# SQL whose value changes whenever the identity does, and is cheap enough to add to every read of
# the state table ``s``. On PostgreSQL the file's path includes the oid of the database.
TOKENS = {
    "postgresql": f"concat({_STARTED}, pg_relation_filepath(s.tableoid), "
    "has_function_privilege('pg_control_system()', 'EXECUTE'))",
    "mysql": "CONCAT_WS(' ', @@hostname, @@port, @@datadir, DATABASE())",
    "sqlite": "''",
}
_known: dict[tuple[Any, ...], Identity] = {}


def identify(connection: Connection, token: str = "") -> Identity:
    """Return the identity, cached by ``token``. Pass the value of TOKENS to save a query."""
    # The file's path is already compared, as the database's name.
    if connection.vendor == "sqlite":
        return Identity("memory" if is_in_memory(connection) else f"inode {_inode(connection)}")
    if not token:
        row = (
            f"SELECT '{STATE}'::regclass AS tableoid"
            if connection.vendor != "mysql"
            else "SELECT 1"
        )
        ((token,),) = execute(connection, f"SELECT {TOKENS[connection.vendor]} FROM ({row}) s")
    key = connection.settings_dict["HOST"], connection.settings_dict["PORT"], token
    if key not in _known and connection.vendor == "mysql":
        ((used,),) = execute(connection, "SELECT DATABASE()")  # USE may have changed it.
        _known[key] = Identity(f"{_mysql_lineage(connection)} {used}")
    elif key not in _known:
        system = "(pg_control_system()).system_identifier" if token.endswith("t") else "NULL"
        sql = f"""SELECT concat_ws('/', {system}, oid, '{STATE}'::regclass::oid), {_STARTED}
            FROM pg_database WHERE datname = current_database()"""
        _known[key] = Identity(*execute(connection, sql)[0])
    return _known[key]


def condition(here: Identity) -> str:
    """Return an AND clause that becomes false once the server has restarted."""
    return f" AND {_STARTED} = {here.started:d}" if here.started else ""


def restarted_cleanly_within(connection: Connection, seconds: float) -> bool:
    """Tell whether the server started in the last ``seconds``, with no crash in that time.

    Otherwise it may have lost commits, in a crash or because it was a lagging standby.
    """
    if connection.vendor == "mysql":
        return False
    then = f"clock_timestamp() - {min(seconds, 1e9):f} * interval '1 second'"
    sql = f"SELECT pg_postmaster_start_time() > {then} AND {_RESET} < {then}"
    return bool(execute(connection, sql)[0][0])


def _inode(connection: Connection) -> int:
    try:
        return os.stat(connection.settings_dict["NAME"]).st_ino
    except OSError:  # The name is a file: URI.
        ((path,),) = execute(connection, "SELECT file FROM pragma_database_list WHERE seq = 0")
        return os.stat(path).st_ino if os.path.exists(path) else 0


def _mysql_lineage(connection: Connection) -> str:
    names = "hostname", "port", "datadir", "server_uuid"
    found = _show(connection, "VARIABLES", *names, "wsrep_on", "wsrep_cluster_name")
    if found.get("wsrep_on") == "ON":
        # The nodes of a Galera cluster are one database. Many clusters keep the default name.
        status = _show(connection, "STATUS", "wsrep_cluster_state_uuid")
        return " ".join([found["wsrep_cluster_name"], *status.values()])
    return " ".join(found[name] for name in names if name in found)


def _show(connection: Connection, kind: str, *names: str) -> dict[str, str]:
    """Use SHOW, which omits unknown variables where @@name would raise an error."""
    listed = ", ".join(f"'{name}'" for name in names)
    return dict(execute(connection, f"SHOW GLOBAL {kind} WHERE Variable_name IN ({listed})"))


def is_replica(connection: Connection, same_files: bool = True) -> bool:
    """Tell whether the server replicates from another. A restored copy does not."""
    if connection.vendor == "postgresql":
        ((standby, subscribed),) = execute(
            connection,
            "SELECT pg_is_in_recovery(), "
            f"EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = '{STATE}'::regclass)",
        )
        # The standby of a restored dump has the owner's state row too, but not its files.
        return bool((standby and same_files) or subscribed)
    if connection.vendor == "mysql":
        running = _show(connection, "STATUS", "Slaves_running")
        # Only MariaDB tells an ordinary user whether it replicates.
        return "0" not in running.values() if running else not is_writable(connection)
    return False


def is_writable(connection: Connection) -> bool:
    """Check the settings, since a failed trial write would abort a PostgreSQL transaction."""
    if connection.vendor == "mysql":
        return set(_show(connection, "VARIABLES", "read_only", "innodb_read_only").values()) == {
            "OFF"
        }
    read_only = {
        "postgresql": "SELECT current_setting('transaction_read_only')::boolean",
        "sqlite": "PRAGMA query_only",
    }
    return not execute(connection, read_only[connection.vendor])[0][0]
