"""What this process keeps of the indexes between queries, up to CACHE_MB.

Nothing here is trusted: snapshot.py has Redis check an item before each use. A kept array is never
changed, since other threads may be reading it.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from ...conf import config

ITEM_BYTES = 2000  # What Python needs for an item beside its data.


class Cache:
    """Drops what has gone unused for longest."""

    def __init__(self, limit: int) -> None:
        self.limit, self.bytes, self.pid = limit, 0, os.getpid()
        self.items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self.lock:
            if (found := self.items.get(key)) is None:
                return None
            self.items.move_to_end(key)
            return found[0]

    def put(self, key: Hashable, item: Any, size: int) -> None:
        size += ITEM_BYTES
        with self.lock:
            self.bytes -= self.items.pop(key, (None, 0))[1]
            if size > self.limit:
                return
            while self.bytes + size > self.limit:
                self.bytes -= self.items.popitem(last=False)[1][1]
            self.items[key] = item, size
            self.bytes += size


_cache = Cache(0)


def cache() -> Cache:
    global _cache
    # At a fork, another thread may have held the lock. uWSGI runs no hook that would tell of it.
    if _cache.pid != os.getpid() or _cache.limit != config().cache_bytes:
        _cache = Cache(config().cache_bytes)
    return _cache
