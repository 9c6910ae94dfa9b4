"""How fresh an index is, and what is done about it. turns.py carries it out.

State     When                              A reader                      A writer
fresh     verified under 1 s ago            reads                         syncs its rows
due       verified under 1.8 s ago          one catches up if that is     the same, after
                                            quick, and the others read    its own rows
stale     verified earlier, or              one catches up, and the       the same, if no signal
          invalidated since                 others wait for that          named its rows
Behind    catching up would take long       SQL answers; if it cannot,    invalidates the index
                                            the reader waits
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
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from math import inf

from django.db import DatabaseError, Error, InterfaceError, connections

from ..db import state
from ..db.connections import (
    Connection,
    borrowed,
    brief_lock_waits,
    in_transaction,
    is_in_memory,
    left_as_found,
    private,
)
from ..db.visibility import NotVisible
from ..engine.reader import Lost
from ..exceptions import IndexUnavailable
from ..signals import rows_synced
from ..storage.server import RedisFailure
from ..storage.topology import topology
from . import chores, live, ownership
from .catchup import BATCH, Behind, Budget, Unapplied
from .generations import Generation, LiveGeneration, needs_catch_up
from .handle import IndexHandle
from .live import NotBuilt, Outdated
from .rebuild import rebuild
from .turns import Turn
from .writer import Writer

logger = logging.getLogger("django_redis_indexer.sync")
SPARE_ROWS = 2 * BATCH  # Of others' writes, that a request syncs. A thread does any more.
BRIEF_SECONDS = 0.1  # How long a request waits for another process's catch-up.
LONG_WAIT_SECONDS = 120  # The same, if SQL could not answer in its place.
BUSY_EVENTS, ROUND_SECONDS = 25, 0.25  # While each round finds so many, the thread goes on.
RETRY_SECONDS = 1
REST_FACTOR = 20  # A build that filled Redis is tried again after this many times its length.


# Readers.


def for_reading(
    handle: IndexHandle, must_wait: bool, unsure: bool, pinned: bool, strict: bool = False
) -> LiveGeneration:
    """Return the live generation, once it is fresh enough to read, or raise IndexUnavailable.

    A reader ``must_wait`` if it has no other way to an answer. An ``unsure`` one may have
    uncommitted writes, and a ``pinned`` one an open cursor that holds SQLite to an old snapshot.
    A ``strict`` one needs all that is committed by now.
    """
    shared, doubts = connections[handle.alias], handle.doubts
    inside = in_transaction(shared)
    aside = shared.vendor == "sqlite" and (pinned or inside) and not unsure
    most = inf if must_wait or handle.cannot_connect else SPARE_ROWS
    turn = Turn(
        handle,
        partial(private, handle.alias, 0.2) if aside else partial(borrowed, shared),
        Budget(most, most),
        wait=LONG_WAIT_SECONDS if must_wait else BRIEF_SECONDS,
        strict=strict or handle.current is None,
        own_look=unsure,
        may_write=not inside and shared.vendor != "sqlite",
        # Only PostgreSQL's journal tells what a transaction has changed, and only with triggers.
        may_apply=aside or not inside or (handle.triggers and shared.vendor == "postgresql"),
    )
    # A first read may come while a server loads the application, and then forks its workers.
    with nullcontext() if handle.used else left_as_found(shared), _reporting(turn):
        handle.used = True
        try:
            generation = _take(turn, shared)
        except IndexUnavailable as failure:
            _on_failure(handle, failure, chance=0.01)
            raise
    if doubts == handle.doubts:
        handle.current = generation
    chores.note(handle, turn.events)
    if turn.left_over or handle.chores:
        start(handle)
    return generation


def _take(turn: Turn, shared: Connection) -> LiveGeneration:
    try:
        return turn.take()
    except (NotBuilt, Lost, Behind) as failure:
        # memory:// builds on first use, and a thread cannot share an in-memory database.
        in_memory = topology().in_memory
        here = in_memory or (is_in_memory(shared) and not isinstance(failure, NotBuilt))
        if not here or in_transaction(shared):
            raise
    recover(turn.handle, lasting=False)
    return turn.take()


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
    """``chance`` is that of a trim, since the journal grows whatever is wrong."""
    if not isinstance(failure, Unapplied):
        handle.doubt()
    if isinstance(failure, Lost | Behind) or (
        isinstance(failure, NotBuilt) and topology().in_memory
    ):
        start(handle)
    elif chores.by_chance(chance):
        handle.chores.add(chores.TRIM)
        start(handle)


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
    own, all_named = 2 * unnamed + len(ids), not (unnamed or redefined) and len(ids) <= BATCH
    started, changed, covered, turn = time.perf_counter(), 0, None, None
    try:
        if redefined:
            _find_anew(handle, connection)
        if all_named and (writer := _sync_named(handle, connection, ids)):
            changed = len(writer.changed)
            # The database may spell a key otherwise than the instance does, as by rounding it.
            exact = all(c.codec.kind in ("integer", "uuid") for c in handle.schema.key.columns)
            if exact or writer.found == len(ids):
                if not any(needs_catch_up(*times) for times in writer.times):
                    return  # Most saves end here.
                covered = writer.generation
        budget = Budget(own + SPARE_ROWS, inf if wide else own + SPARE_ROWS)
        connect, wait = partial(nullcontext, connection), BRIEF_SECONDS * (1 + own / BATCH)
        turn = Turn(
            handle, connect, budget, wait, strict=not covered, thorough=redefined, covered=covered
        )
        turn.take()
        chores.note(handle, turn.events)
        chores.do(handle, connection, only=chores.TRIM)
        if turn.left_over or handle.chores:
            start(handle)
    except Exception as error:
        _after_failed_sync(handle, connection, error, own)
    finally:
        _report(handle, changed + (turn.changed if turn else 0), started)


def _find_anew(handle: IndexHandle, connection: Connection) -> None:
    """Have every process read the catalog before it answers again."""
    if handle.known:  # Others go by the same, which may differ from what is found next.
        handle.known.unverify()
    handle.forget()
    handle.known = generation = live.find(handle, connection)
    generation.unverify()


def _sync_named(handle: IndexHandle, connection: Connection, ids: Sequence[str]) -> Writer | None:
    """The quick path. Return None if the generation is not as this process last found it."""
    known = handle.known
    generation = handle.known = known or live.find(handle, connection)
    if not generation.schema:
        return None
    writer = Writer(
        generation,
        handle.loader(connection, generation.schema),
        connection,
        generation.view.condition,
    )
    try:
        # A write must not wait for a table that only the index joins.
        with brief_lock_waits(connection) if len(generation.tables) > 1 else nullcontext():
            writer.sync(ids)
    except (Lost, NotVisible, RedisFailure) as failure:
        if not known or (isinstance(failure, RedisFailure) and not known.may_have_moved(failure)):
            raise
        handle.known = None
        return None
    return writer


def _after_failed_sync(
    handle: IndexHandle, connection: Connection, error: Exception, rows: int
) -> None:
    """Never raises: the write has been committed, and the journal keeps it."""
    # memory:// starts empty in every process, and is built by the first read.
    unbuilt = topology().in_memory and isinstance(error, Lost | NotBuilt)
    if unbuilt or type(error) is NotBuilt:
        handle.doubt()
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


def start(handle: IndexHandle) -> None:
    """Run recover() in a thread, unless this process is already doing so."""
    busy = time.monotonic() < handle.resting_until or (handle.thread and handle.thread.is_alive())
    if not (busy or is_in_memory(connections[handle.alias])):
        handle.thread = threading.Thread(
            target=_recover_and_log, args=[handle], name="redis-indexer-recovery", daemon=True
        )
        handle.thread.start()


def _recover_and_log(handle: IndexHandle) -> None:
    try:
        with resting_on_failure(handle):
            recover(handle)
    except Exception as error:
        unexpected = not isinstance(error, IndexUnavailable | Error)
        logger.warning("Could not recover %s: %s", handle.schema.label, error, exc_info=unexpected)
    finally:
        connections.close_all()  # Looking up a content type opens this thread's own.


@contextmanager
def resting_on_failure(handle: IndexHandle) -> Iterator[None]:
    """An index that does not fit in Redis must not keep the database busy with rebuilds."""
    started = time.monotonic()
    try:
        yield
    except Exception as error:
        factor = REST_FACTOR if isinstance(error, RedisFailure) and error.full else 0
        rest = max(factor * (time.monotonic() - started), RETRY_SECONDS)
        handle.resting_until = started + rest
        raise


def recover(handle: IndexHandle, lasting: bool = True) -> None:
    """Catch up, and stay ahead of readers while much is written. Build again what is lost."""
    with ExitStack() as stack:
        handle.cannot_connect = True
        connection = stack.enter_context(private(handle.alias, lock_seconds=10))
        handle.cannot_connect = False
        turn = _background(handle, connection, wait=BRIEF_SECONDS)
        while _catch_up_or_build(turn, connection) > BUSY_EVENTS and lasting:
            time.sleep(ROUND_SECONDS)


def recover_and_wait(handle: IndexHandle) -> int:
    """Like recover(), but wait for whoever else is at work. Return the rows that changed."""
    with borrowed(connections[handle.alias]) as connection:
        turn = _background(handle, connection, wait=inf)
        turn.may_write = turn.thorough = True
        _catch_up_or_build(turn, connection)
    return turn.changed


def _background(handle: IndexHandle, connection: Connection, wait: float) -> Turn:
    connect: partial[AbstractContextManager[Connection]] = partial(nullcontext, connection)
    may_write = connection.vendor != "sqlite"
    return Turn(handle, connect, Budget(), wait, strict=True, may_write=may_write, background=True)


def _catch_up_or_build(turn: Turn, connection: Connection) -> int:
    """Return the number of events that were applied."""
    handle, waits = turn.handle, turn.wait == inf
    chores.do(handle, connection, only=chores.TRIM)  # First, since it needs no Redis.
    try:
        with _reporting(turn):
            try:
                turn.take()
            except ownership.Copied:
                ownership.start_own_epoch(connection, handle.schema.label)
                turn.take()
    except Unapplied:
        if waits:
            raise
    except Behind:  # Another process has the lease.
        handle.resting_until = time.monotonic() + ROUND_SECONDS
    except (Lost, NotBuilt) as failure:
        first = isinstance(failure, NotBuilt)
        if first and waits:
            raise
        handle.resting_until = time.monotonic() + RETRY_SECONDS
        if first and not topology().in_memory:
            return 0  # Only the trim was wanted. The first build is left to `rebuild`.
        lost = None if first else turn.state
        turn.changed += rebuild(handle, replacing=lost, wait=waits, because=str(failure)) or 0
        handle.resting_until = 0
    else:
        chores.note(handle, turn.events)
        chores.do(handle, connection)
        return turn.events
    return 0
