"""What a reader, a writer and the background thread do about an index that is not fresh.

State     When                              A reader                      A writer
fresh     see freshness.py                  reads                         syncs its rows
due       verified under 1.8 s ago          one catches up if that is     syncs its rows
                                            quick, and the others read
stale     verified earlier, or              one catches up, and the       syncs its rows
          invalidated since                 others wait for that
Behind    catching up would take long       SQL answers, or checks        invalidates the index
                                            Redis's candidates
Lost      Redis lacks keys                  SQL answers                   invalidates the index
Outdated  another release's is live         SQL answers                   invalidates the index
NotBuilt  no generation is live             SQL answers                   does nothing
failure   Redis or the database fails       SQL answers                   invalidates the index

An index is verified as of the time at which a catch-up began, since Redis then has all that was
committed before it. Behind and Lost also start recover() in a thread, which leads back to fresh.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from math import inf

from django.db import DatabaseError, Error, InterfaceError, OperationalError, connections

from ..db import journal, state
from ..db.connections import (
    Connection,
    borrowed,
    in_transaction,
    is_in_memory,
    left_as_found,
    private,
    unshared_with_forks,
)
from ..db.functions import NotComputed
from ..db.visibility import NotVisible
from ..engine.reader import Lost
from ..exceptions import IndexUnavailable
from ..signals import rows_synced
from ..storage.server import RedisFailure
from ..storage.topology import topology
from . import chores, live, ownership, sessions
from .catchup import BATCH, MAX_REQUEST_ROWS, Behind, Budget, CatchUp, Changed, Unapplied
from .generations import Generation, LiveGeneration
from .handle import IndexHandle
from .live import NotBuilt, Outdated
from .rebuild import rebuild
from .turns import Turn
from .writer import OtherRun

logger = logging.getLogger("django_redis_indexer.sync")
BRIEF_SECONDS = 0.1  # How long a request waits for another process's catch-up.
WITHOUT_FALLBACK_SECONDS = 5  # The wait if there is neither a fallback nor a backlog.
LONG_WAIT_SECONDS = 120  # The wait for a read that may lead to a write.
QUICK = Budget(100, 100)  # For a writer whose own rows are synced.
OWN_ROWS = 250  # Up to this many rows, a writer syncs only its own. With more, it catches up.
OTHERS_EVENTS = 50  # The most events of others that a writer applies along with its own.
MAX_AHEAD = 250  # After writers sync this many rows, a thread advances the position.
# The thread continues while each round applies more than BUSY_EVENTS.
BUSY_EVENTS, ROUND_SECONDS = 25, 0.25
RETRY_SECONDS = 1
BACKOFF_FACTOR = 20  # After a build fills Redis, wait this many times the build's duration.


# Readers.


def for_reading(
    handle: IndexHandle, may_have_uncommitted_writes: bool, holds_old_snapshot: bool, strict: bool
) -> LiveGeneration:
    """Return the live generation, once it is fresh enough to read, or raise IndexUnavailable.

    A reader ``holds_old_snapshot`` if it has an open SQLite cursor. A ``strict`` read may lead to a
    write, so it needs every commit up to now, and it alone waits for a backlog.
    """
    shared, catch_up_requests = connections[handle.alias], handle.catch_up_requests
    is_in_transaction = in_transaction(shared)
    uses_own_connection = (
        shared.vendor == "sqlite"
        and (holds_old_snapshot or is_in_transaction)
        and not may_have_uncommitted_writes
    )
    most = inf if strict or handle.cannot_connect else MAX_REQUEST_ROWS
    patience = BRIEF_SECONDS if handle.settings.fallback else WITHOUT_FALLBACK_SECONDS
    # Only PostgreSQL's journal tells what a transaction has changed, and only with triggers.
    may_apply = (
        uses_own_connection
        or not is_in_transaction
        or (handle.triggers and shared.vendor == "postgresql")
    )
    turn = Turn(
        handle,
        partial(private, handle.alias, 0.2) if uses_own_connection else partial(borrowed, shared),
        Budget(most, most, may_compute=most == inf),
        wait=LONG_WAIT_SECONDS if strict else patience,
        strict=strict or may_have_uncommitted_writes or handle.current is None,
        may_apply=may_apply and not may_have_uncommitted_writes,
        waits_for_backlog=strict,
    )
    with unshared_with_forks(shared) if handle.has_been_read else left_as_found(shared):
        try:
            with _reporting(turn):
                generation = _take(turn, shared)
        except IndexUnavailable as failure:
            if type(failure) is Behind:
                # Do not require a catch-up here, so that reads resume as soon as any process
                # catches up.
                failure.generation = turn.generation
                start_recovery(handle)
            else:
                _on_failure(handle, failure, chance=0.01)
            raise
    if catch_up_requests == handle.catch_up_requests:
        handle.current, handle.has_been_read = generation, True
    chores.count_events(handle, turn.events)
    if turn.needs_thread or handle.chores:
        start_recovery(handle)
    return generation


def _take(turn: Turn, shared: Connection) -> LiveGeneration:
    try:
        return turn.take()
    except (OperationalError, InterfaceError):
        if not sessions.close_if_dropped(shared):
            raise
        return turn.take()
    except (NotBuilt, Lost, Behind) as failure:
        # memory:// builds on first use, and a thread cannot share an in-memory database.
        in_memory = topology().in_memory
        recovers_inline = in_memory or (is_in_memory(shared) and not isinstance(failure, NotBuilt))
        if not recovers_inline or in_transaction(shared):
            if isinstance(failure.__cause__, NotComputed):
                return _wait_for_functions(turn)
            raise
    recover(turn.handle, keep_going=False)
    return turn.take()


def _wait_for_functions(turn: Turn) -> LiveGeneration:
    """Wait while a thread runs ``compute=``, so that a slow function cannot block the reader."""
    deadline, pause = time.monotonic() + turn.wait, 0.005
    while True:
        start_recovery(turn.handle)
        time.sleep(max(0, min(pause := 2 * pause, 0.1, deadline - time.monotonic())))
        turn.wait = max(0, deadline - time.monotonic())
        try:
            return turn.take()
        except Behind as failure:
            if not (turn.wait and isinstance(failure.__cause__, NotComputed)):
                raise


@contextmanager
def _reporting(turn: Turn) -> Iterator[None]:
    started, earlier = time.perf_counter(), turn.changed
    try:
        yield
    except (DatabaseError, InterfaceError) as error:
        raise IndexUnavailable(f"The journal could not be applied: {error}") from error
    finally:
        _report(turn.handle, turn.changed - earlier, started)


def _report(handle: IndexHandle, rows: int, started: float) -> None:
    if rows and rows_synced.receivers:
        duration = time.perf_counter() - started
        rows_synced.send_robust(
            handle.schema.model, using=handle.alias, rows=rows, duration=duration
        )


def _on_failure(handle: IndexHandle, failure: Exception, chance: float) -> None:
    """``chance`` is the probability of a trim, since the journal grows during any failure."""
    if not isinstance(failure, Unapplied):
        handle.require_catch_up()
    if isinstance(failure, Lost | Behind) or (
        isinstance(failure, NotBuilt) and topology().in_memory
    ):
        start_recovery(handle)
    elif chores.by_chance(chance):
        handle.chores.add(chores.TRIM)
        start_recovery(handle)


# Writers.


def after_commit(
    handle: IndexHandle,
    connection: Connection,
    ids: Sequence[str],
    unnamed: int,
    wide: bool,
    redefined: bool,
) -> None:
    """Make every reader see a write to the rows ``ids``, and to ``unnamed`` others.

    A ``wide`` write is to a related table, and so may affect any number of rows.
    """
    own = 2 * unnamed + len(ids)
    started, changed, turn = time.perf_counter(), 0, None
    try:
        if redefined:
            _find_anew(handle, connection)
        # Only PostgreSQL reports a restart. Elsewhere only the position reveals a restore, so the
        # position must keep up with the rows.
        may_lag = connection.vendor == "postgresql"
        is_few = (events := unnamed + len(ids)) <= OWN_ROWS and (may_lag or not unnamed)
        synced = _sync_own(handle, connection, ids, unnamed) if is_few and not redefined else None
        changed = synced.changed if synced else 0
        needs_thread = bool(synced and synced.writer.ahead >= MAX_AHEAD)
        if not synced or not (may_lag or time.monotonic() < handle.writers_turn_at):
            budget = Budget(own + MAX_REQUEST_ROWS, inf if wide else own + MAX_REQUEST_ROWS)
            wait = 0 if synced else BRIEF_SECONDS * (1 + own / BATCH)
            turn = Turn(handle, lambda: nullcontext(connection), QUICK if synced else budget, wait)
            handle.writers_turn_at, needs_thread = time.monotonic() + 1, True
            with suppress(Behind) if synced else nullcontext():
                turn.take()
                events, needs_thread = turn.events, turn.needs_thread
        chores.count_events(handle, events)
        chores.run_if_due(handle, connection, chores.TRIM)
        if needs_thread:
            start_recovery(handle)
    except Exception as error:
        if type(error) is Behind and 0 < unnamed <= OWN_ROWS and turn and turn.generation:
            with suppress(IndexUnavailable, Error):
                _sync_newest(CatchUp(handle, connection, turn.generation, QUICK), ids)
        _after_failed_sync(handle, connection, error, own)
    finally:
        _report(handle, changed + (turn.changed if turn else 0), started)


def _find_anew(handle: IndexHandle, connection: Connection) -> None:
    """Have every process read the catalog before it answers again."""
    if handle.known:  # Other processes use this generation, which may not be the one found next.
        handle.known.require_catalog_check()
    handle.forget()
    handle.known = generation = live.find(handle, connection)
    generation.require_catalog_check()


def _sync_own(
    handle: IndexHandle, connection: Connection, ids: Sequence[str], unnamed: int
) -> CatchUp | None:
    """Sync the writer's own rows, and move no position. Return None if a catch-up is needed."""
    known, label = handle.known, handle.schema.label
    generation = handle.known = known or live.find(handle, connection)
    position, most = generation.position, 2 * unnamed + OTHERS_EVENTS
    if not generation.schema or (unnamed and not position):
        return None
    work = CatchUp(handle, connection, generation, Budget(most, most))
    work.writer.name = ""
    try:
        if not (unnamed and position):
            work.sync(ids)
        elif not work.sync_events_past(position, ids):
            return None
    except (Changed, OtherRun, Lost, NotVisible, RedisFailure) as failure:
        if isinstance(failure, RedisFailure) and not (known and known.may_have_moved(failure)):
            raise
        handle.known = None
        return None
    # A rebuild invalidates the generation that it is about to replace.
    if work.writer.is_invalidated and not generation.is_live_in(state.read(connection, label)):
        handle.known = None
        return None
    # The database may store a key differently from the instance, for example rounded.
    exact = all(column.codec.kind in ("integer", "uuid") for column in handle.schema.key.columns)
    return work if unnamed or exact or work.writer.found == len(ids) else None


