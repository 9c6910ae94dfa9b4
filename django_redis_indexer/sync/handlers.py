"""Model signal handlers, which do the triggers' work when TRIGGERS is off.

They are connected only then, since a delete handler stops Django from deleting in bulk.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.db import connections
from django.db.models import CASCADE, Q, QuerySet, signals

from ..db.journal import BY_ID
from ..db.rows import Select
from ..indexes.columns import InvalidDeclaration, split_path
from ..indexes.schema import Schema
from ..schema.registry import schemas
from ..schema.sources import Source, paths_of, sources_of
from ..storage.batching import batches
from .drain import BATCH
from .mirror import mirror_of
from .tracking import tracker_of

_watched: dict[Any, list[tuple[Schema, Source]]] = {}
_pointed_at: dict[Any, list[tuple[Schema, Source, Any]]] = {}


def _before_save(sender: Any, instance: Any, using: str, **kwargs: Any) -> None:
    """Find the rows that this one leaves. They must not be synced until it has left them."""
    moving = [pair for pair in _watched[sender] if instance._is_pk_set() and not _is_keyed(pair[1])]
    instance._state.redis_indexer_leaves = [
        (schema, _affected(schema, source, Q(pk=_key_in(source, instance)), using))
        for schema, source in moving
    ]


def _before_delete(sender: Any, instance: Any, using: str, **kwargs: Any) -> None:
    for schema, source in _watched[sender]:
        _note(schema, source, Q(pk=_key_in(source, instance)), using)


def _before_target_goes(sender: Any, instance: Any, using: str, **kwargs: Any) -> None:
    """Rows that point to this one are cleared, and its links removed, with no signal."""
    for schema, source, field in _pointed_at[sender]:
        _note(schema, source, Q((field.name, instance)), using)


def _after_save(sender: Any, instance: Any, using: str, **kwargs: Any) -> None:
    for schema, ids in vars(instance._state).pop("redis_indexer_leaves", ()):
        _note_ids(schema, ids, using)
    for schema, source in _watched[sender]:
        if source.path == "pk" and _is_keyed(source):
            _note_ids(schema, [schema.key.id_for(_key_in(source, instance))], using)
        else:
            _note(schema, source, Q(pk=_key_in(source, instance)), using)
    tracker_of(connections[using]).schedule()


def _links_changed(sender: Any, instance: Any, action: str, using: str, **kwargs: Any) -> None:
    if action in ("post_add", "pre_remove", "pre_clear"):
        ends = [field for field in sender._meta.fields if field.is_relation]
        own = [(end.name, instance) for end in ends if isinstance(instance, end.related_model)]
        for schema, source in _watched[sender]:
            _note(schema, source, Q(*own, _connector=Q.OR), using)
            if action == "post_add" and len(own) > 1:  # Links the other way are yet to be added.
                keys = [(key,) for key in kwargs["pk_set"]]
                _note_ids(schema, _ids_for(schema, source, keys, using), using)
        tracker_of(connections[using]).schedule()


def _is_keyed(source: Source) -> bool:
    return source.fields == tuple(source.model._meta.pk_fields)


def _key_in(source: Source, instance: Any) -> Any:
    values = [getattr(instance, field.attname) for field in source.model._meta.pk_fields]
    return values[0] if len(values) == 1 else tuple(values)


def _affected(schema: Schema, source: Source, which: Q, using: str) -> list[str]:
    """Return the ids of the rows that now read some rows of a source."""
    connection = connections[using]
    paths = [field.name for field in source.fields]
    keys = Select(QuerySet(source.model).filter(which), paths, connection).rows(connection)
    return _ids_for(schema, source, [key for key in keys if None not in key], using)


def _ids_for(schema: Schema, source: Source, keys: list[Any], using: str) -> list[str]:
    connection = connections[using]
    find = mirror_of(schema, using).loader(connection).affected
    return [row_id for batch in batches(keys, BATCH) for row_id in find(connection, source, batch)]


def _note(schema: Schema, source: Source, which: Q, using: str) -> None:
    _note_ids(schema, _affected(schema, source, which, using), using)


def _note_ids(schema: Schema, ids: list[str], using: str) -> None:
    pending = tracker_of(connections[using]).changes()
    for row_id in ids:
        pending.add_entry(schema, BY_ID, json.dumps(row_id))


_HANDLERS: dict[Any, Any] = {
    signals.pre_save: _before_save,
    signals.post_save: _after_save,
    signals.pre_delete: _before_delete,
    signals.m2m_changed: _links_changed,
}


def _writers(table: Any) -> list[Any]:
    """Return each model that writes to a model's table: proxies and children too."""
    every = apps.get_models(include_auto_created=True)
    return [model for model in every if issubclass(model, table._meta.concrete_model)]


def _silent_keys(schema: Schema, source: Source) -> Iterator[Any]:
    """Yield the foreign keys through which a delete may change the index with no signal."""
    read = {field for path in paths_of(schema) for field in split_path(schema.model, path)[0]}
    for field in source.model._meta.local_concrete_fields:
        on_delete = getattr(field.remote_field, "on_delete", None)
        is_link = source.model._meta.auto_created
        in_python = on_delete is not CASCADE and field in read
        if on_delete and (is_link or in_python or getattr(on_delete, "operation", None)):
            yield field


def _watch(schema: Schema, source: Source) -> None:
    for model in _writers(source.model):
        _watched.setdefault(model, []).append((schema, source))
        for signal, handler in _HANDLERS.items():
            signal.connect(handler, model)
    for field in _silent_keys(schema, source):
        for model in _writers(field.related_model):
            _pointed_at.setdefault(model, []).append((schema, source, field))
            signals.pre_delete.connect(_before_target_goes, model)


def connect() -> None:
    disconnect()
    for schema in schemas():
        with suppress(InvalidDeclaration):
            for source in sources_of(schema):
                _watch(schema, source)


def disconnect() -> None:
    for model in _watched:
        for signal, handler in _HANDLERS.items():
            signal.disconnect(handler, model)
    for model in _pointed_at:
        signals.pre_delete.disconnect(_before_target_goes, model)
    _watched.clear()
    _pointed_at.clear()
