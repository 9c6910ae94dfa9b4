"""Filter backends, mixins and an exception handler for Django REST framework."""

import logging
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import TYPE_CHECKING, Any, TypeVar

from django.contrib.gis.measure import D
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model, Q, QuerySet
from django.template import loader
from rest_framework import serializers, status, views
from rest_framework.exceptions import APIException
from rest_framework.filters import BaseFilterBackend, SearchFilter
from rest_framework.request import Request
from rest_framework.response import Response

from ..compat.choices import choose, with_limits_fixed
from ..exceptions import IndexUnavailable, QueryTooLarge
from ..indexes.geo.geometry import Point
from ..manager import BoundManager
from ..query.creation import adopt
from ..query.facets import Facet
from ..query.queryset import RedisQuerySet
from ..text.analysis import MAX_QUERY_LENGTH
from .filter_choices import with_choice_tracking
from .search_fields import within_search_fields, without_chosen_search

if TYPE_CHECKING:
    from rest_framework.pagination import BasePagination

__all__ = [
    "DistanceFilter",
    "FacetsMixin",
    "RankedSearchFilter",
    "ServiceUnavailable",
    "SuggestionMixin",
    "exception_handler",
    "visitor_filter",
]

M = TypeVar("M", bound=Model)
Row = TypeVar("Row")
Rows = TypeVar("Rows", bound=QuerySet[Any, Any])

logger = logging.getLogger("django_redis_indexer.query")


class ServiceUnavailable(APIException):
    """The 503 response for IndexUnavailable, whose own message may reveal server addresses."""

    status_code = status.HTTP_503_SERVICE_UNAVAILABLE
    default_detail = "This query cannot be answered at the moment. Try again shortly."
    default_code = "index_unavailable"
    wait = 5  # Seconds. REST framework sends this as Retry-After.


def exception_handler(exc: Exception, context: dict[str, Any]) -> Response | None:
    """REST framework's own handler, which also answers IndexUnavailable with a 503."""
    return views.exception_handler(_for_clients(exc), context)


def _for_clients(error: Exception) -> Exception:
    if not isinstance(error, IndexUnavailable):
        return error
    logger.warning("A request gets a 503: %s", error)
    unavailable = ServiceUnavailable()
    unavailable.__cause__ = error
    return unavailable


def _answer_outages_with_503(view: object) -> None:
    """Make this view answer IndexUnavailable with a 503.

    A QuerySet is lazy, so it raises in the paginator or the serializer, after the filter returns.
    Each request has its own view object, so other requests are not affected.
    """
    if isinstance(view, views.APIView):
        handle = view.handle_exception
        vars(view)["handle_exception"] = lambda exc: handle(_for_clients(exc))


def _indexed(queryset: QuerySet[Any, Any] | BoundManager, view: object) -> RedisQuerySet[Any]:
    if not isinstance(queryset, RedisQuerySet | BoundManager):
        raise ImproperlyConfigured(
            f"{type(view).__name__} needs a queryset from a RedisManager, such as "
            f"{queryset.model.__name__}.redis_objects.all()."
        )
    return queryset.get_queryset() if isinstance(queryset, BoundManager) else queryset.all()


def visitor_filter(queryset: Rows, /, *args: Q, **kwargs: object) -> Rows:
    """Return ``queryset.filter(...)`` as the visitor's choice, which a view's facets may ignore."""
    chosen: Rows = choose(queryset.all(), lambda rows: rows.filter(*args, **kwargs))
    return chosen


