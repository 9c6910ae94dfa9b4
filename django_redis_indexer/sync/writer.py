"""Make Redis hold what the database holds for some rows.

Watching before the rows are read is what orders concurrent syncs, with no clock or version:
one that read a row before another wrote it fails, and reads again.
"""

from collections.abc import Callable, Mapping, Sequence

from redis.exceptions import NoScriptError

from ..exceptions import IndexUnavailable
from ..indexes.schema import Schema
from ..storage.scripts import with_source
from ..storage.server import Session
from .copies import RECORDS, Copy, Lost, Partition
from .difference import QUEUED, REFUSED, WRITE, Difference, finish

Load = Callable[[Sequence[str]], Mapping[str, str]]

BATCH = 250  # The time that WATCH takes grows with the square of this.
ATTEMPTS = 100


def sync(schema: Schema, copy: Copy, ids: Sequence[str], load: Load) -> None:
    """Apply the difference between each row's record and its row. Repeating this is harmless."""
    for partition, own in copy.by_partition(ids).items():
        size, failures = BATCH, 0
        while own:
            done = _attempt(schema, partition, own[:size], load, failures > 0)
            own, whole = own[done:], done == size
            # A smaller batch soon leaves out the row that someone else keeps writing.
            # It grows slowly, since rows that do not fit in the call are read for nothing.
            size = min(size + size // 8 + 1, BATCH) if whole else done or -(-size // 4)
            failures = 0 if done else failures + 1
            if failures == ATTEMPTS:
                raise IndexUnavailable(f"Other writers kept changing a row of {schema.label}.")


def _attempt(
    schema: Schema, partition: Partition, ids: Sequence[str], load: Load, again: bool
) -> int:
    """Return how many of the rows, from the first, are now in step."""
    server, key = partition
    # One hash holds all records, so each row has a key that exists only to be watched.
    guards = [f"{key}:sync:{row_id}" for row_id in ids]
    with Session(server) as session:
        _, built, held = session.call(
            [("WATCH", f"{key}:built", *guards), ("EXISTS", f"{key}:built"), RECORDS(key, *ids)]
        )
        if not built:
            raise Lost(f"Redis at {server.address} does not have {schema.label}.")
        new, difference, done = load(ids), Difference(schema), 0
        for row_id, number, old in zip(ids, held[::2], held[1::2], strict=True):
            if not difference.add(number, old and old.decode(errors="replace"), new.get(row_id)):
                break
            done += 1
        # Even an unchanged row's guard is touched, to fail a sync that read it earlier.
        commands = [("MSET", *(part for guard in guards[:done] for part in (guard, "")))]
        commands.append(("DEL", *guards[:done]))
        if difference:
            write = WRITE(key, *difference.arguments())
            commands.append(with_source(write) if again else write)  # The server may not know it.
        replies = session.call([("MULTI",), *commands, ("EXEC",)])[-1]
    if replies is None or isinstance(replies[-1], NoScriptError):
        return 0
    for reply in replies:
        if isinstance(reply, Exception):
            failure = server.failure(reply)
            raise failure if failure.full else Lost(f"A key of {schema.label} is damaged: {reply}")
    if replies[-1] in (QUEUED, REFUSED):
        finish(partition)
    return 0 if replies[-1] == REFUSED else done
