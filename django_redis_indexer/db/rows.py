"""Queries that are compiled once for each index, and give values as the database holds them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from textwrap import shorten
from typing import Any

from django.apps import apps
from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.base.operations import BaseDatabaseOperations
from django.db.models import (
    DateTimeField,
    Exists,
    Expression,
    F,
    Field,
    Func,
    Lookup,
    Model,
    OuterRef,
    Q,
    QuerySet,
    TextField,
)
from django.db.models.expressions import Col
from django.db.models.functions import Cast
from django.db.models.sql.compiler import SQLCompiler
from django.utils import timezone

from ..compat.compilers import select_sql, with_outer_joins
from ..compat.expressions import Computed, every_row
from ..exceptions import IndexUnavailable
from ..schema.binding import Schema
from ..schema.paths import Column, split_path
from ..schema.sources import condition_paths, sources_of
from ..storage.encoding import INTEGER, built_in, decode_int, value_field
from .connections import (
    Connection,
    Run,
    execute,
    execute_logged,
    is_about_a_value,
    placeholders,
)

KEYS = "redis_indexer_keys"  # Marks the place of the test for the wanted keys.
_SHORT_JSON = 1500  # Characters. Shorter JSON cannot exceed Python's limits on digits or depth.


def indexed_rows(schema: Schema) -> QuerySet[Any]:
    """Return the rows that meet the condition, whatever the model's own managers hide."""
    return every_row(schema).filter(condition_of(schema))


def condition_of(schema: Schema) -> Q:
    """Return the condition as a filter that repeats no row and ignores the active time zone."""
    if not schema.condition:
        return Q()
    paths = [split_path(schema.model, path) for path in condition_paths(schema)]
    meeting: QuerySet[Any] = QuerySet(schema.model)
    if any(_depends_on_time_zone(*path) for path in paths):
        return Q(_InDefaultZone(meeting.filter(schema.condition, pk=OuterRef("pk"))))
    if any(step.one_to_many or step.many_to_many for steps, _ in paths for step in steps):
        return Q(pk__in=meeting.filter(schema.condition).values("pk"))
    return schema.condition


def content_types(schema: Schema) -> tuple[int, ...]:
    """The SQL of a generic relation has the ids of content types, which a flush gives out anew."""
    if not _is_generic(schema):
        return ()
    return (apps.get_model("contenttypes.ContentType").objects.get_for_model(schema.model).pk,)


@lru_cache(maxsize=1024)
def _is_generic(schema: Schema) -> bool:
    return any(source.typed_as for source in sources_of(schema))


def _depends_on_time_zone(fields: Sequence[Any], rest: Sequence[str]) -> bool:
    moment = value_field(fields[-1]) if fields and rest and fields[-1].concrete else None
    return isinstance(moment, DateTimeField) and moment.get_transform(rest[0]) is not None


class _InDefaultZone(Exists):
    """A condition on a part of a datetime means the same whichever time zone is active."""

    def as_sql(self, *args: Any, **kwargs: Any) -> Any:
        with timezone.override(timezone.get_default_timezone()):
            return super().as_sql(*args, **kwargs)


def is_backend_converter(converter: object) -> bool:
    """Most fields list only their from_db_value(), but DurationField lists the backend's too."""
    return isinstance(getattr(converter, "__self__", None), BaseDatabaseOperations)


def converters(expression: Expression, connection: Connection) -> list[Any]:
    own = expression.get_db_converters(connection)
    kept = filter(is_backend_converter, own) if isinstance(expression, Col) else own
    if isinstance(expression, Computed):
        fields = expression.output_field.get_db_converters(connection)
        kept = [each for each in own if each not in fields or is_backend_converter(each)]
    return [*connection.ops.get_db_converters(expression), *kept]


class _KeysMarker(Lookup):
    """A lookup, since MySQL's compiler compares any other condition with TRUE."""

    prepare_rhs = False

    def as_sql(
        self, compiler: SQLCompiler, connection: BaseDatabaseWrapper
    ) -> tuple[str, tuple[Any, ...]]:
        return f"({KEYS})", ()


class Among(Lookup):
    """Like ``__in``, for values as the database holds them, which must not be prepared again."""

    prepare_rhs = False

    def as_sql(
        self, compiler: SQLCompiler, connection: BaseDatabaseWrapper
    ) -> tuple[str, tuple[Any, ...]]:
        field = value_field(self.lhs.output_field)
        values = [database_value(field, value, connection) for value in self.rhs]
        column, params = compiler.compile(self.lhs)
        return f"{column} IN ({placeholders(len(values))})", (*params, *values)


