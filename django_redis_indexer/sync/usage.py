"""A bounded record, in Redis, of the indexes that queries lacked and of the cells that they used.

It is only for `redis_index advise`, so no failure to write it is reported.
"""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from django.db import connections

from ..conf import config
from ..db.connections import in_test_case
from ..exceptions import IndexUnavailable
from ..storage.keys import every_version, namespace, versioned
from ..storage.server import Command, Server, exchange
from ..storage.topology import topology

MAX_SHAPES, MAX_SHAPE_LENGTH = 500, 2000  # The rarest make way.
KEEP_SECONDS = 30 * 24 * 3600  # After the last query that was noted.
REPEAT_SECONDS = 3600  # The least time between one process's reports that it uses a cell.


class QueryShape(NamedTuple):
    reason: str  # It has no values in it.
    declarations: Sequence[str]
    queries: int


def note_lacking(label: str, alias: str, reason: str, declarations: Sequence[str]) -> None:
    shape = json.dumps([reason[:MAX_SHAPE_LENGTH], [d for d in declarations[:20] if len(d) < 200]])
    key = _key(label, alias, "lacking")
    _write(alias, key, ("ZADD", key, "INCR", 1, shape))


def note_used(label: str, alias: str, cells: Iterable[str]) -> None:
    key, now = _key(label, alias, "used"), time.time()
    scored = (part for name in cells for part in (now, name))
    _write(alias, key, ("ZADD", key, *scored))


def read(label: str, alias: str) -> tuple[list[QueryShape], set[str]]:
    """Return what was lacking, commonest first, and the names of the cells that were used."""
    keys = _key(label, alias, "lacking"), _key(label, alias, "used")
    replies = exchange([(_server(k), ("ZREVRANGE", k, 0, -1, "WITHSCORES")) for k in keys])
    lacking, used = (zip(each[::2], map(float, each[1::2]), strict=True) for each in replies)
    recent = {name for name, when in used if when > time.time() - KEEP_SECONDS}
    return [QueryShape._make([*json.loads(text), int(n)]) for text, n in lacking], recent


def forget(label: str, alias: str, keep_current: bool = False) -> None:
    """Delete the record of each layout, or with ``keep_current`` of each earlier one."""
    prefix = config().prefix
    prefixes = every_version(prefix) - ({versioned(prefix)} if keep_current else set())
    keys = [_key(label, alias, name, each) for each in prefixes for name in ("lacking", "used")]
    _server(keys[0]).call("DEL", *keys)


def _key(label: str, alias: str, name: str, prefix: str = "") -> str:
    database = str(connections[alias].settings_dict["NAME"])
    start = namespace(prefix or versioned(config().prefix), database, label, "usage")
    return f"{start}:{{0}}:{name}"


def _server(key: str) -> Server:
    servers = topology()
    if servers.discovers and not servers.servers:
        servers.discover()
    return servers.locate(key, 0, servers.placement())


def _write(alias: str, key: str, add: Command) -> None:
    commands = add, ("ZREMRANGEBYRANK", key, 0, -MAX_SHAPES - 1), ("EXPIRE", key, KEEP_SECONDS)
    if not in_test_case(connections[alias]):
        with suppress(IndexUnavailable):
            server = _server(key)
            exchange([(server, each) for each in commands])
