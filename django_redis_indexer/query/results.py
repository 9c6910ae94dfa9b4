"""From hits to what a QuerySet yields: out of their records if those suffice, else by one query."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import groupby
from operator import methodcaller
from typing import Any

from django.db import connections
from django.db.models import DateTimeField, QuerySet

from ..db.rows import RowsByKey, content_types, is_backend_converter
from ..schema.binding import Schema
from ..schema.paths import Column, canonical_path
from ..storage.encoding import END, NULL, has_conversion, overrides, value_field
from ..storage.steps import Steps
from ..sync.handle import IndexHandle, handle_of
from .compat import projections, queries, querysets
from .compat.projections import Projection
from .evaluation import Evaluation
from .redis import ranges
from .redis.hits import Hit
from .redis.reader import Reader
from .spec import Spec
from .sql.caches import uncached
from .sql.keysets import PlaceInList, key_in
from .translate import lists_keys

Convert = Callable[[Any], Any]
MAX_PAGE = 300  # The keys of so many rows fit in any database's statement.
_parse = json.JSONDecoder().raw_decode


def _from_db(field: Any, alias: str) -> list[Convert]:
    """Return what turns a value as it is stored into the one that the ORM gives."""
    plain, connection = value_field(field), connections[alias]
    steps: list[Convert] = []
    if isinstance(plain, DateTimeField) and connection.settings_dict["TIME_ZONE"]:
        steps.append(partial(_unless_none, methodcaller("astimezone", connection.timezone)))
    column = field.get_col(field.model._meta.db_table) if hasattr(field, "model") else field
    own = any(not is_backend_converter(each) for each in column.get_db_converters(connection))
    if own or has_conversion(field) or has_conversion(plain):
        steps.append(partial(_convert, column, alias))
    return steps


def _convert(column: Any, alias: str, value: Any) -> Any:
    """Ask for the converters each time, since they may depend on the request."""
    connection = connections[alias]
    for convert in column.get_db_converters(connection):
        value = value if is_backend_converter(convert) else convert(value, column, connection)
    return value


def _unless_none(convert: Convert, value: Any) -> Any:
    return None if value is None else convert(value)


@lru_cache(maxsize=1024)
def _stored_conversions(schema: Schema, alias: str) -> list[tuple[int, Convert]]:
    steps: list[tuple[int, Convert]] = []
    for position, (field, _, codec) in enumerate(schema.stored):
        loads: list[Convert] = [partial(_unless_none, codec.load)] if codec.load else []
        steps += [(position, convert) for convert in (*loads, *_from_db(field, alias))]
    return steps


def _converted(rows: list[Any], conversions: Sequence[tuple[int, Convert]]) -> list[Any]:
    for position, convert in conversions:
        for row in rows:
            row[position] = convert(row[position])
    return rows


def _stored_values(schema: Schema, alias: str, hits: Sequence[Hit]) -> Any:
    """Return None if a release that lacks one of the fields has written some of the rows."""
    rows, _ = _parse(f"[{','.join([hit[0].rpartition(END)[2] for hit in hits])}]")
    if schema.stored and not all(rows):
        return None
    conversions = _stored_conversions(schema, alias)
    return _converted(rows, conversions) if conversions else rows


@lru_cache(maxsize=1024)
def decoder(column: Column, alias: str) -> Convert:
    """Return the function from a column's encoded value to the value that the ORM gives."""
    conversions, plain = _from_db(column.field, alias), column.codec.decode

    def decode(key: str) -> Any:
        value = None if key == NULL else plain(key)
        for convert in conversions:
            value = convert(value)
        return value

    return decode


@lru_cache(maxsize=1024)
def _places(schema: Schema, names: tuple[str, ...]) -> list[int] | None:
    """Return these fields' places in a record: None if it lacks any, [] if it has just these."""
    stored = tuple(item.field.attname for item in schema.stored)
    if not set(names) <= set(stored):
        return None
    return [] if names == stored else [stored.index(name) for name in names]


def _selects_itself(field: Any) -> bool:
    """Tell whether a field writes its own SQL, which may differ from one request to the next."""
    selected = field.get_col(field.model._meta.db_table).output_field
    return overrides(field, "get_col") or overrides(selected, "get_col", "select_format")


@lru_cache(maxsize=256)
def _compiled_page(
    handle: IndexHandle, names: tuple[str, ...], _: Any
) -> tuple[RowsByKey, Any] | None:
    """Compile a page's query once, since compiling takes longer than both servers' answers.

    A change of settings brings a new handle, and so a new query.
    """
    schema, alias = handle.schema, handle.alias
    fields = list(map(schema.model._meta.get_field, names))
    if any(map(_selects_itself, fields)):
        return None
    conversions = [(n, each) for n, field in enumerate(fields) for each in _from_db(field, alias)]
    return RowsByKey(schema, names, connections[alias]), conversions


