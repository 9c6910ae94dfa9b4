"""The lookups of an ArrayField. Its elements are indexed as a to-many relation's rows are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.db.models import Q

from ..engine.filters import And, Between, Filter, Not, Predicate
from ..engine.related import Related
from ..engine.structures import Cell, Postings, Terms, Values
from ..storage.encoding import NULL, PAST, Range, complement, equal_to, union
from .paths import Column

# The elements' cell is the same for an array that is NULL, is empty, or has only NULL in it.
_WHOLE, _WITH_NULL = "0", "1"


def array_state(path: str, values: Values) -> str:
    items = values[path]
    return NULL if items is None else _WITH_NULL if None in items else _WHOLE


@dataclass(frozen=True)
class ArrayLookups:
    column: Column
    cell: Cell
    postings: Postings
    state: Cell

    def contains(self, values: Iterable[object]) -> Predicate:
        spans = self._spans(values)
        test = And([Between(self.state, [("", NULL)]), *(self._any([span]) for span in spans)])
        terms = [Terms(self.postings, (span,)) for span in spans]
        return self._lookup("contains", values, test, terms)

    def overlap(self, values: Iterable[object]) -> Predicate:
        spans = self._spans(values)
        return self._lookup(
            "overlap", values, self._any(spans), [Terms(self.postings, tuple(spans))]
        )

    def contained_by(self, values: Iterable[object]) -> Predicate:
        others = complement([*self._spans(values), (NULL, NULL + PAST)])
        test = And([Between(self.state, [equal_to(_WHOLE)]), Not(self._any(others))])
        return self._lookup("contained_by", values, test, [])

    def _any(self, spans: list[Range]) -> Filter:
        return Related(Between(self.cell, spans), self.column.path)

    def _spans(self, values: Iterable[Any]) -> list[Range]:
        """SQL has its own rules for NULL, and cuts a value to the size of the column."""
        if not isinstance(values, list | tuple):
            raise TypeError(f"{self.column.path} takes a list, not {values!r}.")
        field, items = self.column.field, list(map(self.column.prepare, values))
        for item in items:
            if item is None or (isinstance(item, str) and len(item) > (field.max_length or 2**30)):
                raise ValueError(f"No element of {self.column.path} can be {item!r}.")
        return union(equal_to(self.column.encode(item)) for item in items)

    def _lookup(
        self, name: str, values: Iterable[object], test: Filter, terms: list[Terms]
    ) -> Predicate:
        path = self.column.path
        sql = Q((f"{path}__{name}", list(values)), (f"{path}__isnull", False))
        return Predicate(
            test, None if self.column.in_python else lambda _: sql, terms=terms, exact=bool(terms)
        )
