"""Make Redis hold what the database holds for some rows.

Watching before the rows are read is what orders concurrent syncs, with no clock or version:
one that read a row before another wrote it fails, and reads again.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redis.exceptions import NoScriptError

from ..exceptions import IndexUnavailable
from ..indexes.schema import Schema
from ..storage.encoding import END
from ..storage.scripts import Script, with_source
from ..storage.server import Session
from .copies import RECORDS, Copy, Lost, Partition

Load = Callable[[Sequence[str]], Mapping[str, str]]

WRITE = Script(__package__, "structures", "write")
BATCH = 250  # The time that WATCH takes grows with the square of this.
ENTRIES_PER_CALL = 1000  # About 8 ms of Redis's time, at a million rows.
WRITES_KEPT = 1000  # In the list of changes, from which readers patch the columns that they keep.
ATTEMPTS = 100


class Difference:
    """The operations of lua/write.lua that turn some rows' old entries into their new ones."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.operations: list[Any] = []
        self.totals: Counter[str] = Counter()

    @property
    def size(self) -> int:
        return len(self.operations) // 4

    def replace(self, number: bytes | None, old: str | None, new: str | None) -> None:
        if old == new:
            return
        versions = self._cells(old, -1), self._cells(new, 1)
        before, after = self.schema.differing(*versions)
        self.operations += "row", "", number or "", new or ""
        added = after - before
        overwritten = {name for kind, name, _, _ in added if kind == "word"}
        removed = [entry for entry in before - after if entry[1] not in overwritten]
        for sign, entries in (("-", removed), ("+", added)):
            for kind, name, first, second in entries:
                self.operations += sign + kind, name, first, second

    def _cells(self, record: str | None, sign: int) -> list[str]:
        """Split a record, and add it to the totals or take it from them."""
        if record is None:
            return []
        cells = record.split(END)
        if len(cells) != len(self.schema.cells) + 1:
            raise Lost(f"A record of {self.schema.label} is damaged.")
        self.totals["rows"] += sign
        self.totals["bytes"] += sign * len(record)
        for name, measure in self.schema.totals.items():
            self.totals[name] += sign * measure(cells)
        return cells

    def arguments(self) -> list[Any]:
        counts = (("count", name, step, "") for name, step in self.totals.items() if step)
        return [WRITES_KEPT, *self.operations, *(part for count in counts for part in count)]


def sync(schema: Schema, copy: Copy, ids: Sequence[str], load: Load) -> None:
    """Apply the difference between each row's record and its row. Repeating this is harmless."""
    for partition, own in copy.by_partition(ids).items():
        size, failures = BATCH, 0
        while own:
            done = _attempt(schema, partition, own[:size], load, failures > 0)
            own, whole = own[done:], done == size
            # A smaller batch soon leaves out the row that someone else keeps writing.
            size = min(2 * size, BATCH) if whole else done or -(-size // 4)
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
        while done < len(ids) and difference.size < ENTRIES_PER_CALL:
            number, old = held[2 * done : 2 * done + 2]
            difference.replace(number, old and old.decode(errors="replace"), new.get(ids[done]))
            done += 1
        # Even an unchanged row's guard is touched, to fail a sync that read it earlier.
        commands = [("MSET", *(part for guard in guards[:done] for part in (guard, "")))]
        commands.append(("DEL", *guards[:done]))
        if difference.operations:
            write = WRITE(key, *difference.arguments())
            commands.append(with_source(write) if again else write)  # The server may not know it.
        replies = session.call([("MULTI",), *commands, ("EXEC",)])[-1]
    if replies is None or isinstance(replies[-1], NoScriptError):
        return 0
    for reply in replies:
        if isinstance(reply, Exception):
            failure = server.failure(reply)
            raise failure if failure.full else Lost(f"A key of {schema.label} is damaged: {reply}")
    return done
