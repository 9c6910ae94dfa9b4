"""Queries in which Django's joins, annotations and collations decide the answer."""

import asyncio

import pytest
from django.core.exceptions import FieldError, SynchronousOnlyOperation
from django.db import connection, models
from django.db.models import Avg, Count, Exists, FilteredRelation, Max, OuterRef, Q, Sum, Window

from django_redis_indexer import LexIndex, RedisManager, ScoreIndex, SetIndex, WordIndex
from tests.support.fixtures import no_sql_on
from tests.support.marks import vendor
from tests.support.scratch import (  # noqa: F401
    Scratch,
    column,
    fill,
    forget_models,
    keys,
    model_of,
    transactional_db,
)
from tests.support.writes import answered_by

pytestmark = pytest.mark.usefixtures("default_settings")


@pytest.fixture
def library(create, build):
    """Ann wrote books rated 5 and 1. Bob wrote none."""

    class Author(Scratch):
        name = models.CharField(max_length=20)
        age = models.IntegerField(default=40)
        redis_objects = RedisManager(
            LexIndex("name"), ScoreIndex("book__rating"), ScoreIndex("age"), store="__all__"
        )

        class Meta(Scratch.Meta):
            ordering = ["name"]

    class Book(Scratch):
        title = models.CharField(max_length=20)
        rating = models.IntegerField()
        gt = models.IntegerField(default=0)
        authors = models.ManyToManyField(Author)
        redis_objects = RedisManager(SetIndex("authors"), store="__all__")

    class Review(Scratch):
        book = models.ForeignKey(Book, models.CASCADE)
        redis_objects = RedisManager(ScoreIndex("book"), store="__all__")

    create(Author), create(Book), create(Review)
    ann, _ = Author.objects.create(pk=1, name="Ann"), Author.objects.create(pk=2, name="Bob")
    for key, title, rating in ((1, "Good", 5), (2, "Bad", 1)):
        Book.objects.create(pk=key, title=title, rating=rating, gt=key).authors.add(ann)
        Review.objects.create(pk=key, book_id=key)
    build(Author, Book, Review)
    return Author, Book, Review


def test_a_correlated_subquery_through_a_link_table(library):
    author, book, _ = library
    wrote = Exists(book.redis_objects.filter(authors=OuterRef("pk")))
    author.objects.filter(~wrote).delete()
    assert column(author.objects.all(), "name") == ["Ann"]


def test_a_filter_narrows_what_follows_it(library):
    good = library[0].redis_objects.filter(book__rating__gte=4)
    for rows in (good, good.to_queryset()):
        assert column(rows.annotate(n=Count("book")), "n") == [1]
        assert rows.aggregate(average=Avg("book__rating")) == {"average": 5.0}
        assert list(rows.values_list("book__title", flat=True)) == ["Good"]
        assert rows.values("book__title").count() == 1


def test_each_row_is_given_once_whoever_answers(library):
    both = library[0].redis_objects.filter(book__rating__gte=1)
    for rows in (both, both.to_queryset(), both.filter(name__regex="n")):
        assert keys(rows.all()) == [1] and rows.count() == 1
        assert rows.aggregate(Sum("age"), n=Count("pk") + 0) == {"age__sum": 40, "n": 1}


def test_a_related_field_with_the_name_of_a_lookup(library):
    rows = library[2].redis_objects
    assert keys(rows.filter(book__gt=1)) == keys(library[2].objects.filter(book__gt=1)) == [1]
    with answered_by("redis"):
        assert keys(rows.filter(book__id__gt=1)) == [2]


def test_select_related_through_a_filtered_relation(library):
    def ask(manager):
        rows = manager.annotate(own=FilteredRelation("book")).select_related("own")
        return sorted((row.name, row.own.title) for row in rows.filter(name="Ann"))

    assert (
        ask(library[0].redis_objects)
        == ask(library[0].objects)
        == [("Ann", "Bad"), ("Ann", "Good")]
    )


def test_a_negated_where(library):
    rows = library[0].redis_objects.filter(name="Ann")
    rows.query.where.negate()
    with no_sql_on(library[0]):
        assert column(rows, "name") == ["Bob"]


def test_a_negated_where_leaves_the_condition_behind(create, build):
    class Row(Scratch):
        value = models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("value"), condition=Q(value__gt=1))

    fill(create(Row), "value", [1, 2, 3])
    build(Row)
    rows = Row.redis_objects.filter(value=2).order_by("value")
    rows.query.where.negate()
    assert column(rows) == [1, 3]
    assert column(
        (Row.redis_objects.filter(value=2) | Row.objects.filter(value=1)).order_by("pk")
    ) == [1, 2]


@vendor("postgresql")
def test_in_a_union_of_an_ordered_model(library):
    author = library[0]
    either = author.redis_objects.filter(pk=1).union(author.redis_objects.filter(pk=2))
    assert keys(author.redis_objects.filter(pk__in=either.values("pk"))) == [1, 2]


