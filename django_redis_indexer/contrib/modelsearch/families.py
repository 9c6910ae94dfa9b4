"""A RedisManager for each indexed model and its children, made from their ``search_fields``."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from threading import Lock
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db.models import BooleanField, Model
from modelsearch import index as modelsearch

from ...compat.relations import can_follow
from ...indexes.lex import LexIndex
from ...indexes.score import ScoreIndex
from ...indexes.set import SetIndex
from ...indexes.words.index import WordIndex
from ...manager import RedisManager
from ...schema.binding import Index
from ...schema.children import children_of
from ...schema.paths import canonical_path, split_path
from ...storage.encoding import codec_for, value_field
from ...text.analysis import stemming
from .fields import Entry, entries

MANAGER, AUTOCOMPLETE, IS_INDEXED = "redis_search", "search_autocomplete", "search_is_indexed"
_ORDERED = "integer", "float", "decimal", "date", "datetime", "time", "duration"
_families: dict[type[Model], "Family"] = {}
_declaring = Lock()


class Label(NamedTuple):
    """What a search can tell a SearchField by."""

    name: str  # As ``fields=`` gives it. That cannot name those of related rows, which have "".
    boost: float


class Family:
    """A model and those that inherit its table, such as Page and every page type."""

    def __init__(self, root: Any, language: str | None) -> None:
        self.root, self.language = root, language
        self.children = {} if root._meta.proxy else children_of(root)
        self.models: list[Any] = [root, *sorted(self.children, key=lambda m: m._meta.label)]
        labels = {m: list(map(_label, _entries(m, modelsearch.SearchField))) for m in self.models}
        self.labels, self.index_names = labels, _share_indexes(labels)
        # For each word index, the entries that fill it for each model.
        self.texts: dict[str, dict[Any, list[Entry]]] = {}
        for model in self.models:
            for entry in _entries(model, modelsearch.SearchField):
                self._add_text(self.index_names[_label(entry)], model, entry)
            for entry in _entries(model, modelsearch.AutocompleteField):
                self._add_text(AUTOCOMPLETE, model, entry)
        paths = (entry.path for entry in _entries(root, modelsearch.FilterField))
        self.filters = {path: own for path in paths if (own := _filter_index(root, path))}
        self.with_methods = {
            m for own in self.texts.values() for m in own if _has_methods(m, own[m])
        }
        self.partly_indexed = [model for model in self.models if _leaves_rows_out(model)]

    def _add_text(self, name: str, model: Any, entry: Entry) -> None:
        self.texts.setdefault(name, {}).setdefault(model, []).append(entry)

    def word_indexes(self, model: Any, fields: Sequence[str] | None) -> list[str]:
        """Return those in which the rows of a model have these SearchFields, or any."""
        concrete = model._meta.concrete_model
        labels = (x for m, own in self.labels.items() if issubclass(m, concrete) for x in own)
        return sorted({self.index_names[x] for x in labels if not fields or x.name in fields})

    def manager(self) -> RedisManager:
        """It hides no row, since each search brings a QuerySet with its own filters."""
        # An unmanaged model may be a view, which takes no triggers.
        triggers, children = None if self.root._meta.managed else False, bool(self.children)
        made = RedisManager(
            *self._indexes(), base="_base_manager", triggers=triggers, children=children
        )
        made.is_generated = True
        return made

    def _indexes(self) -> Iterator[Index]:
        weights = {name: label.boost for label, name in self.index_names.items()}
        for name, by_model in self.texts.items():
            language = None if name == AUTOCOMPLETE else self.language
            source = self._text_source(by_model)
            yield WordIndex(name, weight=weights.get(name, 1), language=language, **source)
        yield from self.filters.values()
        if self.partly_indexed:
            version = " ".join(model._meta.label for model in self.partly_indexed)
            yield SetIndex(
                IS_INDEXED,
                compute=self._is_indexed,
                depends_on=sorted(self._all_columns(self.partly_indexed)),
                version=version,
                output_field=BooleanField(),
            )

    def _all_columns(self, models: Iterable[type[Model]]) -> set[str]:
        return {self._from_root(m, f.attname) for m in models for f in m._meta.concrete_fields}

    def _text_source(self, by_model: Mapping[Any, list[Entry]]) -> dict[str, Any]:
        def text(instance: Model) -> list[object]:
            own = by_model.get(type(instance), ()) if self._is_indexed(instance) else ()
            return [value for entry in own for value in entry.values(instance)]

        pairs = [(model, entry) for model, own in by_model.items() for entry in own]
        reads = {self._from_root(m, path) for m, entry in pairs for path in entry.reads(m)}
        reads |= self._all_columns(model for model in self.partly_indexed if model in by_model)
        # A new page type thus leaves in use the indexes of what it only inherits, such as titles.
        paths = {m: [entry.path for entry in by_model.get(m, ())] for m in self.models}
        changes = [(m._meta.label, own) for m, own in paths.items() if own != paths.get(_parent(m))]
        return {"compute": text, "depends_on": sorted(reads), "version": repr(changes)}

    def _from_root(self, model: Any, path: str) -> str:
        """Return the shortest way from the root to a path of one of the models."""
        for owner in (self.root, *sorted(self.children, key=lambda m: len(m.__mro__))):
            if issubclass(model, owner) and split_path(owner, path)[0]:
                return path if owner is self.root else f"{self.children[owner]}__{path}"
        return path  # The system check reports it.

    def _is_indexed(self, instance: Any) -> bool:
        if (model := type(instance)) not in self.partly_indexed:
            return True
        known = vars(instance._state)  # Each word index asks.
        if IS_INDEXED not in known:
            rows = model.get_indexed_objects().using(instance._state.db).filter(pk=instance.pk)
            is_wanted = model.search_fields and instance.get_indexed_instance() is not None
            known[IS_INDEXED] = bool(is_wanted and rows.exists())
        return bool(known[IS_INDEXED])


def _parent(model: Any) -> Any:
    return model._meta.pk.related_model


def _entries(model: Any, kind: type) -> Iterator[Entry]:
    return entries(model.get_search_fields(), kind)


def _has_methods(model: type[Model], own: Sequence[Entry]) -> bool:
    """Tell whether some text may come from rows that nothing names."""
    return any(split_path(model, e.path)[1] and "depends_on" not in e.field.kwargs for e in own)


def _label(entry: Entry) -> Label:
    boost = 1 if entry.field.boost is None else min(max(entry.field.boost, 0.001), 1e6)
    return Label("" if entry.relations else entry.field.field_name, float(boost))


def _share_indexes(labels: Mapping[Any, list[Label]]) -> dict[Label, str]:
    """Name a word index for each label. Each index slows a search, so labels share them.

    Two with the same boost can, unless a search of some model with ``fields=`` would then find
    the other's text. So the bodies of forty page types take one index, whatever they are called.
    """
    rivals: defaultdict[Label, set[Label]] = defaultdict(set)
    for model, own in labels.items():
        below = {label for m, theirs in labels.items() if issubclass(m, model) for label in theirs}
        for label in own:
            rivals[label] |= below
            for other in below:
                rivals[other].add(label)
    names: dict[Label, str] = {}
    for label in dict.fromkeys(label for own in labels.values() for label in sorted(own)):
        taken = {names.get(other) for other in rivals[label]}
        free = (n for other, n in names.items() if other.boost == label.boost and n not in taken)
        # By a field and not by a number, which a deploy could give to another field's text.
        own_name = f"search_{label.name or 'related'}_{label.boost}".replace(".", "_")
        names[label] = next(free, re.sub("_+", "_", own_name))
    return names


def _filter_index(model: Any, path: str) -> Index | None:
    """Return None for the key, which needs no index, and for what only SQL can compare."""
    fields, rest = split_path(model, path)
    if rest or not all(map(can_follow, fields)) or canonical_path(model, path) == "pk":
        return None
    if fields[-1].is_relation:
        return SetIndex(path)
    kind = (codec := codec_for(value_field(fields[-1]))) and codec.kind
    if kind == "text":
        # People expect titles in their own order. A tree's paths are in that of code points.
        return LexIndex(path, order=None if fields[1:] or path == "path" else "human")
    if kind in ("boolean", "uuid"):
        return ScoreIndex(path) if kind == "boolean" else SetIndex(path)
    return ScoreIndex(path) if kind in _ORDERED else None


def _leaves_rows_out(model: Any) -> bool:
    """Wagtail's own get_indexed_objects() only leaves each page to its most specific model."""
    packages = (method.__module__ for method in _choosing_methods(model))
    is_usual = all(name.startswith(("modelsearch.index", "wagtail.")) for name in packages)
    return not (model.search_fields and is_usual)


