"""Stop an actor at a bad moment.

The director leaves a file. An actor that renames it is caught, and waits until it is removed.
"""

import os
import time
from contextlib import contextmanager, suppress

from django_redis_indexer.sync.catchup import CatchUp
from django_redis_indexer.sync.writer import _Batch
from tests.support.servers import wait_until


def install(directory, role, goes_on):
    """For an actor."""
    advance, send, caught = CatchUp._advance, _Batch.send, directory / f"caught-{os.getpid()}"

    def pass_trap(name):
        with suppress(FileNotFoundError):
            (directory / f"trap {name}").rename(caught)
            while caught.exists() and goes_on():
                time.sleep(0.005)

    def trapped_advance(work, *args, **kwargs):
        if work.holds_lease:
            pass_trap(f"{role} with the lease")
        advance(work, *args, **kwargs)

    def trapped_send(batch):
        if batch.changed and not batch.writer.name:
            pass_trap(f"{role} with its rows")
        send(batch)

    CatchUp._advance, _Batch.send = trapped_advance, trapped_send


def lease_holder(directory, role, lure=lambda: None):
    """Stop whoever holds the catch-up lease, between writing rows and moving the position."""
    return _caught(directory, f"{role} with the lease", lure)


def syncing_writer(directory):
    """Stop a writer between reading its own rows and writing them to Redis."""
    return _caught(directory, "writer with its rows")


@contextmanager
def _caught(directory, name, lure=lambda: None):
    """For the director. Yield the process id of an actor, which waits until the block ends."""

    def find():
        lure()
        return next(directory.glob("caught-*"), None)

    (directory / f"trap {name}").touch()
    caught = wait_until(find, f"a {name}")
    try:
        yield int(caught.name.removeprefix("caught-"))
    finally:
        caught.unlink()
