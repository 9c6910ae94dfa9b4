"""What a partition holds beside its records. Each structure answers one kind of question.

The entries of a row are a pure function of its cells, which sync, rebuild and verify share.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..storage.columns import Packing
from ..storage.encoding import SEP, Range
from .base import Cell, Cells

# The kind of structure, a name, and two strings. sync/lua/structures.lua adds the row's number.
Entry = tuple[str, str, Any, Any]
Posting = tuple[str, bytes, bytes]  # A term, and what comes before and after the row's number.


@dataclass(frozen=True, eq=False)
class SortedSet:
    """Which rows lie in a range, and which has some rank in it?

    Members are an entry, the row's id and its number. All scores are 0, so they sort by bytes.
    """

    name: str
    reads: tuple[Cell, ...]  # A change to other cells leaves the entries alone.
    heads: Callable[[Cells], Iterable[str]] | None  # None if a member starts with the id.
    parts: tuple[Cell, ...] = ()  # Set if an entry is just these cells, which the planner can use.

    def members(self, cells: Cells) -> Iterable[str]:
        """Leave out the number."""
        tail = cells[0] + SEP
        return {head + SEP + tail for head in self.heads(cells)} if self.heads else (tail,)

    def entries(self, cells: Cells) -> Iterable[Entry]:
        return [("member", self.name, member, "") for member in self.members(cells)]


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

    def entries(self, cells: Cells) -> Iterable[Entry]:
        key = self.key(cells)
        # Reversed, since arrays are quickest with their words' lowest bytes first.
        words = (key[at : at + 8].ljust(8, b"\0")[::-1] for at in range(0, len(key), 8))
        return [("word", self.layer(number), word, "") for number, word in enumerate(words)]


@dataclass(frozen=True, eq=False)
class Postings:
    """Which rows have a term? Their numbers, packed in blocks of a sorted set, in byte order."""

    name: str
    reads: tuple[Cell, ...]
    postings: Callable[[Cells], Iterable[Posting]]
    before: int = 0  # The bytes before the row's number and after it, at most 8 in all.
    after: int = 0
    repeats: bool = False  # A row may have several postings of one term.

    @property
    def width(self) -> int:
        return self.before + 4 + self.after

    def entries(self, cells: Cells) -> Iterable[Entry]:
        return [
            ("posting", self.name, (term + SEP).encode() + before, after)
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

    def entries(self, cells: Cells) -> Iterable[Entry]:
        return [("value", self.name, cells[self.reads[0].position], "")]


Structure = SortedSet | PackedColumn | Postings | Dictionary


class Scan(NamedTuple):
    """Ranges of a sorted set that hold at least every row that a lookup matches."""

    sorted_set: SortedSet
    ranges: Sequence[Range]
    order: tuple[Cell, ...] | None = None  # What the members sort by before their id, if known.
    exact: bool = False  # They hold each matching row once, and no other row.
    spellings: Any = None  # Stands in for the ranges: see casing.py.


class Terms(NamedTuple):
    """The rows that have any of the terms in some ranges."""

    postings: Postings
    ranges: Sequence[Range]
