"""Which points a polygon holds, for many at once."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from ...engine.arrays import Array

NEAR = 1e-9  # Degrees from an edge, within which rounding might decide.


def inside(
    rings: Iterable[Sequence[Sequence[float]]], lons: Array, lats: Array
) -> tuple[Array, Array]:
    """Return the mask of the points that are inside, and that of those too near an edge to tell.

    A point is inside if an odd number of edges pass to its east. With the points in order of
    latitude, each edge looks only at those level with it.
    """
    order = lats.argsort()
    xs, ys = lons.take(order), lats.take(order)
    found = np.zeros((2, len(order)), bool)
    for ring in rings:
        for (x1, y1, *_), (x2, y2, *_) in pairwise(ring):
            level = slice(ys.searchsorted(min(y1, y2)), ys.searchsorted(max(y1, y2), "right"))
            if level.start < level.stop:
                x, y = xs[level], ys[level]
                side = (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)
                found[0, level] ^= (y < max(y1, y2)) & ((side > 0) == (y2 > y1))
                found[1, level] |= abs(side) <= NEAR * (abs(x2 - x1) + abs(y2 - y1))
    found[:, order] = found.copy()
    return found[0], found[1]
