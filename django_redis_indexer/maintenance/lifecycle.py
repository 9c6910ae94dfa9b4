"""Remove an index, and keep its triggers right through migrations."""

import json
import logging
from contextlib import suppress

from django.db import DatabaseError, connections, router

from ..db import journal, state, tables, triggers, visibility
from ..db.connections import execute, in_transaction, run_hooks
from ..db.state import State
from ..exceptions import IndexUnavailable
from ..schema.registry import schemas
from ..sync import ownership, rebuild, usage
from ..sync.generations import Generation
from ..sync.handle import IndexHandle, handle_of, handles
from ..sync.replicas import primary_of

logger = logging.getLogger("django_redis_indexer.sync")


def declared(alias: str | None) -> list[IndexHandle]:
    """Return the indexes of one database, or of the one that each model is written to."""
    found = []
    for schema in schemas():
        own = primary_of(schema, alias) if alias else router.db_for_write(schema.model)
        if not alias or router.allow_migrate_model(own, schema.model):
            found.append(handle_of(schema, own))
    return found


def undeclared(alias: str | None) -> list[tuple[str, str]]:
    """Return the label and the alias of each stored index that no model declares any more."""
    labels = {schema.label for schema in schemas()}
    aliases = [alias] if alias else sorted({each.alias for each in declared(None)} or {"default"})
    return [(label, own) for own in aliases for label in known_labels(own) if label not in labels]


def known_labels(alias: str) -> list[str]:
    connection = connections[alias]
    run_hooks(connection)
    return state.labels(connection) if tables.exist(connection) else []


def drop(label: str, alias: str) -> None:
    """Remove an index's triggers, journal events, keys and state. It need not be declared."""
    connection = connections[alias]
    run_hooks(connection)
    if not tables.exist(connection):
        return
    current = _own_state(alias, label)
    # If Redis fails here, the rest is still removed, and a second drop finds the keys.
    failure, may_delete = None, False
    try:
        may_delete = bool(current and ownership.may_delete(current))
    except IndexUnavailable as error:
        failure = error
    while current and not state.swap(connection, current, live=None, building=None):
        current = state.read(connection, label)
    triggers.remove(alias, label)
    tables.create(connection)  # The journal may be as the first migration left it.
    journal.clear(connection, label)
    for handle in handles():
        handle.forget()
    if failure:
        raise failure
    # Otherwise writers would keep using the keys that remain.
    if current and current.live and not may_delete:
        Generation(current, current.live).invalidate()
    if current and may_delete:
        for namespace in ownership.namespaces(current):
            ownership.delete_keys(namespace)
    with suppress(IndexUnavailable):  # The usage record expires by itself.
        usage.forget(label, alias)
    state.delete(connection, label)


def _own_state(alias: str, label: str) -> State | None:
    """Return None in a copied database. Raise NotVisible if the index is another schema's."""
    connection = connections[alias]
    current = state.read(connection, label)
    names = visibility.tables_in(current) if current else []
    visibility.require_default_path(alias, label, names)
    if current:
        visibility.require_indexed_tables(
            connection, visibility.visible_tables(connection, names), current, False
        )
    return current


def restore_triggers(alias: str) -> None:
    """Reinstall triggers that a migration dropped, and remove those of a deleted model."""
    connection = connections[alias]
    if in_transaction(connection):
        return
    for label in known_labels(alias):
        try:
            current = _own_state(alias, label)
        except visibility.NotVisible:
            continue  # The migration was of another PostgreSQL schema than this index's.
        sources = current.live.sources if current and current.live else ()
        try:
            if not all(_exists(alias, *json.loads(source)) for source in sources):
                triggers.remove(alias, label)  # Nothing could ever apply their events.
            elif current:
                rebuild.restore_triggers(alias, current)
        except IndexUnavailable as error:
            logger.warning("SQL will answer for %s until it is rebuilt: %s", label, error)


def _exists(alias: str, table: str, *columns: str) -> bool:
    connection = connections[alias]
    quote = connection.ops.quote_name
    names = ", ".join(f"{quote(table)}.{quote(column)}" for column in columns) or "1"
    try:
        execute(connection, f"SELECT {names} FROM {quote(table)} WHERE 1 = 0")
    except DatabaseError:
        return False
    return True
