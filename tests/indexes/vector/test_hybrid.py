"""search(near=) and search_across(near=), against the words and the vectors taken apart."""

import pytest
from asgiref.sync import async_to_sync
from django.apps import apps
from django.db import models, transaction
from django.db.models import F

from django_redis_indexer import (
    NotIndexed,
    RedisManager,
    SetIndex,
    VectorIndex,
    WordIndex,
    search_across,
)
from django_redis_indexer.across import scale
from django_redis_indexer.indexes.vector import hybrid
from django_redis_indexer.schema.registry import schemas
from tests.support.help_centre import pks
from tests.support.scratch import Scratch, forget_models, model_of, transactional_db  # noqa: F401
from tests.support.tunings import each_tuning, tune

from .support import allow_sql, make_corpus, seeded

QUERY, NEAREST = seeded(1, 16, seed=9)[0], 8
NEAR = {"embedding": QUERY}


@pytest.fixture
def notes(create, monkeypatch):
    monkeypatch.setattr(hybrid, "NEAREST", NEAREST)
    monkeypatch.setattr(scale, "NEAREST", NEAREST)
    return make_corpus(create, seeded(120, 16))


def ranks(rows):
    return {row.pk: row.search_rank for row in rows}


def nearest(notes, **filters):
    return list(notes.truth(QUERY, **filters))[:NEAREST]


@each_tuning
def test_a_row_matches_by_words_or_by_its_vector(notes, serve, tuning, monkeypatch):
    tune(monkeypatch, tuning)
    rows = serve(notes.model, partitions=2)
    for filters in {}, {"topic": 3}:
        words = ranks(rows.filter(**filters).search("disk move", match="most"))
        found = rows.search("disk move", match="most", near=NEAR).filter(**filters)
        both, near = ranks(found.all()), nearest(notes, **filters)
        assert both.keys() == {*words, *near}
        assert found.count() == len(both)
        assert [*both.values()] == sorted(both.values(), reverse=True)
        assert pks(found[:4]) + pks(found[4:9]) == [*both][:9]
        gains = {pk: rank - words.get(pk, 0) for pk, rank in both.items()}
        assert sorted([pk for pk in gains if gains[pk]], key=gains.get, reverse=True) == near


def test_excluded_words_still_exclude(notes, serve):
    rows = serve(notes.model)
    for excluded in "copy", '"copy file"':
        allowed = set(range(1, 121)).difference(pks(rows.search(excluded)))
        wanted = {*pks(rows.search(f"disk -{excluded}")), *nearest(notes, pk__in=allowed)}
        assert set(pks(rows.search(f"disk -{excluded}", near=NEAR))) == wanted
    for text in "", "unheard":
        assert pks(rows.search(text, near=NEAR)) == nearest(notes)
    typed = rows.search("dsik", fuzzy=True, near=NEAR)
    assert set(pks(typed)) == {*pks(rows.search("disk")), *nearest(notes)}


def test_is_a_queryset_like_any_other(notes, build, settings):
    allow_sql(settings)
    build(Note := notes.model)
    rows = Note.redis_objects
    found = rows.search("unheard", near=NEAR)
    assert pks(found.filter(secret=2)[:5]) == nearest(notes, secret=2)[:5]
    assert pks(found.filter(votes__gt=F("secret") * 30)) == nearest(
        notes, votes__gt=F("secret") * 30
    )
    assert found.filter(secret=2).count() == NEAREST
    found = rows.search("disk", near=NEAR, boost="votes")
    both = ranks(found.all())
    assert ranks(found.to_queryset()) == both
    assert async_to_sync(found.acount)() == len(both)
    assert sum(found.facets("topic")["topic"].values()) == len(both)
    assert pks(found.filter(search_rank__gte=[*both.values()][4])) == [*both][:5]
    doubled = found.annotate(twice=F("search_rank") * 2).to_queryset()
    assert pks(doubled.filter(twice__gte=2 * [*both.values()][4])) == [*both][:5]
    assert pks(found.collapse("topic")[:1]) == [*both][:1]
    assert pks(found.order_by("pk")) == sorted(both)
    assert set(pks(rows.filter(pk__in=found.values("pk")))) == set(both)
    assert set(pks(Note.objects.filter(pk__in=found.values("pk")))) == set(both)
    assert rows.filter(pk__in=pks(found)).update(secret=9) == len(both)
    with transaction.atomic():
        Note.objects.filter(pk=nearest(notes)[0]).delete()
        inside = ranks(found.all())
    assert inside == pytest.approx(ranks(found.all()))
    with pytest.raises(NotIndexed, match=r'VectorIndex\("body"'):
        rows.search("disk", near={"body": QUERY})
    with pytest.raises(TypeError, match="near is like"):
        rows.search("disk", near=QUERY)


