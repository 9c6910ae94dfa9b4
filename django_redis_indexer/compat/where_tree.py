"""The WHERE clause of a Query, read into plain data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from django.core.exceptions import FieldDoesNotExist, FieldError
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Exists, F, Field, Lookup, Model, Q, Transform, Value
from django.db.models.expressions import Col, ColPairs, CombinedExpression, ExpressionList, RawSQL
from django.db.models.fields.json import KeyTransform
from django.db.models.functions import Now
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import BaseTable, Join
from django.db.models.sql.where import NothingNode, WhereNode

from .expressions import Computed, every_row
from .subclasses import is_djangos


class Junction(NamedTuple):
    connector: str
    negated: bool
    children: tuple["Clause", ...]
    written: "Comparison | None" = None  # The empty ``__in`` that it stands for, if any.


@dataclass(frozen=True)
class Comparison:
    """A column against a value: a prepared one, ``Value``, Moment, Inner or Unreadable."""

    paths: tuple[str, ...]  # Every name that the column has, with any transforms.
    lookup: str
    value: Any
    as_indexed: bool  # False if the database's own rules for text apply.
    transformed: bool
    null_is_false: bool = False  # Otherwise NULL fails both the test and its negation.
    # The aliases of the joins that lead to the column, and of the first to-many join among them.
    joins: tuple[str, ...] = field(default=(), compare=False)
    many: str | None = field(default=None, compare=False)
    chosen: bool = field(default=False, compare=False)  # See mark_chosen().
    mark: Any = field(default=None, compare=False)  # Set for a JoinedLookup.
    in_python: bool = False  # The column is the value of ``compute=``, which SQL does not have.


@dataclass(frozen=True, eq=False)
class Unreadable:
    what: str  # Free of values, so that queries of one shape are described alike.
    outer: bool = False  # It is a reference to an outer query.


@dataclass(frozen=True)
class Moment:
    """``Now()``, plus or minus a duration."""

    offset: timedelta


class Scored(NamedTuple):
    """A score, such as a search's rank, against a number."""

    score: Any
    lookup: str
    value: Any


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

    @property
    def selects_own_key(self) -> bool:
        query, own = self.query, next(iter(self.query.alias_map), None)
        is_own = not query.annotation_select and all(
            getattr(c, "alias", "") == own for c in query.select
        )
        return is_own and self.fields == list(query.model._meta.pk_fields)

    def as_same_row(self) -> "SameRow":
        query = self.query.clone()
        query.distinct = False
        return SameRow(query)

    def is_on(self, alias: str) -> bool:
        """A subquery on another database is left to Django, which refuses it."""
        return getattr(self.query, "_db", None) in (None, alias)

    def values(self, alias: str, limit: int) -> list[Any]:
        query = self.query.clone()
        query.subquery = False
        query.set_limits(high=limit)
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
    mark: Any = None  # Set for a JoinedLookup.


@dataclass(frozen=True, eq=False)
class SameRow:
    """A subquery that asks whether the row itself passes some filters."""

    query: Any


class Marked(Lookup):
    """Wraps a filter (``lhs``) with a mark (``rhs``), such as the search that it stands for.

    It is a lookup because MySQL's compiler compares any other filter with TRUE, ruling out indexes.
    """

    prepare_rhs = False

    def as_sql(
        self, compiler: SQLCompiler, connection: BaseDatabaseWrapper
    ) -> tuple[str, tuple[Any, ...]]:
        sql, params = compiler.compile(self.lhs)
        return f"({sql})", params


class JoinedLookup(Lookup):
    """A lookup that only an index has, on a column that Django has reached by a to-many join.

    Its right side is the mark. Django shares the join with other lookups by its own rules.
    """

    prepare_rhs, lookup_name = False, "joined"


@dataclass(frozen=True)
class Joined:
    """Stands for a lookup's value, to have the Query build a JoinedLookup."""

    lookup: type[JoinedLookup]
    mark: Any
    for_any_row: Q  # The same test, where it shares no join.


class Note(NamedTuple):
    mark: Any
    tied: bool  # Its SQL refers to a row of one of the query's to-many joins.
    chosen: bool = False


Clause = Junction | Comparison | Note | SameRow | Scored | Unreadable
ALL_ROWS, NO_ROWS = Junction(Q.AND, False, ()), Junction(Q.OR, False, ())


def conjuncts(query: Query) -> list[Clause]:
    """Return the filters that must all hold."""
    return [clause_of(query, part) for part in parts_of(query.where)]


def leaves(clause: Clause) -> Iterator[Clause]:
    if type(clause) is Junction:
        for child in clause.children:
            yield from leaves(child)
    else:
        yield clause


def lookups_in(where: object) -> list[Any]:
    children = where.children if isinstance(where, WhereNode) else None
    return [where] if children is None else [x for child in children for x in lookups_in(child)]


