"""The calls that a lazy QuerySet records, and replays if its Query has to be built after all.

Each call takes a QuerySet that does not share its Query, and so may change that Query in place.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar

from django.core.exceptions import FieldError
from django.db import connections
from django.db.models import Model, Q, QuerySet

from ..compat import projections, queries, where_tree
from ..compat.where_tree import Marked
from ..db.rows import condition_of
from ..engine.filters import Filter
from ..engine.scores import Score
from ..schema.binding import Schema
from .fetching import Fetching
from .marks import Condition
from .sql.lookups import marked
from .sql.matching import ScoreValue
from .sql.query import IndexedQuery

Rows = TypeVar("Rows", bound=Fetching[Any])


def apply_filter(
    rows: Rows, children: list[Any], negated: bool, keys: Mapping[Filter, str]
) -> Rows:
    rows = rows.all()  # Lookups of separate calls must not share their joins.
    rows._redis_filter_now(rows.query, Q.create(children, negated=negated))
    return rows


def apply_score(rows: Rows, score: Score) -> Rows:
    _require_indexed_query(query := rows.query)
    if score.name in queries.annotations(query).keys() - query.scores().keys():
        raise ValueError(f"{score.name!r} would overwrite a field or an annotation.")
    query.add_score(score)
    return rows


def apply_score_order(rows: Rows, score: Score, descending: bool) -> Rows:
    queries.add_q(rows.query, marked(score, connections[rows.db].vendor))
    term = ScoreValue(score)
    queries.set_order(rows.query, [term.desc() if descending else term.asc()], forwards=True)
    rows.query.collapse = rows.query.collapse and rows.query.collapse._replace(reverse=False)
    return rows


def apply_collapse(rows: Rows, name: str) -> Rows:
    _require_indexed_query(rows.query)
    rows.query.add_collapse(name)
    return rows


def apply_condition(rows: Rows) -> Rows:
    schema = rows._redis_schema
    queries.add_q(rows.query, Q(Marked(condition_of(schema), Condition(schema))))
    return rows


def mark_as_manager_filters(rows: Rows) -> Rows:
    where_tree.mark_chosen(rows.query, False)
    return rows


def _require_indexed_query(query: object) -> None:
    if not isinstance(query, IndexedQuery) or query.index_schema is None:
        raise TypeError("This QuerySet's query was replaced, so only SQL can answer it.")


def projecting_method(name: str) -> Callable[..., object]:
    """Make a method that changes what is yielded, but not which rows are."""
    usual = getattr(QuerySet, name)

    @wraps(usual)
    def method(self: "Fetching[Model]", /, *args: object, **kwargs: object) -> object:
        lazy = self._redis_lazy
        simple = {str, bool}.issuperset(map(type, (*args, *kwargs.values())))
        # With no field, flat=True warns, and a cached call would lose the warning.
        simple = simple and bool(args or not kwargs)
        if lazy and simple and not lazy.spec.sliced and self._redis_projection.names:
            projecting = (*lazy.projecting, (name, args, tuple(kwargs.items())))
            scores = tuple(score.name for score in lazy.spec.scores)
            if found := _sample_projection(self._redis_schema, self.model, scores, projecting):
                calls = (*lazy.calls, (_apply_projection, projecting[-1], False))
                return self._redis_projected_like(
                    found[0], lazy._replace(projection=found[1], calls=calls, projecting=projecting)
                )
        return usual(self, *args, **kwargs)

    return method


def _apply_projection(
    rows: QuerySet[Any], name: str, args: Sequence[object], options: Iterable[tuple[str, object]]
) -> Any:
    return getattr(QuerySet, name)(rows, *args, **dict(options))


@lru_cache(maxsize=1024)
def _sample_projection(
    schema: Schema, model: Any, scores: tuple[str, ...], projecting: tuple[Any, ...]
) -> Any:
    """Find what the calls yield by making them on a plain QuerySet. That is slow, so cache it."""
    rows = projections.with_placeholders(schema, model, scores)
    try:
        for call in projecting:
            rows = _apply_projection(rows, *call)
    except (FieldError, TypeError, ValueError):
        return None
    projection = projections.projection(rows)
    return (
        (rows, projection)
        if projection.names and queries.yields_one_item_per_row(rows.query)
        else None
    )
