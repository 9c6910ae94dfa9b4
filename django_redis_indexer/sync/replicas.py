"""A read replica shares its primary's index. Syncing from it would write old values."""

import time
from math import inf

from django.db import connections, router

from ..indexes.schema import Schema
from . import state, tables

RECHECK_SECONDS = 1
# Whether an alias is a replica, and until when to believe it.
_known: dict[tuple[Schema, str, str], tuple[bool, float]] = {}


def primary_of(schema: Schema, alias: str) -> str:
    primary = router.db_for_write(schema.model)
    if alias == primary:
        return alias
    if mirrored := connections[alias].settings_dict["TEST"].get("MIRROR"):
        return str(mirrored)
    if not router.allow_migrate_model(alias, schema.model):
        return primary
    key = schema, alias, primary
    is_replica, until = _known.get(key, (False, -inf))
    if time.monotonic() > until:
        # A replica has its primary's state row, but one that lags may not have it yet.
        epoch = _epoch(schema, alias)
        is_replica = epoch is not None and epoch == _epoch(schema, primary)
        _known[key] = is_replica, inf if is_replica else time.monotonic() + RECHECK_SECONDS
    return primary if is_replica else alias


def _epoch(schema: Schema, alias: str) -> str | None:
    connection = connections[alias]
    found = state.read(connection, schema.label) if tables.exist(connection) else None
    return found and found.epoch
