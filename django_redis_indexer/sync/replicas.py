"""A read replica shares its primary's index. Syncing from it would write old values."""

import time
from contextlib import ExitStack
from math import inf

from django.db import connections, router

from ..db import identity, state, tables, visibility
from ..db.connections import unshared_with_forks
from ..schema.binding import Schema
from ..schema.sources import tables_of
from .sessions import may_have_switched_role

RECHECK_SECONDS = 1
# Cached answers about an alias, each with the time at which it expires.
_known: dict[tuple[Schema, str, str], tuple[bool, float]] = {}


def primary_of(schema: Schema, alias: str) -> str:
    primary = router.db_for_write(schema.model)
    if alias == primary:
        return alias
    if mirrored := connections[alias].settings_dict["TEST"].get("MIRROR"):
        return str(mirrored)
    if _has_row_security(schema, alias, primary):
        return alias
    if not router.allow_migrate_model(alias, schema.model):
        return primary
    key = schema, alias, primary
    is_replica, until = _known.get(key, (False, -inf))
    if time.monotonic() > until:
        with ExitStack() as stack:  # A server that is loading the application may fork next.
            for name in (alias, primary):
                stack.enter_context(unshared_with_forks(connections[name]))
            is_replica = _is_replica_of(schema, alias, primary)
        _known[key] = is_replica, inf if is_replica else time.monotonic() + RECHECK_SECONDS
    return primary if is_replica else alias


def _has_row_security(schema: Schema, alias: str, primary: str) -> bool:
    """Tell whether the alias is under row-level security, which the primary might bypass."""
    connection, usual = connections[alias], connections[primary].settings_dict
    is_alike = all(connection.settings_dict[name] == usual[name] for name in ("USER", "OPTIONS"))
    is_switched = connection in may_have_switched_role
    if connection.vendor != "postgresql" or (is_alike and not is_switched):
        return False
    row_security_active, until = _known.get(
        key := (schema, alias, "row-level security"), (False, -inf)
    )
    if is_switched or time.monotonic() > until:
        with unshared_with_forks(connection):
            row_security_active = any(
                each.row_security_active
                for each in visibility.visible_tables(connection, tables_of(schema)).tables
            )
        _known[key] = row_security_active, time.monotonic() + RECHECK_SECONDS
    return row_security_active


def _is_replica_of(schema: Schema, alias: str, primary: str) -> bool:
    # A replica has its primary's state row, but one that lags may not have it yet.
    row = _row(schema, alias)
    original = _row(schema, primary) if row else None
    if not (row and row.same_name and original and row.epoch == original.epoch):
        return False
    # A restored copy has the same state row too, and two aliases may lead to one database.
    same_files = row.here.shares_files_with(original.here)
    same = same_files and row.here.run == original.here.run
    return same or identity.is_replica(connections[alias], same_files)


def _row(schema: Schema, alias: str) -> state.State | None:
    connection = connections[alias]
    return state.read_any(connection, schema.label) if tables.exist(connection) else None
