"""What is done now and then, beside catching up: the rolling audit, trimming, and repairs."""

import logging
from contextlib import suppress
from random import SystemRandom

from ..db import identity, journal, state, triggers
from ..db.connections import Connection
from ..exceptions import IndexUnavailable
from ..storage.keys import LAYOUT_VERSION
from ..storage.scripts import Raw
from ..storage.server import exchange
from . import lease, live
from .catchup import CatchUp
from .copies import ids_of
from .mirror import Mirror

logger = logging.getLogger("django_redis_indexer.sync")
TRIM, COMPARE, REPAIR = "trim", "compare", "repair"
TRIM_EVERY = 10_000  # Entries, on average.
AUDIT_EVERY, AUDIT_ROWS = 10, 100  # One catch-up in so many compares so many rows.
_random = SystemRandom()  # The project may have seeded the usual one, and workers share its state.


def by_chance(chance: float) -> bool:
    """Chance needs no counter, which a short-lived process or a stopped Redis could not keep."""
    return chance > 0 and _random.random() < chance


def note(mirror: Mirror, entries: int) -> None:
    """Some entries have been applied."""
    if by_chance(entries / TRIM_EVERY):
        mirror.chores.add(TRIM)


def do(mirror: Mirror, connection: Connection, only: str = "") -> None:
    for name, chore in ((TRIM, trim), (REPAIR, _repair), (COMPARE, _compare)):
        if name in mirror.chores and only in ("", name):
            mirror.chores.discard(name)
            chore(mirror, connection)


def trim(mirror: Mirror, connection: Connection) -> None:
    if not (current := state.read(connection, mirror.schema.label)):
        return
    # The release that built another layout deletes what it has applied, and needs the rest.
    if any(each and each.layout != LAYOUT_VERSION for each in (current.live, current.building)):
        return
    with suppress(IndexUnavailable):
        if lease.is_building(current):
            return
    journal.trim(connection, current)


def audit(mirror: Mirror, work: CatchUp, every_round: bool) -> None:
    """Sync the next few rows of the table and of Redis, for drift that nothing has announced."""
    if work.rounds % AUDIT_EVERY and not every_round:
        return
    copy = work.copy
    copy.check_servers()
    home, key = copy.partitions[0]
    after = home.call("HGET", key, "audited:table") or None
    ids = next(work.loader.every_id(work.connection, AUDIT_ROWS, after), [])
    marks = [(home, ("HSET", key, "audited:table", ids[-1] if len(ids) == AUDIT_ROWS else ""))]
    share = -(-AUDIT_ROWS // len(copy.partitions))
    starts = zip(copy.partitions, copy.each("HGET", "", "audited:redis"), strict=True)
    calls = [
        (
            server,
            Raw(("ZRANGEBYLEX", f"{key}:ids", f"({at}\2" if at else "-", "+", "LIMIT", 0, share)),
        )
        for (server, key), at in starts
    ]
    for (server, key), members in zip(copy.partitions, exchange(calls), strict=True):
        ids += (held := ids_of(members))
        marks.append(
            (server, ("HSET", key, "audited:redis", held[-1] if len(held) == share else ""))
        )
    work.writer.name = ""  # No position depends on these writes.
    before = work.changed
    work.sync(sorted(set(ids)))
    exchange(marks)
    # Drift is seldom alone. Without triggers it is to be expected, and the audit is the cure.
    if work.changed > before and copy.watches and work.unexplained(work.writer.changed):
        logger.warning("%s had drifted from the database, so every row is compared.", copy.label)
        mirror.chores.add(COMPARE)


def _repair(mirror: Mirror, connection: Connection) -> None:
    copy = live.find(mirror, connection, may_write=False, patient=True)
    if identity.is_writable(connection):
        triggers.repair(connection, copy.label, copy.watches)


def _compare(mirror: Mirror, connection: Connection) -> None:
    copy = live.find(mirror, connection, may_write=False, patient=True)
    with lease.held(copy, "compare") as ours:
        if ours and copy.schema:
            work = CatchUp(mirror, connection, copy)
            work.writer.name = ""
            work.compare_all()
