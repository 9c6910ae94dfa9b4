"""What is done now and then, beside catching up: the rolling audit, and trimming."""

import logging
from contextlib import suppress
from random import SystemRandom

from ..db import journal, state
from ..db.connections import Connection
from ..exceptions import IndexUnavailable
from ..storage.keys import LAYOUT_VERSION
from ..storage.server import Raw, exchange
from . import lease, live
from .catchup import CatchUp
from .generations import ids_of
from .handle import IndexHandle

logger = logging.getLogger("django_redis_indexer.sync")
TRIM, COMPARE = "trim", "compare"
TRIM_EVERY = 10_000  # Events, on average.
AUDIT_EVERY, AUDIT_ROWS = 10, 100  # One catch-up in so many compares so many rows.
_random = SystemRandom()  # The project may have seeded the usual one, and workers share its state.


def by_chance(chance: float) -> bool:
    """Chance needs no counter, which a short-lived process or a stopped Redis could not keep."""
    return chance > 0 and _random.random() < chance


def note(handle: IndexHandle, events: int) -> None:
    """Some events have been applied."""
    if by_chance(events / TRIM_EVERY):
        handle.chores.add(TRIM)


def do(handle: IndexHandle, connection: Connection, only: str = "") -> None:
    for name, chore in ((TRIM, trim), (COMPARE, _compare)):
        if name in handle.chores and only in ("", name):
            handle.chores.discard(name)
            chore(handle, connection)


def trim(handle: IndexHandle, connection: Connection) -> None:
    if not (current := state.read(connection, handle.schema.label)):
        return
    # The release that built another layout deletes what it has applied, and needs the rest.
    if any(each and each.layout != LAYOUT_VERSION for each in (current.live, current.building)):
        return
    with suppress(IndexUnavailable):
        if lease.is_building(current):
            return
    journal.trim(connection, current)


def audit(handle: IndexHandle, work: CatchUp, every_round: bool) -> None:
    """Sync the next few rows of the table and of Redis, for drift that nothing has announced."""
    if work.rounds % AUDIT_EVERY and not every_round:
        return
    generation = work.generation
    generation.check_servers()
    home, key = generation.partitions[0]
    after = home.call("HGET", key, "audited:table") or None
    ids = next(work.loader.every_id(work.connection, AUDIT_ROWS, after), [])
    marks = [(home, ("HSET", key, "audited:table", ids[-1] if len(ids) == AUDIT_ROWS else ""))]
    share = -(-AUDIT_ROWS // len(generation.partitions))
    starts = zip(generation.partitions, generation.each("HGET", "", "audited:redis"), strict=True)
    calls = [
        (
            server,
            Raw(("ZRANGEBYLEX", f"{key}:ids", f"({at}\2" if at else "-", "+", "LIMIT", 0, share)),
        )
        for (server, key), at in starts
    ]
    for (server, key), members in zip(generation.partitions, exchange(calls), strict=True):
        ids += (held := ids_of(members))
        marks.append(
            (server, ("HSET", key, "audited:redis", held[-1] if len(held) == share else ""))
        )
    work.writer.name = ""  # No position depends on these writes.
    before = work.changed
    work.sync(sorted(set(ids)))
    exchange(marks)
    # Drift is seldom alone. Without triggers it is to be expected, and the audit is the cure.
    if work.changed > before and generation.watches and work.unexplained(work.writer.changed):
        logger.warning(
            "%s had drifted from the database, so every row is compared.", generation.label
        )
        handle.chores.add(COMPARE)


def _compare(handle: IndexHandle, connection: Connection) -> None:
    generation = live.find(handle, connection, may_write=False, long_timeouts=True)
    with lease.held(generation, "compare") as ours:
        if ours and generation.schema:
            work = CatchUp(handle, connection, generation)
            work.writer.name = ""
            work.compare_all()
