"""Copy batches of rows to a building generation, in this process or in several."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, closing
from typing import Any, Self

from django.db import connections

from ..db.connections import Connection, is_in_memory, private
from ..db.state import State
from ..engine.filling import PostingsWriter, Runs, fill
from ..exceptions import IndexUnavailable
from ..schema.binding import Schema
from ..storage.server import RedisFailure
from ..storage.topology import topology
from .generations import Generation
from .handle import IndexHandle, handle_of
from .writer import log_unreadable

Progress = Callable[[int], object]
Filled = tuple[int, int, Runs]  # A batch's size, the number of rows written, and their postings.


class Workers:
    def __init__(self, handle: IndexHandle, count: int) -> None:
        self.handle, self.pool = handle, None
        shared = connections[handle.alias]
        self.count = 1 if topology().in_memory or is_in_memory(shared) else count
        if self.count > 1:
            if not hasattr(os, "fork"):
                raise IndexUnavailable("Several workers need fork(), which this system lacks.")
            shared.close()  # SQLite's locks do not survive a fork.
            context = multiprocessing.get_context("fork")
            self.pool = ProcessPoolExecutor(count, context, _start, (handle.alias, os.getpid()))
            self.pool.submit(int).result()  # Forks now, before the lease's thread exists.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        if self.pool:
            self.pool.shutdown(cancel_futures=True)
        if isinstance(error, BrokenExecutor):
            raise IndexUnavailable("A worker process died, so the rebuild has stopped.") from error

    def fill(
        self,
        connection: Connection,
        state: State,
        generation: Generation,
        batches: Iterable[Sequence[str]],
        progress: Progress,
    ) -> dict[str, int]:
        """Report the size of each batch that is done. No worker is writing when this ends.

        Return the totals that the partitions' metadata must now have.
        """
        postings, rows = PostingsWriter(self.handle.schema, generation.partitions), 0
        with closing(self._filled(connection, state, generation, batches)) as results:
            for count, written, runs in results:
                rows += written
                postings.add(runs)
                progress(count)
        postings.finish()
        return {"rows": rows, **postings.totals}

    def _filled(
        self,
        connection: Connection,
        state: State,
        generation: Generation,
        batches: Iterable[Sequence[str]],
    ) -> Generator[Filled, None, None]:
        if not self.pool:
            yield from (_fill(self.handle, connection, generation, ids) for ids in batches)
            return
        job = self.handle.schema, self.handle.alias, state, _addresses(generation)
        running: deque[Future[Filled]] = deque()
        try:
            for ids in batches:
                running.append(self.pool.submit(_fill_in_worker, *job, ids))
                if len(running) > 2 * self.count:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            wait(running)


def _addresses(generation: Generation) -> list[str]:
    return [server.address for server, _ in generation.partitions]


def _fill(
    handle: IndexHandle, connection: Connection, generation: Generation, ids: Sequence[str]
) -> Filled:
    records, unreadable = handle.loader(connection).readable(connection, ids)
    log_unreadable(list(unreadable.values()))
    # A database that ignores case in keys may return a row of another batch.
    own = {row_id: records[row_id] for row_id in ids if row_id in records}
    runs: Runs = {}
    for partition, some in generation.by_partition(own).items() if own else ():
        postings = fill(handle.schema, partition, [own[row_id] for row_id in some])
        runs |= {
            (generation.partitions.index(partition), name): run for name, run in postings.items()
        }
    return len(ids), len(own), runs


_worker: dict[str, Any] = {}


def _start(alias: str, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The pool ends its workers with SIGTERM.
    _worker["stack"] = stack = ExitStack()
    _worker["connection"] = stack.enter_context(private(alias, lock_seconds=10))
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _fill_in_worker(
    schema: Schema, alias: str, state: State, addresses: list[str], ids: Sequence[str]
) -> Filled:
    assert state.building
    generation = Generation(state, state.building, long_timeouts=True)
    if _addresses(generation) != addresses:  # Half of the rows would be on a former master.
        raise RedisFailure(f"{schema.label} moved to another server as it was built.", moved=True)
    return _fill(handle_of(schema, alias), _worker["connection"], generation, ids)
