"""Writes through a RedisManager must reach just the rows that it reads."""

import pytest
from django.contrib.gis.measure import D
from django.db import connection, transaction
from django.db.models import Count, F, Q
from django.db.models.functions import Upper

from django_redis_indexer import Box
from django_redis_indexer.testing import assert_index_matches
from tests.apps.bookshop.models import Author, Book
from tests.apps.bookshop.stock import ORIGIN, book, keys, restock, shop, transactional_db  # noqa: F401
from tests.support.fixtures import no_sql_on
from tests.support.marks import vendor

pytestmark = pytest.mark.usefixtures("restock")
R = Book.redis_objects
EVERY = range(1, 26)

CHOICES = {
    "comparison": (lambda r: r.filter(year=1991).order_by("-title"), lambda n: n % 4 == 1),
    "none": (lambda r: r.none(), lambda n: False),
    "relation": (lambda r: r.filter(genres__name__gte="poetry"), lambda n: not (n % 3 and n % 4)),
    "word": (lambda r: r.exclude(blurb__contains_word="Castle"), lambda n: n % 4 in (0, 3)),
    "no word": (lambda r: r.filter(blurb__contains_word="whale"), lambda n: False),
    "word or box": (
        lambda r: r.filter(
            Q(blurb__contains_word="river")
            | Q(setting__within=Box(south=0, west=-1, north=0.55, east=1))
        ),
        lambda n: n % 4 == 3 or n <= 5,
    ),
    "circle": (
        lambda r: r.filter(setting__distance_lte=(ORIGIN, D(km=70))).nearest("setting", ORIGIN),
        lambda n: n <= 6,
    ),
    "search": (lambda r: r.search("harbor -castle", fuzzy=True), lambda n: n % 4 == 0),
    "annotated": (
        lambda r: r.search("river").annotate(Count("genres")).distinct(),
        lambda n: n % 4 == 3,
    ),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_update_and_delete(choice):
    choose, holds = CHOICES[choice]
    chosen = [n for n in EVERY if holds(n) and n % 5]
    rows = choose(Book.on_sale)
    assert sorted(keys(rows)) == chosen
    assert rows.update(pages=F("pages") + 1000) == len(chosen)
    assert sorted(keys(Book.objects.filter(pages__gt=1000))) == chosen
    assert all(row.pages > 1000 for row in rows)
    assert rows.delete()[1].get("bookshop.Book", 0) == len(chosen)
    assert list(rows) == []
    with no_sql_on(Book, may_catch_up=True):
        assert keys(R.order_by("pk")) == [n for n in EVERY if n not in chosen]


def test_a_write_chooses_its_rows_when_it_runs():
    rows = R.filter(blurb__contains_word="river", pk__lt=8)
    assert sorted(keys(rows)) == [3, 7] and rows.query
    Book.objects.filter(pk=3).update(blurb="dry")
    with transaction.atomic():
        Book.objects.filter(pk=4).update(blurb="The River")
        assert rows.update(note="wet") == 2
    assert sorted(keys(Book.objects.filter(note="wet"))) == [4, 7]


def test_update_from_an_annotation():
    R.filter(pk=1).annotate(loud=Upper("title")).update(note=F("loud"))
    assert Book.objects.get(pk=1).note == "BITTER MOON"


@vendor("mysql")
def test_update_keeps_its_order():
    """In any other order, one row would take a name that the next still has."""
    Author.objects.update(name=F("pk"))
    assert Author.redis_objects.order_by("-pk").update(name=F("pk") + 1) == 4


def test_delete_cascades():
    _, deleted = Author.redis_objects.filter(name__autocomplete="mos").delete()
    assert deleted["bookshop.Author"] == 1 and deleted["bookshop.Book"] == 4
    assert_index_matches(Author, Book)


def test_create_and_bulk_methods():
    assert R.search("whale").create(pk=30, isbn="a", title="zebra").pk == 30
    R.bulk_create([book(26), book(27)])
    target = connection.features.supports_update_conflicts_with_target
    upsert = {"update_fields": ["title"], "unique_fields": ["isbn"] if target else None}
    R.bulk_create([Book(pk=1, isbn="isbn01", title="zebu")], update_conflicts=True, **upsert)
    assert Book.on_sale.bulk_update([Book(pk=n, title="zero") for n in (4, 5)], ["title"]) == 1
    with no_sql_on(Book):
        assert keys(R.filter(title__startswith="z").order_by("title")) == [30, 1, 4]
        assert R.count() == 28


def test_get_or_create():
    assert R.get_or_create(note="private 3") == (Book(pk=3), False)
    assert R.search("river").get_or_create(title__autocomplete="EAR hi") == (Book(pk=3), False)
    assert R.get_or_create(note__endswith=" 13") == (Book(pk=13), False)
    for created in (True, False):
        defaults = {"pk": 40, "blurb": "Whales"}
        found = R.get_or_create(defaults, isbn="new", blurb__contains_word="whales")
        assert found == (Book(pk=40), created)
    with pytest.raises(Book.MultipleObjectsReturned):
        R.get_or_create(year=1991)


def test_update_or_create():
    rivers = R.filter(blurb__contains_word="river")
    assert rivers.update_or_create({"year": 7}, isbn="isbn03") == (Book(pk=3), False)
    assert rivers.update_or_create({"year": 7, "pk": 41}, isbn="new") == (Book(pk=41), True)
    with no_sql_on(Book):
        assert keys(R.filter(year=7).order_by("pk")) == [3, 41]


def test_saving_a_partly_loaded_instance_keeps_its_other_fields():
    with no_sql_on(Book):
        partly = Book.on_sale.only("title").get(pk=3)
    partly.title = "changed"
    partly.save()
    assert Book.objects.values_list("title", "note").get(pk=3) == ("changed", "private 3")
    assert partly.note == "private 3"
