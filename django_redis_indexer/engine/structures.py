"""What a partition holds beside its records. Each structure answers one kind of question.

The entries of a row are a pure function of its cells, which sync, rebuild and verify share.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from ..storage.encoding import SEP, Range
from ..storage.packing import Packing

Values = dict[str, Any]  # A row from the database, by path. A to-many path has a list.
Cells = Sequence[str]  # A row as Redis holds it. The first cell is its id.
Posting = tuple[str, bytes, bytes]  # A term, and what comes before and after the row's number.
# The prefix lengths with stored counts. A longer prefix has few terms, whose counts are added up.
COUNTED_PREFIXES = 1, 2


def values_in(cell: str) -> list[str]:
    return cell.split(SEP)


@dataclass(frozen=True, eq=False)
class Cell:
    """One string in every row's record. Filters test cells, and entries derive from them."""

    name: str
    position: int
    compute: Callable[[Values], str]
    column: Any = None  # The schema's Column, if the cell is just its encoded value.
    sorts: Any = None  # The schema's Column, if the cell is only for the order of its values.
    group: str | None = None  # Set if the cell has a part for each row of a to-many relation.
    split: Callable[[str], list[str]] = values_in  # Splits the cell into those parts.
    in_sql: bool = True  # False if SQL cannot test what it holds.


@dataclass(frozen=True, eq=False)
class SortedSet:
    """Which rows lie in a range, and which has some rank in it?

    Members are a head, the row's id and its number. All scores are 0, so they sort by bytes.
    """

    name: str
    reads: tuple[Cell, ...]  # A change to other cells leaves the entries alone.
    # Returns distinct heads. None if ``parts`` make the only head.
    heads: Callable[[Cells], Iterable[str]] | None
    parts: tuple[Cell, ...] = ()  # Set if a head is just these cells, which the planner can use.

    @cached_property
    def _texts(self) -> Callable[[Cells], Sequence[str]]:
        """Picks a member's cells and then its id. The set of ids has only the id."""
        positions = [cell.position for cell in self.parts]
        return itemgetter(slice(1)) if positions == [0] else itemgetter(*positions, 0)

    def entries(self, cells: Cells, number: bytes) -> list[bytes]:
        if not self.heads:
            return [(SEP.join(self._texts(cells)) + SEP).encode() + number]
        return [f"{head}{SEP}{cells[0]}{SEP}".encode() + number for head in self.heads(cells)]


@dataclass(frozen=True, eq=False)
class PackedColumn:
    """What value has each row? Filters, sorts and sums go through many rows at once."""

    name: str
    reads: tuple[Cell]
    packing: Packing

    def key(self, cells: Cells) -> bytes:
        return self.packing.key(cells[self.reads[0].position])[: 8 * self.packing.limbs]

    def limb(self, number: int) -> str:
        return f"{self.name}:{number}"

    @cached_property
    def limbs(self) -> list[str]:
        return [self.limb(number) for number in range(self.packing.limbs)]


@dataclass(frozen=True, eq=False)
class Postings:
    """Which rows have a term? Their numbers, packed in blocks of a sorted set, in byte order."""

    name: str
    reads: tuple[Cell, ...]
    postings: Callable[[Cells], Iterable[Posting]]
    before: int = 0  # The bytes before the row's number and after it, at most 8 in all.
    after: int = 0
    repeats: bool = False  # A row may have several postings of one term.
    # What is counted beside the blocks. For "values" that is every term. For a "vocabulary" it is
    # the short prefixes and the terms that have several blocks, and new terms are logged as well.
    counted: Literal["values", "vocabulary", ""] = ""

    @property
    def width(self) -> int:
        return self.before + 4 + self.after

    def entries(self, cells: Cells, number: bytes) -> list[bytes]:
        """Return a row's entries, each in the form of a block with one posting."""
        return [
            b"".join((term.encode(), b"\1", before, number, after))
            for term, before, after in self.postings(cells)
        ]

    def by_term(self, numbers: Iterable[bytes], rows: Iterable[Cells]) -> dict[str, bytes]:
        """Return the postings of some rows, joined for each term."""
        found: defaultdict[str, list[bytes]] = defaultdict(list)
        for number, own in zip(numbers, map(self.postings, rows), strict=True):
            for term, before, after in own:
                found[term].append(before + number + after)
        return dict(zip(found, map(b"".join, found.values()), strict=True))

    def counts(self, sizes: Iterable[tuple[str, int]]) -> dict[str, int]:
        """Return the counts to store, given each term's number of postings.

        Counts that depend on the blocks are left out.
        """
        if self.counted != "vocabulary":
            return dict(sizes) if self.counted else {}
        found: defaultdict[str, int] = defaultdict(int)
        for term, size in sizes:
            for length in COUNTED_PREFIXES[: len(term)]:
                found[term[:length] + SEP] += size
        return found


Structure = SortedSet | PackedColumn | Postings


class AccessPath(NamedTuple):
    """Ranges of a sorted set that hold at least every row that a filter matches."""

    sorted_set: SortedSet
    ranges: Sequence[Range]
    order: tuple[Cell, ...] | None = None  # What the members sort by before their id, if known.
    exact: bool = False  # The ranges hold each matching row once, and no other row.
    # Replaces ``ranges`` for a case-insensitive lookup, whose ranges Redis finds. First, for each
    # position of the text: the characters that may stand there, and how many positions each fills.
    # Second, whether the value must end there.
    spellings: tuple[Sequence[Sequence[tuple[str, int]]], bool] | None = None


class Terms(NamedTuple):
    """The rows that have any of the terms in some ranges, which are in order."""

    postings: Postings
    ranges: tuple[Range, ...]
