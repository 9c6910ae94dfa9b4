"""Keys that expire unless their holder lives. They save double work; safety rests on the state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..db.state import State
from ..storage.server import RedisFailure
from ..storage.topology import topology
from .generations import Generation

SECONDS = 4


@contextmanager
def held(generation: Generation, purpose: str) -> Iterator[bool]:
    """Yield whether the lease was free. If so, it is renewed until the block ends."""
    server, key = generation.partitions[0]
    key, done = f"{key}:lease:{purpose}", threading.Event()
    if not server.call("SET", key, "", "NX", "EX", SECONDS):
        yield False
        return

    def renew() -> None:
        while not done.wait(SECONDS / 5):
            with suppress(RedisFailure):
                server.call("SET", key, "", "EX", SECONDS)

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
    if not state.building or not topology().reaches(state.building.placement):
        return False
    server, key = Generation(state, state.building).partitions[0]
    return bool(server.call("EXISTS", f"{key}:lease:build"))
