"""The statistics of only those rows that a model's manager shows.

Otherwise one tenant could tell from its ranks which words the others have.
"""

from collections.abc import Sequence
from typing import Protocol

from ...engine.filters import Filter
from ...engine.matching import Collector, Matches, added_up
from ...engine.segments import LargeSegment, Segment
from ...engine.structures import Cell, PackedColumn
from ...schema.binding import Schema
from ...storage.packing import Packing
from ...storage.steps import Steps
from .cells import length_of
from .patterns import Has


class Scope(Protocol):
    def filters(self) -> Steps[Sequence[Filter] | None]:
        """Return the manager's filters, or None if the indexes cannot test them all."""


class _Length(Packing):
    def key(self, cell: str) -> bytes:
        return length_of(cell).to_bytes(8)


def length_column(schema: Schema, words: Cell) -> PackedColumn:
    """Add a column of text lengths. Its cell is a placeholder, since it cannot give the words."""
    name = f"length:{words.name}"
    known = (column for cell, column in schema.packed.items() if cell.name == name)
    if not (column := next(known, None)):
        column = PackedColumn(f"column:{name}", (words,), _Length(limbs=1))
        schema.packed[Cell(name, words.position, words.compute)] = column
    return column


class ScopeStatistics(Collector[Sequence[int], Sequence[int]]):
    """Counts the rows, each field's words, and the rows that pass each test."""

    def __init__(self, lengths: Sequence[PackedColumn], tests: Sequence[Has]) -> None:
        self.lengths, self.tests = lengths, tests
        self.cells = [*{*(each.reads[0] for each in lengths), *(test.cell for test in tests)}]
        self.nothing = [0] * (1 + len(lengths) + len(tests))

    def prepare(self, segment: LargeSegment) -> None:
        for column in self.lengths:
            segment.want_column(column)
        for test in self.tests:
            test.prepare(segment)

    def collect(self, segment: Segment, matches: Matches) -> Steps[Sequence[int]]:
        found = [self.nothing]
        for rows in matches.numbers():
            found.append(own := [len(rows)])
            for column in self.lengths:
                own.append(int((yield from segment.limb_with_fallback(column, 0, rows)).sum()))
            for test in self.tests:
                own.append(int((yield from test.mask(segment, rows)).sum()))
        return added_up(found)

    def merge(self, segment_results: Sequence[Sequence[int]]) -> Steps[Sequence[int]]:
        yield from ()
        return added_up([self.nothing, *segment_results])
