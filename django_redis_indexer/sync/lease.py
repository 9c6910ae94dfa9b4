"""Leases: Redis keys that expire unless renewed. They only prevent duplicate work.

Correctness depends on the state row, never on a lease.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..db.state import State
from ..storage.server import RedisFailure, Script
from ..storage.topology import topology
from .generations import Generation

SECONDS = 4
_LEASE = Script(__package__, "lease")


@contextmanager
def held(generation: Generation, purpose: str) -> Iterator[bool]:
    """Yield whether the lease was free. If so, it is renewed until the block ends."""
    server, key = generation.partitions[0]
    holder, done = secrets.token_hex(6), threading.Event()
    if not server.call("SET", f"{key}:lease:{purpose}", holder, "NX", "EX", SECONDS):
        yield False
        return

    def keep() -> None:
        while not done.wait(SECONDS / 5):
            with suppress(RedisFailure):
                renew(generation, purpose, holder, SECONDS * 1000)

    renewer = threading.Thread(target=keep, name="redis-indexer-lease", daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        done.set()
        renewer.join()
        release(generation, purpose, holder)


def renew(generation: Generation, purpose: str, holder: str, milliseconds: int) -> None:
    """Extend the lease, unless it has expired and another holder has taken it."""
    server, key = generation.partitions[0]
    server.call(*_LEASE(key, purpose, holder, milliseconds))


def release(generation: Generation, purpose: str, holder: str) -> None:
    with suppress(RedisFailure):
        renew(generation, purpose, holder, 0)


def is_building(state: State) -> bool:
    if not state.building or not topology().reaches(state.building.placement):
        return False
    server, key = Generation(state, state.building).partitions[0]
    return bool(server.call("EXISTS", f"{key}:lease:build"))
