"""What a Query asks for beside its filters, and edited copies of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from django.db import connections
from django.db.models import Lookup, Model, Q, QuerySet
from django.db.models.sql import Query
from django.db.models.sql.where import WhereNode

from .expressions import AsIndexed, NamingQuery, expression_for
from .subclasses import overridden
from .where_tree import (
    Clause,
    Excluded,
    Joined,
    Marked,
    aliases_in,
    aliases_in_use,
    clause_of,
    conjuncts,
    has_usual_tables,
    is_raw,
    joins_to,
    parts_of,
    to_many_joins,
    walk,
)


class Outline(NamedTuple):
    order_by: tuple[Any, ...] | None  # None leaves it to Meta.ordering.
    reverse: bool
    start: int
    stop: int | None
    annotations: Mapping[str, Any]
    selected: Iterable[str]  # The annotations that each item has.
    merges: bool  # Several rows may make one item, which then has no primary key to sort by.
    grouped: bool


def outline(query: Query) -> Outline:
    order_by = tuple(query.order_by) or (None if query.default_ordering else ())
    merges = (query.distinct or isinstance(query.group_by, tuple)) and not _selects_key(query)
    return Outline(
        order_by,
        not query.standard_ordering,
        query.low_mark,
        query.high_mark,
        query.annotations,
        query.annotation_select,
        bool(merges),
        query.group_by is not None,
    )


def annotations(query: Query) -> Mapping[str, Any]:
    return query.annotations


def is_sliced(query: Query) -> bool:
    return query.is_sliced


def is_combined(query: Query) -> bool:
    """Tell whether it is a union(), an intersection() or a difference()."""
    return bool(query.combinator)


def is_distinct(query: Query) -> bool:
    return query.distinct


def is_empty(query: Query) -> bool:
    return query.is_empty()


def locks_rows(query: Query) -> bool:
    return query.select_for_update


def where(query: Query) -> WhereNode:
    return query.where


def add_q(query: Query, wanted: Q) -> None:
    query.add_q(wanted)


def set_empty(query: Query) -> None:
    query.set_empty()


def expression_named(query: Query, name: str) -> Any:
    """Return what a name stands for, or raise FieldError. The query gets no joins."""
    return expression_for(query.chain(), name)


def _selects_key(query: Any) -> bool:
    if query.default_cols:
        return True
    chosen, fields = set(query.values_select), query.model._meta.pk_fields
    return "pk" in chosen or all(chosen & {each.name, each.attname} for each in fields)


def has_own_order(query: Query) -> bool:
    """Tell whether SQL has rules for this query's ORDER BY, or no use for one."""
    bare = not (query.default_cols or query.select) and list(query.annotation_select) == ["a"]
    return bool(query.combinator or query.distinct_fields or query.extra_order_by or bare)


def yields_one_item_per_row(query: Any) -> bool:
    """Tell whether each matching row makes one item, which depends on no other row."""
    special = query.combinator or query.select_for_update or query.distinct_fields or query.extra
    if special or query.extra_tables or query.extra_order_by or query.is_empty():
        return False
    if isinstance(query.group_by, tuple) or (query.distinct and not _selects_key(query)):
        return False
    annotations = query.annotations.values()
    if any(each.contains_over_clause or getattr(each, "set_returning", 0) for each in annotations):
        return False
    if type(query.where) is not WhereNode or any(map(is_raw, parts_of(query.where))):
        return False
    if not has_usual_tables(query):
        return False
    if not (many := to_many_joins(query, aliases_in_use(query))) and not query._filtered_relations:
        return True
    plain = [part for part in parts_of(query.where) if not part.contains_aggregate]
    filtered = to_many_joins(query, aliases_in(plain))
    # An aggregate brings the rows of a join together again.
    columns = [column for each in annotations for column in each.get_group_by_cols()]
    divided = to_many_joins(query, aliases_in([*query.select, *columns]))
    gathered = to_many_joins(query, aliases_in(annotations))
    related = query._filtered_relations and query.select_related
    return not (related or divided or filtered & gathered or many - filtered - gathered)


def aggregates_all_matches(query: Query) -> bool:
    """Tell whether an aggregate of a field would be over all the rows that the filters leave."""
    computed = [each for each in query.annotations.values() if not is_score(each)]
    is_part = query.is_sliced or getattr(query, "collapse", None)
    return yields_one_item_per_row(query) and not (computed or is_part or query.select_related)


def as_compiled(query: Any, alias: str) -> Any:
    """Return the query with any filters that its class adds when compiling, or None if unknown."""
    own = vars(type(query)).get(
        "class_without_mixin", type(query)
    )  # A class may be mixed in after ours.
    if own is Query:
        return query
    if not isinstance(query, BaseQuery):
        return None
    if overridden(own, Query) & {"get_aggregation", "get_count", "has_results"}:
        return None
    query = query.clone()
    query.finished = True
    compiler = query.get_compiler(alias)
    usual = type(compiler) is connections[alias].ops.compiler("SQLCompiler")
    return compiler.query if usual else None


