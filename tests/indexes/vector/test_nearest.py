"""nearest() on a VectorIndex, against brute force."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction

from django_redis_indexer.engine.cache import cache
from django_redis_indexer.indexes.vector import page
from django_redis_indexer.indexes.vector.distance import Distance
from tests.support.fixtures import no_sql_on
from tests.support.help_centre import pks
from tests.support.marks import once, slow
from tests.support.scratch import forget_models, transactional_db  # noqa: F401
from tests.support.tunings import each_tuning, tune

from .support import allow_sql, assert_nearest, make_corpus, rows_for, seeded

QUERY = seeded(1, 260, seed=9)[0]  # So many dimensions make a large slot.


@pytest.fixture
def notes(create, monkeypatch):
    monkeypatch.setattr(page, "MAX_EXACT", 20)
    monkeypatch.setattr(page, "CANDIDATES", 0)
    return make_corpus(create, seeded(300, 260))


@pytest.fixture
def compared():
    """How many vectors each comparison has taken."""
    counts, compare = [], Distance.of_slots

    def counting(self, slots):
        counts.append(len(slots))
        return compare(self, slots)

    with patch.object(Distance, "of_slots", counting):
        yield counts


def forget_arrays():
    for owner in list(cache().owned):
        cache().forget(owner)


@each_tuning
def test_combines_with_filters(notes, serve, tuning, monkeypatch):
    tune(monkeypatch, tuning)
    rows = serve(notes.model, partitions=2)
    for filters in {}, {"topic": 3}, {"topic__in": [1, 2], "votes__gt": 50}, {"pk__in": [4, 5]}:
        truth, found = notes.truth(QUERY, **filters), rows.nearest("embedding", QUERY)
        assert_nearest(found.filter(**filters)[:10], truth, 10)
        assert found.filter(**filters).count() == len(truth)


@pytest.mark.parametrize("metric", ["dot", "euclidean"])
def test_other_metrics_mind_lengths_that_float16_could_not_hold(create, serve, metric):
    lengths = np.random.default_rng(1).uniform(1e6, 3e6, (250, 1))
    notes = make_corpus(create, (seeded(250, 16) * lengths).astype("<f4"), metric)
    query = seeded(1, 16, seed=9)[0] * 2e6
    assert_nearest(serve(notes.model).nearest("embedding", query)[:10], notes.truth(query), 10)


def test_is_a_queryset_like_any_other(notes, build, settings, monkeypatch):
    allow_sql(settings)
    build(Note := notes.model)
    found, truth = Note.redis_objects.nearest("embedding", QUERY.tolist()), notes.truth(QUERY)
    keys = list(truth)
    assert_nearest(found.all(), truth)
    assert_nearest(found.filter(secret=2)[:10], notes.truth(QUERY, secret=2), 10)
    assert_nearest(found.to_queryset()[:5], truth, 5)
    assert (found.first().pk, found.last().pk, found[2].pk) == (keys[0], keys[-1], keys[2])
    assert async_to_sync(found.afirst)().pk == keys[0]
    assert type(found[0].distance) is float
    assert found.distance("embedding", QUERY, found[0]) == found[0].distance
    monkeypatch.setattr(f"{Note.__module__}.Note", Note, raising=False)
    again = Note.redis_objects.all()
    again.query = pickle.loads(pickle.dumps(found.all().query))
    assert pks(again[:5]) == keys[:5]
    limit = (truth[keys[19]] + truth[keys[20]]) / 2
    assert pks(found.filter(distance__lt=limit)) == keys[:20]
    assert found.filter(distance__gte=limit).count() == len(keys) - 20
    topics = {pk % 7: pk for pk in reversed(keys)}
    assert pks(found.collapse("topic")[:4]) == sorted(topics.values(), key=truth.get)[:4]
    assert sum(found.facets("topic")["topic"].values()) == len(keys)
    words = Note.redis_objects.search("copy")
    wanted = notes.truth(QUERY, pk__in=pks(words))
    assert_nearest(words.nearest("embedding", QUERY)[:5], wanted, 5)
    note = Note.objects.get(pk=7)
    assert_nearest(
        Note.redis_objects.nearest("embedding", note)[:5], notes.truth(notes.vectors[6]), 5
    )
    with no_sql_on(Note):
        assert pks(found.defer("embedding")[:5]) == keys[:5]
    assert bytes(found[0].embedding) == notes.vectors[keys[0] - 1].tobytes()


def test_pages_agree_even_where_bounds_fail(notes, build, monkeypatch):
    monkeypatch.setattr(Distance, "margin", 0.0)  # So half of them do.
    build(notes.model, partitions=2)
    found = notes.model.redis_objects.nearest("embedding", QUERY)
    pages = []
    for start in range(0, 60, 12):
        pages.append(pks(found[start : start + 12]))
        forget_arrays()  # As for another process.
    assert {len(each) for each in pages} == {12}
    paged = [pk for each in pages for pk in each]
    assert sorted(paged + pks(found[60:])) == list(range(1, 301))
    assert set(paged) == set(pks(found[:60])) != set(list(notes.truth(QUERY))[:60])
    groups = found.collapse("votes")
    assert {*pks(groups[:20]), *pks(groups[20:40])} == set(pks(groups[:40]))
    exact = notes.model.redis_objects.nearest("embedding", QUERY, exact=True)
    assert_nearest(exact[:60], notes.truth(QUERY), 60)


def test_equal_vectors_tie(create, build):
    notes = make_corpus(create, np.repeat(seeded(3, 260), 80, axis=0))
    build(notes.model)
    found = notes.model.redis_objects.nearest("embedding", notes.vectors[80])
    assert pks(found[:10]) + pks(found[10:20]) == list(range(81, 101))
    wanted = notes.model.objects.filter(pk__range=(81, 160)).order_by("-votes", "-pk")
    assert pks(found.order_by("distance", "-votes")[:10]) == pks(wanted[:10])


def test_fetches_few_vectors(notes, build, compared, settings):
    allow_sql(settings)
    build(Note := notes.model)
    found = Note.redis_objects.nearest("embedding", notes.vectors[0])
    assert (found.count(), compared) == (300, [])
    assert_nearest(found[:3], notes.truth(notes.vectors[0]), 3)
    assert 3 <= sum(compared) < 100
    with transaction.atomic():
        Note.objects.filter(pk=1).delete()
        Note.objects.filter(pk=2).update(embedding=notes.vectors[0].tobytes())
        notes.vectors[1] = notes.vectors[0]
        compared.clear()
        assert_nearest(found[:3], notes.truth(notes.vectors[0]), 3)
        assert 3 <= sum(compared) < 100
        assert found.count() == 299
        assert_nearest(found.filter(secret=2)[:3], notes.truth(notes.vectors[0], secret=2), 3)


def test_follows_writes(notes, build):
    build(Note := notes.model)
    found = Note.redis_objects.nearest("embedding", QUERY)
    for count in 2, 120:  # The first stay a small segment, and the others go into the arrays.
        best = pks(found[:2])
        Note.objects.filter(pk=best[0]).delete()
        Note.objects.filter(pk=best[1]).update(embedding=None)
        notes.vectors[:count] = seeded(count, 260, seed=count) + QUERY / 5
        changed = [Note(pk=n + 1, embedding=notes.vectors[n].tobytes()) for n in range(count)]
        Note.objects.bulk_update(changed, ["embedding"])
        assert_nearest(found[:10], notes.truth(QUERY), 10)
        assert found.count() == len(notes.truth(QUERY))


def test_a_row_that_changes_during_a_query_is_read_again(notes, build, monkeypatch):
    build(Note := notes.model)
    found = Note.redis_objects.nearest("embedding", QUERY)
    doomed, keys = pks(found[:2]), Distance.keys

    def deleting(*args):
        while doomed:
            Note.objects.filter(pk=doomed.pop()).delete()
        return keys(*args)

    monkeypatch.setattr(Distance, "keys", deleting)
    assert_nearest(list(found[:5]), notes.truth(QUERY), 5)
    assert not doomed


def test_works_in_a_test_case(notes):
    with transaction.atomic():
        connection.atomic_blocks[-1]._from_testcase = True
        found = notes.model.redis_objects.filter(topic=1).nearest("embedding", QUERY)
        assert_nearest(found[:5], notes.truth(QUERY, topic=1), 5)


@once
@slow
@pytest.mark.parametrize("alike", [0, 3, 10])
def test_recall_of_an_index_that_was_built_empty(create, build, alike):
    notes = make_corpus(create, seeded(3000, 384, alike=alike), filled=False)
    build(Note := notes.model)
    rows, hits = rows_for(Note, notes.vectors), []
    for start in range(0, len(rows), 100):
        Note.objects.bulk_create(rows[start : start + 100])
        assert len(Note.redis_objects.nearest("embedding", notes.vectors[0])[:10]) == 10
    for query in seeded(50, 384, seed=9, alike=alike):
        found = pks(Note.redis_objects.nearest("embedding", query)[:10])
        hits += [pk in found for pk in list(notes.truth(query))[:10]]
    assert np.mean(hits) >= 0.99
