"""The tables that an index reads, and the way from a change in each to the rows it affects."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import Field, Model

from ..compat.expressions import ComputedField
from ..compat.relations import content_type_beside, inputs_of, joins_along
from ..storage.encoding import built_in, value_field
from .binding import Schema
from .paths import split_path
from .reads import condition_reads, expression_reads

_decode = json.JSONDecoder(parse_float=Decimal, strict=False).decode


class Watch(NamedTuple):
    """What one set of triggers notes: a row's ``keys``, when one of its ``columns`` changes.

    A Watch with no keys notes that any row may have changed.
    """

    table: str
    keys: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Return what the state table calls it."""
        return json.dumps([self.table, *self.keys, *self.columns])

    @property
    def tag(self) -> str:
        """Return what its journal events and its triggers' names call it."""
        return digest(self.name)


@cache
def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:10]


class Source(NamedTuple):
    """A change to a row of ``model`` affects the indexed rows whose ``path`` equals ``fields``."""

    model: type[Model]
    fields: tuple[Any, ...]
    path: str
    reads: frozenset[Any] = frozenset()  # A change to other fields affects nothing.
    typed_as: Any = None  # In a generic relation, the field that ``path`` ends in.

    @property
    def watch(self) -> Watch:
        keys = tuple(field.column for field in self.fields)
        columns = sorted({field.column for field in self.reads})
        return Watch(self.model._meta.db_table, keys, tuple(columns))

    def parse(self, keys: Iterable[str]) -> list[tuple[Any, ...]]:
        """Return the values in the keys of journal events, each of which is a JSON array."""
        fields = list(map(value_field, self.fields))
        rows = _decode(f"[{','.join(keys)}]")
        columns = zip(fields, zip(*rows, strict=True), strict=True)
        return list(zip(*(_parse_all(field, values) for field, values in columns), strict=True))

    def as_in_path(self, keys: Iterable[Any]) -> list[Any]:
        """A generic relation's ids are of many models, so leave out those that cannot be ours."""
        if not self.typed_as:
            return list(keys)
        field, found = value_field(self.typed_as), []
        for (key,) in keys:
            with suppress(ValidationError):
                found.append(built_in(field).to_python(field, str(key)))
        return [(key,) for key in found if type(key) is not int or -(2**63) <= key < 2**63]


def _parse_all(field: Field, values: Sequence[Any]) -> Sequence[Any]:
    whole = field.get_internal_type().endswith(("AutoField", "IntegerField"))
    return (
        values if whole and set(map(type, values)) == {int} else [_parse(field, v) for v in values]
    )


def _parse(field: Field, value: Any) -> Any:
    kind = field.get_internal_type()
    if isinstance(value, dict):
        raise TypeError("The key's column had been renamed.")
    if value is None or kind.endswith(("AutoField", "IntegerField")):
        return value and int(value)
    if kind == "BinaryField":
        return bytes.fromhex(value.removeprefix("\\x"))
    if kind == "DurationField" and isinstance(value, int):
        return field.to_python(str(Decimal(value).scaleb(-6)))
    value = built_in(field).to_python(field, value)
    naive = isinstance(value, datetime) and not value.tzinfo and settings.USE_TZ
    return value.replace(tzinfo=UTC) if naive else value


@cache
def sources_of(schema: Schema) -> tuple[Source, ...]:
    model = schema.model._meta.concrete_model
    assert model is not None
    own = Source(model, tuple(schema.key.fields), "pk")
    reads: dict[Source, set[Any]] = {own: set(own.fields)}
    for path in paths_of(schema):
        for source, fields in _route(own, path):
            reads.setdefault(source, set(source.fields)).update(_with_inputs(fields))
    return tuple(source._replace(reads=frozenset(fields)) for source, fields in reads.items())


def _with_inputs(fields: Iterable[Any]) -> Iterator[Any]:
    """A trigger may not see the value of a generated column that is not stored."""
    for field in fields:
        yield field
        if getattr(field, "generated", False) and not field.db_persist:
            yield from _with_inputs(inputs_of(field))


@cache
def tables_of(schema: Schema) -> tuple[str, ...]:
    return tuple(dict.fromkeys(source.model._meta.db_table for source in sources_of(schema)))


def paths_of(schema: Schema) -> list[str]:
    computed = (path for field in expressions_of(schema) for path in expression_reads(field).paths)
    stored = (item.path for item in schema.stored)
    inputs = (path for function in schema.functions for path in function.paths)
    children = schema.children.values()
    return [*schema.columns, *stored, *computed, *inputs, *children, *condition_paths(schema)]


def expressions_of(schema: Schema) -> list[ComputedField]:
    """Return the expressions that a column uses. During a deploy, the schema may have others."""
    names = {path.partition("__")[0] for path in schema.columns}
    used = (field for name, field in sorted(schema.computed.items()) if name in names)
    return [field for field in used if not field.in_python]


def condition_paths(schema: Schema) -> list[str]:
    return condition_reads(schema).paths


def _route(own: Source, path: str) -> Iterator[tuple[Source, Sequence[Any]]]:
    """Yield a source for each table that ``path`` passes, and the fields that it reads there."""
    model, source = own.model, own
    fields, _ = split_path(model, path)
    if not (names := [field.name for field in fields]):
        return
    steps, last = joins_along(model, names)
    lengths = [len(joins_along(model, names[: n + 1])[0]) for n in range(len(names))]
    if fields[-1].is_relation and steps[-1].is_direct:
        # The key is in the table that points, so nothing is joined for it.
        last = [steps.pop().near]
    for number, step in enumerate(steps):
        at = next(n for n, length in enumerate(lengths) if length > number)
        near, far, generic = step.near, step.far, step.is_generic
        near_type, far_type = content_type_beside(near), content_type_beside(far)
        yield source, [near, near_type] if generic and near_type else [near]
        forward = step.is_direct and number == lengths[at] - 1 and fields[at].is_relation
        # A through model may inherit from another, and then takes more than one join to cross.
        crossed = steps[[0, *lengths][at] : number] if fields[at].many_to_many else ()
        within = [each.name for each in crossed]
        near_path = names[: at + 1] if forward else [*names[:at], *within, near.name]
        source = Source(far.model._meta.concrete_model, (far,), "__".join(near_path))
        if generic:
            source = source._replace(typed_as=near)
            yield source, [far_type or far]
    yield source, [part for field in last for part in getattr(field, "fields", [field])]


def cascading_models(schema: Schema) -> set[type[Model]]:
    """Return the models whose deletes the database itself carries on to a source."""
    found: set[Any] = set()
    children: list[Any] = [source.model for source in sources_of(schema)]
    for child in children:
        for field in child._meta.local_concrete_fields:
            on_delete = getattr(field.remote_field, "on_delete", None)
            if getattr(on_delete, "operation", None) and field.related_model not in found:
                found.add(field.related_model)
                children.append(field.related_model._meta.concrete_model)
    return found


def watches_of(schema: Schema, vendor: str) -> tuple[Watch, ...]:
    found = {source.watch for source in sources_of(schema)}
    if vendor == "mysql":  # Its cascades fire no triggers.
        found |= {Watch(model._meta.db_table) for model in cascading_models(schema)}
    return tuple(sorted(found))
