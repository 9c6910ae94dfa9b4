"""Articles, questions and forum posts of a few words each, from a seed."""

import random
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import models
from django.utils import timezone

from django_redis_indexer import LexIndex, RedisManager, ScoreIndex, SetIndex, WordIndex
from tests.support.scratch import Scratch

WORDS = ["copy", "copies", "file", "move", "print", "reset", "folder", "share", "disk", "user"]


def text(chance, most=8):
    return " ".join(chance.choices(WORDS, range(len(WORDS), 0, -1), k=chance.randint(1, most)))


@pytest.fixture
def site(create):
    @create
    class Article(Scratch):
        title, body = models.CharField(max_length=60), models.TextField()
        public = models.BooleanField()
        redis_objects = RedisManager(
            WordIndex("title", weight=2), WordIndex("body"), SetIndex("public")
        )

    @create
    class Faq(Scratch):
        body = models.TextField()
        redis_objects = RedisManager(WordIndex("body"), store="__all__")

    @create
    class Post(Scratch):
        body, author = models.TextField(), models.CharField(max_length=20)
        thread, votes = models.IntegerField(null=True), models.IntegerField()
        shown_from = models.DateTimeField(null=True)
        secret = models.IntegerField()  # It has no index.
        redis_objects = RedisManager(
            WordIndex("body"),
            LexIndex("author"),
            SetIndex("thread"),
            ScoreIndex("thread"),
            ScoreIndex("votes"),
            ScoreIndex("shown_from"),
        )

    chance, now = random.Random(24), timezone.now()
    Article.objects.bulk_create(
        Article(title=text(chance, 3), body=text(chance), public=n % 3 > 0) for n in range(40)
    )
    Faq.objects.bulk_create(Faq(body=text(chance)) for _ in range(15))
    Post.objects.bulk_create(
        Post(
            body=text(chance),
            author=chance.choice(["ann", "Ann", "bo", "Cy"]),
            thread=0 if n % 3 else chance.choice([None, *range(25)]),
            votes=chance.randrange(30),
            shown_from=now + timedelta(hours=chance.randrange(-99, 99, 2)) if n % 7 else None,
            secret=chance.randrange(50),
        )
        for n in range(300)
    )
    return SimpleNamespace(Article=Article, Faq=Faq, Post=Post, now=now)


def pks(rows):
    return [row.pk for row in rows]
