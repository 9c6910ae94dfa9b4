"""The score of nearest(): a row's distance from a vector, and a lower bound from its signs."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache, cached_property
from math import inf, sqrt
from typing import Protocol, Self

import numpy as np
from django.db.models import Case

from ...engine.arrays import Array, joined, narrowed
from ...engine.filters import Predicate
from ...engine.records import LARGE
from ...engine.scores import Order, Score
from ...engine.segments import LargeSegment, Segment
from ...engine.structures import Cell, PackedColumn
from ...storage.batching import batches
from ...storage.encoding import NULL
from ...storage.steps import Steps
from . import cells, pgvector
from .page import BoundedScore, NearestPage
from .signs import Bounds, Limbs, lengths_in, sign_limbs

# In standard errors. The bound is wrong for about one row in 400 with MARGIN, and one in 20,000
# with CAREFUL_MARGIN.
MARGIN, CAREFUL_MARGIN = 3.0, 4.0
QUERY_STEPS = 2**23  # As fine as float32. Sums of products with a cell's steps stay exact.
BATCH = 1000  # Vectors that are decoded at once.


class IndexedVectors(pgvector.IndexedColumn, Protocol):
    """What a Distance needs of a VectorIndex."""

    field: str
    cell: Cell
    signs: PackedColumn
    present: Predicate
    present_in_sql: Predicate


class Distance(BoundedScore):
    is_approximate = True
    margin = MARGIN

    def __init__(self, index: IndexedVectors, vector: Array) -> None:
        self.index, self.vector, self.cells = index, vector, (index.cell,)
        self.in_sql = pgvector.can_answer(index)
        self.filter = index.present_in_sql if self.in_sql else index.present
        self.counts, step = cells.rounded(vector, QUERY_STEPS)
        # In whole numbers, since this sum may be past those that a float holds exactly.
        whole = self.counts.astype(np.int64)
        self.count_length = sqrt(whole @ whole)
        self.length = self.count_length * step

    def prepare(self, segment: LargeSegment) -> None:
        if self.is_approximate:
            segment.want_column(self.index.signs)

    def keys(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        cell, size = self.index.cell, cells.cell_length(self.index.dimensions)
        if isinstance(segment, LargeSegment) and size > LARGE:
            found = yield from segment.snapshot.converted(cell, rows.tolist(), size, self.of_slots)
            return np.array(found, float)
        slots = _slots((yield from segment.values(cell, rows)))
        return np.array([each for some in batches(slots, BATCH) for each in self.of_slots(some)])

    def of_slots(self, slots: Sequence[bytes | None]) -> list[float]:
        """Return the distances of stored vectors.

        A slot is None if its row changed, and then the query runs again.
        """
        counts, steps = self._decoded(slots)
        lengths = np.sqrt(np.einsum("ij,ij->i", counts, counts))
        cosines = counts @ self.counts / np.maximum(lengths * self.count_length, 1)
        found = self.index.metric.distances(cosines.clip(-1, 1), lengths * steps, self.length)
        return [each if slot else inf for each, slot in zip(found.tolist(), slots, strict=True)]

    def _decoded(self, slots: Sequence[bytes | None]) -> cells.Vectors:
        dimensions = self.index.dimensions
        return cells.decode([slot or _zeros(dimensions) for slot in slots], dimensions)

    # Lower bounds on the rows' distances.

    def careful(self) -> Self:
        # copy() would use __reduce__(), and build the score again.
        other = object.__new__(type(self))
        vars(other).update(vars(self), margin=CAREFUL_MARGIN)
        vars(other).pop("bounds", None)
        return other

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds(self.counts, self.margin)

    def limbs(self, segment: Segment, rows: Array) -> Steps[tuple[Limbs, Array]]:
        """Return the arrays of the signs' limbs, and the rows' offsets in those arrays."""
        column = self.index.signs
        packing = copy(column.packing)
        # Every limb is updated from the same changed rows, so compute each row's key only once.
        packing.key = cache(packing.key)  # type: ignore[method-assign]
        column, depths = replace(column, packing=packing), range(packing.limbs)
        # Loading all the limbs costs many times what one does, so report fewer uses.
        uses = slice(0, len(rows) // len(depths) + 1)
        if (yield from segment.limb(column, 0, uses)) is not None:
            limbs = []
            for depth in depths:
                limbs.append((yield from segment.limb(column, depth, slice(0, segment.size))))
            return limbs, rows  # type: ignore[return-value]
        slots = _slots((yield from segment.values(self.index.cell, rows)))
        parts = [sign_limbs(self._decoded(some)) for some in batches(slots, BATCH)]
        return list(map(joined, zip(*parts, strict=True))), np.arange(len(rows))

    def rough_bounds(self, limbs: Limbs, places: Array) -> Array:
        differences = self.bounds.differences(limbs, places)
        if self.index.metric.has_lengths:
            return self._least(self.bounds.by_differences.take(differences), limbs, places)
        return self._least(self.bounds.by_differences, limbs, places).take(differences)

    def close_bounds(self, limbs: Limbs, places: Array) -> Array:
        return self._least(self.bounds.weighted(limbs, places), limbs, places)

    def _least(self, cosines: Array, limbs: Limbs, places: Array) -> Array:
        metric = self.index.metric
        lengths = lengths_in(limbs[0].take(places)) if metric.has_lengths else 1
        least: Array = metric.distances(cosines.clip(-1, 1), lengths, self.length)
        # A length in a limb is rounded, which must not put the bound past the distance.
        return least - 1e-6 * abs(least) - 1e-6 * self.length if metric.has_lengths else least

    def may_be_within(self, segment: Segment, rows: Array, most: float) -> Steps[Array]:
        if not self.is_approximate or not isinstance(segment, LargeSegment):
            return rows
        careful = self.careful()
        limbs, places = yield from careful.limbs(segment, rows)
        at = (careful.rough_bounds(limbs, places) <= most).nonzero()[0]
        return rows.take(narrowed(at, careful.close_bounds(limbs, places.take(at)) <= most))

    def collector(
        self, order: Order, scores: Sequence[Score], start: int, stop: int | None
    ) -> NearestPage:
        return NearestPage(self, order, scores, start, stop)

    def sql(self) -> Case | None:
        return pgvector.distance(self.index, self.vector) if self.in_sql else None


def _slots(values: Sequence[str]) -> list[bytes | None]:
    return [None if value == NULL else value.encode() for value in values]


@cache
def _zeros(dimensions: int) -> bytes:
    return cells.encode(np.zeros(dimensions)).encode()
