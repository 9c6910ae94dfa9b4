"""Hold back the actors that write, or those that only read, between two of their steps."""

import fcntl
import time
from contextlib import contextmanager

WRITING, READING = "writing", "reading"


@contextmanager
def at_work(directory, group):
    """For an actor, around each step."""
    while (directory / f"pause {group}").exists():  # Or the director might never get the lock.
        time.sleep(0.03)
    with _locked(directory, group, fcntl.LOCK_SH):
        yield


@contextmanager
def paused(directory, group):
    """For the director. The block begins when each actor of the group has ended its step."""
    (request := directory / f"pause {group}").touch()
    try:
        with _locked(directory, group, fcntl.LOCK_EX):
            yield
    finally:
        request.unlink()


@contextmanager
def _locked(directory, group, mode):
    with (directory / f"lock {group}").open("w") as file:
        fcntl.flock(file, mode)
        yield
