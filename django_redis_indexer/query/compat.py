"""Every contact that queries have with Django's private API.

A QuerySet of a RedisManager is the model's own QuerySet with ``BaseQuerySet`` beneath it, and holds
the model's own Query with ``BaseQuery`` beneath that. So Django and the project's overrides build
the query as they always do. This file reads what they built, and edits copies of it.
"""

import copyreg
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self, TypeVar, cast

from django.core.exceptions import EmptyResultSet, FieldDoesNotExist, FieldError
from django.db import connections, models
from django.db.models import Exists, F, Lookup, Model, Q, QuerySet, Transform, Value, signals
from django.db.models import query as iterables
from django.db.models.base import ModelState
from django.db.models.expressions import Col, ColPairs, ExpressionList, RawSQL
from django.db.models.expressions import Star as Star
from django.db.models.fields.json import KeyTransform
from django.db.models.manager import BaseManager
from django.db.models.sql import Query
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import BaseTable, Join
from django.db.models.sql.where import NothingNode, WhereNode
from django.db.models.utils import create_namedtuple_class

from ..schema.as_indexed import AsIndexed
from ..schema.expressions import Computed, NamingQuery, every_row

M = TypeVar("M", bound=Model)
Function = TypeVar("Function", bound=Callable[..., Any])
MAX_GET_RESULTS: int = iterables.MAX_GET_RESULTS
_FETCH_ONE = getattr(models, "FETCH_ONE", None)  # From Django 6.1, as is the next.
_bind_from_db: Any = getattr(iterables, "_get_from_db", None)


# Classes that are made at run time.


def _cached(function: Function) -> Function:
    """Bounded, since some packages make a new class for each QuerySet."""
    return cast(Function, lru_cache(maxsize=1024)(function))


@_cached
def blended(cls: type[Any], mixin: type[Any], first: bool = False) -> Any:
    """Return a subclass of both, named as ``cls`` is. Its instances can be pickled."""
    if issubclass(cls, mixin):
        return cls

    def reduce(self: Any, protocol: int) -> Any:
        return _blank, (cls, mixin, first), self.__getstate__()

    bases = (mixin,) if issubclass(mixin, cls) else (mixin, cls) if first else (cls, mixin)
    return type(cls.__name__, bases, {"__reduce_ex__": reduce, "unblended": cls})


def _blank(*recipe: Any) -> Any:
    return copyreg.__newobj__(blended(*recipe))  # type: ignore[attr-defined]


def _is_djangos(thing: Any) -> bool:
    return bool(getattr(thing, "unblended", thing).__module__.startswith("django."))


@_cached
def overridden(cls: type[Any], base: type[Any]) -> set[str]:
    """Return the attributes of one of Django's classes that a subclass replaces."""
    own = {name for step in cls.__mro__ if step not in base.__mro__ for name in vars(step)}
    return (own & set(dir(base))) - {"__module__", "__doc__", "__dict__", "__weakref__"}


# A WHERE clause, as plain data.


class Junction(NamedTuple):
    connector: str
    negated: bool
    children: tuple["Clause", ...]
    written: "Comparison | None" = None  # An ``in`` with no values, which no row passes.


@dataclass(frozen=True)
class Comparison:
    """A column against a value: a prepared one, a ``Value``, an ``Inner`` or an ``Unreadable``."""

    paths: tuple[str, ...]  # Every name that the column has, with any transforms.
    lookup: str
    value: Any
    as_indexed: bool  # False if the database's own rules for text apply.
    transformed: bool
    null_is_false: bool = False  # Otherwise it is unknown for NULL, as is its negation.
    # The aliases of the joins that lead to the column, and of the first that is to many rows.
    joins: tuple[str, ...] = field(default=(), compare=False)
    many: str | None = field(default=None, compare=False)
    chosen: bool = field(default=False, compare=False)  # See mark_chosen().


@dataclass(frozen=True, eq=False)
class Unreadable:
    what: str  # Free of values, so that queries of one shape are described alike.
    outer: bool = False  # It is a reference to an outer query.


@dataclass(frozen=True, eq=False)
class Inner:
    """A subquery that can run by itself."""

    query: Any

    @property
    def fields(self) -> list[Any]:
        """The fields that it selects. A computed value has none: its stated type may be wrong."""
        query = self.query
        if not query.has_select_fields and query.default_cols:
            return list(query.model._meta.pk_fields)
        selected = [*query.select, *query.annotation_select.values()]
        columns = (c for each in selected for c in (each if type(each) is ColPairs else [each]))
        return [each.target if type(each) is Col else None for each in columns]

    def values(self, alias: str) -> list[Any] | None:
        """Return None if it belongs to another database, which is for Django to refuse."""
        if getattr(self.query, "_db", None) not in (None, alias):
            return None
        query = self.query.clone()
        query.subquery = False
        if not query.has_select_fields and query.default_cols:
            query.set_values(["pk"])
        rows = query.get_compiler(alias).results_iter(tuple_expected=True)
        return [row if row[1:] else row[0] for row in rows]


@dataclass(frozen=True, eq=False)
class Excluded:
    """What Django turned into a subquery: a negated lookup through a to-many relation."""

    key: str
    value: Any
    as_indexed: bool


@dataclass(frozen=True, eq=False)
class SameRow:
    """A subquery that asks whether the row itself passes some filters."""

    query: Any


class Marked(Lookup):
    """A filter, on the left, with a note of what it stands for, on the right.

    It is a lookup because MySQL's compiler compares any other filter with TRUE, ruling out indexes.
    """

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        sql, params = compiler.compile(self.lhs)
        return f"({sql})", params


