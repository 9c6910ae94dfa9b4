"""A model with the name of one in another app."""

from django.db import models

from django_redis_indexer import LexIndex, RedisManager


class Player(models.Model):
    name = models.CharField(max_length=20)

    redis_objects = RedisManager(LexIndex("name"))
