"""What a reader does when a partition's stamp is over a second old, or a writer has cleared it."""

import time
from contextlib import AbstractContextManager

from django.db import DatabaseError, InterfaceError, connections

from ..db.connections import Connection, committed, in_transaction, is_in_memory, private
from ..exceptions import IndexUnavailable
from ..storage.topology import topology
from . import mending
from .copies import Copy, Lost
from .drain import Behind, Drain
from .mirror import Mirror, NotBuilt

READER_BUDGET = 5000  # The rows that a reader syncs itself, in about half a second.
RETRY_SECONDS = 0.25  # In a transaction each try opens a connection, so failures are remembered.


def refresh(mirror: Mirror, asked: float) -> Copy:
    """Return the live generation, with everything applied that was committed before ``asked``."""
    known = mirror.failure if asked - mirror.refreshed < RETRY_SECONDS else None
    if known and in_transaction(connections[mirror.alias]):
        raise IndexUnavailable(*known.args)
    if not mirror.lock.acquire(timeout=60 if topology().in_memory else 2):
        raise IndexUnavailable(f"Another thread is still checking {mirror.schema.label}.")
    try:
        # Threads and tasks that waited together share one refresh.
        if mirror.refreshed > asked and (copy := mirror.copy):
            return copy
        first = not mirror.refreshed
        mirror.refreshed, mirror.failure = time.monotonic(), None
        copy = mirror.copy = mirror.written = _refresh_or_mend(mirror, first)
        return copy
    except IndexUnavailable as failure:
        mirror.copy, mirror.failure = None, IndexUnavailable(*failure.args)
        raise
    finally:
        mirror.lock.release()


def _refresh_or_mend(mirror: Mirror, first: bool) -> Copy:
    in_memory = topology().in_memory
    try:
        return _refresh(mirror, first)
    except (NotBuilt, Lost, Behind) as failure:
        if isinstance(failure, NotBuilt) and not in_memory:
            raise
        # memory:// builds on first use, and a thread cannot share an in-memory database.
        shared = connections[mirror.alias]
        if in_transaction(shared) or not (in_memory or is_in_memory(shared)):
            mending.start(mirror)
            raise
    try:
        mending.mend(mirror)
    except DatabaseError as error:
        raise IndexUnavailable(f"The index could not be built: {error}") from error
    return _refresh(mirror, first)


def _connection(alias: str, first: bool) -> AbstractContextManager[Connection]:
    """A first read may come while a server loads the application, and then forks its workers.

    They would share Django's connection if the read left it open.
    """
    shared = connections[alias]
    if first and shared.connection is None:
        return private(alias, lock_seconds=shared.settings_dict["OPTIONS"].get("timeout", 5))
    return committed(alias)


def _refresh(mirror: Mirror, first: bool) -> Copy:
    try:
        with _connection(mirror.alias, first) as connection:
            mending.require_tables(connection)
            return mending.bring_up_to_date(Drain(mirror, connection, READER_BUDGET), False)
    except (DatabaseError, InterfaceError) as error:
        raise IndexUnavailable(f"The journal could not be applied: {error}") from error
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise IndexUnavailable(f"A row holds a value that its field forbids: {error}") from error
