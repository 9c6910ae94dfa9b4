"""Model signal handlers, which name the row of a save() so that only that one syncs.

Where there are triggers, the journal names all other rows: deleted ones, and those that read a
related one. Where there are none, the handlers find those too.
"""

import threading
from collections.abc import Collection, Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import connections, router
from django.db.models import CASCADE, Model, Q, QuerySet, signals

from ..compat.hooks import has_primary_key, set_during_saves
from ..db.rows import Select
from ..schema.binding import Schema
from ..schema.paths import split_path
from ..schema.registry import schemas
from ..schema.sources import Source, paths_of, sources_of
from ..storage.batching import batches
from .capture import Change, models_with_save_handler, saving, tracker_of
from .catchup import BATCH
from .handle import handle_of

_connected: tuple[Schema, ...] = ()
_connecting = threading.Lock()
_watched: dict[Any, list[tuple[Schema, Source]]] = {}
_untriggered: dict[Any, list[tuple[Schema, Source]]] = {}
_pointed_at: dict[Any, list[tuple[Schema, Source, Any]]] = {}


def _using_and_update_fields(instance: Model, given: dict[str, Any]) -> tuple[str, Any]:
    """Packages such as django-oscar send model signals themselves, with fewer arguments."""
    using = given.get("using") or router.db_for_write(type(instance), instance=instance)
    return using, given.get("update_fields")


def _after_save(sender: type[Model], instance: Model, **kwargs: object) -> None:
    using, update_fields = _using_and_update_fields(instance, kwargs)
    if _connected is not schemas():  # A model or a manager has been added since the start.
        connect()
    tracker = tracker_of(connections[using])
    before = vars(instance._state).pop("redis_indexer_before", {})
    for schema, source in _watched.get(sender, ()):
        change = tracker.change(schema)
        if _is_touched(source, update_fields):
            if _is_own(source):
                _add_own_row(change, schema, source, instance)
            elif (schema, source) in before:
                values, leaving = before[schema, source]
                which = Q(pk=_key_in(source, instance))
                if values != _values(source, which, using):
                    change.ids.update(leaving, _affected(schema, source, which, using))
            else:
                change.unnamed += 1
        change.awaited = max(0, change.awaited - 1)
    tracker.schedule()


def _add_own_row(change: Change, schema: Schema, source: Source, instance: Model) -> None:
    try:
        change.ids.add(schema.key.id_for(_key_in(source, instance)))
    except (TypeError, ValueError, AttributeError, ValidationError):  # It is an expression.
        change.unnamed += 1
        change.every_row |= (schema, source) in _untriggered.get(source.model, ())


def _is_own(source: Source) -> bool:
    return source.path == "pk" and _is_keyed(source)


def _is_touched(source: Source, update_fields: Collection[str] | None) -> bool:
    return update_fields is None or any(
        field.name in update_fields or field.attname in update_fields or field.generated
        for field in source.reads
    )


# The rest does the work of triggers.


def _before_save(sender: Any, instance: Any, **kwargs: Any) -> None:
    """Record a related row's old values, and the indexed rows that it belongs to now."""
    using, update_fields = _using_and_update_fields(instance, kwargs)
    instance._state.redis_indexer_before = before = {}
    for schema, source in _untriggered.get(sender, ()):
        if not _is_own(source) and _is_touched(source, update_fields):
            which, known = Q(pk=_key_in(source, instance)), has_primary_key(instance)
            moves = known and not _is_keyed(source)
            leaving = _affected(schema, source, which, using) if moves else []
            before[schema, source] = _values(source, which, using) if known else None, leaving


def _values(source: Source, which: Q, using: str) -> str:
    """Return the rows' values as text, so that 1.0 and 1.00 differ."""
    paths = sorted(field.name for field in source.reads)
    connection = connections[using]
    return repr(Select(QuerySet(source.model).filter(which), paths, connection).rows(connection))


def _before_delete(sender: type[Model], instance: Model, **kwargs: object) -> None:
    """A delete() is atomic, and its statement arranges for the sync."""
    using, _ = _using_and_update_fields(instance, kwargs)
    for schema, source in _untriggered.get(sender, ()):
        if _is_own(source):
            _add_own_row(tracker_of(connections[using]).change(schema), schema, source, instance)
        else:
            _add_affected_rows(schema, source, Q(pk=_key_in(source, instance)), using)


def _before_target_delete(sender: type[Model], instance: Model, **kwargs: object) -> None:
    """Rows that point to this one are cleared, and its links removed, with no signal."""
    using, _ = _using_and_update_fields(instance, kwargs)
    for schema, source, field in _pointed_at.get(sender, ()):
        _add_affected_rows(schema, source, Q((field.name, instance)), using)


