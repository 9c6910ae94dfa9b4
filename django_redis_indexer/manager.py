"""RedisManager, which a model declares its indexes with."""

from functools import cached_property
from typing import Any, Self, TypeVar, cast

from django.db.models import Manager, Model
from django.db.models.manager import BaseManager
from django.utils.functional import SimpleLazyObject

from .indexes.columns import InvalidDeclaration
from .indexes.registry import Declaration
from .indexes.schema import Schema
from .query import compat
from .query.queryset import RedisQuerySet, adopt, keeping_filters, own_methods, starting_from
from .query.unindexed import writing_methods

M = TypeVar("M", bound=Model)


class RedisManager(Declaration):
    """Declares a model's indexes, and queries them.

    It is not a Manager itself, since Django would then drop ``objects`` and make it the default.
    What the model's class gives is one: see BoundManager.
    """

    @cached_property
    def _managers(self) -> dict[type[Model], Any]:
        return {}

    def __get__(self, instance: None, model: type[M]) -> RedisQuerySet[M]:
        if instance is not None or model._meta.abstract:
            raise AttributeError(f"{self.name} is available only on the class of a concrete model.")
        bound = self._managers.get(model)
        if bound is None and not model._meta.apps.models_ready:
            # Django and other apps look at every attribute, before relations are known.
            return SimpleLazyObject(lambda: self.__get__(None, model))  # type: ignore[return-value]
        # Some packages change the class of a model's managers as the project starts.
        if bound is None or type(bound._base()) is not bound._base_class:
            bound = self._managers[model] = _class_for(self, model)()
        return bound  # type: ignore[no-any-return]

    def get_queryset(self: Any) -> RedisQuerySet[Any]:
        """Return the rows of the model's own manager. A subclass may narrow them."""
        return starting_from(self._base(), self, self.schema)


class BoundManager:
    """The first base of a class that also has the RedisManager's methods, and the model's own."""

    schema: Schema
    _declaration: Any
    _model: Any
    _base_class: Any

    def __init__(self) -> None:
        """Takes no arguments, since Django makes related managers so."""
        ours = vars(Declaration()).keys() | {"_managers"}
        vars(self).update(vars(self._base()))
        vars(self).update({k: v for k, v in vars(self._declaration).items() if k not in ours})

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, method in writing_methods(cls, skip=(Manager,)).items():
            if not compat.is_proxy_method(method):
                setattr(cls, name, method)

    def __get__(self, instance: Any, owner: Any) -> Self:
        """Unlike the declaration, this may be an attribute of any class, such as a view."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _another, (self._model, self._declaration.name), vars(self)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _base(self) -> Any:
        return compat.manager_named(self._model, self._declaration.base)

    def get_queryset(self) -> RedisQuerySet[Any]:
        rows = super().get_queryset()  # type: ignore[misc]
        if type(self._declaration) is not RedisManager:
            ours = isinstance(rows, RedisQuerySet) and rows._schema is self.schema
            rows = keeping_filters(rows) if ours else adopt(rows, self.schema)
        if hasattr(self, "core_filters"):  # A related manager, and so no prefetch.
            rows.query.lenient = False
        return rows  # type: ignore[no-any-return]


def _another(model: type[Model], name: str) -> Any:
    return type(getattr(model, name))()


def _class_for(declaration: RedisManager, model: type[Model]) -> Any:
    schema, base = declaration.schema(model), compat.manager_named(model, declaration.base)
    if not isinstance(base, BaseManager):
        names = ", ".join(manager.name for manager in model._meta.managers)
        text = f"base={declaration.base!r} names no manager of {model._meta.label}."
        raise InvalidDeclaration("E010", text, f"Name one of these: {names}, _base_manager.")
    bases = type(declaration), type(base)
    methods = compat.manager_methods(BaseManager, RedisQuerySet)
    members = {
        name: method
        for name, method in methods.items()
        if not hasattr(bases[0], name) and (name in own_methods(schema) or not hasattr(base, name))
    }
    # staticmethod() keeps Python from calling the declaration's __get__().
    members |= {
        "schema": schema,
        "_declaration": staticmethod(cast(Any, declaration)),
        "_model": model,
    }
    return type(bases[0].__name__, (BoundManager, *bases), members | {"_base_class": bases[1]})
