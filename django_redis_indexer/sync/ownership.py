"""Keep the keys in Redis for the database that built them, and give a copy keys of its own.

A restart, a failover and a physical copy look alike: a new run of a server, with the same state
row. The only difference is whether the earlier run is still active. If the earlier run falls
silent, the new run takes the keys. If it stays active, the new run is a copy. If it returns later,
it takes its keys back.
"""

import json
import logging
import time
from collections.abc import Callable

from django.db import router

from ..conf import config
from ..db import identity, journal, state
from ..db.connections import Connection
from ..db.state import State
from ..engine.reader import Lost, Partition
from ..storage.batching import batches
from ..storage.encoding import END
from ..storage.keys import claim_key, every_version, generation_of, namespace, versioned
from ..storage.server import Script, Server
from ..storage.topology import topology
from . import lease
from .catchup import COMPARE_ALL, MAX_REQUEST_ROWS
from .generations import LiveGeneration, idle_seconds, namespace_of, scan, sweep
from .handle import IndexHandle

logger = logging.getLogger("django_redis_indexer.sync")
SILENT_SECONDS = 3  # A database that is being read shows activity more often than this.
GRACE_SECONDS = 300  # No key is deleted until an earlier owner has been silent for this long.
_CLAIM = Script(__package__, "claim")


class Copied(Lost):
    """The state row names a live index, but it came with a copy of a database of the same name."""

    def __init__(self, label: str) -> None:
        super().__init__(f"{label} was built for another server's database of the same name.")


def may_adopt(handle: IndexHandle, connection: Connection) -> bool:
    """Tell whether this database may take over or start an index automatically."""
    return (
        handle.alias == router.db_for_write(handle.schema.model)
        and identity.is_writable(connection)
        and not identity.is_replica(connection)
    )


def claim(current: State, wait: bool) -> str:
    """Return "owned", "newly owned", "copy", or without ``wait`` perhaps "undecided"."""
    server, key = _located(claim_key(namespace_of(current, versioned(config().prefix))))
    run, recorded = current.here.run, (current.owner or current.here).run
    owner, standing = server.call("HMGET", key, "owner", run)
    metas = [] if (owner := owner or recorded) == run else _partitions(current)
    starts = namespaces(current)
    built = {
        n
        for _, meta in metas
        for at in starts
        if meta.startswith(f"{at}:")
        if (n := generation_of(meta, at))
    }
    live = current.live and current.live.number
    # This database is a copy from before one of the owner's rebuilds.
    if built and standing != "former" and (max(built) > current.counter or live not in built):
        return "copy"
    # Activity in any of the owner's indexes shows that the owner is alive. Layout 2 stores no run.
    metas = [
        (at, meta)
        for at, meta in metas
        if (at.call("HGET", meta, "run") or (owner * (current.epoch in meta))) == owner
    ]
    while True:
        idle = min([1e9, *(idle_seconds(*each) for each in metas)])
        times = (int(seconds * 1000) for seconds in (idle, SILENT_SECONDS, GRACE_SECONDS))
        verdict = str(server.call(*_CLAIM(key, run, recorded, *times)))
        if verdict != "undecided" or not wait:
            return verdict
        time.sleep(0.1)


def _partitions(current: State) -> list[tuple[Server, str]]:
    """Return the partitions of all indexes with this database name, in any epoch and layout."""
    servers, prefixes = topology(long_timeouts=True), every_version(config().prefix)
    starts = tuple(namespace(each, current.database, "", "").removesuffix(":") for each in prefixes)
    found = (
        (at, scan(at, "SCAN", batch=1000, match=f"{config().prefix}:*}}")) for at in servers.servers
    )
    keys = {(server, key) for server, own in found for some in own for key in some}
    return [
        (server, key) for server, key in keys if key.startswith(starts) and ":owner:" not in key
    ]


def _located(key: str) -> tuple[Server, str]:
    servers = topology(long_timeouts=True)
    servers.discover()
    return servers.locate(key, 0, sorted(servers.placement())), key


