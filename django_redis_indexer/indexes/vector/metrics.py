"""Distances, as pgvector defines them, from a cosine and the lengths of two vectors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...engine.arrays import Array


class Metric(NamedTuple):
    distances: Callable[[Array, Any, float], Array]  # It falls as the cosine rises.
    operator: str  # pgvector's.
    has_lengths: bool = True


def _euclidean(cosines: Array, lengths: Array, length: float) -> Array:
    return np.sqrt((lengths - length) ** 2 + 2 * length * lengths * (1 - cosines))  # type: ignore[no-any-return]


METRICS = {
    "cosine": Metric(lambda cosines, lengths, length: 1 - cosines, "<=>", has_lengths=False),
    "dot": Metric(lambda cosines, lengths, length: -length * lengths * cosines, "<#>"),
    "euclidean": Metric(_euclidean, "<->"),
}
