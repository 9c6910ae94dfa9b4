"""search_across(). The oracle for ranks is one model that has the rows of all."""

import pickle

import pytest
from asgiref.sync import async_to_sync
from django.core.paginator import Paginator
from django.db import models, transaction
from rest_framework.pagination import LimitOffsetPagination, PageNumberPagination
from rest_framework.request import Request

from django_redis_indexer import NotIndexed, RedisManager, WordIndex, search_across
from django_redis_indexer.query import evaluation
from django_redis_indexer.storage import steps
from tests.support.help_centre import site  # noqa: F401
from tests.support.marks import needs_redis_server
from tests.support.scratch import Scratch, forget_models, transactional_db  # noqa: F401
from tests.support.servers import wait_until

OPTIONS = [
    ("copy file", {}),
    ("print -reset", {}),
    ("cpoy fi", {"fuzzy": True, "prefix": True}),
    ('"move file" OR user disk', {"match": "most"}),
]


@pytest.fixture
def queries(site, serve):
    article, faq, post = map(serve, (site.Article, site.Faq, site.Post))
    return [article.filter(public=True), faq, post.filter(votes__gte=20)]


def ranked(hits):
    return [(type(hit), hit.pk, hit.search_rank) for hit in hits]


@pytest.mark.parametrize(("text", "options"), OPTIONS)
def test_has_each_querys_matches_best_first(queries, text, options):
    hits = search_across(queries, text, **options)
    each = {rows.model: set(rows.search(text, **options)) for rows in queries}
    assert hits.counts() == {model: len(own) for model, own in each.items()}
    every = list(hits.all())
    assert hits.count() == len(every) > 10
    assert set(every) == set().union(*each.values())
    ranks = [hit.search_rank for hit in every]
    assert ranks == sorted(ranks, reverse=True)
    pages = Paginator(hits, 7)
    assert ranked(hit for n in pages.page_range for hit in pages.page(n)) == ranked(every)
    assert (hits[3], list(hits[2:9][1:3]), hits[5:9].count()) == (every[3], every[3:5], 4)


def test_ranks_are_those_of_one_table(create, serve):
    def model(name, texts):
        fields = {"body": models.TextField(), "redis_objects": RedisManager(WordIndex("body"))}
        made = create(type(name, (Scratch,), {"__module__": __name__, **fields}))
        made.objects.bulk_create(made(body=text) for text in texts)
        return serve(made)

    # Of one length, since each field's own average is what a text's length is measured by.
    few = ["copy a file", "copy a disk"]
    many = ["move a file", "file to copy", *["print a page", "reset the user"] * 9]
    parts, whole = [model("Few", few), model("Many", many)], model("Whole", few + many)
    for text, options in OPTIONS:
        found = {hit.body: hit.search_rank for hit in search_across(parts, text, **options)}
        assert found == pytest.approx(
            {r.body: r.search_rank for r in whole.search(text, **options)}
        )
    assert search_across(parts, "copy a file").first().body == "copy a file"


def test_weights_and_fields(site, queries):
    plain = {hit: hit.search_rank for hit in search_across(queries, "copy")}
    for hit in search_across(queries, "copy", weights={site.Faq: 2}):
        assert hit.search_rank == pytest.approx(plain[hit] * (1 + (type(hit) is site.Faq)))
    titles = search_across(queries, "copy", fields=["title"])
    assert list(titles) == [*queries[0].search("copy", fields=["title"])]
    assert titles.counts() == {site.Article: len(titles), site.Faq: 0, site.Post: 0}
    assert search_across(queries, "copy", boost="votes").count() == len(plain)
    assert not search_across(queries, "") and not search_across([], "copy").exists()


def test_async_forms_and_rest_pagination(queries, rf):
    hits = search_across(queries, "copy")
    every = list(hits.all())

    async def read():
        page = [hit async for hit in hits[2:6]]
        return page, await hits.acount(), await hits.acounts(), await hits.afirst()

    assert async_to_sync(read)() == (every[2:6], len(every), hits.counts(), every[0])
    assert pickle.loads(pickle.dumps(hits[2:6])) == every[2:6]
    request, by_number = Request(rf.get("/?page=2&limit=5&offset=5")), PageNumberPagination()
    by_number.page_size = 5
    for pagination in (by_number, LimitOffsetPagination()):
        assert pagination.paginate_queryset(hits, request) == every[5:10]


def test_ranks_do_not_depend_on_who_answers(site, build, configure, stopped_redis):
    configure(FALLBACK=True, STRICT=False)
    build(site.Article, site.Faq, site.Post, partitions=2)
    posts = site.Post.redis_objects.filter(secret__lt=20).collapse("thread")
    hits = search_across([site.Article.redis_objects, site.Faq.redis_objects, posts], "copy file")
    wanted = ranked(hits[:30])
    with transaction.atomic():
        site.Faq.objects.update(body=models.F("body"))
        assert ranked(hits[:30]) == wanted
    configure(URL=stopped_redis)
    assert ranked(hits[:30]) == wanted


@needs_redis_server
@pytest.mark.parametrize("others_write", [False, True])
def test_the_models_share_their_trips(site, build, monkeypatch, others_write):
    """While any thread has an open write, each read first asks whether it is its own."""
    monkeypatch.setattr(evaluation, "may_have_own_writes", lambda: others_write)
    every = site.Article, site.Faq, site.Post
    build(*every)
    hits, trips = search_across([model.redis_objects for model in every], "copy file"), []
    exchange = steps._exchange
    monkeypatch.setattr(steps, "_exchange", lambda calls: trips.append(calls) or exchange(calls))

    def trips_of_a_page():
        trips.clear()
        assert len(hits[:10]) == 10
        return len(trips)

    # Any one read may also have to check that the indexes are fresh.
    wait_until(lambda: trips_of_a_page() <= 3, "a page in three trips", timeout=10)
    assert len(trips[0]) >= 3


def test_names_what_is_wrong(site):
    faq = site.Faq.redis_objects
    for error, message, ask in [
        (TypeError, "wrap", lambda: search_across([site.Faq.objects.all()], "a")),
        (TypeError, "list of queries", lambda: search_across(faq, "a")),
        (TypeError, "values", lambda: search_across([faq.values("pk")], "a")),
        (TypeError, "model classes", lambda: search_across([faq], "a", weights={"Faq": 2})),
        (ValueError, "weight", lambda: search_across([faq], "a", weights={site.Faq: 0})),
        (TypeError, "string", lambda: search_across([faq], None)),
        (NotIndexed, "title", lambda: search_across([faq], "a", fields=["title"])),
        (ValueError, "negative", lambda: search_across([faq], "a")[-1]),
    ]:
        with pytest.raises(error, match=message):
            ask()