class Select:
    """A compiled query whose values are as the database holds them, without from_db_value()."""

    def __init__(
        self,
        rows: QuerySet[Any],
        paths: Sequence[str],
        connection: Connection,
        limit: int | None = None,
        expressions: Mapping[str, Any] | None = None,  # To select in place of some paths.
    ) -> None:
        self.paths = paths
        selected = [(expressions or {}).get(path) or path for path in paths]
        values = with_outer_joins(rows.values_list(*selected).order_by()[:limit])
        with timezone.override(None):
            self.sql, self.params, columns = select_sql(values, connection)
        self.converted = [
            (position, expression)
            for position, expression in enumerate(columns)
            if converters(expression, connection)
        ]

    def rows(
        self,
        connection: Connection,
        test: str = "",
        keys: Sequence[Any] = (),
        run: Run = execute_logged,
    ) -> list[Any]:
        rows = run(connection, self.sql.replace(KEYS, test), (*self.params, *keys))
        rows = list(map(list, rows)) if self.converted else rows
        for position, expression in self.converted:
            # Threads share a Select, but not its converters: GeoDjango's hold a thread's reader.
            for converter in converters(expression, connection):
                for row in rows:
                    row[position] = converter(row[position], expression, connection)
        return rows

    def count(self, connection: Connection) -> int:
        sql = f"SELECT COUNT(*) FROM ({self.sql}) counted"
        return int(execute(connection, sql, self.params)[0][0])


def _raw_text(column: Column, vendor: str) -> Func | None:
    """Select a column's raw text too, if the driver can silently misread its value."""
    if vendor != "postgresql":  # MySQL's '0000-00-00' and SQLite's 'junk' are read as None.
        is_temporal = column.codec.kind in ("date", "datetime", "time")
        return Cast(column.path, TextField()) if is_temporal else None
    if column.codec.kind != "duration":
        return None
    # Twelve months make 360 days in a comparison, and 365 in the driver.
    template = "substring((%(expressions)s)::text FROM '^.*(?:year|mon).*')"
    return Func(F(column.path), template=template, output_field=TextField())


class ExactSelect(Select):
    """Also raises for the unreadable values that the driver lets through."""

    def __init__(
        self, schema: Schema, rows: QuerySet[Any], paths: Sequence[str], connection: Connection
    ) -> None:
        columns = {at: schema.columns[p] for at, p in enumerate(paths) if p in schema.columns}
        raw_texts = {at: w for at, c in columns.items() if (w := _raw_text(c, connection.vendor))}
        more = {f"raw text {at}": text for at, text in raw_texts.items()}
        keys = {column.path: column.key for column in columns.values()}
        super().__init__(rows, [*paths, *more], connection, None, keys | more)
        self.paths, self.with_raw_text = paths, list(raw_texts)
        self.documents = [
            (paths.index(item.path), getattr(value_field(item.field), "decoder", None))
            for item in schema.stored
            if item.codec.kind == "json" and item.path in paths
        ]

    def rows(self, connection: Connection, *args: Any, **kwargs: Any) -> list[Any]:
        rows, size = super().rows(connection, *args, **kwargs), len(self.paths)
        for text_at, at in enumerate(self.with_raw_text, size):
            for row in rows:
                if row[text_at] is not None and (
                    row[at] is None or connection.vendor == "postgresql"
                ):
                    raise ValueError(f"Python has no exact value for {row[text_at]!r}.")
        for at, decoder in self.documents:
            for row in rows:
                if isinstance(row[at], str) and len(row[at]) > _SHORT_JSON:
                    with suppress(json.JSONDecodeError):  # The field then gives the text.
                        json.loads(row[at], cls=decoder)
        return [row[:size] for row in rows] if self.with_raw_text else rows