class Results(Evaluation):
    """A read of the rows themselves."""

    places: list[int] | None = None  # Of the fields in a record, unless only SQL has them.

    def hits(self, reader: Reader, spec: Spec) -> Steps[list[Hit]]:
        plan, self.scores = self.plan(spec), spec.scores
        self.projection: Projection = self.queryset._redis_projection
        kind, names, _ = self.projection
        if names is not None:
            self.places = _places(self.live_schema, names) if kind is projections.INSTANCES else []
        ids_suffice = self.places is None and not reader.unreadable
        return ranges.rows(reader, plan, spec.scores, spec.start, spec.stop, ids_suffice)

    def items(self, hits: Sequence[Hit]) -> Steps[list[Any]]:
        if not hits and self.projection.names is not None:  # Or Django may have an error to raise.
            return []
        self.runs_user_code = projections.runs_user_code(self.model)
        if self.runs_user_code:  # Which may use SQL, and so block.
            rows = yield partial(self._from_records, hits)
        else:
            rows = self._from_records(hits)
        return (yield partial(self._from_database, hits)) if rows is None else rows  # type: ignore[no-any-return]

    def _from_records(self, hits: Sequence[Hit]) -> list[Any] | None:
        """Return None if Redis does not hold all that is asked for."""
        (kind, names, computed), places = self.projection, self.places
        if names is None or places is None:
            return None
        if (rows := _stored_values(self.live_schema, self.alias, hits)) is None:
            return None
        whole = kind is projections.INSTANCES
        if whole and not (computed or places):
            return self._instances(names, rows, hits)
        meant = dict(computed)
        columns: Any = [
            self._column(meant.get(n, n), hits, rows) for n in (meant if whole else names)
        ]
        if None in columns:
            return None
        if not whole:
            return self.projection.items(columns)
        rows = [[row[n] for n in places] for row in rows] if places else rows
        made = self._instances(names, rows, hits)
        for name, column in zip(meant, columns, strict=True):
            for instance, value in zip(made, column, strict=True):
                setattr(instance, name, value)
        return made

    def _instances(self, names: Sequence[str], rows: list[Any], hits: Sequence[Hit]) -> list[Any]:
        made = projections.instances(self.queryset, self.alias, names, rows, self.runs_user_code)
        return self._scored(made, hits) if self.scores else made

    def _scored(self, instances: list[Any], hits: Sequence[Hit]) -> list[Any]:
        for position, score in enumerate(self.scores, 1):
            name, present = score.name, score.present
            for instance, hit in zip(instances, hits, strict=True):
                setattr(instance, name, present(hit[position]))
        return instances

    def _column(self, name: str, hits: Sequence[Hit], stored: list[Any]) -> list[Any] | None:
        for position, score in enumerate(self.scores, 1):
            if score.name == name:
                return [score.present(hit[position]) for hit in hits]
        path = canonical_path(self.live_schema.model, name)
        for position, item in enumerate(self.live_schema.stored):
            if item.path == path:
                return [row[position] for row in stored]
        cell = self.live_schema.cells.get(path)
        if not (cell and cell.column) or cell.group or cell.column.zoned or cell.column.key:
            return None
        if cell in self.retyped or cell.column.has_loose_equality:  # Its codec may round it.
            return None
        decode = decoder(cell.column, self.alias)
        return [decode(hit[0].split(END, cell.position + 1)[cell.position]) for hit in hits]

    def _from_database(self, hits: Sequence[Hit]) -> list[Any]:
        """An instance defers a field whose value cannot be read, so that the page does not fail."""
        runs = [(fields, list(run)) for fields, run in groupby(hits, self._unreadable_fields)]
        return [item for fields, run in runs or [([], [])] for item in self._by_keys(run, fields)]

    def _unreadable_fields(self, hit: Hit) -> list[str]:
        schema = self.schema
        if not (hit[0].endswith(f"{END}[]") and self.projection.has_instances):
            return []
        names, model = schema.unreadable_in(hit[0].split(END)), schema.model
        fields = (field.name for field in model._meta.concrete_fields)
        return [name for name in fields if canonical_path(model, name) in names]

    def _by_keys(self, hits: Sequence[Hit], deferred: Sequence[str]) -> list[Any]:
        """A row that was deleted, or hidden from the manager, a moment ago is left out."""
        schema = self.schema
        by_id = {hit[0].partition(END)[0]: hit for hit in hits}
        kind, names, computed = self.projection
        lazy = self.lazy
        plain = lazy and lazy.has_every_row and kind is projections.INSTANCES and not computed
        ready = None
        if plain and names and len(hits) <= MAX_PAGE and not deferred:
            ready = _compiled_page(handle_of(schema, self.alias), names, content_types(schema))
        if names and ready:
            select, conversions = ready
            loaded = select.rows(connections[self.alias], list(by_id))
            values = [*loaded.values()]
            values = _converted(list(map(list, values)), conversions) if conversions else values
            return self._instances(names, values, [by_id[row_id] for row_id in loaded])
        rows = querysets.on_database(
            self.queryset._redis_built(False)._redis_as_own_class(), self.alias
        )
        rows = QuerySet.defer(rows, *deferred) if deferred else rows
        instances = self.projection.has_instances
        # Scores are set afterwards if they can be, since SQL is slow to give many of them.
        querysets.unchosen(rows, lists_keys, [each.name for each in self.scores if instances])
        rows.query.add_q(key_in(schema, list(by_id)))
        rows.query.numbers = {
            score.name: {row_id: score.to_sql(hit[n]) for row_id, hit in by_id.items()}
            for n, score in enumerate(self.scores, 1)
        }
        with uncached():
            if not (instances or self.projection.is_djangos):  # Its items may not tell their keys.
                queries.set_order(rows.query, [PlaceInList(schema, tuple(by_id)).asc()])
                return projections.fetch(rows)
            found = {schema.key.id_for(pk): row for pk, row in projections.fetch_with_keys(rows)}
        kept = [row_id for row_id in by_id if row_id in found]
        made = [found[row_id] for row_id in kept]
        return self._scored(made, [by_id[i] for i in kept]) if instances else made
