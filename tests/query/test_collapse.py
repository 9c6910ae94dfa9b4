"""collapse(), against going through the same query's rows in Python."""

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import FieldError
from django.core.paginator import Paginator
from django.db import connection, models
from django.db.models import Exists, OuterRef, Sum

from django_redis_indexer import RedisManager, ScoreIndex
from tests.support.help_centre import pks, site  # noqa: F401
from tests.support.scratch import Scratch, forget_models, transactional_db  # noqa: F401

QUERIES = [
    lambda rows: rows.search("copy file"),
    lambda rows: rows.search("cpoy", fuzzy=True).filter(votes__gte=10),
    lambda rows: rows.search("copy").order_by("-votes"),
    lambda rows: rows.order_by("thread", "-shown_from"),
    lambda rows: rows.order_by("author").reverse(),
    lambda rows: rows.filter(votes__lt=20).order_by("pk"),
]


def firsts(rows, field):
    found = {}
    for row in rows:
        found.setdefault(getattr(row, field), row)
    return [*found.values()]


@pytest.mark.parametrize("partitions", [1, 3])
def test_keeps_the_first_row_of_each_group(site, serve, partitions):
    rows = serve(site.Post, partitions=partitions)
    for query in QUERIES:
        for field in ("thread", "author"):
            wanted, found = pks(firsts(query(rows), field)), query(rows).collapse(field)
            assert pks(found.all()) == wanted
            assert pks(found[:3]) + pks(found[3:12]) == wanted[:12]
            assert (found.count(), found[2:].count()) == (len(wanted), len(wanted) - 2)
            assert pks(found.reverse()[:2]) == wanted[:-3:-1]
            assert (
                pks(query(rows.collapse(field))) == wanted or "reverse" in query.__code__.co_names
            )


def test_is_a_queryset_like_any_other(site, serve):
    rows = serve(site.Post)
    wanted = firsts(rows.search("copy file"), "thread")
    found = rows.search("copy file").collapse("thread")
    assert [row.search_rank for row in found.all()] == [row.search_rank for row in wanted]
    assert (found.first(), found.last(), found.exists()) == (wanted[0], wanted[-1], True)
    assert found.get(thread=0) == next(row for row in wanted if row.thread == 0)
    assert list(found.values_list("votes", flat=True)) == [row.votes for row in wanted]
    assert list(Paginator(found, 4).page(2)) == wanted[4:8]
    assert async_to_sync(found.acount)() == len(wanted)
    assert pks(rows.collapse("thread")) == pks(firsts(rows.order_by("pk"), "thread"))


def test_keeps_its_rows_inside_sql(site, build):
    build(Post := site.Post)
    wanted = firsts(Post.redis_objects.search("copy file"), "thread")
    found = Post.redis_objects.search("copy file").collapse("thread")
    assert list(found.to_queryset()) == wanted
    assert set(Post.objects.filter(pk__in=found)) == set(wanted)
    assert set(Post.redis_objects.filter(pk__in=found)) == set(wanted)
    assert found.aggregate(total=Sum("votes"))["total"] == sum(row.votes for row in wanted)
    assert found.to_queryset().filter(secret__lt=25).count() == sum(r.secret < 25 for r in wanted)
    hidden = Post.redis_objects.search("copy file").exclude(pk__in=pks(wanted)).first()
    assert found.contains(wanted[1]) and not found.contains(hidden)
    assert list(found.in_bulk([hidden.pk, wanted[1].pk])) == [wanted[1].pk]
    plain = Post.objects.filter(pk__in=pks(wanted))
    assert list(found.dates("shown_from", "day")) == list(plain.dates("shown_from", "day"))
    if connection.vendor != "mysql":  # Its derived tables cannot see the outer query.
        own = Post.redis_objects.filter(author=OuterRef("author"), votes=29).collapse("thread")
        authors = set(Post.objects.filter(votes=29).values_list("author", flat=True))
        assert {row.author for row in Post.objects.filter(Exists(own))} == authors


def test_takes_fields_and_filters_with_no_index(site, build, configure):
    configure(FALLBACK=True, STRICT=False)
    build(Post := site.Post)
    matches = Post.redis_objects.search("copy")
    assert list(matches.collapse("secret")[:20]) == firsts(matches.all(), "secret")[:20]
    wanted = firsts([row for row in matches.all() if row.secret < 10], "thread")
    found = matches.collapse("thread").filter(secret__lt=10)
    assert (list(found[:5]), found.count()) == (wanted[:5], len(wanted))


def test_a_composite_key(create, serve):
    @create
    class Seat(Scratch):
        pk = models.CompositePrimaryKey("row", "number")
        row, number = models.IntegerField(), models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("row"), ScoreIndex("number"))

    Seat.objects.bulk_create(Seat(row=n // 3, number=n) for n in range(6))
    assert pks(serve(Seat).order_by("-number").collapse("row")) == [(1, 5), (0, 2)]


def test_refuses_what_it_cannot_mean(site):
    rows = site.Post.redis_objects.collapse("thread")
    for ask in (
        lambda: rows.update(votes=0),
        rows.delete,
        lambda: rows.facets("author"),
        lambda: rows | rows.filter(votes=1),
        lambda: rows[:5].collapse("author"),
        lambda: rows.collapse(["thread"]),
        lambda: rows.collapse("author"),
        lambda: (site.Post.objects.all() & rows).delete(),
    ):
        with pytest.raises(TypeError, match="ollapse"):
            ask()
    with pytest.raises(FieldError, match="nothing"):
        site.Post.redis_objects.collapse("nothing")
