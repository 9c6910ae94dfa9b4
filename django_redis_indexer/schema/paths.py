"""The values that an index reads: a field, a path through relations, or a transform of one."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from django.core.exceptions import FieldDoesNotExist, FieldError, ImproperlyConfigured
from django.db import connection
from django.db.models import Field, Model

from ..compat.expressions import every_row, expression_for
from ..compat.relations import RELATIONS_HINT, accepts_instance, can_follow
from ..storage.encoding import NULL, Codec, codec_for, overrides, value_field
from .column_types import Difference, declared_difference, fields_behind
from .jsonkeys import KEY, KeyCell, cell_for_lookup

# The kinds whose fields leave it to the database driver to refuse a value of the wrong type.
_UNCHECKED: dict[str, tuple[type, ...]] = {
    "duration": (timedelta,),
    "binary": (bytes, bytearray, memoryview),
}


class WrongType(TypeError):
    """A lookup's value that the database driver would refuse too, without naming the cause."""


class Prepared(NamedTuple):
    """A lookup's value that has been through the field's get_prep_value() already."""

    value: Any


class InvalidDeclaration(ImproperlyConfigured):
    """A RedisManager cannot work as declared. The system check reports it as ``check_id``."""

    def __init__(self, check_id: str, message: str, hint: str) -> None:
        super().__init__(f"{message} {hint}")
        self.check_id, self.message, self.hint = check_id, message, hint
        self.others: list[InvalidDeclaration] = []  # What else is wrong with the same manager.


@dataclass(frozen=True, eq=False)
class Column:
    """A value that an index reads from SQL. Its array in Redis is a PackedColumn."""

    path: str
    field: Any  # Decides the type of the values: for a foreign key, the field it points to.
    codec: Codec
    relation: Any  # Set if the path ends in one, whose instances may then stand for a value.
    group: str | None  # The first to-many relation on the path. Its columns are read together.
    zoned: bool  # A part of a datetime, such as its month, which depends on the time zone.
    is_array: bool = False  # Its values are the elements of an array, which is its ``group``.
    key: KeyCell | None = None  # What to select, for a key of a JSONField.
    order: str = ""  # Set if it is compared in one of the orders of text/collation.py.
    behind: tuple[Any, ...] = ()  # The fields that its type and its collation may come from.
    declared: Difference | None = None  # How they say that the database compares it.
    in_python: bool = False  # It is the value of ``compute=``.
    is_opaque: bool = False  # Only its index can read it. No lookup compares it, nor is it stored.

    @property
    def kind(self) -> str:
        """Return how its values compare."""
        return self.order or self.codec.kind

    def prepare(self, value: object) -> Any:
        """Coerce or refuse a lookup's value as the ORM does."""
        if self.key:
            return cell_for_lookup(value)
        if self.relation and isinstance(value, Model):
            value = self._key_of(value)
        value = value.value if type(value) is Prepared else self.field.get_prep_value(value)
        if self._converts_late:
            value = converted_late(self.field, value)
        if self.codec.kind == "text" and value is not None:
            # str() of an enum that is a str would give its name.
            return str.__str__(value) if isinstance(value, str) else str(value)
        types = _UNCHECKED.get(self.codec.kind)
        if types and value is not None and not isinstance(value, types):
            raise WrongType(f"Field {self.path!r} expected {types[0].__name__} but got {value!r}.")
        return value

    @cached_property
    def _converts_late(self) -> bool:
        return converts_late(self.field)

    @property
    def ordered_by(self) -> str:
        """Return the type or collation that makes SQL's order differ from an index's, if any."""
        return self.declared.cause if self.declared and not self.order else ""

    @property
    def has_loose_equality(self) -> bool:
        """Tell whether the database also has an equality of its own for it, as for citext."""
        return bool(self.ordered_by and self.declared and self.declared.in_equality)

    def _key_of(self, instance: Model) -> object:
        wanted = self.relation.related_model._meta
        if not accepts_instance(self.relation, instance):
            raise ValueError(f'Cannot query "{instance}": Must be "{wanted.object_name}" instance.')
        if instance.pk is None:
            raise ValueError("Model instances passed to related filters must be saved.")
        target = self.relation.target_field
        return (
            getattr(instance, target.attname) if isinstance(instance, target.model) else instance.pk
        )

    def encode(self, value: object) -> str:
        return NULL if value is None else self.codec.encode(value)


def converts_late(field: Field) -> bool:
    """Tell whether a custom field makes its column's value only in get_db_prep_value()."""
    codec = overrides(field, "get_db_prep_value") and codec_for(field)
    return bool(codec and codec.kind in ("text", "integer", "float", "binary"))


