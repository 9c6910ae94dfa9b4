"""RedisManager, which a model declares its indexes with."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from django.db.models import Manager, Model, QuerySet
from django.db.models.manager import BaseManager
from django.utils.functional import SimpleLazyObject

from .compat import querysets
from .query.creation import adopt, as_manager_filters, overriding_methods, queryset_of_manager, wrap
from .query.facets import Facet
from .query.fallback import writing_methods
from .query.fetching import Facets
from .query.queryset import RedisQuerySet
from .schema.binding import Schema
from .schema.paths import InvalidDeclaration
from .schema.registry import Declaration

M = TypeVar("M", bound=Model)


if TYPE_CHECKING:

    class ManagerOf(Manager[M, RedisQuerySet[M]]):
        """The type of ``Model.redis_objects``, whose real class _manager_class() makes."""

        schema: Schema

        def search(
            self,
            text: str,
            *,
            fuzzy: bool = False,
            prefix: bool = False,
            match: Literal["all", "most"] = "all",
            fields: Iterable[str] | None = None,
            boost: str | None = None,
            near: Mapping[str, object] | None = None,
        ) -> RedisQuerySet[M]: ...

        def suggest(
            self, text: str, *, prefix: bool = False, fields: Iterable[str] | None = None
        ) -> str | None: ...

        async def asuggest(
            self, text: str, *, prefix: bool = False, fields: Iterable[str] | None = None
        ) -> str | None: ...

        def nearest(
            self, name: str, centre: object, *, to_attr: str = "distance", exact: bool = False
        ) -> RedisQuerySet[M]: ...

        def distance(self, name: str, first: object, second: object) -> Any: ...

        def collapse(self, field: str) -> RedisQuerySet[M]: ...

        def facets(self, *fields: str | Facet) -> Facets: ...

        async def afacets(self, *fields: str | Facet) -> Facets: ...

        def to_queryset(self) -> QuerySet[M]: ...

        def wrap(self, queryset: QuerySet[M] | Manager[M]) -> RedisQuerySet[M]: ...


class RedisManager(Declaration):
    """Declares a model's indexes, and queries them.

    This class is not a Manager, since Django would then drop ``objects`` and make this the default.
    ``Model.redis_objects`` does give a real Manager: see BoundManager.
    """

    @cached_property
    def _managers(self) -> dict[type[Model], Any]:
        return {}

    def unbind(self) -> None:
        super().unbind()
        self._managers.clear()

    def __get__(self, instance: None, model: type[M]) -> "ManagerOf[M]":
        if instance is not None or model._meta.abstract:
            raise AttributeError(f"{self.name} is available only on the class of a concrete model.")
        bound = self._managers.get(model)
        if bound is None and not model._meta.apps.models_ready:
            # Django and other apps look at every attribute, before relations are known.
            return SimpleLazyObject(lambda: self.__get__(None, model))  # type: ignore[return-value]
        base = querysets.manager_named(model, self.base)
        # Some packages change the class of a model's managers as the project starts.
        if bound is None or type(base) is not bound._redis_base or vars(base) is not vars(bound):
            bound = self._managers[model] = _with_state(
                _manager_class(self, model, base), vars(base)
            )
        return bound  # type: ignore[no-any-return]

    def get_queryset(self: Any, *args: Any, **kwargs: Any) -> RedisQuerySet[Any]:
        """Return the rows of the model's own manager. A subclass may narrow them."""
        plain = _with_state(self._redis_base, vars(self))
        if self._redis_start:
            return adopt(self._redis_start(plain), self._redis_schema)
        return queryset_of_manager(plain, self._redis_schema, args, kwargs)


