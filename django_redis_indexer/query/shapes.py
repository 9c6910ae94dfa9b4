"""Calls such as values() and select_related(), which change what is yielded and not which rows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from django.db.models import ExpressionWrapper, FloatField, QuerySet, Value

from ..indexes.base import Measure

_FIELD_CHOICES = ("values", "values_list", "only", "defer")
Call = tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...]]


class MeasureField(FloatField):
    present: Any

    def from_db_value(self, value: float | None, expression: Any, connection: Any) -> Any:
        return None if value is None else self.present(float(value))


class Shape(NamedTuple):
    calls: tuple[Call, ...] = ()
    sample: Any = None  # The calls made on a plain QuerySet, which checks them and says the result.
    only_fields: bool = True  # They do no more than choose among fields.
    keeps_rows: bool = True  # They yield one item for each row, whatever the other rows are.

    def then(
        self, model: Any, measures: Sequence[Measure], name: str, args: Any, kwargs: Any
    ) -> "Shape":
        calls = (*self.calls, (name, args, tuple(kwargs.items())))
        names_only = all(type(value) in (str, bool) for call in calls for value in _values(call))
        make = _remembered if names_only else _shape
        return make(model, tuple(measure.name for measure in measures), calls)

    def apply(self, rows: QuerySet[Any], measures: Mapping[Measure, Any]) -> QuerySet[Any]:
        for measure, expression in measures.items():
            field = MeasureField()
            field.present = measure.present
            rows = rows.annotate(**{measure.name: ExpressionWrapper(expression, field)})
        return _replay(rows, self.calls)

    def annotations(self) -> Iterable[str]:
        return () if self.sample is None else self.sample.query.annotations

    def selects(self, name: str) -> bool:
        """Tell whether each item has this measure."""
        return self.sample is None or name in self.sample.query.annotation_select

    def selects_key(self) -> bool:
        """Tell whether each item has the primary key, so that no two are equal."""
        if self.sample is None or not self.sample._fields:
            return True
        chosen, fields = set(self.sample._fields), self.sample.model._meta.pk_fields
        return "pk" in chosen or all(chosen & {field.name, field.attname} for field in fields)


def _values(call: Call) -> list[Any]:
    return [*call[1], *(value for _, value in call[2])]


def _replay(rows: Any, calls: Sequence[Call]) -> QuerySet[Any]:
    for name, args, options in calls:
        rows = getattr(rows, name)(*args, **dict(options))
    return rows  # type: ignore[no-any-return]


def _shape(model: Any, measures: tuple[str, ...], calls: tuple[Call, ...]) -> Shape:
    sample = _replay(QuerySet(model).annotate(**dict.fromkeys(measures, Value(0.0))), calls)
    computed = sample.query.annotations.keys() - measures
    only_fields = not computed and all(name in _FIELD_CHOICES for name, *_ in calls)
    return Shape(calls, sample, only_fields, _keeps_rows(sample.query))


# Making the sample takes as long as Redis takes to answer.
_remembered = lru_cache(maxsize=1024)(_shape)


def _keeps_rows(query: Any) -> bool:
    """Grouping merges rows, a to-many value repeats them, and a window sees the others."""
    annotations = query.annotations.values()
    if any(part.contains_over_clause for part in annotations):
        return False
    joins = (getattr(join, "join_field", None) for join in query.alias_map.values())
    to_many = any(getattr(join, "multiple", False) for join in joins)
    if query.group_by is True:  # By every column, so by row unless an annotation divides it.
        return not (to_many and any(part.get_group_by_cols() for part in annotations))
    return query.group_by is None and not to_many