def _choosing_methods(model: Any) -> tuple[object, object]:
    return model.get_indexed_objects.__func__, model.get_indexed_instance


def _language(params: Mapping[str, Any]) -> str | None:
    if "LANGUAGE" in params:
        return params["LANGUAGE"]  # type: ignore[no-any-return]
    try:
        stemming(code := settings.LANGUAGE_CODE.partition("-")[0])
    except (ImproperlyConfigured, ValueError):
        return None
    return str(code)


def declare(*backends: Mapping[str, Any]) -> None:
    """Give each indexed model its manager, unless that has been done. Takes their settings."""
    with _declaring:
        if _families:
            return
        language, *others = set(map(_language, backends))
        if others:
            raise ImproperlyConfigured(
                f"The search backends that use {__package__} share their indexes, so they need "
                "the same LANGUAGE."
            )
        for model in sorted(modelsearch.get_indexed_models(), key=lambda m: len(m.__mro__)):
            parent = model._meta.proxy_for_model
            is_alike = parent in _families and parent.search_fields == model.search_fields
            if is_alike and _choosing_methods(parent) == _choosing_methods(model):
                _families[model] = _families[parent]
            elif model not in _families:
                family = Family(model, language)
                _families.update(dict.fromkeys(family.models, family))
                model.add_to_class(MANAGER, family.manager())


def family_of(model: type[Model]) -> Family:
    return _families[model]
