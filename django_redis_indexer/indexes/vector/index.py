from functools import reduce
from typing import Literal

from django.db.models import Field, Model

from ...engine.arrays import Array
from ...engine.filters import Between, Not, Predicate
from ...engine.structures import Cell, Cells, PackedColumn, Posting, Terms, Values
from ...schema.binding import Index, Schema
from ...schema.paths import InvalidDeclaration
from ...storage.encoding import NULL, Codec, codec_for, equal_to, value_field
from . import cells, pgvector
from .distance import Distance
from .metrics import METRICS
from .signs import Signs

MAX_DIMENSIONS = 16_000  # As in pgvector.
_LACKING = "0"


def holds_vectors(field: Field) -> bool:
    field = value_field(field) if field.concrete else field
    if field.get_internal_type() == "ArrayField":
        element = codec_for(field.base_field)  # type: ignore[attr-defined]
        return bool(element and element.kind in ("float", "integer"))
    return field.get_internal_type() in ("JSONField", "BinaryField") or pgvector.is_pgvector_field(
        field
    )


class VectorIndex(Index):
    """The rows whose embeddings are nearest to a vector. A row with none is not near anything."""

    codec = Codec("vector", lambda value: "", str)

    def __init__(
        self,
        field: str,
        *,
        dimensions: int,
        metric: Literal["cosine", "dot", "euclidean"] = "cosine",
    ) -> None:
        if type(dimensions) is not int or not 1 <= dimensions <= MAX_DIMENSIONS:
            raise ValueError(f"dimensions is from 1 to {MAX_DIMENSIONS}, not {dimensions!r}.")
        if metric not in METRICS:
            raise ValueError(f'metric is "cosine", "dot" or "euclidean", not {metric!r}.')
        super().__init__(field, dimensions=dimensions, metric=metric)
        self.dimensions, self.metric = dimensions, METRICS[metric]

    def bind(self, schema: Schema) -> None:
        self.source = column = self.single_column(schema, self.field)
        self._check(schema)
        schema.unfiltered.add(column.path)
        schema.answer_nearest(self)
        schema.has_premises = True
        name = f"{column.path}:{self.options['metric']}:{self.dimensions}"
        self.name, self.model = f"vector:{name}", schema.model
        self.cell = schema.cell(self.name, self._encoded, in_sql=False)
        self.signs = PackedColumn(f"signs:{name}", (self.cell,), Signs(self.dimensions))
        # Register the signs under a placeholder cell, since a vector cannot be read back from them.
        schema.packed[Cell(self.signs.name, self.cell.position, self._encoded)] = self.signs
        # List the rows that lack a vector, which are few, so that a count reads no vectors.
        self.lacks = schema.cell(f"lacks:{name}", self._lacks, in_sql=False)
        postings = schema.add_postings(self.lacks.name, self._postings, self.lacks)
        span = (equal_to(_LACKING),)
        lacking = Predicate(Between(self.lacks, span), terms=[Terms(postings, span)], exact=True)
        self.present = Predicate(Not(lacking))
        self.present_in_sql = Predicate(Not(lacking), lambda vendor: pgvector.has_vector(self))

    def _check(self, schema: Schema) -> None:
        field, path = self.source.field, self.source.path
        if not (self.source.is_opaque and holds_vectors(field)):
            raise InvalidDeclaration(
                "E002",
                f"{self!r} cannot use {path!r}, which is a {field.get_internal_type()}.",
                "It takes a VectorField, a HalfVectorField, an ArrayField of floats, a JSONField "
                "or a BinaryField, which no other kind of index has.",
            )
        if pgvector.is_pgvector_field(field) and field.dimensions not in (None, self.dimensions):
            text = f"{self!r} is of a field with {field.dimensions} dimensions."
            raise InvalidDeclaration("E002", text, "Give both the same number.")
        if self.field in schema.distances:
            text = f"{self!r} is the second index of its field."
            raise InvalidDeclaration("E005", text, "Keep one, or give each a RedisManager.")

    def _encoded(self, values: Values) -> str:
        if self.name not in values:  # Two cells need it, and parsing takes long.
            vector = self._usable(cells.from_column(values[self.source.path], self.dimensions))
            values[self.name] = NULL if vector is None else cells.encode(vector)
        return str(values[self.name])

    def _lacks(self, values: Values) -> str:
        try:
            return _LACKING if self._encoded(values) == NULL else ""
        # The vector's own cell reports the error.
        except (KeyError, TypeError, ValueError, RecursionError):
            return _LACKING

    def _postings(self, row: Cells) -> list[Posting]:
        return [(_LACKING, b"", b"")] if row[self.lacks.position] else []

    def _usable(self, vector: Array | None) -> Array | None:
        has_no_angle = (
            self.options["metric"] == "cosine" and vector is not None and not vector.any()
        )
        return None if has_no_angle else vector

    def nearest(self, value: object) -> Distance:
        if isinstance(value, Model):
            held = reduce(lambda at, name: at and getattr(at, name), self.field.split("__"), value)
            if (vector := cells.from_column(held, self.dimensions)) is None:
                raise ValueError(f"{value!r} has no {self.field}.")
        else:
            vector = cells.checked(value, self.dimensions)
        if self._usable(vector) is None:
            raise ValueError("The vector is all zeros, so it has no cosine with any other.")
        return Distance(self, vector)

    def distance(self, first: object, second: object) -> float:
        slot = cells.encode(self.nearest(second).vector).encode()
        return self.nearest(first).of_slots([slot])[0]
