"""A RedisManager for each indexed model and its children, made from their ``search_fields``."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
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
        made = RedisManager(*self._indexes(), base="_base_manager", children=bool(self.children))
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
            reads = {
                self._from_root(model, field.attname)
                for model in self.partly_indexed
                for field in model._meta.concrete_fields
            }
            yield SetIndex(
                IS_INDEXED,
                compute=self._is_indexed,
                depends_on=sorted(reads),
                version=version,
                output_field=BooleanField(),
            )

    def _text_source(self, by_model: Mapping[Any, list[Entry]]) -> dict[str, Any]:
        def text(instance: Model) -> list[str]:
            return [text for e in by_model.get(type(instance), ()) for text in e.texts(instance)]

        pairs = [(model, entry) for model, own in by_model.items() for entry in own]
        reads = {self._from_root(m, path) for m, entry in pairs for path in entry.reads(m)}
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
        if not model.search_fields:
            return False
        rows = model.get_indexed_objects().using(instance._state.db)
        return bool(rows.filter(pk=instance.pk).exists())


def _parent(model: Any) -> Any:
    return model._meta.pk.related_model


def _entries(model: Any, kind: type) -> Iterator[Entry]:
    return entries(model.get_search_fields(), kind)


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
    for label in dict.fromkeys(label for own in labels.values() for label in own):
        taken = {names.get(other) for other in rivals[label]}
        possible = (f"search_boost_{label.boost}_{n}".replace(".", "_") for n in count(1))
        names[label] = next(name for name in possible if name not in taken)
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
    package = model.get_indexed_objects.__module__
    return not model.search_fields or not package.startswith(("modelsearch.index", "wagtail."))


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
            if parent in _families and parent.search_fields == model.search_fields:
                _families[model] = _families[parent]
            elif model not in _families:
                family = Family(model, language)
                _families.update(dict.fromkeys(family.models, family))
                model.add_to_class(MANAGER, family.manager())


def family_of(model: type[Model]) -> Family:
    return _families[model]
