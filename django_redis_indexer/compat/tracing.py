"""What Django's compiler puts in a query's SQL, found with no database.

Compiling a whole query may need one, to learn its version or a content type. So one step is
compiled at a time, and the parts that it asks for are noted instead.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db import NotSupportedError, connections
from django.db.models.sql import Query
from django.db.models.sql.compiler import SQLCompiler
from django.utils.functional import cached_property

from ..storage.encoding import overrides

Part = Any  # An expression, a lookup, a WhereNode or a joined table. They have no common base.


class Untraceable(Exception):
    """Its argument says why a part could not be compiled."""


class Traced(NamedTuple):
    """A query as it was compiled, and each table, column, filter, group and order that it has."""

    query: Query
    parts: list[Part]


class Output(NamedTuple):
    """What compiling one part gave."""

    sql: list[tuple[str, Any]]  # Its own text and parameters, for each kind of database.
    parts: list[Part]
    subqueries: list[Traced]


class _Tracer(SQLCompiler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.parts: list[Part] = []

    def compile(self, node: Part) -> tuple[str, tuple[()]]:
        self.parts.append(node)
        return f"{len(self.parts)} ASC", ()  # The compiler expects an order to have a direction.

    def collapse_group_by(self, expressions: Any, having: Any) -> Any:
        return expressions

    def as_sql(self, *args: Any, **kwargs: Any) -> tuple[str, tuple[()]]:
        super().as_sql(*args, **kwargs)
        self.connection.subqueries.append(Traced(self.query, self.parts))  # type: ignore[attr-defined]
        return "0", ()


def _refuse_to_connect() -> NoReturn:
    raise NotSupportedError("It needs the database in order to write its SQL.")


def compiled(part: Part, within: Query) -> Output:
    """Compile one part of a query, for each of the project's kinds of database that has it."""
    found, errors = Output([], [], []), []
    for _, connection in sorted({each.vendor: each for each in connections.all()}.items()):
        offline: Any = type(connection)(dict(connection.settings_dict), connection.alias)
        offline.ensure_connection, offline.subqueries = _refuse_to_connect, found.subqueries
        offline.ops.compiler = lambda name: _Tracer
        tracer = _Tracer(within.clone(), offline, None)
        try:
            with suppress(EmptyResultSet, FullResultSet):
                # Compiling a query changes it.
                own = part.clone() if isinstance(part, Query) else part
                found.sql.append(SQLCompiler.compile(tracer, own))
        except Exception as error:  # The part may be the project's own code.
            errors.append(error)
        found.parts.extend(tracer.parts)
    if errors and not found.sql:
        raise Untraceable(repr(errors[0]))
    return found


def writes_own_sql(part: Part) -> bool:
    """Tell whether any code other than Django's writes some of a part's SQL."""
    names = [name for name in dir(type(part)) if name.startswith(("as_", "process_", "get_rhs"))]
    return overrides(part, *(name for name in names if callable(getattr(part, name))))


def parts_in(part: Part) -> list[Part]:
    """Return a part's children, with any that get_source_expressions() leaves out."""
    kind = type(part)
    found = [*part.get_source_expressions()] if hasattr(part, "get_source_expressions") else []
    if kind.__module__.startswith("django."):
        found += (
            value
            for name, value in vars(part).items()
            if name[0] != "_" and not isinstance(getattr(kind, name, None), cached_property)
        )
    return list({id(each): each for each in _flattened(found)}.values())


def _flattened(values: Iterable[object]) -> Iterator[Part]:
    for value in values:
        if isinstance(value, list | tuple | set | frozenset):
            yield from _flattened(value)
        elif hasattr(value, "as_sql") and not isinstance(value, type):
            yield value
