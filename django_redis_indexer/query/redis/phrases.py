"""Words side by side. Postings do not say where a word stands, so records are read to tell.

Only the phrase is looked for in them. To judge each such row wholly by its record would cost as
much again for every other reading of the query.
"""

from typing import NamedTuple

import numpy as np

from ...search.cells import Has, length_of
from ...storage.encoding import END
from ...storage.steps import Steps
from .arrays import NO_ROWS, Array
from .snapshot import Snapshot

FEW = 100  # So many rows are left to their records, which saves a call for those of the page.


class Found(NamedTuple):
    """The rows that have a phrase, in order, with how often each has it, and in which cell."""

    rows: Array
    counts: Array
    cells: list[str]

    @property
    def by_row(self) -> tuple[Array, Array, Array]:
        return self.rows, self.counts, np.fromiter(map(length_of, self.cells), np.intp)


def find(snapshot: Snapshot, test: Has, rows: Array) -> Steps[Found]:
    """Look in some rows. It may leave out any that are among the snapshot's records by the end."""
    rows, read = snapshot.from_arrays(rows), snapshot.known.setdefault(Found, {})
    if not len(rows) or (not read and len(rows) + len(snapshot.records) <= FEW):
        yield from snapshot.recheck(rows)
        return Found(NO_ROWS, NO_ROWS, [])
    numbers: list[int] = np.sort(rows).tolist()
    records = yield from snapshot.read(np.array([n for n in numbers if n not in read], np.intp))
    read |= {number: record and record.split(END) for number, record in records.items()}
    at = test.cell.position
    counts = {n: count for n in numbers if read[n] and (count := test.count(read[n][at]))}
    cells = [read[number][at] for number in counts]
    return Found(np.fromiter(counts, np.intp), np.fromiter(counts.values(), np.intp), cells)
