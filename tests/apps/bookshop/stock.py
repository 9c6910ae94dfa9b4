"""Rows that a whole module of tests shares, which spares each test a rebuild and a flush."""

import re
from contextlib import contextmanager
from datetime import date
from itertools import product

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from django_redis_indexer import Point
from tests.support.fixtures import forget_indexes

from .models import Author, Book, Genre

ORIGIN = Point(lat=0, lon=0)
# These sort alike under every collation, so that the ORM can be the oracle.
AUTHORS = ["ada moss", "ben north", "cleo oak", "dan pike"]
GENRES = ["crime", "poetry", "travel"]
WORDS = ["amber", "bitter", "cold", "dark", "early"], ["bay", "hill", "moon", "road", "sea"]
TITLES = [" ".join(words) for words in product(*WORDS)]
BLURBS = ["an old harbour", "a castle by the harbour, and harbour lights", "a castle", "a river"]


def book(number):
    """The higher its number, the further from ORIGIN. No two have as many pages."""
    return Book(
        pk=number,
        title=TITLES[number * 7 % 25],
        isbn=f"isbn{number:02}",
        year=1990 + number % 4,
        pages=100 + number * 11 % 25,
        blurb=BLURBS[number % 4],
        lat=None if number == 25 else number / 10,
        lon=0,
        printed=date(2000 + number % 3, 1, number),
        listed=number % 5 > 0,
        note=f"private {number}",
        author_id=number % 7 if 1 <= number % 7 <= 3 else None,
    )


def empty(using="default"):
    Book.objects.using(using).update(prequel=None)
    for model in (Book, Author, Genre):
        model.objects.using(using).all().delete()


def stock():
    Author.objects.bulk_create(Author(pk=n, name=name) for n, name in enumerate(AUTHORS, 1))
    Genre.objects.bulk_create(Genre(pk=n, name=name) for n, name in enumerate(GENRES, 1))
    Book.objects.bulk_create(map(book, range(1, 26)))
    Book.objects.filter(pk=2).update(prequel=1)
    Book.objects.filter(pk=5).update(prequel=4)
    link = Book.genres.through
    pairs = product(range(1, 26), (1, 2, 3))
    link.objects.bulk_create(link(book_id=b, genre_id=g) for b, g in pairs if b % (g + 1) == 0)


@pytest.fixture(scope="module")
def shop(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        stock()
        call_command("redis_index", "rebuild", "bookshop", verbosity=0)
        yield
        forget_indexes()
        empty()


@pytest.fixture(autouse=True)
def transactional_db(shop):
    """By this name, pytest-django knows to create the database, and when to run the module."""


@pytest.fixture
def restock():
    """For a test that changes the rows."""
    yield
    empty()
    stock()


def keys(rows):
    return [row.pk for row in rows]


@contextmanager
def own_writes():
    """Within this, SQL answers for books."""
    with transaction.atomic():
        Book.objects.filter(pk=1).update(pages=F("pages"))
        yield


@contextmanager
def sql_on(model):
    """Yield a list, which gets the block's queries on the model's table when it ends."""
    found = []
    with CaptureQueriesContext(connection) as log:
        yield found
    table = re.compile(rf"\b{model._meta.db_table}\b")
    found += [query["sql"] for query in log if table.search(query["sql"])]
