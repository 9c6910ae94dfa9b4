"""facets() and aggregate()."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import product
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import FieldError, ValidationError
from django.db import connection, models
from django.db.models import Avg, Count, F, Max, Min, Q, Sum, Value
from django.db.models.functions import Coalesce

from django_redis_indexer import (
    Facet,
    LexIndex,
    NotIndexed,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from tests.support.fields import CentsField, Code, CodeField, Colour, Size, with_bytes
from tests.support.marks import slow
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


NOON = datetime(2021, 6, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo"))
DEFAULTS = {
    "integer": (models.IntegerField, [0, "3", 3.7, True, Decimal("2.5"), Size.LARGE, "x", [1]]),
    "float": (models.FloatField, [0, "3", Decimal("2.5"), "x"]),
    "decimal": (
        partial(models.DecimalField, max_digits=6, decimal_places=2),
        [0, "3", "1.234", 0.5, Decimal("1e9"), "x"],
    ),
    "text": (models.TextField, ["", 3, Decimal("1.50"), date(2020, 1, 1), Colour.RED]),
    "date": (models.DateField, ["2020-01-02", date(2020, 1, 2), NOON, "x"]),
    "datetime": (models.DateTimeField, ["2020-01-02T03:00+02:00", NOON, "x"]),
    "time": (models.TimeField, ["09:30", time(9), datetime(2020, 1, 1, 9)]),
    "duration": (models.DurationField, [timedelta(0), timedelta(1)]),
    "address": (models.GenericIPAddressField, ["10.0.0.1", "2001:0DB8::0001", ""]),
    "uuid": (models.UUIDField, ["0" * 32, 5, UUID(int=1), "x"]),
    "boolean": (models.BooleanField, [False, 1, "0", "x"]),
    "binary": (models.BinaryField, [b"a", bytearray(b"a")]),
    "from_db_value": (partial(CodeField, max_length=9), ["a", Code("a")]),
    "get_db_prep_value": (CentsField, [3, "3"]),
}


@slow
@pytest.mark.parametrize("name", DEFAULTS)
def test_a_default_is_converted_as_in_the_orm(rows_of, answered, name):
    if connection.vendor == "mysql" and name in ("date", "datetime", "time"):
        pytest.skip("The ORM gives text for any such default, or fails.")
    field, defaults = DEFAULTS[name]
    rows = rows_of(field(null=True), [None], SetIndex("value"))
    objects = rows.model.objects
    adds_up = name in ("integer", "float", "decimal", "duration")
    for kind, default in product([Min, Max, Sum, Avg][: 4 if adds_up else 2], defaults):
        function = in_orm = kind("value", default=default)
        if name in ("uuid", "boolean", "binary"):  # PostgreSQL has no MAX of these.
            in_orm = Coalesce("value", Value(default, field()))
        try:
            expected = (
                objects.aggregate(x=in_orm) if in_orm is function else objects.values(x=in_orm)[0]
            )["x"]
        except (TypeError, ValueError, ValidationError) as error:
            with pytest.raises(type(error)):
                rows.aggregate(x=function)
            continue
        for some in rows, rows.filter(pk=9):
            found, expected = with_bytes((some.aggregate(x=function)["x"], expected))
            assert (found, type(found)) == (expected, type(expected)), function
            assert getattr(found, "tzinfo", None) == getattr(expected, "tzinfo", None)
    assert answered


@pytest.mark.parametrize("indexes", [[], [SetIndex("value")]], ids=["sorted", "listed"])
def test_ties_in_a_facet_are_in_the_fields_order(rows_of, indexes):
    texts = ["Zebra", None, "éclair", "apple", "Eclair", "mango", "mango"]
    rows = rows_of(models.TextField(null=True), texts, LexIndex("value", order="human"), *indexes)
    expected = ["mango", "apple", "Eclair", "éclair", "Zebra", None]
    for some in rows, rows.filter(pk__gt=0):
        assert list(some.facets("value")["value"]) == expected
        assert list(some.facets(Facet("value", limit=2))["value"]) == expected[:2]
