"""Read rows from the database, as records. The SQL is compiled once for each index."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from copy import copy
from functools import lru_cache
from itertools import chain
from math import inf
from operator import itemgetter
from textwrap import shorten
from typing import Any

from django.apps import apps
from django.db import Error
from django.db.backends.base.operations import BaseDatabaseOperations
from django.db.models import (
    DateTimeField,
    Exists,
    F,
    Func,
    IntegerField,
    Lookup,
    OuterRef,
    Q,
    QuerySet,
    TextField,
)
from django.db.models.expressions import Col
from django.db.models.functions import Cast
from django.db.models.sql.constants import LOUTER
from django.utils import timezone

from ..engine.structures import Values
from ..exceptions import IndexUnavailable
from ..schema.binding import Schema
from ..schema.expressions import Computed, every_row
from ..schema.paths import Column, split_path
from ..schema.sources import Source, condition_paths, sources_of
from ..storage.encoding import INTEGER, built_in, decode_int, value_field
from .connections import (
    Connection,
    Run,
    execute,
    execute_logged,
    is_about_a_value,
    placeholders,
    savepoint,
)
from .visibility import NotVisible

_KEYS = "redis_indexer_keys"  # Marks the place of the test for the wanted keys.
_SHORT_JSON = 1500  # Characters. They are too few for a number or a nesting that Python refuses.


def indexed_rows(schema: Schema) -> QuerySet[Any]:
    """Return the rows that meet the condition, whatever the model's own managers hide."""
    return every_row(schema).filter(condition_of(schema))


def condition_of(schema: Schema) -> Q:
    """Return the condition as a filter that repeats no row, and minds no active time zone."""
    if not schema.condition:
        return Q()
    paths = [split_path(schema.model, path) for path in condition_paths(schema)]
    meeting: QuerySet[Any] = QuerySet(schema.model)
    if any(_is_zoned(*path) for path in paths):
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


def _is_zoned(fields: Sequence[Any], rest: Sequence[str]) -> bool:
    moment = value_field(fields[-1]) if fields and rest and fields[-1].concrete else None
    return isinstance(moment, DateTimeField) and moment.get_transform(rest[0]) is not None


class _InDefaultZone(Exists):
    """A condition on a part of a datetime means the same whichever time zone is active."""

    def as_sql(self, *args: Any, **kwargs: Any) -> Any:
        with timezone.override(timezone.get_default_timezone()):
            return super().as_sql(*args, **kwargs)


def is_backend_converter(converter: Any) -> bool:
    """Most fields list only their from_db_value(), but DurationField lists the backend's too."""
    return isinstance(getattr(converter, "__self__", None), BaseDatabaseOperations)


def _converters(expression: Any, connection: Connection) -> list[Any]:
    own = expression.get_db_converters(connection)
    kept = filter(is_backend_converter, own) if isinstance(expression, Col) else own
    if isinstance(expression, Computed):
        fields = expression.output_field.get_db_converters(connection)
        kept = [each for each in own if each not in fields or is_backend_converter(each)]
    return [*connection.ops.get_db_converters(expression), *kept]


class _KeysMarker(Lookup):
    """A lookup, since MySQL's compiler compares any other condition with TRUE."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return f"({_KEYS})", ()


class _Among(Lookup):
    """Like ``__in``, for values as the database holds them, which must not be prepared again."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        field = value_field(self.lhs.output_field)
        values = [database_value(field, value, connection) for value in self.rhs]
        column, params = compiler.compile(self.lhs)
        return f"{column} IN ({placeholders(len(values))})", (*params, *values)


def _with_outer_joins(rows: Any) -> Any:
    """Keep the rows whose foreign key leads nowhere, as one with no constraint may."""
    for alias, join in rows.query.alias_map.items():
        relation = getattr(join, "join_field", None)
        loose = getattr(relation, "db_constraint", True) is False
        if loose or (relation and rows.query.alias_map[join.parent_alias].join_type == LOUTER):
            rows.query.alias_map[alias] = join.promote()
    return rows


