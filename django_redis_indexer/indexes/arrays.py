"""The lookups of an ArrayField. Its elements are indexed as a to-many relation's rows are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.db.models import Q

from ..storage.encoding import NULL, PAST, Range, complement, equal_to, union
from .base import Cell, Values
from .columns import Column
from .comparisons import Comparisons
from .filters import And, Between, Lookup, Node, Not, Related
from .structures import Postings, Terms

if TYPE_CHECKING:
    from .schema import Schema

# The elements' cell is the same for an array that is NULL, is empty, or has only NULL in it.
_WHOLE, _WITH_NULL = "0", "1"


def answer_array(schema: "Schema", column: Column) -> None:
    def state(values: Values) -> str:
        items = values[column.path]
        return NULL if items is None else _WITH_NULL if None in items else _WHOLE

    cell, whole = schema.value_cell(column), schema.cell(f"array:{column.path}", state)
    schema.pack(whole)
    array = _Array(column, cell, schema.listed[cell], whole)
    lookups = {name: getattr(array, name) for name in ("contains", "overlap", "contained_by")}
    schema.answer(column.path, None, isnull=Comparisons(column, whole, str).isnull, **lookups)


@dataclass(frozen=True)
class _Array:
    column: Column
    cell: Cell
    postings: Postings
    state: Cell

    def contains(self, values: Any) -> Lookup:
        spans = self._spans(values)
        test = And([Between(self.state, [("", NULL)]), *(self._any([span]) for span in spans)])
        terms = [Terms(self.postings, [span]) for span in spans]
        return self._lookup("contains", values, test, terms)

    def overlap(self, values: Any) -> Lookup:
        spans = self._spans(values)
        return self._lookup("overlap", values, self._any(spans), [Terms(self.postings, spans)])

    def contained_by(self, values: Any) -> Lookup:
        others = complement([*self._spans(values), (NULL, NULL + PAST)])
        test = And([Between(self.state, [equal_to(_WHOLE)]), Not(self._any(others))])
        return self._lookup("contained_by", values, test, [])

    def _any(self, spans: list[Range]) -> Node:
        return Related(Between(self.cell, spans), [self.cell])

    def _spans(self, values: Iterable[Any]) -> list[Range]:
        """SQL has its own rules for NULL, and cuts a value to the size of the column."""
        if not isinstance(values, list | tuple):
            raise TypeError(f"{self.column.path} takes a list, not {values!r}.")
        field, items = self.column.field, list(map(self.column.prepare, values))
        for item in items:
            if item is None or (isinstance(item, str) and len(item) > (field.max_length or 2**30)):
                raise ValueError(f"No element of {self.column.path} can be {item!r}.")
        return union(equal_to(self.column.encode(item)) for item in items)

    def _lookup(self, name: str, values: Any, test: Node, terms: list[Terms]) -> Lookup:
        path = self.column.path
        sql = Q((f"{path}__{name}", list(values)), (f"{path}__isnull", False))
        return Lookup(test, lambda _: sql, terms=terms, exact=bool(terms))