def mark_chosen(query: Query, chosen: bool, but_for: Sequence[Any] = ()) -> None:
    """A facet may ignore the filters that the caller chose, and never those of a manager."""
    earlier = set(map(id, but_for))
    for lookup in lookups_in(query.where):
        if isinstance(lookup, Lookup) and id(lookup) not in earlier:
            vars(lookup)["redis_chosen"] = chosen


def marks_of_manager_filters(query: Query) -> list[Any]:
    """Return the mark of each lookup that the manager added, or None where it has no mark."""
    others = (each for each in lookups_in(query.where) if not _is_chosen(each))
    return [each.rhs if isinstance(each, Marked) else None for each in others]


def replace_unnegated(
    where: WhereNode, change: Callable[[Any], Any], negated: bool = False
) -> None:
    """Replace each lookup that is under no XOR and under an even number of NOTs."""
    negated ^= where.negated
    for at, child in enumerate(where.children if where.connector != Q.XOR else ()):
        if isinstance(child, WhereNode):
            replace_unnegated(child, change, negated)
        elif not negated:
            where.children[at] = change(child)


def parts_of(where: object) -> list[Any]:
    if not isinstance(where, WhereNode) or where.negated:
        return [where]
    if where.connector != Q.AND and len(where.children) > 1:
        return [where]
    return [part for child in where.children for part in parts_of(child)]


def clause_of(query: Query, node: object) -> Clause:
    if isinstance(node, WhereNode):
        children = _children(query, node)
        if len(children) == 1 and not node.negated:
            return children[0]
        return Junction(node.connector, node.negated, tuple(children)) if children else ALL_ROWS
    if isinstance(node, NothingNode):
        return NO_ROWS
    if isinstance(node, Marked):
        return Note(node.rhs, bool(to_many_joins(query, aliases_in([node.lhs]))), _is_chosen(node))
    if not isinstance(node, Lookup):
        return Unreadable(type(node).__name__)
    if isinstance(node.lhs, Exists) and node.lookup_name == "exact" and node.rhs is True:
        return _same_row(query, node.lhs.query) or Unreadable("Exists()")
    return _comparison(query, node)


def _is_chosen(lookup: Lookup) -> bool:
    return bool(vars(lookup).get("redis_chosen"))


def _children(query: Any, node: Any) -> list[Clause]:
    children = [clause_of(query, child) for child in node.children]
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
    if hasattr(lookup.lhs, "score") and is_djangos(type(lookup)):
        return Scored(lookup.lhs.score, lookup.lookup_name, lookup.rhs)
    if not isinstance(column, Col | ColPairs | Computed):
        return Unreadable(_describe(query, lookup.lhs))
    if column.alias not in query.alias_map:
        return Unreadable("OuterRef()", outer=True)
    joins = joins_to(query, column.alias)
    steps = tuple(query.alias_map[alias].join_field for alias in joins)
    if isinstance(column, ColPairs):
        is_key = not joins and column.output_field is query.model._meta.pk
        paths: Sequence[str] = ["pk"] * is_key
    elif isinstance(column, Computed):
        is_ours = column.target.schema is getattr(query, "index_schema", None)
        is_inherited = all(getattr(step.remote_field, "parent_link", False) for step in steps)
        paths = [column.target.name] * (is_ours and is_inherited)
    else:
        paths = _paths(query.model, steps, column.target)
    if not paths or any(query.alias_map[alias].filtered_relation for alias in joins):
        return Unreadable("a lookup through this kind of relation")
    paths = tuple("__".join([path, *transforms]) for path in paths)
    many = next((alias for alias in joins if _is_to_many(query, alias)), None)
    name, chosen = lookup.lookup_name, _is_chosen(lookup)
    if isinstance(lookup, JoinedLookup):
        mark = lookup.rhs
        path, _, name = mark.key.rpartition("__")
        return Comparison((path,), name, mark.value, True, True, False, joins, many, chosen, mark)
    if not is_djangos(type(lookup)) or not name:
        return Unreadable(f"the custom lookup '{paths[0]}__{name}'")
    value, as_indexed = _value(query, lookup.rhs), hasattr(lookup, "class_without_mixin")
    test = Comparison(paths, name, value, as_indexed, bool(transforms), False, joins, many, chosen)
    if isinstance(column, Computed) and column.target.in_python:
        test = replace(test, in_python=True)
    listed = name == "in" and isinstance(value, list | tuple)
    return NO_ROWS._replace(written=test) if listed and all(x is None for x in value) else test


