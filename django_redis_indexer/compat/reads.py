"""The columns that a Query reads, as paths from its model."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.conf import settings
from django.db.models import DateTimeField, ForeignKey, Model, Q, QuerySet, Window
from django.db.models.expressions import Col, ColPairs, RawSQL
from django.db.models.functions.datetime import TimezoneMixin, TruncBase
from django.db.models.sql import Query
from django.db.models.sql.datastructures import BaseTable, Join
from django.db.models.sql.where import ExtraWhere, WhereNode

from .descriptions import described
from .expressions import chooses_rows, without_exclusions
from .relations import RELATIONS_HINT, can_follow
from .tracing import Part, Traced, Untraceable, compiled, parts_in, writes_own_sql

Ways = dict[str, list[str]]  # The relations that lead to each table of a query, by its alias.
SplitPath = Callable[[type[Model], str], tuple[list[Any], list[str]]]
_VOLATILE = re.compile(
    r"\b(rand|random|gen_random_uuid|uuid(v\d|_\w+)|(?<!::)uuid(?=\(|$)|(next|curr|last)val"
    r"|select|table|over|now|sysdate|timeofday|cur(date|time|rent_\w+)|utc_\w+|localtime\w*"
    r"|(clock|statement|transaction)_timestamp)\b",
    re.IGNORECASE | re.MULTILINE,
)
_PLACEHOLDER = re.compile(r"%\(\w+\)s")
_NAME = re.compile(r"""(?<![\w$])[\w$]++(?!["`]?\.["`\w])""")  # But not the table of a column.
FIXED_HINT = "Use only fields, relations and constants, and filter on the rest at query time."


class Refused(Exception):
    """An index cannot follow the expression. The arguments are the reason and a hint."""


class Reads:
    """What a query reads, going by the parts that Django's compiler asks for."""

    def __init__(
        self, model: type[Model], split_path: SplitPath, is_condition: bool = False
    ) -> None:
        self.model, self.split_path, self.is_condition = model, split_path, is_condition
        self.paths: list[str] = []
        self.details: list[object] = []  # What decides the SQL, and the declaration does not show.

    def add(self, query: Query) -> None:
        """Raise Refused if the query's values could change with no write to one of the paths."""
        try:
            for traced in compiled(query, query).subqueries:
                self._add_query(traced, {}, root=query.base_table)
        except Untraceable as error:
            raise Refused("cannot be turned into SQL", str(error)) from None
        self.paths = list(dict.fromkeys(self.paths))

    def _add_query(self, traced: Traced, outer: Ways, root: str | None = None) -> None:
        query: Any = traced.query
        if query.combinator or query.extra or query.extra_tables or query._filtered_relations:
            raise Refused("has union(), extra() or a FilteredRelation", FIXED_HINT)
        if getattr(query, "index_schema", None):
            raise Refused("has a query of a RedisManager", "Use the model's own manager.")
        if chooses_rows(query) and not getattr(query, "has_total_order", False):
            hint = "Give the subquery a name with annotate(), and use that."
            raise Refused("hides a subquery that may take any of the rows that tie", hint)
        tables: list[Any] = [part for part in traced.parts if isinstance(part, Join | BaseTable)]
        own = {table.table_alias for table in tables}
        known = {root: []} if root else {a: way for a, way in outer.items() if a not in own}
        ways = _ways(self.model, query.where, tables, known)
        self.paths += (_path([*ways[table.table_alias], "pk"]) for table in tables)
        if not root:
            self.details.append(described(traced.parts))
        for part in traced.parts:
            self._add_part(_restriction(part) if part in tables else part, query, ways)

    def _add_part(self, part: Part, query: Query, ways: Ways) -> None:
        if part is None:
            return
        if isinstance(part, Query):
            if not (subqueries := compiled(part, query).subqueries):
                raise Refused("has a subquery with a compiler of its own", FIXED_HINT)
            for traced in subqueries:
                self._add_query(traced, ways)
            return
        self._require_fixed(part)
        if isinstance(part, Col):
            if part.alias not in ways:
                hint = "Return all that it uses from get_source_expressions()."
                raise Refused(f"has a part that hides its use of {part.target}", hint)
            self.paths.append(_path([*ways[part.alias], part.target.name]))
        self._add_text(part, _raw_text(part), ways)
        below = parts_in(part)
        if writes_own_sql(part):
            output = compiled(part, query)
            self.details.append(described(output.sql))
            self._add_text(part, "\n".join(sql for sql, _ in output.sql), ways)
            below += (each for each in output.parts if not any(each is b for b in below))
            for traced in output.subqueries:
                self._add_query(traced, ways)
        first = len(self.paths)
        for each in below:
            self._add_part(each, query, ways)
        if isinstance(part, TimezoneMixin):  # The transform records that it needs the time zone.
            self.paths += [f"{path}__date" for path in self.paths[first:]]

    def _add_text(self, part: Part, sql: str, ways: Ways) -> None:
        """Take any word of raw SQL that could name a column, or a whole row, for a read of it."""
        if _VOLATILE.search(sql):
            raise _changes_by_itself(part)
        names = set(_NAME.findall(sql.lower()))
        for alias, way in ways.items() if names else ():
            steps = self.split_path(self.model, _path([*way, "pk"]))[0][:-1]
            meta: Any = (steps[-1].related_model if steps else self.model)._meta
            whole_row = {alias.lower(), meta.db_table.lower()} & names
            for field in meta.concrete_fields:
                if whole_row or names.issuperset(_NAME.findall(field.column.lower())):
                    self.paths.append("__".join([*(step.name for step in steps), field.name]))

    def _require_fixed(self, part: Part) -> None:
        if isinstance(part, RawSQL | ExtraWhere | Window):
            raise _changes_by_itself(part)
        truncates = isinstance(part, TruncBase) and type(part.output_field) is DateTimeField
        if truncates and settings.USE_TZ and not self.is_condition:
            hint = "Truncate to a date, with output_field=DateField()."
            raise Refused("truncates a datetime, which SQL then gives with no time zone", hint)


def condition_query(model: type[Model], condition: Q) -> Query:
    rows = QuerySet[Any](model).filter(without_exclusions(model, condition))
    query = rows.values("pk").order_by().query
    # Rename the aliases as a subquery would, to expose any part that keeps the old ones.
    query.change_aliases({alias: f"condition{n}" for n, alias in enumerate(query.alias_map)})
    return query


def _changes_by_itself(part: Part) -> Refused:
    what = f"has {type(part).__name__}(), whose value can change with no write to its row"
    return Refused(what, FIXED_HINT)


def _raw_text(part: Part) -> str:
    """Return the text that a function puts into SQL as it is."""
    given = dict.fromkeys(("function", "template", "arg_joiner"))
    given |= getattr(part, "extra", None) or {}
    texts = (text or getattr(part, name, None) for name, text in given.items())
    return _PLACEHOLDER.sub(" ", "\n".join(map(str, filter(None, texts))))


def _restriction(table: Any) -> Part:
    """Return what a foreign key of the project's own adds to its join."""
    field: Any = getattr(table, "join_field", None)
    is_key = isinstance(getattr(field, "field", field), ForeignKey)
    return field.get_extra_restriction(table.table_alias, table.parent_alias) if is_key else None


def require_one_value(query: Any, value: Any) -> None:
    for part in _walk(value.get_group_by_cols()):
        for column in part.get_external_cols() if isinstance(part, Query) else [part]:
            table = query.alias_map.get(column.alias) if isinstance(column, Col) else None
            while table and table.parent_alias:
                if getattr(table.join_field, "multiple", False):
                    hint = "Aggregate them, as with Min() or ArrayAgg(), or index the path itself."
                    raise Refused("has several values for a row", hint)
                table = query.alias_map[table.parent_alias]


def _walk(parts: Iterable[Part]) -> Iterator[Part]:
    """Yield the parts and all their descendants, but do not enter a subquery."""
    for part in parts:
        yield part
        if not isinstance(part, Query):
            yield from _walk(parts_in(part))


def _path(way: list[str]) -> str:
    """Join the names. "+key" after a many-to-many field stands for its automatic link table."""
    names: list[str] = []
    for name in way:
        if not (names and names[-1].startswith("+")):
            names.append(name)
        elif name not in (names.pop()[1:], "pk", "id"):  # Its other key, which leads back.
            names.pop()
    return "__".join(names) or "pk"


def _ways(model: type[Model], where: WhereNode, tables: list[Any], known: Ways) -> Ways:
    """Find each table's path, by following joins and equalities from the known tables."""
    links = list(_equalities(where, known))
    for join in tables:
        if join.parent_alias:
            (near, far), alias = join.join_field.get_joining_fields()[0], join.table_alias
            links += [(join.parent_alias, near, alias, far), (alias, far, join.parent_alias, near)]
    ways = dict(known)
    for _ in links:
        for start, near, end, far in links:
            if start in ways and end not in ways:
                # A proxy may have generic relations of its own.
                is_own = not ways[start] and near.model is model._meta.concrete_model
                if (way := _way(model if is_own else near.model, near, far)) is not None:
                    ways[end] = ways[start] + way
    if not all(table.table_alias in ways for table in tables):
        hint = f"{RELATIONS_HINT} Tie a subquery to the row, as with product=OuterRef('pk')."
        raise Refused("reads rows that no relation leads to", hint)
    return ways


def _equalities(where: Any, outer: Ways) -> Iterator[tuple[str, Any, str, Any]]:
    if isinstance(where, WhereNode):
        every = not where.negated and (where.connector == Q.AND or len(where.children) == 1)
        for child in where.children if every else ():
            yield from _equalities(child, outer)
    elif getattr(where, "lookup_name", None) == "exact":
        for near, far in (where.lhs, where.rhs), (where.rhs, where.lhs):
            if isinstance(near, Col) and isinstance(far, Col) and near.alias in outer:
                yield near.alias, near.target, far.alias, far.target
            elif isinstance(near, ColPairs) and isinstance(far, ColPairs) and near.alias in outer:
                key = near.targets[0].model._meta.pk
                if tuple(near.targets) == tuple(far.targets) == getattr(key, "fields", None):
                    yield near.alias, key, far.alias, key


def _way(model: type[Model], near: Any, far: Any) -> list[str] | None:
    """Return the relations that lead from a row to those whose ``far`` equals its ``near``."""
    if near == far and near.unique:
        return []
    meta = model._meta
    for field in meta.get_fields(include_hidden=True):
        steps: Any = getattr(field, "path_infos", ())
        joins = steps and steps[0].join_field.get_joining_fields() == ((near, far),)
        if joins and can_follow(field) and meta.get_field(field.name) is field:
            if len(steps) == 1:
                return [field.name]
            if field.many_to_many and far.model._meta.auto_created:
                return [field.name, f"+{steps[1].join_field.name}"]
    target = near.target_field if near.is_relation else None
    onward = target and _way(target.model, target, far)
    return None if onward is None else [near.name, *onward]
