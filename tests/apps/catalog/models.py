"""One model with every kind of field and index, for the property tests."""

from django.db import models

from django_redis_indexer import (
    AutocompleteIndex,
    GeoIndex,
    IntervalIndex,
    LexIndex,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)


class Maker(models.Model):
    name = models.CharField(max_length=50)


class Tag(models.Model):
    label = models.CharField(max_length=50)
    level = models.IntegerField(null=True)


class Item(models.Model):
    name = models.CharField(max_length=100, null=True)
    kind = models.CharField(max_length=10, null=True)
    number = models.BigIntegerField(null=True)
    stock = models.IntegerField(default=0)
    price = models.DecimalField(max_digits=12, decimal_places=3, null=True)
    weight = models.FloatField(null=True)
    active = models.BooleanField(null=True)
    made = models.DateField(null=True)
    seen = models.DateTimeField(null=True)
    opens = models.TimeField(null=True)
    lasts = models.DurationField(null=True)
    token = models.UUIDField(null=True)
    title = models.CharField(max_length=200, default="")
    body = models.TextField(null=True)
    lat = models.FloatField(null=True)
    lon = models.FloatField(null=True)
    low = models.BigIntegerField(null=True)
    high = models.BigIntegerField(null=True)
    extra = models.JSONField(null=True)
    maker = models.ForeignKey(Maker, models.SET_NULL, null=True)
    tags = models.ManyToManyField(Tag)

    redis_objects = RedisManager(
        LexIndex("name", suffix=True, substring=True),
        SetIndex("kind"),
        ScoreIndex("number"),
        ScoreIndex("stock"),
        ScoreIndex("stock", per="kind"),
        ScoreIndex("stock", per="tags"),
        ScoreIndex("price"),
        ScoreIndex("weight", per="active"),
        ScoreIndex("made"),
        SetIndex("made__month"),
        SetIndex("made__week_day"),
        ScoreIndex("seen"),
        ScoreIndex("opens"),
        ScoreIndex("lasts"),
        SetIndex("token"),
        WordIndex("title", weight=3),
        WordIndex("body"),
        AutocompleteIndex("title", rank_by="stock"),
        GeoIndex("location", lat="lat", lon="lon"),
        IntervalIndex("span", start="low", end="high"),
        SetIndex("maker"),
        LexIndex("maker__name"),
        SetIndex("tags"),
        LexIndex("tags__label"),
        ScoreIndex("tags__level"),
        store="__all__",
    )
