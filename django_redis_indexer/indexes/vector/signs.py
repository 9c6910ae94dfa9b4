"""A vector's signs after a random rotation, which bound its similarity to another vector.

The rotation makes an estimate's error the same for any data, so it has a known bound. This is the
idea of RaBitQ (Gao and Long, 2024). No mean is subtracted, so a row's signs depend on no other row.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from hashlib import shake_128
from math import sqrt

import numpy as np

from ...engine.arrays import Array, joined
from ...storage.encoding import NULL
from ...storage.packing import Packing
from .cells import Vectors, decode

MIN_BITS = 384  # A shorter vector is padded with zeros, which makes its estimates as good.
ROUNDS = 3
PIECE = 65_536  # This many limbs are processed at once, which fit in the processor's cache.
ERROR = sqrt(np.pi / 2 - 1)  # The standard error of a weighted estimate, for one bit.
_HADAMARD = reduce(np.kron, [np.array([[1.0, 1], [1, -1]])] * 6)
_SIGNS_OF_BYTES = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0) - 1
# The first limb has two float32: the vector's length, and its cosine with its own signs. Each
# further limb has 64 signs.
Limbs = Sequence[Array]


def bits_for(dimensions: int) -> int:
    return max(MIN_BITS, -(-dimensions // 64) * 64)


@cache
def _shuffles(bits: int) -> list[tuple[Array, Array]]:
    """Return each round's permutation and sign flips.

    They come from a hash, since NumPy's random numbers may change between releases.
    """
    noise = np.frombuffer(shake_128(b"rotation").digest(4 * ROUNDS * bits), "<u4")
    return [(own.argsort(kind="stable"), 1 - 2.0 * (own & 1)) for own in noise.reshape(ROUNDS, -1)]


def rotated(counts: Array) -> Array:
    """Rotate and lengthen some rows of whole numbers. They stay whole, so nothing is rounded."""
    values = np.zeros((len(counts), bits := bits_for(counts.shape[1])))
    values[:, : counts.shape[1]] = counts
    for order, flips in _shuffles(bits):
        values = ((values.take(order, 1) * flips).reshape(-1, 64) @ _HADAMARD).reshape(-1, bits)
    return values


def keys_of(vectors: Vectors) -> Array:
    """Return a row of bytes for each vector: all its limbs."""
    counts, values = vectors.counts, rotated(vectors.counts)
    lengths = np.sqrt(np.einsum("ij,ij->i", counts, counts))
    heads = np.empty((len(counts), 2), ">f4")
    heads[:, 0] = lengths * vectors.steps
    heads[:, 1] = (abs(values).sum(1) + 1) / (lengths * 8**ROUNDS * sqrt(values.shape[1]) + 1)
    return np.concatenate([heads.view(np.uint8), np.packbits(values > 0, axis=1)], axis=1)


def sign_limbs(vectors: Vectors) -> Limbs:
    return list(keys_of(vectors).view(">u8").T.astype(np.uint64))


def lengths_in(heads: Array) -> Array:
    return (heads >> 32).astype(np.uint32).view(np.float32).astype(float)


class Signs(Packing):
    def __init__(self, dimensions: int) -> None:
        super().__init__(limbs=1 + bits_for(dimensions) // 64)
        self.dimensions = dimensions

    def key(self, cell: str) -> bytes:
        return b"" if cell == NULL else keys_of(decode([cell.encode()], self.dimensions)).tobytes()


class Bounds:
    """The greatest cosine that rows may have with one vector, within ``margin`` standard errors."""

    def __init__(self, counts: Array, margin: float) -> None:
        (values,) = rotated(counts[None])
        self.margin, self.bits = margin, len(values)
        self.limbs = np.packbits(values > 0).view(">u8").astype(np.uint64)
        self.sums = (
            values.reshape(-1, 8) @ _SIGNS_OF_BYTES
        ).ravel()  # For each value of each byte.
        self.length = sqrt(counts @ counts) * 8**ROUNDS * sqrt(self.bits) or 1

    @property
    def by_differences(self) -> Array:
        """The bound for each number of signs that differ."""
        return _cosines(self.bits, self.margin)

    def differences(self, limbs: Limbs, rows: Array) -> Array:
        """Count the signs that differ, which is quick enough for every row."""
        size = int(rows[-1]) + 1
        is_dense = 2 * len(rows) > size
        found = np.zeros(size if is_dense else len(rows), np.uint16)
        for start in range(0, len(found), PIECE):
            span = slice(start, min(start + PIECE, len(found)))
            for limb, query_limb in zip(limbs[1:], self.limbs, strict=True):
                some = limb[span] if is_dense else limb.take(rows[span])
                found[span] += np.bitwise_count(some ^ query_limb)
        return found.take(rows) if len(found) > len(rows) else found

    def weighted(self, limbs: Limbs, rows: Array) -> Array:
        """Return a closer bound, for which each sign counts as much as the query's component."""
        size, places = 8 * PIECE // self.bits, np.arange(0, len(self.sums), 256)
        sums = [np.empty(0)]
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            stacked = np.stack([limb.take(some) for limb in limbs[1:]], axis=1, dtype=">u8")
            sums.append(self.sums.take(stacked.view(np.uint8) + places) @ np.ones(len(places)))
        own = limbs[0].take(rows).astype(np.uint32).view(np.float32)
        estimates = joined(sums) / (self.length * np.maximum(own, 0.01, dtype=float))
        # The error is in proportion to the sine, so this solves: cosine - slack * sine = estimate.
        slack = self.margin * ERROR / sqrt(self.bits)
        square = 1 + slack * slack
        estimates = estimates.clip(-1, 1)
        cosines: Array = (estimates + slack * np.sqrt(square - estimates * estimates)) / square
        return cosines


@lru_cache(maxsize=64)
def _cosines(bits: int, margin: float) -> Array:
    """Return the greatest likely cosine for each number of differing signs.

    A sign differs with a probability of angle / pi. Wilson's interval gives the least likely angle.
    """
    share, spread = np.arange(bits + 1) / bits, margin * margin / bits
    reach = np.sqrt(spread * share * (1 - share) + spread * spread / 4)
    # Rounded, since cos() may differ between machines in its last bit.
    return np.cos(np.pi * (share + spread / 2 - reach) / (1 + spread)).round(6)
