"""A query fetches what it asks for, whatever the size of the table and whoever writes to it."""

import random
import threading
from collections import Counter
from contextlib import contextmanager

import pytest
from django.db import models
from django.db.models import Q

from django_redis_indexer import LexIndex, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.engine.cache import cache
from django_redis_indexer.indexes.words.fuzzy import FuzzyExpander
from tests.support.marks import needs_redis_server, once, slow
from tests.support.scratch import forget_models, keys, model_of, transactional_db  # noqa: F401
from tests.support.work import at_once

pytestmark = [once, needs_redis_server]
ROWS, TENANT_ROWS = 20_000, 200
WORDS = ["the", "of", "harbour", "castle", "notebook", "television"]


@pytest.fixture
def fetched(redis_server):
    """Gives a list, which then has the bytes that Redis has sent meanwhile."""

    @contextmanager
    def counting():
        with redis_server.client() as client:
            sent = client.info("stats")["total_net_output_bytes"]
            own = client.info("stats")["total_net_output_bytes"] - sent
            yield (found := [])
            found.append(client.info("stats")["total_net_output_bytes"] - sent - 2 * own)

    return counting


def values(rng):
    title = " ".join(rng.choices(WORDS, k=3))
    return {"state": rng.choice("abc"), "views": rng.randrange(10**6), "title": title}


@pytest.fixture
def tickets(create, build, redis_server):
    def make(rows=ROWS):
        rng, number, text = random.Random(0), models.IntegerField, models.TextField
        indexes = SetIndex("org"), SetIndex("state"), ScoreIndex("views"), WordIndex("title")
        model = create(model_of(*indexes, org=number(), state=text(), views=number(), title=text()))
        model.objects.bulk_create(
            model(org=n % (rows // TENANT_ROWS), **values(rng)) for n in range(rows)
        )
        build(model)
        return model

    return make


def overview(rows):
    some = rows.filter(state="a", views__gte=1000)
    return list(some.order_by("-views", "pk").values_list("pk")[50:60]), some.count()


def test_a_tenants_kept_rows_follow_every_write(tickets):
    model, rng = tickets(2000), random.Random(1)
    for turn in range(40):
        org, ours = rng.randrange(2), model.objects.filter(org__lt=2)
        rows, expected = (each.filter(org=org) for each in (model.redis_objects, model.objects))
        assert overview(rows) == overview(expected)
        assert rows.facets("state")["state"] == Counter(row.state for row in expected)
        assert keys(rows.search("castle")) == keys(expected.filter(title__contains="castle"))
        changed, gone = rng.sample(keys(ours), 2)
        model.objects.filter(pk=changed).update(org=rng.randrange(3), **values(rng))
        model.objects.filter(pk=gone).delete()
        model.objects.create(org=rng.randrange(3), **values(rng))  # It takes the freed number.
        if turn % 10 == 0:  # More rows than a tenant has.
            model.objects.filter(pk__lt=600).update(views=models.F("views") + 1)


@slow
def test_a_tenant_costs_its_own_rows(tickets, fetched):
    model = tickets()
    model.redis_objects.search("harbuor", fuzzy=True).filter(org=0).count()
    for org in range(1, 4):
        model.objects.create(org=0, **values(random.Random(org)))
        rows, expected = (each.filter(org=org) for each in (model.redis_objects, model.objects))
        with fetched() as first:
            assert overview(rows) == overview(expected)
            assert rows.facets("state")["state"] == Counter(row.state for row in expected)
            assert len(rows.search("the harbuor", fuzzy=True)[:10]) == 10
        assert first[0] < 200 * TENANT_ROWS  # One column alone has 8 * ROWS.


@slow
def test_a_phrase_in_short_texts_reads_none_of_them(tickets, fetched):
    model = tickets(4000)
    for phrase in ("of the", "the the", "the of the"):
        found = model.redis_objects.search(f'"{phrase}"')
        found.count()
        model.objects.create(org=0, state="a", views=0, title="of the the")
        with fetched() as size:
            assert found.all().count() == model.objects.filter(title__contains=phrase).count()
        assert size[0] < 2000


@slow
def test_a_new_process_suggests_for_a_tenant_without_the_vocabulary(tickets, monkeypatch):
    model = tickets(4000)
    monkeypatch.setattr(FuzzyExpander, "_load", None)
    assert model.redis_objects.filter(org=1).suggest("harbuor") == "harbour"


@slow
def test_an_or_of_few_rows_costs_those_rows(tickets, fetched):
    model = tickets()
    for org in range(3):
        either = Q(org=org, state="a") | Q(org=org + 9) | Q(views__lt=1000 * org + 1)
        rows, expected = (each.filter(either) for each in (model.redis_objects, model.objects))
        with fetched() as size:
            assert overview(rows) == overview(expected)
        assert size[0] < 200 * TENANT_ROWS
        model.objects.filter(pk__lt=200 * org).update(org=org + 1)


@slow
def test_a_write_costs_a_reader_only_the_changed_rows(tickets, fetched):
    def ask():
        assert overview(model.redis_objects) == overview(model.objects)
        found = model.redis_objects.search("of the")
        expected = model.objects.filter(title__regex=r"\bof\b").filter(title__regex=r"\bthe\b")
        assert found.count() == expected.count() and len(found[:5]) == 5

    model = tickets()
    with fetched() as cold:
        ask()
    for changed in (1, 300, 1):
        model.objects.filter(pk__lte=changed).update(**values(random.Random(changed)))
        with fetched() as later:
            ask()
        assert later[0] < 10_000 + 100 * changed < cold[0] / 5


@slow
def test_one_thread_loads_what_several_need(tickets, fetched):
    def ask(number):
        together.wait()
        return overview(model.redis_objects)

    model, sizes = tickets(), []
    for threads in (1, 8):
        together = threading.Barrier(threads)
        for owner in list(cache().owned):
            cache().forget(owner)
        with fetched() as size:
            assert at_once(ask, threads) == [overview(model.objects)] * threads
        sizes += size
    assert sizes[1] < 1.5 * sizes[0]


@slow
def test_long_texts_stay_in_redis_unless_they_are_asked_for(create, build, fetched):
    rng, fields = random.Random(0), {"title": models.TextField(), "body": models.TextField()}
    model = create(model_of(LexIndex("title"), WordIndex("body"), store="__all__", **fields))
    words = [*WORDS, *(f"w{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(300))]
    bodies = [" ".join(rng.choices(words, k=8000)) for _ in range(20)]
    model.objects.bulk_create(model(title=f"t{n}", body=body) for n, body in enumerate(bodies))
    build(model)
    rows, phrase = model.redis_objects, " ".join(bodies[0].split()[:2])
    with fetched() as size:
        assert len(rows.order_by("title").values_list("title")) == 20
        assert len(rows.search("castle harbour").values_list("title")[:10]) == 10
        found = rows.filter(body__contains_phrase=phrase).count()
    assert found == sum(f" {phrase} " in f" {body} " for body in bodies)
    assert size[0] < sum(map(len, bodies)) / 8
    assert [row.body for row in rows.order_by("pk")] == bodies