class Keys(ExactSelect):
    """Reads the ids of some rows."""

    def __init__(self, schema: Schema, rows: QuerySet[Any], connection: Connection) -> None:
        super().__init__(schema, rows, [column.path for column in schema.key.columns], connection)
        self.schema = schema

    def ids(self, connection: Connection, *args: Any, **kwargs: Any) -> list[str]:
        """A row with no id cannot be indexed, and every count would be wrong without it."""
        try:
            return list(map(self.schema.key.id_of, self.rows(connection, *args, **kwargs)))
        except Exception as error:
            require_about_a_value(error)
            raise IndexUnavailable(
                f"A primary key of {self.schema.label} cannot be read: "
                f"{shorten(str(error), 200).rstrip('.')}. Correct or delete that row."
            ) from error


def _among(column: str, keys: Iterable[int]) -> str:
    """Drivers take longer to bind a list of integers than the database does to find them."""
    return f"{column} IN ({','.join(map(str, keys))})"


def key_columns_of(model: type[Model], connection: Connection) -> list[str]:
    quote, meta = connection.ops.quote_name, model._meta
    return [f"{quote(meta.db_table)}.{quote(field.column)}" for field in meta.pk_fields]  # type: ignore[arg-type]


class ByKeys:
    """The base of queries that are compiled once, with a gap for the test that picks their rows."""

    def __init__(self, schema: Schema, connection: Connection) -> None:
        self.schema = schema
        self.key_paths = [column.path for column in schema.key.columns]
        self.key_columns = key_columns_of(schema.model, connection)
        self.has_integer_key = [each.codec for each in schema.key.columns] == [INTEGER]
        self.gap = _KeysMarker(F(self.key_paths[0]), KEYS)

    def _test(
        self, connection: Connection, ids: Sequence[str], model: type[Model] | None = None
    ) -> tuple[str, list[Any]]:
        """Return the SQL that picks some rows, and its parameters. ``model`` may be a child."""
        column, *others = key_columns_of(model, connection) if model else self.key_columns
        if len(ids) > 1 and self.has_integer_key:
            return _among(column, map(decode_int, ids)), []
        keys = [value for row_id in ids for value in self._params(connection, row_id)]
        if not others:
            return f"{column} IN ({placeholders(len(ids))})", keys
        one = " AND ".join(f"{column} = %s" for column in self.key_columns)
        return " OR ".join([f"({one})"] * len(ids)), keys

    def _params(self, connection: Connection, row_id: str) -> list[Any]:
        key = self.schema.key
        pairs = zip(key.columns, key.key_of(row_id), strict=True)
        return [database_value(column.field, value, connection) for column, value in pairs]


class RowsByKey(ByKeys):
    """Reads the fields of a page that Redis does not store."""

    def __init__(self, schema: Schema, names: Sequence[str], connection: Connection) -> None:
        super().__init__(schema, connection)
        self.select = Select(indexed_rows(schema).filter(self.gap), names, connection)
        self.key_places = [names.index(field.attname) for field in schema.key.fields]

    def rows(self, connection: Connection, ids: Sequence[str]) -> dict[str, Any]:
        """Return those that exist and meet the condition, in the order of their ids."""
        if self.has_integer_key:  # Which saves encoding each row's key.
            keys: Sequence[Any] = list(map(decode_int, ids))
            if connection.vendor == "postgresql":  # It parses one array sooner than a list.
                test = f"{self.key_columns[0]} = ANY(%s)", ["{" + ",".join(map(str, keys)) + "}"]
            else:
                test = _among(self.key_columns[0], keys), []
            rows = self.select.rows(connection, *test)
            found = dict(zip(map(itemgetter(*self.key_places), rows), rows, strict=True))
        else:
            keys, id_of = ids, self.schema.key.id_of
            rows = self.select.rows(connection, *self._test(connection, ids))
            found = {id_of([row[place] for place in self.key_places]): row for row in rows}
        return {i: found[key] for i, key in zip(ids, keys, strict=True) if key in found}


def require_about_a_value(error: Exception) -> None:
    """Re-raise a database error, unless some row's value caused it."""
    if isinstance(error, Error | MemoryError) and not is_about_a_value(error):
        raise error


def database_value(field: Field, value: object, connection: Connection) -> object:
    """Adapt a value for the driver. get_prep_value() has already been applied to it."""
    if field.get_internal_type() == "DecimalField":
        return connection.ops.adapt_decimalfield_value(value, None, None)  # type: ignore[arg-type]
    # A subclass that converts here would convert a plain value for the second time.
    adapter = built_in(field) if isinstance(value, str | bytes | int | float) else type(field)
    return adapter.get_db_prep_value(field, value, connection, prepared=True)