class Select:
    """A compiled query whose values are as the database holds them, without from_db_value()."""

    def __init__(
        self,
        rows: QuerySet[Any],
        paths: Sequence[str],
        connection: Connection,
        limit: Any = None,
        expressions: Mapping[str, Any] | None = None,  # To select in place of some paths.
    ) -> None:
        self.paths = paths
        selected = [(expressions or {}).get(path) or path for path in paths]
        query = _with_outer_joins(rows.values_list(*selected).order_by()[:limit]).query
        compiler = query.get_compiler(None, connection, False)
        with timezone.override(None):
            self.sql, self.params = compiler.as_sql()
        self.converted = [
            (position, expression)
            for position, (expression, _, _) in enumerate(compiler.select)
            if _converters(expression, connection)
        ]

    def rows(
        self,
        connection: Connection,
        test: str = "",
        keys: Sequence[Any] = (),
        run: Run = execute_logged,
    ) -> list[Any]:
        rows = run(connection, self.sql.replace(_KEYS, test), (*self.params, *keys))
        rows = list(map(list, rows)) if self.converted else rows
        for position, expression in self.converted:
            # Threads share a Select, but not its converters: GeoDjango's hold a thread's reader.
            for converter in _converters(expression, connection):
                for row in rows:
                    row[position] = converter(row[position], expression, connection)
        return rows

    def count(self, connection: Connection) -> int:
        sql = f"SELECT COUNT(*) FROM ({self.sql}) counted"
        return int(execute(connection, sql, self.params)[0][0])


def _witness(column: Column, vendor: str) -> Func | None:
    """Return what selects a column's text where its value may stand for another, if it ever may."""
    if vendor != "postgresql":  # MySQL's '0000-00-00' and SQLite's 'junk' are read as None.
        is_temporal = column.codec.kind in ("date", "datetime", "time")
        return Cast(column.path, TextField()) if is_temporal else None
    if column.codec.kind != "duration":
        return None
    # Twelve months make 360 days in a comparison, and 365 in the driver.
    template = "substring((%(expressions)s)::text FROM '^.*(?:year|mon).*')"
    return Func(F(column.path), template=template, output_field=TextField())


class _Exact(Select):
    """Also raises for the unreadable values that the driver lets through."""

    def __init__(
        self, schema: Schema, rows: QuerySet[Any], paths: Sequence[str], connection: Connection
    ) -> None:
        columns = {at: schema.columns[p] for at, p in enumerate(paths) if p in schema.columns}
        witnesses = {at: w for at, c in columns.items() if (w := _witness(c, connection.vendor))}
        more = {f"witness {at}": witness for at, witness in witnesses.items()}
        keys = {column.path: column.key for column in columns.values()}
        super().__init__(rows, [*paths, *more], connection, None, keys | more)
        self.paths, self.witnessed = paths, list(witnesses)
        self.documents = [
            (paths.index(item.path), getattr(value_field(item.field), "decoder", None))
            for item in schema.stored
            if item.codec.kind == "json" and item.path in paths
        ]

    def rows(self, connection: Connection, *args: Any, **kwargs: Any) -> list[Any]:
        rows, size = super().rows(connection, *args, **kwargs), len(self.paths)
        for beside, at in enumerate(self.witnessed, size):
            for row in rows:
                if row[beside] is not None and (
                    row[at] is None or connection.vendor == "postgresql"
                ):
                    raise ValueError(f"Python has no exact value for {row[beside]!r}.")
        for at, decoder in self.documents:
            for row in rows:
                if isinstance(row[at], str) and len(row[at]) > _SHORT_JSON:
                    with suppress(json.JSONDecodeError):  # The field then gives the text.
                        json.loads(row[at], cls=decoder)
        return [row[:size] for row in rows] if self.witnessed else rows


class Keys(_Exact):
    """Reads the ids of some rows."""

    def __init__(self, schema: Schema, rows: QuerySet[Any], connection: Connection) -> None:
        super().__init__(schema, rows, [column.path for column in schema.key.columns], connection)
        self.schema = schema

    def ids(self, connection: Connection, *args: Any, **kwargs: Any) -> list[str]:
        """A row with no id cannot be indexed, and every count would be wrong without it."""
        try:
            return list(map(self.schema.key.id_of, self.rows(connection, *args, **kwargs)))
        except Exception as error:
            _require_about_a_value(error)
            raise IndexUnavailable(
                f"A primary key of {self.schema.label} cannot be read: "
                f"{shorten(str(error), 200).rstrip('.')}. Correct or delete that row."
            ) from error


