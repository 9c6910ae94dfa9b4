"""The score of search(near=): a row matches by its words, or by being among the nearest."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...engine.arrays import Array, narrowed
from ...engine.filters import And, Between, Not, Or, conjuncts
from ...engine.reader import Reader
from ...engine.scores import OfScore, Premise, Score
from ...engine.segments import LargeSegment, Segment, SmallSegment
from ...engine.snapshot import Snapshot
from ...schema.binding import Schema
from ...storage.encoding import equal_to
from ...storage.steps import Steps
from ..words.ranking import Search

NEAREST = 50  # This many of the nearest rows match by their vectors.
# What the nearest row earns, where a text of the usual length earns 1 for having every word once.
WEIGHT = 0.5
LEAST = 0.01  # The fraction of WEIGHT that the last of the nearest rows gets.
Span = tuple[float, float]  # The distances of the nearest row, and of the last that counts.


class SharedNearness(NamedTuple):
    """The scale that the searches of several models share, so that their ranks can be compared."""

    worth: float
    spans: Mapping[str, Span]  # By the name of the index.


def span_of(distances: Sequence[float]) -> Span:
    """Return the nearest rows' span.

    What counts as near depends on the embedding model, so no fixed distance will do.
    """
    least = sorted(distances)[:NEAREST] or [0]
    return least[0], least[-1]


def worth_of_words(search: Search, statistics: Sequence[int]) -> float:
    """Return about what a row earns for having each typed word once."""
    return (sum(search.weights(statistics)[1]) or 1) * max(field.weight for field in search.fields)


class Hybrid(Score):
    """The rank by words, plus points for the nearest rows that fall with their distance."""

    name = Search.name
    scale: SharedNearness | None = None

    def __init__(
        self,
        words: Search,
        distances: Sequence[Any],
        found: Sequence[Mapping[str, float]] | None = None,  # The nearest rows by each distance.
    ) -> None:
        self.schema, self.words, self.distances, self.found = words.schema, words, distances, found
        words.has_tiers = False  # A level of closeness would outweigh any distance.
        self.has_statistics, self.cells = words.has_statistics, [*words.cells, self.schema.id_cell]
        if found is None:
            excluded = [each for each in conjuncts([words.filter]) if type(each) is Not]
            self.premises = [Premise(each, excluded, NEAREST) for each in distances]
            anywhere = And([Or([each.filter for each in distances]), *excluded])
            self.filter = OfScore(Or([words.filter, anywhere]), self)
        else:
            ids = sorted({row_id for own in found for row_id in own})
            self.is_near = Between(self.schema.id_cell, list(map(equal_to, ids)))
            self.filter = Or([words.filter, self.is_near])

    def __reduce__(self) -> tuple[Any, ...]:
        return Hybrid, (self.words, self.distances, self.found)

    def given(self, found: Sequence[Mapping[str, float]]) -> "Hybrid":
        return self._with(self.words, self.distances, found)

    def over(self, schema: Schema) -> "Hybrid | Search":
        """Until a new VectorIndex is built, the search goes on by words."""
        words = self.words.over(schema)
        if self.found is not None:
            return self._with(words, self.distances, self.found)
        live = [each for each in self.distances if each.index.cell not in schema.absent]
        return self._with(words, live, None) if live else words

    def _with(
        self,
        words: Search,
        distances: Sequence[Any],
        found: Sequence[Mapping[str, float]] | None,
    ) -> "Hybrid":
        other = Hybrid(words, distances, found)
        other.scale = self.scale
        return other

    def prepare(self, segment: LargeSegment) -> None:
        self.words.prepare(segment)
        segment.want_cells(self.schema.id_cell)

    def want_statistics(self, snapshot: Snapshot) -> None:
        self.words.want_statistics(snapshot)

    def statistics(self, source: Snapshot | SmallSegment) -> Steps[list[int]]:
        return self.words.statistics(source)

    def own_statistics(self, reader: Reader) -> Steps[Sequence[int]] | None:
        return self.words.own_statistics(reader)

    def narrow(
        self, segment: Segment, rows: Array, statistics: Sequence[int], count: int, descending: bool
    ) -> Steps[Array]:
        """A row that is not near can be among the best only by its words."""
        if not descending or len(rows) <= count + NEAREST:
            return rows
        is_near = yield from self.is_near.mask(segment, rows)
        best = yield from self.words.narrow(segment, rows, statistics, count, descending)
        is_kept = is_near.copy()
        is_kept[rows.searchsorted(best)] = True
        return narrowed(rows, is_kept)

    def keys(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        words = self.words
        ranks = (yield from words.keys(segment, rows, statistics)).copy()
        if len(at := (yield from self.is_near.mask(segment, rows)).nonzero()[0]):
            ids = yield from segment.values(self.schema.id_cell, rows.take(at))
            worth = self.scale.worth if self.scale else worth_of_words(words, statistics)
            points = WEIGHT * worth * (words.scale.factor if words.scale else 1) * self._shares(ids)
            if words.boost:
                points *= yield from words.boost.lifts(segment, rows.take(at))
            ranks[at] += points
        return ranks

    def _shares(self, ids: Sequence[str]) -> Array:
        assert self.found
        total = np.zeros(len(ids))
        for score, found in zip(self.distances, self.found, strict=True):
            span = self.scale.spans[score.index.field] if self.scale else span_of([*found.values()])
            total += [_share(found[each], *span) if each in found else 0 for each in ids]
        return total / len(self.found)


def _share(distance: float, least: float, most: float) -> float:
    if distance <= least:
        return 1 + LEAST
    beyond = (distance - most) / (most - least or 1)
    # A row can lie past the span only if other models' rows set it. Such rows still keep their
    # order.
    return LEAST - beyond if beyond < 0 else LEAST / (1 + beyond)
