"""A spec as a plain QuerySet with the same rows, in the same order."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections
from django.db.models import Case, F, OrderBy, Q, QuerySet, When
from django.db.models.lookups import Exact

from ..indexes.base import Cell, Measure, SortKey
from ..indexes.comparisons import sorts_in_sql
from ..indexes.expressions import Bytewise
from ..indexes.filters import NOTHING, And, Late, Lookup, Node, Not, Or, Related, Unjoined, Xor
from ..indexes.schema import Schema
from ..sync.replicas import primary_of
from ..sync.rows import indexed_rows, meeting_condition
from .keysets import ByKey, key_in
from .lookups import conjuncts
from .ordering import Order, can_be_null
from .sifting import Matches
from .spec import Spec


class Origin:
    """What a piece of SQL was made from, for when Django hands it back. It is not pickled."""

    def __init__(self, **facts: Any) -> None:
        vars(self).update(facts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def predicate(node: Node, schema: Schema, vendor: str) -> Q | None:
    """Return None if SQL lacks one of the lookups."""
    if isinstance(node, Lookup | Late):
        return node.sql and node.sql(vendor)
    parts: Any = [predicate(child, schema, vendor) for child in node.below()]
    if None in parts:
        return None
    if type(node) is Related:  # A subquery, since a join would repeat rows.
        return Q(pk__in=QuerySet(schema.model).filter(parts[0]).values("pk"))
    if type(node) in (Not, Unjoined):
        return ~Q(parts[0]) if type(node) is Not else Q(parts[0])
    if not parts:
        return Q(pk__in=[]) if type(node) is Or else ~Q(pk__in=[])
    if type(node) is Xor:  # The ORM's own drops rows that have a NULL, or no related row.
        holding = reduce(add, (Case(When(part, then=1), default=0) for part in parts))
        return Q(Exact(holding % 2, 1))
    return Q(*parts, _connector=Q.AND if type(node) is And else Q.OR)


class Translation:
    """What SQL cannot test or sort is found by Matches, each time that the SQL is compiled."""

    def __init__(self, spec: Spec, alias: str, use_redis: bool) -> None:
        self.spec, self.schema, self.alias, self.use_redis = spec, spec.schema, alias, use_redis
        self.vendor = connections[alias].vendor
        self.parts = {n: predicate(n, spec.schema, self.vendor) for n in conjuncts(spec.filters)}
        self._matches: WeakKeyDictionary[Any, Matches] = WeakKeyDictionary()

    def filter(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        if NOTHING in self.parts:
            return rows.none()
        rows = meeting_condition(self.schema, rows)
        rows = rows.filter(*(part for part in self.parts.values() if part is not None))
        if None in self.parts.values():
            rows = rows.filter(key_in(self.schema, self._ids))
        return rows

    def measure(self, measure: Measure) -> Any:
        expression = measure.sql()
        return ByKey(self.schema, self._scores) if expression is None else expression

    def order(self, order: Order) -> list[OrderBy]:
        return [self._marked(part, key) for key in order for part in self._sort_terms(key)]

    def _marked(self, term: Any, key: SortKey) -> Any:
        term.origin = Origin(key=key)
        return term

    def _sort_terms(self, key: SortKey) -> Iterator[OrderBy]:
        by, descending = key
        if isinstance(by, Measure):
            yield OrderBy(self.measure(by), descending)
            return
        columns: Any = self.schema.key.columns if by is self.schema.key.cell else [by.column]
        if None in columns or not all(sorts_in_sql(column, self.vendor) for column in columns):
            yield OrderBy(ByKey(self.schema, partial(self._ranks, by)), descending)
            return
        for column in columns:
            kind, value = column.codec.kind, F(column.path)
            as_bytes = kind == "text" or (kind == "uuid" and self.vendor == "mysql")
            nulls: Any = {"nulls_first" if descending else "nulls_last": True}
            nulls = nulls if can_be_null(self.schema, column.path) else {}
            yield OrderBy(Bytewise(value) if as_bytes else value, descending, **nulls)

    def _found(self, compiler: Any) -> Matches:
        if compiler is not None and compiler in self._matches:
            return self._matches[compiler]
        # SQL tests its own late lookups, which may refer to an outer query.
        parts = {
            node: part
            for node, part in self.parts.items()
            if part is None or not any(type(below) is Late for below in node.walk())
        }
        narrowed = indexed_rows(self.schema).filter(
            *(part for part in parts.values() if part is not None)
        )
        spec = self.spec._replace(filters=tuple(parts), order=None)
        found = Matches(spec, self._alias_for(compiler), narrowed, self.use_redis)
        best_first = found.search and self.spec.order and self.spec.order[0] == (found.search, True)
        # The query's own limit, since prefetching replaces a slice with one for each parent.
        stop = spec.stop and compiler is not None and compiler.query.high_mark
        if best_first and stop and not (spec.reverse or spec.late):
            found.keep_best(stop)
        if compiler is not None:
            self._matches[compiler] = found
        return found

    def _alias_for(self, compiler: Any) -> str:
        """using(), or an outer query, may have taken the SQL to another database."""
        alias = self.alias if compiler is None else compiler.connection.alias
        return primary_of(self.schema, alias)

    def _ids(self, compiler: Any) -> list[str]:
        return [cells[0] for cells in self._found(compiler).rows]

    def _scores(self, compiler: Any) -> dict[str, float]:
        return self._found(compiler).scores()

    def _ranks(self, cell: Cell, compiler: Any) -> dict[str, float]:
        values = {cells[0]: cells[cell.position] for cells in self._found(compiler).rows}
        ranks = {value: rank for rank, value in enumerate(sorted(set(values.values())))}
        return {row_id: ranks[value] for row_id, value in values.items()}
