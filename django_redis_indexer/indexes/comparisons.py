"""Equality and order lookups on one column, which several index kinds share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django.db.models import Q

from ..storage.encoding import NOT_NULL, NULL, PAST, Range, equal_to
from .base import Cell
from .columns import Column
from .expressions import TextMatch, where
from .filters import Between, Lookup

BOUNDS: dict[str, Callable[[str], Range]] = {
    "gt": lambda key: (key + PAST, NULL),
    "gte": lambda key: (key, NULL),
    "lt": lambda key: ("", key),
    "lte": lambda key: ("", key + PAST),
}


def sorts_in_sql(column: Column, vendor: str) -> bool:
    """Only PostgreSQL knows that an address is not text."""
    return column.codec.kind != "ip" or vendor == "postgresql"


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
        test = Between(self.cell, (equal_to(self.encode(prepared)),))
        return Lookup(test, lambda vendor: self._equal_sql("exact", value, prepared, vendor))

    def among(self, values: Iterable[Any]) -> Lookup:
        values = [value for value in values if value is not None]
        prepared = [self.column.prepare(value) for value in values]
        keys = sorted({self.encode(value) for value in prepared if value is not None})
        test = Between(self.cell, [equal_to(key) for key in keys])
        return Lookup(test, lambda vendor: self._equal_sql("in", values, prepared, vendor))

    def isnull(self, value: Any) -> Lookup:
        if not isinstance(value, bool):
            raise ValueError("The QuerySet value for an isnull lookup must be True or False.")
        test = Between(self.cell, (equal_to(NULL) if value else NOT_NULL,))
        return Lookup(test, lambda vendor: where(self.column.path, "isnull", value))

    def compare(self, lookup: str, value: Any) -> Lookup:
        # The ORM rounds a float up for these two, and otherwise drops its fraction.
        rounds = isinstance(value, float) and lookup in ("gte", "lt") and not self.column.relation
        if rounds and self.column.codec.kind == "integer":
            value = math.ceil(value)
        test = Between(self.cell, (BOUNDS[lookup](self._key(value)),))
        return Lookup(test, lambda vendor: self._order_sql(vendor, (lookup, value)))

    def range(self, bounds: Iterable[Any]) -> Lookup:
        low, high = bounds
        if self.column.codec.kind == "integer":  # So that gte does not round it up in SQL.
            low = int(low) if isinstance(low, float) else low
        start, end = self._key(low), self._key(high) + PAST
        test = Between(self.cell, ((start, end),) if start < end else ())
        return Lookup(test, lambda vendor: self._order_sql(vendor, ("gte", low), ("lte", high)))

    def _key(self, value: Any) -> str:
        if value is None:
            raise ValueError("Cannot use None as a query value")
        return self.encode(self.column.prepare(value))

    def _equal_sql(self, lookup: str, value: Any, prepared: Any, vendor: str) -> Q:
        if vendor == "sqlite" and lookup == "in" and self.column.codec.kind == "integer":
            # Its driver refuses a number past 64 bits, which no row can have.
            value = [
                v for v, n in zip(value, prepared, strict=True) if -(2**63) <= (n or 0) < 2**63
            ]
        plain = where(self.column.path, lookup, value)  # Lets the database use its own indexes.
        if self.column.codec.kind != "text" or prepared == []:
            return plain
        return plain & Q(TextMatch(self.column.path, lookup, prepared))

    def _order_sql(self, vendor: str, *bounds: tuple[str, Any]) -> Q | None:
        column = self.column
        if not sorts_in_sql(column, vendor):
            return None
        if column.codec.kind == "text":
            return Q(*(TextMatch(column.path, op, column.prepare(value)) for op, value in bounds))
        if column.codec.kind == "uuid" and vendor == "mysql":
            return None  # MariaDB sorts a UUID by its last part first.
        found = Q(*(where(column.path, *bound) for bound in bounds))
        # The ORM drops a bound that is past an integer column's range, and so lets NULL in.
        return (
            found & where(column.path, "isnull", False) if column.codec.kind == "integer" else found
        )
