"""Expressions for what SQL lacks. An index supplies their values as they are compiled."""

from copy import copy
from functools import partial
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import BooleanField, FloatField, Q, QuerySet
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler

from ...compat import queries, where_tree
from ...compat.expressions import Computed, ComputedField
from ...compat.where_tree import (
    Clause,
    Comparison,
    JoinedLookup,
    Junction,
    Note,
    Unreadable,
    leaves,
)
from ...db.rows import database_value, indexed_rows
from ...engine.filters import NOTHING, Filter
from ...engine.scores import Score
from ...engine.structures import Cell
from ...exceptions import NotIndexed
from ...schema.as_indexed import SQL
from ...schema.binding import Schema
from ...storage.encoding import NULL
from ...sync.replicas import primary_of
from ..clauses import needs_key_list
from ..marks import OwnLookup, needs_keys
from ..spec import Spec
from ..translate import indexed_filters
from .guard import running
from .in_python import KeyList, LookupRules
from .keysets import Keyed, has_key


class _FromIndex(Keyed):
    def listed(
        self, compiler: SQLCompiler, test: Filter | None, by: Score | Cell | None = None
    ) -> KeyList:
        own = queries.is_own_column(compiler.query, self.get_source_expressions()[0])
        return _listed(self.schema, compiler, own, test, by)


def _listed(
    schema: Schema,
    compiler: SQLCompiler,
    own: bool,
    test: Filter | None,
    by: Score | Cell | None = None,
) -> KeyList:
    """Find the rows that pass the test. If ``own``, the query's filters narrow them too."""
    query = getattr(compiler.query, "taken_from", None) or compiler.query
    rules: LookupRules = getattr(query, "lookup_rules", None) or LookupRules()
    clauses = where_tree.conjuncts(query)
    if statement := running.get():
        rules = statement.rules_for_list(rules, schema, own and all(map(_only_admits, clauses)))
    # using(), or an outer query, may have taken the SQL to another database.
    alias = primary_of(schema, compiler.connection.alias)
    known = vars(compiler).setdefault("redis_key_lists", {})
    if own and schema not in known:
        known[schema] = indexed_filters(schema, query, alias)
    filters, whole = known[schema] if own else ([], False)
    extra = () if test is None or test in filters else (test,)
    lists: dict[object, KeyList] = known.setdefault((schema, own, extra, rules.checked), {})
    # A filter uses the shortest list, since a row that keep_best() has dropped has no score.
    shortest = min(lists.values(), key=lambda each: len(each.found), default=None)
    if found := lists.get(by) if by else shortest:
        return found
    notes = [each.mark for each in clauses if own and type(each) is Note]
    scores = {each for each in (by, *notes) if isinstance(each, Score)}
    required = [*extra, *(mark.filter for mark in notes if needs_keys(mark))]
    spec = Spec(schema, (*filters, *extra), scores=tuple(scores))
    rows = partial(queries.narrowed, query, _narrows) if own else partial(indexed_rows, schema)
    # A row that is left out of the list must fail the score's filter too.
    may_cut = whole and not extra and needs_keys(by)
    stop, descending = _best_wanted(query, by) if may_cut else (None, False)
    # A checked list is compared with a later one, so it needs every row.
    first = None if descending or rules.checked else stop
    passing = partial(_passing, query) if own and not whole else None
    lists[by] = KeyList(spec, alias, rows, rules, required, by, first, passing)
    if statement and rules.checked:
        statement.lists.append(lists[by])
    if stop:
        lists[by].keep_best(stop, descending)
    return lists[by]


def _only_admits(clause: Clause) -> bool:
    """Tell whether a row that is missing from the clause's lists cannot pass for that reason."""
    if type(clause) is not Junction or not needs_key_list(clause):
        return True
    turns = clause.negated or clause.connector == Q.XOR
    return not turns and all(map(_only_admits, clause.children))


def _narrows(clause: Clause) -> bool:
    """Tell whether SQL can test the clause with no help from an index or an outer query."""
    return not needs_key_list(clause) and all(
        type(leaf) is Note and not isinstance(leaf.mark, where_tree.Excluded)
        if type(leaf) is not Comparison
        else not isinstance(leaf.value, Unreadable)
        for leaf in leaves(clause)
    )


def _passing(query: Query) -> QuerySet[Any]:
    """Return the rows that pass each filter which needs no index, no groups and no outer query."""

    def stands_alone(part: Any) -> bool:
        lookups = (each for each in where_tree.lookups_in(part) if hasattr(each, "flatten"))
        inner = (each for lookup in lookups for each in lookup.flatten())
        clause = where_tree.clause_of(query, part)
        values = (getattr(leaf, "value", leaf) for leaf in leaves(clause))
        return not (
            needs_key_list(clause)
            or part.contains_aggregate
            or part.contains_over_clause
            or any(type(value) is Unreadable and value.outer for value in values)
            or any(isinstance(each, _FromIndex) for each in inner)
        )

    parts = where_tree.parts_of(queries.where(query))
    return queries.keys_passing(query, list(filter(stands_alone, parts)))