class Note(NamedTuple):
    mark: Any
    tied: bool  # Its SQL refers to a row of one of the query's to-many joins.
    chosen: bool = False


Clause = Junction | Comparison | Note | SameRow | Unreadable
ALL_ROWS, NO_ROWS = Junction(Q.AND, False, ()), Junction(Q.OR, False, ())


def conjuncts(query: Any) -> list[Clause]:
    """Return the filters that must all hold."""
    return [_clause(query, part) for part in _parts(query.where)]


def leaves(clause: Clause) -> Iterator[Clause]:
    if type(clause) is Junction:
        for child in clause.children:
            yield from leaves(child)
    else:
        yield clause


def lookups_in(where: Any) -> list[Any]:
    children = where.children if isinstance(where, WhereNode) else None
    return [where] if children is None else [x for child in children for x in lookups_in(child)]


def mark_chosen(query: Any, chosen: bool, but_for: Sequence[Any] = ()) -> None:
    """A facet may ignore the filters that the caller chose, and never those of a manager."""
    earlier = set(map(id, but_for))
    for lookup in lookups_in(query.where):
        if isinstance(lookup, Lookup) and id(lookup) not in earlier:
            vars(lookup)["redis_chosen"] = chosen


def _parts(where: Any) -> list[Any]:
    if not isinstance(where, WhereNode) or where.negated:
        return [where]
    if where.connector != Q.AND and len(where.children) > 1:
        return [where]
    return [part for child in where.children for part in _parts(child)]


def _clause(query: Any, node: Any) -> Clause:
    if isinstance(node, WhereNode):
        children = _children(query, node)
        if len(children) == 1 and not node.negated:
            return children[0]
        return Junction(node.connector, node.negated, tuple(children)) if children else ALL_ROWS
    if isinstance(node, NothingNode):
        return NO_ROWS
    if isinstance(node, Marked):
        return Note(node.rhs, bool(_many_behind(query, _aliases([node.lhs]))), _is_chosen(node))
    if not isinstance(node, Lookup):
        return Unreadable(type(node).__name__)
    if isinstance(node.lhs, Exists) and node.lookup_name == "exact" and node.rhs is True:
        return _same_row(query, node.lhs.query) or Unreadable("Exists()")
    return _comparison(query, node)


def _is_chosen(lookup: Any) -> bool:
    return bool(vars(lookup).get("redis_chosen"))


def _children(query: Any, node: Any) -> list[Clause]:
    children = [_clause(query, child) for child in node.children]
    # Under a negation, Django follows a lookup with IS NOT NULL, which needs no index of its own.
    for at in range(len(children) - 1, 0, -1) if node.connector == Q.AND else ():
        test, guard = children[at - 1 : at + 1]
        if type(test) is Comparison and type(guard) is Comparison and test.lookup != "isnull":
            first, second = (_untransformed(each.lhs)[0] for each in node.children[at - 1 : at + 1])
            same = (first.alias, first.target) == (second.alias, second.target)
            if same and guard.lookup == "isnull" and guard.value is False:
                children[at - 1 : at + 1] = [replace(test, null_is_false=True)]
    return children


def _untransformed(expression: Any) -> tuple[Any, list[str]]:
    """Undo the transforms that a lookup's name can spell."""
    names: list[str] = []
    while isinstance(expression, Transform) and not expression.bilateral:
        name, inner = getattr(expression, "lookup_name", None), expression.lhs
        options = expression.extra or expression._constructor_args[1]  # type: ignore[attr-defined]
        if type(expression) is KeyTransform and not options:
            name = expression.key_name
        elif options or not name or inner.get_transform(name) is not type(expression):
            break
        expression, names = inner, [name, *names]
    return expression, names


def _comparison(query: Any, lookup: Any) -> Clause:
    column, transforms = _untransformed(lookup.lhs)
    if not isinstance(column, Col | ColPairs | Computed):
        return Unreadable(_describe(query, lookup.lhs))
    if column.alias not in query.alias_map:
        return Unreadable("OuterRef()", outer=True)
    joins = _joins_to(query, column.alias)
    steps = tuple(query.alias_map[alias].join_field for alias in joins)
    if isinstance(column, ColPairs):
        is_key = not joins and column.output_field is query.model._meta.pk
        paths: Sequence[str] = ["pk"] * is_key
    elif isinstance(column, Computed):
        paths = [column.target.name] * (
            not joins and column.target.schema is getattr(query, "index", None)
        )
    else:
        paths = _paths(query.model, steps, column.target)
    if not paths or any(query.alias_map[alias].filtered_relation for alias in joins):
        return Unreadable("a lookup through this kind of relation")
    paths = tuple("__".join([path, *transforms]) for path in paths)
    if not _is_djangos(type(lookup)) or not lookup.lookup_name:
        return Unreadable(f"the custom lookup '{paths[0]}__{lookup.lookup_name}'")
    many = next((alias for alias in joins if _is_to_many(query, alias)), None)
    value, as_indexed = _value(query, lookup.rhs), hasattr(lookup, "unblended")
    name, chosen = lookup.lookup_name, _is_chosen(lookup)
    test = Comparison(paths, name, value, as_indexed, bool(transforms), False, joins, many, chosen)
    listed = name == "in" and isinstance(value, list | tuple)
    return NO_ROWS._replace(written=test) if listed and all(x is None for x in value) else test


