"""SQL that names rows by their keys, for what only an index can test, rank or sort."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db.models import BooleanField, F, FloatField, Func, Q

from ...db.connections import placeholders
from ...db.rows import database_value
from ...schema.as_indexed import SQL
from ...schema.binding import Schema
from ..compat.where_tree import Marked

SQLITE_VARIABLES = 900  # Past this a list goes as one, to leave the query's limit to the ORM.
FLAT_CASES = 32  # More integer keys than this are found by halving, so that sorting stays n log n.


class Keyed(Func):
    """An expression over the primary key's columns, and perhaps others after them."""

    def __init__(self, schema: Schema, *more: Any, **options: Any) -> None:
        super().__init__(*(F(field.name) for field in schema.key.fields), *more, **options)
        self.schema = schema

    def key_names(self, compiler: Any) -> str:
        columns = self.get_source_expressions()[: len(self.schema.key.fields)]
        return ", ".join(compiler.compile(column)[0] for column in columns)

    def among(self, compiler: Any, connection: Any, ids: Sequence[str]) -> SQL:
        if not ids:
            raise EmptyResultSet
        key, names = self.schema.key, self.key_names(compiler)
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
        as_json = key.columns[0].codec.kind != "binary" and not key.composite
        if len(params) > SQLITE_VARIABLES and as_json:
            listed = json.dumps(params, default=str)
            return f"{names} IN (SELECT value FROM json_each(%s))", [listed]
        return f"({names}) IN ({'VALUES ' if key.composite else ''}{', '.join(rows)})", params

    def by_key(self, compiler: Any, connection: Any, numbers: Mapping[str, float]) -> SQL:
        sql, params = self._cases(compiler, connection, sorted(numbers), numbers)
        # PostgreSQL would take the numbers for decimals, which no float is equal to.
        return f"({sql})::float8" if connection.vendor == "postgresql" else sql, params

    def _cases(
        self, compiler: Any, connection: Any, ids: Sequence[str], numbers: Mapping[str, float]
    ) -> SQL:
        key = self.schema.key
        if len(ids) > FLAT_CASES and [column.codec.kind for column in key.columns] == ["integer"]:
            half = len(ids) // 2
            low, high = (
                self._cases(compiler, connection, part, numbers)[0]
                for part in (ids[:half], ids[half:])
            )
            test = f"{self.key_names(compiler)} < {key.key_of(ids[half])[0]:d}"
            return f"CASE WHEN {test} THEN {low} ELSE {high} END", []
        groups: dict[float, list[str]] = {}
        for row_id in ids:
            groups.setdefault(numbers[row_id], []).append(row_id)
        cases, params = ["WHEN 1 = 0 THEN 0"], []
        for number, alike in groups.items():
            test, more = self.among(compiler, connection, alike)
            cases.append(f"WHEN {test} THEN {number:.17e}")
            params += more
        return f"CASE {' '.join(cases)} END", params


class _KeyIn(Keyed):
    output_field = BooleanField()

    def __init__(self, schema: Schema, ids: tuple[str, ...]) -> None:
        super().__init__(schema)
        self.ids = ids

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> SQL:
        return self.among(compiler, connection, self.ids)


def key_in(schema: Schema, ids: Sequence[str]) -> Q:
    return Q(Marked(_KeyIn(schema, tuple(ids)), "a list of keys"))


class PlaceInList(Keyed):
    """Each row's place in a list."""

    output_field = FloatField()

    def __init__(self, schema: Schema, ids: tuple[str, ...]) -> None:
        super().__init__(schema)
        self.ids = ids

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> SQL:
        return self.by_key(compiler, connection, {each: n for n, each in enumerate(self.ids)})
