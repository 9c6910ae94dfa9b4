"""Equality and order lookups on one column, which several index kinds share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..storage.encoding import NOT_NULL, NULL, PAST, Range, complement, equal_to
from .base import Cell
from .columns import Column
from .filters import Between, Lookup
from .jsonkeys import MISSING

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

    def equality(self) -> dict[str, Callable[[Any], Lookup]]:
        return {"exact": self.exact, "in": self.among, "isnull": self.isnull}

    def exact(self, value: Any) -> Lookup:
        prepared = None if value is None else self.column.prepare(value)
        if prepared is None:
            return self.isnull(True)
        return Lookup(Between(self.cell, (equal_to(self.encode(prepared)),)))

    def among(self, values: Iterable[Any]) -> Lookup:
        prepared = [self.column.prepare(value) for value in values if value is not None]
        keys = sorted({self.encode(value) for value in prepared if value is not None})
        return Lookup(Between(self.cell, [equal_to(key) for key in keys]))

    def isnull(self, value: Any) -> Lookup:
        if not isinstance(value, bool):
            raise ValueError("The QuerySet value for an isnull lookup must be True or False.")
        return Lookup(Between(self.cell, (equal_to(NULL) if value else NOT_NULL,)))

    def compare(self, lookup: str, value: Any) -> Lookup:
        # The ORM rounds a float up for these two, and otherwise drops its fraction.
        rounds = isinstance(value, float) and lookup in ("gte", "lt") and not self.column.relation
        if rounds and self.column.codec.kind == "integer":
            value = math.ceil(value)
        return Lookup(Between(self.cell, (BOUNDS[lookup](self._key(value)),)))

    def range(self, bounds: Iterable[Any]) -> Lookup:
        low, high = bounds
        start, end = self._key(low), self._key(high) + PAST
        return Lookup(Between(self.cell, ((start, end),) if start < end else ()))

    def _key(self, value: Any) -> str:
        if value is None:
            raise ValueError("Cannot use None as a query value")
        return self.encode(self.column.prepare(value))


class KeyComparisons(Comparisons):
    """For a key of a JSONField, where None is JSON's null, and NULL is a key that is not there."""

    def equality(self) -> dict[str, Callable[[Any], Lookup]]:
        missing = Lookup(Between(self.cell, (equal_to(MISSING),)))
        return super().equality() | {LACKS_KEY: lambda _: missing}

    def exact(self, value: Any) -> Lookup:
        return Lookup(Between(self.cell, (equal_to(self.column.prepare(value)),)))

    def isnull(self, value: Any) -> Lookup:
        super().isnull(value)
        absent = [equal_to(MISSING), equal_to(NULL)]
        return Lookup(Between(self.cell, absent if value else complement(absent)))
