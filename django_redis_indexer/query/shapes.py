"""Calls such as values() and select_related(), which change what is yielded and not which rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django.db.models import ExpressionWrapper, FloatField, QuerySet, Value

from ..indexes.base import Measure

_FIELD_CHOICES = ("values", "values_list", "only", "defer")


class MeasureField(FloatField):
    present: Any

    def from_db_value(self, value: float | None, expression: Any, connection: Any) -> Any:
        return None if value is None else self.present(float(value))


class Shape(NamedTuple):
    calls: tuple[tuple[str, Any, Any], ...] = ()
    sample: Any = None  # The calls made on a plain QuerySet, which checks them and says the result.
    only_fields: bool = True  # They do no more than choose among fields.

    def then(
        self, model: Any, measures: Sequence[Measure], name: str, args: Any, kwargs: Any
    ) -> "Shape":
        shape = Shape((*self.calls, (name, args, kwargs)))
        sample = shape.apply(QuerySet(model), dict.fromkeys(measures, Value(0.0)))
        computed = sample.query.annotations.keys() - {measure.name for measure in measures}
        return Shape(
            shape.calls, sample, self.only_fields and name in _FIELD_CHOICES and not computed
        )

    def keeps_rows(self) -> bool:
        """Grouping merges rows, and a window or a to-many value would not survive a slice."""
        query = self.sample.query
        windows = any(part.contains_over_clause for part in query.annotations.values())
        joins = (getattr(join, "join_field", None) for join in query.alias_map.values())
        to_many = any(join is not None and join.one_to_many for join in joins)
        return not windows and (query.group_by is True or not (query.group_by or to_many))

    def apply(self, rows: QuerySet[Any], measures: Mapping[Measure, Any]) -> QuerySet[Any]:
        for measure, expression in measures.items():
            field = MeasureField()
            field.present = measure.present
            rows = rows.annotate(**{measure.name: ExpressionWrapper(expression, field)})
        for name, args, kwargs in self.calls:
            rows = getattr(rows, name)(*args, **kwargs)
        return rows