def test_ranks_depend_only_on_the_rows_that_the_manager_shows(create, build):
    class Shown(models.Manager):
        def get_queryset(self):
            return super().get_queryset().filter(shown=True)

    @create
    class Page(Scratch):
        body, embedding, shown = models.TextField(), models.JSONField(), models.BooleanField()
        objects = Shown()
        redis_objects = RedisManager(
            WordIndex("body"), SetIndex("shown"), VectorIndex("embedding", dimensions=16)
        )

    for number, vector in enumerate(seeded(6, 16).tolist()):
        Page.objects.create(body="copy" if number < 2 else "file", embedding=vector, shown=True)
    build(Page)
    before = ranks(Page.redis_objects.search("copy", near=NEAR))
    Page.objects.create(body="copy", embedding=QUERY.tolist(), shown=False)
    assert ranks(Page.redis_objects.search("copy", near=NEAR)) == before
    assert len(before) == 6


def test_goes_on_by_words_until_its_index_is_built(create, build):
    def declare(*indexes):
        fields = {"body": models.TextField(), "embedding": models.JSONField()}
        return model_of(WordIndex("body"), *indexes, **fields)

    Old = create(declare())
    Old.objects.bulk_create(Old(body=body, embedding=[1, 2]) for body in ("copy", "file"))
    build(Old)
    apps.all_models["scratch"].clear()
    apps.clear_cache()
    schemas.cache_clear()
    New = declare(VectorIndex("embedding", dimensions=2))
    found = New.redis_objects.search("copy", near={"embedding": [1, 1]})
    assert pks(found.all()) == [1]
    build(New)
    assert pks(found.all()) == [1, 2]


def test_several_models_share_one_scale(notes, create, serve):
    others = make_corpus(create, seeded(30, 16, seed=3), name="Other")

    @create
    class Faq(Scratch):
        body = models.TextField()
        redis_objects = RedisManager(WordIndex("body"))

    Faq.objects.create(body="unheard")
    queries = [serve(notes.model).filter(topic__in=[1, 2]), serve(others.model), serve(Faq)]
    truths = {notes.model: notes.truth(QUERY, topic__in=[1, 2]), others.model: others.truth(QUERY)}
    hits = search_across(queries, "unheard", near=NEAR)
    assert hits.counts() == {notes.model: NEAREST, others.model: NEAREST, Faq: 1}
    found = [truths[type(hit)][hit.pk] for hit in hits.all() if type(hit) is not Faq]
    assert found == sorted(each for own in truths.values() for each in [*own.values()][:NEAREST])
    assert [*hits[:3], *hits[3:]] == list(hits)
    alone = search_across(queries[:1], "disk", near=NEAR)
    assert ranks(alone) == pytest.approx(ranks(queries[0].search("disk", near=NEAR)))


def test_its_rows_are_not_redefined_by_djangos_own_filters(notes, build, configure):
    configure(FALLBACK=True, STRICT=False)
    build(notes.model)
    rows = notes.model.redis_objects
    found, order = rows.search("zzz", near=NEAR), list(notes.truth(QUERY))
    near, far = (notes.model.objects.get(pk=order[at]) for at in (0, -1))
    assert (found.contains(near), found.contains(far)) == (True, False)
    assert found.in_bulk([near.pk, far.pk]) == {near.pk: near}
    assert async_to_sync(found.ain_bulk)([far.pk]) == {}
    assert not async_to_sync(found.acontains)(far)
    for ask in found.delete, lambda: found.update(topic=0), lambda: found | rows.filter(topic=1):
        with pytest.raises(TypeError, match="near="):
            ask()
    grouped = rows.nearest("embedding", QUERY).annotate(n=models.Count("pk")).filter(n=1)
    assert pks(grouped) == order


def test_a_page_by_one_of_two_scores(notes, serve):
    rows = serve(notes.model)
    for found in (
        rows.search("disk").nearest("embedding", QUERY),
        rows.nearest("embedding", QUERY).search("disk"),
    ):
        page, every = found[:3], list(found.all())[:3]
        assert [(r.pk, r.distance, r.search_rank) for r in page] == [
            (r.pk, r.distance, r.search_rank) for r in every
        ]
