"""Keep the keys in Redis for the database that built them, and give a copy keys of its own."""

import logging
from collections.abc import Callable
from contextlib import suppress

from django.db import router

from ..conf import config
from ..db import identity, state
from ..db.connections import Connection
from ..db.state import State
from ..engine.reader import Lost
from ..storage.keys import claim_key, every_version
from ..storage.topology import topology
from .generations import namespace_of, sweep
from .handle import IndexHandle

logger = logging.getLogger("django_redis_indexer.sync")


class Copied(Lost):
    """The state row names a live index, but it came with a copy of a database of the same name."""


def own_state(connection: Connection, label: str, may_write: bool = True) -> State | None:
    """Return the state if it is this database's, and keep its record of the owner current."""
    found = state.read_any(connection, label)
    if not found or not found.same_name:
        return None
    if not (owner := found.owner):  # Layout 1 recorded none: see start_own_epoch().
        return found
    ours = owner.matches(found.here)
    if ours:
        owner = owner.seen_as(found.here)
    if may_write and owner != found.owner and identity.is_writable(connection):
        found = state.note(connection, found, {"owner": owner._asdict()}) or found
    if not ours and found.live:
        raise Copied(f"{label} was built for another server's database of the same name.")
    return found if ours else None


def delete_keys(namespace: str, doomed: Callable[[int], bool] = lambda number: True) -> None:
    """Delete all that Redis has of an epoch in one layout."""
    servers, key = topology(long_timeouts=True), claim_key(namespace)
    sweep(servers, namespace, doomed)
    servers.locate(key, 0, sorted(servers.placement())).call("DEL", key)


def namespaces(current: State) -> set[str]:
    """Return those that this database may have keys in. A builder that died leaves no record.

    A row with no owner may be from a dump of a database that has since gone on to a later layout
    under the same epoch, so only the keys of layout 1 count as its own.
    """
    prefix = config().prefix
    prefixes = every_version(prefix) if current.owner else {prefix}
    prefixes |= {each.prefix for each in (current.live, current.building) if each}
    return {namespace_of(current, each) for each in prefixes}


def may_adopt(handle: IndexHandle, connection: Connection) -> bool:
    """Tell whether a copy may start an index of its own with nobody asking for it."""
    return (
        handle.alias == router.db_for_write(handle.schema.model)
        and identity.is_writable(connection)
        and not identity.is_replica(connection, of=None)
    )


def start_own_epoch(connection: Connection, label: str) -> None:
    """If the database is a copy, or its row names no owner and so may be one, start a new epoch.

    The row still names a live generation, of which Redis now has nothing. So the index counts as
    lost, and whichever process sees that builds it again, even if this one dies.
    """
    with suppress(Copied):
        if (current := own_state(connection, label)) and not current.owner:
            for namespace in namespaces(current):  # First, since nothing would name them later.
                delete_keys(namespace)
            state.start_epoch(connection, current)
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
