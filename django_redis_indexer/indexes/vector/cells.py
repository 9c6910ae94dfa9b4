"""A vector as a cell: a step, and each component as a whole number of steps.

That is about as precise as float16, whatever the vector's magnitude, and sums of whole numbers are
exact. So equal vectors tie, and every machine finds the same distance.
"""

import json
import math
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np

from ...engine.arrays import Array

MAX_MAGNITUDE = 1e30  # So that a vector's length fits a float32.
# A cell is text, so two ASCII characters hold one 13-bit component and a spare bit. The spare bits
# of 13 pairs hold a 14th component. Without that, vectors of the usual dimensions would just exceed
# one of Redis's allocation sizes, and waste a sixth of the next size.
FIRST_CHARACTER, BASE, PAIRS = 3, 125, 13
MOST_STEPS = (BASE * BASE // 2 - 1) // 2
STEP_CHARACTERS = 16
_BITS = np.arange(PAIRS)
_BIT_VALUES = (2**_BITS).astype(np.float32)


class Vectors(NamedTuple):
    counts: Array  # A row of whole numbers for each vector, as floats.
    steps: Array  # The step of each vector. A component is its count times the step.


def checked(value: object, dimensions: int) -> Array:
    """Return a list, an array, one of pgvector's values or some bytes as floats, or raise."""
    if isinstance(value, bytes | bytearray | memoryview):
        if (size := len(data := bytes(value))) != 4 * dimensions:
            raise ValueError(f"The vector has {size} bytes, not {4 * dimensions} of float32.")
        value = np.frombuffer(data, "<f4")
    elif hasattr(value, "to_numpy"):
        value = value.to_numpy()
    try:
        vector = np.asarray(value)
    except ValueError:  # It has lists of several lengths.
        vector = np.asarray(None)
    if vector.dtype == object and all(isinstance(each, Real | Decimal) for each in vector.flat):
        vector = vector.astype(float)
    if vector.dtype.kind not in "iuf" or not vector.ndim:
        raise TypeError(f"A vector is a list or an array of numbers, not {value!r:.60}.")
    if vector.ndim > 1:
        raise ValueError(f"A vector has one axis, and this has the shape {vector.shape}.")
    if len(vector) != dimensions:
        raise ValueError(f"The vector has {len(vector)} dimensions, not {dimensions}.")
    vector = vector.astype(float)
    if not (largest := abs(vector).max()) <= MAX_MAGNITUDE:
        cause = "NaN" if math.isnan(largest) else f"{largest}, which is over {MAX_MAGNITUDE}"
        raise ValueError(f"The vector has {cause}.")
    return vector if largest >= 1 / MAX_MAGNITUDE else np.zeros(dimensions)


def from_column(value: object, dimensions: int) -> Array | None:
    """Convert a value from the database driver. An empty one, a field's default, gives None."""
    if isinstance(value, str):  # pgvector's text is JSON too.
        value = json.loads(value or "null")
    is_empty = isinstance(value, list | bytes | memoryview) and not len(value)
    return None if value is None or is_empty else checked(value, dimensions)


def rounded(vector: Array, most_steps: int) -> tuple[Array, float]:
    """Return a vector's numbers of steps, and the step. Small whole numbers stay exact."""
    step = float(abs(vector).max()) / most_steps
    power_of_two = math.ldexp(1, math.frexp(step)[1])
    counts = vector / power_of_two
    if (counts == np.rint(counts)).all():
        return counts, power_of_two
    return np.rint(vector / step), step


def cell_length(dimensions: int) -> int:
    return STEP_CHARACTERS + 2 * PAIRS * _groups(dimensions)


def _groups(dimensions: int) -> int:
    return -(-dimensions // (PAIRS + 1))


def encode(vector: Array) -> str:
    counts, step = rounded(vector, MOST_STEPS)
    groups = _groups(len(vector))
    numbers = np.zeros(groups * (PAIRS + 1), np.intp)
    numbers[: len(vector)] = counts + MOST_STEPS
    bits = numbers[-groups:, None] >> _BITS & 1
    high, low = np.divmod(2 * numbers[:-groups] + bits.ravel(), BASE)
    pairs: Array = (high + FIRST_CHARACTER << 8 | low + FIRST_CHARACTER).astype("<u2")
    return np.array(step, "<f8").tobytes().hex() + pairs.tobytes().decode()


def decode(cells: Sequence[bytes], dimensions: int) -> Vectors:
    steps = bytes.fromhex(b"".join([cell[:STEP_CHARACTERS] for cell in cells]).decode())
    pairs = np.frombuffer(b"".join(cells), "<u2").reshape(len(cells), -1)[:, STEP_CHARACTERS // 2 :]
    numbers = (pairs >> 8) * BASE + (pairs & 255) - FIRST_CHARACTER * (BASE + 1)
    counts = np.empty((len(cells), _groups(dimensions) * (PAIRS + 1)))
    counts[:, : pairs.shape[1]] = numbers >> 1
    bits = (numbers & 1).astype(np.float32).reshape(-1, PAIRS)
    counts[:, pairs.shape[1] :] = (bits @ _BIT_VALUES).reshape(len(cells), -1)
    counts -= MOST_STEPS
    return Vectors(counts[:, :dimensions], np.frombuffer(steps, "<f8"))
