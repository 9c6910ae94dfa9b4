"""Mark the filters that a visitor chose, in REST framework's and django-filter's backends.

A facet may ignore a visitor's choice, but never a limit that the view imposes.
"""

from collections.abc import Callable
from copy import copy
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.forms import BaseForm
from django.http import QueryDict
from rest_framework.filters import SearchFilter
from rest_framework.request import Request

from ..compat.choices import choose
from ..query.clauses import is_own_filter

if TYPE_CHECKING:
    from django_filters import FilterSet  # type: ignore[import-untyped]
    from rest_framework.views import APIView


@lru_cache(maxsize=256)
def with_choice_tracking(backend: type) -> type:
    """Return a subclass of the backend that marks choices, or the backend if it is unknown."""
    if hasattr(backend, "get_filterset"):
        return type(backend.__name__, (_FilterSetChoices, backend), {})
    if getattr(backend, "filter_queryset", None) is SearchFilter.filter_queryset:
        return type(backend.__name__, (_SearchChoice, backend), {})
    return backend


class _SearchChoice:
    def filter_queryset(
        self, request: Request, queryset: QuerySet[Model], view: "APIView"
    ) -> QuerySet[Model]:
        search = super().filter_queryset  # type: ignore[misc]
        chosen: QuerySet[Model] = choose(queryset, lambda rows: search(request, rows, view))
        return chosen


class _FilterSetChoices:
    """Wraps each filter separately, since the FilterSet or its backend may add limits."""

    def get_filterset(
        self, request: Request, queryset: QuerySet[Model], view: "APIView"
    ) -> "FilterSet | None":
        filterset = super().get_filterset(request, queryset, view)  # type: ignore[misc]
        for name, declared in filterset.filters.items() if filterset is not None else ():
            filterset.filters[name] = own = copy(declared)  # Other requests may share it.
            own.filter = partial(_filter, filterset, request.query_params, name, own.filter)
        return filterset


def _filter(
    filterset: "FilterSet",
    sent: QueryDict,
    name: str,
    apply: Callable[[QuerySet[Model], object], QuerySet[Model]],
    rows: QuerySet[Model],
    value: object,
) -> QuerySet[Model]:
    """A parameter is a choice if the visitor sent it, and could see more by leaving it out."""
    form = filterset.form
    if not _is_as_sent(form, sent, name, value):
        return apply(rows, value)
    field = form.fields[name]
    absent = field.widget.value_from_datadict(QueryDict(), {}, form.add_prefix(name))
    try:
        is_choice = form[name].data != absent and apply(rows, field.clean(absent)) is rows
    except ValidationError:  # It is required.
        is_choice = False
    if not is_choice:
        return apply(rows, value)
    # A custom filter may also add a limit on another field, and that limit is not a choice.
    declared = filterset.filters[name]
    is_stock = not declared.method and apply.__module__.startswith("django_filters.")
    accepts = None if is_stock else partial(is_own_filter, rows.model, declared.field_name)
    chosen: QuerySet[Model] = choose(rows, lambda rows: apply(rows, value), accepts)
    return chosen


def _is_as_sent(form: BaseForm, sent: QueryDict, name: str, value: object) -> bool:
    """Tell whether the value is the visitor's own. Custom data or cleaning could force a value."""
    if form.data is not sent or name not in form.fields or form.fields[name].disabled:
        return False
    has_own_cleaning = type(form).clean is not BaseForm.clean or hasattr(form, f"clean_{name}")
    return not has_own_cleaning and value is form.cleaned_data.get(name)
