"""Subclasses of a project's own classes, made at run time."""

import copyreg
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def _cached(function: Function) -> Function:
    """The cache has a limit, since some packages make a new class for each QuerySet."""
    return cast(Function, lru_cache(maxsize=1024)(function))


@_cached
def with_mixin(cls: type[Any], mixin: type[Any], first: bool = False) -> Any:
    """Return a subclass of both, named as ``cls`` is. Its instances can be pickled."""
    if issubclass(cls, mixin):
        return cls

    def reduce(self: Any, protocol: int) -> Any:
        return _blank, (cls, mixin, first), self.__getstate__()

    bases = (mixin,) if issubclass(mixin, cls) else (mixin, cls) if first else (cls, mixin)
    return type(cls.__name__, bases, {"__reduce_ex__": reduce, "class_without_mixin": cls})


def mix_in(instance: object, mixin: type[Any], first: bool = False) -> None:
    """Give one of Django's objects a further base class, in place."""
    instance.__class__ = with_mixin(type(instance), mixin, first)


def copy_without_mixin(lookup: Any) -> Any:
    plain = lookup.copy()
    plain.__class__ = lookup.class_without_mixin
    return plain


def _blank(*recipe: Any) -> Any:
    return copyreg.__newobj__(with_mixin(*recipe))  # type: ignore[attr-defined]


def is_djangos(thing: object) -> bool:
    return bool(getattr(thing, "class_without_mixin", thing).__module__.startswith("django."))


@_cached
def overridden(cls: type[Any], base: type[Any]) -> set[str]:
    """Return the attributes of one of Django's classes that a subclass replaces."""
    own = {name for step in cls.__mro__ if step not in base.__mro__ for name in vars(step)}
    # Python gives every class some data of its own, such as __doc__, and more with each release.
    data = {name for name in own if name.endswith("__") and not callable(getattr(base, name, None))}
    return (own & set(dir(base))) - data