def _value(query: Any, rhs: Any) -> Any:
    if isinstance(rhs, Query):
        alone = not (rhs.get_external_cols() or any(map(_may_be_outer, walk([rhs]))))
        return Inner(rhs) if alone else Unreadable("a subquery", outer=True)
    if isinstance(rhs, ExpressionList):
        rhs = rhs.get_source_expressions()
    is_list = isinstance(rhs, list | tuple)
    items = rhs if is_list else [rhs]
    for item in items:
        if _moment(item):
            items = [_moment(each) or each for each in items]
            return _value(query, items) if is_list else items[0]
        if type(item) is not Value and hasattr(item, "resolve_expression"):
            foreign = aliases_in([item]) - query.alias_map.keys()
            outer = bool(foreign) or any(map(_is_outer, walk([item])))
            return Unreadable(_describe(query, item), outer or hasattr(item, "query"))
    return rhs


def _moment(expression: object) -> Moment | None:
    if type(expression) is Now:
        return Moment(timedelta())
    if not isinstance(expression, CombinedExpression) or expression.connector not in ("+", "-"):
        return None
    start, change = _moment(expression.lhs), getattr(expression.rhs, "value", None)
    if not (start and type(expression.rhs) is Value and isinstance(change, timedelta)):
        return None
    return Moment(start.offset + (change if expression.connector == "+" else -change))


def _may_be_outer(part: object) -> bool:
    if isinstance(part, Query):
        raw = part.extra or part.extra_tables or part.extra_order_by
        return bool(raw or part.combinator or not has_usual_tables(part))
    return _is_outer(part) or is_raw(part) or isinstance(part, RawSQL)


def _is_outer(expression: object) -> bool:
    return isinstance(expression, F)  # Django has resolved every F() but an OuterRef.


def _describe(query: Query, expression: object) -> str:
    for name, annotation in query.annotations.items():
        if annotation is expression or annotation == _untransformed(expression)[0]:
            return repr(name)
    return "F()" if isinstance(expression, Col | Computed) else f"{type(expression).__name__}()"


def _same_row(outer: Any, inner: Any) -> SameRow | None:
    """REST framework's SearchFilter writes this, so that a to-many search repeats no row."""
    if inner.model is not outer.model or inner.low_mark or inner.high_mark != 1:
        return None
    key, rest = outer.model._meta.pk, parts_of(inner.where)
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


def walk(expressions: Iterable[Any]) -> Iterator[Any]:
    for expression in expressions:
        yield expression
        if isinstance(expression, Query):
            yield from walk([expression.where, *expression.annotations.values()])
        elif hasattr(expression, "get_source_expressions"):
            yield from walk(expression.get_source_expressions())
        # A lookup's sources leave out a reference that is not resolved yet, and lists of values.
        rhs = expression.rhs if isinstance(expression, Lookup) else None
        if isinstance(rhs, F | list | tuple):
            items = rhs if isinstance(rhs, list | tuple) else [rhs]
            yield from walk(item for item in items if hasattr(item, "resolve_expression"))


def aliases_in(expressions: Iterable[Any]) -> set[str]:
    return {each.alias for each in walk(expressions) if isinstance(each, Col | ColPairs)}


def joins_to(query: Query, alias: str) -> tuple[str, ...]:
    parent = query.alias_map[alias].parent_alias
    return () if parent is None else (*joins_to(query, parent), alias)


def _is_to_many(query: Query, alias: str) -> bool:
    return bool(getattr(getattr(query.alias_map[alias], "join_field", None), "multiple", False))


def to_many_joins(query: Query, aliases: Iterable[str]) -> set[str]:
    """Return the first to-many join on the way to each of these aliases."""
    ways = (joins_to(query, alias) for alias in aliases if alias in query.alias_map)
    firsts = (next((step for step in way if _is_to_many(query, step)), None) for way in ways)
    return {alias for alias in firsts if alias}


def aliases_in_use(query: Query) -> list[str]:
    return [alias for alias, count in query.alias_refcount.items() if count > 0]


def narrowing_joins(query: Any) -> list[str]:
    """Return the aliases of the inner joins that drop rows which have no related row."""
    joins = ((alias, query.alias_map[alias]) for alias in aliases_in_use(query))
    return [alias for alias, join in joins if join.join_type == INNER and join.nullable]


@lru_cache(maxsize=4096)
def _paths(model: type[Model], steps: tuple[Any, ...], target: Field) -> tuple[str, ...]:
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
            joins = joins_to(query, column.alias)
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
    return "django" if is_djangos(found) and not both_sides else "custom"


def has_usual_tables(query: Any) -> bool:
    """Tell whether it reads its model's table, and joins others only by their relations."""
    return all(
        isinstance(table, Join)
        or (isinstance(table, BaseTable) and table.table_name == query.model._meta.db_table)
        for table in query.alias_map.values()
    )


def is_raw(part: object) -> bool:
    return hasattr(part, "sqls")  # What extra(where=...) adds.