def _best_wanted(query: Query, score: Score | Cell | None) -> tuple[int | None, bool]:
    """Return how many rows are wanted if they are the first by a score, and if it descends."""
    outline = queries.outline(query)
    first = outline.order_by[0] if outline.order_by and not outline.reverse else None
    by = getattr(first, "expression", None)
    by = outline.annotations.get(getattr(by, "name", ""), by)
    is_first = isinstance(score, Score) and getattr(by, "score", None) is score
    return outline.stop if is_first else None, getattr(first, "descending", False)


class Matching(_FromIndex):
    """The rows that pass the filter of a score, or a lookup that only an index has."""

    output_field = BooleanField()

    def __init__(self, mark: OwnLookup | Score) -> None:
        super().__init__(mark.schema)
        self.mark = mark

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        if self.mark.filter is NOTHING:
            raise EmptyResultSet
        return self.among(compiler, connection, [*self.listed(compiler, self.mark.filter).found])


class MatchingRelated(JoinedLookup):
    """The related rows that pass a lookup which only an index has.

    The index finds the rows that have such a related row, and Python then tests each of theirs.
    """

    def as_sql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> SQL:
        mark, column = self.rhs, self.lhs
        if mark.test is NOTHING:
            raise EmptyResultSet
        own = getattr(compiler.query, "index_schema", None) is mark.schema
        matches = _listed(mark.schema, compiler, own, mark.filter)
        fields = column.target.model._meta.pk_fields
        names = ", ".join(compiler.compile(each.get_col(column.alias))[0] for each in fields)
        keys = matches.related_keys(mark.joined_column.path, mark.test)
        return has_key(connection, names, fields, keys)


class ScoreValue(_FromIndex):
    """A rank or a distance. A query may bring the ``numbers`` that Redis has just given."""

    def __init__(self, score: Score) -> None:
        in_sql = score.sql()
        more = [] if in_sql is None else [in_sql]
        super().__init__(score.schema, *more, output_field=score.field() or FloatField())
        self.score = score

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        score = self.score
        numbers = getattr(compiler.query, "numbers", {}).get(score.name)
        if numbers is None:
            if score.sql() is not None:
                return compiler.compile(self.get_source_expressions()[-1])
            empty = score.filter is NOTHING
            found = {} if empty else self.listed(compiler, score.filter, score).found
            numbers = {row_id: score.to_sql(number) for row_id, number in found.items()}
        return self.by_key(compiler, connection, numbers)


class ListedValue(Computed):
    """The value of ``compute=``, from a list of the rows that have each."""

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        schema, name = self.target.schema, self.target.name
        cell = schema.cells.get(name)
        if not (cell and cell.column) or cell.group:
            raise NotIndexed(
                f"The index of {name!r} does not keep its value, so no query can select, count or "
                "sort by it. Call its function on the instances, or add a LexIndex of it."
            )
        keyed = _FromIndex(schema)
        keyed.set_source_expressions(self.get_source_expressions())
        found, column = keyed.listed(compiler, None, cell).found, cell.column
        params = {
            key: None
            if key == NULL
            else database_value(column.field, column.codec.decode(key), connection)
            for key in set(found.values())
        }
        values = {row_id: ("%s", (params[key],)) for row_id, key in found.items()}
        sql, more = keyed.cases(compiler, connection, sorted(values), values)
        # Without a cast, the database would take the parameters for text.
        kind, vendor = column.codec.kind, connection.vendor
        if vendor == "postgresql" or (vendor == "mysql" and kind in ("date", "datetime", "time")):
            unlimited = {"text": "text", "decimal": "numeric"}.get(kind)
            return f"CAST({sql} AS {unlimited or column.field.cast_db_type(connection)})", more
        return f"({sql})", more


def listed_field(field: ComputedField) -> ComputedField:
    """Return a stand-in for the field, whose column SQL can have."""
    stand_in = copy(field)
    vars(stand_in)["get_col"] = lambda alias, output_field=None: ListedValue(field, alias)
    return stand_in


class CellOrder(_FromIndex):
    """A number that sorts rows in the order of a cell, where no column has that order."""

    output_field = FloatField()

    def __init__(self, schema: Schema, position: int) -> None:
        super().__init__(schema)
        self.position = position

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        values = self.listed(compiler, None, [*self.schema.cells.values()][self.position]).found
        ranks = {value: rank for rank, value in enumerate(sorted(set(values.values())))}
        return self.by_key(compiler, connection, {i: ranks[value] for i, value in values.items()})
