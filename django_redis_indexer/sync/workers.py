"""Copy batches of rows to a building generation, in this process or in several."""

import multiprocessing
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, Self

from django.db import connections

from ..indexes.schema import Schema
from ..storage.topology import topology
from . import writer
from .copies import Copy
from .database import Connection, is_in_memory, private
from .mirror import Mirror, mirror_of
from .state import State


class Workers:
    def __init__(self, mirror: Mirror, count: int) -> None:
        self.mirror, self.pool = mirror, None
        shared = connections[mirror.alias]
        self.count = 1 if topology().in_memory or is_in_memory(shared) else count
        if self.count > 1:
            shared.close()  # SQLite's locks do not survive a fork.
            context = multiprocessing.get_context("fork")
            self.pool = ProcessPoolExecutor(count, context, _start, (mirror.alias,))
            self.pool.submit(int).result()  # Forks now, before the lease's thread exists.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.pool:
            self.pool.shutdown(cancel_futures=True)

    def fill(
        self, connection: Connection, state: State, batches: Iterable[Sequence[str]]
    ) -> Iterator[int]:
        """Yield the size of each batch that is done."""
        schema, alias = self.mirror.schema, self.mirror.alias
        if not self.pool:
            yield from (_fill(self.mirror, connection, state, ids) for ids in batches)
            return
        running: deque[Future[int]] = deque()
        for ids in batches:
            running.append(self.pool.submit(_fill_in_worker, schema, alias, state, ids))
            if len(running) > 2 * self.count:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _fill(mirror: Mirror, connection: Connection, state: State, ids: Sequence[str]) -> int:
    assert state.building
    records = mirror.loader(connection).records(connection, ids)
    # A database that ignores case in keys may return a row of another batch.
    own = {row_id: records[row_id] for row_id in ids if row_id in records}
    if own:
        writer.fill(mirror.schema, Copy(state, state.building, patient=True), own)
    return len(ids)


_worker: dict[str, Any] = {}


def _start(alias: str) -> None:
    _worker["stack"] = stack = ExitStack()
    _worker["connection"] = stack.enter_context(private(alias, lock_seconds=10))
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _fill_in_worker(schema: Schema, alias: str, state: State, ids: Sequence[str]) -> int:
    return _fill(mirror_of(schema, alias), _worker["connection"], state, ids)
