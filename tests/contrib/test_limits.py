"""Results, facets and suggestions keep to the rows and fields that a view or an admin exposes."""

from contextlib import contextmanager
from types import SimpleNamespace

import django_filters
import pytest
from django import forms
from django.contrib import admin
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.db import models, transaction
from django.db.models import F, Q
from django_filters.rest_framework import DjangoFilterBackend, FilterSet
from rest_framework import filters, generics, pagination, serializers
from rest_framework.response import Response
from rest_framework.test import APIRequestFactory

from django_redis_indexer import Facet, LexIndex, RedisManager, SetIndex, WordIndex
from django_redis_indexer.contrib.admin import RedisSearchMixin
from django_redis_indexer.contrib.rest import (
    FacetsMixin,
    RankedSearchFilter,
    SuggestionMixin,
    visitor_filter,
)
from tests.support.fixtures import no_sql_on
from tests.support.marks import once, slow
from tests.support.scratch import Scratch, forget_models, model_of, transactional_db  # noqa: F401

pytestmark = once
SHOWN = ["ann", "cat"]  # The owners whose rows the views show.
EVERYONE, LIMITED = {"ann": 2, "bob": 1, "cat": 1}, {"ann": 2, "cat": 1}


@pytest.fixture
def model(create, build):
    @create
    class Team(Scratch):
        name = models.CharField(max_length=20)

    @create
    class Memo(Scratch):
        owner, code = models.CharField(max_length=9), models.CharField(max_length=9)
        title, notes = models.TextField(), models.TextField()
        team = models.ForeignKey(Team, models.CASCADE)
        objects = models.Manager()
        redis_objects = RedisManager(
            *map(WordIndex, ("title", "notes", "team__name")),
            LexIndex("owner"),
            SetIndex("owner"),
            SetIndex("code"),
            store="__all__",
        )

    team = Team.objects.create(name="platform")
    for pk, owner, code, title, notes in [
        (1, "ann", "a", "quarterly budget", "confidential"),
        (2, "ann", "b", "holiday budget", ""),
        (3, "bob", "a", "merger zanzibar", ""),
        (4, "cat", "a", "picnic", ""),
    ]:
        Memo.objects.create(pk=pk, owner=owner, code=code, title=title, notes=notes, team=team)
    build(Memo)
    return Memo


@pytest.fixture(params=["lazy", *(pytest.param(how, marks=slow) for how in ("built", "sql"))])
def get(request, model):
    """`get(params, *bases, **attributes)` asks a view whose bases come after the mixins."""

    @contextmanager
    def own_writes():
        with transaction.atomic():
            model.objects.update(code=F("code"))
            yield

    class Memos(generics.ListAPIView):
        authentication_classes = []
        queryset = model.redis_objects.order_by("pk")
        serializer_class = type(
            "Ids", (serializers.Serializer,), {"id": serializers.IntegerField()}
        )
        pagination_class = type("Pages", (pagination.PageNumberPagination,), {"page_size": 9})
        filter_backends = [RankedSearchFilter, DjangoFilterBackend]
        filterset_fields = ["owner", "code"]
        facets = [Facet("owner", ignore_own_filter=True)]

    if request.param == "built":
        assert Memos.queryset.query

    def get(params, *bases, first=(), **attributes):
        bases = (*first, FacetsMixin, SuggestionMixin, *bases, Memos)
        view = type("View", bases, {"facets": Memos.facets} | attributes).as_view()
        with own_writes() if request.param == "sql" else no_sql_on(model):
            data = view(APIRequestFactory().get("/", params)).data
        return SimpleNamespace(
            ids=sorted(row["id"] for row in data["results"]),
            owners={each["value"]: each["count"] for each in data["facets"]["owner"]},
            suggestion=data.get("suggestion"),
        )

    return get


def shown(rows):
    return rows.filter(owner__in=SHOWN)


class InGetQueryset:
    def get_queryset(self):
        return shown(super().get_queryset())


class BeforeBackends:
    def filter_queryset(self, queryset):
        return super().filter_queryset(queryset.exclude(owner="bob"))


