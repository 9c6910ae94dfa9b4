"""Write many new rows to a generation that only its builder writes, and so needs no WATCH."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np

from ..schema.binding import Schema
from ..schema.structures import Cells, Dictionary, PackedColumn, Postings
from ..storage.batching import batches
from ..storage.encoding import END
from ..storage.packing import ALIVE, number_bytes
from ..storage.server import Command, Script, Server, Session
from .generations import Generation, Partition

FILL = Script(__package__, "fill")
POSTINGS_BYTES = 1000  # Of one block, after its term. Also in lua/structures.lua.
ENTRIES_PER_CALL = 1000
CALL_BYTES = 1_000_000
MEMORY_BYTES = 64_000_000  # Postings wait in the builder until they take this much.
TERM_BYTES = 200  # What Python needs for each term beside its postings.
# Each term's postings, by the partition's number and the name of their structure.
Runs = dict[tuple[int, str], dict[str, bytes]]


def fill(schema: Schema, generation: Generation, records: Mapping[str, str]) -> Runs:
    """Write all but the postings, which are returned since they are best written together."""
    runs: Runs = {}
    for partition, ids in generation.by_partition(records).items():
        texts = [records[row_id] for row_id in ids]
        rows = [text.split(END) for text in texts]
        with Session(partition.server) as session:
            session.call([("PING",)])  # A session's first call may be sent twice.
            (first,) = session.call([FILL(partition.key, len(rows), *_columns(schema, rows))])
            numbers = [number_bytes(first + n) for n in range(len(rows))]
            for command in _commands(schema, partition.key, numbers, texts, rows):
                session.call(command)
        for postings in schema.postings.values():
            runs[generation.partitions.index(partition), postings.name] = _run(
                postings, numbers, rows
            )
    return runs


def _columns(schema: Schema, rows: Sequence[Cells]) -> Iterator[Any]:
    yield from ("words", ALIVE, 1, b"\1" * len(rows))
    for column in schema.packed.values():
        yield from _layers(column, rows)
    for dictionary in schema.dictionaries.values():
        yield from _values(dictionary, rows)


def _layers(column: PackedColumn, rows: Sequence[Cells]) -> Iterator[Any]:
    keys = list(map(column.key, rows))
    depth = -(-max(map(len, keys)) // 8)
    words = np.array(keys, f"S{8 * depth or 8}").view(">u8").reshape(len(rows), -1)
    for number in range(depth):
        # Rows with short keys need no block in the deeper layers.
        used = np.flatnonzero(words[:, number])
        values = words[: used[-1] + 1 if len(used) else 0, number].astype("<u8").tobytes()
        yield from ("words", column.layer(number), 8, values)


def _values(dictionary: Dictionary, rows: Sequence[Cells]) -> Iterator[Any]:
    values = [cells[dictionary.reads[0].position] for cells in rows]
    counts = Counter(values)
    places = {value: n for n, value in enumerate(counts, 1)}
    listed = json.dumps(list(counts.items()), ensure_ascii=False)
    yield from ("values", dictionary.name, listed, json.dumps(list(map(places.get, values))))


def _commands(
    schema: Schema, key: str, numbers: list[bytes], texts: list[str], rows: list[list[str]]
) -> Iterator[list[Command]]:
    """Yield the commands for one trip at a time, so that Redis serves others in between."""
    totals = {name: sum(map(amount_of, rows)) for name, amount_of in schema.totals.items()}
    totals |= {"rows": len(rows), "bytes": sum(map(len, texts))}
    size = max(1, CALL_BYTES * len(rows) // totals["bytes"])
    for part in batches(list(zip(numbers, texts, strict=True)), size):
        yield [("HSET", f"{key}:rows", *[each for pair in part for each in pair])]
    for sorted_set in schema.sorted_sets.values():
        members = list(chain.from_iterable(map(sorted_set.entries, rows, numbers)))
        totals[f"size:{sorted_set.name}"] = len(members)
        yield from ([add] for add in _additions(f"{key}:{sorted_set.name}", members))
    yield [("HINCRBY", key, name, step) for name, step in totals.items()]


def _additions(key: str, members: Sequence[bytes]) -> Iterator[Command]:
    for part in batches(members, ENTRIES_PER_CALL):
        scored = [b"0"] * (2 * len(part))
        scored[1::2] = part
        yield ("ZADD", key, *scored)


def _run(postings: Postings, numbers: list[bytes], rows: list[list[str]]) -> dict[str, bytes]:
    found: defaultdict[str, bytes] = defaultdict(bytes)
    for number, own in zip(numbers, map(postings.postings, rows), strict=True):
        for term, before, after in own:
            found[term] += before + number + after
    return found


def _blocks(term: bytes, data: bytes, width: int) -> list[bytes]:
    """Sort a term's postings, and cut them up. ``term`` ends with its separator."""
    if len(data) == width:
        return [term + data]
    data, size = (
        np.sort(np.frombuffer(data, f"S{width}")).tobytes(),
        POSTINGS_BYTES // width * width,
    )
    return [term + data[at : at + size] for at in range(0, len(data), size)]