class RankedSearchFilter(SearchFilter):
    """``?search=text`` keeps the matches, best first.

    A view's ``search_options`` are given to search(). ``search_fuzzy`` is short for one of them.
    If the view has ``search_fields``, no other field is searched.
    """

    search_description = (
        'Words to find, best match first. "Words in quotes" must be side by side, OR gives a '
        "choice, -word leaves rows out, and word* matches any ending."
    )

    def filter_queryset(
        self, request: Request, queryset: QuerySet[M, Row], view: views.APIView
    ) -> QuerySet[M, Row]:
        _answer_outages_with_503(view)
        rows, text = _indexed(queryset, view), request.query_params.get(self.search_param, "")
        if not text.strip():
            return rows
        options = self.get_search_options(request, view)
        if (search_fields := self.get_search_fields(view, request)) is not None:
            if not search_fields:
                return rows  # As SearchFilter does.
            options = within_search_fields(rows._redis_schema, options, search_fields, view)
        try:
            matches: QuerySet[M, Row] = choose(rows, lambda rows: rows.search(text, **options))
        except QueryTooLarge as error:
            raise serializers.ValidationError({self.search_param: [str(error)]}) from None
        return matches

    def get_search_options(self, request: Request, view: views.APIView) -> dict[str, Any]:
        return {
            "fuzzy": getattr(view, "search_fuzzy", False),
            **getattr(view, "search_options", {}),
        }

    def get_schema_operation_parameters(self, view: views.APIView) -> list[dict[str, Any]]:
        about = str(self.search_description)
        return [_parameter(self.search_param, about, type="string", maxLength=MAX_QUERY_LENGTH)]

    def to_html(self, request: Request, queryset: QuerySet[M, Row], view: views.APIView) -> str:
        term = request.query_params.get(self.search_param, "")
        return loader.render_to_string(self.template, {"param": self.search_param, "term": term})


class _ListedRows:
    """Records the QuerySet that reaches the paginator, or else the serializer.

    Any earlier method may still filter the rows, even one of a class listed after the mixin.
    """

    _paginated_rows: object = None
    _serialized_rows: object = None

    @property
    def paginator(self) -> "BasePagination | None":
        return self._record_rows_of(super().paginator)  # type: ignore[misc]

    def paginate_queryset(
        self, queryset: QuerySet[Any, Any] | Sequence[Any]
    ) -> Sequence[Any] | None:
        _answer_outages_with_503(self)
        # The view may have a ``paginator`` property of its own.
        self._record_rows_of(self.paginator)
        return super().paginate_queryset(queryset)  # type: ignore[misc, no-any-return]

    def _record_rows_of(self, paginator: "BasePagination | None") -> "BasePagination | None":
        if paginator is not None and "paginate_queryset" not in vars(paginator):
            paginate = paginator.paginate_queryset

            def paginate_queryset(
                queryset: QuerySet[Any], *args: Any, **kwargs: Any
            ) -> Sequence[object] | None:
                page = paginate(queryset, *args, **kwargs)
                self._paginated_rows = None if page is None else queryset
                return page

            vars(paginator)["paginate_queryset"] = paginate_queryset
        return paginator

    def get_serializer(self, *args: object, **kwargs: object) -> "serializers.BaseSerializer[Any]":
        if kwargs.get("many"):
            self._serialized_rows = args[0] if args else kwargs.get("instance")
        return super().get_serializer(*args, **kwargs)  # type: ignore[misc, no-any-return]


class SuggestionMixin(_ListedRows):
    """Adds ``suggestion`` to each page of a list view that has a RankedSearchFilter."""

    def get_paginated_response(self, data: object) -> Response:
        response: Response = super().get_paginated_response(data)  # type: ignore[misc]
        response.data["suggestion"] = self._suggestion(self._paginated_rows)
        return response

    def _suggestion(self, listed: object) -> str | None:
        if not (isinstance(listed, QuerySet) and (found := without_chosen_search(listed))):
            return None
        rows, search = found
        rows = rows if isinstance(rows, RedisQuerySet) else adopt(rows, search.schema)
        return rows.suggest(search.text, prefix=search.options.prefix, fields=search.options.fields)


