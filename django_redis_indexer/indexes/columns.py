"""The values that an index reads: a field, a path through relations, or a transform of one."""

from dataclasses import dataclass
from typing import Any

from django.core.exceptions import FieldDoesNotExist, FieldError, ImproperlyConfigured
from django.db.models import Model
from django.db.models.sql import Query

from ..storage.codecs import Codec, codec_for, value_field
from ..storage.encoding import NULL


class InvalidDeclaration(ImproperlyConfigured):
    """A RedisManager cannot work as declared. The system check reports it as ``check_id``."""

    def __init__(self, check_id: str, message: str, hint: str) -> None:
        super().__init__(f"{message} {hint}")
        self.check_id, self.message, self.hint = check_id, message, hint


@dataclass(frozen=True, eq=False)
class Column:
    path: str
    field: Any  # Decides the type of the values: for a foreign key, the field it points to.
    codec: Codec
    related_model: type[Model] | None  # Whose instances may stand for a value.
    group: str | None  # The first to-many relation on the path. Its columns are read together.
    zoned: bool  # A part of a datetime, such as its month, which depends on the time zone.

    def prepare(self, value: Any) -> Any:
        """Coerce or refuse a lookup's value as the ORM does."""
        if isinstance(value, Model) and self.related_model:
            if not isinstance(value, self.related_model._meta.concrete_model or ()):
                wanted = self.related_model._meta.object_name
                raise ValueError(f'Cannot query "{value}": Must be "{wanted}" instance.')
            if value.pk is None:
                raise ValueError("Model instances passed to related filters must be saved.")
            value = getattr(value, self.field.attname)
        return self.field.get_prep_value(value)

    def encode(self, value: Any) -> str:
        return NULL if value is None else self.codec.encode(value)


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


def canonical_path(model: type[Model], name: str) -> str:
    """Give one spelling to ``band``, ``band_id`` and ``band__pk``, and to ``id`` and ``pk``."""
    fields, rest = split_path(model, name)
    if len(fields) > 1 and fields[-1] is getattr(fields[-2], "target_field", None):
        fields.pop()
    if len(fields) == 1 and _is_primary_key(model, fields[0]):
        return "__".join(["pk", *rest])
    return "__".join([field.name for field in fields] + rest)


def _is_primary_key(model: type[Model], field: Any) -> bool:
    key = model._meta.pk
    return getattr(field, "primary_key", False) and value_field(field) is value_field(key)


def resolve_column(model: type[Model], path: str) -> Column:
    fields, transforms = split_path(model, path)
    try:
        expression: Any = Query(model).resolve_ref(path)
    except FieldError as error:
        raise InvalidDeclaration(
            "E001", f"{path!r} is not a field of {model._meta.label}.", str(error)
        ) from None
    field = value_field(expression.output_field)
    codec = codec_for(field)
    if codec is None or codec.kind == "json":
        raise InvalidDeclaration(
            "E002",
            f"{path!r} is a {field.get_internal_type()}, which cannot be indexed.",
            "Index a GeneratedField that holds the part you filter on.",
        )
    many = [n for n, step in enumerate(fields, 1) if step.many_to_many or step.one_to_many]
    return Column(
        path,
        field,
        codec,
        related_model=None if transforms else fields[-1].related_model,
        group="__".join(step.name for step in fields[: many[0]]) if many else None,
        zoned=bool(transforms) and value_field(fields[-1]).get_internal_type() == "DateTimeField",
    )