class PostingsWriter:
    """Gathers runs of postings. If they outgrow its memory, it merges them in Redis at the end."""

    def __init__(self, schema: Schema, generation: Generation) -> None:
        self.schema, self.generation = schema, generation
        self.waiting: defaultdict[tuple[int, str], defaultdict[str, bytearray]]
        self.waiting = defaultdict(lambda: defaultdict(bytearray))
        self.bytes, self.spilled = 0, False

    def add(self, runs: Runs) -> None:
        for place, run in runs.items():
            waiting = self.waiting[place]
            known = len(waiting)
            for term, data in run.items():
                waiting[term] += data
            self.bytes += sum(map(len, run.values())) + TERM_BYTES * (len(waiting) - known)
        if self.bytes > MEMORY_BYTES:
            self.spilled = True
            self._write()

    def finish(self) -> None:
        self._write()
        for partition in self.generation.partitions if self.spilled else ():
            for postings in self.schema.postings.values():
                _merge(partition, postings)

    def _write(self) -> None:
        while self.waiting:
            (position, name), run = self.waiting.popitem()
            width, partition = (
                self.schema.postings[name].width,
                self.generation.partitions[position],
            )
            blocks = [
                block
                for term, data in run.items()
                for block in _blocks(term.encode() + b"\1", bytes(data), width)
            ]
            _replace(partition, name, [], blocks, added=sum(map(len, run.values())) // width)
        self.bytes = 0


def _replace(
    partition: Partition, name: str, old: Sequence[bytes], new: Sequence[bytes], added: int = 0
) -> None:
    """Replace blocks with others that have ``added`` more postings."""
    server, key = partition
    with Session(server) as session:
        for part in batches(old, ENTRIES_PER_CALL):
            session.call([("ZREM", f"{key}:{name}", *part)])
        for command in _additions(f"{key}:{name}", new):
            session.call([command])
        steps = {f"size:{name}": len(new) - len(old), f"postings:{name}": added}
        session.call([("HINCRBY", key, field, step) for field, step in steps.items()])


def _merge(partition: Partition, postings: Postings) -> None:
    """Put each term's blocks in order, which were written at different times and may overlap."""
    old: list[bytes] = []
    new: list[bytes] = []
    every = blocks_of(partition.server, f"{partition.key}:{postings.name}")
    # Only terms that the walk has passed are replaced, so it never meets its own work.
    for term, group in groupby(every, key=lambda block: block[: block.index(b"\1") + 1]):
        if len(own := list(group)) > 1:
            old += own
            new += _blocks(term, b"".join([block[len(term) :] for block in own]), postings.width)
        if len(old) >= ENTRIES_PER_CALL:
            _replace(partition, postings.name, old, new)
            old, new = [], []
    _replace(partition, postings.name, old, new)


def blocks_of(server: Server, key: str) -> Iterable[bytes]:
    low = b"-"
    while found := server.call_raw("ZRANGEBYLEX", key, low, "+", "LIMIT", 0, ENTRIES_PER_CALL):
        yield from found
        low = b"(" + found[-1]
