"""The cells and structures of one index. Each declaration's bind() adds to them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from operator import ne
from typing import Any
from zlib import crc32

from ..storage.encoding import SEP
from ..storage.packing import Packing
from .structures import Cell, Cells, PackedColumn, Posting, Postings, SortedSet, Structure, Values

TAG_BYTES = 4


class Layout:
    """Asking twice for one name gives the same object. The first cell is the row's id."""

    label: str
    id_cell: Cell
    ids: SortedSet
    slots: int  # Of a record: its cells, and then its stored values.
    blank: Cells  # The cells of a row that has no values.

    def __init__(self) -> None:
        self.cells: dict[str, Cell] = {}
        self.sorted_sets: dict[str, SortedSet] = {}
        self.postings: dict[str, Postings] = {}
        self.packed: dict[Cell, PackedColumn] = {}
        # For each cell that has them, the postings of its values.
        self.listed: dict[Cell, Postings] = {}
        self.totals: dict[str, Callable[[Cells], int]] = {}  # Summed over the rows of a partition.

    @property
    def structures(self) -> list[Structure]:
        return [*self.sorted_sets.values(), *self.postings.values(), *self.packed.values()]

    def cell(self, name: str, compute: Callable[[Values], str], **details: Any) -> Cell:
        return self.cells.setdefault(name, Cell(name, len(self.cells), compute, **details))

    def sorted_set(
        self, name: str, heads: Callable[[Cells], Iterable[str]], *reads: Cell
    ) -> SortedSet:
        return self.sorted_sets.setdefault(name, SortedSet(name, reads, heads))

    def sorted_by(self, *parts: Cell) -> SortedSet:
        """Add a sorted set whose entries are these cells, like the columns of an SQL index."""
        positions = [cell.position for cell in parts]

        def many(cells: Cells) -> Iterable[str]:
            return map(SEP.join, product(*(set(cells[at].split(SEP)) for at in positions)))

        name = "ids" if positions == [0] else "by:" + ",".join(cell.name for cell in parts)
        heads = many if any(cell.group for cell in parts) else None
        return self.sorted_sets.setdefault(name, SortedSet(name, parts, heads, parts))

    def add_postings(
        self, name: str, postings: Callable[[Cells], Iterable[Posting]], *reads: Cell, **form: Any
    ) -> Postings:
        return self.postings.setdefault(name, Postings(name, reads, postings, **form))

    def pack(self, cell: Cell, packing: Packing | None = None) -> None:
        """Add a column for a cell, so that filters and orders need not read the records."""
        if cell.group:
            self.list_values(cell)
        elif cell not in self.packed:
            self.packed[cell] = PackedColumn(f"column:{cell.name}", (cell,), packing or Packing())

    def list_values(self, cell: Cell, is_array: bool = False) -> None:
        """Add postings for a cell's values, so that a value's rows are found without a scan."""
        name, at = f"rows:{cell.name}", cell.position
        if cell in self.listed:
            return
        if is_array or not cell.group:
            self.listed[cell] = self.add_postings(
                name,
                lambda row: [(value, b"", b"") for value in row[at].split(SEP)],
                cell,
                counted="values",
            )
        else:
            tagged = partial(self._tagged, cell)
            self.listed[cell] = self.add_postings(name, tagged, after=TAG_BYTES, repeats=True)
            group = tuple(other for other in self.listed if other.group == cell.group)
            for each in group:  # A tag is computed from all the group's cells.
                postings = self.listed[each] = replace(self.listed[each], reads=group)
                self.postings[postings.name] = postings

    def _tagged(self, cell: Cell, cells: Cells) -> set[Posting]:
        """Return postings tagged by related row, so that two filters can require the same one.

        A tag depends only on its related row's values, so adding a related row changes no other
        tag.
        """
        group = self.listed[cell].reads
        if len(group) == 1:
            return {(value, b"", bytes(TAG_BYTES)) for value in cells[cell.position].split(SEP)}
        rows = zip(*(cells[each.position].split(SEP) for each in group), strict=True)
        tags: dict[int, str] = {}
        for row in sorted(set(rows)):
            tag = crc32(SEP.join(row).encode())
            while tag in tags:
                tag = (tag + 1) % 2**32
            tags[tag] = row[group.index(cell)]
        return {(value, b"", tag.to_bytes(TAG_BYTES)) for tag, value in tags.items()}

    def differing(self, old: Cells | None, new: Cells | None) -> "Differing":
        """Return the structures in which two versions of a row may have different entries."""
        return _structures_affected(self, tuple(map(ne, old, new)) if old and new else None)


Differing = tuple[list[SortedSet | Postings], list[PackedColumn]]


@lru_cache(1000)
def _structures_affected(layout: Layout, changed: tuple[bool, ...] | None) -> Differing:
    """``changed`` has a flag for each slot, or is None for a row that comes or goes."""
    some = [
        each
        for each in layout.structures
        if not (changed and each.reads) or any(changed[cell.position] for cell in each.reads)
    ]
    columns = [each for each in some if isinstance(each, PackedColumn)]
    return [each for each in some if not isinstance(each, PackedColumn)], columns
