"""Check that a partition's structures hold just what its records call for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..indexes.base import Cells
from ..indexes.schema import Schema
from ..indexes.structures import Entry
from ..storage.columns import ALIVE
from ..storage.encoding import END
from ..storage.scripts import Script
from .copies import Lost, Partition, scan
from .filling import blocks_of
from .writer import ENTRIES_PER_CALL

CHECK = Script(__package__, "structures", "check")


def check_rows(
    schema: Schema, partition: Partition, numbers: Sequence[bytes], records: Sequence[str]
) -> None:
    """Raise Lost if any entry of these rows is missing."""
    server, key = partition
    for operations in _operations(schema, key, numbers, records):
        if name := server.call(*CHECK(key, *operations)):
            raise Lost(f"The key {key}:{name} lacks entries.")


def _operations(
    schema: Schema, key: str, numbers: Sequence[bytes], records: Sequence[str]
) -> Iterator[list[Any]]:
    operations: list[Any] = []
    for number, record in zip(numbers, records, strict=True):
        try:
            cells = record.split(END)
            entries = [*schema.entries(cells), *_ends(schema, cells)]
        except (ValueError, IndexError, KeyError):
            raise Lost(f"The key {key}:rows has a damaged record.") from None
        operations += "row", "", number, record
        for kind, name, first, second in entries:
            operations += "+" + kind, name, first, second
            if len(operations) >= 4 * ENTRIES_PER_CALL:
                yield operations
                operations = ["row", "", number, record]
    yield operations


def _ends(schema: Schema, cells: Cells) -> Iterator[Entry]:
    """A key must be followed by zeros, or it would be read as a longer one."""
    for column in schema.packed.values():
        yield "word", column.layer(-(-len(column.key(cells)) // 8)), bytes(8), ""


def check_totals(schema: Schema, partition: Partition) -> None:
    """Raise Lost if there are spare entries. A count proves nothing if a write came during it."""
    server, key = partition
    version, rows = server.call("HMGET", key, "version", "rows")
    wrong = next(_miscounted(schema, partition, int(rows)), None)
    if wrong and version == server.call("HGET", key, "version"):
        raise Lost(f"The key {key}:{wrong} has spare entries, or counts them wrongly.")


def _miscounted(schema: Schema, partition: Partition, rows: int) -> Iterator[str]:
    server, key = partition
    found = scan(server, "HSCAN", f"{key}:columns", batch=500, match=f"{ALIVE}:*", raw=True)
    alive = {field: block.count(1) for part in found for field, block in _pairs(part)}
    if sum(alive.values()) != rows:
        yield "columns"
    dictionaries = {schema.listed[cell]: each for cell, each in schema.dictionaries.items()}
    for postings in schema.postings.values():
        sizes: Counter[bytes] = Counter()
        for block in blocks_of(server, f"{key}:{postings.name}"):
            term, _, data = block.partition(b"\1")
            sizes[term if postings in dictionaries else b""] += len(data) // postings.width
        if sizes.total() != int(server.call("HGET", key, f"postings:{postings.name}") or 0):
            yield postings.name
        if dictionary := dictionaries.get(postings):
            found = scan(server, "HSCAN", f"{key}:{dictionary.name}", batch=500, raw=True)
            if sizes != {v: int(held.split()[-1]) for part in found for v, held in _pairs(part)}:
                yield dictionary.name


def _pairs(flat: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    return zip(flat[::2], flat[1::2], strict=True)
