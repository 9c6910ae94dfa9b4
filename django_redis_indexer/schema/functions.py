"""``compute=``: a value that Python makes from an instance, and the columns that it reads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db.models import DecimalField, Field, Manager, Model, TextField, Value

from ..compat.descriptions import described
from ..compat.expressions import ComputedField, widened
from ..compat.relations import RELATIONS_HINT, can_follow
from .paths import InvalidDeclaration, split_path

OPTIONS = "depends_on", "version", "output_field"  # Those that go with ``compute``.


def check_options(options: Mapping[str, Any]) -> None:
    compute, depends_on, version, field = (options.get(name) for name in ("compute", *OPTIONS))
    if compute is None:
        for name in (name for name in OPTIONS if options.get(name) is not None):
            raise TypeError(f"{name} goes with compute=, which this index does not have.")
    elif options.get("expression") is not None:
        raise TypeError("An index takes expression= or compute=, not both.")
    elif not (isinstance(compute, str) or callable(compute)):
        raise TypeError(
            f"compute is a function, or a method's or property's name, not {compute!r}."
        )
    is_list = isinstance(depends_on, list | tuple) and all(type(p) is str for p in depends_on)
    if not (depends_on is None or is_list):
        raise TypeError(f"depends_on is a list of field names and paths, not {depends_on!r}.")
    if not isinstance(version, int | str | None):
        raise TypeError(f"version is a number or a string, not {version!r}.")
    if not isinstance(field, Field | None):
        raise TypeError(f"output_field is a field such as IntegerField(), not {field!r}.")


class FunctionField(ComputedField):
    in_python, is_local = True, False

    def __init__(self, schema: Any, name: str, options: Mapping[str, Any]) -> None:
        Field.__init__(self, null=True)
        self.set_attributes_from_name(name)
        self.schema, self.model, self.expression = schema, schema.model, None
        self.function: str | Callable[[Any], object] = options["compute"]
        self.depends_on, self.version, self.given_field = (options.get(each) for each in OPTIONS)
        field = copy(self.given_field)
        self.value_field = widened(field or TextField())
        self.value_field.name = name  # For its errors.
        self.value = Value(None, self.value_field)
        self.inputs = f"inputs:{name}"  # The cell that has a digest of what the function read.

    def is_declared_by(self, options: Mapping[str, Any]) -> bool:
        """Several indexes may spell out the same function."""
        ours = self.depends_on, self.version, self.given_field
        is_alike = described(ours) == described([options.get(name) for name in OPTIONS])
        return is_alike and self.function == options["compute"]

    @cached_property
    def paths(self) -> list[str]:
        """The columns that the value depends on."""
        model, children = self.model, self.schema.children
        if isinstance(name := self.function, str) and not any(
            hasattr(each, name) for each in (model, *children)
        ):
            text = f"compute={name!r} names no method or property of {model._meta.label}."
            raise InvalidDeclaration("E012", text, "Correct the name, or give a function.")
        if self.depends_on is not None:
            return sorted({each for path in self.depends_on for each in _columns_read(model, path)})
        own = [field.name for field in model._meta.concrete_fields]
        for child, path in children.items():
            above = next(each for each in child._meta.parents if issubclass(each, model))
            added = (f for f in child._meta.concrete_fields if f not in above._meta.concrete_fields)
            own += [f"{path}__{field.name}" for field in added]
        return sorted(own)

    @property
    def facts(self) -> list[object]:
        """What else decides the value."""
        zone = settings.TIME_ZONE, settings.LANGUAGE_CODE
        return [self.function, self.version, self.paths, self.value_field, zone]

    def value_for(self, instance: Model) -> object:
        """Call the function, and return its result as a database would hold it."""
        if not isinstance(self.function, str):
            result = self.function(instance)
        elif hasattr(type(instance), self.function):
            member = getattr(instance, self.function)
            result = member() if callable(member) else member
        else:  # Only some of the model's children have it.
            result = None
        field = self.value_field
        if result is None:
            return None
        if field.get_internal_type() not in ("CharField", "TextField"):
            value = field.get_prep_value(result)
            places = field.decimal_places if isinstance(field, DecimalField) else None
            return value if places is None else round(value, places)
        if _is_collection(result) and self.name in self.schema.cells:
            raise TypeError("Only an index of words, or of an ArrayField, takes several values")
        # A plain str, and an error for half of a surrogate pair.
        return "\n".join(_texts(result)).encode().decode()


def _is_collection(value: object) -> bool:
    """An iterable with its own __str__(), such as a StreamField's value, counts as one text."""
    return isinstance(value, Iterable) and type(value).__str__ is object.__str__


def _texts(value: Any) -> Iterator[str]:
    if _is_collection(value):
        parts = value.values() if isinstance(value, Mapping) else value
        for part in sorted(parts, key=str) if isinstance(value, set | frozenset) else parts:
            yield from _texts(part)
    elif value is not None:
        yield value.decode() if isinstance(value, bytes) else str(value)


def _columns_read(model: type[Model], path: str) -> Iterator[str]:
    fields, rest = split_path(model, path)
    if not fields or (rest and fields[-1].is_relation):
        text = f"depends_on has {path!r}, which is not a field of {model._meta.label}."
        raise InvalidDeclaration("E012", text, 'Name fields, and paths such as "author__name".')
    if not all(map(can_follow, fields)):
        text = f"depends_on has {path!r}, whose relation an index cannot follow."
        raise InvalidDeclaration("E012", text, RELATIONS_HINT)
    names = [field.name for field in fields]
    is_key = path.rpartition("__")[2] == getattr(fields[-1], "attname", None) != names[-1]
    for count, field in enumerate(fields, 1):
        is_last = count == len(fields)
        if is_last and (is_key or not field.is_relation):
            yield "__".join(names)
        else:
            own = _related_columns(field, whole=is_last)
            yield from ("__".join([*names[:count], name]) for name in own)


def _related_columns(relation: Any, whole: bool) -> Sequence[str]:
    """Return the columns that decide which related rows there are, and in what order."""
    meta = relation.related_model._meta
    is_to_many = relation.one_to_many or relation.many_to_many
    has_filters = type(meta.default_manager).get_queryset is not Manager.get_queryset
    order = meta.ordering if is_to_many else ()
    if whole or (is_to_many and has_filters) or not all(isinstance(item, str) for item in order):
        return [field.name for field in meta.concrete_fields]
    return [item.removeprefix("-") for item in order if item != "?"]
