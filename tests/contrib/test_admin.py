"""The admin's search mixin and status page, through real requests."""

import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import connection
from django.db.models import Count
from django.urls import path

from django_redis_indexer.contrib.admin import RedisSearchMixin, status_view
from tests.apps.bookshop.models import Author, Book
from tests.apps.bookshop.stock import keys, restock, shop, sql_on, transactional_db  # noqa: F401
from tests.support.fixtures import no_sql_on
from tests.support.marks import slow
from tests.support.servers import free_port

pytestmark = pytest.mark.urls(__name__)
site = admin.AdminSite(name="shop")


@admin.register(Book, site=site)
class BookAdmin(RedisSearchMixin, admin.ModelAdmin):
    redis_manager = "on_sale"
    search_fields = ["title__autocomplete", "@blurb", "^genres__name", "=year"]
    list_display = ["title", "note", "author"]
    list_filter = ["listed", "note"]
    date_hierarchy = "printed"
    autocomplete_fields = ["author", "prequel"]
    actions = ["mark"]

    def mark(self, request, queryset):
        queryset.exclude(note="private 3").update(note="marked")


@admin.register(Author, site=site)
class AuthorAdmin(RedisSearchMixin, admin.ModelAdmin):
    search_fields = ["name"]


urlpatterns = [path("admin/indexes/", status_view(site)), path("admin/", site.urls)]


@pytest.fixture(scope="module")
def users(shop):
    yield {
        "owner": User.objects.create_superuser("owner"),
        "staff": User.objects.create_user("staff", is_staff=True),
        "customer": User.objects.create_user("customer"),
    }
    User.objects.all().delete()
    Session.objects.all().delete()


@pytest.fixture
def client(client, users):
    client.force_login(users["owner"])
    return client


def listed(client, model="book", **params):
    response = client.get(f"/admin/bookshop/{model}/", params)
    return keys(response.context["cl"].result_list)


def suggested(client, field, term, **params):
    source = {"app_label": "bookshop", "model_name": "book", "field_name": field, "term": term}
    found = client.get("/admin/autocomplete/", source | params).json()
    return [int(row["id"]) for row in found["results"]]


def restrict(monkeypatch, change):
    def get_queryset(self, request):
        return change(admin.ModelAdmin.get_queryset(self, request))

    monkeypatch.setattr(BookAdmin, "get_queryset", get_queryset)


def test_rows_outside_the_condition_are_there_when_not_searching(client):
    assert len(listed(client)) == len(listed(client, q=" ")) == 25
    assert client.get("/admin/bookshop/book/5/change/").status_code == 200
    assert 5 not in listed(client, q="1991")


@pytest.mark.parametrize(
    "text, expected",
    [
        ("MOO", [21, 16, 11, 6, 1]),
        ("moo river", [11]),
        ("moo trav", [16]),
        ("moo 1991", [21, 1]),
        ("bit moo", [1]),
        ("moo & bit", [1]),
        ('"bitter moo"', [1]),
        ('"moon bit"', []),
        ("&", []),
        ("whale", []),
        ("' \"", []),
    ],
)
def test_each_term_must_match_some_field(client, text, expected):
    with sql_on(Book) as queries:
        assert listed(client, q=text) == expected
    assert not [sql for sql in queries if "LIKE" in sql or "GLOB" in sql]


@slow
def test_too_long_a_search_gives_a_400(client, caplog):
    assert client.get("/admin/bookshop/book/", {"q": "a " * 2000}).status_code == 400
    assert "The search has 2000 words" in caplog.text


def test_search_with_filters_order_and_facets_that_have_no_index(client):
    assert listed(client, q="moo", o="2") == [1, 11, 16, 21, 6]
    assert listed(client, q="moo", note="private 6", _facets="True") == [6]
    assert listed(client, q="moo", printed__year=2000) == [21, 6]


def test_an_action_gets_just_the_rows_found(client, restock):
    everything = {"action": "mark", "select_across": "1", "_selected_action": "3", "index": "0"}
    client.post("/admin/bookshop/book/?q=river", everything)
    assert sorted(keys(Book.objects.filter(note="marked"))) == [7, 11, 19, 23]


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.filter(note__endswith="6"),
        lambda rows: rows.annotate(n=Count("genres")).filter(n=2),
        lambda rows: rows.extra(where=["bookshop_book.id IN (6, 16)"]),
        lambda rows: Book.redis_objects.filter(pk__in=[2, 6, 16]),
        lambda rows: Book.on_sale.filter(pk__in=[2, 6, 16]),
    ],
)
def test_restrictions_hold(client, monkeypatch, change):
    restrict(monkeypatch, lambda rows: change(rows).order_by("pk"))
    monkeypatch.setattr(BookAdmin, "list_filter", [])
    assert listed(client, q="moo") == suggested(client, "prequel", "moo") == [6, 16]


