"""A number or a date of each row, such as its sales, that lifts its rank in a search."""

from datetime import date

import numpy as np

from ...engine.arrays import Array
from ...engine.segments import Segment
from ...exceptions import NotIndexed
from ...schema.binding import Schema
from ...schema.paths import canonical_path
from ...storage.packing import NULL_LIMB, Numbers
from ...storage.steps import Steps

LIMIT = 1e18  # Caps a value, so that infinity still gives a finite rank.
YEAR = 365.2425  # In days.
GROWTH = 0.6931471805599453 / 5  # For each year. It is ln(2) / 5, so a boost doubles in five years.
NEUTRAL_YEAR = 2030  # Its first day has a lift of 1.
FIRST_YEAR, LAST_YEAR = 1900, 2100
SQUARINGS = 16
_EPOCH = date(1970, 1, 1)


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
        kind = cell.column.codec.kind
        if kind not in ("integer", "float", "decimal", "date", "datetime"):
            raise ValueError(f"boost needs a number or a date, and {name!r} holds {kind} values.")
        self.cell, self.column, self.kind = cell, schema.packed[cell], kind

    def lifts(self, segment: Segment, rows: Array) -> Steps[Array]:
        keys = yield from segment.limb_with_fallback(self.column, 0, rows)
        assert isinstance(self.column.packing, Numbers)
        numbers = self.column.packing.numbers(keys)
        if self.kind == "date":
            return _by_date(numbers - _EPOCH.toordinal())
        if self.kind == "datetime":
            return _by_date(numbers / 86_400e6)
        numbers[(keys == NULL_LIMB) | np.isnan(numbers)] = 0
        return _by_size(numbers)


def _by_size(numbers: Array) -> Array:
    # The power 3/16. Square roots give the same bits on every machine, and pow() may not.
    eighth = np.sqrt(np.sqrt(np.sqrt(1 + np.minimum(abs(numbers), LIMIT))))
    lifts = eighth * np.sqrt(eighth)
    signed: Array = np.where(numbers < 0, 1 / lifts, lifts)
    return signed


def _by_date(days_since_epoch: Array) -> Array:
    """Grow from a fixed day.

    That orders rows as decay from today would, but ranks never change with time.
    """
    years = _EPOCH.year + days_since_epoch / YEAR
    # A later date is a placeholder, and must not outrank every real one. NULL's key is later still.
    years[(years < FIRST_YEAR) | (years > LAST_YEAR)] = FIRST_YEAR
    # Products give the same bits on every machine, and exp() may not.
    lifts: Array = 1 + (years - NEUTRAL_YEAR) * (GROWTH / 2**SQUARINGS)
    for _ in range(SQUARINGS):
        lifts *= lifts
    return lifts
