"""The rows that a QuerySet asks for and their order, in the terms of the indexes."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from django.db.models import F, OrderBy

from ..compat.expressions import is_overridden
from ..engine.filters import Filter, Predicate, conjuncts
from ..engine.scores import Order, Score, SortKey
from ..engine.structures import Cell
from ..exceptions import NotIndexed
from ..schema.binding import Schema
from ..schema.paths import can_be_null, canonical_path, split_path
from .advice import advise_collapse, advise_ordering, computed, joined
from .lookups import answer_for


class Collapse(NamedTuple):
    """Keep the first row for each value of a field."""

    name: str
    reverse: bool  # At the time of collapse(), so that a later reverse() keeps the same rows.


class Spec(NamedTuple):
    """Small queries copy it by position, as _replace() is slow: add a field only at the end."""

    schema: Schema
    filters: tuple[Filter, ...] = ()  # All must hold.
    order: tuple[SortKey, ...] | None = None  # None leaves it to the lookups and Meta.ordering.
    reverse: bool = False
    start: int = 0
    stop: int | None = None
    scores: tuple[Score, ...] = ()
    deferred: bool = False  # Some filter has a DeferredPredicate.
    collapse: Collapse | None = None

    @property
    def sliced(self) -> bool:
        return self.start > 0 or self.stop is not None

    def slice(self, start: int, stop: int | None) -> "Spec":
        """Narrow the current slice."""
        stop = self.stop if stop is None else self.start + stop
        start += self.start
        if stop is not None:
            stop = stop if self.stop is None else min(stop, self.stop)
            start = min(start, stop)
        return Spec(*self[:4], start, stop, *self[6:])


def count_in_slice(total: int, start: int, stop: int | None) -> int:
    return max(0, (total if stop is None else min(total, stop)) - start)


_BY_SQL = "Use to_queryset().order_by() for it."


def parse_ordering(schema: Schema, items: Iterable[Any], named: Mapping[str, Any]) -> Order:
    """``named`` has the scores, and the other annotations."""
    keys: list[SortKey] = []
    missing = []
    for item in items:
        try:
            keys += _keys(schema, item, named)
        except NotIndexed as error:
            missing.append(error.args[0])
    if missing:
        raise NotIndexed(joined(missing))
    return tuple(keys)


def _keys(schema: Schema, item: object, named: Mapping[str, Any]) -> Iterable[SortKey]:
    if isinstance(item, str):
        name = item.removeprefix("-")
        return _annotated(name, name != item, named) or _named(schema, name, name != item)
    order = item if isinstance(item, OrderBy) else OrderBy(item) if isinstance(item, F) else None
    expression = item if order is None else order.expression
    if order and isinstance(score := getattr(expression, "score", None), Score):
        return [SortKey(score, order.descending)]
    if order is None or type(expression) is not F:
        raise NotIndexed(f"No index sorts by {type(expression).__name__}(). {_BY_SQL}")
    name = expression.name  # type: ignore[attr-defined]
    least = order.nulls_last if order.descending else order.nulls_first
    return _annotated(name, order.descending, named) or [
        _column_key(schema, name, order.descending, bool(least) and can_be_null(schema.model, name))
    ]


def _annotated(name: str, descending: bool, named: Mapping[str, Any]) -> Order:
    if isinstance(named.get(name), Score):
        return (SortKey(named[name], descending),)
    if is_overridden(named, name):
        raise NotIndexed(computed(repr(name), "order_by"))
    return ()


@lru_cache(maxsize=4096)
def _named(schema: Schema, name: str, descending: bool) -> Order:
    if name == "?":
        raise NotIndexed('No index sorts at random. Use to_queryset().order_by("?").')
    fields, rest = split_path(schema.model, name)
    by_relation = fields and fields[-1].is_relation and not rest
    inherited = by_relation and fields[-1].related_model._meta.ordering
    if inherited and name.rpartition("__")[2] == fields[-1].name:
        return tuple(_through(schema, name, inherited, descending))
    return (_column_key(schema, name, descending),)


def _through(
    schema: Schema, relation: str, items: Iterable[object], descending: bool
) -> Iterator[SortKey]:
    """As in the ORM, a relation sorts by its model's Meta.ordering."""
    for item in items:
        if not isinstance(item, str) or relation.count("__") > 8:
            raise NotIndexed(f"No index sorts by the Meta.ordering of {relation!r}. Name a field.")
        name = f"{relation}__{item.removeprefix('-')}"
        yield from _named(schema, name, descending != item.startswith("-"))


def _column_key(schema: Schema, name: str, descending: bool, least: bool = False) -> SortKey:
    cell = schema.orderings.get(canonical_path(schema.model, name))
    if cell is None or any(column.ordered_by for column in schema.columns_of(cell)):
        if any(step.one_to_many or step.many_to_many for step in split_path(schema.model, name)[0]):
            raise NotIndexed(f"No index sorts by {name!r}, which has several values for a row.")
        raise NotIndexed(advise_ordering(schema, name))
    return SortKey(cell, descending, least)


@lru_cache(maxsize=1024)
def group_cell(schema: Schema, name: str) -> Cell:
    """Return the cell that is the same for the rows that collapse() takes as one group."""
    answer = answer_for(schema, name, "exact")
    column = answer and answer.column
    if not column or column.group or column.key:
        raise NotIndexed(advise_collapse(schema, name))
    return schema.cells.get(column.path) or schema.cells[f"digest:{column.path}"]


def asked_order(spec: Spec, model: Any) -> Order:
    """Return the order that the caller, a lookup or the model asks for, if any does."""
    if spec.order:
        return spec.order
    order = lookups_order(spec.filters)
    if order and not isinstance(order[0].by, Score):
        return order
    # A lookup's score leaves many ties, which stay in the order that they would have without it.
    if spec.order is None and model._meta.ordering:
        return order[:1] + parse_ordering(spec.schema, model._meta.ordering, {})
    return order


def lookups_order(filters: Iterable[Filter]) -> Order:
    for node in conjuncts(filters):
        if type(node) is Predicate and node.order:
            return node.order
    return ()
