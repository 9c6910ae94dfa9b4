"""QuerySets as applications write them: wrap(), Now(), subqueries, and filters that need SQL."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, models
from django.db.models import F, Q
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext

from django_redis_indexer import Facet, RedisManager, ScoreIndex, WordIndex
from django_redis_indexer.db import clock
from django_redis_indexer.query import results, translator
from django_redis_indexer.query.sql import in_python
from tests.support.fixtures import no_sql_on
from tests.support.help_centre import pks, site  # noqa: F401
from tests.support.scratch import Scratch, forget_models, keys, transactional_db  # noqa: F401
from tests.support.writes import answered_by


@pytest.fixture
def posts(site, build, configure):
    configure(FALLBACK=True, STRICT=False)
    build(site.Post)
    return site.Post.redis_objects, site.Post.objects


def test_wrap_keeps_what_the_queryset_has(posts):
    ours, plain = posts
    for rows in (
        plain.filter(votes__gte=10).exclude(thread=0).order_by("-votes", "pk"),
        plain.annotate(double=F("votes") * 2).filter(thread=3).order_by("pk")[1:4],
        plain.filter(votes=3).order_by("pk").values_list("body", "secret"),
        plain.only("votes").order_by("votes", "pk").reverse(),
    ):
        with answered_by("redis"):
            assert list(ours.wrap(rows)) == list(rows.all())
    assert ours.wrap(plain.annotate(double=F("votes") * 2)).filter(votes=4)[0].double == 8
    for rows in (
        plain.filter(author="ann"),
        plain.filter(author__startswith="a"),
        plain.filter(secret=3).union(plain.filter(votes=3)),
        plain.extra(where=["secret = 4"]),
        plain.filter(shown_from__date__gte=Now()),
        plain.none(),
    ):
        assert keys(ours.wrap(rows)) == keys(rows)
    assert list(ours.wrap(plain).search("copy")[:9]) == list(ours.search("copy")[:9])
    assert not hasattr(ours.filter(votes=1), "wrap")  # It would drop that filter.
    for limited in plain.filter(thread=0), ours.filter(thread=0):
        facets = ours.wrap(limited).facets(Facet("thread", ignore_own_filter=True))
        assert list(facets["thread"]) == [0]


def test_wrap_adds_no_managers_filters(create, build):
    class Own(models.QuerySet):
        def cheap(self):
            return self.filter(price__lt=3)

    class Shown(models.Manager):
        def get_queryset(self):
            return super().get_queryset().filter(price__gt=1)

    @create
    class Hat(Scratch):
        name, price, sold = models.TextField(), models.IntegerField(), models.BooleanField()
        objects, every = Shown(), Own.as_manager()
        redis_objects = RedisManager(
            WordIndex("name"), ScoreIndex("price"), condition=Q(sold=False)
        )

    Hat.every.bulk_create(Hat(name="red", price=n // 2, sold=n % 2) for n in range(10))
    build(Hat)
    wrap = Hat.redis_objects.wrap
    assert keys(wrap(Hat.every.all()).cheap()) == keys(Hat.every.cheap())
    unsold = Hat.every.filter(sold=False)
    with answered_by("redis"):
        assert keys(wrap(unsold)) == keys(wrap(Hat.every).search("red")) == keys(unsold)
    with pytest.raises(TypeError, match=r"QuerySet of scratch\.Hat"):
        wrap([])


def test_now_is_the_time_of_each_read(site, posts, monkeypatch):
    ours, plain = posts
    day = timedelta(days=1)
    for test in (
        Q(shown_from__lte=Now()),
        ~Q(shown_from__gt=Now() - day),
        Q(shown_from__range=(site.now - day, Now() + day)) | Q(votes=1),
    ):
        wanted = plain.filter(test).count()
        with answered_by("redis"):
            assert ours.filter(test).count() == ours.wrap(plain.filter(test)).count() == wanted
    rows = ours.wrap(plain.filter(shown_from__lte=Now()))
    monkeypatch.setattr(clock, "now", lambda *args: site.now + 99 * day)
    assert rows.count() == plain.filter(shown_from__isnull=False).count()


def test_a_subquery_of_the_same_model_runs_no_sql(site, posts):
    ours, plain = posts
    allowed = plain.filter(Q(thread__in=[1, 2, None]) | Q(votes__gt=25)).distinct()
    for test in (Q(pk__in=allowed), ~Q(id__in=allowed.values("pk")), Q(pk__in=plain.all())):
        wanted = plain.filter(test).count()
        with no_sql_on(site.Post), answered_by("redis"):
            assert ours.filter(test).count() == ours.wrap(plain.filter(test)).count() == wanted
    for inner in (plain.values("votes"), plain.filter(secret=1), plain.filter(author="ann")):
        assert keys(ours.filter(pk__in=inner)) == keys(plain.filter(pk__in=inner))


def test_a_filter_on_the_rank(site, serve):
    rows = serve(site.Post).search("copy file", match="most")
    ranks = {row.pk: row.search_rank for row in rows.all()}
    edge = sorted(ranks.values())[len(ranks) // 2]
    for test, passes in [
        (Q(search_rank__gte=edge), lambda rank: rank >= edge),
        (~Q(search_rank__gt=edge), lambda rank: rank <= edge),
        (Q(search_rank__range=(0, edge)), lambda rank: rank <= edge),
        (Q(search_rank=edge) | Q(search_rank__lt=0), lambda rank: rank == edge),
    ]:
        wanted, found = [pk for pk, rank in ranks.items() if passes(rank)], rows.filter(test)
        assert (pks(found[:7]), found.count()) == (wanted[:7], len(wanted))
        assert async_to_sync(found.acount)() == len(wanted)


def test_sql_checks_only_the_best_candidates(posts, monkeypatch):
    ours, plain = posts
    every = list(ours.search("copy"))
    monkeypatch.setattr(translator, "MAX_SUBQUERY", 5)
    monkeypatch.setattr(in_python.KeyList, "__init__", None)  # That would list every match.
    for test, passes in [
        (Q(secret__lt=10), lambda row: row.secret < 10),
        (Q(secret=7) | Q(votes=7), lambda row: 7 in (row.secret, row.votes)),
        (Q(secret__gt=F("votes"), thread=0), lambda r: r.secret > r.votes and r.thread == 0),
        (Q(pk__in=plain.filter(secret__lt=10)), lambda row: row.secret < 10),
        (Q(secret=-1), lambda row: False),
    ]:
        wanted = [(row.pk, row.search_rank) for row in every if passes(row)]
        found = ours.search("copy").filter(test)
        with answered_by("redis"), CaptureQueriesContext(connection) as queries:
            page = [*found[:2], *found[2:10]]
        assert [(row.pk, row.search_rank) for row in page] == wanted[:10]
        assert len(queries) <= 12


def test_pages_and_counts_agree_where_a_join_repeats_rows(site, posts, create):
    @create
    class Like(Scratch):
        post = models.ForeignKey(site.Post, models.CASCADE)

    Like.objects.bulk_create(Like(post=post) for post in [*posts[1].all()[:20]] * 2)
    liked = posts[0].search("copy").filter(like__isnull=False)
    once = liked.distinct()
    assert len(liked[:99]) == liked.count() == 2 * once.count() == 2 * len(once[:99])
    assert sum(once.facets("thread")["thread"].values()) == once.count()


def test_sql_takes_over_if_few_rows_pass(posts, monkeypatch):
    ours, _ = posts
    wanted = [row for row in ours.search("copy") if row.secret == 7]
    monkeypatch.setattr(results, "MAX_REJECTED", 20)
    with answered_by("sql"):
        assert list(ours.search("copy").filter(secret=7)[:4]) == wanted[:4]
    either = ours.filter(Q(secret=7) | Q(body__contains_word="user")).order_by("author")
    assert list(either[:5]) == list(either.all())[:5]


def test_an_order_of_text_beside_such_a_filter(posts):
    rows = posts[0].filter(secret__lt=25).order_by("-author")
    wanted = sorted(posts[1].filter(secret__lt=25), key=lambda r: (r.author, r.pk), reverse=True)
    assert [*rows[:10], *rows[10:90], *rows[90:]] == wanted
