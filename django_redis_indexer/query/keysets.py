"""SQL expressions over lists of primary keys that are found only when the SQL is compiled."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import BooleanField, F, FloatField, Func, Lookup

from ..indexes.expressions import SQL, SQLITE_VARIABLES
from ..indexes.schema import Schema
from ..sync.database import placeholders
from ..sync.rows import database_value


class _Keyed(Func):
    def __init__(self, schema: Schema, find: Callable[[Any], Any], **options: Any) -> None:
        super().__init__(*(F(field.name) for field in schema.key.fields), **options)
        self.schema, self.find = schema, find

    def __getstate__(self) -> dict[str, Any]:
        state = {
            k: v for k, v in vars(self).items() if k not in ("_constructor_args", "convert_value")
        }
        return state | {"find": partial(known, self.find(None))}

    def __copy__(self) -> Any:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @property
    def identity(self) -> Any:
        return type(self), self.find, *self.get_source_expressions()

    def test(self, compiler: Any, connection: Any, ids: Sequence[str]) -> SQL:
        key = self.schema.key
        names = ", ".join(compiler.compile(part)[0] for part in self.get_source_expressions())
        keys = [key.key_of(row_id) for row_id in ids]
        if all(column.codec.kind == "integer" for column in key.columns):
            # Written out, since databases limit the number of parameters.
            rows, params = ["(" + ", ".join(f"{n:d}" for n in row) + ")" for row in keys], []
        else:
            fields = [column.field for column in key.columns]
            pairs = (pair for row in keys for pair in zip(fields, row, strict=True))
            params = [database_value(field, value, connection) for field, value in pairs]
            rows = [f"({placeholders(len(fields))})"] * len(keys)
        if connection.vendor != "sqlite":
            return f"({names}) IN ({', '.join(rows)})", params
        if (
            len(params) > SQLITE_VARIABLES
            and key.columns[0].codec.kind != "binary"
            and not key.composite
        ):
            return f"{names} IN (SELECT value FROM json_each(%s))", [
                json.dumps(params, default=str)
            ]
        return f"({names}) IN ({'VALUES ' if key.composite else ''}{', '.join(rows)})", params


def key_in(schema: Schema, find: Callable[[Any], Sequence[str]]) -> Any:
    """Return a filter. ``find`` takes the compiler and returns ids."""
    return _Holds(_KeyIn(schema, find), None)


class _Holds(Lookup):
    """MySQL's compiler compares any other condition with TRUE, which rules out the index."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return compiler.compile(self.lhs)


class _KeyIn(_Keyed):
    output_field = BooleanField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> SQL:
        if not (ids := self.find(compiler)):
            raise EmptyResultSet
        return self.test(compiler, connection, ids)


class ByKey(_Keyed):
    """``find`` takes the compiler and returns a number for each id."""

    output_field = FloatField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> SQL:
        numbers: Mapping[str, float] = self.find(compiler)
        groups: dict[float, list[str]] = {}
        for row_id, number in numbers.items():
            groups.setdefault(number, []).append(row_id)
        cases, params = ["WHEN 1 = 0 THEN 0"], []
        for number, ids in groups.items():
            test, more = self.test(compiler, connection, ids)
            cases.append(f"WHEN {test} THEN {number:.17e}")
            params += more
        return f"CASE {' '.join(cases)} END", params


def known(value: Any, compiler: Any) -> Any:
    """With partial(), makes a ``find`` for what is already known."""
    return value
