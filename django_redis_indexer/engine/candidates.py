"""The cells of a query's few candidates, which come with its first call and make a small segment.

The process caches the cells of its most recent sources. So a tenant's next query, or the next
keystroke, reads only the rows that have changed meanwhile.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ..storage.encoding import END
from .arrays import unpacked
from .changes import SLOT_BYTES
from .segments import SmallSegment
from .snapshot import Snapshot
from .structures import Cell

KEPT_SOURCES = 64  # For each partition, so that many tenants do not crowd the arrays out.


class _CachedCandidates(NamedTuple):
    source: Hashable
    version: bytes
    numbers: list[int]
    columns: dict[Cell, list[str]]


class Candidates:
    def __init__(self, snapshot: Snapshot, cells: Iterable[Cell], sources: Sequence[Hashable]):
        """lua/fetch.lua refers to a source by its position in ``sources``, counted from 1."""
        self.snapshot, self.sources, wanted = snapshot, sources, set(cells)
        self.kept: _CachedCandidates | None = None
        self.known: tuple[int, bytes] = 0, b""  # For lua/fetch.lua: a source, and a version.
        for label, source in enumerate(sources, 1):
            if (kept := snapshot.cache.get(self._key(source))) and kept.source == source:
                if wanted <= kept.columns.keys():
                    self.kept, self.known = kept, (label, kept.version)
                wanted.update(kept.columns)
                break
        self.cells = sorted(wanted or [snapshot.layout.id_cell], key=snapshot.reader.position)
        self.positions = snapshot.reader.positions([cell.position for cell in self.cells])

    def _key(self, source: Hashable) -> tuple[Hashable, Hashable]:
        return self.snapshot.partition.key, (self.snapshot.layout, hash(source) % KEPT_SOURCES)

    def segment(
        self,
        packed: bytes,
        found: list[bytes] | bytes,
        label: bytes = b"",
        changed: bytes | None = None,
    ) -> SmallSegment:
        """Build a segment from a reply, which has either whole records or the requested cells."""
        snapshot, numbers = self.snapshot, unpacked(packed).tolist()
        if isinstance(found, list):
            records = snapshot.reader.checked([record.decode() for record in found])
            snapshot.has_read(numbers, records)
            rows = [record.split(END) for record in records]
            return SmallSegment(snapshot.layout, rows, numbers, snapshot)
        values, step = found.decode().split(END), len(self.cells)
        columns = {cell: values[at::step] for at, cell in enumerate(self.cells)}
        if self.kept and changed is not None:
            columns = _merged(self.kept, numbers, unpacked(changed).tolist(), columns)
        if label and numbers:
            source = self.sources[int(label) - 1]
            memory = sum(SLOT_BYTES * len(own) + len("".join(own)) for own in columns.values())
            kept = _CachedCandidates(source, snapshot.version, numbers, columns)
            snapshot.cache.put(self._key(source), kept, memory + SLOT_BYTES * len(numbers))
        return SmallSegment(snapshot.layout, dict(columns) if numbers else [], numbers, snapshot)


def _merged(
    kept: _CachedCandidates, numbers: list[int], changed: list[int], new: dict[Cell, list[str]]
) -> dict[Cell, list[str]]:
    if not changed and numbers == kept.numbers:
        return kept.columns
    places = {number: at for at, number in enumerate([*kept.numbers, *changed])}
    order = [places[number] for number in numbers]
    return {
        cell: [*map((own + new[cell]).__getitem__, order)] for cell, own in kept.columns.items()
    }
