"""The rows of a partition that have changed since this process read its cached arrays.

The arrays make up the large segment, which is correct as of a time called its **base**. Rows
changed since then make up a small segment, and are hidden in the large one. When there are many
such rows the base advances, and each array is patched on its next use. So a write never forces a
reader to load the arrays again.

A point in time is the number of rows that had been written to the partition by then.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isqrt
from typing import NamedTuple

import numpy as np

from ..storage.encoding import is_point
from ..storage.packing import number_bytes
from .arrays import Array
from .structures import Cells, Postings, Terms

Changed = Mapping[int, Cells | None]  # By row number. None for a row that has been deleted.
LEAST_RECENT = 50  # The small segment may always have this many rows.
MAX_RECENT_BYTES = 100_000
# After this many reads with no write, the base advances, to save testing the small segment.
MAX_IDLE_READS = 30
SLOT_BYTES = 60  # Python's overhead for each slot of a record.


def time_of(version: bytes) -> int:
    """Return a version's time. The rest of it is the server's clock, which detects a restore."""
    return int(version.partition(b":")[0])


def memory_of(rows: Changed) -> int:
    return sum(SLOT_BYTES * len(row) + sum(map(len, row)) for row in rows.values() if row)


class Batch(NamedTuple):
    """The changed rows of one advance of the base."""

    start: int
    stop: int
    rows: Changed
    memory: int


class Update:
    """The changed rows with which a cached array must be patched."""

    def __init__(self, rows: Changed) -> None:
        self.numbers: Array = np.fromiter(rows, np.intp, len(rows))
        self.present = {number: cells for number, cells in rows.items() if cells}
        self._postings: dict[Postings, dict[str, bytes]] = {}

    def postings(self, terms: Terms) -> dict[str, bytes]:
        """Return the changed rows' postings by term. They may include other terms than these."""
        (postings, ranges), rows = terms, self.present
        if postings in self._postings:
            return self._postings[postings]
        if postings.counted and is_point(ranges):  # Such a term is a substring of its cell.
            at, term = postings.reads[0].position, ranges[0][0]
            rows = {number: cells for number, cells in rows.items() if term in cells[at]}
        # Compute them for all rows, so that other terms can reuse them.
        if 2 * len(rows) > len(self.present):
            rows = self.present
        found = postings.by_term(map(number_bytes, rows), rows.values())
        return self._postings.setdefault(postings, found) if rows is self.present else found


@dataclass(eq=False)
class Base:
    time: int
    size: int  # Of the arrays. A row that gets a higher number later is in the small segment.
    rows: int
    batches: Sequence[Batch] = ()
    _last_update: tuple[int, Update] | None = None

    @property
    def horizon(self) -> int:
        """An array from before this time cannot be brought up to the base."""
        return self.batches[0].start if self.batches else self.time

    def update_since(self, time: int) -> Update:
        # A query's arrays often have the same age.
        if (last := self._last_update) and last[0] == time:
            return last[1]
        batches = (batch.rows for batch in self.batches if batch.stop > time)
        update = Update({number: cells for rows in batches for number, cells in rows.items()})
        self._last_update = time, update
        return update


@dataclass(eq=False)
class Changes:
    """A partition as of one version. Threads share it, so only ``idle_reads`` ever changes."""

    # Identifies the cached arrays. It is replaced when they can no longer be patched.
    owner: object
    version: bytes
    base: Base
    recent: Changed = field(default_factory=dict)
    recent_memory: int = 0
    idle_reads: int = 0

    @classmethod
    def starting_at(cls, version: bytes, size: int, rows: int) -> "Changes":
        return cls(object(), version, Base(time_of(version), size, rows))

    @cached_property
    def time(self) -> int:
        return time_of(self.version)

    @cached_property
    def hidden(self) -> Array:
        """The rows about which the large segment is wrong, in order."""
        return np.array(sorted(n for n in self.recent if n < self.base.size), np.intp)

    @cached_property
    def present(self) -> dict[int, Cells]:
        return {number: cells for number, cells in self.recent.items() if cells}

    @property
    def memory(self) -> int:
        return self.recent_memory + sum(batch.memory for batch in self.base.batches)

    @property
    def is_small(self) -> bool:
        """Whether the base can stay.

        Each read tests the small segment, but advancing the base patches the large one.
        """
        most = max(LEAST_RECENT, isqrt(self.base.size) // 8)
        return len(self.recent) <= most and self.recent_memory < MAX_RECENT_BYTES

    def plus(self, changed: Changed, version: bytes) -> "Changes":
        memory = self.recent_memory + memory_of(changed)
        return Changes(self.owner, version, self.base, {**self.recent, **changed}, memory)

    def with_new_base(self, size: int, rows: int, room: int) -> "Changes":
        """``room`` is the memory that older batches may take."""
        batches = [Batch(self.base.time, self.time, self.recent, self.recent_memory)]
        for batch in reversed(self.base.batches):
            if (room := room - batch.memory) < 0:
                break
            batches.append(batch)
        return Changes(self.owner, self.version, Base(self.time, size, rows, batches[::-1]))
