"""Some cells of words as arrays, to find a word in all of them at once where there are no postings.

The cells are joined, and each word is known by the offset of the space before it.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from operator import or_

import numpy as np

from ...engine.arrays import NO_ROWS, Array, Rows, joined, length, marked, narrowed, numbers_of
from ...engine.segments import Segment, SmallSegment
from ...engine.structures import Cell
from ...storage.encoding import END, PAST, Range
from ...storage.steps import Steps
from ...text.patterns import matching_words
from ...text.typos import FuzzyTerm
from .cells import BEGINS, MAX_LENGTH, PLACES, ROUGH, WHOLE, length_of, places_by_word, words_in

CHUNK = 8  # So many bytes are compared at once, as one integer.
# Some words or prefixes, each by the substring that finds it in a cell.
WantedWords = dict[str, Range]


def texts_of(segment: Segment, cell: Cell, rows: Rows) -> Steps[tuple["Texts", Array]]:
    """Return texts that include those of some rows, and the offsets of those."""
    if type(segment) is not SmallSegment:
        return Texts((yield from segment.values(cell, rows))), np.arange(length(rows))
    if (key := (Texts, cell)) not in segment.derived:
        segment.derived[key] = Texts((yield from segment.values(cell, segment.every_row)))
    return segment.derived[key], numbers_of(rows)


class Texts:
    def __init__(self, cells: Sequence[str]) -> None:
        self.cells, self.whole = cells, END.join(cells)
        self.expanded: dict[
            Range | FuzzyTerm, WantedWords
        ] = {}  # What each item of a pattern matches.
        self._found: dict[str, Array] = {}  # By substring.
        self._places: dict[str, dict[str, int]] = {}  # By cell, for those that have marks.

    @cached_property
    def words(self) -> set[str]:
        return set().union(*map(words_in, self.cells))

    @cached_property
    def _bytes(self) -> Array:
        return np.frombuffer((self.whole + END * CHUNK).encode(), np.uint8)

    @cached_property
    def _chunks(self) -> Array:
        """The chunk that starts at each byte."""
        return np.ndarray((len(self._bytes) - CHUNK + 1,), "<u8", self._bytes, strides=(1,))

    def _offsets_of(self, character: str) -> Array:
        return np.equal(self._bytes, ord(character)).nonzero()[0]

    @cached_property
    def _spaces(self) -> Array:
        return self._offsets_of(" ")

    @cached_property
    def _heads(self) -> Array:
        """The chunk after each space."""
        heads: Array = self._chunks[self._spaces + 1]
        return heads

    @cached_property
    def _ends(self) -> Array:
        """The offset of each cell's end."""
        return self._offsets_of(END)[: len(self.cells)]

    @cached_property
    def _edges(self) -> Array:
        """The index in ``_spaces`` of each cell's first space, and then their number."""
        return np.concatenate([[0], self._spaces.searchsorted(self._ends)])

    @cached_property
    def _has_marks(self) -> Array:
        """Whether each cell has more than its plain words, such as aliases."""
        return marked(self._ends.searchsorted(self._offsets_of(PAST)), len(self.cells))

    @cached_property
    def lengths(self) -> Array:
        found = np.diff(self._edges) - 1
        at = self._has_marks.nonzero()[0]
        found[at] = [length_of(self.cells[row]) for row in at.tolist()]
        return np.minimum(found, MAX_LENGTH)  # type: ignore[no-any-return]

    def _find(self, substrings: Iterable[str]) -> Array:
        """Return the index in ``_spaces`` of each occurrence. A substring starts with a space."""
        found = []
        for substring in substrings:
            if substring not in self._found:
                self._found[substring] = self._occurrences(substring)
            found += [self._found[substring]] if len(self._found[substring]) else []
        return joined(found)

    def _occurrences(self, substring: str) -> Array:
        # This spares most tests the arrays. It is quickest if its last character is not a space.
        if substring.rstrip(" ") not in self.whole:
            return NO_ROWS
        wanted, found = substring[1:].encode(), NO_ROWS
        for start in range(0, len(wanted) or 1, CHUNK):
            part = wanted[start : start + CHUNK]
            chunks = self._chunks[self._spaces.take(found) + (1 + start)] if start else self._heads
            same = chunks & np.uint64(256 ** len(part) - 1) == int.from_bytes(part, "little")
            found = narrowed(found, same) if start else same.nonzero()[0]
        return found

    def _rows_of(self, found: Array) -> Array:
        return self._edges[1:].searchsorted(found, "right")

    def marked_cells(self, offsets: Array) -> list[tuple[int, str]]:
        """Return the cells at these offsets that have marks, each after its place among them."""
        if PAST not in self.whole:
            return []
        places = self._has_marks.take(offsets).nonzero()[0].tolist()
        return [(at, self.cells[offsets[at]]) for at in places]

    def counts(self, substrings: Iterable[str], offsets: Array) -> Array:
        """Return how often the cell at each offset has any of the substrings."""
        if not len(found := self._find(substrings)):
            return np.zeros(len(offsets))
        counts = np.bincount(self._rows_of(found), minlength=len(self.cells))
        return counts.take(offsets).astype(float)

    def places(self, words: WantedWords, offsets: Array) -> Array:
        """Return for each offset what Has.places() would read from the words' postings."""
        if not len(found := self._find(words)):
            return np.zeros(len(offsets), np.int64)
        rows, places = self._rows_of(found), np.zeros(len(self.cells), np.int64)
        np.bitwise_or.at(places, rows, self._place_bits(found, rows))
        places = places.take(offsets)
        for at, cell in self.marked_cells(offsets):
            if places[at]:
                own = self._places.get(cell) or self._places.setdefault(cell, places_by_word(cell))
                bits = (own[word] for span in words.values() for word in matching_words(span, own))
                places[at] = reduce(or_, bits, int(self.lengths[offsets[at]]) << 32)
        return places

    def _place_bits(self, found: Array, rows: Array) -> Array:
        """As places_by_word() gives them for a cell with no marks, with the length above them."""
        at, lengths = found - self._edges.take(rows), self.lengths.take(rows)
        flags = BEGINS * (at == 0) | WHOLE * (lengths == 1) | ROUGH * (lengths >= PLACES)
        return lengths << 32 | flags | 1 << at % PLACES  # type: ignore[no-any-return]
