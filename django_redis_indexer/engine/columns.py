"""Compare a column's values with some ranges, for many rows at once."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..storage.encoding import Range, within
from ..storage.packing import NULL_LIMB, limbs_of
from ..storage.steps import Steps
from .arrays import Array, MaskOf, Rows, flags, narrowed, refine_mask
from .segments import Segment
from .structures import Cell, PackedColumn

MAX_COMPARED = 16  # With more ranges, a binary search is faster than comparing with each.


def by_values(segment: Segment, cell: Cell, ranges: Sequence[Range], rows: Rows) -> Steps[Array]:
    values = yield from segment.values(cell, rows)
    if len(ranges) != 1:
        return flags([within(ranges, value) for value in values])
    ((low, high),) = ranges
    return flags([low <= value < high for value in values])


def between(
    segment: Segment, column: PackedColumn, ranges: Sequence[Range], rows: Rows
) -> Steps[Array]:
    exactly = partial(by_values, segment, column.reads[0], ranges)
    if not ranges or (first := (yield from segment.limb(column, 0, rows))) is None:
        return (yield from exactly(rows))
    edges = [column.packing.bound(edge) for span in ranges for edge in span]
    if len(ranges) > MAX_COMPARED:
        return (yield from _in_any(column, edges, first, rows, exactly))

    test = _Range(segment, column, exactly)
    masks = None
    for low, high in zip(edges[::2], edges[1::2], strict=True):
        mask = yield from test.mask(limbs_of(low), limbs_of(high), 0, rows, first)
        masks = mask if masks is None else masks | mask
    assert masks is not None
    return masks


class _Range(NamedTuple):
    segment: Segment
    column: PackedColumn
    exactly: MaskOf  # Tests rows by their cells, where the limbs are not loaded.

    def mask(
        self, low: list[int], high: list[int], depth: int, rows: Rows, limb: Array | None = None
    ) -> Steps[Array]:
        """Test a range.

        ``low`` and ``high`` are its ends' limbs from ``depth`` on, or empty if open.
        """
        segment, column, exactly = self
        limb = (yield from segment.limb(column, depth, rows)) if limb is None else limb
        if limb is None:
            return (yield from exactly(rows))

        def deeper(part: int, low: list[int], high: list[int]) -> Steps[Array]:
            return refine_mask(rows, limb == part, partial(self.mask, low, high, depth + 1))

        low_ties = len(low) > 1 and not column.packing.ends(low[0], depth)
        high_ties = len(high) > 1 and not column.packing.ends(high[0], depth)
        if low and high and low[0] == high[0]:
            return (yield from deeper(low[0], low[1:], high[1:])) if high_ties else limb == low[0]
        found = None
        if low:
            found = limb > low[0] if low[1:] else limb >= low[0]
        if high:
            below = limb <= high[0] if high[1:] and not high_ties else limb < high[0]
            found = below if found is None else np.logical_and(found, below, out=found)
        assert found is not None
        if low_ties:
            found |= yield from deeper(low[0], low[1:], [])
        if high_ties:
            found |= yield from deeper(high[0], [], high[1:])
        return found


def _in_any(
    column: PackedColumn, edges: list[bytes], limb: Array, rows: Rows, exactly: MaskOf
) -> Steps[Array]:
    """Test many ranges at once. A key is in one if an odd number of edges are at or below it."""
    heads = np.array([edge[:8] for edge in edges], "S8").view(">u8").astype(np.uint64)
    longer = np.fromiter(map(len, edges), np.intp, len(edges)) > 8
    past = longer & column.packing.ends(heads, 0)
    steps = narrowed(heads + past, ~past | (heads != NULL_LIMB))
    found: Array = (steps.searchsorted(limb, "right") & 1).astype(bool)
    if len(ties := narrowed(heads, longer & ~past)):
        tied = ties.take(ties[:-1].searchsorted(limb)) == limb
        found = (found & ~tied) | (yield from refine_mask(rows, tied, exactly))
    return found
