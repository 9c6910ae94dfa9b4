from ipaddress import ip_address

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
from example_project.datasets import country_name
from example_project.places.abbreviations import SYNONYMS


class Place(models.Model):
    name = models.CharField(max_length=200)
    country = models.CharField(max_length=2)
    population = models.IntegerField()
    latitude = models.FloatField()
    longitude = models.FloatField()
    timezone = models.CharField(max_length=40)
    continent = models.CharField(max_length=20)
    region = models.CharField(max_length=80)  # "France", or "Ohio, United States"

    redis_objects = RedisManager(
        SetIndex("continent"),
        SetIndex("country"),
        SetIndex("region"),
        LexIndex("name", order="human"),
        ScoreIndex("population"),
        ScoreIndex("population", per="country"),
        WordIndex("name", weight=3, synonyms=SYNONYMS),
        WordIndex("region", synonyms=SYNONYMS),
        AutocompleteIndex("name", rank_by="population"),
        GeoIndex("location", lat="latitude", lon="longitude"),
        store="__all__",
    )

    class Meta:
        # Redis needs none of these. They are for the ORM's side of the tour, and for an outage.
        indexes = [
            models.Index(fields=["population", "continent", "country"], name="by_population"),
            models.Index(fields=["continent", "population", "country"], name="by_continent"),
            models.Index(fields=["country", "population", "continent"], name="by_country"),
        ]

    def __str__(self):
        return f"{self.name} ({self.country})"

    @property
    def position(self):
        north, east = "SN"[self.latitude >= 0], "WE"[self.longitude >= 0]
        return f"{abs(self.latitude):.2f}° {north} {abs(self.longitude):.2f}° {east}"


class Network(models.Model):
    start = models.GenericIPAddressField()
    end = models.GenericIPAddressField()
    country = models.CharField(max_length=2, blank=True)
    purpose = models.CharField(max_length=40, blank=True)

    redis_objects = RedisManager(
        IntervalIndex("block", start="start", end="end"),
        store="__all__",
    )

    def __str__(self):
        return f"{self.start} to {self.end}"

    @property
    def country_name(self):
        return country_name(self.country)

    @property
    def size(self):
        return int(ip_address(self.end)) - int(ip_address(self.start)) + 1
