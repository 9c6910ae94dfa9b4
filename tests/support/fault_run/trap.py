"""Stop whoever holds the catch-up lease, between writing rows and moving the position.

The director leaves a file. An actor that renames it is caught, and waits until it is removed.
"""

import os
import time
from contextlib import contextmanager, suppress

from django_redis_indexer.sync.catchup import CatchUp
from tests.support.servers import wait_until


def install(directory, role, goes_on):
    """For an actor."""
    advance, caught = CatchUp._advance, directory / f"caught-{os.getpid()}"

    def trapped(work, *args, **kwargs):
        if work.holds_lease:
            with suppress(FileNotFoundError):
                (directory / f"trap-{role}").rename(caught)
                while caught.exists() and goes_on():
                    time.sleep(0.005)
        advance(work, *args, **kwargs)

    CatchUp._advance = trapped


@contextmanager
def lease_holder(directory, role, lure=lambda: None):
    """For the director. Yield the process id of an actor, which waits until the block ends."""

    def find():
        lure()
        return next(directory.glob("caught-*"), None)

    (directory / f"trap-{role}").touch()
    caught = wait_until(find, f"a {role} to take the catch-up lease")
    try:
        yield int(caught.name.removeprefix("caught-"))
    finally:
        caught.unlink()
