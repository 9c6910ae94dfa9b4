"""Remove an index, and keep its triggers right through migrations."""

import json
import logging
from contextlib import suppress

from django.db import DatabaseError, connections

from ..conf import config
from ..exceptions import IndexUnavailable
from ..storage.topology import topology
from . import journal, state, tables, triggers
from .copies import Copy, namespace_of, sweep
from .database import execute, in_transaction
from .mirror import mirrors

logger = logging.getLogger("django_redis_indexer.sync")


def known_labels(alias: str) -> list[str]:
    connection = connections[alias]
    return state.labels(connection) if tables.exist(connection) else []


def drop(label: str, alias: str) -> None:
    """Remove an index's triggers, journal entries, keys and state. It need not be declared."""
    connection = connections[alias]
    if not tables.exist(connection):
        return
    current = state.read(connection, label)
    while current and not state.swap(connection, current, live=None, building=None):
        current = state.read(connection, label)
    triggers.remove(alias, label)
    journal.delete_where(connection, label)
    for mirror in mirrors():
        mirror.forget()
    if current:
        # If Redis fails here, the state row stays, so that a second drop finds the keys.
        generations = filter(None, (current.live, current.building))
        for prefix in {config().prefix, *(generation.prefix for generation in generations)}:
            sweep(topology(patient=True), namespace_of(current, prefix), lambda number: True)
    state.delete(connection, label)


def restore_triggers(alias: str) -> None:
    """Put back those that a migration dropped, and remove those of a model that is gone."""
    connection = connections[alias]
    if in_transaction(connection):
        return
    for label in known_labels(alias):
        current = state.read(connection, label)
        sources = current.live.sources if current and current.live else ()
        try:
            if not all(_exists(alias, *json.loads(source)) for source in sources):
                triggers.remove(alias, label)  # Nothing could ever apply their entries.
            elif triggers.install(alias, label, sources, catch_up=True):
                assert current and current.live
                with suppress(IndexUnavailable):  # Readers look by themselves within a second.
                    Copy(current, current.live).mark_dirty()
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
