from collections.abc import Callable
from datetime import MAXYEAR, MINYEAR, date, datetime, time, timedelta
from functools import partial
from typing import Any, Unpack

from django.conf import settings
from django.db.models import DateField, IntegerField
from django.utils import timezone

from ..engine.filters import Between, Filter, Predicate
from ..schema.binding import Schema, ValueSource
from ..schema.filters import DeferredPredicate
from ..schema.sorted import SCORED_KINDS, Per, SortedIndex
from ..storage.encoding import NULL, Range, union

# For each lookup, its range, given the keys of the period's start and of the next period's start.
_PERIOD_BOUNDS: dict[str, Callable[[str, str], Range]] = {
    "exact": lambda start, end: (start, end),
    "gt": lambda start, end: (end, NULL),
    "gte": lambda start, end: (start, NULL),
    "lt": lambda start, end: ("", start),
    "lte": lambda start, end: ("", end),
}
_PERIOD_FIELDS: dict[str, Any] = {"year": IntegerField(), "date": DateField()}


class ScoreIndex(SortedIndex):
    """Comparisons and ordering of numbers, dates, times and durations."""

    kinds = SCORED_KINDS

    def __init__(self, field: str, *, per: Per = None, **source: Unpack[ValueSource]) -> None:
        super().__init__(field, source, per=per)

    def bind(self, schema: Schema) -> None:
        super().bind(schema)
        self.bind_order(schema)
        periods = {"date": ["year"], "datetime": ["year", "date"]}
        for period in periods.get(self.source.codec.kind, ()):
            names = [*_PERIOD_BOUNDS, "in", "range"]
            lookups: dict[str, Any] = {name: partial(self._period, period, name) for name in names}
            lookups["isnull"] = self.comparisons.isnull
            schema.answer(f"{self.source.path}__{period}", self.source, **lookups)

    def _period(self, period: str, lookup: str, value: Any) -> Filter:
        if value is None:
            if lookup == "exact":
                return self.comparisons.isnull(True)
            raise ValueError("Cannot use None as a query value")
        several = lookup in ("in", "range")
        values = list(map(_PERIOD_FIELDS[period].get_prep_value, value if several else [value]))
        if period == "year" and not several and not MINYEAR <= values[0] <= MAXYEAR:
            raise ValueError(f"year {values[0]} is out of range")

        def resolve() -> Filter:
            spans = [self._span(item) for item in values]
            if lookup == "range":
                spans = [(spans[0][0], spans[1][1])]
            elif lookup != "in":
                spans = [_PERIOD_BOUNDS[lookup](*spans[0])]
            return Predicate(Between(self.cell, union(spans)))

        return DeferredPredicate(resolve) if self.source.codec.kind == "datetime" else resolve()

    def _span(self, period: int | date) -> Range:
        if isinstance(period, int) and not MINYEAR <= period <= MAXYEAR:
            return ("", "") if period < MINYEAR else (NULL, NULL)
        first = date(period, 1, 1) if isinstance(period, int) else period
        last = date(period, 12, 31) if isinstance(period, int) else period
        return self._start(first), NULL if last == date.max else self._start(last + timedelta(1))

    def _start(self, day: date) -> str:
        if self.source.codec.kind == "date":
            return self.source.encode(day)
        zone = timezone.get_current_timezone() if settings.USE_TZ else None
        return self.source.encode(datetime.combine(day, time.min, zone))
