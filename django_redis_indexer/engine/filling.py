"""Write many new rows to a partition that only its builder writes, and so needs no WATCH."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import numpy as np

from ..storage.batching import batches
from ..storage.encoding import END
from ..storage.packing import ALIVE, number_bytes
from ..storage.server import Argument, Command, Script, Server, Session
from .layout import Layout
from .reader import Partition
from .records import LARGE, large_field, split_large
from .structures import Cells, PackedColumn, Postings

FILL = Script(__package__, "fill")
POSTINGS_BYTES = 1000  # Of one block, after its term. Also in lua/structures.lua.
ENTRIES_PER_CALL = 1000
CALL_BYTES = 1_000_000
MEMORY_BYTES = 64_000_000  # Postings wait in the builder until they take this much.
TERM_BYTES = 200  # What Python needs for each term beside its postings.
# Each term's postings, by the partition's number and the name of their structure.
Runs = dict[tuple[int, str], dict[str, bytes]]


def fill(
    layout: Layout, partition: Partition, records: Sequence[str]
) -> dict[str, dict[str, bytes]]:
    """Write everything but the postings.

    Return those, so that many batches' are written together.
    """
    rows = [record.split(END) for record in records]
    first: Any = ""  # The first call numbers the rows.
    for limbs in batches([*_columns(layout, rows)], 3 * ENTRIES_PER_CALL):
        (first,) = _stream(partition.server, [[FILL(partition.key, len(rows), first, *limbs)]])
    numbers = list(map(number_bytes, range(first, first + len(rows))))
    _stream(partition.server, _commands(layout, partition.key, numbers, records, rows))
    return {name: postings.by_term(numbers, rows) for name, postings in layout.postings.items()}


def _stream(server: Server, trips: Iterable[list[Command]]) -> list[Any]:
    """Send batches of commands, building each while Redis runs the last. Return the final replies.

    Redis serves other clients between two batches.
    """
    with Session(server) as session:
        session.send([("PING",)])  # A session's first call may be sent twice.
        for commands in trips:
            session.receive()
            session.send(commands)
        return session.receive()


def _columns(layout: Layout, rows: Sequence[Cells]) -> Iterator[Argument]:
    yield from (ALIVE, 1, b"\1" * len(rows))
    for column in layout.packed.values():
        yield from _limbs(column, rows)


def _limbs(column: PackedColumn, rows: Sequence[Cells]) -> Iterator[Argument]:
    keys = list(map(column.packing.key, map(itemgetter(column.reads[0].position), rows)))
    depth = min(-(-max(map(len, keys)) // 8), column.packing.limbs)
    limbs = np.array(keys, f"S{8 * depth or 8}").view(">u8").reshape(len(rows), -1)
    for number in range(depth):
        # Rows with short keys need no block in the deeper limbs.
        used = np.flatnonzero(limbs[:, number])
        values = limbs[: used[-1] + 1 if len(used) else 0, number].astype("<u8").tobytes()
        yield from (column.limb(number), 8, values)


def _commands(
    layout: Layout, key: str, numbers: list[bytes], records: Sequence[str], rows: Sequence[Cells]
) -> Iterator[list[Command]]:
    totals = {name: sum(map(amount_of, rows)) for name, amount_of in layout.totals.items()}
    totals |= {"rows": len(rows), "bytes": sum(map(len, records))}
    short, large = dict(zip(numbers, records, strict=True)), dict[bytes, str]()
    for number, record, slots in zip(numbers, records, rows, strict=True):
        if len(record) > LARGE:
            short[number], own = split_large(slots)
            large |= {large_field(at, number): slot for at, slot in own.items()}
    totals |= {"size:large": len(large), "large-bytes": sum(map(len, large.values()))}
    for name, fields in ("rows", short), ("large", large):
        size = max(1, CALL_BYTES * len(fields) // (sum(map(len, fields.values())) + 1))
        for part in batches([*fields.items()], min(size, ENTRIES_PER_CALL)):
            yield [("HSET", f"{key}:{name}", *chain.from_iterable(part))]
    for sorted_set in layout.sorted_sets.values():
        members = list(chain.from_iterable(map(sorted_set.entries, rows, numbers)))
        totals[f"size:{sorted_set.name}"] = len(members)
        yield from _additions(f"{key}:{sorted_set.name}", sorted(members))
    yield [("HINCRBY", key, name, step) for name, step in totals.items()]


def _additions(key: str, members: Sequence[bytes]) -> Iterator[list[Command]]:
    """Redis is quickest with members that are in order."""
    for part in batches(members, ENTRIES_PER_CALL):
        scored = [b"0"] * (2 * len(part))
        scored[1::2] = part
        yield [("ZADD", key, *scored)]


def _blocks(term: bytes, data: bytes | bytearray, width: int) -> list[bytes]:
    """Sort a term's postings, and cut them up. ``term`` ends with its separator."""
    if len(data) == width:
        return [term + data]
    postings, size = np.frombuffer(data, f"S{width}").copy(), POSTINGS_BYTES // width * width
    postings.sort(kind="stable")  # A stable sort is fast on runs that are already in order.
    data = postings.tobytes()
    return [term + data[at : at + size] for at in range(0, len(data), size)]


