"""Find out whether an index is fresh, in the same round trip as a read.

Once a second, a process probes each index that it reads. An index is fresh if it was caught up
within that second, or if nothing was committed past its position. One poll of the database checks
all indexes, and runs while Redis answers.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf

from django.db import Error, connections

from ..db.connections import borrowed, in_test_case, left_as_found, unshared_with_forks
from ..db.poll import Poll, poll
from ..engine.reader import Lost, Stale
from ..exceptions import IndexUnavailable
from ..schema.registry import schemas
from ..storage.server import Call
from ..storage.steps import Steps
from . import chores, health, live, sessions
from .generations import LiveGeneration, Probe
from .handle import IndexHandle, handle_of, handles

FRESH_SECONDS = 1


def prepare(handle: IndexHandle) -> None:
    """Before a process's first read of a database, find the live generations of all its indexes."""
    connection = connections[handle.alias]
    unknown = [each for s in schemas() if not (each := handle_of(s, handle.alias)).lookup_attempted]
    for each in (handle, *unknown):
        each.lookup_attempted = True
    if connection.vendor == "postgresql" and not in_test_case(connection):
        # A first read may come while a server loads the application, and then forks its workers.
        with suppress(IndexUnavailable, Error), left_as_found(connection):
            with borrowed(connection):
                live.find_all(unknown, connection)
            if handle.current and (found := _poll(handle)):
                # Above READ COMMITTED, these lookups saw the same old snapshot as the poll.
                for generation in filter(None, (each.current for each in unknown)):
                    generation.confirmed_at = min(generation.confirmed_at, found.time)


def check(handle: IndexHandle, generation: LiveGeneration) -> Steps[None]:
    """Raise Stale unless the index is fresh. These Redis calls must precede the read's."""
    started, found = time.monotonic(), handle.poll
    calls: list[Call] = generation.probe_calls("", generation.size_checks)
    is_recent = found and found.time >= max(started - FRESH_SECONDS, generation.confirmed_at)
    if generation.catalog_tokens and not is_recent:
        *replies, found = yield [*calls, (None, partial(_poll, handle))]
    else:
        replies = yield calls
    try:
        probes = generation.probes_in(replies)
    except Lost:
        raise Stale from None
    audits = chores.count_check(handle, probes[0])
    # A process's first read must see every earlier commit, so it trusts no earlier check.
    as_of = (
        started - max(_age(generation, probe) for probe in probes) if handle.has_been_read else -inf
    )
    if found and generation.catalog_tokens and found.time >= generation.confirmed_at:
        if not _confirms(found, generation):
            handle.known = None
            raise Stale
        generation.confirmed_at = found.time
        as_of = max(as_of, found.time) if _is_quiet(found, generation, probes) else as_of
    if generation.visible.has_policies:  # Another process's check may have used another role.
        as_of = min(as_of, generation.confirmed_at)
        handle.known = None if generation.confirmed_at < started - FRESH_SECONDS else handle.known
    if as_of < started - FRESH_SECONDS:
        raise Stale
    handle.fresh_until, handle.has_been_read = as_of + FRESH_SECONDS, True
    if audits:
        yield partial(health.start_recovery, handle)


def _age(generation: LiveGeneration, probe: Probe) -> float:
    """Return the seconds since a partition was verified, or inf if that was in another context."""
    usable = probe.context == generation.context and probe.verified_at <= probe.now
    return (probe.now - probe.verified_at) / 1e6 if usable else inf


def _poll(handle: IndexHandle) -> Poll | None:
    """Ask about every index that this process reads in the same database."""
    place, connection = (handle.alias, handle.visible_key), connections[handle.alias]
    current = {each: each.current for each in handles() if (each.alias, each.visible_key) == place}
    wanted = {
        each: g
        for each, g in current.items()
        if g and (each.has_been_read or each is handle or not handle.poll)
    }
    try:
        with unshared_with_forks(connection):
            found = poll(connection, [table for each in wanted.values() for table in each.tables])
    except Error:  # The catch-up that follows tries again, and reports the error.
        sessions.close_if_dropped(connection)
        return None
    for each in wanted:
        each.poll = found if not each.poll or each.poll.time < found.time else each.poll
    return found if handle in wanted else None


def _confirms(found: Poll, generation: LiveGeneration) -> bool:
    """Tell whether the state and the catalog are as they were when the generation was found."""
    state_token, _ = found.indexes.get(generation.label, (None, None))
    same_tables = generation.catalog_tokens.items() <= found.tables.items()
    return same_tables and state_token == generation.state.token


def _is_quiet(found: Poll, generation: LiveGeneration, probes: Sequence[Probe]) -> bool:
    """Tell whether nothing has changed in the database since the partitions were caught up."""
    return not generation.catalog.needs_repair and all(
        probe.context == generation.context
        and found.finds_nothing_past(generation.label, probe.position or "")
        and not generation.catalog.differs_from(probe.catalog)
        for probe in probes
    )