class _ByKeys:
    """The base of queries that are compiled once, with a gap for the test that picks their rows."""

    def __init__(self, schema: Schema, connection: Connection) -> None:
        self.schema = schema
        self.key_paths = [column.path for column in schema.key.columns]
        quote, table = connection.ops.quote_name, schema.model._meta.db_table
        self.key_columns = [f"{quote(table)}.{quote(field.column)}" for field in schema.key.fields]
        self.has_integer_key = [each.codec for each in schema.key.columns] == [INTEGER]
        self.gap = _KeysMarker(F(self.key_paths[0]), _KEYS)

    def _test(self, connection: Connection, ids: Sequence[str]) -> tuple[str, list[Any]]:
        """Return the SQL that picks some rows, and its parameters."""
        column, *others = self.key_columns
        if len(ids) > 1 and self.has_integer_key:
            return self._among(map(decode_int, ids)), []
        keys = [value for row_id in ids for value in self._params(connection, row_id)]
        if not others:
            return f"{column} IN ({placeholders(len(ids))})", keys
        one = " AND ".join(f"{column} = %s" for column in self.key_columns)
        return " OR ".join([f"({one})"] * len(ids)), keys

    def _among(self, keys: Iterable[int]) -> str:
        """Drivers take longer to bind a list of integers than the database does to find them."""
        return f"{self.key_columns[0]} IN ({','.join(map(str, keys))})"

    def _params(self, connection: Connection, row_id: str) -> list[Any]:
        key = self.schema.key
        pairs = zip(key.columns, key.key_of(row_id), strict=True)
        return [database_value(column.field, value, connection) for column, value in pairs]


class RowsByKey(_ByKeys):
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
                test = self._among(keys), []
            rows = self.select.rows(connection, *test)
            found = dict(zip(map(itemgetter(*self.key_places), rows), rows, strict=True))
        else:
            keys, id_of = ids, self.schema.key.id_of
            rows = self.select.rows(connection, *self._test(connection, ids))
            found = {id_of([row[place] for place in self.key_places]): row for row in rows}
        return {i: found[key] for i, key in zip(ids, keys, strict=True) if key in found}


