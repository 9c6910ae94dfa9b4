"""A word lookup through a to-many relation is about one related row, as the ORM's lookups are."""

import pytest
from django.db import models
from django.db.models import Count, Q

from django_redis_indexer import AutocompleteIndex, RedisManager, ScoreIndex, SetIndex, WordIndex
from tests.support.scratch import Scratch, forget_models, transactional_db  # noqa: F401

COMMENTS = {
    1: [("bob", "spam", 1)],
    2: [("bob", "hello", 1), ("ann", "spam", 2)],
    3: [("bob", "wi-fi spam eggs", 2), ("cy", None, 1), ("ann", "e-mail ham", 1)],
    4: [("ann", "spam", 1), ("ann", "eggs", 2)],
    5: [],
}


@pytest.fixture
def post(create, serve, settings):
    @create
    class Post(Scratch):
        stars = models.IntegerField()
        redis_objects = RedisManager(
            SetIndex("comments__author"),
            WordIndex("comments__text"),
            AutocompleteIndex("comments__text", rank_by="stars"),
            ScoreIndex("stars"),
        )

    @create
    class Comment(Scratch):
        post = models.ForeignKey(Post, models.CASCADE, related_name="comments")
        author, text, votes = models.TextField(), models.TextField(null=True), models.IntegerField()

    for pk, comments in COMMENTS.items():
        made = Post.objects.create(pk=pk, stars=pk)
        Comment.objects.bulk_create(Comment(None, made.pk, *each) for each in comments)
    serve(Post)
    return Post


def word(text):
    return Q(comments__text__contains_word=text)


def keys(rows):
    return sorted(row.pk for row in rows)


BOB = Q(comments__author="bob")


def test_the_lookups_of_one_call_are_about_one_row(post):
    rows = post.redis_objects
    for wanted, expected in [
        (BOB & word("spam"), [1, 3]),
        (BOB & Q(comments__text__autocomplete="sp"), [1, 3]),
        (word("spam eggs"), [3]),
        (word("spam") & word("eggs"), [3]),
        (word("wifi spam"), [3]),
        (word("email spam"), []),
        (word("email ham") & Q(comments__author="ann"), [3]),
        (BOB & (word("hello") | word("eggs")), [2, 3]),
        ((BOB & word("hello")) | word("eggs spam") | Q(stars=5), [2, 3, 5]),
        (~word("spam eggs"), [1, 2, 4, 5]),
        (word("!!!"), []),
    ]:
        assert keys(rows.filter(wanted)) == expected, wanted
        assert rows.filter(wanted).count() == len(expected)
    assert keys(rows.filter(BOB).filter(word("spam"))) == [1, 2, 3]
    assert keys(rows.exclude(BOB, word("spam"))) == [4, 5]
    assert keys(rows.search("spam eggs")) == [3, 4]
    assert keys(rows.search("spam eggs") | rows.filter(comments__author="cy")) == [3, 4]
    assert [row.pk for row in rows.filter(BOB, comments__text__autocomplete="sp")] == [3, 1]


def test_what_shares_the_join_sees_the_same_rows(post, answered, settings):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": True, "STRICT": False}
    rows = post.redis_objects
    assert keys(rows.filter(word("spam"), comments__votes=2)) == [2, 3]
    assert keys(rows.filter(BOB & ~word("spam"))) == [2]
    authors = rows.filter(word("spam")).order_by("pk").values_list("comments__author", flat=True)
    assert list(authors) == ["bob", "ann", "bob", "ann"]
    assert {row.n for row in rows.filter(word("spam")).annotate(n=Count("comments"))} == {1}
    rows.filter(BOB, word("spam")).delete()
    assert keys(post.objects.all()) == [2, 4, 5]
    answered.clear()  # SQL has these, whoever gives it the keys.
