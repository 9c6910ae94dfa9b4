"""Find the keys of other epochs, which a failover or a restore leaves with no owner."""

from itertools import chain, product
from typing import NamedTuple

from django.db import connections

from ..db import state, tables
from ..db.connections import Connection, execute
from ..storage import keys
from ..storage.server import Server
from ..storage.topology import topology
from ..sync.generations import idle_seconds, scan
from ..sync.handle import IndexHandle

IDLE_SECONDS = 24 * 60 * 60


class Leftover(NamedTuple):
    namespace: str
    keys: int
    idle: float  # The seconds since it was last read or built.

    @property
    def abandoned(self) -> bool:
        """Only idle keys count, since recently used keys may belong to a running database."""
        return self.idle >= IDLE_SECONDS


def find(handle: IndexHandle) -> list[Leftover]:
    """Return the epochs of this prefix, database name and label that no state row here names."""
    connection, label = connections[handle.alias], handle.schema.label
    database, servers = state.database_name(connection), topology(long_timeouts=True)
    prefixes = keys.every_version(handle.settings.prefix)
    starts = [keys.namespace(prefix, database, label, "") for prefix in prefixes]
    servers.discover()
    epochs: dict[tuple[str, str], list[tuple[Server, str]]] = {}
    for server, start in product(servers.servers, starts):
        for key in set(chain.from_iterable(scan(server, "SCAN", batch=1000, match=f"{start}*"))):
            epoch = key.removeprefix(start).partition(":")[0]
            if keys.generation_of(key, start + epoch):
                epochs.setdefault((start, epoch), []).append((server, key))
    named = _named_epochs(connection, label)  # After the scan, in case one has just begun.
    return [
        Leftover(start + epoch, len(found), _idle(found))
        for (start, epoch), found in sorted(epochs.items())
        if epoch not in named
    ]


def _named_epochs(connection: Connection, label: str) -> set[str]:
    names = [tables.STATE] if tables.exist(connection) else []
    if connection.vendor == "postgresql":  # Each schema may have a state table.
        every = (
            "SELECT oid::regclass::text FROM pg_class WHERE relname = %s "
            "AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT')"
        )
        names = [name for (name,) in execute(connection, every, [tables.STATE])]
    return {
        epoch
        for name in names
        for (epoch,) in execute(connection, f"SELECT epoch FROM {name} WHERE label = %s", [label])
    }


def _idle(found: list[tuple[Server, str]]) -> float:
    partitions = [(server, key) for server, key in found if key.endswith("}")]
    return min((idle_seconds(*each) for each in partitions), default=float("inf"))