def _value(query: Any, rhs: Any) -> Any:
    if isinstance(rhs, Query):
        alone = not (rhs.get_external_cols() or any(map(_may_be_outer, _walk([rhs]))))
        return Inner(rhs) if alone else Unreadable("a subquery", outer=True)
    if isinstance(rhs, ExpressionList):
        rhs = rhs.get_source_expressions()
    for item in rhs if isinstance(rhs, list | tuple) else [rhs]:
        if type(item) is not Value and hasattr(item, "resolve_expression"):
            foreign = _aliases([item]) - query.alias_map.keys()
            outer = bool(foreign) or any(map(_is_outer, _walk([item])))
            return Unreadable(_describe(query, item), outer or hasattr(item, "query"))
    return rhs


def _may_be_outer(part: Any) -> bool:
    if isinstance(part, Query):
        raw = part.extra or part.extra_tables or part.extra_order_by
        return bool(raw or part.combinator or not _has_usual_tables(part))
    return _is_outer(part) or _is_raw(part) or isinstance(part, RawSQL)


def _is_outer(expression: Any) -> bool:
    return isinstance(expression, F)  # Any other has been resolved.


def _describe(query: Any, expression: Any) -> str:
    for name, annotation in query.annotations.items():
        if annotation is expression or annotation == _untransformed(expression)[0]:
            return repr(name)
    return "F()" if isinstance(expression, Col | Computed) else f"{type(expression).__name__}()"


def _same_row(outer: Any, inner: Any) -> SameRow | None:
    """REST framework's SearchFilter writes this, so that a to-many search repeats no row."""
    if inner.model is not outer.model or inner.low_mark or inner.high_mark != 1:
        return None
    key, rest = outer.model._meta.pk, _parts(inner.where)
    sides = [(key, next(iter(query.alias_map), None)) for query in (inner, outer)]
    for part in rest:
        columns = [getattr(part, name, None) for name in ("lhs", "rhs")]
        found = [(each.target, each.alias) for each in columns if type(each) is Col]
        if found == sides and part.lookup_name == "exact":
            same = inner.clone()
            same.where = WhereNode([other for other in rest if other is not part])
            same.clear_limits()
            return SameRow(same)
    return None


def _walk(expressions: Iterable[Any]) -> Iterator[Any]:
    for expression in expressions:
        yield expression
        if isinstance(expression, Query):
            yield from _walk([expression.where, *expression.annotations.values()])
        elif hasattr(expression, "get_source_expressions"):
            yield from _walk(expression.get_source_expressions())
        # A lookup's sources leave out a reference that is not resolved yet, and lists of values.
        rhs = expression.rhs if isinstance(expression, Lookup) else None
        if isinstance(rhs, F | list | tuple):
            items = rhs if isinstance(rhs, list | tuple) else [rhs]
            yield from _walk(item for item in items if hasattr(item, "resolve_expression"))


def _aliases(expressions: Iterable[Any]) -> set[str]:
    return {each.alias for each in _walk(expressions) if isinstance(each, Col | ColPairs)}


def _joins_to(query: Any, alias: str) -> tuple[str, ...]:
    parent = query.alias_map[alias].parent_alias
    return () if parent is None else (*_joins_to(query, parent), alias)


def _is_to_many(query: Any, alias: str) -> bool:
    return bool(getattr(getattr(query.alias_map[alias], "join_field", None), "multiple", False))


def _many_behind(query: Any, aliases: Iterable[str]) -> set[str]:
    """Return the first to-many join on the way to each of these aliases."""
    ways = (_joins_to(query, alias) for alias in aliases if alias in query.alias_map)
    firsts = (next((step for step in way if _is_to_many(query, step)), None) for way in ways)
    return {alias for alias in firsts if alias}


def _in_use(query: Any) -> list[str]:
    return [alias for alias, count in query.alias_refcount.items() if count > 0]


def narrowing_joins(query: Any) -> list[str]:
    """Return the aliases of the inner joins that drop rows which have no related row."""
    joins = ((alias, query.alias_map[alias]) for alias in _in_use(query))
    return [alias for alias, join in joins if join.join_type == INNER and join.nullable]


@lru_cache(maxsize=4096)
def _paths(model: Any, steps: tuple[Any, ...], target: Any) -> tuple[str, ...]:
    """Return the names for which Django makes these joins, and ends at this column."""
    found: list[str] = []
    # Many-to-many fields first, so that advice names them and not their link tables.
    for each in sorted(model._meta.get_fields(), key=lambda each: not each.many_to_many):
        query: Any = Query(model)
        try:
            column = query.resolve_ref(each.name)
            way = tuple(
                step.join_field for step in query.names_to_path([each.name], model._meta)[0]
            )
        except FieldError:
            continue
        if type(column) is Col and column.target == target:
            joins = _joins_to(query, column.alias)
            if tuple(query.alias_map[alias].join_field for alias in joins) == steps:
                found.append(each.name)
        if each.is_relation and way and steps[: len(way)] == way:
            further = _paths(each.related_model, steps[len(way) :], target)
            found += [f"{each.name}__{path}" for path in further]
    return tuple(found)


