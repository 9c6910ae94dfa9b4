"""The SQL for a column of pgvector's, whose package need not be installed."""

import json
from typing import Any, Protocol

from django.db import connections, router
from django.db.models import BooleanField, Case, F, Field, FloatField, Func, Model, Q, Value, When

from ...engine.arrays import Array
from ...schema.paths import Column
from .metrics import Metric


class IndexedColumn(Protocol):
    """What the SQL needs of a VectorIndex."""

    model: type[Model]
    source: Column
    dimensions: int
    metric: Metric
    options: dict[str, Any]


def is_pgvector_field(field: Field) -> bool:
    names = {cls.__name__ for cls in type(field).__mro__ if cls.__module__.startswith("pgvector.")}
    return not names.isdisjoint({"VectorField", "HalfVectorField"})


def can_answer(index: IndexedColumn) -> bool:
    """Tell whether SQL can compute distances. Outside PostgreSQL, a pgvector field is just text."""
    is_own = is_pgvector_field(index.source.field)
    return is_own and connections[router.db_for_write(index.model)].vendor == "postgresql"


def _vector(expression: F | Value) -> Func:
    return Func(expression, template="(%(expressions)s)::vector", output_field=Field())


def has_vector(index: IndexedColumn) -> Q:
    column = _vector(F(index.source.path))
    tests = [f"vector_dims(%(expressions)s) = {index.dimensions:d}"]
    tests += ["vector_norm(%(expressions)s) > 0"] * (index.options["metric"] == "cosine")
    template = f"COALESCE({' AND '.join(tests)}, false)"
    return Q(Func(column, template=template, output_field=BooleanField()))


def distance(index: IndexedColumn, vector: Array) -> Case:
    """Return the distance as SQL.

    The CASE also stops PostgreSQL from using an approximate index, which may return too few rows.
    """
    sides = _vector(F(index.source.path)), _vector(Value(json.dumps(vector.tolist())))
    operator = f" {index.metric.operator} "
    apart = Func(
        *sides, template="(%(expressions)s)", arg_joiner=operator, output_field=FloatField()
    )
    return Case(When(has_vector(index), then=apart))
