"""Every shape of field that Redis can hold, with awkward values that its database accepts."""

import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from django.db import connection, models
from django.db.models.expressions import RawSQL

from django_redis_indexer import LexIndex, ScoreIndex, SetIndex
from tests.support.fields import CentsField, Code, CodeField

ON_POSTGRESQL, ON_SQLITE = (connection.vendor == name for name in ("postgresql", "sqlite"))

TEXTS = [
    *("", " ", "red", "Red", "red ", "None", "null", "NULL", "[]", "{a,b}", '"', "\\", "a,b", "0"),
    *("\x01", "a\x02\x03", "\x1e\x1f", "a\nb\r\t", "é", "e\u0301", "😀", "\ufeff", "\u2028"),
    *("\U0010fffe", "\U0010ffff", "%s", "x" * 300),
    *["a\x00b"] * (not ON_POSTGRESQL),
]
FLOATS = [
    *(0.0, -0.0, 0.1, -2.5, 1e300, 1e-300, 2.0**53),
    *[float("inf"), float("-inf")] * (ON_POSTGRESQL or ON_SQLITE),
    *[float("nan")] * ON_POSTGRESQL,
]
JSON_SCALARS = [*TEXTS, True, False, 0, 1, -1, 1.0, 1.5, 1e100, 2**63, 10**30]
if ON_SQLITE:  # Only it takes half a surrogate pair, which JSON writes as an escape.
    JSON_SCALARS.append("\ud83d")
JSON_SHAPES = [
    *([], {}, [[]], [{}], [None], [1, [2, [3, [None]]], "4"], [True, 1, "1"], {"": {"": ""}}),
    *({"b": 1, "a": [{"é": None}]}, dict.fromkeys(TEXTS, 1), TEXTS),
]


class Shape(NamedTuple):
    field: object  # Makes the field, given its other options.
    values: list
    kinds: tuple  # Of index.
    key: str = ""  # What an index adds to the field's name.


def numbers(field, *values):
    return Shape(field, [*values], (SetIndex, ScoreIndex))


def texts(field, *values):
    return Shape(field, [*values], (SetIndex, LexIndex))


SCALARS = {
    "char": texts(partial(models.CharField, max_length=300), *TEXTS),
    "text": texts(models.TextField, *TEXTS, "long " * 2000),
    "file": texts(models.FileField, "", "a/b.txt", "é 😀.png"),
    "uuid": texts(models.UUIDField, uuid.UUID(int=0), uuid.UUID(int=2**128 - 1), uuid.UUID(int=7)),
    "binary": texts(models.BinaryField, b"", b"\x00", b"\x01\x02", b"\xff\xfe", bytes(range(256))),
    "address": texts(models.GenericIPAddressField, "0.0.0.0", "10.0.0.1", "::", "2001:db8::1"),
    "small": numbers(models.SmallIntegerField, 0, 1, -(2**15), 2**15 - 1),
    "big": numbers(models.BigIntegerField, 0, -1, 2**53 + 1, 2**63 - 1, -(2**63)),
    "boolean": numbers(models.BooleanField, True, False),
    "float": numbers(models.FloatField, *FLOATS),
    "decimal": numbers(
        partial(models.DecimalField, max_digits=14, decimal_places=4),
        *map(Decimal, ["0", "0.0001", "-1.5", "100", "9999999999.9999"]),
    ),
    "date": numbers(models.DateField, date.min, date.max, date(1969, 12, 31), date(2000, 2, 29)),
    "datetime": numbers(
        models.DateTimeField,
        *(limit.replace(tzinfo=UTC) for limit in (datetime.min, datetime.max)),
        *(datetime(2021, 10, 31, hour, 30, 0, hour, tzinfo=UTC) for hour in (0, 1)),
    ),
    "time": numbers(models.TimeField, time.min, time.max, time(9, 30)),
    "duration": numbers(
        models.DurationField, timedelta(0), timedelta(microseconds=-1), timedelta(days=40_000)
    ),
    "code": texts(partial(CodeField, max_length=9), Code(""), Code("a"), Code("#é")),
    "cents": numbers(CentsField, 0, -3, 250),
}


def arrays_of(shape, nested):
    from django.contrib.postgres.fields import ArrayField

    def field(**options):
        element = shape.field(null=True)
        return ArrayField(ArrayField(element) if nested else element, **options)

    first, last = shape.values[0], shape.values[-1]
    if nested:
        values = [[[one]] for one in shape.values]
        values += [[[first, last], [None, first]], [[None]], [[first], [last]], [shape.values]]
    else:
        values = [[one] for one in shape.values]
        values += [[None], [last, None, last], [last, first], shape.values]
    # No index takes the elements of a nested array.
    indexes = ((ScoreIndex,), "__len") if nested else ((SetIndex,), "")
    return Shape(field, [[], *values], *indexes)


JSON_VALUES = [*JSON_SCALARS, *JSON_SHAPES]
SHAPES = SCALARS | {
    "json": Shape(models.JSONField, [*JSON_VALUES, RawSQL("'null'", [])], (SetIndex,), "__a"),
    "json_key": Shape(
        models.JSONField,
        [{"a": {"b": value}} for value in [*JSON_VALUES, None]] + [{"a": 1}, {}],
        (SetIndex, ScoreIndex),
        "__a__b",
    ),
}
if ON_POSTGRESQL:
    ELEMENTS = [name for name in SCALARS if name not in ("file", "cents")]
    SHAPES |= {f"{name}_array": arrays_of(SCALARS[name], nested=False) for name in ELEMENTS}
    SHAPES |= {f"{name}_grid": arrays_of(SCALARS[name], nested=True) for name in ELEMENTS}
