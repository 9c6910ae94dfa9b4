"""RedisManager, which a model declares its indexes with."""

from functools import cached_property
from typing import Any, TypeVar

from django.db.models import Manager, Model
from django.utils.functional import SimpleLazyObject

from .indexes.registry import Declaration
from .indexes.schema import Schema
from .query.queryset import RedisQuerySet

M = TypeVar("M", bound=Model)


class BoundManager(Manager.from_queryset(RedisQuerySet)):  # type: ignore[misc]
    def __init__(self, model: type[Model], schema: Schema) -> None:
        super().__init__()
        self.model, self.name, self.schema = model, schema.name, schema
        self._every_row = RedisQuerySet.of(model, schema)

    def get_queryset(self) -> RedisQuerySet[Any]:
        rows = self._every_row._with(self._every_row._spec)
        rows._db, rows._hints = self._db, self._hints
        return rows


class RedisManager(Declaration):
    """Declares a model's indexes, and queries them.

    It is not a Manager itself, since Django would then drop ``objects`` and make it the default.
    """

    @cached_property
    def _managers(self) -> dict[type[Model], Any]:
        return {}

    def __get__(self, instance: None, model: type[M]) -> RedisQuerySet[M]:
        if instance is not None or model._meta.abstract:
            raise AttributeError(f"{self.name} is available only on the class of a concrete model.")
        if model not in self._managers:
            if not model._meta.apps.models_ready:
                # Django and other apps look at every attribute, before relations are known.
                return SimpleLazyObject(lambda: self.__get__(None, model))  # type: ignore[return-value]
            self._managers[model] = BoundManager(model, self.schema(model))
        return self._managers[model]  # type: ignore[no-any-return]
