"""From hits to what a QuerySet yields: out of their records if those suffice, else by one query."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from django.db import connections, models
from django.db.models import F, Model, QuerySet, signals
from django.db.models.base import ModelState
from django.db.models.query import (
    FlatValuesListIterable,
    ModelIterable,
    NamedValuesListIterable,
    ValuesIterable,
    ValuesListIterable,
)
from django.db.models.utils import create_namedtuple_class
from django.utils.inspect import func_supports_parameter

from ..indexes.base import Measure
from ..indexes.columns import canonical_path
from ..indexes.schema import Schema
from ..storage.encoding import END, NULL
from ..sync.rows import is_backend_converter, meeting_condition
from .hits import Hit
from .keysets import ByKey, key_in, known
from .shapes import Shape

Convert = Callable[[Any], Any]
FETCH_ONE = getattr(models, "FETCH_ONE", None)  # From Django 6.1.


def _from_db(field: Any, alias: str) -> list[Convert]:
    """Return the field's own conversions, such as from_db_value()."""
    connection = connections[alias]
    column = field.get_col(field.model._meta.db_table) if hasattr(field, "model") else None
    found = (column or field).get_db_converters(connection)
    return [partial(_convert, one, column, alias) for one in found if not is_backend_converter(one)]


def _convert(convert: Any, column: Any, alias: str, value: Any) -> Any:
    return convert(value, column, connections[alias])


def _unless_none(convert: Convert, value: Any) -> Any:
    return None if value is None else convert(value)


@lru_cache(maxsize=1024)
def _stored_conversions(schema: Schema, alias: str) -> list[tuple[int, Convert]]:
    steps: list[tuple[int, Convert]] = []
    for position, (field, _, codec) in enumerate(schema.stored):
        loads: list[Convert] = [partial(_unless_none, codec.load)] if codec.load else []
        steps += [(position, convert) for convert in (*loads, *_from_db(field, alias))]
    return steps


def stored_values(schema: Schema, alias: str, hits: Sequence[Hit]) -> list[list[Any]]:
    rows: list[list[Any]] = json.loads(f"[{','.join([hit[0].rpartition(END)[2] for hit in hits])}]")
    for position, convert in _stored_conversions(schema, alias):
        for row in rows:
            row[position] = convert(row[position])
    return rows


def decoder(schema: Schema, path: str, alias: str) -> Convert:
    """Return the function from a key in the cell of a column to the value that the ORM gives."""
    column = schema.columns[path]
    conversions = _from_db(column.field, alias)

    def decode(key: str) -> Any:
        value = None if key == NULL else column.codec.decode(key)
        for convert in conversions:
            value = convert(value)
        return value

    return decode


@lru_cache(maxsize=1024)
def _is_ordinary(model: Any) -> bool:
    setters = (
        getattr(type(getattr(model, f.attname, None)), "__set__", None) for f in model._meta.fields
    )
    return (
        model.from_db.__func__ is Model.from_db.__func__  # type: ignore[attr-defined]
        and all(
            getattr(model, n) is getattr(Model, n) for n in ("__new__", "__init__", "__setattr__")
        )
        and all(not setter or setter.__module__.startswith("django.db.") for setter in setters)
    )


def runs_user_code(model: Any) -> bool:
    """Tell whether making an instance does more than set its attributes."""
    inits = signals.pre_init, signals.post_init
    return not _is_ordinary(model) or any(s.receivers and s.has_listeners(model) for s in inits)


def _instances(model: Any, alias: str, names: Sequence[str], rows: list[Any]) -> list[Any]:
    if runs_user_code(model):
        from_db = model.from_db
        if FETCH_ONE and func_supports_parameter(from_db, "fetch_mode"):
            from_db = partial(from_db, fetch_mode=FETCH_ONE)
        return [from_db(alias, names, row) for row in rows]
    made, new = [], object.__new__
    for row in rows:
        instance, state = new(model), new(ModelState)
        state.db, state.adding = alias, False
        instance.__dict__ = fields = dict(zip(names, row))  # noqa: B905
        fields["_state"] = state
        made.append(instance)
    return made


@lru_cache(maxsize=1024)
def _attribute_names(schema: Schema) -> list[str]:
    return [item.field.attname for item in schema.stored]