def is_plain(query: Query) -> bool:
    """Tell whether no class of the project's or of another package is mixed into it."""
    return getattr(query, "class_without_mixin", type(query)) is Query


def filters_of(model: type[Model], wanted: Q) -> list[Clause]:
    query = Query(model)
    query.add_q(wanted)
    return conjuncts(query)


def is_own_column(query: Query, key: object) -> bool:
    """Tell whether a column is in the query's own table, and not in an outer query's."""
    return bool(getattr(key, "alias", None) == next(iter(query.alias_map), ""))


def set_order(query: Query, terms: Sequence[Any], forwards: bool = False) -> None:
    """``forwards`` also undoes an earlier reverse()."""
    query.clear_ordering(force=True)
    query.order_by, query.standard_ordering = tuple(terms), forwards or query.standard_ordering


def drop_filters(query: Query, doomed: Sequence[Any]) -> None:
    """Take filters out of a query, with the to-many joins that nothing else uses."""
    kept = [part for part in parts_of(query.where) if not any(part is other for other in doomed)]
    query.where = WhereNode(kept)
    others = aliases_in([*kept, *query.select, *query.annotations.values()])
    unused = to_many_joins(query, aliases_in(doomed)) - to_many_joins(query, others)
    for alias in query.alias_map:
        if unused.intersection(joins_to(query, alias)):
            query.alias_refcount[alias] = 0


def without_filters(rows: Any, doomed: Callable[[Clause], bool]) -> Any:
    rows = rows._clone()
    query = rows.query
    parts = [part for part in parts_of(query.where) if doomed(clause_of(query, part))]
    drop_filters(query, parts)
    # An inner join that only the dropped filters needed would still leave rows out.
    joins = (
        step
        for alias in aliases_in(parts) & set(query.alias_map)
        for step in joins_to(query, alias)
    )
    query.promote_joins(joins)
    return rows


def keys_only(query: Query, parts: Sequence[Any]) -> Any:
    """Return a plain Query for the keys of the rows that pass some of a query's filters."""
    keys = query.chain(Query)
    keys.where = WhereNode(list(parts))
    keys.annotations, keys.extra, keys.group_by, keys.combinator = {}, {}, None, None
    keys.distinct, keys.distinct_fields, keys.select_for_update = False, (), False
    keys.clear_limits()
    keys.clear_ordering(force=True)
    keys.clear_select_clause()
    keys.set_values(["pk"])
    return keys


def narrowed(query: Query, keep: Callable[[Clause], bool]) -> QuerySet[Any]:
    """Return the rows that pass those of a query's filters which ``keep`` accepts."""
    parts = [part for part in parts_of(query.where) if keep(clause_of(query, part))]
    return keys_passing(query, parts).distinct()


def keys_passing(query: Query, parts: Sequence[Any]) -> QuerySet[Any]:
    """Like keys_only(), for a statement of its own."""
    keys = keys_only(query, parts)
    keys.subquery = False
    return QuerySet(query.model, keys)


def select_only(query: Query, names: Sequence[str]) -> None:
    """Have the query give just these fields, for each of its rows."""
    query.distinct = False
    query.set_values(names)


def every_match(query: Query) -> QuerySet[Any]:
    """Return the rows of a query with no slice, order or lock. The query is changed."""
    query.select_for_update = False
    query.clear_limits()
    query.clear_ordering(force=True)
    return QuerySet(query.model, query)