def _links_changed(sender: Any, instance: Any, action: str, using: str, **kwargs: Any) -> None:
    if action in ("post_add", "pre_remove", "pre_clear"):
        ends = [field for field in sender._meta.fields if field.is_relation]
        own = [(end.name, instance) for end in ends if isinstance(instance, end.related_model)]
        tracker = tracker_of(connections[using])
        for schema, source in _untriggered.get(sender, ()):
            generic = [(source.fields[0].name, instance.pk)] if source.typed_as else []
            _add_affected_rows(schema, source, Q(*(own or generic), _connector=Q.OR), using)
            if action == "post_add" and len(own) > 1:  # Links the other way are yet to be added.
                keys = [(key,) for key in kwargs["pk_set"]]
                tracker.change(schema).ids.update(_ids_for(schema, source, keys, using))
        tracker.schedule()


def _is_keyed(source: Source) -> bool:
    return source.fields == tuple(source.model._meta.pk_fields)


def _key_in(source: Source, instance: Model) -> object:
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
    find = handle_of(schema, using).loader(connection).affected
    return [row_id for batch in batches(keys, BATCH) for row_id in find(connection, source, batch)]


def _add_affected_rows(schema: Schema, source: Source, which: Q, using: str) -> None:
    ids = _affected(schema, source, which, using)
    tracker_of(connections[using]).change(schema).ids.update(ids)


_ALWAYS: dict[Any, Any] = {signals.post_save: _after_save}
_WITHOUT_TRIGGERS: dict[Any, Any] = {
    signals.pre_save: _before_save,
    signals.pre_delete: _before_delete,
    signals.m2m_changed: _links_changed,
}
_FOR_TARGETS: dict[Any, Any] = {signals.pre_delete: _before_target_delete}


def mark_saves() -> None:
    """Tell the tracker which statements are a save()'s, so that it leaves their sync to the signal.

    A flag set by pre_save would stay set if the save then failed, and hold back the next write.
    If Django lacks the hook, the journal names a saved row as it does an updated one.
    """
    set_during_saves(saving)


def _models_writing_to(table: Any) -> list[Any]:
    """Return each model that writes to a model's table: proxies and children too."""
    every = apps.get_models(include_auto_created=True)
    return [model for model in every if issubclass(model, table._meta.concrete_model)]


def _keys_without_signal(schema: Schema, source: Source) -> Iterator[Any]:
    """Yield the foreign keys through which a delete may change the index with no signal."""
    read = {field for path in paths_of(schema) for field in split_path(schema.model, path)[0]}
    for field in source.model._meta.local_concrete_fields:
        on_delete = getattr(field.remote_field, "on_delete", None)
        is_link = source.model._meta.auto_created
        in_python = on_delete is not CASCADE and field in read
        if on_delete and (is_link or in_python or getattr(on_delete, "operation", None)):
            yield field


def _register(registry: dict[Any, Any], table: type[Model], about: object) -> None:
    for model in _models_writing_to(table):
        registry.setdefault(model, []).append(about)


def connect() -> None:
    """Connect the handlers to the models that indexes read, and to no others."""
    global _connected
    # Not config(), since wrong settings are for the system check to report.
    given = getattr(settings, "REDIS_INDEXER", {})
    usual = not (isinstance(given, dict) and given.get("TRIGGERS") is False)
    watched: dict[Any, Any] = {}
    untriggered: dict[Any, Any] = {}
    pointed_at: dict[Any, Any] = {}
    with _connecting:
        for schema in (known := schemas()):
            for source in sources_of(schema):
                _register(watched, source.model, (schema, source))
                if not (usual if schema.triggers is None else schema.triggers):
                    _register(untriggered, source.model, (schema, source))
                    for field in _keys_without_signal(schema, source):
                        _register(pointed_at, field.related_model, (schema, source, field))
        models_with_save_handler.intersection_update(watched)
        _replace(_watched, watched, _ALWAYS)
        _replace(_untriggered, untriggered, _WITHOUT_TRIGGERS)
        _replace(_pointed_at, pointed_at, _FOR_TARGETS)
        models_with_save_handler.update(model for model in watched if not model._meta.auto_created)
        _connected = known


def _replace(registry: dict[Any, Any], new: dict[Any, Any], handlers: dict[Any, Any]) -> None:
    """Other threads may be saving, so a model that stays is never without its handlers."""
    gone = registry.keys() - new.keys()
    registry.update(new)
    for signal, handler in handlers.items():
        for model in new:
            signal.connect(handler, model)
        for model in gone:
            signal.disconnect(handler, model)
    for model in gone:
        del registry[model]
