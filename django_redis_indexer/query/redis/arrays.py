"""Sets of row numbers, as NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = Array | None  # Row numbers, or None for every number of a partition.
NO_ROWS: Array = np.empty(0, np.intp)


def unpacked(numbers: bytes) -> Array:
    return np.frombuffer(numbers, ">u4").astype(np.intp)


def packed(numbers: Array) -> bytes:
    return numbers.astype(">u4").tobytes()


def joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts) if parts else NO_ROWS


def where(values: Array, mask: Array) -> Array:
    """Like ``values[mask]``, which is several times slower."""
    return values.take(mask.nonzero()[0])


def firsts(ordered: Array) -> Array:
    """Return a mask of the first of each run of equal values."""
    mask = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=mask[1:])
    return mask


def distinct(values: Array) -> Array:
    ordered = np.sort(values)
    return where(ordered, firsts(ordered))


def marked(numbers: Array, size: int) -> Array:
    mask = np.zeros(size, bool)
    mask[numbers] = True
    return mask


def each_once(numbers: Array, size: int) -> Array:
    """Like distinct(), for numbers below ``size``."""
    return marked(numbers, size).nonzero()[0] if len(numbers) > size // 64 else distinct(numbers)


def places(numbers: Array, rows: Array, size: int) -> tuple[Array, Array]:
    """Return where each row is among some numbers that are in order, and whether it is there."""
    if not len(numbers):
        return np.zeros(len(rows), np.intp), np.zeros(len(rows), bool)
    if len(rows) < len(numbers) // 8 + size // 256:
        at = numbers[:-1].searchsorted(rows)
    else:
        slots = np.zeros(size, np.int32)
        slots[numbers] = np.arange(len(numbers), dtype=np.int32)
        at = slots.take(rows).astype(np.intp)
    return at, numbers.take(at) == rows
