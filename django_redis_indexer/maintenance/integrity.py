"""Check that a partition's structures hold just what its records call for.

Each structure has a balance for each row: the sum of the hashes of its stored entries, minus that
of the entries expected from the row's record. Every balance must be zero. Writes continue during
the check, so each call also reads the change log, and rows that changed are skipped.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import lt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..engine.changes import time_of
from ..engine.difference import finish
from ..engine.filling import POSTINGS_BYTES
from ..engine.ranges import edges_of
from ..engine.reader import Lost, Partition
from ..engine.records import MARK, large_field, split_large
from ..engine.structures import Cells, PackedColumn, Postings, SortedSet
from ..exceptions import IndexUnavailable
from ..schema.binding import Schema
from ..storage.batching import batches
from ..storage.encoding import END, SEP, equal_to, starting_with
from ..storage.packing import ALIVE, BLOCK_BYTES, number_bytes
from ..storage.server import Command, Raw, Session
from ..sync.catchup import BATCH
from ..sync.generations import scan

ENTRIES_PER_CALL = 1000
MODULUS = 2**32  # Of a balance.
ROWS_PER_CALL = BLOCK_BYTES  # So that each call reads whole blocks of each column.


def check(schema: Schema, partition: Partition, visit: Callable[[Sequence[str]], None]) -> None:
    """Raise Lost if anything is missing, wrong or spare. ``visit`` gets the rows' ids."""
    _Inspection(schema, partition).run(visit)


