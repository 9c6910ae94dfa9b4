from contextvars import ContextVar

from django.contrib.postgres.fields import ArrayField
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

current_country = ContextVar("current_country")


def place_manager(*more, suffix=False, substring=False, partitions=1):
    """One index of each of the six kinds that suit a place."""
    return RedisManager(
        SetIndex("country"),
        LexIndex("name", suffix=suffix, substring=substring),
        ScoreIndex("population"),
        WordIndex("name"),
        AutocompleteIndex("name", rank_by="population"),
        GeoIndex("location", lat="latitude", lon="longitude"),
        *more,
        store="__all__",
        partitions=partitions,
    )


class PlaceFields(models.Model):
    name = models.CharField(max_length=200)
    country = models.CharField(max_length=2)
    population = models.IntegerField()
    latitude = models.FloatField()
    longitude = models.FloatField()
    timezone = models.CharField(max_length=40)

    class Meta:
        abstract = True


class Place(PlaceFields):
    redis_objects = place_manager(
        ScoreIndex("population", per="country"), suffix=True, substring=True
    )


class TenantManager(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(country=current_country.get())


class TenantPlace(Place):
    """A proxy shares Place's table and indexes, so the manager is the only difference."""

    objects = TenantManager()

    class Meta:
        proxy = True


class UnstoredPlace(PlaceFields):
    """Place's table, under an index with the default `store`. SQL supplies the other fields."""

    redis_objects = RedisManager(ScoreIndex("population"))

    class Meta:
        managed = False
        db_table = "benchmarks_place"


class BarePlace(PlaceFields):
    pass


class StandardPlace(PlaceFields):
    redis_objects = place_manager()


class PartitionedPlace(PlaceFields):
    redis_objects = place_manager(partitions=6)


class LargePlace(PlaceFields):
    redis_objects = place_manager()


class ListedPlace(PlaceFields):
    """For list pages: an index for each column, and none made for a particular query."""

    continent = models.CharField(max_length=2)

    redis_objects = RedisManager(
        SetIndex("continent"),
        SetIndex("country"),
        SetIndex("timezone"),
        LexIndex("name"),
        ScoreIndex("population"),
        ScoreIndex("latitude"),
        WordIndex("timezone"),
        GeoIndex("location", lat="latitude", lon="longitude"),
        store="__all__",
    )


class RegionFields(models.Model):
    name = models.CharField(max_length=20)
    visits = models.IntegerField()

    class Meta:
        abstract = True


class BareRegion(RegionFields):
    pass


class Region(RegionFields):
    """Town's index reads the name, and nothing reads the visits."""


class Town(models.Model):
    region = models.ForeignKey(Region, models.CASCADE)

    redis_objects = RedisManager(SetIndex("region__name"))


class Tag(models.Model):
    pass


class Product(models.Model):
    name = models.CharField(max_length=200)
    url = models.CharField(max_length=400)
    continent = models.CharField(max_length=2)
    country = models.CharField(max_length=2)
    brand = models.CharField(max_length=20, null=True)
    active = models.BooleanField()
    sold = models.IntegerField()
    price = models.DecimalField(max_digits=12, decimal_places=2, null=True)
    added = models.DateTimeField(null=True)
    tags = models.ManyToManyField(Tag)

    redis_objects = RedisManager(
        LexIndex("name"),
        WordIndex("name"),
        LexIndex("url"),
        SetIndex("continent"),
        SetIndex("country"),
        SetIndex("brand"),
        SetIndex("active"),
        ScoreIndex("sold"),
        ScoreIndex("price"),
        ScoreIndex("added"),
        SetIndex("tags"),
        store="__all__",
    )


class Prefix(models.Model):
    """SQL's autocomplete index: no index on the name gives word prefixes in population order."""

    text = models.CharField(max_length=4)
    population = models.IntegerField()
    place = models.ForeignKey(Place, models.DO_NOTHING, db_constraint=False, db_index=False)


class Network(models.Model):
    # Integers, because SQLite, rom and walrus cannot order addresses.
    start = models.BigIntegerField()
    end = models.BigIntegerField()
    country = models.CharField(max_length=2)

    redis_objects = RedisManager(IntervalIndex("block", start="start", end="end"), store="__all__")


class Definition(models.Model):
    word = models.CharField(max_length=100)
    text = models.TextField()

    redis_objects = RedisManager(WordIndex("text"), store="__all__")


class Ticket(models.Model):
    org = models.IntegerField()
    status = models.CharField(max_length=10)
    tags = ArrayField(models.CharField(max_length=10))
    title = models.CharField(max_length=400)
    views = models.IntegerField()
    created = models.DateTimeField()

    redis_objects = RedisManager(
        SetIndex("org"),
        SetIndex("status"),
        SetIndex("tags"),
        LexIndex("title"),
        WordIndex("title"),
        ScoreIndex("views"),
        ScoreIndex("created"),
        store="__all__",
    )


class Text(models.Model):
    title = models.CharField(max_length=100)
    body = models.TextField()

    redis_objects = RedisManager(LexIndex("title"), WordIndex("body"))


class Post(models.Model):
    title = models.CharField(max_length=100)
    text = models.TextField()
    thread = models.IntegerField()
    votes = models.IntegerField()
    shelf = models.IntegerField()  # Only SQL has an index of it.

    redis_objects = RedisManager(
        WordIndex("text"), LexIndex("title"), ScoreIndex("thread"), ScoreIndex("votes")
    )


class Answer(models.Model):
    title = models.CharField(max_length=100)
    text = models.TextField()

    redis_objects = RedisManager(WordIndex("title", weight=2), WordIndex("text"))


TABLES = {"places": Place, "networks": Network, "definitions": Definition}


def quiet_model(number):
    members = {
        "__module__": __name__,
        "name": models.CharField(max_length=50),
        "rank": models.BigIntegerField(db_index=True),
        "redis_objects": RedisManager(ScoreIndex("rank"), WordIndex("name")),
    }
    return type(f"Quiet{number}", (models.Model,), members)


QUIET_MODELS = [quiet_model(number) for number in range(10)]


class Seller(models.Model):
    name = models.CharField(max_length=50)


class Offer(models.Model):
    seller = models.ForeignKey(Seller, models.DO_NOTHING, db_constraint=False)
    title = models.CharField(max_length=200)

    redis_objects = RedisManager(WordIndex("title"), WordIndex("seller__name"))