def lookup_origin(schema: Any, path: str, name: str) -> str | None:
    """Tell whose lookup this is in SQL: "django", "custom", or None if there is no such thing."""
    model, query = schema.model, every_row(schema).query
    try:
        transforms, parts, _ = query.solve_lookup_type(path)
        side: Any = query.resolve_ref("__".join(parts))
        last = query.names_to_path(parts, model._meta)[1]
        side = last if last.is_relation and not transforms else side
        for transform in transforms:
            side = query.try_transform(side, transform)
    except (FieldError, FieldDoesNotExist):
        return None
    if (found := side.get_lookup(name)) is None:
        return None
    both_sides = isinstance(side, Transform) and side.get_bilateral_transforms()
    return "django" if _is_djangos(found) and not both_sides else "custom"


# The rest of a Query.


class Outline(NamedTuple):
    order_by: tuple[Any, ...] | None  # None leaves it to Meta.ordering.
    reverse: bool
    start: int
    stop: int | None
    annotations: Mapping[str, Any]
    selected: Iterable[str]  # The annotations that each item has.
    merges: bool  # Several rows may make one item, which then has no primary key to sort by.
    grouped: bool


def outline(query: Any) -> Outline:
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


def _selects_key(query: Any) -> bool:
    if query.default_cols:
        return True
    chosen, fields = set(query.values_select), query.model._meta.pk_fields
    return "pk" in chosen or all(chosen & {each.name, each.attname} for each in fields)


def has_own_order(query: Any) -> bool:
    """Tell whether SQL has rules for this query's ORDER BY, or no use for one."""
    bare = not (query.default_cols or query.select) and list(query.annotation_select) == ["a"]
    return bool(query.combinator or query.distinct_fields or query.extra_order_by or bare)


def picks_rows(query: Any) -> bool:
    """Tell whether the query yields one item for each of some rows, whatever the others are."""
    special = query.combinator or query.select_for_update or query.distinct_fields or query.extra
    if special or query.extra_tables or query.extra_order_by or query.is_empty():
        return False
    if isinstance(query.group_by, tuple) or (query.distinct and not _selects_key(query)):
        return False
    annotations = query.annotations.values()
    if any(each.contains_over_clause or getattr(each, "set_returning", 0) for each in annotations):
        return False
    if type(query.where) is not WhereNode or any(map(_is_raw, _parts(query.where))):
        return False
    if not _has_usual_tables(query):
        return False
    if not (many := _many_behind(query, _in_use(query))) and not query._filtered_relations:
        return True
    plain = [part for part in _parts(query.where) if not part.contains_aggregate]
    filtered = _many_behind(query, _aliases(plain))
    # An aggregate brings the rows of a join together again.
    columns = [column for each in annotations for column in each.get_group_by_cols()]
    divided = _many_behind(query, _aliases([*query.select, *columns]))
    gathered = _many_behind(query, _aliases(annotations))
    related = query._filtered_relations and query.select_related
    return not (related or divided or filtered & gathered or many - filtered - gathered)


def aggregates_rows(query: Any) -> bool:
    """Tell whether an aggregate of a field would be over all the rows that the filters leave."""
    computed = [each for each in query.annotations.values() if not _is_score(each)]
    return picks_rows(query) and not (computed or query.is_sliced or query.select_related)


def _has_usual_tables(query: Any) -> bool:
    """Tell whether it reads its model's table, and joins others only by their relations."""
    return all(
        isinstance(table, Join)
        or (isinstance(table, BaseTable) and table.table_name == query.model._meta.db_table)
        for table in query.alias_map.values()
    )


def _is_raw(part: Any) -> bool:
    return hasattr(part, "sqls")  # What extra(where=...) adds.


def as_compiled(query: Any, alias: str) -> Any:
    """Return the query with what its class adds at the last moment, or None if that is unknown."""
    own = vars(type(query)).get("unblended", type(query))  # A class may be mixed in after ours.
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


def filters_of(model: Any, wanted: Q) -> list[Clause]:
    query = Query(model)
    query.add_q(wanted)
    return conjuncts(query)


def is_about(query: Any, key: Any) -> bool:
    """Tell whether a column is in the query's own table, and not in an outer query's."""
    return bool(getattr(key, "alias", None) == next(iter(query.alias_map), ""))


def set_order(query: Any, terms: Sequence[Any], forwards: bool = False) -> None:
    """``forwards`` also undoes an earlier reverse()."""
    query.clear_ordering(force=True)
    query.order_by, query.standard_ordering = tuple(terms), forwards or query.standard_ordering


def _drop(query: Any, doomed: Sequence[Any]) -> None:
    """Take filters out of a query, with the to-many joins that nothing else uses."""
    kept = [part for part in _parts(query.where) if not any(part is other for other in doomed)]
    query.where = WhereNode(kept)
    others = _aliases([*kept, *query.select, *query.annotations.values()])
    unused = _many_behind(query, _aliases(doomed)) - _many_behind(query, others)
    for alias in query.alias_map:
        if unused.intersection(_joins_to(query, alias)):
            query.alias_refcount[alias] = 0


def without_filters(rows: Any, doomed: Callable[[Clause], bool]) -> Any:
    rows = rows._clone()
    query = rows.query
    parts = [part for part in _parts(query.where) if doomed(_clause(query, part))]
    _drop(query, parts)
    # An inner join that only they needed would still leave rows out.
    joins = (
        step for alias in _aliases(parts) & set(query.alias_map) for step in _joins_to(query, alias)
    )
    query.promote_joins(joins)
    return rows


def _keys_only(query: Any, parts: Sequence[Any]) -> Any:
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


def narrowed(query: Any, keep: Callable[[Clause], bool]) -> QuerySet[Any]:
    """Return the rows that pass those of a query's filters which ``keep`` accepts."""
    keys = _keys_only(query, [part for part in _parts(query.where) if keep(_clause(query, part))])
    keys.subquery, keys.distinct = False, True
    return QuerySet(query.model, keys)