class AfterBackends:
    def filter_queryset(self, queryset):
        return shown(super().filter_queryset(queryset))


class AsTwoQuerySets:
    def filter_queryset(self, queryset):
        rows = super().filter_queryset(queryset)
        return (rows.filter(owner="ann") | rows.filter(owner="cat")).order_by("pk")


class InPaginateQueryset:
    def paginate_queryset(self, queryset):
        return super().paginate_queryset(shown(queryset))


class InList:
    def list(self, request):
        rows = shown(self.filter_queryset(self.get_queryset()))
        page = self.paginator.paginate_queryset(rows, request, view=self)
        return self.get_paginated_response(self.get_serializer(page, many=True).data)


class Permitted(filters.BaseFilterBackend):
    def filter_queryset(self, request, queryset, view):
        return shown(queryset)


class PermittedSearch(RankedSearchFilter):
    def filter_queryset(self, request, queryset, view):
        return shown(super().filter_queryset(request, queryset, view))


class PermittedFilters(DjangoFilterBackend):
    def filter_queryset(self, request, queryset, view):
        return shown(super().filter_queryset(request, queryset, view))


class ByOwner(FilterSet):
    owner = django_filters.CharFilter()


class InQs(ByOwner):
    @property
    def qs(self):
        return shown(super().qs)


class InFilterQueryset(ByOwner):
    def filter_queryset(self, queryset):
        return super().filter_queryset(shown(queryset))


def test_a_limit_holds_wherever_the_view_sets_it(get):
    methods = [InGetQueryset, BeforeBackends, AfterBackends, InPaginateQueryset]
    views = [((each,), {}) for each in [*methods, InList]]
    views += [((), {"first": [each]}) for each in methods]
    views += [((), {"filterset_class": each}) for each in (InQs, InFilterQueryset)]
    views += [
        ((), {"filter_backends": each})
        for each in (
            [Permitted, RankedSearchFilter, DjangoFilterBackend],
            [RankedSearchFilter, DjangoFilterBackend, Permitted],
            [PermittedSearch, DjangoFilterBackend],
            [RankedSearchFilter, PermittedFilters],
        )
    ]
    assert get({"owner": "ann"}).owners == EVERYONE
    assert get({"search": "zanzibr"}).suggestion == "zanzibar"
    for bases, options in views:
        for params, ids in [({}, [1, 2, 4]), ({"owner": "cat"}, [4]), ({"owner": "bob"}, [])]:
            found = get(params, *bases, **options)
            chosen = dict.fromkeys(params.values(), 0)
            assert (found.ids, found.owners) == (ids, chosen | LIMITED), (bases, options)
        for text, expected in [("zanzibr", None), ("budgte", "budget")]:
            assert get({"search": text}, *bases, **options).suggestion == expected, (bases, options)


def test_a_limit_that_combines_querysets(get):
    assert get({}, AsTwoQuerySets).owners == LIMITED
    assert "bob" not in get({"owner": "ann"}, AsTwoQuerySets).owners
    assert get({"search": "zanzibr"}, AsTwoQuerySets).suggestion is None
    assert get({"search": "budgte"}, AsTwoQuerySets).suggestion == "budget"


def test_a_limit_that_equals_the_choice(get, model):
    own = model.redis_objects.filter(owner="ann").order_by("pk")
    assert own.query
    assert get({"owner": "ann"}, queryset=own).owners == {"ann": 2}
    assert own.facets(Facet("owner", ignore_own_filter=True)) == {"owner": EVERYONE}
    nobody = model.redis_objects.filter(owner__in=[]).order_by("pk")
    assert get({"owner": "ann"}, queryset=nobody).owners == {"ann": 0}
    budgets = model.redis_objects.search("budget")
    assert get({"search": "zanzibr"}, queryset=budgets).suggestion is None
    assert get({"search": "holidya"}, queryset=budgets).suggestion == "holiday"


