"""A bounded record, in Redis, of the indexes that queries lacked and of the cells that they used.

It is only for `redis_index advise`, so no failure to write it is reported, and no query waits
for it: notes are sent together when a request or the process ends, or after a few seconds.
"""

import atexit
import json
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from django.core.signals import request_finished
from django.db import connections

from ..conf import config
from ..db.connections import in_test_case
from ..exceptions import IndexUnavailable
from ..storage.keys import every_version, namespace, versioned
from ..storage.server import Call, Command, Server, exchange
from ..storage.topology import Topology, topology

MAX_SHAPES, MAX_SHAPE_LENGTH = 500, 2000  # The rarest shapes are evicted.
KEEP_SECONDS = 30 * 24 * 3600  # After the last query that was noted.
REPEAT_SECONDS = 3600  # The least time between one process's reports that it uses a cell.


DELAY_SECONDS = 5
_unsent: deque[tuple[float, Topology, Command]] = deque()


class QueryShape(NamedTuple):
    reason: str  # Contains none of the query's values.
    declarations: Sequence[str]
    queries: int


def note_lacking(label: str, alias: str, reason: str, declarations: Sequence[str]) -> None:
    shape = json.dumps([reason[:MAX_SHAPE_LENGTH], [d for d in declarations[:20] if len(d) < 200]])
    key = _key(label, alias, "lacking")
    _write(alias, ("ZADD", key, "INCR", 1, shape))


def note_used(label: str, alias: str, cells: Iterable[str]) -> None:
    key, now = _key(label, alias, "used"), time.time()
    scored = (part for name in cells for part in (now, name))
    _write(alias, ("ZADD", key, *scored))


def read(label: str, alias: str) -> tuple[list[QueryShape], set[str]]:
    """Return what was lacking, commonest first, and the names of the cells that were used."""
    send()
    keys = _key(label, alias, "lacking"), _key(label, alias, "used")
    replies = exchange([(_server(k), ("ZREVRANGE", k, 0, -1, "WITHSCORES")) for k in keys])
    lacking, used = (zip(each[::2], map(float, each[1::2]), strict=True) for each in replies)
    recent = {name for name, when in used if when > time.time() - KEEP_SECONDS}
    return [QueryShape._make([*json.loads(text), int(n)]) for text, n in lacking], recent


def forget(label: str, alias: str, keep_current: bool = False) -> None:
    """Delete the record of each layout, or with ``keep_current`` of each earlier one."""
    send()
    prefix = config().prefix
    prefixes = every_version(prefix) - ({versioned(prefix)} if keep_current else set())
    keys = [_key(label, alias, name, each) for each in prefixes for name in ("lacking", "used")]
    _server(keys[0]).call("DEL", *keys)


def _key(label: str, alias: str, name: str, prefix: str = "") -> str:
    database = str(connections[alias].settings_dict["NAME"])
    start = namespace(prefix or versioned(config().prefix), database, label, "usage")
    return f"{start}:{{0}}:{name}"


def _server(key: str, servers: Topology | None = None) -> Server:
    servers = servers or topology()
    if servers.discovers and not servers.servers:
        servers.discover()
    return servers.locate(key, 0, servers.placement())


def _write(alias: str, add: Command) -> None:
    if not in_test_case(connections[alias]):
        _unsent.append((now := time.monotonic(), topology(), add))
        with suppress(IndexError):  # Another thread has sent them.
            if len(_unsent) >= MAX_SHAPES or now > _unsent[0][0] + DELAY_SECONDS:
                send()


def send(**kwargs: object) -> None:
    calls: list[Call] = []
    with suppress(IndexError, IndexUnavailable):
        while True:
            _, servers, add = _unsent.popleft()
            key = add[1]
            trim, expire = (
                ("ZREMRANGEBYRANK", key, 0, -MAX_SHAPES - 1),
                ("EXPIRE", key, KEEP_SECONDS),
            )
            calls += [(_server(key, servers), each) for each in (add, trim, expire)]
    with suppress(IndexUnavailable):
        exchange(calls)


request_finished.connect(send)
atexit.register(send)
