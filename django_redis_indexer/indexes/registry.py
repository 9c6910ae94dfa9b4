"""Which models declare indexes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal

from django.apps import apps
from django.db.models import Model, Q
from django.db.models.signals import class_prepared

from ..storage.codecs import codec_for
from .base import Index
from .columns import InvalidDeclaration
from .schema import Schema

MAX_PARTITIONS = 1024


class Declaration:
    """The arguments of a RedisManager. They are bound on first use, when every model exists."""

    def __init__(
        self,
        *indexes: Index,
        store: Sequence[str] | Literal["__all__"] = (),
        condition: Q | None = None,
        partitions: int = 1,
    ) -> None:
        for index in indexes:
            if not isinstance(index, Index):
                raise TypeError(f'Expected an index, such as SetIndex("name"), not {index!r}.')
        if isinstance(store, str) and store != "__all__":
            raise TypeError(f'store is "__all__" or a list of field names, not {store!r}.')
        if not isinstance(condition, Q | None):
            raise TypeError(f"condition is a Q object, not {condition!r}.")
        if type(partitions) is not int or not 1 <= partitions <= MAX_PARTITIONS:
            raise ValueError(f"partitions is from 1 to {MAX_PARTITIONS}, not {partitions!r}.")
        self.indexes, self.store, self.partitions = indexes, store, partitions
        self.condition = condition or None
        self._schemas: dict[type[Model], Schema] = {}

    def contribute_to_class(self, model: type[Model], name: str) -> None:
        self.name = name
        setattr(model, name, self)

    def schema(self, model: Any) -> Schema:
        """A proxy shares its parent's index. A child with a table has one of its own."""
        while model._meta.proxy and self._is_on(model._meta.proxy_for_model):
            model = model._meta.proxy_for_model
        if model not in self._schemas:
            store = self._every_field(model) if self.store == "__all__" else self.store
            schema = Schema(model, self.name, self.indexes, store, self.condition, self.partitions)
            self._schemas.setdefault(model, schema)
        return self._schemas[model]

    def _is_on(self, model: type[Model]) -> bool:
        return _declared_on(model).get(self.name) is self

    def _every_field(self, model: type[Model]) -> list[str]:
        return [field.name for field in model._meta.concrete_fields if codec_for(field)]


def _declared_on(model: type[Model]) -> dict[str, Declaration]:
    members = {name: value for base in model.__mro__[::-1] for name, value in vars(base).items()}
    return {name: value for name, value in members.items() if isinstance(value, Declaration)}


def declarations() -> Iterator[tuple[type[Model], Declaration]]:
    for model in apps.get_models():
        for declaration in _declared_on(model).values():
            yield model, declaration


@cache
def schemas() -> tuple[Schema, ...]:
    """Return every usable index. A wrong declaration must not fail the writes of its model."""
    found: dict[Schema, None] = {}
    for model, declaration in declarations():
        with suppress(InvalidDeclaration):
            found[declaration.schema(model)] = None
    return tuple(found)


def _forget(sender: type[Model], **kwargs: Any) -> None:
    if sender._meta.apps is apps:  # Not the models that migrations make.
        schemas.cache_clear()


class_prepared.connect(_forget)
