"""What a partition holds beside its records. Each structure answers one kind of question.

The entries of a row are a pure function of its cells, which sync, rebuild and verify share.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..storage.encoding import SEP, Range
from ..storage.packing import Packing
from ..text.typos import Guess
from .paths import Column

Values = dict[str, Any]  # A row from the database, by path. A to-many path has a list.
Cells = Sequence[str]  # A row as Redis holds it. The first cell is its id.


@dataclass(frozen=True, eq=False)
class Cell:
    """One string in every row's record. Filters test cells, and entries derive from them."""

    name: str
    position: int
    compute: Callable[[Values], str]
    column: Column | None = None  # Set if the cell is just that column's encoded value.
    group: str | None = None  # Set if the cell has one value for each related row.
    sorts: Column | None = None  # Set if the cell is only for the order of that column's values.
    # Set for a cell of words, which SQL cannot test. It gives each related row's part of the cell.
    split_texts: Callable[[str], list[str]] | None = None


Posting = tuple[str, bytes, bytes]  # A term, and what comes before and after the row's number.


@dataclass(frozen=True, eq=False)
class SortedSet:
    """Which rows lie in a range, and which has some rank in it?

    Members are a head, the row's id and its number. All scores are 0, so they sort by bytes.
    """

    name: str
    reads: tuple[Cell, ...]  # A change to other cells leaves the entries alone.
    heads: Callable[[Cells], Iterable[str]] | None  # Each once. None if ``parts`` make just one.
    parts: tuple[Cell, ...] = ()  # Set if a head is just these cells, which the planner can use.

    @cached_property
    def _member(self) -> Callable[[Cells], str]:
        """The set of ids has the id only once."""
        positions = [cell.position for cell in self.parts]
        own = [0] if positions == [0] else [*positions, 0]
        return "".join(f"{{0[{position}]}}{SEP}" for position in own).format

    def entries(self, cells: Cells, number: bytes) -> list[bytes]:
        if not self.heads:
            return [self._member(cells).encode() + number]
        return [f"{head}{SEP}{cells[0]}{SEP}".encode() + number for head in self.heads(cells)]


@dataclass(frozen=True, eq=False)
class PackedColumn:
    """What value has each row? Filters, sorts and sums go through all rows at once."""

    name: str
    reads: tuple[Cell]
    packing: Packing

    def key(self, cells: Cells) -> bytes:
        return self.packing.key(cells[self.reads[0].position])[: 8 * self.packing.layers]

    def layer(self, number: int) -> str:
        return f"{self.name}:{number}"

    @cached_property
    def layers(self) -> list[str]:
        return [self.layer(number) for number in range(self.packing.layers)]


@dataclass(frozen=True, eq=False)
class Postings:
    """Which rows have a term? Their numbers, packed in blocks of a sorted set, in byte order."""

    name: str
    reads: tuple[Cell, ...]
    postings: Callable[[Cells], Iterable[Posting]]
    before: int = 0  # The bytes before the row's number and after it, at most 8 in all.
    after: int = 0
    repeats: bool = False  # A row may have several postings of one term.
    rank: Cell | None = None  # The bytes before the number never fall as this cell rises.

    @property
    def width(self) -> int:
        return self.before + 4 + self.after

    def entries(self, cells: Cells, number: bytes) -> list[bytes]:
        """Each is like a block of one posting."""
        return [
            b"".join((term.encode(), b"\1", before, number, after))
            for term, before, after in self.postings(cells)
        ]


@dataclass(frozen=True, eq=False)
class Dictionary:
    """How many rows have each value? It also gives each value a small code, kept in a column."""

    name: str
    reads: tuple[Cell]

    @property
    def layer(self) -> str:
        return f"{self.name}:0"


Structure = SortedSet | PackedColumn | Postings | Dictionary


class Structures(NamedTuple):
    """Some structures, by the way in which they are written."""

    lists: list[SortedSet | Postings]
    columns: list[PackedColumn]
    dictionaries: list[Dictionary]


class AccessPath(NamedTuple):
    """Ranges of a sorted set that hold at least every row that a lookup matches."""

    sorted_set: SortedSet
    ranges: Sequence[Range]
    order: tuple[Cell, ...] | None = None  # What the members sort by before their id, if known.
    exact: bool = False  # They hold each matching row once, and no other row.
    spellings: Any = None  # Stands in for the ranges: see casing.py.


class Terms(NamedTuple):
    """The rows that have any of the terms in some ranges."""

    postings: Postings
    ranges: Sequence[Range | Guess]
