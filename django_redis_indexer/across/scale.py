"""Make the scores of several models comparable, by sharing their word statistics."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Model, QuerySet

from ..engine.matching import statistics_of
from ..engine.reader import Reader
from ..indexes.vector.distance import Distance
from ..indexes.vector.hybrid import NEAREST, Hybrid, SharedNearness, span_of, worth_of_words
from ..indexes.words.ranking import Search, SharedScale
from ..indexes.words.wording import Origin
from ..query.creation import every_indexed_row
from ..query.evaluation import Evaluation
from ..query.queryset import RedisQuerySet
from ..query.spec import Spec
from ..query.sql.in_python import statistics_for_sql_query
from ..storage.steps import Steps, blocking, gather


def share_scale(
    querysets: Sequence[RedisQuerySet[Model]],
    scores: Sequence[Search | Hybrid],
    factors: Sequence[float],
) -> Steps[None]:
    """Put the scores on one scale. Each QuerySet has one score, and one factor to weight it."""
    searches = [each.words if isinstance(each, Hybrid) else each for each in scores]
    hybrids = [
        (rows, score)
        for rows, score in zip(querysets, scores, strict=True)
        if isinstance(score, Hybrid)
    ]
    found = yield from gather(list(map(_statistics, querysets, searches)), whole_reads=True)
    # An index that is searched twice counts once, unless its managers show different rows.
    counted = {
        (each.schema, each.scope): (each, own) for each, own in zip(searches, found, strict=True)
    }
    rows, having = 0, defaultdict[Origin, tuple[int, int]](lambda: (0, 0))
    for search, statistics in counted.values():
        if statistics:
            rows += statistics[0]
            counts = dict(zip(search.wording.origins, search.rows_having(statistics), strict=True))
            for origin, (typed, guessed) in counts.items():
                having[origin] = having[origin][0] + typed, having[origin][1] + guessed
    has_tiers, step = not hybrids and any(search.has_tiers for search in searches), 0.0
    scales = [SharedScale(rows, having, factor) for factor in factors]
    for search, statistics, scale in zip(searches, found, scales, strict=True) if has_tiers else ():
        search.share(scale)
        step = max(step, scale.factor * search.most_points(search.weights(statistics)[1]))
    for search, scale in zip(searches, scales, strict=True):
        search.share(scale._replace(step=step))
    if hybrids:
        worth = max(map(worth_of_words, searches, found))
        yield from _share_distances(hybrids, worth)


def _share_distances(
    hybrids: Sequence[tuple[RedisQuerySet[Model], Hybrid]], worth: float
) -> Steps[None]:
    """Scale the vector distances by the nearest rows across all the models."""
    wanted = [(rows, each) for rows, hybrid in hybrids for each in hybrid.distances]
    found = yield from gather([_least_distances(*pair) for pair in wanted], whole_reads=True)
    distances, metrics = defaultdict[str, list[float]](list), dict[str, str]()
    for (_, each), own in zip(wanted, found, strict=True):
        name, metric = each.index.field, each.index.options["metric"]
        if metrics.setdefault(name, metric) != metric:
            raise ValueError(f"The models' indexes of {name!r} have different metrics.")
        distances[name] += own
    spans = {name: span_of(own) for name, own in distances.items()}
    for _, hybrid in hybrids:
        hybrid.scale = SharedNearness(worth, spans)


def _least_distances(rows: RedisQuerySet[Model], distance: Distance) -> Steps[list[float]]:
    nearest = rows.nearest(distance.index.field, distance.vector, to_attr="redis_distance")
    values: Any = nearest.values_list("redis_distance", flat=True)[:NEAREST]
    return (
        values._redis_fetch() if rows._redis_overrides_nothing else blocking(lambda: list(values))
    )


def _statistics(rows: RedisQuerySet[Model], search: Search) -> Steps[Sequence[int]]:
    """Return the word statistics. They ignore filters, so Redis has them even if SQL filters."""
    if not search.has_statistics:
        return ()

    def from_redis(reader: Reader, spec: Spec) -> Steps[Sequence[int]]:
        return statistics_of(reader, spec.scores[0])

    def from_sql(matches: QuerySet[Model]) -> Sequence[int]:
        return statistics_for_sql_query(search, matches)

    matches = every_indexed_row(rows)._redis_scored(search, descending=True)
    return (yield from Evaluation(matches, ordered=False).answer("", from_redis, from_sql))
