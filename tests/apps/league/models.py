"""Small models for rebuilds and faults. One's label begins with the other's."""

import uuid

from django.db import models

from django_redis_indexer import LexIndex, RedisManager, ScoreIndex, SetIndex


class Player(models.Model):
    name = models.CharField(max_length=200, default="")
    team = models.CharField(max_length=20, default="")
    score = models.BigIntegerField(default=0)

    redis_objects = RedisManager(LexIndex("name"), SetIndex("team"), ScoreIndex("score"))


class PlayerState(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=20)

    redis_objects = RedisManager(LexIndex("name"))

    class Meta:
        ordering = ["-name"]
