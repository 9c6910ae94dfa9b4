"""A user's module. It is never run: mypy checks it, in tox's lint environment."""

from typing import Any, assert_type

from django.db import models
from django.db.models import QuerySet

from django_redis_indexer import Facet, Point, RedisManager, RedisQuerySet, SetIndex, WordIndex


class Place(models.Model):
    objects = models.Manager["Place"]()
    redis_objects = RedisManager(WordIndex("name"), SetIndex("country"))


def blocking() -> None:
    places = Place.redis_objects
    assert_type(places.search("paris")[0], Place)
    assert_type(places.search("paris")[:5], RedisQuerySet[Place])
    assert_type(places.filter(country="FR").first(), Place | None)
    assert_type(places.filter(country="FR").search("paris").order_by("name").get(), Place)
    assert_type(places.nearest("location", Point(lat=0, lon=0))[0], Place)
    assert_type(list(places.collapse("country")), list[Place])
    assert_type(places.wrap(Place.objects.all()), RedisQuerySet[Place])
    assert_type(places.wrap(Place.objects).only("name").collapse("country").last(), Place | None)
    assert_type(places.db_manager("other").search("paris").to_queryset(), QuerySet[Place])
    assert_type(places.all().in_bulk([1]), dict[Any, Place])
    assert_type(places.all().count(), int)
    assert_type(places.facets("country", Facet("size", edges=[10])), dict[str, dict[Any, int]])
    assert_type(places.suggest("pariss"), str | None)


async def awaiting() -> None:
    assert_type(await Place.redis_objects.search("paris").afirst(), Place | None)
    assert_type(await Place.redis_objects.all().aget(pk=1), Place)
    async for place in Place.redis_objects.search("paris"):
        assert_type(place, Place)


def mistakes() -> None:
    """Each line must be an error, since mypy reports an ignore that is not needed."""
    Place.redis_objects.all().wrap(Place.objects)  # type: ignore[attr-defined]
    Place.redis_objects.search("paris", match="some")  # type: ignore[arg-type]
    Place.redis_objects[0]  # type: ignore[index]
