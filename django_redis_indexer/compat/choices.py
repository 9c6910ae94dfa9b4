"""Which filters of a view's QuerySet are a visitor's choices. All the others are the view's limits.

A Query keeps its choices in ``redis_choices``. Its copies share their lookups, so a lookup is known
by its identity, and one that Django has rebuilt counts as a limit.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, TypeVar

from django.db.models import QuerySet
from django.db.models.sql import Query
from django.db.models.sql.where import WhereNode

from .querysets import BaseQuerySet
from .where_tree import Clause, Marked, clause_of, lookups_in, mark_chosen, parts_of

Rows = TypeVar("Rows", bound="QuerySet[Any]")
Accepts = Callable[[Clause], bool]


def choose(rows: Any, narrow: Callable[[Any], Any], accepts: Accepts | None = None) -> Any:
    """Return ``narrow(rows)``, and note as choices the added filters that ``accepts`` passes."""
    if not isinstance(rows, BaseQuerySet):
        return narrow(rows)
    return _then(narrow(_then(rows.filter(), _begin)), _end, accepts)


def _then(rows: QuerySet[Any], call: Callable[..., Any], *args: object) -> Any:
    """Make a call on the Query now, or note it if the Query is not built yet."""
    if not isinstance(rows, BaseQuerySet):
        return rows
    if (lazy := rows._redis_lazy) and rows._redis_is_unpatched:
        return rows._redis_with(lazy._replace(calls=(*lazy.calls, (call, args, True))))
    return call(rows, *args)


def _begin(rows: Any) -> Any:
    rows.query.redis_before_choice = lookups_in(rows.query.where)
    return rows


def _end(rows: Any, accepts: Accepts | None) -> Any:
    query = rows.query
    if (before := vars(query).pop("redis_before_choice", None)) is None:
        return rows  # narrow() made a new QuerySet, whose filters may be limits.
    earlier = set(map(id, before))
    for part in parts_of(query.where):
        lookups = lookups_in(part)
        is_new = earlier.isdisjoint(map(id, lookups))
        if is_new and (accepts is None or accepts(clause_of(query, part))):
            query.redis_choices = (*_choices(query), *lookups)
    return rows


def _choices(query: Query) -> tuple[Any, ...]:
    return getattr(query, "redis_choices", ())


def with_limits_fixed(rows: Rows) -> Rows:
    """Return the same rows. A facet may then ignore only the filters that are choices."""
    rows = rows.all()
    choices = _choices(rows.query)
    chosen = set(map(id, choices))
    # A limit may belong to a QuerySet that all requests share, so the mark goes on a copy of it.
    _replace_lookups(rows.query.where, lambda each: each if id(each) in chosen else copy(each))
    mark_chosen(rows.query, False, but_for=choices)
    return rows


def chosen_marks(rows: QuerySet[Any]) -> list[Any]:
    """Return the searches, and the lookups that only an index has, among the choices."""
    return [each.rhs for each in _choices(rows.query) if isinstance(each, Marked)]


def without_mark(rows: Rows, mark: object) -> Rows:
    """Return the rows with no order or slice, and as if every row passed one search or lookup."""

    def unless_marked(lookup: object) -> object:
        return WhereNode() if isinstance(lookup, Marked) and lookup.rhs is mark else lookup

    rows = rows.all()
    rows.query.clear_limits()
    rows.query.clear_ordering(force=True)
    _replace_lookups(rows.query.where, unless_marked)
    return rows


def _replace_lookups(where: WhereNode, replace: Callable[[Any], Any]) -> None:
    for place, child in enumerate(where.children):
        if isinstance(child, WhereNode):
            _replace_lookups(child, replace)
        else:
            where.children[place] = replace(child)
