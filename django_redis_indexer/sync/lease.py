"""Keys that expire unless their holder lives. They save double work; safety rests on the state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..exceptions import IndexUnavailable
from ..storage.server import RedisFailure
from . import journal
from .copies import Copy
from .database import Connection
from .state import State, swap

SECONDS = 4


@contextmanager
def held(copy: Copy, purpose: str) -> Iterator[bool]:
    """Yield whether the lease was free. If so, it is renewed until the block ends."""
    server, key = copy.partitions[0]
    key, done = f"{key}:lease:{purpose}", threading.Event()
    if not server.call("SET", key, "", "NX", "EX", SECONDS):
        yield False
        return

    def renew() -> None:
        while not done.wait(SECONDS / 5):
            with suppress(RedisFailure):
                server.call("EXPIRE", key, SECONDS)

    renewer = threading.Thread(target=renew, name="redis-indexer-lease", daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        done.set()
        renewer.join()
        with suppress(RedisFailure):
            server.call("DEL", key)


def is_building(state: State) -> bool:
    if not state.building:
        return False
    server, key = Copy(state, state.building).partitions[0]
    return bool(server.call("EXISTS", f"{key}:lease:build"))


def clear_if_abandoned(connection: Connection, state: State) -> None:
    """Stop keeping journal entries for a builder that has died."""
    with suppress(IndexUnavailable):  # It may be building on servers that only it knows.
        if state.building and not is_building(state) and swap(connection, state, building=None):
            journal.delete_where(connection, state.label, f"kept_for = {state.building.number:d}")
