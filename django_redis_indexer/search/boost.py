"""A number of each row, such as its sales, that lifts its rank in a search."""

from math import sqrt
from typing import Any

import numpy as np

from ..exceptions import NotIndexed
from ..schema.binding import Schema
from ..schema.paths import canonical_path
from ..schema.structures import Cells
from ..storage.encoding import NULL, decode_float
from ..storage.packing import NULL_WORD, ZERO, Decimals, Floats

LIMIT = 1e18  # So that infinity leaves a rank that is a number.


def _root(number: Any, sqrt: Any) -> Any:
    """The power 3/16. Square roots give the same bits in NumPy and Python, and pow() may not."""
    eighth = sqrt(sqrt(sqrt(number)))
    return eighth * sqrt(eighth)


class Boost:
    """Both methods start from the column's first layer, so that they agree on every row."""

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
        self.cell = cell
        self.packing: Any = schema.packed[cell].packing
        self.unit = 2.0 * 10**self.packing.places if type(self.packing) is Decimals else 1.0

    def of(self, cells: Cells) -> float:
        if (cell := cells[self.cell.position]) == NULL:
            return 1.0
        if type(self.packing) is Floats:
            number = decode_float(cell)
        else:
            number = float(self.packing.word(cell) - ZERO) / self.unit
        lift: float = _root(1 + min(abs(number), LIMIT), sqrt) if number == number else 1.0
        return 1 / lift if number < 0 else lift

    def of_words(self, words: Any) -> Any:
        if type(self.packing) is Floats:
            numbers = np.where(words >= ZERO, words ^ np.uint64(ZERO), ~words).view(float)
        else:
            numbers = (words ^ np.uint64(ZERO)).view(np.int64) / self.unit
        numbers[(words == NULL_WORD) | np.isnan(numbers)] = 0
        lifts = _root(1 + np.minimum(abs(numbers), LIMIT), np.sqrt)
        return np.where(numbers < 0, 1 / lifts, lifts)