def converted_late(field: Field, prepared: object) -> object:
    value = field.get_db_prep_value(prepared, connection, prepared=True)
    # psycopg and psycopg2 each have a wrapper around bytes.
    return getattr(value, "obj", getattr(value, "adapted", value))


def split_path(model: type[Model], name: str) -> tuple[list[Any], list[str]]:
    """Return the fields that a name starts with, and the transforms and lookup that follow."""
    fields: list[Any] = []
    parts = name.split("__")
    current: Any = model
    while parts and current:
        try:
            field = current._meta.pk if parts[0] == "pk" else current._meta.get_field(parts[0])
        except FieldDoesNotExist:
            break
        fields.append(field)
        current, parts = field.related_model, parts[1:]
    return fields, parts


def can_be_null(model: type[Model], path: str) -> bool:
    fields, rest = split_path(model, path)
    if not fields or (rest and has_gaps(fields[-1])):
        return True
    return any(f.null or f.many_to_many or getattr(f, "generated", False) for f in fields)


def canonical_path(model: type[Model], name: str) -> str:
    """Give one spelling to ``band``, ``band_id`` and ``band__pk``, and to ``id`` and ``pk``."""
    fields, rest = split_path(model, name)
    if len(fields) > 1 and can_follow(fields[-2]) and fields[-1] is fields[-2].target_field:
        fields.pop()
    if len(fields) == 1 and _is_primary_key(model, fields[0]):
        return "__".join(["pk", *rest])
    return "__".join([field.name for field in fields] + rest)


def _is_primary_key(model: type[Model], field: Field) -> bool:
    key = model._meta.pk
    return getattr(field, "primary_key", False) and value_field(field) is value_field(key)


def has_gaps(field: Field) -> bool:
    """Tell whether a part of the field's value may be NULL when the whole is not."""
    kinds = "JSONField", "ArrayField", "HStoreField"
    return not field.is_relation and value_field(field).get_internal_type() in kinds


def resolve_column(schema: Any, path: str, whole: Codec | None = None) -> Column:
    """``whole`` is the codec of an index that reads the value in its own way, whatever its type."""
    model = schema.model
    fields, transforms = split_path(model, path)
    try:
        expression = expression_for(every_row(schema).query, path)
    except (FieldError, FieldDoesNotExist) as error:
        raise InvalidDeclaration(
            "E001", f"{path!r} is not a field of {model._meta.label}.", str(error)
        ) from None
    if not all(map(can_follow, fields)):
        raise InvalidDeclaration(
            "E003", f"{path!r} goes through a relation that an index cannot follow.", RELATIONS_HINT
        )
    computed = None if fields else schema.computed[transforms.pop(0)]
    last = computed.value_field if computed else value_field(fields[-1])
    in_python = bool(computed and computed.in_python)
    if in_python and transforms:
        text = f"{path!r} is a part of a value that Python computes."
        raise InvalidDeclaration("E012", text, "Compute that part under a name of its own.")
    many = [n for n, step in enumerate(fields, 1) if step.many_to_many or step.one_to_many]
    group = "__".join(step.name for step in fields[: many[0]]) if many else None
    field = value_field(expression.output_field)
    if whole:
        return Column(path, field, whole, None, group, zoned=False, is_opaque=True)
    behind = tuple(fields_behind(expression))
    differences = filter(None, (declared_difference(each, model) for each in behind))
    declared = max(differences, key=lambda each: (each.in_values, each.in_equality), default=None)
    if key := _key(path, last, transforms):
        return Column(
            path, field, KEY, None, group, False, key=key, behind=behind, declared=declared
        )
    is_array = field.get_internal_type() == "ArrayField" and not group
    field = field.base_field if is_array else field  # type: ignore[attr-defined]
    codec = codec_for(field)
    if codec is None or codec.kind in ("json", "array") or (is_array and codec.kind == "point"):
        raise InvalidDeclaration(
            "E002",
            f"{path!r} is a {field.get_internal_type()}, which cannot be indexed.",
            'Index the part that you filter on: a key, or an expression= such as KT("data__0").',
        )
    return Column(
        path,
        field,
        codec,
        relation=fields[-1] if fields and fields[-1].is_relation and not transforms else None,
        group=path if is_array else group,
        zoned=bool(transforms) and last.get_internal_type() == "DateTimeField",
        is_array=is_array,
        behind=behind,
        declared=declared,
        in_python=in_python,
    )


def _key(path: str, field: Field, keys: list[str]) -> KeyCell | None:
    """Databases disagree on a position in an array, and a lookup's name would be taken for it."""
    plain = not any(key.lstrip("-").isdigit() or key in field.get_lookups() for key in keys)
    if keys and plain and '"' not in path and field.get_internal_type() == "JSONField":
        return KeyCell(path.rsplit("__", len(keys))[0], keys)
    return None
