"""The points that rows get for each typed word: BM25, and less for another form of the word."""

from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from ...engine.arrays import Array, narrowed
from ...engine.filters import Filter
from ...engine.segments import Segment
from ...storage.steps import Steps
from .arrangement import ANY_LIFT
from .patterns import Has, Points

Numeric = TypeVar("Numeric", float, Array)

K1, B = 1.2, 0.75  # The usual BM25 constants.


class Shares(NamedTuple):
    """The factors on a word's points when a field has it in another form than was typed."""

    other_form: float  # Without the ending, the accents or the sign.
    derived: float


# In a one-word query, the typed form must outrank every derived form, since there may be very many.
FOR_ONE_WORD, FOR_ALL_WORDS = Shares(0.4, 0.001), Shares(0.4, 0.4)
FOR_MOST_WORDS = Shares(0.9, 0.5)  # Here another ending is nearly as good a sign of the subject.


class Weight(NamedTuple):
    """How one variant scores in one field."""

    test: Has
    top: float  # The most that it can earn.
    average: float  # The average length of the field's texts.
    tier: float  # The points added for the variant's level of closeness.
    derived_tier: float  # Replaces ``tier`` for a derived form.
    derived: bool  # Every row that has this variant has it in a derived form.
    field: int
    form: Filter | None  # Matches the rows that have the word exactly as typed.
    accented_share: float  # The factor for a row that has the word only with accents.
    lift: int  # Which factors a text may get for beginning with the word: see arrangement.py.


# For each typed word and each field, the weights of its variants. Only a row's first match counts.
Weights = list[list[list[Weight]]]


def earned(top: float, average: float, count: Numeric, length: Numeric) -> Numeric:
    """Return BM25, for numbers or arrays. Both must round alike, so that ties stay ties."""
    return top * count / (count + (K1 * (1 - B) + length * (K1 * B / average)))


class Tally:
    """What some rows earn by the typed words, before their arrangement counts."""

    def __init__(self, rows: Array, idfs: list[float], has_tiers: bool, shares: Shares) -> None:
        self.rows, self.idfs, self.shares = rows, idfs, shares
        self.boosts: Array | None = None
        self.points: dict[int, Array] = {}  # By field, as is ``lifts``.
        self.lifts: dict[int, Array] = {}  # Each row's lowest Weight.lift, if any is not ANY_LIFT.
        self.tiers = np.zeros(len(rows)) if has_tiers else None

    def total(self, factor: float = 1, points: dict[int, Array] | None = None) -> Array:
        """Add up the fields' points, or others in their place, with the boosts and the tiers."""
        fields = [own for _, own in sorted((points or self.points).items())]
        total: Array = reduce(np.add, fields or [np.zeros(len(self.rows))])
        total = total if factor == 1 else total * factor
        total = total if self.boosts is None else total * self.boosts
        return total if self.tiers is None else total + self.tiers

    def of(self, at: Array) -> "Tally":
        """Return the tally of the rows at some offsets."""
        some = Tally(self.rows.take(at), self.idfs, False, self.shares)
        some.points = {field: own.take(at) for field, own in self.points.items()}
        some.lifts = {field: own.take(at) for field, own in self.lifts.items()}
        some.tiers = None if self.tiers is None else self.tiers.take(at)
        some.boosts = None if self.boosts is None else self.boosts.take(at)
        return some

    def add_word(self, segment: Segment, fields: list[list[Weight]]) -> Steps[None]:
        rows, closest = self.rows, None if self.tiers is None else np.zeros(len(self.rows))
        for variants in fields:
            lacking = None  # The offsets of the rows that have no closer variant.
            for weight in variants:
                some = rows if lacking is None else rows.take(lacking)
                earn = partial(earned, weight.top, weight.average)
                found = yield from weight.test.points(segment, some, earn)
                if not len(found.earned):
                    continue
                places = found.at if lacking is None else lacking[found.at]
                tier = yield from self._add(segment, weight, places, found)
                if closest is not None:
                    closest[places] = np.maximum(closest[places], tier)
                if weight is variants[-1] or len(found.earned) == len(some):
                    break
                (left := np.ones(len(some), bool))[found.at] = False
                lacking = left.nonzero()[0] if lacking is None else narrowed(lacking, left)
        if self.tiers is not None and closest is not None:
            self.tiers += closest

    def _add(
        self, segment: Segment, weight: Weight, places: Array | slice, found: Points
    ) -> Steps[Array | float]:
        """Add one variant's points to the rows at ``places``, and return their tiers."""
        points, count, field = found.earned, len(self.rows), weight.field
        tier: Array | float = weight.tier
        lift: Array | int = weight.lift
        if found.accented is not None:
            points = np.where(found.accented, points * weight.accented_share, points)
        if weight.form:
            has_form = yield from weight.form.mask(segment, self.rows[places])
            points = np.where(has_form, points, points * self.shares.other_form)
            lift = lift * has_form
        derived = np.ones(len(points), bool) if weight.derived else found.derived
        if derived is not None:
            points = np.where(derived, points * self.shares.derived, points)
            tier = np.where(derived, weight.derived_tier, tier)
            lift = lift * ~derived
        if lift is not ANY_LIFT:
            lifts = self.lifts.setdefault(field, np.full(count, ANY_LIFT, np.int8))
            lifts[places] = np.minimum(lifts[places], lift)
        if field in self.points:
            self.points[field][places] += points
        elif len(points) == count:
            self.points[field] = points
        else:
            self.points[field] = np.zeros(count)
            self.points[field][places] = points
        return tier
