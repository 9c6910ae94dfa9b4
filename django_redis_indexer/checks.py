"""System checks, none of which needs Redis. docs/checks.md lists the ids."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from django.core import checks
from django.core.exceptions import FieldError, ImproperlyConfigured
from django.db import DatabaseError, connections, router

from .db import tables
from .exceptions import NotIndexed
from .query.spec import parse_ordering
from .query.translate import translate
from .schema.binding import Schema
from .schema.paths import InvalidDeclaration
from .schema.registry import declarations
from .schema.sources import sources_of
from .storage.topology import Cluster, topology

Message = checks.CheckMessage


def _message(check_id: str, text: str, hint: str | None, obj: Any = None) -> Message:
    level = checks.ERROR if check_id.startswith("E") else checks.WARNING
    return Message(level, text, hint, obj, f"django_redis_indexer.{check_id}")


def check_settings(**kwargs: Any) -> list[Message]:
    try:
        topology()
    except ImproperlyConfigured as error:
        return [_message("E100", str(error), "See the settings page of the manual.")]
    return []


def check_declarations(app_configs: Sequence[Any] | None = None, **kwargs: Any) -> list[Message]:
    found: list[Message] = []
    for model, declaration in declarations():
        if app_configs is None or model._meta.app_config in app_configs:
            try:
                schema = declaration.schema(model)
                sources_of(schema)  # Refuses a condition that can change with no write.
                found += _check_queries(getattr(model, declaration.name), model)
                found += _check_placement(schema, model)
            except InvalidDeclaration as first:
                problems = first, *first.others
                found += [
                    _message(each.check_id, each.message, each.hint, model) for each in problems
                ]
    return found


def _check_queries(manager: Any, model: Any) -> Iterator[Message]:
    try:
        parse_ordering(manager._redis_schema, model._meta.ordering, {})
    except FieldError as error:
        text = "Meta.ordering has no index, so Redis answers no query that has no order_by()."
        yield _message("W001", text, str(error), model)
    if check_settings():
        return
    try:
        with ExitStack() as stack:
            for connection in connections.all():
                stack.enter_context(connection.execute_wrapper(_refuse))
            rows = manager.get_queryset()
            translate(manager._redis_schema, rows.query, rows.db, ordered=bool(rows.query.order_by))
    except NotIndexed as error:
        text = (
            f"The manager that {manager.name} starts from needs an index, so Redis answers nothing."
        )
        yield _message("W003", text, str(error), model)
    except Exception:  # It may need a request or a database. The first query then warns.
        return


def _refuse(*args: Any) -> None:
    raise DatabaseError("System checks do not use the database.")


def _check_placement(schema: Schema, model: Any) -> Iterator[Message]:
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
