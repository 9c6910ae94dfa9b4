"""The postings of some terms, as arrays."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..storage.encoding import within
from .arrays import NO_ROWS, Array, Rows, distinct, firsts, length, marked, narrowed, overlap, pick
from .structures import Terms

TERM_BYTES = 150  # Python's overhead for each term.
LONG_TERM = 1000  # With more postings for each term, on average, the terms are counted one by one.
DENSE = 32  # If the list has over one row in this many, a mask of all rows is cached.


class PostingList:
    """The postings of some terms, grouped by term, and in row number order within each."""

    def __init__(
        self, source: Terms, terms: list[bytes], sizes: Sequence[int], data: bytes
    ) -> None:
        self.source, self.terms, self.sizes, self.data = source, terms, sizes, data
        self.count = len(data) // source.postings.width
        # Arrays computed from these postings, such as a kind of index needs.
        self.derived: dict[object, Any] = {}
        self.lock = threading.Lock()  # Only one thread computes them, which saves memory.

    @classmethod
    def of_blocks(cls, source: Terms, blocks: Sequence[bytes]) -> "PostingList":
        sizes: dict[bytes, int] = {}
        parts, width = [], source.postings.width
        for block in blocks:
            term, _, data = block.partition(b"\1")
            sizes[term] = sizes.get(term, 0) + len(data) // width
            parts.append(data)
        return cls(source, list(sizes), list(sizes.values()), b"".join(parts))

    @property
    def memory(self) -> int:
        """An upper bound on the bytes that the list and its derived arrays take."""
        postings, rows = self.source.postings, min(self.count, self.end)
        by_row = (0 if self.is_simple else 8) + 4 * postings.after
        flags = min(3 * self.end, DENSE * self.count)
        names = TERM_BYTES * (len(self.terms) + len(self.source.ranges)) + sum(map(len, self.terms))
        return len(self.data) + 8 * self.count + by_row * rows + flags + names

    @property
    def is_simple(self) -> bool:
        """Whether the list has each row once, and in order."""
        postings = self.source.postings
        return len(self.terms) <= 1 and not postings.before and not postings.repeats

    def field(self, offset: int, kind: str) -> Array:
        """Return a part of each posting, by its offset from the row's number."""
        if not self.count:
            return np.empty(0, kind)
        postings = self.source.postings
        return np.ndarray((self.count,), kind, self.data, postings.before + offset, postings.width)

    @cached_property
    def numbers(self) -> Array:
        return self.field(0, ">u4").astype(np.intp)

    @cached_property
    def end(self) -> int:
        """One more than the highest row number."""
        if not self.count:
            return 0
        return int(self.numbers[-1] if self.is_simple else self.numbers.max()) + 1

    @cached_property
    def rows(self) -> Array:
        """The numbers, each once and in order."""
        if self.is_simple or not self.count:
            return self.numbers
        if self.count * DENSE > self.end:
            return marked(self.numbers, self.end).nonzero()[0]
        return distinct(self.numbers)

    def has(self, rows: Rows, size: int) -> Array:
        """Return a flag for each of some rows, of a segment of this size."""
        if self.count * DENSE > size:
            if len(every := self.derived.get("flags", NO_ROWS)) < size:
                every = self.derived["flags"] = marked(self.numbers, size)
            return pick(every, rows)
        if not isinstance(rows, slice):
            return marked(overlap(rows, self.rows)[0], len(rows))
        start, stop = self.rows.searchsorted((rows.start, rows.stop))
        return marked(self.rows[start:stop] - rows.start, length(rows))

    @cached_property
    def names(self) -> list[str]:
        return [term.decode() for term in self.terms]

    def for_each_posting(self, values: Array) -> Array:
        """Expand an array with one value for each term to one with a value for each posting."""
        return values.repeat(self.sizes)

    def term_of_each_row(self, size: int) -> Array:
        """Return the offset in ``terms`` of each row's term. Each row must have exactly one."""
        with self.lock:
            found: Array = self.derived.get("terms", NO_ROWS)
            if len(found) < size:
                found = np.zeros(size, np.min_scalar_type(len(self.terms)))
                places = np.arange(len(self.terms), dtype=found.dtype)
                found[self.field(0, ">u4")] = self.for_each_posting(places)
                self.derived["terms"] = found
        return found

    def rows_by_term(self, wanted: Array) -> dict[str, int]:
        """Count each term's rows, among those set in ``wanted``, a mask of all rows."""
        if not self.count:
            return {}
        counted, starts = wanted.take(self.numbers), np.cumsum(self.sizes) - self.sizes
        if self.source.postings.repeats:
            once = firsts(self.numbers)
            once[starts] = True
            counted &= once
        if self.count > LONG_TERM * len(starts):  # reduceat() would take four bytes for each flag.
            counts = [int(np.count_nonzero(part)) for part in np.split(counted, starts[1:])]
        else:
            counts = np.add.reduceat(counted, starts, dtype=np.int32).tolist()
        return {term: n for term, n in zip(self.names, counts, strict=True) if n}

    def updated(self, changed: Array, postings: Mapping[str, bytes], size: int) -> "PostingList":
        """Return a list with the changed rows' postings replaced, and no row from ``size`` on."""
        stays = np.zeros(max(size, self.end), bool)
        stays[:size] = True
        stays[changed] = False
        keep, width = stays.take(self.numbers), self.source.postings.width
        new = {t.encode(): data for t, data in postings.items() if within(self.source.ranges, t)}
        if not new and keep.all():
            return self
        places = {term: at for at, term in enumerate(dict.fromkeys([*self.terms, *new]))}
        sizes = [*self.sizes, *(len(data) // width for data in new.values())]
        terms = np.array([*range(len(self.terms)), *map(places.get, new)]).repeat(sizes)
        every = PostingList(self.source, [], [], b"".join([self.data, *new.values()]))
        kept = np.concatenate([keep.nonzero()[0], np.arange(self.count, every.count)])
        keys = terms.take(kept) << 32 | every.numbers.take(kept)
        data = np.frombuffer(every.data, f"V{width}").take(kept.take(keys.argsort(kind="stable")))
        counts = np.bincount(keys >> 32, minlength=len(places))
        names = [term for term, count in zip(places, counts.tolist(), strict=True) if count]
        return PostingList(
            self.source, names, narrowed(counts, counts > 0).tolist(), data.tobytes()
        )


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
