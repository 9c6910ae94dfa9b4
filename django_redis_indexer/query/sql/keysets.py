"""SQL that names rows by their keys, for what only an index can test, rank or sort."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import BooleanField, F, Field, FloatField, Func, Model, Q
from django.db.models.expressions import Combinable
from django.db.models.sql.compiler import SQLCompiler

from ...compat.where_tree import Marked
from ...db.connections import Connection, placeholders
from ...db.rows import database_value
from ...schema.as_indexed import SQL
from ...schema.binding import Schema
from ...schema.paths import converted_late, converts_late
from ...storage.encoding import value_field

SQLITE_VARIABLES = 900  # Past this a list goes as one, to leave the query's limit to the ORM.
FLAT_CASES = 32  # More integer keys than this are found by halving, so that sorting stays n log n.
Cases = Mapping[str, tuple[str, tuple[object, ...]]]  # By a row's id, the SQL of its value.


def has_key(
    connection: Connection, names: str, fields: Sequence[Any], keys: Sequence[Sequence[object]]
) -> SQL:
    """``names`` is the SQL of the columns of some fields, and each key has a value for each."""
    if not keys:
        raise EmptyResultSet
    fields, params = list(map(value_field, fields)), []
    if all(type(value) is int for key in keys for value in key):
        # Written out, since databases limit the number of parameters.
        rows = ["(" + ", ".join(map(str, key)) + ")" for key in keys]
    else:
        pairs = (pair for key in keys for pair in zip(fields, key, strict=True))
        params = [database_value(field, value, connection) for field, value in pairs]
        rows = [f"({placeholders(len(fields))})"] * len(keys)
    if connection.vendor != "sqlite":
        return f"({names}) IN ({', '.join(rows)})", params
    as_json = len(fields) == 1 and fields[0].get_internal_type() != "BinaryField"
    if len(params) > SQLITE_VARIABLES and as_json:
        return f"{names} IN (SELECT value FROM json_each(%s))", [json.dumps(params, default=str)]
    return f"({names}) IN ({'VALUES ' if fields[1:] else ''}{', '.join(rows)})", params


class Keyed(Func):
    """An expression over the primary key's columns, and perhaps others after them."""

    def __init__(self, schema: Schema, *more: Combinable, **options: Field) -> None:
        super().__init__(*(F(field.name) for field in schema.key.fields), *more, **options)
        self.schema = schema

    def key_names(self, compiler: SQLCompiler) -> str:
        columns = self.get_source_expressions()[: len(self.schema.key.fields)]
        return ", ".join(compiler.compile(column)[0] for column in columns)

    def among(
        self, compiler: SQLCompiler, connection: BaseDatabaseWrapper, ids: Sequence[str]
    ) -> SQL:
        key = self.schema.key
        keys = [key.key_of(row_id) for row_id in ids]
        return has_key(connection, self.key_names(compiler), key.fields, keys)

    def by_key(
        self, compiler: SQLCompiler, connection: BaseDatabaseWrapper, numbers: Mapping[str, float]
    ) -> SQL:
        values = {row_id: (f"{number:.17e}", ()) for row_id, number in numbers.items()}
        sql, params = self.cases(compiler, connection, sorted(values), values)
        # PostgreSQL would take the numbers for decimals, which no float is equal to.
        return f"({sql})::float8" if connection.vendor == "postgresql" else sql, params

    def cases(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        ids: Sequence[str],
        values: Cases,
    ) -> SQL:
        """``ids`` are in order."""
        key = self.schema.key
        if len(ids) > FLAT_CASES and [column.codec.kind for column in key.columns] == ["integer"]:
            half = len(ids) // 2
            low, low_params = self.cases(compiler, connection, ids[:half], values)
            high, high_params = self.cases(compiler, connection, ids[half:], values)
            test = f"{self.key_names(compiler)} < {key.key_of(ids[half])[0]:d}"
            return f"CASE WHEN {test} THEN {low} ELSE {high} END", [*low_params, *high_params]
        groups: dict[tuple[str, tuple[object, ...]], list[str]] = {}
        for row_id in ids:
            groups.setdefault(values[row_id], []).append(row_id)
        cases, params = ["WHEN 1 = 0 THEN NULL"], []
        for (value, own), alike in groups.items():
            test, more = self.among(compiler, connection, alike)
            cases.append(f"WHEN {test} THEN {value}")
            params += [*more, *own]
        return f"CASE {' '.join(cases)} END", params


class _KeyIn(Func):
    output_field = BooleanField()

    def __init__(self, fields: Sequence[Any], keys: Sequence[Sequence[object]]) -> None:
        super().__init__(*(F(field.attname) for field in fields))
        self.fields, self.keys = fields, keys

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        names = ", ".join(compiler.compile(each)[0] for each in self.get_source_expressions())
        return has_key(connection, names, self.fields, self.keys)


def key_in(schema: Schema, ids: Sequence[str]) -> Q:
    keys = tuple(map(schema.key.key_of, ids))
    return Q(Marked(_KeyIn(schema.key.fields, keys), "a list of keys"))


def pk_in(model: type[Model], pks: Sequence[Any]) -> Q:
    """Like ``pk__in``, but for any number of keys. The model need not have an index."""
    fields = model._meta.pk_fields
    columns = []
    for at, field in enumerate(map(value_field, fields)):
        values = [field.get_prep_value(pk[at] if fields[1:] else pk) for pk in pks]
        late = converts_late(field)
        columns.append([converted_late(field, value) if late else value for value in values])
    keys = tuple(zip(*columns, strict=True))
    return Q(Marked(_KeyIn(fields, keys), "a list of keys"))


class PlaceInList(Keyed):
    """Each row's place in a list."""

    output_field = FloatField()

    def __init__(self, schema: Schema, ids: tuple[str, ...]) -> None:
        super().__init__(schema)
        self.ids = ids

    def as_sql(
        self,
        compiler: SQLCompiler,
        connection: BaseDatabaseWrapper,
        *args: object,
        **kwargs: object,
    ) -> SQL:
        return self.by_key(compiler, connection, {each: n for n, each in enumerate(self.ids)})
