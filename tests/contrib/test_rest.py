"""The filter backends for REST framework."""

import json
from collections import Counter

import pytest
from django.core.exceptions import ImproperlyConfigured
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import filters, generics, pagination, serializers, views
from rest_framework.request import Request
from rest_framework.test import APIRequestFactory

from django_redis_indexer import Facet, IndexUnavailable
from django_redis_indexer.contrib.rest import (
    DistanceFilter,
    FacetsMixin,
    RankedSearchFilter,
    SuggestionMixin,
)
from tests.apps.bookshop.models import Book
from tests.apps.bookshop.stock import own_writes, shop, transactional_db  # noqa: F401
from tests.support.fixtures import no_sql_on
from tests.support.league import configure
from tests.support.marks import once


class BookSerializer(serializers.ModelSerializer):
    rank = serializers.FloatField(source="search_rank", read_only=True)
    km = serializers.FloatField(source="distance.km", read_only=True)

    class Meta:
        model = Book
        fields = ["id", "rank", "km"]


class Books(generics.ListAPIView):
    authentication_classes = []
    queryset = Book.redis_objects.order_by("pk")
    serializer_class = BookSerializer
    pagination_class = pagination.LimitOffsetPagination
    filter_backends = [RankedSearchFilter, DistanceFilter, filters.OrderingFilter]
    ordering_fields = ["pages"]
    distance_index = "setting"
    search_fuzzy = False
    search_options = {}


def get(params, **options):
    with no_sql_on(Book):
        return Books.as_view(**options)(APIRequestFactory().get("/", params))


def ids(params, **options):
    return [row["id"] for row in get(params, **options).data]


@once
@pytest.mark.parametrize("paging", [{}, {"limit": 2}])
def test_facets_are_of_all_the_rows_that_the_backends_leave(paging):
    class Browser(FacetsMixin, Books):
        filter_backends = [RankedSearchFilter, DjangoFilterBackend]
        filterset_fields = ["year"]
        facets = [Facet("year", ignore_own_filter=True), Facet("pages", edges=[200])]

    found = list(Book.objects.filter(pk__in=ids({"search": "castle"})))
    own = [book for book in found if book.year == found[0].year]
    request = APIRequestFactory().get("/", {"search": "castle", "year": own[0].year} | paging)
    with no_sql_on(Book):
        data = json.loads(Browser.as_view()(request).render().content)
    assert len(data["results"]) == min(len(own), paging.get("limit", 99))
    years = {each["value"]: each["count"] for each in data["facets"]["year"]}
    assert years == Counter(book.year for book in found) and len(years) > 1
    assert data["facets"]["pages"] == [
        {"from": None, "to": 200, "count": sum(book.pages < 200 for book in own)},
        {"from": 200, "to": None, "count": sum(book.pages >= 200 for book in own)},
    ]


@pytest.mark.parametrize("from_sql", [False, True])
def test_a_limit_and_a_choice_on_one_to_many_relation(from_sql):
    class Browser(FacetsMixin, Books):
        queryset = Book.redis_objects.filter(genres__name="poetry").order_by("pk")
        filter_backends = [DjangoFilterBackend]
        filterset_fields = ["genres__name"]
        facets = [Facet("genres__name", ignore_own_filter=True)]

    with own_writes() if from_sql else no_sql_on(Book):
        data = Browser.as_view()(APIRequestFactory().get("/", {"genres__name": "travel"})).data
    poetry = Book.objects.filter(genres__name="poetry")
    assert [row["id"] for row in data["results"]] == [12, 24]
    assert {each["value"]: each["count"] for each in data["facets"]["genres__name"]} == Counter(
        genre.name for book in poetry for genre in book.genres.all()
    )


def test_no_parameters_change_nothing():
    assert get({"search": " ", "lat": "", "lon": ""}).data == [{"id": n} for n in range(1, 26)]


def test_search_puts_the_best_first():
    rows = get({"search": "castle"}).data
    assert [row["id"] % 4 for row in rows] == [2] * 6 + [1] * 7
    assert rows[0]["rank"] > rows[-1]["rank"] > 0
    page = get({"search": "castle", "limit": 2, "offset": 5}).data
    assert (page["count"], page["results"]) == (13, rows[5:7])
    assert sorted(ids({"search": '"old harbour" -castle'})) == [4, 8, 12, 16, 20, 24]


def test_fuzzy_search():
    assert ids({"search": "rivre"}) == []
    assert len(ids({"search": "rivre"}, search_fuzzy=True, queryset=Book.redis_objects)) == 6


def test_search_options():
    options = {"prefix": True, "match": "most", "fields": ["blurb"], "boost": "pages"}
    expected = [book.pk for book in Book.redis_objects.search("whale cast", **options)]
    assert ids({"search": "whale cast"}, search_options=options) == expected != []
    assert ids({"search": "whale cast"}) == []


class NoRivers(filters.BaseFilterBackend):
    def filter_queryset(self, request, queryset, view):
        return queryset.exclude(blurb__contains_word="river")