class BoundManager:
    """The first base class of ``Model.redis_objects``, before RedisManager and the model's manager.

    The instance shares its attributes with the model's own manager.
    """

    _redis_schema: Schema
    _redis_declaration: Any
    _redis_base: Any  # The class of the model's own manager.
    _redis_start: Any = None  # If set, it is called instead of that class's get_queryset().

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.__dict__ = vars(self._redis_base(*args, **kwargs))

    def __init_subclass__(cls, **kwargs: object) -> None:
        if BoundManager not in cls.__bases__:  # The project's hook has run, with its keywords.
            super().__init_subclass__(**kwargs)
        for name, method in writing_methods(cls, skip=(Manager,)).items():
            if not querysets.is_proxy_method(method):
                setattr(cls, name, method)

    def __get__(self, instance: object, owner: object) -> Self:
        """Unlike the declaration, this may be an attribute of any class, such as a view."""
        return self

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _another, (self.model, self._redis_declaration.name), vars(self)

    def __copy__(self) -> Self:
        own = getattr(super(), "__copy__", None)
        return own() if own else _with_state(type(self), vars(self).copy())  # type: ignore[no-any-return]

    def get_queryset(self, *args: Any, **kwargs: Any) -> RedisQuerySet[Any]:
        rows, schema = super().get_queryset(*args, **kwargs), self._redis_schema  # type: ignore[misc]
        if type(self._redis_declaration) is not RedisManager:
            ours = isinstance(rows, RedisQuerySet) and rows._redis_schema is schema
            rows = as_manager_filters(rows) if ours else adopt(rows, schema)
        if hasattr(self, "core_filters"):  # A related manager, and so no prefetch.
            rows.query.lenient, rows.query.awaits_relation = False, True
        return rows  # type: ignore[no-any-return]


def _with_state(cls: type[Any], state: dict[str, Any]) -> Any:
    made = object.__new__(cls)
    made.__dict__ = state
    return made


def _another(model: type[Model], name: str) -> object:
    return _with_state(type(getattr(model, name)), {})


def _catching_super(ancestor: type[Any]) -> type[Any]:
    """Return a class to stand just before ``ancestor``, for ``super().get_queryset()`` to reach.

    A method that calls this skips the manager's own filters, and must not skip the RedisManager's.
    """

    def get_queryset(self: Any, *args: Any, **kwargs: Any) -> Any:
        def start(plain: object) -> object:
            return ancestor.get_queryset(plain, *args, **kwargs)

        return BoundManager.get_queryset(
            _with_state(type(self), vars(self) | {"_redis_start": start})
        )

    no_hook = type("NoHook", (), {"__init_subclass__": lambda cls, **kwargs: None})
    return type(ancestor.__name__, (no_hook, ancestor), {"get_queryset": get_queryset})


def _manager_class(declaration: RedisManager, model: type[Model], base: object) -> type[Any]:
    schema, declared = declaration.schema(model), type(declaration)
    if not isinstance(base, BaseManager):
        names = ", ".join(manager.name for manager in model._meta.managers)
        text = f"base={declaration.base!r} names no manager of {model._meta.label}."
        raise InvalidDeclaration("E010", text, f"Name one of these: {names}, _base_manager.")
    members = {
        name: method
        for name, method in querysets.manager_methods(BaseManager, RedisQuerySet).items()
        if not hasattr(declared, name)
        and (name in overriding_methods(schema) or not hasattr(base, name))
    }
    if not (hasattr(declared, "wrap") or hasattr(base, "wrap")):
        members["wrap"] = wrap
    ours = vars(Declaration()).keys() | {"_managers", "name"}
    values = {name: value for name, value in vars(declaration).items() if name not in ours}
    values |= {
        "_redis_schema": schema,
        "_redis_declaration": declaration,
        "_redis_base": type(base),
    }
    # staticmethod() keeps Python from calling a value's __get__().
    members |= {name: staticmethod(value) for name, value in values.items()}
    members["schema"] = getattr(type(base), "schema", schema)
    ancestors = [each for each in type(base).__mro__[1:] if "get_queryset" in vars(each)]
    bases: Any = BoundManager, declared, type(base), *map(_catching_super, ancestors)
    return type(declared.__name__, bases, members)