def _sync_newest(work: CatchUp, ids: Sequence[str]) -> None:
    """Sync the newest events. Despite a backlog, they include those of a small, recent write."""
    events = journal.newest(work.connection, work.generation.label, 2 * OWN_ROWS)
    named = [event for event in events if event.key != journal.EVERY_ROW]
    work.writer.name = ""
    if work.may_apply:
        work.sync(sorted({*ids, *(work.affected(named, OWN_ROWS) or ())}))


def _after_failed_sync(
    handle: IndexHandle, connection: Connection, error: Exception, rows: int
) -> None:
    """Never raises: the write has been committed, and the journal keeps it."""
    # memory:// starts empty in every process, and is built by the first read.
    unbuilt = topology().in_memory and isinstance(error, Lost | NotBuilt)
    if unbuilt or type(error) is NotBuilt:
        handle.require_catch_up()
        return
    with suppress(IndexUnavailable, Error):
        _invalidate(handle, connection)
    with suppress(IndexUnavailable, Error):
        if chores.by_chance(rows / chores.TRIM_EVERY):
            chores.trim(handle, connection)
    _on_failure(handle, error, chance=0)
    if not isinstance(error, Outdated | NotVisible | Behind):
        unexpected = not isinstance(error, IndexUnavailable | Error)
        logger.warning("%s is not synced yet: %s", handle.schema.label, error, exc_info=unexpected)