class BaseQuery(NamingQuery):
    """A base class after the model's own Query class, whose overrides therefore run first."""

    index_schema: Any  # None in the subqueries that Django makes for itself.
    class_without_mixin: type[Query]
    finished = False
    lenient: bool | None = None  # True if a missing index gives no warning and no error.
    shared_joins: frozenset[str] = frozenset()
    taken_from: Query | None = None  # The query that has moved some of its filters to this one.
    awaits_relation = False  # The next filter is the one that a related manager adds.
    is_wrapped = (
        False  # Its first filters came from wrap(), and keep the database's rules for case.
    )
    collapse: Any = None  # The Collapse, until with_collapse_as_filter() has made a filter of it.

    def forget_collapse(self) -> None:
        raise NotImplementedError

    def with_collapse_as_filter(self) -> "BaseQuery":
        raise NotImplementedError

    def clear_ordering(self, force: bool = False, clear_default: bool = True) -> None:
        if force or not self.collapse:  # The order decides which rows there are.
            super().clear_ordering(force, clear_default)

    def check_can_combine(self, rhs: Query, connector: str) -> None:
        raise NotImplementedError

    def combine_scores(self, rhs: Query, connector: str) -> set[str]:
        """Take on the scores of the other side of & or |, and return the names of those to drop."""
        raise NotImplementedError

    def refine(self, lookup: Lookup, kind: str) -> Lookup:
        """Return a lookup that compares as an index does."""
        raise NotImplementedError

    def finish(self) -> "BaseQuery":
        """Return this query, or a copy, in the state to compile."""
        raise NotImplementedError

    def build_lookup(self, lookups: Any, lhs: Any, rhs: Any) -> Any:
        if type(rhs) is Joined:
            return rhs.lookup(lhs, rhs.mark)
        if type(rhs) is not AsIndexed:
            return super().build_lookup(lookups, lhs, rhs)
        return self.refine(super().build_lookup(lookups, lhs, rhs.value), rhs.kind)

    def split_exclude(self, filter_expr: Any, can_reuse: Any, names_with_path: Any) -> Any:
        key, value = filter_expr
        if type(value) is Joined and not to_many_joins(self, can_reuse or ()):
            # The subquery would have none of this query's filters to narrow its list of keys.
            return self.build_filter(value.for_any_row, can_reuse=can_reuse)
        subquery, needed = super().split_exclude(filter_expr, can_reuse, names_with_path)
        if type(value) is Joined:
            mark = Excluded(key, value.mark.value, True, value.mark)
        else:
            as_indexed = type(value) is AsIndexed
            mark = Excluded(key, value.value if as_indexed else value, as_indexed)
        return WhereNode([cast(Any, Marked(subquery, mark))]), needed

    def get_aggregation(self, using: Any, aggregate_exprs: Any) -> Any:
        if self.collapse:
            return self.with_collapse_as_filter().get_aggregation(using, aggregate_exprs)
        # Django is about to drop these expressions, and keep the rows that their joins add.
        self.shared_joins = frozenset(aliases_in([*self.select, *self.annotations.values()]))
        return super().get_aggregation(using, aggregate_exprs)

    def get_compiler(self, *args: Any, **kwargs: Any) -> Any:
        query: BaseQuery = self if self.finished or self.index_schema is None else self.finish()
        return super(BaseQuery, query).get_compiler(*args, **kwargs)

    def with_each_row_once(self: Any, may_move: Callable[[Clause], bool]) -> Any:
        """Move the filters through a to-many join to a subquery, if only they use that join."""
        if not (repeating := to_many_joins(self, aliases_in_use(self))) or self.combinator:
            return self
        if self._filtered_relations or (self.distinct and not self.group_by):
            return self
        parts = [(part, to_many_joins(self, aliases_in([part]))) for part in parts_of(self.where)]
        shared = self._many_beyond_filters()
        shared.update(
            *(many for part, many in parts if many and not may_move(clause_of(self, part)))
        )
        for _ in parts:  # A filter that must stay keeps all its joins, and so other filters.
            for _, many in parts:
                shared |= many if many & shared else set()
        moved = [part for part, many in parts if many & (repeating - shared)]
        if not moved:
            return self
        query = self.clone()
        query.where = WhereNode([part for part, _ in parts])
        drop_filters(query, moved)
        keys = keys_only(self, moved)
        keys.taken_from = self
        query.add_filter("pk__in", keys)
        return query

    def _many_beyond_filters(self) -> set[str]:
        scratch: Any = self.chain(NamingQuery)
        compiler = scratch.get_compiler(connection=connections.all()[0])
        compiler.select = None
        order = [term.resolve_expression(scratch) for term, _ in compiler._order_by_pairs()]
        used = aliases_in([*self.select, *self.annotations.values(), *order]) | self.shared_joins
        raw = str([self.extra, [part.sqls for part in parts_of(self.where) if is_raw(part)]])
        raw += str([getattr(each, "sql", "") for each in walk(self.annotations.values())])
        return to_many_joins(self, used | {alias for alias in self.alias_map if alias in raw})

    def combine(self, rhs: Any, connector: str) -> None:
        self.check_can_combine(rhs, connector)
        orders = rhs.order_by, self.order_by
        super().combine(rhs, connector)
        if dropped := self.combine_scores(rhs, connector):
            if dropped & set(self.annotation_select) and not self.default_cols:
                raise TypeError("Combine searches or distances before values().")
            self.without_annotations([n for n in dropped if is_score(self.annotations.get(n))])
            kept = [tuple(t for t in order if not _sorts_by_score(t, dropped)) for order in orders]
            self.order_by = kept[0] or kept[1]

    def annotate_score(self, name: str, value: Any) -> None:
        """After values() has named its fields, a new score can only sort."""
        selected = self.default_cols or not self.selected or name in self.annotation_select
        self.add_annotation(value, name, select=selected)

    def without_annotations(self, names: Iterable[str]) -> None:
        for name in names:
            del self.annotations[name]
        self.set_annotation_mask([n for n in self.annotation_select if n in self.annotations])


def _sorts_by_score(term: object, names: set[str]) -> bool:
    if isinstance(term, str):
        return term.removeprefix("-") in names
    expression = getattr(term, "expression", term)
    return is_score(expression) or getattr(expression, "name", None) in names


def is_score(annotation: object) -> bool:
    return hasattr(annotation, "score")
