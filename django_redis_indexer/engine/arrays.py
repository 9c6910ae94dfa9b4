"""Sets of row numbers, as NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..storage.steps import Steps

Array = NDArray[Any]
Rows = Array | slice  # Row numbers in rising order. A slice has all from its start to its stop.
MaskOf = Callable[[Rows], Steps[Array]]  # Takes some rows, and returns a boolean for each.
NO_ROWS: Array = np.empty(0, np.intp)
SPARSE = 16  # If under one row in this many is left, testing just those beats masking all.


def length(rows: Rows) -> int:
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)


def numbers_of(rows: Rows) -> Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def pick(values: Array, rows: Rows) -> Array:
    return values[rows] if isinstance(rows, slice) else values.take(rows)


def narrowed(rows: Rows, mask: Array) -> Array:
    """Like ``rows[mask]``, which is several times slower."""
    at = mask.nonzero()[0]
    if not isinstance(rows, slice):
        return rows.take(at)
    return at + rows.start if rows.start else at


def refine_mask(rows: Rows, mask: Array, test: MaskOf, is_cheap: bool = False) -> Steps[Array]:
    """Return a mask of the rows that are set in ``mask`` and also pass a test."""
    count = np.count_nonzero(mask)
    if not count:
        return mask
    if count == len(mask) or (is_cheap and count * SPARSE > len(mask)):
        return mask & (yield from test(rows))
    at, found = mask.nonzero()[0], np.zeros(len(mask), bool)
    found[at] = yield from test(at + rows.start if isinstance(rows, slice) else rows.take(at))
    return found


def flags(verdicts: Sequence[bool]) -> Array:
    return np.array(verdicts, bool)


def unpacked(numbers: bytes) -> Array:
    return np.frombuffer(numbers, ">u4").astype(np.intp)


def packed(numbers: Sequence[int]) -> bytes:
    return np.array(numbers, ">u4").tobytes()


def joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts) if parts else NO_ROWS


def firsts(ordered: Array) -> Array:
    """Return a mask of the first of each run of equal values."""
    mask = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=mask[1:])
    return mask


def distinct(values: Array) -> Array:
    ordered = np.sort(values)
    return narrowed(ordered, firsts(ordered))


def merged(parts: Sequence[Array]) -> Array:
    """Like distinct(), for several arrays that are each sorted and distinct."""
    return parts[0] if len(parts) == 1 else distinct(joined(parts))


def marked(numbers: Array, size: int) -> Array:
    """Return a mask of this size in which these numbers are set."""
    mask = np.zeros(size, bool)
    mask[numbers] = True
    return mask


def overlap(rows: Array, others: Array) -> tuple[Array, Array]:
    """Return the offsets, in each of two sorted arrays, of the numbers that both have."""
    if not (len(rows) and len(others)):
        return NO_ROWS, NO_ROWS
    if len(others) < len(rows):
        return overlap(others, rows)[::-1]
    if others[-1] - others[0] < len(others):  # It has no gaps.
        start, stop = rows.searchsorted([others[0], others[-1] + 1])
        return np.arange(start, stop), rows[start:stop] - others[0]
    first, last = int(rows[0]), int(rows[-1])
    if len(rows) < len(others) // 8 + (last - first) // 64:
        there = others[:-1].searchsorted(rows)
        here = (others.take(there) == rows).nonzero()[0]
        return here, there.take(here)
    start, stop = others.searchsorted([first, last + 1])
    slots = np.full(last - first + 1, -1, np.int32)
    slots[rows - first] = np.arange(len(rows), dtype=np.int32)
    found = slots.take(others[start:stop] - first)
    there = (found >= 0).nonzero()[0]
    return found.take(there).astype(np.intp), there + start