class PostingsWriter:
    """Buffers postings.

    If they outgrow MEMORY_BYTES, it writes them and merges blocks at the end.
    """

    def __init__(self, layout: Layout, partitions: Sequence[Partition]) -> None:
        self.layout, self.partitions = layout, partitions
        self.waiting: defaultdict[tuple[int, str], defaultdict[str, bytearray]]
        self.waiting = defaultdict(lambda: defaultdict(bytearray))
        self.bytes, self.spilled, self.totals = 0, False, Counter[str]()

    def add(self, runs: Runs) -> None:
        for place, run in runs.items():
            waiting, postings = self.waiting[place], self.layout.postings[place[1]]
            known, size = len(waiting), sum(map(len, run.values()))
            for term, data in run.items():
                waiting[term].extend(data)
            self.bytes += size + TERM_BYTES * (len(waiting) - known)
            self.totals[f"postings:{postings.name}"] += size // postings.width
        if self.bytes > MEMORY_BYTES:
            self._write()
            self.spilled = True

    def finish(self) -> None:
        self._write()
        for partition in self.partitions:
            for postings in self.layout.postings.values():
                if self.spilled:
                    _stream(partition.server, _merging(partition, postings))
                server, key = partition
                size = server.call("HLEN", f"{key}:{postings.name}:counts")
                server.call("HSET", key, f"size:{postings.name}:counts", size)

    def _write(self) -> None:
        while self.waiting:
            (position, name), run = self.waiting.popitem()
            postings, partition = self.layout.postings[name], self.partitions[position]
            _stream(partition.server, self._commands(partition.key, postings, run))
        self.bytes = 0

    def _commands(
        self, key: str, postings: Postings, run: Mapping[str, bytearray]
    ) -> Iterator[list[Command]]:
        name, width = postings.name, postings.width
        sizes = {term: len(data) // width for term, data in run.items()}
        yield [("HINCRBY", key, f"postings:{name}", sum(sizes.values()))]
        for terms in batches(sorted(run), ENTRIES_PER_CALL):
            blocks = (_blocks(term.encode() + b"\1", run[term], width) for term in terms)
            yield from _replacing(key, name, [], list(chain.from_iterable(blocks)))
        counts = postings.counts(sizes.items())
        if postings.counted == "vocabulary" and not self.spilled:
            counts |= {term: n for term, n in sizes.items() if n > POSTINGS_BYTES // width}
        yield from _counting(f"{key}:{name}:counts", counts, adding=self.spilled)


def _counting(key: str, counts: Mapping[Any, int], adding: bool) -> Iterator[list[Command]]:
    for part in batches([*counts.items()], ENTRIES_PER_CALL):
        steps: list[Command] = [("HINCRBY", key, *pair) for pair in part if adding]
        yield steps or [("HSET", key, *chain.from_iterable(part))]


def _replacing(
    key: str, name: str, old: Sequence[bytes], new: Sequence[bytes]
) -> Iterator[list[Command]]:
    yield [("HINCRBY", key, f"size:{name}", len(new) - len(old))]
    for part in batches(old, ENTRIES_PER_CALL):
        yield [("ZREM", f"{key}:{name}", *part)]
    yield from _additions(f"{key}:{name}", new)


def _merging(partition: Partition, postings: Postings) -> Iterator[list[Command]]:
    """Merge each term's blocks, which were written at different times and may overlap."""
    (server, key), name = partition, postings.name
    old: list[bytes] = []
    new: list[bytes] = []
    counts: dict[bytes, int] = {}
    every = blocks_of(server, f"{key}:{name}")
    # Only terms that the scan has passed are replaced, so the scan never sees the new blocks.
    for term, group in groupby(every, key=lambda block: block[: block.index(b"\1") + 1]):
        if len(own := list(group)) > 1:
            old += own
            data = b"".join([block[len(term) :] for block in own])
            new += _blocks(term, data, postings.width)
            counts[term[:-1]] = len(data) // postings.width
        if len(old) >= ENTRIES_PER_CALL:
            yield from _replacing(key, name, old, new)
            old, new = [], []
    yield from _replacing(key, name, old, new)
    if postings.counted == "vocabulary":
        yield from _counting(f"{key}:{name}:counts", counts, adding=False)


def blocks_of(server: Server, key: str) -> Iterable[bytes]:
    low = b"-"
    while found := server.call_raw("ZRANGEBYLEX", key, low, "+", "LIMIT", 0, ENTRIES_PER_CALL):
        yield from found
        low = b"(" + found[-1]
