"""Bring an index up to date, whatever has happened to it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import connections

from ..db import journal, tables, triggers, truncation
from ..db.connections import Connection, execute, is_in_memory, private, run_hooks
from ..db.state import read
from ..exceptions import IndexUnavailable
from ..storage.server import RedisFailure
from ..storage.topology import topology
from . import lease, ownership
from .copies import SHADOWED_STAMP, Copy, Lost
from .drain import Drain
from .mirror import Mirror, NotBuilt
from .rebuild import rebuild

logger = logging.getLogger("django_redis_indexer.sync")
RETRY_SECONDS = 1
REST_FACTOR = 20  # A build that filled Redis is tried again after this many times its length.


def bring_up_to_date(drain: Drain, may_write: bool = True, sample: bool = True) -> Copy:
    """Check the live generation, apply the journal, and stamp it as fresh."""
    connection, label = drain.connection, drain.label
    copy = drain.live_copy(may_write)
    missing = triggers.missing(connection, label, copy.generation.sources)
    # A rebuild removes the triggers that only the generation it replaced had use for.
    if missing and copy.is_live_in(read(connection, label)):
        raise NotBuilt(
            f"A trigger of {label} is missing or disabled: "
            "run `manage.py migrate` or `manage.py redis_index rebuild`."
        )
    truncation.notice(connection, label, copy.generation.sources)
    copy = drain.run(copy, may_write)
    if sample and connection.vendor == "mysql" and _a_sample_has_drifted(drain, copy):
        journal.add(connection, label, "", [journal.EVERY_ROW])
        copy = drain.run(copy, may_write)
    # The stamp is a time from before the journal was read. A full Redis refuses it, and then
    # every read comes here.
    with suppress(RedisFailure):
        stamp = SHADOWED_STAMP if copy.shadowed else "stamp"
        copy.mark(stamp, [probe.now for probe in drain.probes])
    return copy


def _a_sample_has_drifted(drain: Drain, copy: Copy) -> bool:
    """On MySQL, TRUNCATE shows to any role as rows that changed with no journal entry."""
    ids = copy.some_ids(4)
    held = copy.records(ids) if ids else {}
    if not ids or held == drain.mirror.records(drain.connection, ids, execute):
        return False
    # A write since then has either left an entry, or been synced and changed the record.
    state, entries = journal.read(drain.connection, drain.label, 1, 0, copy.generation.number)
    return copy.is_live_in(state) and not entries and held == copy.records(ids)


def mend(mirror: Mirror) -> None:
    """Catch up, or build again if Redis has lost data."""
    build = topology().in_memory  # Only memory:// is built without a `rebuild`.
    with private(mirror.alias, lock_seconds=10) as connection:
        drain = Drain(mirror, connection, patient=True)
        try:
            require_tables(connection)
            with lease.held(_adopted_copy(drain), "catch-up") as ours:
                if ours:
                    bring_up_to_date(drain, may_write=not drain.serial)
            return
        except (Lost, NotBuilt) as failure:
            if isinstance(failure, NotBuilt) and not build:
                raise
            if drain.state and lease.is_building(drain.state):
                return
            logger.log(logging.INFO if build else logging.WARNING, "Rebuilding: %s", failure)
    rebuild(mirror, replacing=drain.state, wait=False)


def _adopted_copy(drain: Drain) -> Copy:
    """Like live_copy(), but a copied database first takes an epoch of its own."""
    try:
        return drain.live_copy()
    except ownership.Copied:
        ownership.adopt(drain.connection, drain.label)
    return drain.live_copy()


def sync(mirror: Mirror) -> int:
    """Like mend(), but wait until it is done. Return the number of rows that were synced."""
    connection = connections[mirror.alias]
    run_hooks(connection)
    require_tables(connection)
    drain = Drain(mirror, connection, patient=True)
    try:
        try:
            bring_up_to_date(drain)
        except ownership.Copied:
            ownership.adopt(connection, drain.label)
            bring_up_to_date(drain)
    except Lost as failure:
        logger.warning("Rebuilding: %s", failure)
        return rebuild(mirror, replacing=drain.state, wait=True)
    return drain.synced


def require_tables(connection: Connection) -> None:
    if not tables.exist(connection):
        raise NotBuilt("No index is built in this database: run `manage.py redis_index rebuild`.")


def start(mirror: Mirror) -> None:
    """Mend in a thread, unless this process is already doing so."""
    busy = time.monotonic() < mirror.next_mend or (mirror.mender and mirror.mender.is_alive())
    if busy or is_in_memory(connections[mirror.alias]):
        return
    mirror.next_mend = time.monotonic() + RETRY_SECONDS
    mirror.mender = threading.Thread(
        target=_mend_and_log, args=[mirror], name="redis-indexer-mend", daemon=True
    )
    mirror.mender.start()


def _mend_and_log(mirror: Mirror) -> None:
    try:
        with resting_if_full(mirror):
            mend(mirror)
    except Exception as error:
        unexpected = not isinstance(error, IndexUnavailable)
        logger.warning("Could not mend %s: %s", mirror.schema.label, error, exc_info=unexpected)


@contextmanager
def resting_if_full(mirror: Mirror) -> Iterator[None]:
    """An index that does not fit in Redis must not keep the database busy with rebuilds."""
    started = time.monotonic()
    try:
        yield
    except RedisFailure as failure:
        if failure.full:
            mirror.next_mend = started + max(
                REST_FACTOR * (time.monotonic() - started), RETRY_SECONDS
            )
        raise