def test_a_list_with_no_pagination(get):
    class Unpaged:
        def list(self, request):
            rows = self.filter_queryset(self.get_queryset())
            assert self.paginate_queryset(rows) is None
            return Response(self.get_serializer(self.narrow(rows), many=True).data)

    options = {"pagination_class": None, "narrow": staticmethod(shown)}
    assert get({"owner": "ann"}, Unpaged, **options).owners == LIMITED
    with pytest.raises(ImproperlyConfigured, match="cannot tell which rows View lists"):
        get({}, Unpaged, pagination_class=None, narrow=staticmethod(list))


def test_visitor_filter(get):
    class Choosing:
        def get_queryset(self):
            rows = visitor_filter(shown(super().get_queryset()), ~Q(owner="cat"), code="a")
            return rows.exclude(owner="dan")

    found = get({}, Choosing)
    assert (found.ids, found.owners) == ([1], {"ann": 1, "cat": 1})
    backends = {"filter_backends": [Permitted, filters.SearchFilter], "search_fields": ["^owner"]}
    found = get({"search": "c"}, **backends)
    assert (found.ids, found.owners) == ([4], LIMITED)


def test_which_parameters_of_a_filterset_are_choices(get, model):
    def owners(owner, params=None, **members):
        filterset = type("Filters", (FilterSet,), {"owner": owner, **members})
        return get(params or {"owner": "ann"}, filterset_class=filterset).owners

    def by_name(rows, name, value):
        return rows.filter(owner=value)

    class WithDefault(django_filters.CharFilter):
        def filter(self, rows, value):
            return rows.filter(owner=value or "cat")

    class Cleaning(forms.Form):
        def clean_owner(self):
            return "ann"

    def forcing(self, data, **options):
        data = data.copy()
        data["owner"] = "ann"
        FilterSet.__init__(self, data, **options)

    def calling(self, rows):
        return self.filters["owner"].filter(rows, "ann")

    def afresh(rows, name, value):
        return model.redis_objects.filter(owner=value).order_by("pk")

    text = django_filters.CharFilter
    several = django_filters.MultipleChoiceFilter(choices=[(name, name) for name in EVERYONE])
    for choice in (text(exclude=True), text(method=by_name), several):
        assert owners(choice) == EVERYONE
    assert owners(text(), {"mine": "ann"}, mine=text(method=by_name)) == {"ann": 2}
    for limit in (text(required=True), WithDefault(), text(method=afresh)):
        assert owners(limit) == {"ann": 2}
    meta = type("Meta", (), {"form": Cleaning})
    for members in ({"__init__": forcing}, {"Meta": meta}, {"filter_queryset": calling}):
        assert owners(text(), **members) == {"ann": 2}


SEARCH_FIELDS = [
    (["title"], {}, ["budget"]),
    (["^title", "=code", "pk"], {}, ["budget"]),
    (["title__icontains", "@team__name"], {}, ["budget", "platform"]),
    (["$notes", "team"], {}, ["confidential"]),
    (["title", "notes"], {"fields": ["notes", "team__name"]}, ["confidential"]),
]
TYPOS = {"budget": "budgte", "confidential": "confidentail", "platform": "platfrom"}


def test_search_fields_bind_a_view(get):
    for fields, options, words in [*SEARCH_FIELDS, (None, {}, list(TYPOS))]:
        view = {"search_fields": fields, "search_options": options}
        assert [word for word in TYPOS if get({"search": word}, **view).ids] == words
        offered = [get({"search": typo}, **view).suggestion for typo in TYPOS.values()]
        assert list(filter(None, offered)) == words

    class ByRequest(RankedSearchFilter):
        def get_search_fields(self, view, request):
            return request.query_params.getlist("in")

    for fields, ids in [(["title"], []), (["notes"], [1]), ([], [1, 2, 3, 4])]:
        assert get({"search": "confidential", "in": fields}, filter_backends=[ByRequest]).ids == ids
    with pytest.raises(ImproperlyConfigured, match=r"\['code'\], has a WordIndex"):
        get({"search": "a"}, search_fields=["code"])
    with pytest.raises(ImproperlyConfigured, match="among the fields of its search_options"):
        get({"search": "a"}, search_fields=["title"], search_options={"fields": ["notes"]})


