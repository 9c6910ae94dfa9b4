"""order="human", and what a condition guarantees. The property test has NULL's place."""

import pytest
from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Cast

from django_redis_indexer import LexIndex, NotIndexed, RedisManager, SetIndex
from django_redis_indexer.schema.as_indexed import Sortable
from django_redis_indexer.text.collation import sort_key
from tests.support.marks import once
from tests.support.scratch import (  # noqa: F401
    Scratch,
    column,
    fill,
    forget_models,
    keys,
    model_of,
    transactional_db,
)

IN_ORDER = [
    *(
        "",
        "’Aïn",
        "'s-Hertogenbosch",
        "10",
        "9",
        "Acme",
        "acme",
        "adidas",
        "Aesop",
        "Æsop",
        "Apfel",
        "apfel",
        "Äpfel",
    ),
    *("apfel 2", "Apfelsaft", "eclair", "Éclair", "Łódź", "Lodzia", "Strasse", "Straße", "Strata"),
    *("Zeta", "Άλφα", "βήτα", "Ёж", "ежи", "Иу", "йа", "東京"),
]


@pytest.mark.parametrize("plain_too", [False, True])
def test_cursor_pages_follow_the_human_order(rows_of, plain_too):
    indexes = [LexIndex("value")] * plain_too + [LexIndex("value", order="human")]
    rows = rows_of(models.CharField(max_length=20), sorted(IN_ORDER), *indexes).order_by("value")
    assert column(rows) == IN_ORDER
    for at, text in enumerate(IN_ORDER):
        assert column(rows.filter(value__gt=text)[:3]) == IN_ORDER[at + 1 : at + 4]
        assert column(rows.filter(value__lte=text).reverse()[:2]) == IN_ORDER[at::-1][:2]
    assert column(rows.filter(value__startswith="A")) == ["Acme", "Aesop", "Apfel", "Apfelsaft"]
    assert column(rows.filter(value="apfel")) == ["apfel"]


def test_the_database_gives_every_character_the_same_key(create):
    characters = [chr(code) for code in range(1, 0x10000) if not 0xD800 <= code < 0xE000]
    texts = ["".join(characters[at : at + 16]) for at in range(0, len(characters), 16)]
    model = create(model_of(value=models.TextField()))
    fill(model, "value", texts)
    key = Cast(Sortable(F("value"), "human"), models.TextField())
    found = dict(model.objects.values_list("value", key))
    assert found == {text: sort_key(text) for text in texts}


@once
def test_an_unknown_order():
    with pytest.raises(ValueError, match='order is "human"'):
        LexIndex("name", order="natural")


@once
def test_a_filter_that_the_condition_implies_needs_no_index(create, build):
    @create
    class Post(Scratch):
        status = models.CharField(max_length=9)
        stars = models.IntegerField(null=True)
        kind = models.IntegerField(default=0)
        redis_objects = RedisManager(SetIndex("kind"), condition=Q(status="live", stars__gt=2))

    for pk, values in enumerate([("live", 3), ("live", 2), ("draft", 5)], 1):
        Post.objects.create(pk=pk, status=values[0], stars=values[1])
    build(Post)
    for implied in (
        Q(status="live", kind=0),
        Q(status__in=["live", "draft"]),
        Q(stars__gte=2) & Q(stars__gt=2) & Q(stars__isnull=False),
        Q(stars__gt=0) | Q(status="draft"),
    ):
        assert keys(Post.redis_objects.filter(implied)) == [1]
    for other in Q(status="Live"), Q(stars__gt=3), Q(stars__lt=9), ~Q(stars__gt=2), Q(stars=None):
        with pytest.raises(NotIndexed):
            Post.redis_objects.filter(other)