class BaseQuery(NamingQuery):
    """Beneath the model's own Query class, which so has the last word on filters."""

    index: Any  # None in the subqueries that Django makes for itself.
    unblended: type[Query]
    finished = False
    lenient: bool | None = None  # True if SQL answers without a word for want of an index.
    shared_joins: frozenset[str] = frozenset()
    awaits_relation = False  # The next filter is the one that a related manager adds.

    def refine(self, lookup: Any, kind: str) -> Any:
        """Return a lookup that compares as an index does."""
        raise NotImplementedError

    def finish(self) -> Any:
        """Return this query, or a copy, in the state to compile."""
        raise NotImplementedError

    def build_lookup(self, lookups: Any, lhs: Any, rhs: Any) -> Any:
        if type(rhs) is not AsIndexed:
            return super().build_lookup(lookups, lhs, rhs)
        return self.refine(super().build_lookup(lookups, lhs, rhs.value), rhs.kind)

    def split_exclude(self, filter_expr: Any, can_reuse: Any, names_with_path: Any) -> Any:
        subquery, needed = super().split_exclude(filter_expr, can_reuse, names_with_path)
        key, value = filter_expr
        as_indexed = type(value) is AsIndexed
        mark = Excluded(key, value.value if as_indexed else value, as_indexed)
        return WhereNode([cast(Any, Marked(subquery, mark))]), needed

    def get_aggregation(self, using: Any, aggregate_exprs: Any) -> Any:
        # Django is about to drop these expressions, and keep the rows that their joins add.
        self.shared_joins = frozenset(_aliases([*self.select, *self.annotations.values()]))
        return super().get_aggregation(using, aggregate_exprs)

    def get_compiler(self, *args: Any, **kwargs: Any) -> Any:
        query: BaseQuery = self if self.finished or self.index is None else self.finish()
        return super(BaseQuery, query).get_compiler(*args, **kwargs)

    def with_each_row_once(self: Any, may_move: Callable[[Clause], bool]) -> Any:
        """Move the filters through a to-many join to a subquery, if only they use that join."""
        if not (repeating := _many_behind(self, _in_use(self))) or self.combinator:
            return self
        if self._filtered_relations or (self.distinct and not self.group_by):
            return self
        parts = [(part, _many_behind(self, _aliases([part]))) for part in _parts(self.where)]
        shared = self._many_beyond_filters()
        shared.update(*(many for part, many in parts if many and not may_move(_clause(self, part))))
        for _ in parts:  # A filter that must stay keeps all its joins, and so other filters.
            for _, many in parts:
                shared |= many if many & shared else set()
        moved = [part for part, many in parts if many & (repeating - shared)]
        if not moved:
            return self
        query = self.clone()
        query.where = WhereNode([part for part, _ in parts])
        _drop(query, moved)
        query.add_filter("pk__in", _keys_only(self, moved))
        return query

    def _many_beyond_filters(self) -> set[str]:
        scratch: Any = self.chain(NamingQuery)
        compiler = scratch.get_compiler(connection=connections.all()[0])
        compiler.select = None
        order = [term.resolve_expression(scratch) for term, _ in compiler._order_by_pairs()]
        used = _aliases([*self.select, *self.annotations.values(), *order]) | self.shared_joins
        raw = str([self.extra, [part.sqls for part in _parts(self.where) if _is_raw(part)]])
        raw += str([getattr(each, "sql", "") for each in _walk(self.annotations.values())])
        return _many_behind(self, used | {alias for alias in self.alias_map if alias in raw})

    def without_annotations(self, names: Iterable[str]) -> None:
        for name in names:
            del self.annotations[name]
        self.set_annotation_mask([n for n in self.annotation_select if n in self.annotations])


# What a QuerySet yields.

INSTANCES, DICTS, TUPLES, NAMED_TUPLES, VALUES = (
    iterables.ModelIterable,
    iterables.ValuesIterable,
    iterables.ValuesListIterable,
    iterables.NamedValuesListIterable,
    iterables.FlatValuesListIterable,
)


class Projection(NamedTuple):
    kind: Any
    names: tuple[str, ...] | None  # Fields, paths and annotations. None if only SQL can say.
    computed: tuple[tuple[str, str], ...] = ()  # Each annotation that is an index's expression.

    @property
    def has_instances(self) -> bool:
        return issubclass(self.kind, INSTANCES)

    @property
    def is_djangos(self) -> bool:
        return self.kind in (INSTANCES, DICTS, TUPLES, NAMED_TUPLES, VALUES)

    def items(self, columns: Sequence[Sequence[Any]]) -> list[Any]:
        """Make what values() or values_list() yields."""
        names, rows = self.names or (), zip(*columns, strict=True)
        if self.kind is DICTS:
            return [dict(zip(names, row, strict=True)) for row in rows]
        if self.kind is NAMED_TUPLES:
            return list(map(create_namedtuple_class(*names)._make, rows))
        return list(columns[0] if self.kind is VALUES else rows)