def take_over(connection: Connection, generation: LiveGeneration) -> None:
    """Make the keys this run's, and have the next catch-up compare the rows that may differ."""
    current, label = generation.state, generation.label
    idle = min(idle_seconds(*each) for each in generation.partitions)
    has_all = identity.restarted_cleanly_within(connection, idle)
    if claim(current, wait=True) == "copy":
        raise Copied(label)
    with lease.held(generation, "take-over") as ours:
        if not ours:
            return
        runs = set(generation.each("HGET", "", "run"))
        if runs == {generation.run}:
            return
        generation.each(
            "HSET", "", "run", "", "context", "", "foreign", int(generation.may_hold_rows_of_copy)
        )
        generation.each("SET", ":built", "")  # Fails the syncs that are under way.
        follows = runs == {(current.owner or current.here).run} and has_all
        found = [_written_ahead(each) if follows else None for each in generation.partitions]
        if None in found:
            generation.each("HSET", "", "catalog", COMPARE_ALL)
        ids = [row_id for own in found for row_id in own or ()]
        journal.add(connection, label, [journal.Event(journal.BY_ID, json.dumps(i)) for i in ids])
        state.update_metadata(
            connection, current, state.owner_metadata(current.here, current.metadata.get("owner"))
        )
        generation.each("HSET", "", "run", generation.run)


def _written_ahead(partition: Partition) -> list[str] | None:
    """Return the rows that were written since the last catch-up, which a new run may lack.

    Return None if there are too many, or if rows were deleted, since their ids are no longer known.
    """
    server, key = partition
    covered, deleted = server.call("HMGET", key, "covered", "deleted")
    written, then_deleted = (covered or "0 ?").split()
    log = "ZRANGEBYSCORE", f"{key}:changes", f"({written}", "+inf", "LIMIT", 0, MAX_REQUEST_ROWS
    writes = server.call_raw(*log)
    packed = b"".join(each.partition(b"/")[2] for each in writes)
    is_whole = not writes or writes[0].startswith(f"{written}:".encode())
    if then_deleted != (deleted or "0") or not is_whole or len(packed) >= 4 * MAX_REQUEST_ROWS:
        return None
    records = server.call("HMGET", f"{key}:rows", *batches(packed, 4)) if packed else []
    return sorted({record.partition(END)[0] for record in records})


def may_delete(current: State) -> bool:
    """Tell whether the epoch's keys are safe to delete: no other server may be using them."""
    if claim(current, wait=False) == "owned":
        return True
    logger.warning(
        "The old keys of %s are left, since another run of its database used them a moment ago. "
        "A later `rebuild`, or after a `drop` a `prune`, deletes them.",
        current.label,
    )
    return False


def delete_keys(
    namespace: str,
    should_delete: Callable[[int], bool] = lambda number: True,
    forget_owner: bool = True,
) -> None:
    """Delete some generations, or else all that Redis has of an epoch in one layout."""
    sweep(topology(long_timeouts=True), namespace, should_delete)
    if forget_owner:
        server, key = _located(claim_key(namespace))
        server.call("DEL", key)


def namespaces(current: State) -> set[str]:
    """Return every namespace that may hold this database's keys, even from a crashed build.

    A row with no owner may be from a dump of a database that has since gone on to a later layout
    under the same epoch, so only the keys of layout 1 count as its own.
    """
    prefix = config().prefix
    prefixes = every_version(prefix) if current.owner else {prefix}
    prefixes |= {each.prefix for each in (current.live, current.building) if each}
    return {namespace_of(current, each) for each in prefixes}


def start_own_epoch(connection: Connection, label: str) -> bool:
    """If the database is a copy, or its row names no owner and so may be one, start a new epoch.

    The row still names a live generation, but the new epoch has no keys. So the index counts as
    lost, and any process that notices rebuilds it, even if this process dies.
    """
    old = state.read_any(connection, label)
    if not (old and old.same_name):
        return False
    if not old.owner:
        for start in namespaces(old):  # First, since the new epoch loses track of these keys.
            delete_keys(start)
    elif old.is_own and claim(old, wait=True) != "copy":
        return False
    if state.start_epoch(connection, old) and old.owner and old.live:
        logger.warning(
            "%s gets keys of its own, since this database is a copy or a restored dump. The keys "
            "%s:* are left to the original. If that is gone, `manage.py redis_index prune` can "
            "delete them.",
            label,
            namespace_of(old, old.live.prefix),
        )
    return True
