"""What the position bits of postings say about adjacent words: see cells.py."""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

import numpy as np

from ...engine.arrays import Array
from .cells import PLACES, ROUGH

EVERY_PLACE = 2**PLACES - 1


def may_follow(first: Array, second: Array | int) -> Array:
    """Tell whether a position of the second comes just after one of the first, modulo PLACES."""
    follows: Array = (first << 1 | first >> PLACES - 1) & second != 0
    return follows


def phrase_places(words: Sequence[Array]) -> Array:
    """Return the positions from which the words follow each other, in a text that is not ROUGH."""
    return reduce(and_, [each >> n for n, each in enumerate(words)])


def phrases_by_places(places: Sequence[Array]) -> tuple[Array, Array]:
    """Return how often each row has some words in turn, and a mask of the rows to read instead."""
    is_rough, bits = reduce(or_, places) & ROUGH != 0, [each & EVERY_PLACE for each in places]
    counts = np.where(is_rough, 0.0, np.bitwise_count(phrase_places(bits))).astype(float)
    return counts, reduce(and_, map(may_follow, bits, bits[1:]), is_rough)
