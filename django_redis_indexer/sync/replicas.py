"""A read replica shares its primary's index. Syncing from it would write old values."""

from django.db import connections, router

from ..indexes.schema import Schema
from . import state, tables

_known: dict[tuple[Schema, str, str], bool] = {}


def primary_of(schema: Schema, alias: str) -> str:
    primary = router.db_for_write(schema.model)
    if alias == primary:
        return alias
    if mirrored := connections[alias].settings_dict["TEST"].get("MIRROR"):
        return str(mirrored)
    if not router.allow_migrate_model(alias, schema.model):
        return primary
    key = schema, alias, primary
    if key not in _known:
        epoch = _epoch(schema, alias)
        if epoch is None:
            return alias  # Which has no index, so SQL answers until that changes.
        _known[key] = epoch == _epoch(schema, primary)
    return primary if _known[key] else alias


def _epoch(schema: Schema, alias: str) -> str | None:
    connection = connections[alias]
    found = state.read(connection, schema.label) if tables.exist(connection) else None
    return found and found.epoch
