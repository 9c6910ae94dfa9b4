from django.db import models

from django_redis_indexer import RedisManager, ScoreIndex, WordIndex


class Product(models.Model):
    name = models.CharField(max_length=50)
    price = models.IntegerField(default=0)

    redis_objects = RedisManager(WordIndex("name"), ScoreIndex("price"))
