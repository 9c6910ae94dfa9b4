"""The rules of ordering."""

import pytest
from django.db import models
from django.db.models import F

from django_redis_indexer import LexIndex, NotIndexed, RedisManager, ScoreIndex
from tests.support.scratch import Scratch, column, forget_models, transactional_db  # noqa: F401


@pytest.fixture
def rows(create, serve):
    @create
    class Band(Scratch):
        name = models.CharField(max_length=9)

        class Meta(Scratch.Meta):
            ordering = ["-name"]

    @create
    class Song(Scratch):
        band = models.ForeignKey(Band, models.CASCADE, null=True)
        year = models.IntegerField(null=True)
        redis_objects = RedisManager(ScoreIndex("year"), ScoreIndex("band"), LexIndex("band__name"))

        class Meta(Scratch.Meta):
            ordering = ["year"]

    upper, lower = (Band.objects.create(name=name) for name in "Za")
    given = [(upper, 2), (None, None), (lower, 2), (upper, 1), (lower, None)]
    Song.objects.bulk_create(Song(band=band, year=year) for band, year in given)
    return serve(Song)


def test_null_is_greatest_and_ties_follow_the_last_key(rows):
    assert column(rows.all(), "pk") == column(rows.order_by("year"), "pk") == [4, 1, 3, 2, 5]
    for descending in (rows.reverse(), rows.order_by(F("year").desc(nulls_first=True))):
        assert column(descending, "pk") == [5, 2, 3, 1, 4]
    assert column(rows.order_by("-year", "pk"), "pk") == [2, 5, 1, 3, 4]
    assert column(rows.order_by("-year", "band_id"), "pk") == [5, 2, 1, 3, 4]


def test_a_relation_sorts_as_its_model_does(rows):
    assert column(rows.order_by("band", "pk"), "pk") == [2, 3, 5, 1, 4]
    assert column(rows.order_by("-band", "pk"), "pk") == [1, 4, 3, 5, 2]
    for key in ("band_id", "band__pk", F("band")):
        assert column(rows.order_by(key), "pk") == [1, 4, 3, 5, 2]
    with pytest.raises(NotIndexed, match="several values"):
        rows.order_by("band__song__year")
