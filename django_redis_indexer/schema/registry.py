"""Which models declare indexes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal

from django.apps import apps
from django.core import checks
from django.db.models import Model, Q
from django.db.models.signals import class_prepared

from ..compat.expressions import has_aggregate_or_window
from ..storage.encoding import codec_for
from .binding import Index, Schema
from .children import ChildrenIndex, children_of
from .paths import InvalidDeclaration
from .sources import paths_of, sources_of

MAX_PARTITIONS = 1024


class Declaration:
    """The arguments of a RedisManager. They are bound on first use, when every model exists."""

    is_generated = False  # The project has not written it, and so cannot act on a warning.

    def __init__(
        self,
        *indexes: Index,
        store: Sequence[str] | Literal["__all__"] = (),
        condition: Q | None = None,
        partitions: int = 1,
        base: str | None = None,
        triggers: bool | None = None,
        children: bool = False,
    ) -> None:
        for index in indexes:
            if not isinstance(index, Index):
                raise TypeError(f'Expected an index, such as SetIndex("name"), not {index!r}.')
        names = isinstance(store, list | tuple) and all(isinstance(name, str) for name in store)
        if not names and store != "__all__":
            raise TypeError(f'store is "__all__" or a list of field names, not {store!r}.')
        if not isinstance(condition, Q | None):
            raise TypeError(f"condition is a Q object, not {condition!r}.")
        if type(partitions) is not int or not 1 <= partitions <= MAX_PARTITIONS:
            raise ValueError(f"partitions is from 1 to {MAX_PARTITIONS}, not {partitions!r}.")
        if not isinstance(base, str | None):
            raise TypeError(f"base is the name of one of the model's managers, not {base!r}.")
        if not isinstance(triggers, bool | None):
            raise TypeError(f"triggers is True or False, not {triggers!r}.")
        if not isinstance(children, bool):
            raise TypeError(f"children is True or False, not {children!r}.")
        self.base, self.triggers, self.serves_children = base, triggers, children
        self.indexes, self.store, self.partitions = indexes, store, partitions
        self.condition = condition or None
        self._schemas: dict[type[Model], Schema] = {}

    def contribute_to_class(self, model: type[Model], name: str) -> None:
        if name == "objects":  # Django would put its own Manager in this one's place.
            raise ValueError('A RedisManager cannot be named "objects". Use "redis_objects".')
        self.name = name
        setattr(model, name, self)
        _forget(model)  # It may be added to a model of another package, as the project starts.

    def unbind(self) -> None:
        """Bind it again on its next use, since its model has a new child."""
        self._schemas.clear()

    def schema(self, model: Any) -> Schema:
        """A proxy shares its parent's index. So does a child with a table, if that is asked."""
        while model._meta.proxy and self._is_on(model._meta.proxy_for_model):
            if _has_own_content_type(model) and self._is_generic(model._meta.proxy_for_model):
                break
            model = model._meta.proxy_for_model
        for parent in reversed(model._meta.all_parents) if self.serves_children else ():
            if self._is_on(parent) and model in children_of(parent):
                return self.schema(parent)
        if model not in self._schemas:
            store = self._every_field(model) if self.store == "__all__" else self.store
            self._schemas.setdefault(model, self._bind(model, store))
        return self._schemas[model]

    def _bind(self, model: type[Model], store: Sequence[str]) -> Schema:
        if self.condition:
            _check_condition(model, self.condition)
        try:
            options = self.condition, self.partitions, self.triggers
            children = children_of(model) if self.serves_children else {}
            more = [ChildrenIndex(models=[each._meta.label_lower for each in children])]
            schema = Schema(
                model, self.name, [*self.indexes, *more * bool(children)], store, *options
            )
            paths_of(schema)  # Refuses a value whose changes cannot be followed.
            return schema
        except InvalidDeclaration:
            raise
        except Exception as error:  # Binding runs the project's code, and must fail no write.
            text = f"{model._meta.label}.{self.name} cannot be set up: {error!r}."
            hint = "Check the arguments of its indexes, and any analyzer or index kind of your own."
            raise InvalidDeclaration("E009", text, hint) from error

    def _is_generic(self, model: type[Model]) -> bool:
        return any(source.typed_as for source in sources_of(self.schema(model)))

    def _is_on(self, model: type[Model]) -> bool:
        return _declared_on(model).get(self.name) is self

    def _every_field(self, model: type[Model]) -> list[str]:
        return [field.name for field in model._meta.concrete_fields if codec_for(field)]


def _has_own_content_type(proxy: type[Model]) -> bool:
    """Its generic relations then lead to other rows than its parent's do."""
    return not all(getattr(f, "for_concrete_model", True) for f in proxy._meta.private_fields)


def _check_condition(model: type[Model], condition: Q) -> None:
    try:
        reads_other_rows = has_aggregate_or_window(model, condition)
    except Exception as error:  # Each field has its own way to refuse a value.
        text = "The condition is not a valid filter."
        raise InvalidDeclaration("E007", text, str(error)) from None
    if any(hasattr(part, "query") for part in condition.flatten()):
        text = "The condition has a subquery, whose value can change with no write."
        raise InvalidDeclaration("E007", text, "Use only fields, relations and constants.")
    if reads_other_rows:
        text = "The condition has an aggregate or a window, which depends on other rows."
        raise InvalidDeclaration("E007", text, "Use only fields, relations and constants.")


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


def _forget(sender: type[Model], **kwargs: object) -> None:
    if sender._meta.apps is apps:  # Not the models that migrations make.
        schemas.cache_clear()
        for declaration in _declared_on(sender).values():
            if declaration.serves_children and not sender._meta.proxy:
                declaration.unbind()


class_prepared.connect(_forget)


@checks.register
def check_installed(**kwargs: object) -> list[checks.CheckMessage]:
    """The other checks are registered by the app, and so cannot tell that it is missing."""
    if apps.is_installed("django_redis_indexer") or not any(declarations()):
        return []
    text = "A model has a RedisManager, but the app that keeps it in step is not installed."
    hint = 'Add "django_redis_indexer" to INSTALLED_APPS, and migrate.'
    return [checks.Error(text, hint, id="django_redis_indexer.E101")]