class _Inspection:
    def __init__(self, schema: Schema, partition: Partition) -> None:
        self.schema, self.partition, (self.server, self.key) = schema, partition, partition
        version, size = self.server.call_raw("HMGET", self.key, "version", "size")
        self.version, self.size = version or b"0", int(size or 0)
        self.structures: dict[str, SortedSet | Postings] = {**schema.sorted_sets, **schema.postings}
        # These arrays are indexed by row number. The last element stands for all rows added since.
        self.changed = np.zeros(self.size + 1, bool)
        self.balances = {n: np.zeros(self.size + 1, np.int64) for n in ("free", *self.structures)}
        self.totals: Counter[str] = Counter()

    def run(self, visit: Callable[[Sequence[str]], None]) -> None:
        for first in range(0, self.size, ROWS_PER_CALL):
            for ids in batches(self._debit_rows(first), BATCH):
                visit(ids)
        self._credit_free_list()
        for name, sorted_set in self.schema.sorted_sets.items():
            for members in self._walk(sorted_set):
                self._credit(name, members)
        for postings in self.schema.postings.values():
            self._credit_postings(postings)
        for name, balance in self.balances.items():
            if (balance[~self.changed] % MODULUS).any():
                raise self._damage(name, "lacks entries, or has wrong or spare ones")
        self._check_totals()

    def _damage(self, name: str, complaint: str) -> Lost:
        return Lost(f"The key {self.key}:{name} {complaint}.")

    def _places(self, numbers: ArrayLike) -> NDArray[np.int64]:
        return np.minimum(np.asarray(numbers, np.int64), self.size)

    def _credit(self, name: str, entries: Sequence[bytes], after: int = 0) -> None:
        """Add entries to their rows' balances. ``after`` counts the bytes past a row's number."""
        numbers = [int.from_bytes(entry[-4 - after :][:4]) for entry in entries]
        hashes = np.fromiter(map(hash, entries), np.int64) % MODULUS
        np.add.at(self.balances[name], self._places(numbers), hashes)

    def _debit(self, name: str, number: int, entries: Sequence[bytes]) -> None:
        self.balances[name][min(number, self.size)] -= sum(map(hash, entries)) % MODULUS

    def _run_atomically(self, *commands: Command) -> list[Any]:
        """Run commands in MULTI/EXEC, while no row is half written. Record the changed rows."""
        while True:
            state = "HMGET", self.key, "version", "unfinished"
            log = "ZRANGEBYSCORE", f"{self.key}:changes", f"({time_of(self.version)}", "+inf"
            with Session(self.server) as session:
                replies = session.call([("MULTI",), state, log, *commands, Raw(("EXEC",))])[-1]
            for reply in replies:
                if isinstance(reply, Exception):
                    raise Lost(f"A key of {self.schema.label} is damaged: {reply}")
            (version, unfinished), writes, *answers = replies
            if not version:
                raise Lost(f"The key {self.key} is lost.")
            if version != self.version and not (writes and writes[0].startswith(self.version)):
                raise IndexUnavailable(
                    f"{self.schema.label} changed too quickly to be verified. Try again."
                )
            numbers = b"".join(write.partition(b"/")[2] for write in writes)
            self.changed[self._places(np.frombuffer(numbers, ">u4"))] = True
            self.version = version
            if not unfinished:
                return list(answers)
            finish(self.partition)

    # What the records call for.

    def _debit_rows(self, first: int) -> list[str]:
        """Return the ids of the rows."""
        numbers, ids = range(first, first + ROWS_PER_CALL), []
        (records,) = self._run_atomically(
            ("HMGET", f"{self.key}:rows", *map(number_bytes, numbers))
        )
        keys = {column: [b""] * ROWS_PER_CALL for column in self.schema.packed.values()}
        try:
            for number, record in zip(numbers, records, strict=True):
                if not record and number < self.size:
                    self._debit("free", number, [number_bytes(number)])
                elif record and (cells := self._cells(number, record)):
                    self._debit_row(number, cells)
                    ids.append(cells[0])
                    for column, own in keys.items():
                        own[number - first] = column.key(cells)
        except (ValueError, LookupError, ArithmeticError):
            raise self._damage("rows", "has a damaged record") from None
        self._check_columns(first, list(map(bool, records)), keys)
        return ids

    def _debit_row(self, number: int, cells: Cells) -> None:
        for name, structure in self.structures.items():
            self._debit(name, number, entries := structure.entries(cells, number_bytes(number)))
            self.totals[f"postings:{name}"] += len(entries)
        for name, amount_of in self.schema.totals.items():
            self.totals[name] += amount_of(cells)

    def _cells(self, number: int, record: bytes) -> Cells | None:
        """Return all the slots of a record, or None if the large ones have since changed."""
        slots = record.decode().split(END)
        if len(slots) != self.schema.slots:
            raise ValueError
        if not (marks := [at for at, slot in enumerate(slots) if slot.startswith(MARK)]):
            return slots
        fields = [large_field(at, number_bytes(number)) for at in marks]
        (large,) = self._run_atomically(("HMGET", f"{self.key}:large", *fields))
        for at, slot in zip(marks, large, strict=True):
            slots[at] = (slot or b"").decode()
        if split_large(slots)[0].encode() == record:
            return slots
        if not self.changed[min(number, self.size)]:
            raise self._damage("large", "lacks a value, or has a wrong one")
        return None

    def _check_columns(
        self, first: int, alive: list[bool], keys: dict[PackedColumn, list[bytes]]
    ) -> None:
        """Writers store only the limbs that a key needs, so all other limbs must be zero."""
        expected: dict[str, Any] = {ALIVE: np.array(alive, "u1")}
        for column, own in keys.items():
            padded = np.array(own, f"S{8 * column.packing.limbs}")
            limbs = padded.view(">u8").reshape(ROWS_PER_CALL, -1).T.astype("<u8")
            expected.update(zip(column.limbs, limbs, strict=True))
        commands = []
        for limb, values in expected.items():
            start = first * values.itemsize // BLOCK_BYTES
            fields = (f"{limb}:{start + n}" for n in range(values.itemsize))
            commands.append(("HMGET", f"{self.key}:columns", *fields))
        for (limb, values), blocks in zip(
            expected.items(), self._run_atomically(*commands), strict=True
        ):
            if any(block is not None and len(block) != BLOCK_BYTES for block in blocks):
                raise self._damage("columns", "has a block of the wrong length")
            held = np.frombuffer(b"".join(b or bytes(BLOCK_BYTES) for b in blocks), values.dtype)
            if not self.changed[self._places(first + np.flatnonzero(held != values))].all():
                raise self._damage("columns", f"has a wrong value in {limb}")

    # What the structures hold.

    def _credit_free_list(self) -> None:
        """Writers use only the end of the list, so the other numbers keep their places."""
        key, start = f"{self.key}:free", 0
        while numbers := self._run_atomically(("LRANGE", key, start, start + ENTRIES_PER_CALL - 1))[
            0
        ]:
            self._credit("free", numbers)
            start += len(numbers)

    def _credit_postings(self, postings: Postings) -> None:
        sizes: Counter[bytes] = Counter()
        for entries in self._walk(postings):
            self._credit(postings.name, entries, postings.after)
            sizes.update(entry.partition(b"\1")[0] for entry in entries if postings.counted)
        if postings.counted:
            self._check_counts(postings, {t.decode(errors="replace"): n for t, n in sizes.items()})

    def _walk(self, structure: SortedSet | Postings) -> Iterator[list[bytes]]:
        """Yield each entry once, in order, however writes split and shift the blocks meanwhile."""
        key, last = f"{self.key}:{structure.name}", b""
        while True:
            before, after, negative, positive = self._run_atomically(
                ("ZREVRANGEBYLEX", key, b"[" + last, "-", "LIMIT", 0, 2),
                ("ZRANGEBYLEX", key, b"(" + last, "+", "LIMIT", 0, ENTRIES_PER_CALL),
                ("ZRANGEBYSCORE", key, "-inf", "(0", "LIMIT", 0, 1),
                ("ZRANGEBYSCORE", key, "(0", "+inf", "LIMIT", 0, 1),
            )
            entries = distinct = [*reversed(before), *after]
            if isinstance(structure, Postings):
                entries = distinct = [e for b in entries for e in self._postings_in(structure, b)]
            elif structure is self.schema.ids:  # Writers would never find a second row with an id.
                distinct = [entry[:-4] for entry in entries]
            if negative or positive or not all(map(lt, distinct, distinct[1:])):
                raise self._damage(structure.name, "has entries twice, or out of order")
            yield [entry for entry in entries if entry > last]
            if len(after) < ENTRIES_PER_CALL:
                return
            last = entries[-1]

    def _postings_in(self, postings: Postings, block: bytes) -> list[bytes]:
        (term, _, data), width = block.partition(b"\1"), postings.width
        if not data or len(data) % width:
            raise self._damage(postings.name, "has a block of the wrong length")
        return [term + b"\1" + data[at : at + width] for at in range(0, len(data), width)]

    # Counts and totals.

    def _check_counts(self, postings: Postings, sizes: dict[str, int]) -> None:
        """Check the counts. Read a mismatch again, since a write may have changed the count."""
        key, held = f"{self.key}:{postings.name}:counts", dict[str, str]()
        for found in scan(self.server, "HSCAN", key, batch=ENTRIES_PER_CALL):
            held.update(zip(found[::2], found[1::2], strict=True))
        expected = postings.counts(sizes.items())
        expected |= {
            t: n for t, n in sizes.items() if t in held or n * postings.width > POSTINGS_BYTES
        }
        for field in held.keys() | expected.keys():
            if held.get(field) != str(expected.get(field)):
                self._check_count(postings, field)

    def _check_count(self, postings: Postings, field: str) -> None:
        key, is_prefix = f"{self.key}:{postings.name}", field.endswith(SEP)
        span = starting_with(field[:-1]) if is_prefix else equal_to(field)
        held, blocks = self._run_atomically(
            ("HGET", f"{key}:counts", field), ("ZRANGEBYLEX", key, *edges_of([span]))
        )
        count = sum(len(block.partition(b"\1")[2]) for block in blocks) // postings.width
        may_lack = not count or (
            postings.counted == "vocabulary" and len(blocks) < 2 and not is_prefix
        )
        if (held != b"%d" % count or not count) if held else not may_lack:
            raise self._damage(f"{postings.name}:counts", "has a wrong count")

    def _check_totals(self) -> None:
        """Check the totals, unless a write during the inspection has made them incomparable."""
        names = [*self.schema.totals, *(f"postings:{name}" for name in self.schema.postings)]
        totals = self._run_atomically(*(("HGET", self.key, name) for name in names))
        for name, total in zip(names, totals, strict=True):
            if not self.changed.any() and int(total or 0) != self.totals[name]:
                raise Lost(f"The key {self.key} has a wrong total in {name}.")