def _invalidate(handle: IndexHandle, connection: Connection) -> None:
    try:
        current = state.read(connection, handle.schema.label)
    except Error:
        current = handle.known.state if handle.known else None
    if current and current.live:
        Generation(current, current.live).invalidate()


# Recovery.


def start_recovery(handle: IndexHandle) -> None:
    """Run recover() in a thread, unless this process is already doing so."""
    busy = time.monotonic() < handle.retry_at or (handle.thread and handle.thread.is_alive())
    if not (busy or is_in_memory(connections[handle.alias])):
        handle.thread = threading.Thread(
            target=_recover_and_log, args=[handle], name="redis-indexer-recovery", daemon=True
        )
        handle.thread.start()


def _recover_and_log(handle: IndexHandle) -> None:
    try:
        with backing_off(handle):
            recover(handle)
    except Exception as error:
        unexpected = not isinstance(error, IndexUnavailable | Error)
        handle.forget()  # Readers may be relying on a generation that the thread found to be wrong.
        logger.warning("Could not recover %s: %s", handle.schema.label, error, exc_info=unexpected)
    finally:
        connections.close_all()  # Looking up a content type opens this thread's own.


@contextmanager
def backing_off(handle: IndexHandle) -> Iterator[None]:
    """Delay the next attempt after a failure, so that a full Redis causes no rebuild loop."""
    started = time.monotonic()
    try:
        yield
    except Exception as error:
        factor = BACKOFF_FACTOR if isinstance(error, RedisFailure) and error.full else 0
        rest = max(factor * (time.monotonic() - started), RETRY_SECONDS)
        handle.retry_at = started + rest
        raise


