"""Keys of a JSONField whose values are of every type."""

import json
import pickle
import random
from operator import ge, gt, le, lt

import pytest
from django.db import models
from rest_framework import generics, serializers
from rest_framework.renderers import JSONRenderer
from rest_framework.test import APIRequestFactory

from django_redis_indexer import Facet, ScoreIndex, SetIndex
from django_redis_indexer.contrib.rest import FacetsMixin
from tests.support.marks import vendor
from tests.support.scratch import column, fill, forget_models, keys, transactional_db  # noqa: F401

# As jsonb sorts them, with strings by code point.
ORDERED = [
    *([], None, "", "a", -1, 0, 2.5, False, True),
    *([None], [""], ["\x01"], ['"'], ["B"], ["\\"], ["a"], ["a "], ["z"], ["é"]),
    *([-10], [2], [10], [False], [[]], [[0]], [{}]),
    *(["a", 9], ["a\x01", 1], [0, 0], [[9], 9], [[0, 0], 0], [None] * 3, [0] * 64),
    *({}, {"B": 9}, {"a": 9}, {"a": []}, {"aa": 0}, {"b": 0}, {"b": 0, "é": 0}),
    *({"b": 1, "aa": 9}, {"b": 2, "aa": 0}, {"c": 0, "aa": 0}),
]


@pytest.fixture
def holding(rows_of):
    """`holding(values, *indexes)` serves a row for each value, under the key `k`."""

    def holding(values, *indexes):
        documents = [{"k": value} for value in values]
        return rows_of(models.JSONField(), documents, *(indexes or [ScoreIndex("value__k")]))

    return holding


def values_of(rows):
    return json.dumps([document.get("k") for document in column(rows)], sort_keys=True)


def test_every_type_sorts_and_compares_as_in_jsonb(holding):
    rows = holding(random.Random(1).sample(ORDERED, len(ORDERED)))
    assert values_of(rows.order_by("value__k")) == json.dumps(ORDERED, sort_keys=True)
    assert values_of(rows.order_by("-value__k")) == json.dumps(ORDERED[::-1], sort_keys=True)
    pks = column(rows.order_by("value__k"), "pk")
    for at, value in list(enumerate(ORDERED))[2:9]:
        for holds, lookup in (gt, "gt"), (ge, "gte"), (lt, "lt"), (le, "lte"):
            found = rows.filter(**{f"value__k__{lookup}": value}).order_by("value__k")
            assert column(found, "pk") == [pk for n, pk in enumerate(pks) if holds(n, at)]
        assert keys(rows.filter(value__k__in=[value])) == [pks[at]]
    assert column(rows.distinct().order_by("value__k")[9:], "pk") == pks[9:]
    assert rows.facets(Facet("value__k", edges=[0])) == {
        "value__k": {(None, 0): 5, (0, None): len(ORDERED) - 5}
    }


@pytest.mark.parametrize("source", ["sql"])
def test_the_order_holds_in_queries_that_only_sql_answers(holding):
    rows = holding([[10], ["a"], [9], ["B"]]).order_by("value__k")
    for some in (
        rows.annotate(n=models.Count("pk")),
        rows.filter(pk__in=rows.all()),
        rows.distinct(),
    ):
        assert column(some.to_queryset(), "pk") == [4, 2, 3, 1]
    assert rows.filter(pk__gt=2).update(value={}) == 2


def test_equal_arrays_tie_however_they_are_written(holding):
    rows = holding([[2], [1.0], [1], [1.0], [0]])
    assert column(rows.order_by("value__k"), "pk") == [5, 2, 3, 4, 1]
    assert list(rows.facets("value__k")["value__k"].items()) == [("[1]", 3), ("[0]", 1), ("[2]", 1)]


@vendor("postgresql")
def test_random_values_sort_as_the_orm_has_them(holding):
    pick = random.Random(2).choice

    def value(depth):
        """Its strings are in the same order under any collation."""
        size = pick([0, 1, 1, 2])
        if depth and pick([True, False]):
            return [value(depth - 1) for _ in range(size)]
        if depth and pick([True, False]):
            return {pick(["a", "b", "aa", "ab"]): value(depth - 1) for _ in range(size)}
        return pick([None, "", "a", "b", "ab", 0, -1.5, 10**30, 10**30 + 1, 1e-9, True, False])

    rows = holding([value(3) for _ in range(300)])
    expected = rows.model.objects.order_by("value__k", "pk")
    assert values_of(rows.order_by("value__k")) == values_of(expected)


def test_a_facet_tells_booleans_from_numbers(holding):
    rows = holding([True] * 5 + [1, 1, 1.0, 1] + [0] * 3 + [False] * 2 + [2], SetIndex("value__k"))
    counts = rows.facets("value__k")["value__k"]
    assert repr(counts) == "{True: 5, 1: 4, 0: 3, False: 2, 2: 1}"
    assert json.dumps(counts) == '{"true": 5, "1": 4, "0": 3, "false": 2, "2": 1}'
    for each in counts, pickle.loads(pickle.dumps(counts)):
        assert [each[True], each[1], each.get(0), each.get(False), each[1.0]] == [5, 4, 3, 2, 4]
    assert {key: rows.filter(value__k=key).count() for key in counts} == counts
    (first,) = rows.facets(Facet("value__k", limit=1)).values()
    assert first == {True: 5} and 1 not in first
    (alone,) = rows.filter(value__k__in=[1, False]).facets("value__k").values()
    assert alone == {1: 4, False: 2} and list(map(type, [alone, *alone])) == [dict, int, bool]

    class Browser(FacetsMixin, generics.ListAPIView):
        authentication_classes, facets = [], ["value__k"]
        queryset, serializer_class = rows.all(), serializers.Serializer

    shown = Browser.as_view()(APIRequestFactory().get("/")).data["facets"]["value__k"]
    assert JSONRenderer().render(shown[:2]) == b'[{"value":true,"count":5},{"value":1,"count":4}]'


def test_a_facet_tells_an_array_from_its_text(holding):
    (counts,) = holding([[1], [1], "[1]"], SetIndex("value__k")).facets("value__k").values()
    assert list(counts.items()) == [("[1]", 2), ("[1]", 1)]


@pytest.mark.parametrize("source", ["sql"])
def test_a_facet_of_whole_documents(rows_of, settings):
    rows = rows_of(models.JSONField(), [True, True, 1, [1]], SetIndex("value__k"))
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"STRICT": False}
    assert repr(rows.facets("value")) == "{'value': {True: 2, 1: 1, '[1]': 1}}"