class FacetsMixin(_ListedRows):
    """Adds ``facets`` to a list view's response, for all the rows that it lists."""

    facets: Sequence[str | Facet] = ()

    def get_facets(self) -> Sequence[str | Facet]:
        return self.facets

    def filter_queryset(self, queryset: QuerySet[M, Row]) -> QuerySet[M, Row]:
        backends = self.filter_backends  # type: ignore[attr-defined]
        vars(self)["filter_backends"] = list(map(with_choice_tracking, backends))
        try:
            return super().filter_queryset(queryset)  # type: ignore[misc, no-any-return]
        finally:
            vars(self)["filter_backends"] = backends

    def list(self, request: Request, *args: object, **kwargs: object) -> Response:
        response: Response = super().list(request, *args, **kwargs)  # type: ignore[misc]
        page = response.data if isinstance(response.data, Mapping) else {"results": response.data}
        facets = self.get_facets()
        rows, detailed = self._listed_rows(), [each for each in facets if isinstance(each, Facet)]
        if any(facet.ignore_own_filter for facet in detailed):
            rows = with_limits_fixed(rows)
        ranged = {facet.field for facet in detailed if facet.edges}
        found = {
            name: [_bucket(key, count, name in ranged) for key, count in counts.items()]
            for name, counts in rows.facets(*facets).items()
        }
        response.data = {**page, "facets": found}
        return response

    def _listed_rows(self) -> RedisQuerySet[Any]:
        rows = self._serialized_rows if self._paginated_rows is None else self._paginated_rows
        if not isinstance(rows, QuerySet | BoundManager):
            raise ImproperlyConfigured(
                f"FacetsMixin cannot tell which rows {type(self).__name__} lists. Give a QuerySet "
                "to self.paginator, or with no pagination to self.get_serializer()."
            )
        return _indexed(rows, self)


def _bucket(key: Any, count: int, is_range: bool) -> dict[str, object]:
    """Return one facet bucket. Buckets form a list, since JSON's keys can only be strings."""
    return ({"from": key[0], "to": key[1]} if is_range else {"value": key}) | {"count": count}


class _FiniteField(serializers.FloatField):
    def to_internal_value(self, data: float | str) -> float:
        number = super().to_internal_value(data)
        if not isfinite(number):
            self.fail("invalid")
        return number


class _Circle(serializers.Serializer[Any]):
    lat = _FiniteField(min_value=-90, max_value=90, help_text="The centre's latitude.")
    lon = _FiniteField(min_value=-180, max_value=180, help_text="The centre's longitude.")
    radius = _FiniteField(min_value=0, required=False, help_text="The greatest distance, in km.")


class DistanceFilter(BaseFilterBackend):
    """``?lat=&lon=`` sorts nearest first, and ``&radius=`` keeps the rows within so many km.

    The view names its GeoIndex in ``distance_index``.
    """

    def filter_queryset(
        self, request: Request, queryset: QuerySet[M, Row], view: views.APIView
    ) -> QuerySet[M, Row]:
        _answer_outages_with_503(view)
        rows, name = _indexed(queryset, view), getattr(view, "distance_index", None)
        if not name:
            raise ImproperlyConfigured(
                f"{type(view).__name__} needs distance_index, the name of a GeoIndex."
            )
        if not (circle := self.get_circle(request)):
            return rows
        centre = Point(lat=circle["lat"], lon=circle["lon"])
        if "radius" in circle:
            within = {f"{name}__distance_lte": (centre, D(km=circle["radius"]))}
            rows = visitor_filter(rows, **within)
        return rows.nearest(name, centre)

    def get_circle(self, request: Request) -> Mapping[str, float]:
        """Return ``lat``, ``lon`` and perhaps ``radius``, or nothing if none of them is given."""
        asked = request.query_params
        given = {name: asked[name] for name in _Circle._declared_fields if asked.get(name)}
        if not given:
            return {}
        circle = _Circle(data=given)
        circle.is_valid(raise_exception=True)
        return dict(circle.validated_data)

    def get_schema_operation_parameters(self, view: views.APIView) -> list[dict[str, Any]]:
        fields: Any = _Circle._declared_fields
        return [
            _parameter(name, f.help_text, type="number", minimum=f.min_value, maximum=f.max_value)
            for name, f in fields.items()
        ]


def _parameter(name: str, description: str, **schema: object) -> dict[str, Any]:
    """Describe an optional query parameter for OpenAPI."""
    schema = {key: value for key, value in schema.items() if value is not None}
    shared = {"required": False, "in": "query"}
    return {"name": name, "description": description, "schema": schema, **shared}
