"""Check that a partition's structures hold just what its records call for.

Writes go on meanwhile. So what differs between two calls is only a suspect, and counts as damage
once a single call has shown it. Such a call first waits for the write of a large row to finish.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.difference import finish
from ..engine.ranges import edges_of
from ..engine.reader import Lost, Partition
from ..engine.records import MARK, large_field, split_large
from ..engine.structures import Cells, Postings
from ..schema.binding import Schema
from ..storage.batching import batches
from ..storage.encoding import END, SEP, equal_to, starting_with
from ..storage.packing import ALIVE, BLOCK_BYTES, number_bytes
from ..storage.server import Command, Raw, Script, Session
from ..sync.generations import scan

CHECK = Script(__package__, "check")
ENTRIES_PER_CALL = 1000
ROWS_PER_CALL = BLOCK_BYTES // 4  # Their values are whole blocks of a layer, or part of one.

Entry = tuple[str, str, bytes | str]  # The kind of structure, its name, and what it should hold.
# A row's number, its record or nothing if the number is free, and some entries.
Claim = tuple[bytes, bytes, Iterable[Entry]]


def check(schema: Schema, partition: Partition, visit: Callable[[list[str]], None]) -> None:
    """Raise Lost if anything is missing, wrong or spare. ``visit`` gets the id of every row."""
    _Inspection(schema, partition).run(visit)


class _Inspection:
    def __init__(self, schema: Schema, partition: Partition) -> None:
        self.schema, self.server, self.key = schema, *partition
        self.partition = partition
        self.version, size = self.server.call_raw("HMGET", self.key, "version", "size")
        self.size = int(size or 0)
        self.totals: Counter[str] = Counter()
        # Each row's postings, less those that its record calls for. The last is for later numbers.
        self.surplus = {name: np.zeros(self.size + 1, np.int32) for name in schema.postings}
        self.widths = {ALIVE: 1}
        for column in schema.packed.values():
            self.widths |= {column.layer(depth): 8 for depth in range(column.packing.layers)}

    def run(self, visit: Callable[[list[str]], None]) -> None:
        schema = self.schema
        for postings in schema.postings.values():  # First, since check.lua relies on their order.
            self._count_postings(postings)
        # To the end of the last block, since a new row expects to find zeros there.
        for first in range(0, self.size + -self.size % BLOCK_BYTES, ROWS_PER_CALL):
            if ids := self._check_rows(first):
                visit(ids)
        for postings in schema.postings.values():
            if self.surplus[postings.name].any():
                self._find_spare_postings(postings)
        self._check_free_list()
        self._check_totals()

    def _damage(self, name: str, complaint: str) -> Lost:
        return Lost(f"The key {self.key}:{name} {complaint}.")

    def _at_once(self, *commands: Command) -> list[Any]:
        commands = (("MULTI",), ("HEXISTS", self.key, "unfinished"), *commands, Raw(("EXEC",)))
        while True:
            with Session(self.server) as session:
                replies: list[Any] = session.call(commands)[-1]
            for reply in replies:
                if isinstance(reply, Exception):
                    raise Lost(f"A key of {self.schema.label} is damaged: {reply}")
            if not replies[0]:
                return replies[1:]
            finish(self.partition)

    def _require(self, sign: str, claims: Iterable[Claim], complaint: str) -> None:
        """Have Lua look for entries that must be there ("+"), or must not ("-")."""
        calls: list[list[Any]] = [[]]
        for number, record, entries in claims:
            calls[-1] += "row", number, record
            for kind, name, entry in entries:
                if len(calls[-1]) >= 3 * ENTRIES_PER_CALL:
                    calls.append(["row", number, record])
                calls[-1] += sign + kind, name, entry
        for operations in filter(None, calls):
            # A large row's entries fill many calls, so its record is sent only to confirm damage.
            without_record = ["any", operations[1], "", *operations[3:]]
            if self._check(without_record) and (found := self._check(operations)):
                raise self._damage(found, complaint)

    def _check(self, operations: list[Any]) -> str | None:
        while (found := self.server.call(*CHECK(self.key, *operations))) == 0:
            finish(self.partition)
        return str(found) if found else None

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, ArithmeticError):
            raise self._damage("rows", "has a damaged record") from None

    def _cells(self, number: bytes, record: bytes) -> Cells | None:
        """Return all the slots of a record, or None if the row has changed since it was read."""
        slots = record.decode().split(END)
        if len(slots) != self.schema.slots:
            raise ValueError
        if not (marks := [at for at, slot in enumerate(slots) if slot.startswith(MARK)]):
            return slots
        now, large = self._at_once(
            ("HGET", f"{self.key}:rows", number),
            ("HMGET", f"{self.key}:large", *(large_field(at, number) for at in marks)),
        )
        for at, slot in zip(marks, large, strict=True):
            slots[at] = (slot or b"").decode()
        if now == record and split_large(slots)[0].encode() != record:
            raise self._damage("large", "lacks a value, or has a wrong one")
        return slots if now == record else None

    # Records and columns.

    def _check_rows(self, first: int) -> list[str]:
        records, layers = self._read_rows(first)
        claims: list[Claim] = []
        with self._parsing():
            present = {at: each for at, each in enumerate(records) if each is not None}
            read = {at: self._cells(number_bytes(first + at), each) for at, each in present.items()}
            rows = {at: cells for at, cells in read.items() if cells}
            for at, cells in rows.items():
                number = number_bytes(first + at)
                entries = list(self._entries(cells, number))
                claims.append((number, records[at], entries))
                names = Counter(name for kind, name, _ in entries if kind == "posting")
                for name, count in names.items():
                    self.surplus[name][min(first + at, self.size)] -= count
                    self.totals[f"postings:{name}"] += count
                self.totals.update(
                    {n: amount_of(cells) for n, amount_of in self.schema.totals.items()}
                )
            wrong = len(rows) == len(read) and next(self._wrong_layers(rows, layers), None)
        if wrong:
            raise self._damage("columns", f"has a wrong value in {wrong}")
        self._require("+", claims, "lacks entries, or has wrong ones")
        return [cells[0] for cells in rows.values()]

    def _entries(self, cells: Cells, number: bytes) -> Iterator[Entry]:
        for name, sorted_set in self.schema.sorted_sets.items():
            yield from (("member", name, entry) for entry in sorted_set.entries(cells, number))
        for name, postings in self.schema.postings.items():
            yield from (("posting", name, entry) for entry in postings.entries(cells, number))

    def _read_rows(self, first: int) -> tuple[list[Any], dict[str, NDArray[Any]]]:
        """Return the records of some row numbers, and their values in every layer."""
        numbers = range(first, first + ROWS_PER_CALL)
        fields = {}
        for name, width in self.widths.items():
            starts = range(first * width, numbers.stop * width, BLOCK_BYTES)
            fields[name] = [f"{name}:{at // BLOCK_BYTES}" for at in starts]
        every = [field for own in fields.values() for field in own]
        records, found = self._at_once(
            ("HMGET", f"{self.key}:rows", *map(number_bytes, numbers)),
            ("HMGET", f"{self.key}:columns", *every),
        )
        if any(block is not None and len(block) != BLOCK_BYTES for block in found):
            raise self._damage("columns", "has a block of the wrong length")
        blocks, layers = dict(zip(every, found, strict=True)), {}
        for name, width in self.widths.items():
            data = b"".join([blocks[field] or bytes(BLOCK_BYTES) for field in fields[name]])
            offset = first * width % BLOCK_BYTES
            layers[name] = np.frombuffer(data, f"<u{width}", ROWS_PER_CALL, offset)
        return records, layers

    def _wrong_layers(
        self, rows: dict[int, Cells], layers: dict[str, NDArray[Any]]
    ) -> Iterator[str]:
        """Writers store only a key's own words, so all others must be zero, as a free row's are."""
        alive = np.zeros(ROWS_PER_CALL, bool)
        alive[list(rows)] = True
        if (layers[ALIVE] != alive).any():
            yield ALIVE
        for column in self.schema.packed.values():
            keys = np.zeros(ROWS_PER_CALL, f"S{8 * column.packing.layers}")
            keys[list(rows)] = list(map(column.key, rows.values()))
            for depth, words in enumerate(keys.view(">u8").reshape(ROWS_PER_CALL, -1).T):
                if (layers[column.layer(depth)] != words).any():
                    yield column.layer(depth)

    # Postings and their counts.

    def _walk(self, postings: Postings) -> Iterator[tuple[list[bytes], list[int], bytes]]:
        """Yield the terms of some blocks, how many postings each has, and all those postings."""
        key, width, last = f"{self.key}:{postings.name}", postings.width, b""
        while True:
            # The last block is read again, so that its order to the next is seen in one call.
            blocks = self.server.call_raw(
                "ZRANGEBYLEX", key, b"[" + last, "+", "LIMIT", 0, ENTRIES_PER_CALL
            )
            if not blocks:
                return
            terms, _, parts = zip(*(block.partition(b"\1") for block in blocks), strict=True)
            if not all(part and not len(part) % width for part in parts):
                raise self._damage(postings.name, "has a block of the wrong length")
            counts, data = [len(part) // width for part in parts], b"".join(parts)
            each = np.frombuffer(data, f"S{width}")
            rising = each[1:] > each[:-1]
            new_term = np.fromiter(map(bytes.__ne__, terms, terms[1:]), bool, len(terms) - 1)
            rising[np.cumsum(counts)[:-1][new_term] - 1] = True
            if not rising.all():
                raise self._damage(postings.name, "has postings twice, or out of order")
            seen = blocks[0] == last
            if blocks[seen:]:
                yield list(terms[seen:]), counts[seen:], data[seen * len(parts[0]) :]
            if len(blocks) < ENTRIES_PER_CALL:
                return
            last = blocks[-1]

    def _places(self, postings: Postings, data: bytes) -> NDArray[Any]:
        """Return each posting's place in ``surplus``."""
        width = postings.width
        numbers: Any = np.ndarray((len(data) // width,), ">u4", data, postings.before, (width,))
        return np.asarray(np.minimum(numbers, self.size))

    def _count_postings(self, postings: Postings) -> None:
        sizes: Counter[str] = Counter()
        blocks: Counter[str] = Counter()
        for terms, counts, data in self._walk(postings):
            np.add.at(self.surplus[postings.name], self._places(postings, data), 1)
            for term, count in zip(terms, counts, strict=True) if postings.counted else ():
                sizes[name := term.decode(errors="replace")] += count
                blocks[name] += 1
        if not postings.counted:
            return
        key, held = f"{self.key}:{postings.name}:counts", dict[str, str]()
        for found in scan(self.server, "HSCAN", key, batch=ENTRIES_PER_CALL):
            held.update(zip(found[::2], found[1::2], strict=True))
        due = postings.counts(sizes.items())
        due |= {term: n for term, n in sizes.items() if blocks[term] > 1 or term in held}
        for field in held.keys() | due.keys():
            if held.get(field) != str(due.get(field)):
                self._check_count(postings, field)

    def _find_spare_postings(self, postings: Postings) -> None:
        width, cut = postings.width, postings.before
        for terms, counts, data in self._walk(postings):
            places = np.flatnonzero(self.surplus[postings.name][self._places(postings, data)])
            blocks = np.cumsum(counts).searchsorted(places, "right")
            held: dict[bytes, set[bytes]] = {}
            for place, block in zip(places.tolist(), blocks.tolist(), strict=True):
                posting = data[place * width : (place + 1) * width]
                entry = terms[block] + b"\1" + posting
                held.setdefault(posting[cut : cut + 4], set()).add(entry)
            for numbers in batches(list(held), ROWS_PER_CALL):
                records = self.server.call_raw("HMGET", f"{self.key}:rows", *numbers)
                claims: list[Claim] = []
                for number, record in zip(numbers, records, strict=True):
                    with self._parsing():
                        cells = record and self._cells(number, record)
                        due = postings.entries(cells, number) if cells else ()
                    if spare := held[number].difference(due):
                        entries = [("posting", postings.name, entry) for entry in spare]
                        claims.append((number, record or b"", entries))
                self._require("-", claims, "has spare entries")

    def _check_count(self, postings: Postings, field: str) -> None:
        key, is_prefix = f"{self.key}:{postings.name}", field.endswith(SEP)
        span = starting_with(field[:-1]) if is_prefix else equal_to(field)
        held, blocks = self._at_once(
            ("HGET", f"{key}:counts", field), ("ZRANGEBYLEX", key, *edges_of([span]))
        )
        count = sum(len(block.partition(b"\1")[2]) for block in blocks) // postings.width
        may_lack = not count or (
            postings.counted == "vocabulary" and len(blocks) < 2 and not is_prefix
        )
        if (held != b"%d" % count or not count) if held else not may_lack:
            raise self._damage(f"{postings.name}:counts", "has a wrong count")

    # The partition as a whole.

    def _check_free_list(self) -> None:
        """probe.lua has checked its length, so it is right if it has each free number once."""
        key, start = f"{self.key}:free", 0
        listed = np.zeros(self.size, bool)
        while numbers := self.server.call_raw("LRANGE", key, start, start + ROWS_PER_CALL - 1):
            start += len(numbers)
            records = self.server.call_raw("HMGET", f"{self.key}:rows", *numbers)
            for number, record in zip(numbers, records, strict=True):
                at = int.from_bytes(number)
                if len(number) == 4 and at < self.size and not record and not listed[at]:
                    listed[at] = True
                    continue
                places, used, size = self._at_once(
                    ("LPOS", key, number, "COUNT", 2),
                    ("HEXISTS", f"{self.key}:rows", number),
                    ("HGET", self.key, "size"),
                )
                is_free = len(number) == 4 and at < int(size or 0) and not used
                if len(places) > is_free:
                    raise self._damage("free", "has a number twice, or one that is not free")

    def _check_totals(self) -> None:
        """These prove nothing if a write came during the count."""
        names = [*self.schema.totals, *(f"postings:{name}" for name in self.schema.postings)]
        ((version, *totals),) = self._at_once(("HMGET", self.key, "version", *names))
        for name, total in zip(names, totals, strict=True):
            if version == self.version and int(total or 0) != self.totals[name]:
                raise Lost(f"The key {self.key} has a wrong total in {name}.")