def admin_of(model, *bases, **attributes):
    members = {"search_fields": ["title"], "search_suggest": True} | attributes
    return type("Admin", (*bases, RedisSearchMixin, admin.ModelAdmin), members)(
        model, admin.AdminSite()
    )


def change_list(model_admin, **params):
    """Return the number of rows, and what "Did you mean" offers."""
    request, messages = APIRequestFactory().get("/", params), []
    request.user = User(is_superuser=True, is_staff=True)
    model_admin.message_user = lambda request, message: messages.append(message)
    count = model_admin.changelist_view(request).context_data["cl"].result_count
    return count, messages[0].split(">")[1].removesuffix("</a") if messages else None


def test_search_fields_bind_an_admin(model):
    cases = [{"search_fields": f, "search_options": o} for f, o, _ in SEARCH_FIELDS]
    by_request = {"search_fields": ["notes"], "get_search_fields": lambda *_: ["title"]}
    cases += [{}, by_request, by_request | {"search_options": {}}]
    expected = [words for *_, words in SEARCH_FIELDS] + [["budget"]] * 3
    for attributes, words in zip(cases, expected, strict=True):
        memos = admin_of(model, **attributes)
        assert memos.check() == []
        assert [word for word in TYPOS if change_list(memos, q=word)[0]] == words
        offered = [change_list(memos, q=typo)[1] for typo in TYPOS.values()]
        assert list(filter(None, offered)) == words
    no_fields = admin_of(model, search_fields=[], search_options={})
    assert change_list(no_fields, q="confidential") == (4, None)
    for attributes in ({}, {"search_options": {}, "search_suggest": False}):
        (error,) = admin_of(model, search_fields=["owner"], **attributes).check()
        assert "['owner'], has a WordIndex" in error.msg
    assert change_list(admin_of(model, search_fields=["owner"]), q="budgte") == (0, None)


def test_an_admins_limits_bind_did_you_mean(model):
    class InQueryset:
        def get_queryset(self, request):
            return shown(super().get_queryset(request))

    class FromRedis:
        def get_queryset(self, request):
            return shown(model.redis_objects)

    class BeforeSearch:
        def get_search_results(self, request, queryset, term):
            return super().get_search_results(request, shown(queryset), term)

    class AfterSearch:
        def get_search_results(self, request, queryset, term):
            rows, repeats = super().get_search_results(request, queryset, term)
            return shown(rows) if term else rows, repeats

    class InMatches:
        def get_redis_matches(self, request, rows, term):
            return shown(super().get_redis_matches(request, rows, term))

    class ByDefault(admin.SimpleListFilter):
        title = parameter_name = "whose"

        def lookups(self, request, model_admin):
            return [("all", "all")]

        def queryset(self, request, queryset):
            return shown(queryset)

    assert change_list(admin_of(model), q="zanzibr") == (0, "zanzibar")
    bases = InQueryset, FromRedis, BeforeSearch, AfterSearch, InMatches
    for memos in [*(admin_of(model, b) for b in bases), admin_of(model, list_filter=[ByDefault])]:
        assert change_list(memos, q="zanzibar") == change_list(memos, q="zanzibr") == (0, None)
        assert change_list(memos, q="budgte") == (0, "budget")
    by_owner = admin_of(model, list_filter=["owner"])
    assert change_list(by_owner, q="zanzibr", owner="ann") == (0, None)
    assert change_list(by_owner, q="zanzibr", owner="bob") == (0, "zanzibar")


def test_a_chosen_value_looks_the_same_whether_it_is_hidden_or_absent(get):
    for owner in ("bob", "dan"):
        assert get({"owner": owner}, InGetQueryset).owners == LIMITED | {owner: 0}
    # The view's own filter names cat, and the visitor does not.
    assert get({"code": "b"}, InGetQueryset).owners == {"ann": 1}
