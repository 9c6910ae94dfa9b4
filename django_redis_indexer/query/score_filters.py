"""A filter on a score, such as ``search_rank__gte=2.5``."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..engine.arrays import Array, Rows, marked, narrowed, numbers_of, refine_mask
from ..engine.filters import VALUES, Filter
from ..engine.layout import Layout
from ..engine.matching import statistics_of
from ..engine.scores import OfScore, Score
from ..engine.segments import LargeSegment, Segment
from ..schema.filters import DeferredPredicate
from ..storage.steps import Steps, run
from ..sync.capture import may_have_uncommitted_writes
from ..sync.handle import handle_of
from ..sync.replicas import primary_of
from .reading import LiveReader, read
from .spec import Spec

COMPARISONS: dict[str, Callable[..., Array]] = {
    "exact": operator.eq,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "range": lambda scores, ends: (ends[0] <= scores) & (scores <= ends[1]),
}


@dataclass(slots=True, eq=False)
class ScoreTest(OfScore):
    statistics: Sequence[int]
    passes: Callable[[Array], Array]
    most: float | None  # No greater score passes.

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        def test(some: Rows) -> Steps[Array]:
            every = left = numbers_of(some)
            if self.most is not None:
                left = yield from self.score.may_be_within(segment, every, self.most)
            if len(left):
                keys = yield from self.score.keys(segment, left, self.statistics)
                left = narrowed(left, self.passes(keys))
            return marked(every.searchsorted(left), len(every))

        return (yield from refine_mask(rows, (yield from self.child.mask(segment, rows)), test))

    def prepare(self, segment: LargeSegment) -> None:
        self.score.prepare(segment)

    def cost(self, layout: Layout) -> int:
        return VALUES


def score_filter(score: Score, lookup: str, value: Any, alias: str) -> Filter:
    """A filter runs before a query has its statistics, so this one first reads its own."""

    def from_redis(reader: LiveReader, spec: Spec) -> Steps[Filter]:
        (live,) = spec.scores
        most = None if lookup in ("gt", "gte") else value[1] if lookup == "range" else value
        statistics = yield from statistics_of(reader, live)
        return ScoreTest(live.filter, live, statistics, partial(_passes, lookup, value), most)

    def resolve() -> Filter:
        handle = handle_of(score.schema, primary_of(score.schema, alias))
        spec = Spec(score.schema, () if score.premises else (score.filter,), scores=(score,))
        return run(read(handle, spec, from_redis, may_have_uncommitted_writes(handle)))

    return DeferredPredicate(resolve)


def _passes(lookup: str, value: object, scores: Array) -> Array:
    return COMPARISONS[lookup](scores, value)
