"""children=True: one index for a parent and its children."""

from types import SimpleNamespace

import pytest
from django.db import models
from django.db.models import F

from django_redis_indexer import RedisManager, ScoreIndex, WordIndex
from django_redis_indexer.schema.registry import schemas
from django_redis_indexer.testing import assert_index_matches
from tests.support.league import expire_verification
from tests.support.scratch import Scratch, forget_models, keys, transactional_db  # noqa: F401
from tests.support.writes import answered_by


@pytest.fixture
def town(create):
    @create
    class Place(Scratch):
        name, size = models.CharField(max_length=20), models.IntegerField()
        redis_objects = RedisManager(
            WordIndex("text", compute="describe"),
            ScoreIndex("size"),
            ScoreIndex("double", expression=F("size") * 2),
            children=True,
        )

        def describe(self):
            return self.name

    @create
    class Cafe(Place):
        dish = models.CharField(max_length=20)

        class Meta:
            app_label = "scratch"

        def describe(self):
            return f"{self.name} {self.dish}"

    @create
    class Kiosk(Cafe):
        class Meta:
            app_label = "scratch"

    @create
    class Park(Place):
        class Meta:
            app_label = "scratch"

    for size in range(6):
        Place.objects.create(name="old hall", size=size)
        Park.objects.create(name="old green", size=size)
        for model in Cafe, Kiosk:
            model.objects.create(name="old corner", dish=["soup", "cake"][size % 2], size=size)
    return SimpleNamespace(**locals())


def test_each_model_gets_its_own_rows(town, serve):
    assert [s.model for s in schemas() if s.label.startswith("scratch")] == [town.Place]
    serve(town.Cafe)
    for model in town.Place, town.Cafe, town.Kiosk, town.Park:
        ours, plain = model.redis_objects, model.objects
        assert list(ours.order_by("-size", "pk")[:5]) == list(plain.order_by("-size", "pk")[:5])
        assert keys(ours.filter(double__gt=4)) == keys(plain.filter(size__gt=2))
        assert ours.wrap(plain.filter(size=1)).search("old").count() == plain.count() / 6
        assert ours.facets("size")["size"] == dict.fromkeys(range(6), plain.count() / 6)
        assert {type(row) for row in ours.search("old")[:3]} == {model}
    soups = keys(town.Cafe.objects.filter(dish="soup"))
    assert keys(town.Place.redis_objects.search("soup")) == soups


def test_follows_writes_to_any_table(town, build, configure, another_program):
    configure(FALLBACK=True, STRICT=False)
    build(town.Place)
    cafes, places = town.Cafe.redis_objects, town.Place.redis_objects
    with answered_by("redis"):
        kiosk = town.Kiosk.objects.create(name="new", dish="tea", size=9)
        assert keys(cafes.search("tea")) == [kiosk.pk]
        town.Cafe.objects.filter(dish="tea").update(dish="pie")
        assert keys(places.search("pie")) == keys(cafes.search("new").filter(dish="pie")[:5])
        another_program(f"DELETE FROM scratch_kiosk WHERE cafe_ptr_id = {kiosk.pk}")
        expire_verification(town.Place)
        assert (town.Kiosk.redis_objects.count(), cafes.count()) == (6, 13)
    assert cafes.search("old").order_by("dish").first().dish == "cake"
    assert town.Kiosk.redis_objects.filter(text__contains_word="soup").update(size=50) == 3
    town.Park.redis_objects.search("old").delete()
    assert (places.count(), places.filter(size=50).count()) == (19, 3)
    assert_index_matches(town.Place)