def recover(handle: IndexHandle, keep_going: bool = True) -> None:
    """Catch up, or rebuild a lost index. With ``keep_going``, repeat while writes are heavy."""
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(private(handle.alias, lock_seconds=10))
        except Error:
            handle.cannot_connect = True
            raise
        handle.cannot_connect = False
        turn = Turn.in_background(handle, connection, BRIEF_SECONDS)
        while _catch_up_or_build(turn, connection) > BUSY_EVENTS and keep_going:
            time.sleep(ROUND_SECONDS)


def recover_and_wait(handle: IndexHandle) -> int:
    """Like recover(), but wait for other processes. Return the number of changed rows."""
    with borrowed(connections[handle.alias]) as connection:
        turn = Turn.in_background(handle, connection, wait=inf)
        handle.chores.add(chores.AUDIT)
        _catch_up_or_build(turn, connection)
    return turn.changed


def _catch_up_or_build(turn: Turn, connection: Connection) -> int:
    """Return the number of events that were applied."""
    handle, waits = turn.handle, turn.wait == inf
    chores.run_if_due(handle, connection, chores.TRIM)  # First, since it needs no Redis.
    audits = chores.AUDIT in handle.chores
    handle.chores.discard(chores.AUDIT)
    try:
        with _reporting(turn):
            try:
                generation = turn.take()
            except ownership.Copied:
                ownership.start_own_epoch(connection, handle.schema.label)
                generation = turn.take()
            if audits and generation.schema and not in_transaction(connection):
                turn.changed += chores.audit(handle, connection, generation)
    except Unapplied:
        if waits:
            raise
    except Behind:  # Another process has the lease.
        handle.retry_at = time.monotonic() + ROUND_SECONDS
    except (Lost, NotBuilt) as failure:
        first = isinstance(failure, NotBuilt)
        if first and waits:
            raise
        handle.retry_at = time.monotonic() + RETRY_SECONDS
        if first and not topology().in_memory:
            return 0  # Only the trim was wanted. The first build is left to `rebuild`.
        lost = None if first else turn.state
        turn.changed += rebuild(handle, replacing=lost, wait=waits, because=str(failure)) or 0
        handle.retry_at = 0
    else:
        chores.count_events(handle, turn.events)
        chores.run_if_due(handle, connection, chores.TRIM)
        chores.run_if_due(handle, connection, chores.COMPARE)
        return turn.events
    return 0
