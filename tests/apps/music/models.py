"""Related models, for the tests of writes."""

from django.db import models

from django_redis_indexer import LexIndex, RedisManager, ScoreIndex, SetIndex, WordIndex


class Label(models.Model):
    code = models.CharField(max_length=10, unique=True)
    name = models.CharField(max_length=50)


class Tag(models.Model):
    text = models.CharField(max_length=50)


class Band(models.Model):
    name = models.CharField(max_length=50)
    active = models.BooleanField(default=True)
    label = models.ForeignKey(Label, models.SET_NULL, null=True, to_field="code")

    redis_objects = RedisManager(SetIndex("musicians__name"), SetIndex("musicians"))


class Working(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(retired=False)


class Musician(models.Model):
    name = models.CharField(max_length=50)
    email = models.CharField(max_length=50, unique=True, null=True)
    year = models.IntegerField(null=True)
    plays = models.IntegerField(default=0)
    bio = models.TextField(default="")
    retired = models.BooleanField(default=False)
    band = models.ForeignKey(Band, models.CASCADE, null=True, related_name="musicians")
    mentor = models.ForeignKey("self", models.SET_NULL, null=True, related_name="pupils")
    tags = models.ManyToManyField(Tag, related_name="musicians")

    objects = Working()
    redis_objects = RedisManager(
        LexIndex("name"),
        ScoreIndex("year"),
        ScoreIndex("plays"),
        WordIndex("bio"),
        SetIndex("band"),
        SetIndex("band__name"),
        SetIndex("band__label__name"),
        SetIndex("mentor__name"),
        SetIndex("tags"),
        SetIndex("tags__text"),
        base="_base_manager",
    )


class Star(Musician):
    class Meta:
        proxy = True
