"""Django's SQL compilers: compile a query without running it, and wrap each one that runs."""

from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Expression, Model, Q, QuerySet
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler, SQLDeleteCompiler, SQLUpdateCompiler
from django.db.models.sql.constants import LOUTER

from .queries import keys_only
from .where_tree import parts_of


def wrap_execution(wrapper: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """Call ``wrapper(compiler, execute)`` in place of each ORM read, update and delete.

    An execute wrapper would come too late, once the keys are in the SQL or have emptied it.
    """
    usual: Any = SQLCompiler.execute_sql

    @wraps(usual)
    def execute_sql(compiler: SQLCompiler, *args: object, **kwargs: object) -> Any:
        if isinstance(compiler, SQLUpdateCompiler):
            _drop_idle_order(compiler.query)
        return wrapper(compiler, partial(usual, compiler, *args, **kwargs))

    SQLCompiler.execute_sql = execute_sql  # type: ignore[method-assign,assignment]


def _drop_idle_order(query: Any) -> None:
    """If only a parent's fields are set, MySQL would be sent the child's ORDER BY by itself."""
    if not query.values and hasattr(query, "index_schema"):
        query.clear_ordering(force=True)


def writes(compiler: SQLCompiler) -> bool:
    return isinstance(compiler, SQLUpdateCompiler | SQLDeleteCompiler)


def discard(result: object) -> None:
    """Close the cursor behind the result of an iterator()."""
    if isinstance(result, Generator):
        next(result, None)
        result.close()


def narrowed(query: Query, alias: str, keep: Callable[[QuerySet[Any]], Q]) -> Any:
    """Return a copy with one more filter. ``keep`` makes it from the keys that match now."""
    query = query.clone()
    if hasattr(query, "inner_query"):  # The subquery of count() or aggregate().
        query.inner_query = narrowed(query.inner_query, alias, keep)
    elif query.combinator:
        query.combined_queries = tuple(narrowed(q, alias, keep) for q in query.combined_queries)
    else:
        # An aggregate or a window needs all its input rows, so leave out filters on those.
        parts = parts_of(query.where)
        plain = [p for p in parts if not (p.contains_aggregate or p.contains_over_clause)]
        keys = keys_only(query, plain)
        keys.subquery, keys.explain_info = False, None
        Query.add_q(query, keep(QuerySet(query.model, keys, alias)))
    return query


def with_outer_joins(rows: Any) -> Any:
    """Keep the rows whose foreign key leads nowhere, as one with no constraint may."""
    for alias, join in rows.query.alias_map.items():
        relation = getattr(join, "join_field", None)
        loose = getattr(relation, "db_constraint", True) is False
        if loose or (relation and rows.query.alias_map[join.parent_alias].join_type == LOUTER):
            rows.query.alias_map[alias] = join.promote()
    return rows


def select_sql(
    rows: QuerySet[Any, Any], connection: BaseDatabaseWrapper
) -> tuple[str, Any, list[Any]]:
    """Return a QuerySet's SQL, its parameters, and the expression of each selected column."""
    compiler = rows.query.get_compiler(None, connection, False)
    sql, params = compiler.as_sql()
    return sql, params, [expression for expression, _, _ in compiler.select]


def expression_sql(
    model: type[Model], expression: Expression, connection: BaseDatabaseWrapper
) -> tuple[str, Any]:
    sql, params = QuerySet(model).query.get_compiler(connection=connection).compile(expression)
    return sql, params


def from_and_where(compiler: Any) -> tuple[str, tuple[object, ...]]:
    """Return ``FROM ... WHERE ...`` for at least the rows of the query that is being compiled."""
    tables, joined = compiler.get_from_clause()
    where = compiler.query.where.split_having_qualify()[0]
    test, tested = "TRUE", ()
    if where and not compiler.query.subquery:  # A subquery's filters may need the outer query.
        with suppress(EmptyResultSet, FullResultSet):
            test, tested = compiler.compile(where)
    return f"FROM {' '.join(tables)} WHERE {test}", (*joined, *tested)
