"""From modelsearch's query classes to a search."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
from modelsearch import query as classes

from ...engine.arrays import Array
from ...engine.filters import NOTHING, And, Filter, Not, Or, cells_in
from ...engine.scores import Score
from ...engine.segments import LargeSegment, Segment, SmallSegment
from ...engine.snapshot import Snapshot
from ...exceptions import QueryTooLarge
from ...indexes.words.ranking import Search
from ...indexes.words.wording import Options
from ...query.queryset import RedisQuerySet
from ...schema.binding import Schema
from ...storage.steps import Steps
from ...text.syntax import without_operators

EVERYTHING = And(())


def matching(
    rows: RedisQuerySet[Any], query: Any, fields: Sequence[str], prefix: bool
) -> RedisQuerySet[Any]:
    """Keep the rows that match, best first. With ``prefix``, a last word may be unfinished."""
    try:
        score = Combination(rows._redis_schema, query, fields, prefix)
    except QueryTooLarge:  # A visitor's text must not cause an error page.
        return rows.none()
    if not score.parts and score.filter in (EVERYTHING, NOTHING):
        return rows if score.filter is EVERYTHING else rows.none()
    is_alone = [(part.search.filter, part.boost) for part in score.parts] == [(score.filter, 1)]
    # A search by itself has quicker ways to its best rows.
    return rows._redis_scored(score.parts[0].search if is_alone else score, descending=True)


class Part(NamedTuple):
    search: Search
    boost: float


class Combination(Score):
    """Adds up the ranks of the texts that a row matches, each times its boost.

    No part is the whole query, so a field earns nothing more for being just that text. That could
    outweigh the boosts.
    """

    name, has_statistics = Search.name, True

    def __init__(self, schema: Schema, query: Any, fields: Sequence[str], prefix: bool) -> None:
        self.schema, self.query, self.fields, self.prefix = schema, query, fields, prefix
        self.parts: list[Part] = []
        self.filter = self._filter(query, 1, False)
        self.cells = [*cells_in(self.filter).union(*(part.search.cells for part in self.parts))]

    def __reduce__(self) -> tuple[Any, ...]:
        return Combination, (self.schema, self.query, self.fields, self.prefix)

    def _filter(self, wanted: Any, boost: float, negated: bool) -> Filter:
        if isinstance(wanted, classes.MatchAll):
            return EVERYTHING
        if isinstance(wanted, classes.Boost):
            return self._filter(wanted.subquery, boost * wanted.boost, negated)
        if isinstance(wanted, classes.Not):
            node = self._filter(wanted.subquery, boost, not negated)
            return NOTHING if node is EVERYTHING else EVERYTHING if node is NOTHING else Not(node)
        if isinstance(wanted, classes.And | classes.Or):
            nodes = [self._filter(each, boost, negated) for each in wanted.subqueries]
            return _joined(nodes, isinstance(wanted, classes.And))
        if not self.fields:
            return NOTHING
        search = self._search(wanted)
        if not (negated or search.filter is NOTHING):
            self.parts.append(Part(search, boost * getattr(wanted, "boost", 1)))
        return search.filter

    def _search(self, query: Any) -> Search:
        if not isinstance(query, classes.PlainText | classes.Fuzzy | classes.Phrase):
            raise NotImplementedError(f"This search backend does not support {query!r}.")
        text = without_operators(query.query_string)
        if isinstance(query, classes.Phrase):
            return Search(self.schema, f'"{text}"', Options(fields=self.fields))
        match = "all" if query.operator == "and" else "most"
        fuzzy = isinstance(query, classes.Fuzzy)
        return Search(self.schema, text, Options(fuzzy, self.prefix, match, self.fields))

    def over(self, layout: Any) -> "Combination":
        """During a deploy, go on without the word indexes that are yet to be built."""
        live = [index.field for index in layout.indexes if index.field in self.fields]
        return Combination(layout, self.query, live, self.prefix) if live else self

    def prepare(self, segment: LargeSegment) -> None:
        for part in self.parts:
            part.search.prepare(segment)

    def want_statistics(self, snapshot: Snapshot) -> None:
        for part in self.parts:
            part.search.want_statistics(snapshot)

    def statistics(self, source: Snapshot | SmallSegment) -> Steps[list[int]]:
        """Interleave those of the parts, so that keys() need not know how many each has."""
        every = []
        for part in self.parts:
            every.append((yield from part.search.statistics(source)))
        return [*chain.from_iterable(zip_longest(*every, fillvalue=0))]

    def keys(self, segment: Segment, rows: Array, statistics: Sequence[int]) -> Steps[Array]:
        total = np.zeros(len(rows))
        for number, (search, boost) in enumerate(self.parts):
            if (found := (yield from search.filter.mask(segment, rows))).any():
                own = statistics[number :: len(self.parts)]
                total[found] += boost * (yield from search.word_points(segment, rows[found], own))
        return total


def has_negation(query: object) -> bool:
    parts = getattr(query, "subqueries", None) or filter(None, [getattr(query, "subquery", None)])
    return isinstance(query, classes.Not) or any(map(has_negation, parts))


def _joined(nodes: Iterable[Filter], wants_all: bool) -> Filter:
    neutral, decisive = (EVERYTHING, NOTHING) if wants_all else (NOTHING, EVERYTHING)
    kept = [node for node in nodes if node is not neutral]
    if any(node is decisive for node in kept):
        return decisive
    return (And if wants_all else Or)(kept) if kept[1:] else kept[0] if kept else neutral