def projection(rows: Any) -> Projection:
    query, kind = rows.query, rows._iterable_class
    ordinary = getattr(rows, "_fetch_mode", None) is _FETCH_ONE and not query.select_related
    others = {name: each for name, each in query.annotation_select.items() if not _is_score(each)}
    own = all(type(each) is Computed and is_about(query, each) for each in others.values())
    if not (ordinary and Projection(kind, None).is_djangos and own):
        return Projection(kind, None)
    computed = tuple((name, each.target.name) for name, each in others.items())
    if kind is not INSTANCES:
        return Projection(kind, _value_names(query), computed)
    try:
        mask, meta = query.get_select_mask(), query.model._meta
    except (FieldError, FieldDoesNotExist, AttributeError):
        return Projection(kind, None)  # Django raises this as it compiles.
    fields = (f for f in meta.concrete_fields if not mask or f in mask or f in meta.pk_fields)
    return Projection(kind, tuple(each.attname for each in fields), computed)


def _is_score(annotation: Any) -> bool:
    return hasattr(annotation, "score")


def with_placeholders(schema: Any, model: Any, scores: Sequence[str]) -> QuerySet[Any]:
    """Return a QuerySet that has annotations where the measures would be."""
    placeholder = Value(0.0)
    placeholder.score = None  # type: ignore[attr-defined]
    return every_row(schema, model).annotate(**dict.fromkeys(scores, placeholder))


def is_unshaped(rows: Any) -> bool:
    """Tell whether a QuerySet yields whole instances and nothing else, as a new one does."""
    query = rows.query
    extras = (
        query.annotations or query.select_related or query.distinct or query.deferred_loading[0]
    )
    plain = rows._iterable_class is INSTANCES and getattr(rows, "_fetch_mode", None) is _FETCH_ONE
    return plain and not (extras or rows._sticky_filter)


@cache
def field_names(model: Any) -> frozenset[str]:
    return frozenset(model._meta._forward_fields_map)


def _value_names(query: Any) -> tuple[str, ...]:
    return tuple(query.selected or (*query.values_select, *query.annotation_select))


@lru_cache(maxsize=1024)
def _is_ordinary(model: Any) -> bool:
    setters = (
        getattr(type(getattr(model, f.attname, None)), "__set__", None) for f in model._meta.fields
    )
    return (
        model.from_db.__func__ is Model.from_db.__func__  # type: ignore[attr-defined]
        and all(
            getattr(model, n) is getattr(Model, n) for n in ("__new__", "__init__", "__setattr__")
        )
        and all(not setter or setter.__module__.startswith("django.db.") for setter in setters)
    )


def runs_user_code(model: Any) -> bool:
    """Tell whether making an instance does more than set its attributes."""
    inits = signals.pre_init, signals.post_init
    return not _is_ordinary(model) or any(s.receivers and s.has_listeners(model) for s in inits)


def instances(rows: Any, alias: str, names: Sequence[str], values: list[Any]) -> list[Any]:
    """Make the instances that a QuerySet would of these values."""
    model, made, new = rows.model, [], object.__new__
    if runs_user_code(model):
        from_db = _bind_from_db(model, _FETCH_ONE) if _FETCH_ONE else model.from_db
        made = [from_db(alias, names, row) for row in values]
    else:
        for row in values:
            instance, state = new(model), new(ModelState)
            state.db, state.adding = alias, False
            instance.__dict__ = fields = dict(zip(names, row))  # noqa: B905
            fields["_state"] = state
            made.append(instance)
    for relation, known in rows._known_related_objects.items():
        keys = [each.attname for each in relation.local_related_fields]
        for instance in made if set(keys) <= set(names) else ():
            if (key := operator.attrgetter(*keys)(instance)) in known:
                setattr(instance, relation.name, known[key])
    return made


def fetch(rows: Any) -> list[Any]:
    """Run the SQL, with none of the overrides that have run already, and no prefetching."""
    return list(rows._iterable_class(rows))


