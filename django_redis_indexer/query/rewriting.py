"""Just before a read, find the rows that a score's premises name, and put its final form in place.

They depend on the query's other filters, which are not all known when the score is made.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..engine.filters import And, Filter, conjuncts
from ..engine.paging import page
from ..engine.planner import Plan
from ..engine.reader import Reader
from ..engine.scores import OfScore, Premise, Score, SortKey
from ..storage.steps import Steps
from .sifting import id_of
from .spec import Spec

T = TypeVar("T")
# From a premise and the query's other filters to the scores of its rows, by their ids.
Find = Callable[[Premise, Sequence[Filter]], Steps[Mapping[str, float]]]


def has_premises(spec: Spec) -> bool:
    return spec.schema.has_premises and any(map(_is_pending, spec.filters))


def _is_pending(node: Filter) -> bool:
    return any(isinstance(each, OfScore) and each.score.premises for each in node.walk())


class Rewriter:
    def __init__(self, find: Find) -> None:
        self.find = find
        # By the score of the first premise, which a score's stand-ins for a deploy all share.
        self.final: dict[Score, Score] = {}

    def spec(self, spec: Spec) -> Steps[Spec]:
        filters = yield from self._all(spec.filters)
        order = spec.order and tuple(
            key._replace(by=self.score(key.by)) if isinstance(key.by, Score) else key
            for key in spec.order
        )
        scores = tuple(map(self.score, spec.scores))
        return spec._replace(filters=tuple(filters), order=order, scores=scores)

    def score(self, score: Score) -> Score:
        return self.final.get(score.premises[0].score, score) if score.premises else score

    def _all(self, nodes: Sequence[Filter]) -> Steps[list[Filter]]:
        """A row must pass all of these, so those without premises are the others' context."""
        parts = list(conjuncts(nodes))
        others = [each for each in parts if not _is_pending(each)]
        for score in [each.score for each in parts if isinstance(each, OfScore)]:
            if self.score(score).premises:
                found = []
                for premise in score.premises:
                    found.append((yield from self.find(premise, others)))
                self.final[score.premises[0].score] = score.given(found)
        rewritten = []
        for node in nodes:
            rewritten.append((yield from self._one(node)))
        return rewritten

    def _one(self, node: Any) -> Steps[Filter]:
        if not _is_pending(node):
            return node  # type: ignore[no-any-return]
        if isinstance(node, OfScore):
            score = self.score(node.score)
            return (
                score.filter
                if type(node) is OfScore
                else replace(node, child=score.filter, score=score)
            )
        if type(node) is And:
            return And((yield from self._all(node.children)))
        children = []
        for child in node.below():
            children += yield from self._all([child])
        changes = {"children": children} if hasattr(node, "children") else {"child": children[0]}
        return replace(node, **changes)  # type: ignore[no-any-return]


def with_premises_from_redis(
    from_redis: Callable[[Any, Spec], Steps[T]], reader: Reader, spec: Spec
) -> Steps[T]:
    if has_premises(spec):
        spec = yield from Rewriter(partial(_from_redis, reader)).spec(spec)
    return (yield from from_redis(reader, spec))


def _from_redis(
    reader: Reader, premise: Premise, others: Sequence[Filter]
) -> Steps[Mapping[str, float]]:
    score, own, count = premise
    plan = Plan(reader.layout, [*others, *own, score.filter]).sort((SortKey(score),))
    return {id_of(hit): hit[1] for hit in (yield from page(reader, plan, [score], 0, count))}
