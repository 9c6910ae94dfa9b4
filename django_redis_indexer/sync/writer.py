"""Make Redis hold what the database holds for some rows.

Watching before the rows are read is what orders concurrent syncs, with no clock or version:
one that read a row before another wrote it fails, and reads again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from ..exceptions import IndexUnavailable
from ..indexes.schema import Schema
from ..storage.encoding import END
from ..storage.scripts import Command
from ..storage.server import Session
from .copies import Copy, Lost, Partition

Load = Callable[[Sequence[str]], Mapping[str, str]]

BATCH = 250  # The time that WATCH takes grows with the square of this.
ENTRIES_PER_CALL = 1000  # About 6 ms of Redis's time, at a million rows.
CHANGES_KEPT = 2000  # For reads that take several calls: see query/scan.py.
ATTEMPTS = 100


class Difference:
    """The commands that turn some rows' old records and entries into their new ones."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.records: list[str] = []
        self.deleted: list[str] = []
        self.added: defaultdict[str, list[str]] = defaultdict(list)
        self.removed: defaultdict[str, list[str]] = defaultdict(list)
        self.totals: Counter[str] = Counter()
        self.size = 0

    def replace(self, row_id: str, old: str | None, new: str | None) -> None:
        if old == new:
            return
        if new is None:
            self.deleted.append(row_id)
        else:
            self.records += row_id, new
        versions = self._cells(old, -1), self._cells(new, 1)
        affected = self.schema.differing(*versions)
        before, after = (
            self.schema.members(cells, affected) if cells else {} for cells in versions
        )
        for first, second, found in ((after, before, self.added), (before, after, self.removed)):
            for name, members in first.items():
                if changed := members - second[name] if second else members:
                    found[name] += changed
                    self.size += len(changed)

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

    def commands(self, key: str) -> list[Command]:
        commands: list[Command] = []
        totals = self.totals.copy()
        if self.records:
            commands.append(("HSET", f"{key}:rows", *self.records))
        if self.deleted:
            commands.append(("HDEL", f"{key}:rows", *self.deleted))
        for name, members in self.removed.items():
            commands.append(("ZREM", f"{key}:{name}", *members))
            totals[f"size:{name}"] -= len(members)
        for name, members in self.added.items():
            scored = ["0"] * (2 * len(members))
            scored[1::2] = members
            commands.append(("ZADD", f"{key}:{name}", *scored))
            totals[f"size:{name}"] += len(members)
        return commands + [("HINCRBY", key, name, step) for name, step in totals.items() if step]

    def changed(self) -> list[str]:
        return self.records[::2] + self.deleted


def sync(schema: Schema, copy: Copy, ids: Sequence[str], load: Load) -> None:
    """Apply the difference between each row's record and its row. Repeating this is harmless."""
    for partition, own in copy.by_partition(ids).items():
        size, failures = BATCH, 0
        while own:
            done = _attempt(schema, partition, own[:size], load)
            own, whole = own[done:], done == size
            # A smaller batch soon leaves out the row that someone else keeps writing.
            size = min(2 * size, BATCH) if whole else done or -(-size // 4)
            failures = 0 if done else failures + 1
            if failures == ATTEMPTS:
                raise IndexUnavailable(f"Other writers kept changing a row of {schema.label}.")


def _attempt(schema: Schema, partition: Partition, ids: Sequence[str], load: Load) -> int:
    """Return how many of the rows, from the first, are now in step."""
    server, key = partition
    # One hash holds all records, so each row has a key that exists only to be watched.
    guards = [f"{key}:sync:{row_id}" for row_id in ids]
    with Session(server) as session:
        _, built, old = session.call(
            [
                ("WATCH", f"{key}:built", *guards),
                ("EXISTS", f"{key}:built"),
                ("HMGET", f"{key}:rows", *ids),
            ]
        )
        if not built:
            raise Lost(f"Redis at {server.address} does not have {schema.label}.")
        new, difference, done = load(ids), Difference(schema), 0
        while done < len(ids) and difference.size < ENTRIES_PER_CALL:
            difference.replace(ids[done], old[done], new.get(ids[done]))
            done += 1
        # Even an unchanged row's guard is touched, to fail a sync that read it earlier.
        touch = [("MSET", *(part for guard in guards[:done] for part in (guard, "")))]
        commands = [*touch, ("DEL", *guards[:done]), *difference.commands(key)]
        if changed := difference.changed():
            commands += [
                ("RPUSH", f"{key}:changes", *changed),
                ("LTRIM", f"{key}:changes", -CHANGES_KEPT, -1),
                ("HINCRBY", key, "changes", len(changed)),
            ]
        replies = session.call([("MULTI",), *commands, ("EXEC",)])[-1]
    for reply in replies or ():
        if isinstance(reply, Exception):
            raise Lost(f"A key of {schema.label} is damaged: {reply}")
    return 0 if replies is None else done


def fill(schema: Schema, copy: Copy, records: Mapping[str, str]) -> None:
    """Write rows to a generation that only its builder writes, and so needs no WATCH."""
    for (server, key), own in copy.by_partition(records).items():
        with Session(server) as session:
            (held,) = session.call([("HMGET", f"{key}:rows", *own)])
            difference = Difference(schema)
            for row_id, old in zip(own, held, strict=True):
                difference.replace(row_id, old, records[row_id])
                if difference.size >= ENTRIES_PER_CALL or row_id is own[-1]:
                    session.call(difference.commands(key))
                    difference = Difference(schema)