def test_a_page_suggests_words_of_the_rows_that_the_other_backends_leave():
    def suggestion(text, *more, **options):
        view = type("View", (SuggestionMixin, Books), {"search_options": options})
        request = APIRequestFactory().get("/", {"search": text, "limit": 2})
        return view.as_view(filter_backends=[RankedSearchFilter, *more])(request).data["suggestion"]

    assert [suggestion(text) for text in ("rivre", "river", "")] == ["river", None, None]
    assert suggestion("rivre", NoRivers) is None
    assert (suggestion("rive"), suggestion("rive", prefix=True)) == ("river", None)


@pytest.mark.parametrize("text", ['"', "!!!", "\0", "OR", "<script>"])
def test_any_text_is_a_search(text):
    assert ids({"search": text}) == []


def test_distance():
    rows = get({"lat": 0.52, "lon": 0, "radius": 20}).data
    assert [(row["id"], round(row["km"])) for row in rows] == [(5, 2), (6, 9), (4, 13)]
    assert ids({"lat": "90", "lon": "180"}) == list(range(24, 0, -1))
    assert ids({"lat": 0.5, "lon": 0, "radius": 0}) == [5]


def test_backends_combine_and_the_last_order_stands():
    both = {"search": "castle", "lat": 0, "lon": 0, "radius": 70}
    assert ids(both) == [1, 2, 5, 6] and get(both).data[0].keys() == {"id", "rank", "km"}
    assert ids(both | {"ordering": "-pages"}) == [2, 6, 1, 5]


@pytest.mark.parametrize(
    "params, blamed",
    [
        ({"lat": 1}, ["lon"]),
        ({"radius": 5}, ["lat", "lon"]),
        ({"lat": 90.1, "lon": -180.1}, ["lat", "lon"]),
        ({"lat": "north", "lon": "nan"}, ["lat", "lon"]),
        ({"lat": 0, "lon": 0, "radius": -1}, ["radius"]),
        ({"lat": 0, "lon": 0, "radius": "inf"}, ["radius"]),
        ({"lat": "1" * 5000, "lon": "\0"}, ["lat", "lon"]),
        ({"search": "word " * 5000}, ["search"]),
    ],
)
def test_bad_parameters_give_a_400(params, blamed):
    response = get(params)
    assert (response.status_code, list(response.data)) == (400, blamed)


def test_a_view_that_is_set_up_wrongly_says_how():
    with pytest.raises(ImproperlyConfigured, match=r"Book\.redis_objects"):
        get({}, queryset=Book.objects.all())
    with pytest.raises(ImproperlyConfigured, match="distance_index"):
        get({}, distance_index=None)


def test_schema_and_search_box(settings):
    backends = RankedSearchFilter(), DistanceFilter()
    described = [p for b in backends for p in b.get_schema_operation_parameters(Books())]
    assert {(p["in"], p["required"], bool(p["description"])) for p in described} == {
        ("query", False, True)
    }
    assert {p["name"]: p["schema"] for p in described} == {
        "search": {"type": "string", "maxLength": 1000},
        "lat": {"type": "number", "minimum": -90, "maximum": 90},
        "lon": {"type": "number", "minimum": -180, "maximum": 180},
        "radius": {"type": "number", "minimum": 0},
    }
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "rest_framework"]
    request = Request(APIRequestFactory().get("/", {"search": "<b>"}))
    assert 'value="&lt;b&gt;"' in backends[0].to_html(request, Books.queryset, Books())


@pytest.fixture
def outage(settings, tmp_path_factory):
    """The address of a Redis that is not running."""
    address = str(tmp_path_factory.mktemp("redis") / "socket")
    configure(settings, URL=f"unix://{address}", FALLBACK=False)
    return address


@once
@pytest.mark.parametrize("paging", [{}, {"limit": 2}], ids=["serializer", "paginator"])
@pytest.mark.parametrize("backend", [RankedSearchFilter, DistanceFilter])
def test_an_outage_gives_a_503_that_names_no_server(outage, caplog, backend, paging):
    response = get({"search": "castle", "lat": 0, "lon": 0} | paging, filter_backends=[backend])
    assert (response.status_code, response["Retry-After"]) == (503, "5")
    assert response.data["detail"].code == "index_unavailable"
    assert outage not in response.render().text and outage in caplog.text


def handler_with_an_envelope(exc, context):
    response = views.exception_handler(exc, context)
    response.data = {"cause": type(exc.__cause__).__name__}
    return response


@once
def test_the_projects_handler_shapes_the_503(outage, settings):
    settings.REST_FRAMEWORK = {"EXCEPTION_HANDLER": f"{__name__}.handler_with_an_envelope"}
    response = get({"search": "castle"})
    assert (response.status_code, response.data) == (503, {"cause": "IndexUnavailable"})


@once
def test_the_exception_handler_serves_other_views(outage, settings):
    with pytest.raises(IndexUnavailable):
        get({}, filter_backends=[])
    handler = "django_redis_indexer.contrib.rest.exception_handler"
    settings.REST_FRAMEWORK = {"EXCEPTION_HANDLER": handler}
    response = get({}, filter_backends=[])
    assert (response.status_code, response["Retry-After"]) == (503, "5")
    assert get({"lat": 1}).status_code == 400
    with pytest.raises(ImproperlyConfigured):
        get({}, distance_index=None)
