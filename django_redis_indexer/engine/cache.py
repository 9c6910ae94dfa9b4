"""What this process keeps of the indexes between queries, up to CACHE_MB.

A kept item is never changed, since other threads may be reading it.
"""

import os
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

from ..conf import config
from ..storage.steps import Steps

T = TypeVar("T")
Key = tuple[Hashable, Hashable]  # An owner, and its name for the item.
ITEM_BYTES = 2000  # What Python needs for an item beside its data.
WAIT_SECONDS = 5  # How long to wait for another thread's load before loading it too.


class _Load(threading.Event):
    result: Any = None


class Cache:
    """A least-recently-used cache with a limit in bytes."""

    def __init__(self, limit: int) -> None:
        self.limit, self.bytes, self.pid = limit, 0, os.getpid()
        self.items: OrderedDict[Key, tuple[Any, int]] = OrderedDict()
        self.owned: Counter[Hashable] = Counter()  # The bytes of each owner's items.
        self.loads: dict[Key, _Load] = {}
        self.lock = threading.RLock()

    def get(self, key: Key) -> Any:
        with self.lock:
            if (found := self.items.get(key)) is None:
                return None
            self.items.move_to_end(key)
            return found[0]

    def put(self, key: Key, item: object, size: int) -> None:
        size += ITEM_BYTES
        with self.lock:
            self._remove(key)
            if size > self.limit:
                return
            while self.bytes + size > self.limit:
                self._remove(next(iter(self.items)))
            self.items[key] = item, size
            self.bytes += size
            self.owned[key[0]] += size

    def forget(self, owner: Hashable) -> None:
        with self.lock:
            for key in [key for key in self.items if key[0] == owner]:
                self._remove(key)

    def _remove(self, key: Key) -> None:
        size = self.items.pop(key, (None, 0))[1]
        self.bytes -= size
        self.owned[key[0]] -= size
        if not self.owned[key[0]]:
            del self.owned[key[0]]

    def load_once(self, key: Key, load: Callable[[], Steps[T]]) -> Steps[T]:
        """Have one thread or task load what several need, while the others wait for it."""
        ours = _Load()
        if (running := self.loads.setdefault(key, ours)) is not ours:
            yield partial(running.wait, WAIT_SECONDS)
            found: T | None = running.result
            return (yield from load()) if found is None else found
        try:
            ours.result = found = yield from load()
            return found
        finally:
            del self.loads[key]
            ours.set()


_cache = Cache(0)


def cache() -> Cache:
    global _cache
    # At a fork, another thread may have held the lock. uWSGI runs no hook that would tell of it.
    if _cache.pid != os.getpid() or _cache.limit != config().cache_bytes:
        _cache = Cache(config().cache_bytes)
    return _cache