class Loader(_ByKeys):
    """Reads rows as records."""

    def __init__(self, schema: Schema, connection: Connection) -> None:
        super().__init__(schema, connection)
        groups: dict[str | None, list[str]] = {None: [item.path for item in schema.stored]}
        for column in schema.columns.values():
            groups.setdefault(None if column.is_array else column.group, []).append(column.path)
        # The paths of the row itself, and then those of each to-many relation.
        self.groups = [
            tuple(path for path in dict.fromkeys(group) if path not in self.key_paths)
            for group in groups.values()
        ]
        self._selects: dict[tuple[str, ...], Select] = {}
        for paths in self.groups:
            self._select(connection, paths)
        self.key_list = Keys(schema, QuerySet(schema.model).filter(self.gap), connection)

    def records(
        self,
        connection: Connection,
        ids: Sequence[str],
        run: Run = execute_logged,
        complaints: dict[str, str] | None = None,
    ) -> dict[str, str]:
        """Return the records of those rows that exist and meet the condition.

        ``complaints`` is told what is wrong with each row that has an unreadable value.
        """
        try:
            # An expression may fail for one row, as by dividing by zero.
            with savepoint(connection) if self.schema.computed else nullcontext():
                return self.schema.records(self._values(connection, ids, run))
        except Exception as error:
            _require_about_a_value(error)
        records, errors = self._salvaged(connection, ids, run)
        if complaints is not None:
            complaints.update(errors)
        return records

    def readable(
        self, connection: Connection, ids: Sequence[str], condition: str = ""
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Return the records, and what is wrong with each row that has an unreadable value.

        Raise NotVisible unless the ``condition`` of a View holds.
        """

        def run(connection: Connection, sql: str, params: Sequence[Any]) -> list[Any]:
            return execute(connection, sql + condition, params)

        errors: dict[str, str] = {}
        records = self.records(connection, ids, run, errors)
        # Where the condition fails, the rows only seem to be gone.
        unsure = condition and (self.groups[1:] or errors or len(records) < len(ids))
        if unsure and not run(connection, "SELECT 1 WHERE true", ()):
            raise NotVisible(
                f"This session no longer sees the tables of {self.schema.label} whole."
            )
        return records, errors

    def _salvaged(
        self, connection: Connection, ids: Sequence[str], run: Run
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Find the values that fail, and read the rows without them."""
        paths = list(chain.from_iterable(self.groups))
        errors: defaultdict[str, dict[str, str]] = defaultdict(dict)
        rows = []
        for row_id, text in self._failures(connection, ids, run, ()):  # The condition fails.
            errors[row_id] = dict.fromkeys(paths or ["condition"], text)
            key = dict(zip(self.key_paths, self.schema.key.key_of(row_id), strict=True))
            rows.append(self._with_blanks(key, paths))
        ids = [row_id for row_id in ids if row_id not in errors]
        for path in paths if ids else ():
            for row_id, text in self._failures(connection, ids, run, (path,)):
                errors[row_id][path] = text
        alike: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for row_id in ids:
            alike[tuple(errors[row_id])].append(row_id)
        for unreadable, some in alike.items():
            found = self._values(connection, some, run, unreadable)
            rows += [self._with_blanks(values, unreadable) for values in found]
        by_id = {self.schema.key.id_in(values): values for values in rows}
        records = {i: self.schema.partial_record(values, errors[i]) for i, values in by_id.items()}
        return records, {i: self._complaint(i, errors[i]) for i in records if errors[i]}

    def _with_blanks(self, values: Values, unreadable: Sequence[str]) -> Values:
        own, *relations = self.groups
        values |= {path: None for path in own if path in unreadable}
        for paths in relations:
            rows = max((len(values[path]) for path in paths if path in values), default=1)
            values |= {path: [None] * rows for path in paths if path in unreadable}
        return values

    def _complaint(self, row_id: str, errors: dict[str, str]) -> str:
        key, (name, error) = self.schema.key.key_of(row_id), next(iter(errors.items()))
        return (
            f"Row {', '.join(map(repr, key))} of {self.schema.label} has a value for {name!r} "
            f"that cannot be read: {shorten(error, 200).rstrip('.')}."
        )

    def _failures(
        self, connection: Connection, ids: Sequence[str], run: Run, paths: tuple[str, ...]
    ) -> Iterator[tuple[str, str]]:
        """Yield each row that cannot be read at one path, or even at none, with the error."""
        column = self.schema.columns.get(paths[0]) if paths else None
        try:
            with savepoint(connection):
                select = self._select(connection, paths)
                for row in select.rows(connection, *self._test(connection, ids), run):
                    if column and not column.is_array:
                        column.encode(row[-1])
        except Exception as error:
            if not (paths or isinstance(error, Error)):
                raise
            _require_about_a_value(error)
            if len(ids) == 1:
                yield ids[0], str(error)
                return
            for half in ids[: len(ids) // 2], ids[len(ids) // 2 :]:
                yield from self._failures(connection, half, run, paths)

    def _select(self, connection: Connection, paths: tuple[str, ...]) -> Select:
        if paths not in self._selects:
            rows = indexed_rows(self.schema).filter(self.gap)
            self._selects[paths] = _Exact(self.schema, rows, [*self.key_paths, *paths], connection)
        return self._selects[paths]

    def _values(
        self, connection: Connection, ids: Sequence[str], run: Run, unreadable: Sequence[str] = ()
    ) -> list[Values]:
        """Read the rows, without the ``unreadable`` paths."""
        test, keys = self._test(connection, ids)
        own, *relations = (tuple(p for p in paths if p not in unreadable) for paths in self.groups)
        select, size = self._select(connection, own), len(self.key_paths)
        rows = select.rows(connection, test, keys, run)
        values = [dict(zip(select.paths, row, strict=False)) for row in rows]
        if not relations:
            return values
        found = {tuple(row[:size]): each for row, each in zip(rows, values, strict=True)}
        for paths in filter(None, relations):
            related = self._select(connection, paths).rows(connection, test, keys, run)
            self._add_related(found, paths, related)
        return list(found.values())

    def related_values(
        self, connection: Connection, path: str, ids: Sequence[str], run: Run
    ) -> dict[tuple[Any, ...], Any]:
        """Return the values at a to-many path of some rows, by the key of the row that has each."""
        rows = every_row(self.schema).filter(self.gap)
        parts = rows.query.resolve_ref(path).flatten()
        column = next(part for part in parts if isinstance(part, Col))
        fields = column.target.model._meta.pk_fields
        keys = {f"key {n}": field.get_col(column.alias) for n, field in enumerate(fields)}
        select = Select(rows, [*keys, path], connection, None, keys)
        found = select.rows(connection, *self._test(connection, ids), run)
        return {tuple(row[:-1]): row[-1] for row in found if row[-1] is not None}

    def _add_related(self, found: dict[Any, Values], paths: Sequence[str], rows: list[Any]) -> None:
        size = len(self.key_paths)
        related: dict[tuple[Any, ...], list[Any]] = {}
        for row in rows:
            related.setdefault(tuple(row[:size]), []).append(row[size:])
        encoders = [self.schema.columns[path].encode for path in paths]
        for key, values in found.items():
            # Sorted, so that a record is the same whichever plan the database chose.
            ordered = sorted(
                related.get(key, [[None] * len(paths)]),
                key=lambda row: [
                    encode(value) for encode, value in zip(encoders, row, strict=True)
                ],
            )
            values.update(zip(paths, map(list, zip(*ordered, strict=True)), strict=True))

    def every_id(
        self, connection: Connection, batch: int, after: str | None = None
    ) -> Iterator[list[str]]:
        """Yield the table's ids in batches, in the database's order of keys and with no OFFSET.

        With ``after``, start after that id, whose row need not exist.
        """
        names, columns = self.key_columns, ", ".join(self.key_columns)
        select = copy(self.key_list)
        select.sql = f"{select.sql} ORDER BY {columns} LIMIT {batch:d}"

        def beyond(row_id: str | None) -> tuple[str, list[Any]]:
            if row_id is None:
                return "1 = 1", []
            key = self._params(connection, row_id)
            if connection.vendor != "mysql":
                return f"({columns}) > ({placeholders(len(key))})", key
            # MariaDB scans the index from its start for (a, b) > (x, y), but seeks for
            # a > x OR (a = x AND b > y). With PostgreSQL it is the other way round.
            ways: list[str] = []
            params: list[Any] = []
            for place, name in enumerate(names):
                ties = [f"{earlier} = %s" for earlier in names[:place]]
                ways.append(" AND ".join([*ties, f"{name} > %s"]))
                params += key[: place + 1]
            return " OR ".join(f"({way})" for way in ways), params

        while ids := select.ids(connection, *beyond(after), run=execute):
            after = ids[-1]
            yield ids

    def count(self, connection: Connection, at_most: int | None = None) -> int:
        rows = self.key_list.sql.replace(_KEYS, "1 = 1") + (f" LIMIT {at_most}" if at_most else "")
        return int(execute(connection, f"SELECT COUNT(*) FROM ({rows}) counted", ())[0][0])

    def affected(
        self, connection: Connection, source: Source, keys: Iterable[Any], most: float = inf
    ) -> list[str]:
        """Return the ids of the rows that a change to these keys of a source may have changed.

        If they are more than ``most``, some may be left out, but more than that are returned.
        """
        key, keys = self.schema.key, source.as_in_path(keys)
        if not keys or source.path == "pk" or _spells_key(source, key.fields):
            return [key.id_of(values) for values in keys]
        values = [value for (value,) in keys]
        rows: QuerySet[Any] = QuerySet(self.schema.model).filter(_Among(F(source.path), values))
        select = Keys(self.schema, rows.distinct() if most < inf else rows, connection)
        select.sql += f" LIMIT {int(most) + 1}" if most < inf else ""
        return select.ids(connection)


def _require_about_a_value(error: Exception) -> None:
    """Raise it again if it is the database's, and no row's value has caused it."""
    if isinstance(error, Error | MemoryError) and not is_about_a_value(error):
        raise error


def _spells_key(source: Source, key_fields: Sequence[Any]) -> bool:
    """Text will not do, since under some collations "abc" may refer to the row "ABC"."""
    is_key = [source.path] == [field.name for field in key_fields]
    return is_key and isinstance(value_field(source.fields[0]), IntegerField)


def database_value(field: Any, value: Any, connection: Connection) -> Any:
    """Adapt a value for the driver. get_prep_value() has already been applied to it."""
    if field.get_internal_type() == "DecimalField":
        return connection.ops.adapt_decimalfield_value(value, None, None)
    # A subclass that converts here would convert a plain value for the second time.
    adapter = built_in(field) if isinstance(value, str | bytes | int | float) else type(field)
    return adapter.get_db_prep_value(field, value, connection, prepared=True)
