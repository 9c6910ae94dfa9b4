"""How fresh an index is, and what is done about it. turns.py carries it out.

State     When                              A reader                      A writer
FRESH     the stamp is under 1 s old        reads                         syncs its rows
DUE       it is under 1.8 s old             one catches up if that is     the same, after
                                            quick, and the others read    its own rows
STALE     it is older, or a write is        one catches up, and the       the same, if no signal
          known to be missing               others wait for that          named its rows
Behind    catching up would take long       SQL answers; if it cannot,    marks the index STALE
                                            the reader waits
Lost      Redis lacks keys                  SQL answers                   marks the index STALE
Outdated  another release's is live         SQL answers                   marks the index STALE
NotBuilt  no generation is live             SQL answers                   does nothing
failure   Redis or the database fails       SQL answers                   marks the index STALE

A stamp is the time at which a catch-up began, so Redis has all that was committed before it.
Behind and Lost also start recover() in a thread, which leads back to FRESH.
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
from ..exceptions import IndexUnavailable
from ..signals import rows_synced
from ..storage.server import RedisFailure
from ..storage.topology import topology
from . import chores, live, ownership
from .catchup import BATCH, Behind, Budget, Unapplied
from .copies import Copy, Lost
from .live import LiveCopy, NotBuilt, Outdated
from .mirror import Mirror
from .rebuild import rebuild
from .turns import Turn, is_due
from .writer import Writer

logger = logging.getLogger("django_redis_indexer.sync")
SPARE_ROWS = 2 * BATCH  # Of other people's, that a request applies before it leaves it to a thread.
BRIEF_SECONDS = 0.1  # That it waits for another process's catch-up.
PATIENT_SECONDS = 120  # The same, if SQL could not answer in its place.
BUSY_ENTRIES, ROUND_SECONDS = 25, 0.25  # While each round finds so many, the thread goes on.
RETRY_SECONDS = 1
REST_FACTOR = 20  # A build that filled Redis is tried again after this many times its length.


# Readers.


def for_reading(mirror: Mirror, patient: bool, unsure: bool, pinned: bool) -> LiveCopy:
    """Return the live generation, once it is fresh enough to read, or raise IndexUnavailable.

    A ``patient`` reader has no other way to an answer. An ``unsure`` one may have uncommitted
    writes, and a ``pinned`` one an open cursor that holds SQLite to an old snapshot.
    """
    shared, doubts = connections[mirror.alias], mirror.doubts
    inside = in_transaction(shared)
    aside = shared.vendor == "sqlite" and (pinned or inside) and not unsure
    most = inf if patient or mirror.cannot_connect else SPARE_ROWS
    turn = Turn(
        mirror,
        partial(private, mirror.alias, 0.2) if aside else partial(borrowed, shared),
        Budget(most, most),
        wait=PATIENT_SECONDS if patient else BRIEF_SECONDS,
        strict=mirror.copy is None,
        own_look=unsure,
        may_write=not inside and shared.vendor != "sqlite",
        # Only PostgreSQL's journal tells what a transaction has changed, and only with triggers.
        may_apply=aside or not inside or (mirror.triggers and shared.vendor == "postgresql"),
    )
    # A first read may come while a server loads the application, and then forks its workers.
    with nullcontext() if mirror.used else left_as_found(shared), _reporting(turn):
        mirror.used = True
        try:
            copy = _take(turn, shared)
        except IndexUnavailable as failure:
            _on_failure(mirror, failure, chance=0.01)
            raise
    if doubts == mirror.doubts:
        mirror.copy = copy
    chores.note(mirror, turn.entries)
    if turn.left_over or mirror.chores:
        start(mirror)
    if not patient and turn.unreadable and (errors := list(copy.unreadable().values())):
        raise IndexUnavailable(" ".join(errors[:3]))
    return copy


def _take(turn: Turn, shared: Connection) -> LiveCopy:
    try:
        return turn.take()
    except (NotBuilt, Lost, Behind) as failure:
        # memory:// builds on first use, and a thread cannot share an in-memory database.
        in_memory = topology().in_memory
        here = in_memory or (is_in_memory(shared) and not isinstance(failure, NotBuilt))
        if not here or in_transaction(shared):
            raise
    recover(turn.mirror, lasting=False)
    return turn.take()


@contextmanager
def _reporting(turn: Turn) -> Iterator[None]:
    started, earlier = time.perf_counter(), turn.changed
    try:
        yield
    except (DatabaseError, InterfaceError) as error:
        raise IndexUnavailable(f"The journal could not be applied: {error}") from error
    finally:
        _report(turn.mirror, turn.changed - earlier, started)


def _report(mirror: Mirror, rows: int, started: float) -> None:
    if rows and rows_synced.receivers:
        duration = time.perf_counter() - started
        rows_synced.send_robust(
            mirror.schema.model, using=mirror.alias, rows=rows, duration=duration
        )


def _on_failure(mirror: Mirror, failure: Exception, chance: float) -> None:
    """``chance`` is that of a trim, since the journal grows whatever is wrong."""
    if not isinstance(failure, Unapplied):
        mirror.doubt()
    if isinstance(failure, Lost | Behind) or (
        isinstance(failure, NotBuilt) and topology().in_memory
    ):
        start(mirror)
    elif chores.by_chance(chance):
        mirror.chores.add(chores.TRIM)
        start(mirror)


# Writers.


def after_commit(
    mirror: Mirror,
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
    turn = Turn(
        mirror,
        partial(nullcontext, connection),
        Budget(own + SPARE_ROWS, inf if wide else own + SPARE_ROWS),
        wait=BRIEF_SECONDS * (1 + own / BATCH),
        strict=True,
        thorough=redefined,
    )
    started, changed = time.perf_counter(), 0
    try:
        if all_named and (writer := _sync_named(turn, connection, ids)):
            changed = len(writer.changed)
            # The database may spell a key otherwise than the instance does, as by rounding it.
            exact = all(c.codec.kind in ("integer", "uuid") for c in mirror.schema.key.columns)
            if exact or writer.found == len(ids):
                if not any(is_due(*times) for times in writer.times):
                    return
                turn.covered_in(writer.copy)
        turn.take()
        chores.note(mirror, turn.entries)
        chores.do(mirror, connection, only=chores.TRIM)
        if turn.left_over or mirror.chores:
            start(mirror)
    except Exception as error:
        _after_failed_sync(mirror, connection, error, own)
    finally:
        _report(mirror, changed + turn.changed, started)


def _sync_named(turn: Turn, connection: Connection, ids: Sequence[str]) -> Writer | None:
    """The quick path. Return None if the generation is not as this process last found it."""
    mirror = turn.mirror
    known = mirror.known
    copy = mirror.known = known or live.find(mirror, connection)
    if not copy.schema:
        return None
    writer = Writer(copy, mirror.loader(connection, copy.schema), connection, copy.view.condition)
    try:
        # A write must not wait for a table that only the index joins.
        with brief_lock_waits(connection) if len(copy.tables) > 1 else nullcontext():
            writer.sync(ids)
    except (Lost, NotVisible, RedisFailure) as failure:
        if not known or (isinstance(failure, RedisFailure) and not turn.may_have_moved(failure)):
            raise
        mirror.known = None
        return None
    return writer


def _after_failed_sync(mirror: Mirror, connection: Connection, error: Exception, rows: int) -> None:
    """Never raises: the write has been committed, and the journal keeps it."""
    # memory:// starts empty in every process, and is built by the first read.
    unbuilt = topology().in_memory and isinstance(error, Lost | NotBuilt)
    if unbuilt or type(error) is NotBuilt:
        mirror.doubt()
        return
    with suppress(IndexUnavailable, Error):
        _warn_readers(mirror, connection)
    with suppress(IndexUnavailable, Error):
        if chores.by_chance(rows / chores.TRIM_EVERY):
            chores.trim(mirror, connection)
    _on_failure(mirror, error, chance=0)
    if not isinstance(error, Outdated | NotVisible | Behind):
        unexpected = not isinstance(error, IndexUnavailable | Error)
        logger.warning("%s is not synced yet: %s", mirror.schema.label, error, exc_info=unexpected)


def _warn_readers(mirror: Mirror, connection: Connection) -> None:
    try:
        current = state.read(connection, mirror.schema.label)
    except Error:
        current = mirror.known.state if mirror.known else None
    if current and current.live:
        Copy(current, current.live).mark_dirty()


# Recovery.


def start(mirror: Mirror) -> None:
    """Run recover() in a thread, unless this process is already doing so."""
    busy = time.monotonic() < mirror.resting_until or (mirror.thread and mirror.thread.is_alive())
    if not (busy or is_in_memory(connections[mirror.alias])):
        mirror.thread = threading.Thread(
            target=_recover_and_log, args=[mirror], name="redis-indexer-recovery", daemon=True
        )
        mirror.thread.start()


def _recover_and_log(mirror: Mirror) -> None:
    try:
        with resting_on_failure(mirror):
            recover(mirror)
    except Exception as error:
        unexpected = not isinstance(error, IndexUnavailable | Error)
        logger.warning("Could not recover %s: %s", mirror.schema.label, error, exc_info=unexpected)
    finally:
        connections.close_all()  # Looking up a content type opens this thread's own.


@contextmanager
def resting_on_failure(mirror: Mirror) -> Iterator[None]:
    """An index that does not fit in Redis must not keep the database busy with rebuilds."""
    started = time.monotonic()
    try:
        yield
    except Exception as error:
        factor = REST_FACTOR if isinstance(error, RedisFailure) and error.full else 0
        rest = max(factor * (time.monotonic() - started), RETRY_SECONDS)
        mirror.resting_until = started + rest
        raise


def recover(mirror: Mirror, lasting: bool = True) -> None:
    """Catch up, and stay ahead of readers while much is written. Build again what is lost."""
    with ExitStack() as stack:
        mirror.cannot_connect = True
        connection = stack.enter_context(private(mirror.alias, lock_seconds=10))
        mirror.cannot_connect = False
        turn = _background(mirror, connection, wait=BRIEF_SECONDS)
        while _catch_up_or_build(turn, connection) > BUSY_ENTRIES and lasting:
            time.sleep(ROUND_SECONDS)


def sync(mirror: Mirror) -> int:
    """Like recover(), but wait for whoever else is at work. Return the rows that changed."""
    with borrowed(connections[mirror.alias]) as connection:
        turn = _background(mirror, connection, wait=inf)
        turn.may_write = turn.thorough = True
        _catch_up_or_build(turn, connection)
    return turn.changed


def _background(mirror: Mirror, connection: Connection, wait: float) -> Turn:
    connect: partial[AbstractContextManager[Connection]] = partial(nullcontext, connection)
    may_write = connection.vendor != "sqlite"
    return Turn(mirror, connect, Budget(), wait, strict=True, may_write=may_write, leisurely=True)


def _catch_up_or_build(turn: Turn, connection: Connection) -> int:
    """Return the number of entries that were applied."""
    mirror, waits = turn.mirror, turn.wait == inf
    chores.do(mirror, connection, only=chores.TRIM)  # First, since it needs no Redis.
    try:
        with _reporting(turn):
            try:
                turn.take()
            except ownership.Copied:
                ownership.adopt(connection, mirror.schema.label)
                turn.take()
    except Unapplied:
        if waits:
            raise
    except Behind:  # Another process has the lease.
        mirror.resting_until = time.monotonic() + ROUND_SECONDS
    except (Lost, NotBuilt) as failure:
        first = isinstance(failure, NotBuilt)
        if first and waits:
            raise
        mirror.resting_until = time.monotonic() + RETRY_SECONDS
        if first and not topology().in_memory:
            return 0  # Only the trim was wanted. The first build is left to `rebuild`.
        lost = None if first else turn.state
        turn.changed += rebuild(mirror, replacing=lost, wait=waits, because=str(failure)) or 0
        mirror.resting_until = 0
    else:
        chores.note(mirror, turn.entries)
        chores.do(mirror, connection)
        return turn.entries
    return 0
