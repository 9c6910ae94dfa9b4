"""Facet. The property test has its counts for random filters."""

from datetime import date
from decimal import Decimal
from unittest.mock import patch

import django_filters
import pytest
from asgiref.sync import async_to_sync
from django.db import models
from django.db.models import Q, Value

from django_redis_indexer import Facet, RedisManager, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.engine.filters import Between
from tests.support.fields import Code
from tests.support.marks import once, slow, vendor
from tests.support.scratch import Scratch, forget_models, model_of, transactional_db  # noqa: F401
from tests.support.tunings import tune

OWN = {name: Facet(name, ignore_own_filter=True) for name in ("colour", "size", "tags", "shop")}


class Open(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(shop__lt=9)


class Narrowed(RedisManager):
    def get_queryset(self):
        return super().get_queryset().filter(shop__lt=2)


@pytest.fixture
def model(create):
    @create
    class Tag(Scratch):
        pass

    indexes = [*map(SetIndex, ("colour", "size", "tags")), WordIndex("colour")]
    indexes += map(ScoreIndex, ("price", "shop", "made"))

    @create
    class Shirt(Scratch):
        colour, size = models.CharField(max_length=9), models.CharField(max_length=9)
        price, shop = models.IntegerField(null=True), models.IntegerField()
        made = models.DateField(default=date(2020, 1, 1))
        tags = models.ManyToManyField(Tag)
        objects = Open()
        redis_objects, narrowed = RedisManager(*indexes), Narrowed(*indexes)

    Tag.objects.bulk_create(Tag(pk=pk) for pk in (1, 2))
    for colour, size, price, shop, tags in [
        ("red", "M", 10, 1, [1, 2]),
        ("red", "L", 50, 1, [1]),
        ("blue", "M", 100, 2, [2]),
        ("blue", "M", None, 2, []),
        ("green", "S", 70, 9, [1]),
    ]:
        Shirt.objects.create(colour=colour, size=size, price=price, shop=shop).tags.set(tags)
    return Shirt


def test_on_what_django_filter_makes(model, serve):
    class Filters(django_filters.FilterSet):
        colour = django_filters.MultipleChoiceFilter(choices=[(c, c) for c in ("red", "green")])
        size = django_filters.CharFilter()
        price = django_filters.RangeFilter()
        tags = django_filters.ModelMultipleChoiceFilter(
            queryset=model.tags.field.related_model.objects
        )

    asked = {"colour": ["red", "green"], "size": "M", "price_min": 5, "tags": [1, 2]}
    rows = Filters(asked, serve(model).all()).qs
    facets = OWN["colour"], OWN["size"], OWN["tags"], Facet("price", edges=[50, 100])
    assert (
        rows.facets(*facets)
        == async_to_sync(rows.afacets)(*facets)
        == {
            "colour": {"blue": 1, "red": 1, "green": 0},
            "size": {"L": 1, "M": 1},
            "tags": {1: 1, 2: 1},
            "price": {(None, 50): 1, (50, 100): 0, (100, None): 0},
        }
    )


def test_a_managers_own_filter_is_never_ignored(model, serve):
    assert serve(model).filter(shop=1).facets(OWN["shop"]) == {"shop": {1: 2, 2: 2}}
    assert model.redis_objects.filter(shop__lt=9).facets(OWN["shop"]) == {"shop": {1: 2, 2: 2}}
    assert model.narrowed.filter(shop=2).facets(OWN["shop"]) == {"shop": {1: 2, 2: 0}}
    either = model.redis_objects.filter(shop=1) | model.redis_objects.filter(shop=2)
    assert 9 not in either.facets(OWN["shop"])["shop"]
    tagged = model.tags.field.related_model(pk=1).shirt_set(manager="redis_objects")
    assert tagged.filter(tags=2).facets(OWN["tags"]) == {"tags": {1: 2, 2: 1}}


@slow
@pytest.mark.parametrize(
    ("q", "counts"),
    [
        (Q(colour__in=[]), {"blue": 2, "red": 2}),
        (~Q(colour="red"), {"blue": 2, "red": 2}),
        (Q(colour__contains_word="red"), {"blue": 2, "red": 2}),
        (Q(colour__contains_word="red hat"), {"blue": 2, "red": 2}),
        (Q(colour__contains_word=""), {"blue": 2, "red": 2}),
        (Q(colour="red", size="M"), {"blue": 2, "red": 1}),
        (Q(colour="red") | Q(price=100), {"red": 2, "blue": 1}),
    ],
)
def test_which_filters_are_its_own(model, serve, q, counts):
    put_off, built = serve(model).filter(q), model.redis_objects.filter(q).annotate(one=Value(1))
    assert put_off.facets(OWN["colour"]) == built.facets(OWN["colour"]) == {"colour": counts}


@slow
@pytest.mark.parametrize(
    ("q", "facet", "counts"),
    [
        (Q(colour__in=["red", "blue"], size="L"), OWN["colour"], {"red": 1, "blue": 0}),
        (
            (Q(colour="pink") | Q(colour=Value("cyan"))) & Q(size="L"),
            OWN["colour"],
            {"red": 1, "cyan": 0, "pink": 0},
        ),
        (Q(colour="pink", size__in=[]), OWN["colour"], {"pink": 0}),
        (Q(colour="pink"), Facet("colour"), {}),
        (~Q(colour="pink") & Q(size="L"), OWN["colour"], {"red": 1}),
        (Q(colour="pink") | Q(size="L"), OWN["colour"], {"red": 1}),
        (Q(shop__in=["7", 1], size="L"), OWN["shop"], {1: 1, 7: 0}),
        (Q(tags__in=[2, 5], size="L"), OWN["tags"], {1: 1, 2: 0, 5: 0}),
        (Q(price=None, size="L"), Facet("price", ignore_own_filter=True), {50: 1, None: 0}),
        (
            Q(price__in=[7, 100]),
            Facet("price", ignore_own_filter=True, limit=1),
            {10: 1, 100: 1, 7: 0},
        ),
        (Q(made__year=1999), Facet("made", ignore_own_filter=True), {date(2020, 1, 1): 4}),
    ],
)
def test_a_chosen_value_stays(model, serve, q, facet, counts):
    put_off, built = serve(model).filter(q), model.redis_objects.filter(q).annotate(one=Value(1))
    for rows in (put_off, built):
        assert list(rows.facets(facet)[facet.field].items()) == list(counts.items())


def test_the_values_of_a_subquery_are_not_listed(model, serve):
    hidden = model._base_manager.filter(shop=9).values("shop")
    assert serve(model).filter(shop__in=hidden).facets(OWN["shop"]) == {"shop": {1: 2, 2: 2}}


def test_a_chosen_value_that_no_row_could_have(rows_of):
    field = models.DecimalField(max_digits=5, decimal_places=2)
    rows = rows_of(field, [Decimal("1.23")], ScoreIndex("value"))
    rows = rows.filter(value__in=["1.231", "2"])
    assert rows.facets(Facet("value", ignore_own_filter=True)) == {
        "value": {Decimal("1.23"): 1, Decimal("2.00"): 0}
    }


def test_a_chosen_value_stays_in_a_search_with_no_word(rows_of):
    rows = rows_of(models.TextField(), ["a", "b"], WordIndex("value"), SetIndex("value"))
    found = rows.search("!!!").filter(value="a").facets(Facet("value", ignore_own_filter=True))
    assert found == {"value": {"a": 0}}


def test_a_chosen_value_of_a_json_key_stays(rows_of):
    documents = [{"fit": fit} for fit in ("slim", "slim", "wide", "loose")]
    rows = rows_of(models.JSONField(), documents, SetIndex("value__fit"))
    facet = Facet("value__fit", ignore_own_filter=True, limit=1)
    (counts,) = rows.filter(value__fit__in=["wide", "tall"]).facets(facet).values()
    assert list(counts.items()) == [("slim", 2), ("wide", 1), ("tall", 0)]


@vendor("postgresql")
@pytest.mark.parametrize("lookup", ["contains", "overlap", "contained_by"])
def test_a_chosen_element_of_an_array_stays(rows_of, lookup):
    from django.contrib.postgres.fields import ArrayField

    rows = rows_of(ArrayField(models.TextField()), [["a", "b"]], SetIndex("value"))
    rows = rows.filter((f"value__{lookup}", ["b", "c"]))
    assert rows.facets(Facet("value", ignore_own_filter=True)) == {
        "value": {"a": 1, "b": 1, "c": 0}
    }


def test_after_a_search_and_with_dates(model, serve):
    rows = serve(model).search("red").filter(size="L", made__year=1999)
    years = Facet("made", edges=[date(2020, 1, 1)], ignore_own_filter=True)
    assert list(rows.facets(years)["made"].values()) == [0, 1]
    assert rows.facets(OWN["size"]) == {"size": {"L": 0}}


@pytest.mark.parametrize("tuning", ["default", "columns"])
def test_a_row_counts_once_for_a_json_key_that_is_null_or_missing(
    create, serve, monkeypatch, tuning
):
    @create
    class Hat(Scratch):
        redis_objects = RedisManager(SetIndex("variants__attrs__fit"))

    @create
    class Variant(Scratch):
        hat = models.ForeignKey(Hat, models.CASCADE, related_name="variants")
        attrs = models.JSONField()

    for pk, documents in enumerate(
        [[{}, {"fit": None}, {"fit": "slim"}], [], [{"fit": "slim"}]], 1
    ):
        hat = Hat.objects.create(pk=pk)
        Variant.objects.bulk_create(Variant(hat=hat, attrs=each) for each in documents)
    tune(monkeypatch, tuning)
    (counts,) = serve(Hat).filter(pk__gt=0).facets("variants__attrs__fit").values()
    assert counts == {"slim": 2, None: 2}


@once
def test_each_filter_is_tested_once(model, build, monkeypatch):
    tune(monkeypatch, "columns")
    build(model)
    rows = model.redis_objects.filter(colour="red", size="M", price__gt=1)
    with patch.object(Between, "mask", autospec=True, side_effect=Between.mask) as tested:
        assert rows.facets(OWN["colour"], OWN["size"], "shop")["size"] == {"L": 1, "M": 1}
    names = [call.args[0].cell.name for call in tested.call_args_list]
    assert len(names) == len(set(names)) and {"colour", "price", "size"} <= set(names)


@once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "1 or more"),
        ({"edges": []}, "1 to 200 edges"),
        ({"edges": [5, 5]}, "greater than the one before"),
        ({"edges": [5, None]}, "Edges are numbers"),
        ({"edges": "50"}, "Edges are numbers"),
        ({"edges": [5], "limit": 1}, "not both"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Facet("price", **options)


@once
def test_one_field_in_two_ways(model):
    with pytest.raises(ValueError, match="cannot count 'price' in two ways"):
        model.redis_objects.facets("price", Facet("price", edges=[5]))


class ListedConverter(models.CharField):
    def get_db_converters(self, connection):
        return [lambda value, *_: Code(value)]

    def get_prep_value(self, value):
        return getattr(value, "text", value)


def test_values_go_through_a_fields_converters(create, serve):
    model = create(model_of(SetIndex("code"), store=(), code=ListedConverter(max_length=9)))
    model.objects.create(code="a")
    assert serve(model).facets("code") == {"code": {Code("a"): 1}}
