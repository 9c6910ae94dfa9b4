"""A query of several calls ends, and is right, whatever is written between those."""

import asyncio
import random

import pytest
from asgiref.sync import async_to_sync
from django.db import models
from django.db.models import F

from django_redis_indexer import ScoreIndex, WordIndex
from django_redis_indexer.engine.cache import cache
from django_redis_indexer.storage import steps
from tests.support.marks import needs_redis_server, once, slow
from tests.support.scratch import forget_models, keys, model_of, transactional_db  # noqa: F401

pytestmark = [once, slow, needs_redis_server]


@pytest.fixture
def rows(create, build):
    """The first row is the best hit for "harbour". Every body is kept apart from its record."""
    rng, number, text = random.Random(0), models.IntegerField, models.TextField
    indexes = ScoreIndex("views"), ScoreIndex("likes"), WordIndex("title")
    model = create(model_of(*indexes, views=number(), likes=number(), title=text(), body=text()))
    titles = ["harbour", *rng.choices(["old harbour town", "new castle town"], k=3000)]
    model.objects.bulk_create(
        model(views=n, likes=rng.randrange(10**6), title=title, body="x" * 600)
        for n, title in enumerate(titles)
    )
    build(model)
    return model


@pytest.fixture
def before_each_call(monkeypatch):
    def install(write):
        usual, calls = steps._exchange, []

        def exchange(each):
            calls.append(each)
            write(len(calls))
            return usual(each)

        monkeypatch.setattr(steps, "_exchange", exchange)

    return install


@pytest.mark.parametrize("hot", [1, 60])
def test_a_page_whose_rows_keep_changing(rows, before_each_call, hot):
    expected = keys(rows.redis_objects.search("harbour")[:10])
    before_each_call(lambda n: rows.objects.filter(pk__lte=hot).update(views=F("views") + 1))
    assert keys(rows.redis_objects.search("harbour")[:10]) == expected


@pytest.mark.parametrize("call", [1, 2, 3])
def test_a_row_that_gains_a_new_word_still_matches(rows, before_each_call, call):
    found = rows.redis_objects.search("harbuor", fuzzy=True).values_list("pk", flat=True)
    assert sorted(found.all()) == keys(rows.objects.filter(title__contains="harbour"))
    before_each_call(lambda n: n == call and rows.objects.filter(pk=1).update(title="harbuors"))
    assert sorted(found.all()) == keys(rows.objects.filter(title__contains="harb"))


def test_a_first_call_that_is_split_in_two(rows):
    for step in (2, 200):
        some = {"views__in": range(0, 950 * step, step), "likes__gte": 1000}
        ours, theirs = (each.filter(**some) for each in (rows.redis_objects, rows.objects))
        assert list(ours.order_by("views")[:10]) == list(theirs.order_by("views")[:10])


def test_a_cancelled_read_leaves_no_load_for_others_to_wait_for(rows):
    rows.redis_objects.count()

    async def cancel():
        task = asyncio.ensure_future(rows.redis_objects.filter(views__gte=5, likes__gte=5).acount())
        while not (cache().loads or task.done()):
            await asyncio.sleep(0)
        assert task.cancel()
        await asyncio.wait([task])
        return dict(cache().loads)

    assert async_to_sync(cancel)() == {}