class Results:
    def __init__(
        self, schema: Schema, model: Any, alias: str, measures: Sequence[Measure], shape: Shape
    ) -> None:
        self.schema, self.model, self.alias = schema, model, alias
        self.measures, self.shape = measures, shape

    def from_records(self, hits: Sequence[Hit]) -> list[Any] | None:
        """Return None if Redis does not hold all that is asked for."""
        schema, shape = self.schema, self.shape.sample
        if not self.shape.only_fields:
            return None
        if shape is not None and shape._iterable_class is not ModelIterable:
            return self._values(hits)
        names, fields = _attribute_names(schema), self.model._meta.concrete_fields
        if shape is None:
            if len(names) < len(fields):
                return None
            rows = stored_values(schema, self.alias, hits)
        else:
            mask = shape.query.get_select_mask()
            wanted = [field.attname for field in fields if not mask or field in mask]
            if not set(wanted) <= set(names):
                return None
            places, names = [names.index(name) for name in wanted], wanted
            rows = [[row[n] for n in places] for row in stored_values(schema, self.alias, hits)]
        return self._measured(_instances(self.model, self.alias, names, rows), hits)

    def _measured(self, instances: list[Any], hits: Sequence[Hit]) -> list[Any]:
        for position, measure in enumerate(self.measures, 1):
            name, present = measure.name, measure.present
            for instance, hit in zip(instances, hits, strict=True):
                setattr(instance, name, present(hit[position]))
        return instances

    def _values(self, hits: Sequence[Hit]) -> list[Any] | None:
        every = [field.attname for field in self.model._meta.concrete_fields]
        names = self.shape.sample._fields or [*every, *(measure.name for measure in self.measures)]
        stored = stored_values(self.schema, self.alias, hits)
        columns: Any = [self._column(name, hits, stored) for name in names]
        if None in columns:
            return None
        kind, rows = self.shape.sample._iterable_class, zip(*columns, strict=True)
        if kind is ValuesIterable:
            return [dict(zip(names, row, strict=True)) for row in rows]
        if kind is NamedValuesListIterable:
            return list(map(create_namedtuple_class(*names)._make, rows))
        return list(columns[0] if kind is FlatValuesListIterable else rows)

    def _column(self, name: str, hits: Sequence[Hit], stored: list[Any]) -> list[Any] | None:
        for position, measure in enumerate(self.measures, 1):
            if measure.name == name:
                return [measure.present(hit[position]) for hit in hits]
        path = canonical_path(self.schema.model, name)
        for position, item in enumerate(self.schema.stored):
            if item.path == path:
                return [row[position] for row in stored]
        cell = self.schema.cells.get(path)
        if not (cell and cell.column) or cell.group or cell.column.zoned:
            return None
        decode = decoder(self.schema, path, self.alias)
        return [decode(hit[0].split(END, cell.position + 1)[cell.position]) for hit in hits]

    def from_database(self, hits: Sequence[Hit]) -> list[Any]:
        """A row that was deleted or hidden a moment ago is left out."""
        schema, sample = self.schema, self.shape.sample
        by_id = {hit[0].partition(END)[0]: hit for hit in hits}
        rows = meeting_condition(schema, QuerySet(self.model, using=self.alias))
        rows = rows.filter(key_in(schema, partial(known, list(by_id)))).order_by()
        instances = sample is None or sample._iterable_class is ModelIterable
        # Measures go through SQL, which is slow for many rows, only if it may compute with them.
        computed = set(self.shape.annotations()) - {measure.name for measure in self.measures}
        in_sql = self.measures if computed or not instances else ()
        numbers = {
            measure: ByKey(schema, partial(known, {i: hit[n] for i, hit in by_id.items()}))
            for n, measure in enumerate(in_sql, 1)
        }
        rows = self.shape.apply(rows, numbers)
        keyed = ((row.pk, row) for row in rows) if instances else self._keyed_values(rows)
        found = {schema.key.id_for(pk): row for pk, row in keyed}
        kept = [row_id for row_id in by_id if row_id in found]
        made = [found[row_id] for row_id in kept]
        return self._measured(made, [by_id[i] for i in kept]) if instances else made

    def _keyed_values(self, rows: Any) -> Iterator[tuple[Any, Any]]:
        """Yield the primary key of each row of values() or values_list(), and that row."""
        kind, query = rows._iterable_class, rows.query
        names = rows._fields or [*query.values_select, *query.annotation_select]
        names = [*names, *(name for name in query.annotation_select if name not in names)]
        keys = {f"redis_key_{n}": F(field.name) for n, field in enumerate(self.schema.key.fields)}
        rows = rows.annotate(**keys)
        rows._iterable_class = ValuesIterable if kind is ValuesIterable else ValuesListIterable
        for row in rows:
            if kind is ValuesIterable:
                key = tuple(row.pop(name) for name in keys)
            else:
                row, key = row[: -len(keys)], row[-len(keys) :]
            if kind is NamedValuesListIterable:
                row = create_namedtuple_class(*names)._make(row)
            yield key if key[1:] else key[0], row[0] if kind is FlatValuesListIterable else row