def fetch_with_keys(rows: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the primary key of each item that Django's own iterables make, and that item."""
    query, projected = rows.query, Projection(rows._iterable_class, _value_names(rows.query))
    if projected.has_instances:
        return ((row.pk, row) for row in fetch(rows))
    fields = query.model._meta.pk_fields
    for number, key in enumerate(fields):
        query.add_annotation(F(key.name), f"redis_key_{number}")
    found: list[Any] = list(TUPLES(rows))
    columns = list(zip(*found, strict=True)) or [()] * (len(fields) + 1)
    keys = columns[-1] if len(fields) == 1 else zip(*columns[-len(fields) :], strict=True)
    return zip(keys, projected.items(columns[: -len(fields)]), strict=True)


def stream(rows: Any, *options: Any) -> Iterator[Any]:
    return QuerySet._iterator(rows, *options)  # type: ignore[attr-defined,no-any-return]


def statement(rows: Any) -> str:
    try:
        return str(rows.query)
    except EmptyResultSet:
        return "No row can match, so nothing is read."


def hides_rows_late(cls: Any) -> bool:
    """Tell whether a QuerySet class may leave out rows as it is evaluated."""
    return bool(overridden(cls, QuerySet) & {"_fetch_all", "__iter__"})


def bare(rows: Any) -> QuerySet[Any]:
    """Return the same rows with none of the project's overrides, unless those may hide some."""
    return (
        rows if hides_rows_late(type(rows)) else QuerySet(rows.model, rows.query.chain(), rows._db)
    )


def every_row_like(rows: Any) -> Any:
    """Return a QuerySet of the same class and database, with no filter."""
    return getattr(rows, "_redis_own_class", type(rows))(model=rows.model, using=rows._db)


def with_added_methods(source: Any, plain: Any) -> Any:
    """django-money puts its methods on each QuerySet that one of those methods returns."""
    if "filter" not in vars(source):
        return plain
    decoy = source.filter()
    decoy._filter_or_exclude = lambda *args: plain
    return decoy.filter()


def real_names(rows: Any, names: Sequence[str]) -> Sequence[str]:
    """Return the fields that a QuerySet class takes these names for, as in another language."""
    if "order_by" not in overridden(rows._redis_own_class, QuerySet):
        return names
    found = rows._redis_built()._redis_as_own_class().order_by(*names).query.order_by
    return found if [type(name) for name in found] == [str] * len(names) else names


def has_own_type(aggregate: Any) -> bool:
    return "output_field" in aggregate._constructor_args[1]


def on_database(rows: Any, alias: str) -> Any:
    rows._db = alias
    return rows


def holding(rows: Any, items: list[Any]) -> Any:
    rows._result_cache, rows._prefetch_done = items, True
    return rows


def unchosen(rows: Any, drop: Callable[[Clause], bool], hide: Iterable[str]) -> None:
    """Take the order, the slice, some filters and some annotations off a copy of a QuerySet."""
    query = rows.query
    query.clear_limits()
    query.clear_ordering(force=True)
    _drop(query, [part for part in _parts(query.where) if drop(_clause(query, part))])
    if hidden := set(hide):
        query.set_annotation_mask([name for name in query.annotation_select if name not in hidden])


# The QuerySet.

Call = tuple[Callable[..., Any], tuple[Any, ...], bool]  # Its last part: it only chooses rows.


class LazyQuery(NamedTuple):
    """Calls that have not been made on a Query yet, and what Redis needs to know of them.

    Building a Query takes as long as Redis takes to answer, so it waits until someone asks for it.
    """

    spec: Any
    projection: Projection
    query: Any  # Shared, so never changed.
    calls: tuple[Call, ...] = ()
    shaping: tuple[Any, ...] = ()  # The calls that decided the projection.


_STATE = (*vars(QuerySet()), "_redis_lazy")


def _alias(name: str) -> property:
    return property(operator.attrgetter(name), lambda self, value: setattr(self, name, value))


class BaseQuerySet(QuerySet[M]):
    """Beneath the model's own QuerySet class. Each private hook calls one that is ours."""

    _redis_lazy: LazyQuery | None = None
    _redis_own_class: Any  # The model's.
    _redis_only_adds = True  # That class overrides no method that builds or reads a query.

    _db: str | None
    _for_write: bool
    _hints: dict[str, Any]
    _prefetch_done: bool
    _prefetch_related_lookups: tuple[Any, ...]

    def _redis_filter_lazily(self, lazy: LazyQuery, negated: bool, args: Any, kwargs: Any) -> Any:
        """Return None if Django has to build this filter now."""
        raise NotImplementedError

    def _redis_filter_now(self, query: Any, wanted: Q) -> None:
        raise NotImplementedError

    def _redis_checked(self, ordered: bool = False) -> Self:
        raise NotImplementedError

    def _redis_fill_cache(self) -> None:
        raise NotImplementedError

    def _redis_chunks(self, size: int, *options: Any) -> Iterator[Any]:
        raise NotImplementedError

    # Django's private attributes, under names of our own.
    _redis_rows: Any = _alias("_result_cache")
    _redis_named_database: Any = _alias("_db")
    _redis_routing_hints: Any = _alias("_hints")
    _redis_is_for_write: Any = _alias("_for_write")
    _redis_prefetched: Any = _alias("_prefetch_related_lookups")

    @property
    def _redis_is_sliced(self) -> bool:
        lazy = self._redis_lazy
        return bool(self.query.is_sliced if lazy is None else lazy.spec.sliced)

    @property
    def _redis_projection(self) -> Projection:
        if (lazy := self._redis_lazy) is None:
            return projection(self)
        # Any method may set these two on its copy.
        kind, mode = self._iterable_class, self.__dict__.get("_fetch_mode")
        same = kind is lazy.projection.kind and mode is _FETCH_ONE
        return lazy.projection if same else Projection(kind, None)

    @property
    def _redis_is_as_made(self) -> bool:
        """Tell whether no package has put attributes of its own on this instance."""
        return len(self.__dict__) == len(_STATE)

    @classmethod
    def _redis_blank(cls, model: Any, lazy: LazyQuery) -> Self:
        made = object.__new__(cls)
        vars(made).update(vars(QuerySet(model)), _redis_lazy=lazy)
        return made

    def _redis_for_manager(self, manager: Any) -> Self:
        made = self._redis_with(self._redis_lazy)
        made._db, made._hints = manager._db, manager._hints or {}
        made._known_related_objects = {}  # type: ignore[attr-defined]
        return made

    def _redis_with(self, lazy: LazyQuery | None) -> Self:
        """Copy what Django's _clone() does, and so no attribute that others have added."""
        other, fields = object.__new__(type(self)), self.__dict__
        fields = fields.copy() if len(fields) == len(_STATE) else {n: fields[n] for n in _STATE}
        fields["_redis_lazy"], fields["_result_cache"] = lazy, None
        fields["_prefetch_done"] = False
        other.__dict__ = fields
        return other

    def _redis_shaped_like(self, sample: Any, lazy: LazyQuery) -> Self:
        other: Any = self._redis_with(lazy)
        other._fields, other._iterable_class = sample._fields, sample._iterable_class
        return other  # type: ignore[no-any-return]

    def _redis_replayed(self, lazy: LazyQuery, choosing: bool = True) -> Self:
        rows = type(self)(self.model, lazy.query.chain(), self._db, self._hints)
        for function, args, chooses in lazy.calls:
            if choosing or not chooses:
                rows = function(rows, *args)
        return rows

    def _redis_built(self, choosing: bool = True) -> Self:
        """Return a copy that has a Query of its own."""
        if (lazy := self._redis_lazy) is None:
            return self._clone()
        other: Any = self._redis_with(None)
        other._query = self._redis_replayed(lazy, choosing).query
        return other  # type: ignore[no-any-return]

    def _redis_as_own_class(self) -> Any:
        vars(self).pop("_redis_lazy", None)
        self.__class__ = self._redis_own_class
        return self

    @property
    def query(self) -> Any:
        if (lazy := self._redis_lazy) is not None:
            # In this order, since threads share the QuerySets that views and forms declare.
            self._query = self._redis_replayed(lazy).query
            self._redis_lazy = None
        return super().query

    @query.setter
    def query(self, query: Any) -> None:
        self._redis_lazy = None
        QuerySet.query.fset(self, query)  # type: ignore[attr-defined]

    def _clone(self) -> Self:
        lazy = self._redis_lazy
        return super()._clone() if lazy is None else self._redis_with(lazy)  # type: ignore[misc]

    def __copy__(self) -> Self:
        return self._clone()

    def __deepcopy__(self, memo: Any) -> Self:
        return self._clone()

    def _filter_or_exclude(self, negate: bool, args: Any, kwargs: Any) -> Any:
        lazy, postponed = self._redis_lazy, self._defer_next_filter  # type: ignore[attr-defined]
        rows = lazy and not postponed and self._redis_filter_lazily(lazy, negate, args, kwargs)
        if isinstance(rows, QuerySet):
            return rows
        rows = super()._filter_or_exclude(negate, args, kwargs)  # type: ignore[misc]
        return rows if postponed or not (args or kwargs) else rows._redis_checked()

    def _filter_or_exclude_inplace(self, negate: bool, args: Any, kwargs: Any) -> None:
        if kwargs.keys() & {"_connector", "_negated"}:  # For Django to refuse.
            return super()._filter_or_exclude_inplace(negate, args, kwargs)  # type: ignore[misc,no-any-return]
        wanted = Q(*args, **kwargs)
        return self._redis_filter_now(self._query, ~wanted if negate else wanted)

    def _not_support_combined_queries(self, operation_name: str) -> None:
        if self._redis_lazy is None:
            super()._not_support_combined_queries(operation_name)  # type: ignore[misc]

    def _disable_cloning(self) -> Self:
        self._query = self.query  # Builds it, since later calls will change it in place.
        return super()._disable_cloning()  # type: ignore[misc,no-any-return]

    def _add_hints(self, **hints: Any) -> None:
        """Django calls this as it begins to filter by a relation, to prefetch for one."""
        self._hints = self._hints | hints
        if getattr(self.query, "lenient", False) is None:
            self.query.lenient = True

    def _combinator_query(self, combinator: str, *others: Any, all: bool = False) -> Any:
        """SQLite refuses a part that is ordered, and no database keeps its order."""
        first, *rest = (
            rows.order_by() if isinstance(rows, BaseQuerySet) and _is_whole(rows.query) else rows
            for rows in (self, *others)
        )
        return super(BaseQuerySet, first)._combinator_query(combinator, *rest, all=all)  # type: ignore[misc]

    def _fetch_all(self) -> None:
        if self._result_cache is None or self._prefetch_related_lookups:
            self._redis_fill_cache()

    def _redis_prefetching(self) -> Callable[[], None] | None:
        waiting = self._prefetch_related_lookups and not self._prefetch_done
        return self._prefetch_related_objects if waiting else None  # type: ignore[attr-defined]

    def _iterator(self, use_chunked_fetch: bool, chunk_size: int | None) -> Iterator[Any]:
        return self._redis_chunks(chunk_size or 2000, use_chunked_fetch, chunk_size)


def _is_whole(query: Any) -> bool:
    return not (query.is_sliced or query.combinator or query.distinct_fields)


def take_over(rows: Any, cls: Any) -> Any:
    """Return a manager's QuerySet as one of ``cls``, with a Query that nothing else has."""
    # A copy would lose the methods that django-money puts on this very instance.
    added = {name: vars(rows)[name] for name in vars(rows).keys() - _STATE}
    if not any(map(callable, added.values())):
        rows = rows._clone()
        vars(rows).update(added)
    rows._query = rows.query.clone()
    rows.__class__, rows._redis_lazy = cls, None
    return rows


def manager_named(model: Any, name: str | None) -> Any:
    if name is None:
        return model._meta.default_manager
    return (
        model._meta.base_manager if name == "_base_manager" else model._meta.managers_map.get(name)
    )


def blank_queryset_class(manager: Any) -> Any:
    """Return the class that a manager makes, if it starts from all rows with no code of its own."""
    usual = type(manager).get_queryset is BaseManager.get_queryset
    return manager._queryset_class if usual and "get_queryset" not in manager.__dict__ else None


def is_proxy_method(method: Any) -> bool:
    """Tell whether a manager's method only passes the call on to a QuerySet."""
    inner = getattr(method, "__wrapped__", None)
    return getattr(getattr(inner, "__code__", None), "co_name", "") == "manager_method"


def manager_methods(manager_class: Any, queryset_class: Any) -> dict[str, Any]:
    """Return a method for each public one of the QuerySet class that the manager lacks."""
    return manager_class._get_queryset_methods(queryset_class)  # type: ignore[no-any-return]
