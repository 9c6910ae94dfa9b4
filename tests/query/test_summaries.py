"""facets() and aggregate()."""

from datetime import date, timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import FieldError
from django.db import models
from django.db.models import Avg, Count, F, Max, Min, Q, Sum

from django_redis_indexer import NotIndexed, RedisManager, ScoreIndex, SetIndex, WordIndex
from tests.support.fields import CentsField
from tests.support.scratch import Scratch, forget_models, transactional_db  # noqa: F401


@pytest.fixture
def rows(create, serve):
    @create
    class Sale(Scratch):
        shop = models.CharField(max_length=9, null=True)
        note = models.TextField(default="plain")
        units = models.IntegerField(null=True)
        price = models.DecimalField(max_digits=6, decimal_places=2, null=True)
        weight = models.FloatField(null=True)
        wait = models.DurationField(null=True)
        day = models.DateField(null=True)
        cents = CentsField(default=3)
        loose = models.IntegerField(default=7)
        redis_objects = RedisManager(
            *map(SetIndex, ["shop", "cents"]),
            *map(ScoreIndex, ["units", "price", "weight", "wait", "day"]),
            ScoreIndex("units", per="shop"),
            WordIndex("note"),
        )

    Sale.objects.bulk_create(
        Sale(
            shop=shop,
            units=n,
            price=Decimal(n) / 4,
            weight=n / 2,
            wait=timedelta(hours=n),
            day=date(2020, 1, 1) + timedelta(n),
        )
        for shop, n in [("b", -1), ("b", 2), ("b", 2), ("B", 5), ("a", 2), ("", 8)]
    )
    Sale.objects.create(note="odd one")
    return serve(Sale, partitions=2)


def test_facets_are_largest_first_and_then_by_value(rows):
    def facet(rows):
        return list(rows.facets("shop")["shop"].items())

    assert facet(rows) == [("b", 3), ("", 1), ("B", 1), ("a", 1), (None, 1)]
    assert facet(rows.filter(units__range=(2, 5))) == [("b", 2), ("B", 1), ("a", 1)]
    assert facet(rows.exclude(shop__in=["b", "a", ""])) == [("B", 1), (None, 1)]
    assert facet(rows.search("odd").values("pk")) == [(None, 1)]
    assert facet(rows.filter(units__in=[])) == facet(rows.filter(units=99)) == []
    assert rows.filter(shop="B").facets("units", "pk") == {"units": {5: 1}, "pk": {4: 1}}
    assert rows.facets() == {}


def test_facets_that_cannot_be_counted(rows):
    for name in ("note", "loose"):
        with pytest.raises(NotIndexed, match=rf'Add SetIndex\("{name}"\)'):
            rows.facets(name)
    with pytest.raises(FieldError, match="Cannot resolve keyword 'nope'"):
        rows.facets("nope")
    with pytest.raises(TypeError, match="slice"):
        rows.all()[:2].facets("shop")
    with pytest.raises(TypeError, match="names of fields"):
        rows.facets(["shop"])


@pytest.mark.parametrize("q", [Q(), Q(units=None), Q(units=99)], ids=str)
def test_aggregates_are_the_orms(rows, answered, q):
    functions = [Count("*"), Count("pk"), Min("day"), Max("day"), Count("day", distinct=True)]
    for name in ("units", "price", "weight", "wait"):
        functions += [kind(name) for kind in (Count, Min, Max, Sum, Avg)]
        functions += [kind(name, distinct=True) for kind in (Sum, Avg)]
    functions += [Sum("price", default=0), Avg("units", default=0)]
    named = {f"f{n}": function for n, function in enumerate(functions)}
    found, expected = (side.filter(q).aggregate(**named) for side in (rows, rows.model.objects))
    assert len(answered) == 1
    for name, function in named.items():
        assert (found[name], type(found[name])) == (expected[name], type(expected[name])), function


def test_an_average_is_not_rounded(rows):
    rows.model.objects.filter(pk=1).update(units=0)
    assert rows.filter(shop="b").aggregate(x=Avg("units"))["x"] == pytest.approx(4 / 3, rel=1e-12)


def test_other_aggregates_are_computed_by_sql(rows, answered):
    functions = [Sum("loose"), Sum("cents"), Sum(F("units") * 2), Count("pk", filter=Q(loose=7))]
    for function in functions:
        found, expected = (side.filter(units__gt=0) for side in (rows, rows.model.objects))
        assert found.aggregate(x=function) == expected.aggregate(x=function)
    assert rows.order_by("units")[:3].aggregate(Sum("units")) == {"units__sum": 3}
    assert rows.search("odd").aggregate(Sum("loose")) == {"loose__sum": 7}
    assert rows.aggregate() == {}
    answered.clear()


def test_text_is_aggregated_by_code_point(rows):
    found = rows.exclude(shop="").aggregate(Min("shop"), Max("shop"), Count("shop", distinct=True))
    assert found == {"shop__min": "B", "shop__max": "b", "shop__count": 3}
    assert rows.filter(shop=None).aggregate(x=Min("shop", default="-")) == {"x": "-"}


def test_a_facet_with_thousands_of_values(rows_of):
    rows = rows_of(models.IntegerField(), [7, *range(2500)], SetIndex("value"))
    assert list(rows.facets("value")["value"].items()) == [
        (7, 2),
        *((n, 1) for n in range(2500) if n != 7),
    ]
    assert rows.aggregate(Sum("value")) == {"value__sum": 7 + sum(range(2500))}
