"""Keep the keys in Redis for the database that built them, and give a copy keys of its own."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress

from django.db import router

from ..db import identity, state
from ..db.connections import Connection
from ..db.identity import Owner
from ..db.state import State
from ..exceptions import IndexUnavailable
from ..storage.keys import claim_key
from ..storage.server import Server
from ..storage.topology import topology
from .generations import Lost, namespace_of, sweep
from .handle import IndexHandle

logger = logging.getLogger("django_redis_indexer.sync")


class Copied(Lost):
    """The state row names a live index, but it came with a copy of a database of the same name."""


def own_state(connection: Connection, label: str, may_write: bool = True) -> State | None:
    """Return the state if it is this database's, and keep its record of the owner current."""
    found = state.read_any(connection, label)
    if not found or not found.same_name:
        return None
    owner = found.owner or _first_to_claim(found)
    if not owner:
        return found
    ours = owner.matches(found.here)
    if ours:
        owner = owner.seen_as(found.here)
    if may_write and owner != found.owner and identity.is_writable(connection):
        found = state.note(connection, found, {"owner": owner._asdict()}) or found
    if not ours and found.live:
        raise Copied(f"{label} was built for another server's database of the same name.")
    return found if ours else None


def _first_to_claim(found: State) -> Owner | None:
    """A row that names no owner may have been copied already, so Redis settles whose it is."""
    ours = Owner.of(found.here)
    if not found.live:
        return ours
    try:
        server, key = _claim(namespace_of(found, found.live.prefix))
        while not (claimed := server.call("GET", key)):
            server.call("SET", key, json.dumps(ours._asdict()), "NX")
    except IndexUnavailable:  # Redis is down or full, so the question stays open.
        return None
    return Owner(**json.loads(claimed))


def _claim(namespace: str) -> tuple[Server, str]:
    servers, key = topology(), claim_key(namespace)
    servers.discover()
    return servers.locate(key, 0, sorted(servers.placement())), key


def delete_keys(namespace: str, doomed: Callable[[int], bool] = lambda number: True) -> None:
    """Delete all that Redis has of an epoch."""
    sweep(topology(long_timeouts=True), namespace, doomed)
    server, key = _claim(namespace)
    server.call("DEL", key)


def may_adopt(handle: IndexHandle, connection: Connection) -> bool:
    """Tell whether a copy may start an index of its own with nobody asking for it."""
    return (
        handle.alias == router.db_for_write(handle.schema.model)
        and identity.is_writable(connection)
        and not identity.is_replica(connection, of=None)
    )


def start_own_epoch(connection: Connection, label: str) -> None:
    """If the database is a copy, start a new epoch.

    The row still names a live generation, of which Redis now has nothing. So the index counts as
    lost, and whichever process sees that builds it again, even if this one dies.
    """
    with suppress(Copied):
        own_state(connection, label)
        return
    old = state.read_any(connection, label)
    if old and old.live and not old.is_own and state.start_epoch(connection, old):
        logger.warning(
            "%s gets keys of its own, since this database is a copy, a restore or a promoted "
            "replica. The keys %s:* are left to the original. If that is gone, "
            "`manage.py redis_index prune` can delete them.",
            label,
            namespace_of(old, old.live.prefix),
        )
