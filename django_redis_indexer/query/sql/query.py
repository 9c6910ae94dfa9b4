"""The Query of a RedisManager's QuerySet, which gives each row once and in the index's order."""

from collections.abc import Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, Self

from django.core.exceptions import FieldError
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import F, Lookup, OrderBy, Q
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler

from ...compat import queries, subclasses, where_tree
from ...compat.expressions import ComputedField
from ...compat.queries import BaseQuery
from ...db.column_types import is_retyped
from ...engine.scores import Order, Score, SortKey, total_order
from ...schema.as_indexed import SQL, Sortable, sort_terms
from ...schema.binding import Schema
from ...schema.column_types import fields_behind
from ...schema.paths import can_be_null
from ...text.collation import ORDERS
from ..clauses import is_indexed, mark_of
from ..lookups import answer_for
from ..marks import Collapsed, OwnLookup
from ..spec import Collapse, Spec, asked_order, parse_ordering
from ..translate import annotations_of
from .collapse import NotApplied, first_of_each
from .in_python import LookupRules
from .lookups import refined
from .matching import CellOrder, ScoreValue, listed_field


class _UnlessRetyped(Sortable):
    """Leaves the order to the database if the column turns out to have rules of its own."""

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        (column,) = self.get_source_expressions()
        if self.kind not in ORDERS and is_retyped(connection, fields_behind(column)):
            return compiler.compile(column)
        return super().as_sql(compiler, connection, *args, **kwargs)


class IndexedQuery(BaseQuery):
    index_schema: Schema
    sorts_as_indexed = True  # False once to_queryset() has left later calls to the database.
    scope: Any = None  # The ManagerScope, if the manager has filters.
    lookup_rules = LookupRules()  # For the lookups that SQL lacks.
    numbers: Mapping[str, Mapping[str, float]] = MappingProxyType({})  # See ScoreValue.

    @classmethod
    def adopt(cls, query: Any, schema: Schema) -> Self:
        subclasses.mix_in(query, cls)
        query.index_schema = schema
        return query  # type: ignore[no-any-return]

    def computed_field(self, name: str) -> ComputedField | None:
        field = super().computed_field(name)
        return listed_field(field) if field and field.in_python else field

    def refine(self, lookup: Lookup, kind: str) -> Lookup:
        return refined(lookup, kind)

    def finish(self) -> Any:
        if self.collapse:
            return self.with_collapse_as_filter().finish()
        query, outline = (
            self.with_each_row_once(partial(is_indexed, self.index_schema)),
            queries.outline(self),
        )
        # A subquery needs no order unless it asks for one, or takes a slice.
        if self.sorts_as_indexed and (outline.order_by or outline.start or outline.stop):
            query = self.clone() if query is self else query
            query.fix_order()
        return query

    def add_collapse(self, name: str) -> None:
        self.collapse = Collapse(name, queries.outline(self).reverse)
        queries.add_q(self, Q(where_tree.Marked(NotApplied(), Collapsed(self.index_schema))))

    def forget_collapse(self) -> None:
        parts = where_tree.parts_of(queries.where(self))
        queries.drop_filters(self, [p for p in parts if type(getattr(p, "rhs", None)) is Collapsed])
        self.collapse = None

    def with_collapse_as_filter(self) -> Any:
        query: Any = self.clone()
        name, reverse = self.collapse
        query.forget_collapse()
        inner = query.clone()
        queries.select_only(inner, [field.name for field in self.index_schema.key.fields])
        if inner.sorts_as_indexed:
            inner.fix_order(())
        answer = answer_for(self.index_schema, name, "exact")
        is_text = answer and answer.column and answer.column.kind == "text"
        # A collation may take texts as equal that an index tells apart.
        group = _UnlessRetyped(F(name), "text") if is_text else F(name)
        queries.add_q(query, first_of_each(inner, group, reverse))
        return query

    def fix_order(self, otherwise: Order | None = None) -> None:
        """Set an explicit ORDER BY that matches Redis's order, if an index has that order."""
        self.sorts_as_indexed, outline = False, queries.outline(self)
        if queries.has_own_order(self):
            return
        try:
            order = self._stated_order() if outline.merges else self.asked_order()
        except FieldError:
            return
        if outline.merges:
            # SQL groups by what it sorts by, so a rank that is not selected would split the groups.
            if order:
                keys = (
                    k for k in order if not isinstance(k.by, Score) or k.by.name in outline.selected
                )
                queries.set_order(self, [term for key in keys for term in self._terms(key)])
        elif order or otherwise is not None:
            whole = total_order(self.index_schema, order or otherwise or (), False)
            queries.set_order(self, [term for key in whole for term in self._terms(key)])

    def _stated_order(self) -> Order:
        outline = queries.outline(self)
        inherits = outline.order_by is None and not outline.grouped
        items = self.model._meta.ordering if inherits else outline.order_by  # type: ignore[union-attr]
        return parse_ordering(
            self.index_schema, items or (), annotations_of(self.index_schema, outline)
        )

    def asked_order(self) -> Order:
        outline = queries.outline(self)
        order = self._stated_order() if outline.order_by else outline.order_by
        return asked_order(Spec(self.index_schema, self.own_filters(), order), self.model)

    def own_filters(self) -> tuple[Any, ...]:
        """Return the lookups that only an index has, some of which bring an order."""
        marks = map(mark_of, where_tree.conjuncts(self))
        return tuple(
            m.test for m in marks if type(m) is OwnLookup and m.schema is self.index_schema
        )

    def _terms(self, key: SortKey) -> Iterator[OrderBy]:
        by, descending, nulls_least = key
        if isinstance(by, Score):
            named = getattr(queries.annotations(self).get(by.name), "score", None) is by
            yield OrderBy(F(by.name) if named else ScoreValue(by), descending)
            return
        if not (columns := self.index_schema.columns_of(by)):
            yield OrderBy(CellOrder(self.index_schema, by.position), descending)
        for column in columns:
            nulls: Any = {"nulls_first" if descending != nulls_least else "nulls_last": True}
            nulls = nulls if can_be_null(self.index_schema.model, column.path) else {}
            for term in sort_terms(column):
                term = _UnlessRetyped(F(column.path), term.kind) if type(term) is Sortable else term
                yield OrderBy(term, descending, **nulls)

    def scores(self) -> dict[str, Score]:
        named = annotations_of(self.index_schema, queries.outline(self))
        return {name: each for name, each in named.items() if isinstance(each, Score)}

    def add_score(self, score: Score) -> None:
        self.annotate_score(score.name, ScoreValue(score))

    def _scores_of(self, other: Query) -> dict[str, Score] | None:
        """Return None for a query of another index, or of none."""
        ours = isinstance(other, IndexedQuery) and other.index_schema is self.index_schema
        return other.scores() if ours else None  # type: ignore[attr-defined]

    def check_can_combine(self, rhs: Query, connector: str) -> None:
        if self.collapse or getattr(rhs, "collapse", None):
            raise TypeError("Combine queries before collapse().")
        scores = [*self.scores().values(), *(self._scores_of(rhs) or {}).values()]
        if connector != Q.AND and any(score.premises for score in scores):
            raise TypeError(
                "Combine queries before search(near=), whose rows depend on the filters."
            )

    def combine_scores(self, rhs: Query, connector: str) -> set[str]:
        theirs = self._scores_of(rhs)
        self.lenient = self.lenient or theirs is None or getattr(rhs, "lenient", None) or None
        if connector != Q.AND:  # A row from one side has no rank or distance by the other.
            return {*self.scores(), *(theirs or ())}
        for score in (theirs or {}).values():
            self.add_score(score)
        return set()
