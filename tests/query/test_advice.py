"""NotIndexed names a declaration that does answer the query."""

import re

import pytest
from django.core.exceptions import FieldError
from django.db import models
from django.db.models import F
from django.db.models.functions import Lower

import django_redis_indexer
from django_redis_indexer import GeoIndex, NotIndexed, RedisManager
from tests.support.marks import once
from tests.support.scratch import Scratch, forget_models, transactional_db  # noqa: F401

pytestmark = once
ADVICE = {
    "name": 'SetIndex("name")',
    "name__in": 'SetIndex("name")',
    "name__gt": 'LexIndex("name")',
    "name__iexact": 'LexIndex("name")',
    "name__iendswith": 'LexIndex("name", suffix=True)',
    "name__contains": 'LexIndex("name", substring=True)',
    "name__contains_word": 'WordIndex("name")',
    "name__autocomplete": 'AutocompleteIndex("name")',
    "date": 'SetIndex("date")',
    "size__range": 'ScoreIndex("size")',
    "seen__year": 'ScoreIndex("seen")',
    "seen__year__isnull": 'ScoreIndex("seen")',
    "seen__date__gte": 'ScoreIndex("seen")',
    "seen__month": 'SetIndex("seen__month")',
    "seen__hour__lt": 'ScoreIndex("seen__hour")',
    "seen__date__week_day": 'SetIndex("seen__date__week_day")',
    "data__a": 'SetIndex("data__a")',
    "data__a__b__gt": 'ScoreIndex("data__a__b")',
    "parent": 'SetIndex("parent")',
    "parent__size__lt": 'ScoreIndex("parent__size")',
    "parent__date": 'SetIndex("parent__date")',
    "children__name__startswith": 'LexIndex("children__name")',
}


@pytest.fixture
def model():
    class Node(Scratch):
        name = models.TextField()
        date = models.IntegerField()
        size = models.IntegerField(null=True)
        seen = models.DateTimeField()
        token = models.UUIDField()
        data = models.JSONField()
        parent = models.ForeignKey("self", models.CASCADE, related_name="children")
        redis_objects = RedisManager(GeoIndex("location", lat="size", lon="size"))

    return Node


def advised(model, ask):
    """Return the advice, once the query has been accepted with it."""
    with pytest.raises(NotIndexed) as refusal:
        ask(model.redis_objects)
    (advice,) = re.findall(r"Add (.*) to Node.redis_objects, and rebuild", str(refusal.value))
    model.add_to_class("advised", RedisManager(eval(advice, vars(django_redis_indexer))))
    ask(model.advised)
    return advice


@pytest.mark.parametrize("key", ADVICE)
def test_advice_for_a_filter(model, key):
    values = {"in": [1], "range": (1, 2), "isnull": True, "gte": "2020-01-01"}
    value = values.get(key.rpartition("__")[2], 1)
    assert advised(model, lambda rows: rows.filter(**{key: value})) == ADVICE[key]


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("-name", 'LexIndex("name")'),
        ("token", 'LexIndex("token")'),
        (F("size").desc(), 'ScoreIndex("size")'),
        ("parent__seen", 'ScoreIndex("parent__seen")'),
    ],
)
def test_advice_for_an_ordering(model, key, advice):
    assert advised(model, lambda rows: rows.order_by(key)) == advice


@pytest.mark.parametrize(
    "key",
    ["name__regex", "size__startswith", "token__icontains", "data", "data__contains"],
)
def test_a_lookup_that_no_index_has(model, key):
    with pytest.raises(NotIndexed, match=r"to_queryset\(\).filter"):
        model.redis_objects.filter(**{key: "1"})


@pytest.mark.parametrize("key", ["?", "data", Lower("name")])
def test_an_order_that_no_index_has(model, key):
    with pytest.raises(NotIndexed, match=r"to_queryset\(\).order_by"):
        model.redis_objects.order_by(key)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("spot__within", r'GeoIndex\("spot", lat=..., lon=...\)'),
        ("span__contains", r'IntervalIndex\("span", start=..., end=...\)'),
        ("location__contains", "answers distance_lte, within"),
        ("nmae", "Cannot resolve keyword 'nmae'"),
        ("nmae__contains", "has no field 'nmae'"),
        ("name__startwith", "Unsupported lookup 'startwith'"),
        ("parent__nmae", "Unsupported lookup 'nmae'"),
    ],
)
def test_a_name_that_is_not_known(model, key, message):
    with pytest.raises(FieldError, match=message):
        model.redis_objects.filter(**{key: 1})


def test_search_needs_a_word_index(model):
    with pytest.raises(NotIndexed, match=r'Add WordIndex\("name"\)'):
        model.redis_objects.search("word")
