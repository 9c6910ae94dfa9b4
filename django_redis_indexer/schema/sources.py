"""The tables that an index reads, and the way from a change in each to the rows it affects."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import F, Model, Q, Subquery, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now
from django.db.models.sql import Query

from ..indexes.columns import InvalidDeclaration, split_path
from ..indexes.schema import Schema
from ..storage.codecs import value_field

_decode = json.JSONDecoder(parse_float=Decimal).decode


@cache
def _name(*parts: str) -> str:
    return json.dumps(parts)


class Source(NamedTuple):
    """A change to a row of ``model`` affects the indexed rows whose ``path`` equals ``fields``."""

    model: type[Model]
    fields: tuple[Any, ...]
    path: str

    @property
    def name(self) -> str:
        """Return what journal entries and the state table call the table and its columns."""
        return _name(self.model._meta.db_table, *[field.column for field in self.fields])

    def parse(self, key: str) -> tuple[Any, ...]:
        """Return the values in a journal entry's key, which is a JSON array."""
        values = _decode(key)
        return tuple(_parse(value_field(f), v) for f, v in zip(self.fields, values, strict=True))


def built_in(field: Any) -> Any:
    """Return Django's own class, since a subclass may convert to and from what the column holds."""
    return next(base for base in type(field).__mro__ if base.__module__.startswith("django."))


def _parse(field: Any, value: Any) -> Any:
    kind = field.get_internal_type()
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
    found = [Source(model, tuple(schema.key.fields), "pk")]
    for path in paths_of(schema):
        found += _joins(model, path)
    return tuple(dict.fromkeys(found))


def paths_of(schema: Schema) -> list[str]:
    return [*schema.columns, *(item.path for item in schema.stored), *condition_paths(schema)]


def condition_paths(schema: Schema) -> Iterator[str]:
    return _referenced(schema.condition)


def _referenced(node: Any) -> Iterator[str]:
    if isinstance(node, Q):
        for child in node.children:
            yield from (
                [child[0], *_referenced(child[1])] if type(child) is tuple else _referenced(child)
            )
    elif isinstance(node, list | tuple):
        for part in node:
            yield from _referenced(part)
    elif isinstance(node, F):
        yield node.name  # type: ignore[attr-defined]
    elif isinstance(node, Now | RawSQL | Subquery) or hasattr(node, "query"):
        raise InvalidDeclaration(
            "E007",
            f"The condition has a {type(node).__name__}, whose value can change with no write.",
            "Use only fields, relations and constants, and filter on the rest at query time.",
        )
    elif hasattr(node, "get_source_expressions"):
        for part in node.get_source_expressions():
            yield from _referenced(part)


def _joins(model: type[Model], path: str) -> Iterator[Source]:
    """Yield a source for each table that reading ``path`` joins."""
    fields, _ = split_path(model, path)
    names = [field.name for field in fields]
    query: Any = Query(model)
    steps = query.names_to_path(names, model._meta)[0] if names else []
    lengths = [len(query.names_to_path(names[: n + 1], model._meta)[0]) for n in range(len(names))]
    if fields and fields[-1].is_relation and steps[-1].direct:
        steps = steps[:-1]  # The key is in the table that points, so nothing is joined for it.
    for number, step in enumerate(steps):
        at = next(n for n, length in enumerate(lengths) if length > number)
        near, far = step.join_field.get_joining_fields()[0]
        forward = step.direct and number == lengths[at] - 1 and fields[at].is_relation
        # A through model may inherit from another, and then takes more than one join to cross.
        crossed = steps[[0, *lengths][at] : number] if fields[at].many_to_many else ()
        within = [each.join_field.name for each in crossed]
        near_path = names[: at + 1] if forward else [*names[:at], *within, near.name]
        yield Source(far.model._meta.concrete_model, (far,), "__".join(near_path))


def fingerprint(schema: Schema) -> str:
    """Return a digest of all that decides what Redis holds. Weights and partitions do not."""
    columns: list[Any] = [*schema.columns.values(), *schema.stored]
    zoned = any(column.zoned for column in schema.columns.values()) or bool(schema.condition)
    facts = [
        [*schema.cells, *(each.name for each in schema.structures)],
        [item.path for item in schema.stored],
        [(c.path, c.codec.kind, getattr(c.field, "decimal_places", None)) for c in columns],
        [source.name for source in sources_of(schema)],
        [_described(schema.condition), settings.USE_TZ, zoned and settings.TIME_ZONE],
    ]
    return sha256(repr(facts).encode()).hexdigest()[:16]


def _described(value: Any) -> Any:
    """Like repr(), but the same in every process."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if isinstance(value, Q):
        return [value.connector, value.negated, _described(value.children)]
    return repr(value.value if isinstance(value, Value) else value)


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


def trigger_sources(schema: Schema, vendor: str) -> tuple[str, ...]:
    names = {source.name for source in sources_of(schema)}
    if vendor == "mysql":  # Its cascades fire no triggers.
        names |= {json.dumps([model._meta.db_table]) for model in cascading_models(schema)}
    return tuple(sorted(names))
