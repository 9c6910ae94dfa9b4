"""System checks, none of which needs Redis. docs/checks.md lists the ids."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import FieldError, ImproperlyConfigured
from django.db import DatabaseError, connections, router
from django.db.models import Model

from .compat.queries import outline
from .db import column_types, tables
from .exceptions import NotIndexed
from .indexes.set import SetIndex
from .query.spec import parse_ordering
from .query.translate import translate
from .schema.binding import Index, Schema
from .schema.paths import Column, InvalidDeclaration, canonical_path, resolve_column
from .schema.registry import declarations
from .schema.sorted import SortedIndex
from .storage.topology import Cluster, topology

Message = checks.CheckMessage
_SQL_ANSWERS_HINT = (
    "SQL answers every query that filters, sorts, counts or aggregates by it. Remove its index, "
    "or give the column the type and the collation of one of Django's own fields."
)


def _message(check_id: str, text: str, hint: str | None, obj: type[Model] | None = None) -> Message:
    level = checks.ERROR if check_id.startswith("E") else checks.WARNING
    return Message(level, text, hint, obj, f"django_redis_indexer.{check_id}")


def check_settings(**kwargs: object) -> list[Message]:
    try:
        topology()
    except ImproperlyConfigured as error:
        return [_message("E100", str(error), "See the settings page of the manual.")]
    return []


def check_declarations(
    app_configs: Sequence[AppConfig] | None = None, **kwargs: object
) -> list[Message]:
    found: list[Message] = []
    for model, declaration in declarations():
        if app_configs is None or model._meta.app_config in app_configs:
            try:
                schema = declaration.schema(model)
                if declaration.is_generated:
                    continue
                found += _check_queries(getattr(model, declaration.name), model)
                found += _check_placement(schema, model)
                found += _check_declared_types(schema, declaration.indexes, model)
            except InvalidDeclaration as first:
                problems = first, *first.others
                found += [
                    _message(each.check_id, each.message, each.hint, model) for each in problems
                ]
    return found


def _check_queries(manager: Any, model: type[Model]) -> Iterator[Message]:
    try:
        parse_ordering(manager._redis_schema, model._meta.ordering or (), {})
    except FieldError as error:
        text = "Meta.ordering has no index, so Redis answers no query that has no order_by()."
        yield _message("W001", text, str(error), model)
    if check_settings():
        return
    try:
        with ExitStack() as stack:
            for connection in connections.all():
                stack.enter_context(connection.execute_wrapper(_refuse_sql))
            rows = manager.get_queryset()
            translate(
                manager._redis_schema,
                rows.query,
                rows.db,
                ordered=bool(outline(rows.query).order_by),
            )
    except NotIndexed as error:
        text = (
            f"The manager that {manager.name} starts from needs an index, so Redis answers nothing."
        )
        yield _message("W003", text, str(error), model)
    # The manager may need a request or a database. Its first query warns instead.
    except Exception:
        return


def _refuse_sql(*args: object) -> NoReturn:
    raise DatabaseError("System checks do not use the database.")


def _compared_columns(schema: Schema, indexes: Sequence[Index]) -> list[Column]:
    """Return the columns that are indexed for their values, and not only for their words."""
    paths = [index.field for index in indexes if isinstance(index, SetIndex | SortedIndex)]
    paths += [column.path for column in schema.key.columns]
    paths += [path for path in schema.columns if path in schema.cells]
    canonical = dict.fromkeys(canonical_path(schema.model, path) for path in paths)
    return [resolve_column(schema, path) for path in canonical]


def _check_declared_types(
    schema: Schema, indexes: Sequence[Index], model: type[Model]
) -> Iterator[Message]:
    for column in _compared_columns(schema, indexes):
        if column.has_loose_equality:
            text = f"The database compares {column.path!r} by {column.ordered_by}, unlike an index."
            yield _message("W004", text, _SQL_ANSWERS_HINT, model)


@checks.register(checks.Tags.database)
def check_real_types(
    app_configs: Sequence[AppConfig] | None = None,
    databases: Sequence[str] | None = None,
    **kwargs: object,
) -> list[Message]:
    found: list[Message] = []
    for model, declaration in declarations() if databases else ():
        wanted = app_configs is None or model._meta.app_config in app_configs
        wanted = wanted and not declaration.is_generated
        if wanted and (alias := router.db_for_write(model)) in (databases or ()):
            with suppress(InvalidDeclaration):  # check_declarations() reports it.
                columns = _compared_columns(declaration.schema(model), declaration.indexes)
                found += _check_catalog(columns, alias, model)
    return found


def _check_catalog(columns: Sequence[Column], alias: str, model: type[Model]) -> Iterator[Message]:
    fields = (field for column in columns for field in column.behind)
    for field, difference in column_types.undeclared(connections[alias], fields).items():
        text = (
            f"The column of {field} has {difference.cause}, which the field does not declare, "
            "and which compares unlike an index."
        )
        yield _message("W005", text, _SQL_ANSWERS_HINT, model)


def _check_placement(schema: Schema, model: type[Model]) -> Iterator[Message]:
    connection = connections[router.db_for_write(model)]
    if connection.vendor not in (*tables.VENDORS, "unknown"):
        text = f"The {connection.display_name} database is not supported."
        yield _message("E008", text, "Use PostgreSQL, MySQL, MariaDB or SQLite.", model)
    if check_settings():
        return
    servers = topology()
    # A cluster has at least three masters, and counting them would need a connection.
    count = 3 if isinstance(servers, Cluster) else len(servers.servers)
    if count > 1 and schema.partitions < 2 * count:
        text = f"partitions={schema.partitions} cannot spread well over {count} servers."
        yield _message("W002", text, f"Set partitions to {2 * count} or more.", model)
