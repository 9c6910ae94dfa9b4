"""The operators ``&``, ``|`` and ``^`` between QuerySets."""

from typing import Any

from ..indexes.base import Measure
from ..indexes.filters import NOTHING, And
from .lazy import LazyQuerySet
from .ordering import Order
from .spec import Spec


def combined(first: Any, second: Any, branch: Any, method: str) -> Any:
    """As in the ORM, the result has the first's columns, and the second's order if it has one."""
    if not _can_share_a_plan(first, second):
        sides = [s._as_part() if isinstance(s, LazyQuerySet) else s for s in (first, second)]
        return getattr(sides[0], method)(sides[1])
    left, right = first._spec, second._spec
    if branch is And:
        return first._with(_both(left, right))
    if NOTHING in left.filters:
        return second
    if NOTHING in right.filters:
        return first
    if left.measures and first._shape.calls:
        raise TypeError("Combine searches or distances before values(), only() and the like.")
    return first._with(_either(left, right, branch))


def _can_share_a_plan(first: Any, second: Any) -> bool:
    return (
        isinstance(first, LazyQuerySet)
        and isinstance(second, LazyQuerySet)
        and (first._spec.schema, first._db) == (second._spec.schema, second._db)
        and not (first._spec.sliced or second._spec.sliced)
        and second._shape.calls in ((), first._shape.calls)
    )


def _both(left: Spec, right: Spec) -> Spec:
    measures = {measure.name: measure for measure in (*left.measures, *right.measures)}
    spec = _joined(left, right, tuple(measures.values()))
    return spec._replace(filters=(*left.filters, *right.filters))


def _either(left: Spec, right: Spec, branch: Any) -> Spec:
    """Measures are dropped, since a row from one side has no rank or distance by the other."""
    either = branch([And(left.filters), And(right.filters)])
    return _joined(left, right, ())._replace(filters=(either,))


def _joined(left: Spec, right: Spec, measures: tuple[Measure, ...]) -> Spec:
    order = _usable(right.order, measures) or _usable(left.order, measures)
    return left._replace(order=order, measures=measures, late=left.late or right.late)


def _usable(order: Order | None, measures: tuple[Measure, ...]) -> Order | None:
    if not order:
        return order
    return tuple(k for k in order if not isinstance(k.by, Measure) or k.by in measures) or None
