"""Fields of the kinds that projects write for themselves."""

import enum
from dataclasses import dataclass
from uuid import UUID

from django.db import models


@dataclass(frozen=True)
class Code:
    text: str


class CodeField(models.CharField):
    """Its values are not strings, and the column holds them with a prefix."""

    def from_db_value(self, value, expression, connection):
        return value and Code(value.removeprefix("#"))

    def to_python(self, value):
        return Code(value) if isinstance(value, str) else value

    def get_prep_value(self, value):
        return value and f"#{self.to_python(value).text}"


class CentsField(models.IntegerField):
    """It converts only on the way to the driver."""

    def from_db_value(self, value, expression, connection):
        return None if value is None else value // 100

    def get_db_prep_value(self, value, connection, prepared=False):
        return None if value is None else int(value) * 100


def with_bytes(value):
    """psycopg2 loads bytes as a memoryview, which equals no bytes and shows only its address."""
    if type(value) in (list, tuple):
        return type(value)(map(with_bytes, value))
    return bytes(value) if isinstance(value, memoryview) else value


class PackedUUIDField(models.Field):
    """A UUID in 16 bytes, a common key on MySQL."""

    def get_internal_type(self):
        return "BinaryField"

    def db_type(self, connection):
        return "binary(16)" if connection.vendor == "mysql" else super().db_type(connection)

    def from_db_value(self, value, expression, connection):
        return value and UUID(bytes=bytes(value))

    def get_db_prep_value(self, value, connection, prepared=False):
        return value and connection.Database.Binary(value.bytes)


class Colour(models.TextChoices):
    BLUE = "b"
    RED = "r"


class Size(models.IntegerChoices):
    SMALL = 1
    LARGE = 20


class Plain(str, enum.Enum):  # noqa: UP042 - Unlike a StrEnum, it formats as "Plain.BLUE".
    BLUE = "b"
    RED = "r"