def test_a_widget_needs_no_sql(client, monkeypatch):
    best_first = keys(Book.objects.filter(title__endswith="moon").order_by("-pages"))
    monkeypatch.setattr(BookAdmin, "redis_manager", "redis_objects")
    with no_sql_on(Book), no_sql_on(Author):
        assert suggested(client, "author", "O") == [3]
        assert suggested(client, "prequel", "moo") == [1, 6, 11, 16, 21]
        monkeypatch.setattr(BookAdmin, "search_fields", ["title__autocomplete"])
        assert suggested(client, "prequel", "moo") == best_first
        monkeypatch.setattr(BookAdmin, "ordering", ["-title"])
        assert suggested(client, "prequel", "moo") == [21, 6, 16, 1, 11]
    monkeypatch.setattr(BookAdmin, "ordering", ["-note"])
    assert suggested(client, "prequel", "moo") == [6, 21, 16, 11, 1]


def test_a_widget_keeps_to_limit_choices_to_and_to_permissions(client, users, monkeypatch):
    relation = Book._meta.get_field("author").remote_field
    monkeypatch.setattr(relation, "limit_choices_to", {"pk": 1})
    assert (suggested(client, "author", "ada"), suggested(client, "author", "ben")) == ([1], [])
    client.force_login(users["staff"])
    source = {"app_label": "bookshop", "model_name": "book", "field_name": "author", "term": "a"}
    assert client.get("/admin/autocomplete/", source).status_code == 403


def test_a_ranked_search(client, monkeypatch):
    monkeypatch.setattr(BookAdmin, "search_options", {"fuzzy": True, "prefix": True})
    assert listed(client, q="riv") == listed(client, q="rivre")
    assert listed(client, q="rivre") == [23, 19, 11, 7, 3]
    assert suggested(client, "prequel", "castel") == keys(Book.on_sale.search("castle"))


def test_wrong_search_options_are_reported(monkeypatch):
    monkeypatch.setattr(BookAdmin, "search_options", {"fields": ["note"]})
    (error,) = BookAdmin(Book, site).check()
    assert 'WordIndex("note")' in error.msg


def test_did_you_mean(client, monkeypatch):
    def page():
        return client.get("/admin/bookshop/book/", {"q": "<rivre>"}).text

    monkeypatch.setattr(BookAdmin, "search_suggest", True)
    assert 'Did you mean <a href="?q=%3Criver%3E">&lt;river&gt;</a>?' in page()
    shown = Book.objects.exclude(pk__in=keys(Book.on_sale.search("river"))).exclude(note="x")
    monkeypatch.setattr(BookAdmin, "get_queryset", lambda *_: shown.all())
    assert "Did you mean" not in page()


def test_search_while_redis_is_down(client, settings):
    settings.REDIS_INDEXER = {"URL": f"redis://127.0.0.1:{free_port()}/0"}
    assert listed(client, q="moo river") == suggested(client, "prequel", "moo river") == [11]


@pytest.mark.parametrize(
    "options, complaint",
    [
        ({"search_fields": ["title", "blurb", "pk", "isbn__exact", "genres__name"]}, None),
        ({"search_fields": ["note"]}, 'Add LexIndex("note", substring=True)'),
        ({"search_fields": ["=isbn"]}, 'Add LexIndex("isbn")'),
        ({"search_fields": ["@title"]}, 'Add WordIndex("title")'),
        ({"search_fields": ["blurb__autocomplete"]}, 'Add AutocompleteIndex("blurb")'),
        ({"search_fields": ["nothing"]}, "Cannot resolve keyword 'nothing'"),
        ({"redis_manager": "objects"}, "Book has no RedisManager named 'objects'"),
    ],
)
def test_check(options, complaint):
    found = type("Admin", (RedisSearchMixin, admin.ModelAdmin), options)(Book, site).check()
    assert [(e.id, complaint in e.msg) for e in found] == (
        [("django_redis_indexer.E200", True)] if complaint else []
    )


def overview(client):
    page = client.get("/admin/indexes/").text
    table = page.partition('id="overview"')[2].partition("</table>")[0]
    rows = re.findall(r"<tr>(.*?)</tr>", table, re.S)
    cells = [re.sub(r"<[^>]+>", " ", row).split() for row in rows]
    return {row[0]: row[1:] for row in cells}, page


def test_status_page(client, users, restock):
    client.force_login(users["staff"])
    connection.connection.cursor().execute("UPDATE bookshop_author SET name = 'eve' WHERE id = 4")
    found, page = overview(client)
    assert found["bookshop.book.on_sale"][:3] == ["default", "ready", "20"]
    assert (found["bookshop.book"][-1], int(found["bookshop.author"][-1]) > 0) == ("0", True)
    assert found["catalog.item"][1:3] == ["not", "built"]
    assert "WordIndex(&#x27;blurb&#x27;" in page


def test_status_page_while_redis_is_down(client, settings):
    settings.REDIS_INDEXER = {"URL": f"redis://:hunter2@127.0.0.1:{free_port()}/0"}
    found, page = overview(client)
    assert found["bookshop.book"][1] == "unavailable" and "hunter2" not in page


def test_status_page_is_for_staff_only(client, users):
    assert client.post("/admin/indexes/").status_code == 405
    client.force_login(users["customer"])
    assert client.get("/admin/indexes/").url.startswith("/admin/login/")
    client.logout()
    assert client.get("/admin/indexes/").url.startswith("/admin/login/")
