"""collapse() in SQL: a window numbers the rows of each group, and a filter keeps the first."""

from typing import NoReturn

from django.db.models import (
    BooleanField,
    Expression,
    F,
    Func,
    OrderBy,
    Q,
    Subquery,
    Window,
)
from django.db.models.functions import Random, RowNumber

from ...compat import queries

_PLACE = "redis_place_in_group"


class NotApplied(Expression):
    """Stands among the filters until collapse() is one of them.

    Django copies filters to queries that know nothing of collapse(), as in ``plain & collapsed``.
    """

    output_field = BooleanField()

    def as_sql(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("Cannot use a query in this way after collapse(). Filter by pk__in= it.")


def first_of_each(query: queries.BaseQuery, group: F | Expression, reverse: bool) -> Q:
    """Return the filter for each group's first row. The query is changed."""
    stated = queries.outline(query).order_by
    assert query.model
    meta = query.model._meta
    items = meta.ordering or () if stated is None else stated
    order = [_as_order(item) for item in (*items, *(field.name for field in meta.pk_fields))]
    for term in order if reverse else ():
        term.reverse_ordering()
    place = Window(RowNumber(), partition_by=group, order_by=order)
    rows = queries.every_match(query).annotate(**{_PLACE: place})
    names = [field.name for field in meta.pk_fields]
    keys = rows.filter((_PLACE, 1)).values(*names)
    if len(names) == 1:
        return Q(pk__in=keys)
    # For a composite key, Django may turn IN into an EXISTS that filters before the window.
    key = Func(*map(F, names), template="(%(expressions)s)", output_field=BooleanField())
    among = Subquery(keys, output_field=BooleanField())
    test = Func(
        key, among, template="%(expressions)s", arg_joiner=" IN ", output_field=BooleanField()
    )
    return Q(test)


def _as_order(item: object) -> OrderBy:
    if item == "?":
        return OrderBy(Random())
    if isinstance(item, str):
        return OrderBy(F(item.removeprefix("-")), descending=item.startswith("-"))
    return item.copy() if isinstance(item, OrderBy) else OrderBy(item)  # type: ignore[arg-type]
