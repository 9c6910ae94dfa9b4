"""A number of each row, such as its sales, that lifts its rank in a search."""

import numpy as np

from ...engine.arrays import Array
from ...engine.segments import Segment
from ...exceptions import NotIndexed
from ...schema.binding import Schema
from ...schema.paths import canonical_path
from ...storage.packing import NULL_WORD, Numbers
from ...storage.steps import Steps

LIMIT = 1e18  # So that infinity leaves a rank that is a number.


class Boost:
    def __init__(self, schema: Schema, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"boost is the name of one field, not {name!r}.")
        cell = schema.cells.get(canonical_path(schema.model, name))
        if not (cell and cell.column and cell in schema.packed):
            raise NotIndexed(
                f'boost={name!r} needs ScoreIndex("{name}") on {schema.model._meta.label}, '
                "and one value for each row."
            )
        if (kind := cell.column.codec.kind) not in ("integer", "float", "decimal"):
            raise ValueError(f"boost needs a number, and {name!r} holds {kind} values.")
        self.cell, self.column = cell, schema.packed[cell]

    def lifts(self, segment: Segment, rows: Array) -> Steps[Array]:
        keys = yield from segment.layer_anyhow(self.column, 0, rows)
        assert isinstance(self.column.packing, Numbers)
        numbers = self.column.packing.numbers(keys)
        numbers[(keys == NULL_WORD) | np.isnan(numbers)] = 0
        # The power 3/16. Square roots give the same bits on every machine, and pow() may not.
        eighth = np.sqrt(np.sqrt(np.sqrt(1 + np.minimum(abs(numbers), LIMIT))))
        lifts = eighth * np.sqrt(eighth)
        signed: Array = np.where(numbers < 0, 1 / lifts, lifts)
        return signed
