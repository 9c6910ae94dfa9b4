"""The postings of a range of terms, as they come from Redis."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...schema.structures import Postings
from ...search.cells import MAX_COUNT, MAX_LENGTH
from ...storage.encoding import Range
from .arrays import NO_ROWS, Array, distinct, each_once, firsts
from .planner import MAX_RANGES

TERM_BYTES = 150  # What Python needs for each.


class Pairs(NamedTuple):
    """Pairs of a word's count and its text's length, and which pair each posting has."""

    counts: Array
    lengths: Array
    of_postings: Array


class Listing:
    def __init__(self, structure: Postings, blocks: Sequence[bytes]) -> None:
        self.structure = structure
        self.sizes: dict[bytes, int] = {}  # The bytes of each term's postings, in order.
        parts = []
        for block in blocks:
            term, _, data = block.partition(b"\1")
            self.sizes[term] = self.sizes.get(term, 0) + len(data)
            parts.append(data)
        self.data = b"".join(parts)
        self.count = len(self.data) // structure.width

    @property
    def bytes(self) -> int:
        """The most that this will hold."""
        terms = TERM_BYTES * len(self.sizes) + sum(map(len, self.sizes))
        arrays = 8 + 22 * (not self.is_simple) + 15 * (self.structure.after == 3)
        return len(self.data) + arrays * self.count + terms

    @property
    def is_simple(self) -> bool:
        """Tell whether it has each row once, and in order."""
        structure = self.structure
        return len(self.sizes) <= 1 and not structure.before and not structure.repeats

    def field(self, offset: int, kind: str) -> Array:
        """Return a part of each posting, by its offset from the row's number."""
        if not self.count:
            return np.empty(0, kind)
        start, step = self.structure.before + offset, (self.structure.width,)
        return np.ndarray((self.count,), kind, self.data, start, step)

    @cached_property
    def numbers(self) -> Array:
        return self.field(0, ">u4").astype(np.intp)

    @cached_property
    def rows(self) -> Array:
        """The numbers, each once and in order."""
        numbers = self.numbers
        if self.is_simple or not self.count:
            return numbers
        return each_once(numbers, int(numbers.max()) + 1)

    # Of the postings of words.

    @cached_property
    def counts(self) -> Array:
        return self.field(4, "u1").copy()

    @cached_property
    def lengths(self) -> Array:
        return self.field(5, ">u2").astype(np.uint16)

    @cached_property
    def by_row(self) -> tuple[Array, Array, Array]:
        """The rows in order, how often each has any of the words, and its length."""
        if self.is_simple:
            return self.numbers, self.counts, self.lengths
        order = self.numbers.argsort(kind="stable")
        starts = firsts(self.numbers.take(order)).nonzero()[0]
        counts = np.add.reduceat(self.counts.take(order), starts, dtype=np.uint32)
        first = order.take(starts)
        return self.numbers.take(first), counts, self.lengths.take(first)

    @cached_property
    def saturated(self) -> Array:
        """The rows that may have a word more often, or more words, than a posting can say."""
        if self.counts.max(initial=0) < MAX_COUNT and self.lengths.max(initial=0) < MAX_LENGTH:
            return NO_ROWS
        return distinct(self.numbers[(self.counts == MAX_COUNT) | (self.lengths == MAX_LENGTH)])

    @cached_property
    def pairs(self) -> Pairs | None:
        """None unless the pairs are far fewer than the postings."""
        width = int(self.lengths.max()) + 1
        if (size := (int(self.counts.max()) + 1) * width) > self.count // 4:
            return None
        counts, lengths = np.divmod(np.arange(size, dtype=float), width)
        return Pairs(counts, lengths, self.counts.astype(np.intp) * width + self.lengths)

    # Of each term.

    def terms(self) -> list[str]:
        return [term.decode() for term in self.sizes]

    def _postings(self) -> Array:
        return np.fromiter(self.sizes.values(), np.intp, len(self.sizes)) // self.structure.width

    def starts(self) -> Array:
        postings = self._postings()
        return np.cumsum(postings) - postings  # type: ignore[no-any-return]

    def for_each_posting(self, values: Array) -> Array:
        """Repeat a value for each term."""
        return values.repeat(self._postings())


class Blocks:
    """Those of some ranges, which may take several calls to fetch."""

    def __init__(self, structure: Postings, name: Any, ranges: list[Range], kept: Any) -> None:
        self.structure, self.name, self.ranges, self.kept = structure, name, ranges, kept
        self.found: list[bytes] = []
        self.done = 0  # Of the ranges.
        self.edited: bytes | None = None  # When they last were, or nothing if that has changed.

    def operation(self, few: int, share: Any) -> list[Any]:
        structure, token = self.structure, self.kept[0] if self.kept else ""
        position = token, self.found[-1] if self.found else ""
        args = [
            "postings",
            structure.name,
            *position,
            few,
            share,
            structure.before,
            structure.width,
        ]
        for low, high in self.ranges[self.done : self.done + MAX_RANGES]:
            args += "[" + low, "(" + high
        return args

    def add(self, edited: bytes, blocks: list[bytes], done: int) -> bool:
        """Tell whether these were the last."""
        found = self.found
        self.found += following(blocks, found[-1], self.structure.width) if found else blocks
        self.edited = edited if self.edited in (None, edited) else b""
        self.done, self.kept = self.done + done, None
        return self.done == len(self.ranges)


def following(blocks: list[bytes], last: bytes, width: int) -> list[bytes]:
    """Leave out the postings up to the end of ``last``, a block that has been read already."""
    end, kept = last[: last.index(1) + 1] + last[-width:], list[bytes]()
    for position, block in enumerate(blocks):
        term, _, data = block.partition(b"\1")
        term += b"\1"
        if term + data[:width] > end:
            return kept + blocks[position:]
        postings = (data[at : at + width] for at in range(0, len(data), width))
        if rest := b"".join(each for each in postings if term + each > end):
            kept.append(term + rest)
    return kept
