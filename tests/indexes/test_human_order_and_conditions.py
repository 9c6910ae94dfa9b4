"""The orders of text, and what a condition guarantees. The property test has NULL's place."""

import random
from itertools import groupby

import pytest
from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Cast

from django_redis_indexer import LexIndex, NotIndexed, RedisManager, SetIndex
from django_redis_indexer.schema.as_indexed import Sortable
from django_redis_indexer.schema.manifest import fingerprint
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
from tests.support.tunings import each_tuning, tune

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


def natural(text):
    """A number is one item, which sorts where the digits do."""
    items = []
    for is_number, run in groupby(text.lower().replace("é", "e"), str.isdecimal):
        part = "".join(run)
        items += [("0", int(part))] if is_number else [(each, 0) for each in part]
    return items, text


@each_tuning
def test_the_natural_order(create, serve, monkeypatch, tuning):
    rng = random.Random(0)
    parts = ["web", "Web", "é", "A", "B", "-", ".", ":", " ", "0", "00", "1", "2", "9", "10"]
    parts += ["٢", "१०", "９", "9" * 30, "1" + "0" * 300]
    texts = ["web2", "web10", "web02"]
    texts += ["".join(rng.choices(parts, k=rng.randrange(4))) for _ in range(200)]
    indexes = [LexIndex("value", order="natural", per=per) for per in (None, "rack")]
    fields = {"value": models.TextField(), "rack": models.IntegerField()}
    model = create(model_of(*indexes, SetIndex("rack"), **fields))
    model.objects.bulk_create(model(value=text, rack=n % 2) for n, text in enumerate(texts))
    tune(monkeypatch, tuning)
    rows = serve(model).order_by("value")
    expected = sorted(model.objects.all(), key=lambda row: (natural(row.value), row.pk))
    assert list(rows) == expected and list(rows.order_by("-value")) == expected[::-1]
    assert list(rows.filter(rack=1)[:30]) == [row for row in expected if row.rack][:30]
    for text in ["web3", *texts[:15]]:
        after = [row for row in expected if natural(row.value) > natural(text)]
        assert list(rows.filter(value__gt=text)[:5]) == after[:5]
        assert rows.filter(value__lte=text).count() == len(texts) - len(after)
    ties = sorted(set(texts), key=lambda text: (-texts.count(text), natural(text)))
    assert list(rows.facets("value")["value"]) == ties
    assert rows.aggregate(last=models.Max("value")) == {"last": expected[-1].value}


def test_the_natural_order_of_distinct_and_grouped_values(rows_of):
    texts = ["web10", None, "web2", "web10"]
    field, index = models.TextField(null=True), LexIndex("value", order="natural")
    rows = rows_of(field, texts, index).order_by("value")
    assert column(rows) == ["web2", "web10", "web10", None]
    distinct = rows.values_list("value", flat=True).distinct().to_queryset()
    assert list(distinct) == ["web2", "web10", None]
    grouped = rows.values_list("value").annotate(n=models.Count("pk")).to_queryset()
    assert list(grouped) == [("web2", 1), ("web10", 2), (None, 1)]


@once
def test_a_change_of_order_needs_a_rebuild(create):
    @create
    class Host(Scratch):
        name = models.TextField()
        human = RedisManager(LexIndex("name", order="human"))
        natural = RedisManager(LexIndex("name", order="natural"))

    human, natural = (rows.all()._redis_schema for rows in (Host.human, Host.natural))
    assert fingerprint(human) != fingerprint(natural)


@pytest.mark.parametrize("order", ["human", "natural"])
def test_the_database_gives_every_character_the_same_key(create, order):
    characters = [chr(code) for code in range(1, 0x10000) if not 0xD800 <= code < 0xE000]
    texts = ["".join(characters[at : at + 16]) for at in range(0, len(characters), 16)]
    texts += ["", "1" * 255, "a" + "0" * 300 + "7", "120" * 2000]
    model = create(model_of(value=models.TextField()))
    fill(model, "value", texts)
    key = Cast(Sortable(F("value"), order), models.TextField())
    found = dict(model.objects.values_list("value", key))
    assert found == {text: sort_key(text, order) for text in texts}


@once
def test_an_unknown_order():
    with pytest.raises(ValueError, match='order is "human"'):
        LexIndex("name", order="danish")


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
