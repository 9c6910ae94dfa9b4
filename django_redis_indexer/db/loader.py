"""Read rows from the database, as records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from itertools import chain
from math import inf
from textwrap import shorten
from typing import Any

from django.db import Error
from django.db.models import (
    F,
    IntegerField,
    Model,
    QuerySet,
)
from django.db.models.expressions import Col

from ..compat.expressions import every_row, expression_for
from ..engine.structures import Values
from ..schema.binding import Schema
from ..schema.children import NAME as CHILD_MODELS
from ..schema.sources import Source
from ..storage.encoding import value_field
from .connections import (
    Connection,
    Run,
    execute,
    execute_logged,
    placeholders,
    savepoint,
)
from .functions import Outcome, Reuse, outcomes
from .rows import (
    KEYS,
    Among,
    ByKeys,
    ExactSelect,
    Keys,
    Select,
    condition_of,
    converters,
    indexed_rows,
    key_columns_of,
    require_about_a_value,
)
from .visibility import NotVisible


class Loader(ByKeys):
    """Reads rows as records."""

    def __init__(self, schema: Schema, connection: Connection) -> None:
        super().__init__(schema, connection)
        groups: dict[str | None, list[str]] = {None: [item.path for item in schema.stored]}
        self.functions = schema.functions
        for column in (each for each in schema.columns.values() if not each.in_python):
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
        reuse: Reuse | None = None,
    ) -> dict[str, str]:
        """Return the records of those rows that exist and meet the condition.

        ``complaints`` is told what is wrong with each row that has an unreadable value.
        """
        more = self._outcomes(connection, ids, run, reuse)
        records, held = None, reuse.records if reuse and reuse.is_alike else None
        try:
            if not any(outcome.errors for outcome in more.values()):
                # An expression may fail for one row, as by dividing by zero.
                with savepoint(connection) if self.schema.computed else nullcontext():
                    rows = self._with(more, self._values(connection, ids, run))
                    records = self.schema.records(rows, held)
        except Exception as error:
            require_about_a_value(error)
        if records is None:
            records, errors = self._salvaged(connection, ids, run, more)
            if complaints is not None:
                complaints.update(errors)
        if not more:
            return records
        return {
            i: more[i].finish(record) for i, record in records.items() if not more[i].is_skipped
        }

    def _outcomes(
        self, connection: Connection, ids: Sequence[str], run: Run, reuse: Reuse | None
    ) -> dict[str, Outcome]:
        """Return the values that no column has: those of functions, and a row's child models."""
        schema = self.schema
        if not (ids and (self.functions or schema.children)):
            return {}
        children = self._children(connection, ids, run)
        by_model = defaultdict(list)
        for row_id in ids if self.functions else ():
            deepest = max(children[row_id], key=lambda c: len(c.__mro__), default=schema.model)
            by_model[deepest].append(row_id)

        def rows_of(model: "type[Model]", some: Sequence[str]) -> QuerySet[Any]:
            rows = every_row(schema, model).filter(condition_of(schema))
            test, keys = self._test(connection, some, model)
            return rows.extra(where=[test], params=keys)

        found = outcomes(schema, connection, by_model, rows_of, reuse) if by_model else {}
        for row_id in ids:
            own = found[row_id] = found.get(row_id) or Outcome()
            own.values = {function.name: None for function in self.functions} | own.values
            own.values[CHILD_MODELS] = " ".join(
                sorted(c._meta.label_lower for c in children[row_id])
            )
        return found

    def _children(
        self, connection: Connection, ids: Sequence[str], run: Run
    ) -> defaultdict[str, list[Any]]:
        """Return the children that have each row. Joins would not do: MySQL takes only 61."""
        models, found = [*self.schema.children], defaultdict[str, list[Any]](list)
        selects, params, field = [], [], self.schema.key.columns[0].field
        for number, model in enumerate(models):
            (key,), (test, keys) = (
                key_columns_of(model, connection),
                self._test(connection, ids, model),
            )
            table = connection.ops.quote_name(model._meta.db_table)
            selects.append(f"SELECT {number}, {key} FROM {table} WHERE {test}")
            params += keys
        column = field.get_col("")
        for number, key in run(connection, " UNION ALL ".join(selects), params) if models else ():
            for convert in converters(column, connection):
                key = convert(key, column, connection)
            found[self.schema.key.id_of([key])].append(models[number])
        return found

    def _with(self, more: Mapping[str, Outcome], rows: list[Values]) -> list[Values]:
        id_in = self.schema.key.id_in
        return [values | more[id_in(values)].values for values in rows] if more else rows

    def readable(
        self,
        connection: Connection,
        ids: Sequence[str],
        condition: str = "",
        reuse: Reuse | None = None,
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Return the records, and what is wrong with each row that has an unreadable value.

        Raise NotVisible unless the ``condition`` of a View holds.
        """

        def run(connection: Connection, sql: str, params: Sequence[Any]) -> list[Any]:
            return execute(connection, sql + condition, params)

        errors: dict[str, str] = {}
        records = self.records(connection, ids, run, errors, reuse)
        # Where the condition fails, the rows only seem to be gone.
        may_be_hidden = condition and (self.groups[1:] or errors or len(records) < len(ids))
        if may_be_hidden and not run(connection, "SELECT 1 WHERE true", ()):
            raise NotVisible(
                f"This session no longer sees the tables of {self.schema.label} whole."
            )
        return records, errors

    def _salvaged(
        self, connection: Connection, ids: Sequence[str], run: Run, more: Mapping[str, Outcome]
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
        by_id = {self.schema.key.id_in(values): values for values in self._with(more, rows)}
        for row_id, outcome in more.items():
            errors[row_id] |= outcome.errors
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
            require_about_a_value(error)
            if len(ids) == 1:
                yield ids[0], str(error)
                return
            for half in ids[: len(ids) // 2], ids[len(ids) // 2 :]:
                yield from self._failures(connection, half, run, paths)

    def _select(self, connection: Connection, paths: tuple[str, ...]) -> Select:
        if paths not in self._selects:
            rows = indexed_rows(self.schema).filter(self.gap)
            self._selects[paths] = ExactSelect(
                self.schema, rows, [*self.key_paths, *paths], connection
            )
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
        parts = expression_for(rows.query, path).flatten()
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
        rows = self.key_list.sql.replace(KEYS, "1 = 1") + (f" LIMIT {at_most}" if at_most else "")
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
        rows: QuerySet[Any] = QuerySet(self.schema.model).filter(Among(F(source.path), values))
        select = Keys(self.schema, rows.distinct() if most < inf else rows, connection)
        select.sql += f" LIMIT {int(most) + 1}" if most < inf else ""
        return select.ids(connection)


def _spells_key(source: Source, key_fields: Sequence[Any]) -> bool:
    """Text will not do, since under some collations "abc" may refer to the row "ABC"."""
    is_key = [source.path] == [field.name for field in key_fields]
    return is_key and isinstance(value_field(source.fields[0]), IntegerField)
