"""Occasional upkeep: the rolling audit, and trimming the journal."""

import logging
from contextlib import suppress
from random import SystemRandom

from ..db import journal, state
from ..db.connections import Connection
from ..engine.records import RECORDS
from ..exceptions import IndexUnavailable
from ..storage.encoding import END
from ..storage.keys import partition_of
from ..storage.server import Raw, exchange
from . import lease, live
from .catchup import CatchUp
from .generations import Generation, LiveGeneration, Probe, ids_of
from .handle import IndexHandle

logger = logging.getLogger("django_redis_indexer.sync")
TRIM, AUDIT, COMPARE = "trim", "audit", "compare"
TRIM_EVERY = 10_000  # Events, on average.
AUDIT_SECONDS, AUDIT_ROWS = 10, 100  # Compare AUDIT_ROWS rows after every AUDIT_SECONDS of reads.
# Audit fewer rows if they are long, since analysing them delays this process's reads.
AUDIT_BYTES = 100_000
# The project may have seeded the global generator, and forked workers share its state.
_random = SystemRandom()


def by_chance(chance: float) -> bool:
    """Used in place of a counter, which a short-lived process or a stopped Redis would lose."""
    return chance > 0 and _random.random() < chance


def count_events(handle: IndexHandle, events: int) -> None:
    """Schedule a trim about once in every TRIM_EVERY applied events."""
    if by_chance(events / TRIM_EVERY):
        handle.chores.add(TRIM)


def count_check(handle: IndexHandle, probe: Probe) -> bool:
    """Count a freshness check, made about once a second. Return True if an audit is due."""
    handle.checks += 1
    if handle.checks >= AUDIT_SECONDS and probe.now - probe.audited_at >= AUDIT_SECONDS * 1e6:
        handle.checks = 0
        handle.chores.add(AUDIT)
    return AUDIT in handle.chores


def run_if_due(handle: IndexHandle, connection: Connection, name: str) -> None:
    if name in handle.chores:
        handle.chores.discard(name)
        {TRIM: trim, COMPARE: _compare}[name](handle, connection)


def trim(handle: IndexHandle, connection: Connection) -> None:
    if not (current := state.read(connection, handle.schema.label)):
        return
    with suppress(IndexUnavailable):
        if lease.is_building(current):
            return
    journal.trim(connection, current)


def audit(handle: IndexHandle, connection: Connection, generation: LiveGeneration) -> int:
    """Sync the next few rows of the table and of Redis, to find drift that left no event.

    Return the number of rows that differed.
    """
    home, work = generation.partitions[0], CatchUp(handle, connection, generation)
    home.server.call("HSET", home.key, "audited_at", int(home.server.call("TIME")[0]) * 1000)
    if generation.overlap:
        return 0
    rows, size = (int(n or 0) for n in home.server.call("HMGET", home.key, "rows", "bytes"))
    count = max(1, min(AUDIT_ROWS, AUDIT_BYTES * (rows + 1) // (size + 1)))
    table_ids = next(work.loader.every_id(work.connection, count, _bookmark(generation)), [])
    ids, marks = list(table_ids), []
    share = -(-count // len(generation.partitions))
    ranks = [int(rank or 0) for rank in generation.each("HGET", "", "audited:redis")]
    starts = list(zip(generation.partitions, ranks, strict=True))
    calls = [
        (server, Raw(("ZRANGE", f"{key}:ids", rank, rank + share - 1)))
        for (server, key), rank in starts
    ]
    for ((server, key), rank), members in zip(starts, exchange(calls), strict=True):
        ids += ids_of(members)
        following = rank + share if len(members) == share else 0
        marks.append((server, ("HSET", key, "audited:redis", following)))
    work.writer.name = ""  # No position depends on these writes.
    work.sync(sorted(set(ids)))
    exchange(marks)
    _set_bookmark(generation, table_ids if len(table_ids) == count else [])
    # One drifted row suggests more. Without triggers drift is expected, and the audit repairs it.
    if work.changed and generation.watches and work.without_events(work.writer.changed):
        logger.warning(
            "%s had drifted from the database, so every row is compared.", generation.label
        )
        handle.chores.add(COMPARE)
    return work.changed


def _set_bookmark(generation: Generation, ids: list[str]) -> None:
    """Store the last audited row by partition and number, so that no deleted id stays in Redis."""
    home, bookmark = generation.partitions[0], ""
    for row_id in reversed(ids):
        place = partition_of(row_id, len(generation.partitions))
        server, key = generation.partitions[place]
        ((number, _),) = exchange([(server, RECORDS(key, row_id))])
        if number:
            bookmark = f"{place} {number.hex()}"
            break
    home.server.call("HSET", home.key, "audited:table", bookmark)


def _bookmark(generation: Generation) -> str | None:
    """Return the id after which the audit goes on, or None if it starts again."""
    home = generation.partitions[0]
    if not (bookmark := home.server.call("HGET", home.key, "audited:table")):
        return None
    place, number = bookmark.split()
    server, key = generation.partitions[int(place)]
    record = server.call("HGET", f"{key}:rows", bytes.fromhex(number))
    return str(record).partition(END)[0] if record else None


def _compare(handle: IndexHandle, connection: Connection) -> None:
    generation = live.find(handle, connection, long_timeouts=True)
    with lease.held(generation, "compare") as ours:
        if ours and generation.schema:
            work = CatchUp(handle, connection, generation)
            work.writer.name = ""
            work.compare_all()