def test_two_paths_through_one_link_table(create, build):
    class Club(Scratch):
        pass

    class Person(Scratch):
        clubs = models.ManyToManyField(Club, through="Seat")
        redis_objects = RedisManager(SetIndex("clubs"), ScoreIndex("seat__year"))

    class Seat(Scratch):
        club = models.ForeignKey(Club, models.CASCADE)
        person = models.ForeignKey(Person, models.CASCADE)
        year = models.IntegerField()

    create(Club), create(Person), create(Seat)
    person, clubs = Person.objects.create(), [Club.objects.create() for _ in range(2)]
    Seat.objects.bulk_create(Seat(club=c, person=person, year=n) for n, c in enumerate(clubs))
    build(Person)
    assert keys(Person.redis_objects.filter(clubs=clubs[0], seat__year=1)) == []
    with answered_by("redis"):
        assert Person.redis_objects.filter(clubs=clubs[0]).filter(seat__year=1).count() == 1


def test_a_key_that_is_a_relation(create, build):
    class Place(Scratch):
        pass

    class Inn(Scratch):
        place = models.OneToOneField(Place, models.CASCADE, primary_key=True)
        redis_objects = RedisManager()

    class Cook(Scratch):
        inn = models.ForeignKey(Inn, models.CASCADE)
        redis_objects = RedisManager(SetIndex("inn"))

    create(Place), create(Inn), create(Cook)
    inn = Inn.objects.create(place=Place.objects.create())
    cook = Cook.objects.create(inn=inn)
    build(Inn, Cook)
    with answered_by("redis"):
        assert Inn.redis_objects.get(place=inn.place) == Inn.redis_objects.get(pk=inn) == inn
        assert Cook.redis_objects.get(inn__place=inn.place) == cook
        assert Cook.redis_objects.get(inn__in=Inn.redis_objects.all()) == cook


def test_a_composite_key(create, build):
    class Seat(Scratch):
        pk = models.CompositePrimaryKey("row", "number")
        row, number, price = (models.IntegerField() for _ in range(3))
        redis_objects = RedisManager(ScoreIndex("price"))

    create(Seat).objects.bulk_create(Seat(row=1, number=n, price=n) for n in (1, 2))
    build(Seat)
    with answered_by("redis"):
        assert keys(Seat.redis_objects.only("pk")) == [(1, 1), (1, 2)]
        assert keys(Seat.redis_objects.filter(pk__in=Seat.objects.filter(price=2))) == [(1, 2)]


@pytest.fixture
def texts(create, build):
    model = create(model_of(WordIndex("value"), value=models.TextField()))
    fill(model, "value", ["lee " * (1 + n % 3) + "x " * (n % 7) for n in range(198)] + ["x"] * 300)
    build(model)
    return model.redis_objects


def test_a_rank_can_be_filtered_by(texts):
    ranked = list(texts.search("lee"))
    for rows in (texts.search("lee"), texts.search("lee").to_queryset()):
        for rank in {row.search_rank for row in ranked}:
            same = [row for row in ranked if row.search_rank == rank]
            assert list(rows.filter(search_rank=rank)) == same
            below = [row for row in ranked if row.search_rank < rank]
            assert list(rows.filter(search_rank__lt=rank)[:5]) == below[:5]


def test_pages_with_a_window_give_each_row_once(texts):
    rows = texts.search("lee").annotate(total=Window(Count("pk")))
    pages = [row for start in range(0, 198, 10) for row in rows[start : start + 10]]
    assert pages == list(texts.search("lee")) and {row.total for row in pages} == {198}


COLLATIONS = {"postgresql": "de-x-icu", "sqlite": "NOCASE", "mysql": "utf8mb4_unicode_ci"}


def test_a_column_with_a_collation_of_its_own(create, build):
    field = models.CharField(max_length=9, db_collation=COLLATIONS[connection.vendor])
    model = create(model_of(LexIndex("value"), value=field))
    fill(model, "value", ["Zeta", "acme", "Äpfel", "Beta", "beta2"])
    build(model)
    for ask in (
        lambda rows: column(rows.order_by("value")),
        lambda rows: keys(rows.filter(value__gt="b")),
        lambda rows: keys(rows.filter(value__range=("a", "c"))),
        lambda rows: keys(rows.filter(value="ACME")),
        lambda rows: keys(rows.exclude(value__in=["beta", "Zeta"])),
        lambda rows: rows.aggregate(Max("value")),
    ):
        assert ask(model.redis_objects) == ask(model.objects)
    assert column(model.redis_objects.order_by("value"))[0] == "acme"


def test_a_blocking_read_in_an_event_loop_always_raises(texts):
    async def read():
        return texts.count()

    assert texts.count() == 498
    with pytest.raises(SynchronousOnlyOperation):
        asyncio.run(read())


def test_a_wrong_query_raises_even_if_it_finds_nothing(texts):
    with pytest.raises(FieldError, match="typo"):
        list(texts.filter(pk=0).select_related("typo"))


def test_arguments_that_change_later_do_not_change_the_query(library):
    author, wanted, q = library[0], [1], Q(name="Ann")
    rows = author.redis_objects.filter(q, pk__in=wanted)
    wanted[0] = 2
    q.negate()
    assert keys(rows.all()) == keys(rows.to_queryset()) == [1]
