"""From a lookup's value to a filter of the engine, for the comparisons that most indexes have."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..engine.filters import Between, Filter, Predicate
from ..engine.structures import Cell
from ..storage.encoding import NOT_NULL, NULL, PAST, Range, complement, equal_to
from .jsonkeys import MISSING
from .paths import Column

LACKS_KEY = "lacks key"  # In a document that is not NULL. No filter() can spell this lookup.
BOUNDS: dict[str, Callable[[str], Range]] = {
    "gt": lambda key: (key + PAST, NULL),
    "gte": lambda key: (key, NULL),
    "lt": lambda key: ("", key),
    "lte": lambda key: ("", key + PAST),
}


@dataclass(frozen=True)
class Comparisons:
    column: Column
    cell: Cell
    encode: Callable[[Any], str]

    def equality(self) -> dict[str, Callable[[Any], Predicate]]:
        return {"exact": self.exact, "in": self.among, "isnull": self.isnull}

    def exact(self, value: object) -> Predicate:
        prepared = None if value is None else self.column.prepare(value)
        if prepared is None:
            return self.isnull(True)
        return Predicate(Between(self.cell, (equal_to(self.encode(prepared)),)))

    def among(self, values: Iterable[Any]) -> Predicate:
        prepared = [self.column.prepare(value) for value in values if value is not None]
        keys = sorted({self.encode(value) for value in prepared if value is not None})
        return Predicate(Between(self.cell, [equal_to(key) for key in keys]))

    def isnull(self, value: object) -> Predicate:
        if not isinstance(value, bool):
            raise ValueError("The QuerySet value for an isnull lookup must be True or False.")
        return Predicate(Between(self.cell, (equal_to(NULL) if value else NOT_NULL,)))

    def compare(self, lookup: str, value: Any) -> Predicate:
        # The ORM rounds a float up for these two, and otherwise drops its fraction.
        rounds = isinstance(value, float) and lookup in ("gte", "lt") and not self.column.relation
        if rounds and self.column.codec.kind == "integer":
            value = math.ceil(value)
        return Predicate(Between(self.cell, (BOUNDS[lookup](self._key(value)),)))

    def range(self, bounds: Iterable[Any]) -> Predicate:
        low, high = bounds
        start, end = self._key(low), self._key(high) + PAST
        return Predicate(Between(self.cell, ((start, end),) if start < end else ()))

    def _key(self, value: object) -> str:
        if value is None:
            raise ValueError("Cannot use None as a query value")
        return self.encode(self.column.prepare(value))


class KeyComparisons(Comparisons):
    """For a key of a JSONField, where None is JSON's null, and NULL is a key that is not there."""

    def equality(self) -> dict[str, Callable[[Any], Predicate]]:
        missing = Predicate(Between(self.cell, (equal_to(MISSING),)))
        return super().equality() | {LACKS_KEY: lambda _: missing}

    def exact(self, value: object) -> Predicate:
        return Predicate(Between(self.cell, (equal_to(self.column.prepare(value)),)))

    def isnull(self, value: object) -> Predicate:
        super().isnull(value)
        absent = [equal_to(MISSING), equal_to(NULL)]
        return Predicate(Between(self.cell, absent if value else complement(absent)))


@dataclass(slots=True, eq=False)
class DeferredPredicate(Filter):
    """A lookup that is known only when the query runs: by a subquery, or the active time zone.

    ``resolve`` returns None if only SQL can answer it.
    """

    resolve: Callable[[], Filter | None]
    is_clock: bool = False  # It depends only on the time.


def has_deferred(*filters: Filter) -> bool:
    return any(type(part) is DeferredPredicate for each in filters for part in each.walk())


def at_this_time(filters: Iterable[Filter]) -> list[Filter]:
    """Resolve those whose deferred parts depend only on the time."""
    found = []
    for each in filters:
        is_local = all(part.is_clock for part in each.walk() if type(part) is DeferredPredicate)
        found.append((resolve_deferred(each) if is_local else None) or each)
    return found


def resolve_deferred(node: Filter) -> Filter | None:
    """Return the tree as it is now, or None if only SQL can answer it."""
    if type(node) is DeferredPredicate:
        return node.resolve()
    children = [resolve_deferred(child) for child in node.below()]
    if None in children:
        return None
    if all(new is old for new, old in zip(children, node.below(), strict=True)):
        return node
    changes = {"children": children} if hasattr(node, "children") else {"child": children[0]}
    return replace(node, **changes)  # type: ignore[type-var]
