"""Tell a database from its copies, which have the same name and the same rows.

Everything is asked of the server. The HOST in the settings says nothing: one process may go
through a pooler and another not.
"""

import os
import socket
from typing import Any, NamedTuple

from .connections import Connection, execute, is_in_memory
from .tables import STATE

MAX_PLACES = 32


class Identity(NamedTuple):
    """The database that a connection has reached."""

    lineage: str  # Changed by a dump and restore. On PostgreSQL, a physical copy keeps it.
    run: int = 0  # When the PostgreSQL server started, in microseconds.
    place: str = ""  # Where it listens.


class Owner(NamedTuple):
    """The database that an index belongs to, as its state row records it."""

    lineage: str
    run: int
    places: list[str]  # Processes may reach one server at several addresses.

    @classmethod
    def of(cls, here: Identity) -> "Owner":
        return cls(here.lineage, here.run, [here.place])

    def matches(self, here: Identity) -> bool:
        restarted = here.run > self.run and here.place in self.places
        return here.lineage == self.lineage and (here.run == self.run or restarted)

    def seen_as(self, here: Identity) -> "Owner":
        """Return what to record, so that the next restart is recognised too."""
        if here.run != self.run:
            return Owner.of(here)
        if here.place in self.places:
            return self
        return self._replace(places=[*self.places, here.place][-MAX_PLACES:])


# Cheap enough for every look at the state table ``s``, and different whenever the identity is.
# The file's path has the oid of the database.
_TOKENS = {
    "postgresql": "concat(pg_postmaster_start_time(), pg_relation_filepath(s.tableoid), "
    "' ', inet_server_addr())",
    "mysql": "CONCAT_WS(' ', @@hostname, @@port, @@datadir, DATABASE())",
}
_POSTGRESQL = f"""SELECT
    concat_ws('/', system_identifier, pg_database.oid, '{STATE}'::regclass::oid),
    (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
    host(inet_server_addr()), current_setting('port')
    FROM pg_control_system(), pg_database WHERE datname = current_database()
"""
_known: dict[tuple[Any, ...], Identity] = {}


def token_sql(connection: Connection) -> str:
    return _TOKENS.get(connection.vendor, "''")


def of_token(connection: Connection, token: str) -> Identity:
    """Like identify(), but the server is asked only the first time that it gives a token."""
    if not token:
        return identify(connection)
    key = connection.settings_dict["HOST"], connection.settings_dict["PORT"], token
    if key not in _known:
        _known[key] = identify(connection)
    return _known[key]


def identify(connection: Connection) -> Identity:
    if connection.vendor == "postgresql":
        ((lineage, run, address, port),) = execute(connection, _POSTGRESQL)
        if address is None or address == "::1" or address.startswith("127."):
            address = socket.gethostname()  # Every machine has those addresses.
        return Identity(lineage, run, f"{address}:{port}")
    if connection.vendor == "mysql":
        ((used,),) = execute(connection, "SELECT DATABASE()")  # USE may have changed it.
        return Identity(f"{_mysql_lineage(connection)} {used}")
    # SQLite's path is already compared, as the database's name.
    if is_in_memory(connection):
        return Identity("memory")
    return Identity(f"inode {_inode(connection)}")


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
    """SHOW leaves out what a server does not have, where @@name would fail."""
    listed = ", ".join(f"'{name}'" for name in names)
    return dict(execute(connection, f"SHOW GLOBAL {kind} WHERE Variable_name IN ({listed})"))


def is_replica(connection: Connection, of: Owner | None) -> bool:
    """Tell whether the server follows another, as a copy that was restored once does not."""
    if connection.vendor == "postgresql":
        ((standby, subscribed),) = execute(
            connection,
            "SELECT pg_is_in_recovery(), "
            f"EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = '{STATE}'::regclass)",
        )
        # The standby of a restored dump has the owner's state row too, but another lineage.
        same_lineage = standby and (not of or of.lineage == identify(connection).lineage)
        return bool(same_lineage or subscribed)
    if connection.vendor == "mysql":
        running = _show(connection, "STATUS", "Slaves_running")
        # Only MariaDB tells an ordinary user whether it replicates.
        return "0" not in running.values() if running else not is_writable(connection)
    return False


def is_writable(connection: Connection) -> bool:
    """Ask without a failing statement, which would abort a transaction on PostgreSQL."""
    if connection.vendor == "mysql":
        return set(_show(connection, "VARIABLES", "read_only", "innodb_read_only").values()) == {
            "OFF"
        }
    read_only = {
        "postgresql": "SELECT current_setting('transaction_read_only')::boolean",
        "sqlite": "PRAGMA query_only",
    }
    return not execute(connection, read_only[connection.vendor])[0][0]
