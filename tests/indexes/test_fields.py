"""Every type of field: indexed, stored, rebuilt and synced."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from operator import eq, ge, gt, le, lt
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.db import connection, models
from django.db.models import Count, F, Max, Min, Sum
from django.db.models.functions import Lower

from django_redis_indexer import LexIndex, RedisManager, ScoreIndex, SetIndex
from django_redis_indexer.testing import assert_index_matches
from tests.support.fields import CentsField, Code, CodeField, Colour, Plain, Size, with_bytes
from tests.support.fixtures import no_sql_on
from tests.support.marks import vendor
from tests.support.scratch import (  # noqa: F401
    Scratch,
    column,
    fill,
    forget_models,
    keys,
    model_of,
    transactional_db,
)

NOON = datetime(2021, 10, 31, 12, tzinfo=UTC)
TICK = timedelta(microseconds=1)
MONEY = {"max_digits": 15, "decimal_places": 4}
COMPARISONS = {"gt": gt, "gte": ge, "lt": lt, "lte": le, "exact": eq}
# Each field's class and options, its index, and values in the order that they must sort in.
CASES = {
    "char": (models.CharField, {"max_length": 9}, LexIndex, ["", " ", "None", "Z", "a", "a ", "é"]),
    "text": (models.TextField, {}, LexIndex, ["\x01", "\n", '"', "\\", "\uffff", "😀"]),
    "slug": (models.SlugField, {}, LexIndex, ["a-b", "a_b", "ab"]),
    "file": (models.FileField, {}, LexIndex, ["A/b.txt", "a/b.txt", "é.png"]),
    "path": (models.FilePathField, {"path": "/"}, LexIndex, ["/A", "/a"]),
    "small": (models.SmallIntegerField, {}, ScoreIndex, [-32768, -1, 0, 9, 10, 32767]),
    "big": (models.BigIntegerField, {}, ScoreIndex, [-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1]),
    "positive": (models.PositiveBigIntegerField, {}, ScoreIndex, [0, 15, 16, 2**63 - 1]),
    "boolean": (models.BooleanField, {}, ScoreIndex, [False, True]),
    "float": (models.FloatField, {}, ScoreIndex, [-1e300, -0.1, 0.0, 0.3, 0.1 + 0.2, 1.0, 1e300]),
    "decimal": (
        models.DecimalField,
        MONEY,
        ScoreIndex,
        [*map(Decimal, ["-10", "-9.99", "0", "0.0001", "0.1", "100", "99999999999.9999"])],
    ),
    "date": (models.DateField, {}, ScoreIndex, [date(1000, 1, 1), date(1969, 12, 31), date.max]),
    "datetime": (
        models.DateTimeField,
        {},
        ScoreIndex,
        [
            datetime(1969, 12, 31, tzinfo=UTC),
            *(
                datetime(2021, 10, 31, 2, 30, fold=n, tzinfo=ZoneInfo("Europe/Paris"))
                for n in (0, 1)
            ),
            *(NOON, NOON + TICK, datetime(9000, 1, 1, tzinfo=UTC)),
        ],
    ),
    "time": (models.TimeField, {}, ScoreIndex, [time.min, time(9), time(9, 0, 0, 1), time.max]),
    "duration": (
        models.DurationField,
        {},
        ScoreIndex,
        [timedelta(-400), -TICK, timedelta(0), TICK, timedelta(10**5) + TICK],
    ),
    "uuid": (models.UUIDField, {}, LexIndex, [UUID(int=n) for n in (0, 255, 2**64, 2**128 - 1)]),
    "binary": (models.BinaryField, {}, LexIndex, [b"", b"\0", b"\0\1", b"A", b"a", b"\xff"]),
    "address": (
        models.GenericIPAddressField,
        {},
        ScoreIndex,
        ["9.0.0.0", "10.0.0.0", "::1", "::ffff:1.2.3.4", "2001:db8::2", "2001:db8::10"],
    ),
    "text choices": (models.CharField, {"max_length": 1, "choices": Colour}, LexIndex, [*Colour]),
    "integer choices": (models.IntegerField, {"choices": Size}, ScoreIndex, [*Size]),
    "from_db_value": (CodeField, {"max_length": 9}, LexIndex, [Code("B"), Code("a")]),
    "get_db_prep_value": (CentsField, {}, ScoreIndex, [-3, 2, 200]),
}


def check_column(model, values):
    """``values`` are in order, and the model has rows for them and one for None."""
    rows = model.redis_objects
    stored = {row.pk: with_bytes(row.value) for row in model.objects.all()}
    ordered = list(rows.order_by("value"))
    assert repr(with_bytes(column(ordered, "value"))) == repr([stored[row.pk] for row in ordered])
    assert list(rows.order_by("-value")) == ordered[::-1]
    pks = [row.pk for row in ordered]
    plain = dict(map(with_bytes, model.objects.values_list("pk", "value")))
    # A time that a zone has twice equals none in another zone.
    in_utc = [v.astimezone(UTC) if getattr(v, "tzinfo", None) else v for v in values]
    assert [plain[pk] for pk in pks] == [*in_utc, None]
    for at, value in enumerate(values):
        for lookup, holds in COMPARISONS.items():
            expected = sorted(pk for n, pk in enumerate(pks[:-1]) if holds(n, at))
            assert keys(rows.filter(**{f"value__{lookup}": value})) == expected, (lookup, value)
    assert keys(rows.filter(value__in=[values[0], values[-1]])) == sorted([pks[0], pks[-2]])
    assert keys(rows.exclude(value__range=(values[1], values[-1]))) == sorted([pks[0], pks[-1]])
    assert dict(map(with_bytes, rows.values_list("pk", "value"))) == plain
    assert with_bytes([*rows.facets("value")["value"].items()]) == [(plain[pk], 1) for pk in pks]
    found = rows.aggregate(a=Min("value"), z=Max("value"), n=Count("value", distinct=True))
    assert dict(map(with_bytes, found.items())) == {
        "a": plain[pks[0]],
        "z": plain[pks[-2]],
        "n": len(values),
    }


@pytest.mark.parametrize("name", CASES)
def test_field(create, serve, source, name):
    kind, options, index, values = CASES[name]
    model = create(model_of(index("value"), value=kind(null=True, **options)))
    fill(model, "value", values[1::2])
    rows = serve(model)
    fill(model, "value", [*values[::2], None])
    if name == "file":  # It saves None as "".
        model.objects.filter(value="").update(value=models.Value(None))
    check_column(model, values)
    if source == "redis":
        assert_index_matches(model)
        with no_sql_on(model):
            assert len(rows.all()) == len(values) + 1


@pytest.mark.parametrize("source", ["redis"])
def test_fields_that_are_only_stored(create, serve):
    fields = {f"f{n}": kind(null=True, **more) for n, (kind, more, *_) in enumerate(CASES.values())}
    model = create(model_of(data=models.JSONField(null=True), **fields))
    documents = [{"a": [1, 2.5, None, "\x01é😀"]}, "text", "1", 1, 0.5, True, [], {}, None]
    for n, data in enumerate(documents):
        values = (case[-1][n % len(case[-1])] for case in CASES.values())
        model.objects.create(data=data, **dict(zip(fields, values, strict=True)))
    rows = serve(model)
    model.objects.create()
    with no_sql_on(model):
        found, tuples = list(rows.order_by("pk")), list(rows.order_by("pk").values_list())
    for name in ("data", *fields):
        assert repr(column(found, name)) == repr(
            with_bytes(column(model.objects.order_by("pk"), name))
        )
    assert repr(tuples) == repr(with_bytes([*model.objects.order_by("pk").values_list()]))


def test_generated_fields(create, serve):
    def generated(expression, field):
        return models.GeneratedField(expression=expression, output_field=field, db_persist=True)

    @create
    class Line(Scratch):
        name = models.CharField(max_length=9)
        price = models.DecimalField(max_digits=6, decimal_places=2, null=True)
        lower = generated(Lower("name"), models.CharField(max_length=9))
        double = generated(F("price") * 2, models.DecimalField(max_digits=7, decimal_places=2))
        dear = generated(models.Q(price__gt=1), models.BooleanField())
        redis_objects = RedisManager(
            LexIndex("lower"), ScoreIndex("double"), SetIndex("dear"), store="__all__"
        )

    Line.objects.create(name="Abc", price="0.10")
    rows = serve(Line)
    Line.objects.bulk_create([Line(name="ABD", price="1.25"), Line(name="x")])
    assert column(rows.filter(lower__startswith="ab").order_by("-lower"), "name") == ["ABD", "Abc"]
    assert column(rows.order_by("double"), "double") == [Decimal("0.2"), Decimal("2.5"), None]
    assert column(rows.filter(double="0.2"), "name") == ["Abc"]
    assert repr([*rows.order_by("pk").values()]) == repr([*Line.objects.order_by("pk").values()])
    assert rows.facets("dear") == {"dear": {False: 1, True: 1, None: 1}}
    assert rows.facets("lower") == {"lower": {"abc": 1, "abd": 1, "x": 1}}
    assert rows.aggregate(Sum("double"), Min("lower")) == {
        "double__sum": Decimal("2.7"),
        "lower__min": "abc",
    }


def test_an_enum_stands_for_its_value(create, serve):
    fields = {"colour": models.CharField(max_length=1), "value": models.IntegerField()}
    model = create(model_of(ScoreIndex("value", per="colour"), **fields))
    model.objects.bulk_create(model(colour=c, value=n) for c in "br" for n in (1, 2))
    rows = serve(model)
    assert column(rows.filter(colour=Plain.RED, value__gt=Size.SMALL), "colour") == ["r"]


@vendor("postgresql")
def test_nan_and_infinity(rows_of):
    values = [-math.inf, 0.0, math.inf, math.nan]
    rows = rows_of(models.FloatField(null=True), [None, *values[::-1]], ScoreIndex("value"))
    by_orm = rows.model.objects.order_by("value")
    assert repr(column(rows.order_by("value"))) == repr(column(by_orm))
    for lookup in COMPARISONS:
        for value in (*values, -0.0):
            asked = {f"value__{lookup}": value}
            assert keys(rows.filter(**asked)) == keys(rows.model.objects.filter(**asked))
    assert math.isnan(rows.filter(value__lt=math.nan).aggregate(total=Sum("value"))["total"])
    assert sum(rows.facets("value")["value"].values()) == 5


@vendor("postgresql")
def test_a_decimal_nan_written_by_another_program(rows_of):
    field = models.DecimalField(max_digits=5, decimal_places=2)
    rows = rows_of(field, [1, 2], ScoreIndex("value"))
    with connection.cursor() as cursor:
        cursor.execute("UPDATE scratch_row SET value = 'NaN' WHERE id = 1")
    assert column(rows.order_by("value"), "pk") == [2, 1]
    assert list(map(str, rows.facets("value")["value"])) == ["2.00", "NaN"]
    assert rows.aggregate(total=Sum("value"))["total"].is_nan()


@vendor("postgresql", "mysql")
def test_decimals_with_more_digits_than_a_float(rows_of):
    values = [Decimal("1" * 40 + f".{'0' * 19}{last}") for last in (1, 2)]
    field = models.DecimalField(max_digits=60, decimal_places=20, null=True)
    rows = rows_of(field, [None, *values], ScoreIndex("value"))
    check_column(rows.model, values)
    assert rows.aggregate(Sum("value")) == rows.model.objects.aggregate(Sum("value"))


@vendor("sqlite", "mysql")
def test_an_address_column_that_holds_other_text(rows_of):
    rows = rows_of(models.GenericIPAddressField(), ["unknown", "10.0.0.1"], ScoreIndex("value"))
    rows.model.objects.create(value="1.2.3.4, 5.6.7.8")
    assert column(rows.order_by("value")) == ["10.0.0.1", "1.2.3.4, 5.6.7.8", "unknown"]
    assert rows.filter(value="unknown").count() == 1
    assert rows.facets("value")["value"]["unknown"] == 1


@pytest.fixture
def naive(settings, create):
    settings.USE_TZ = False


def test_without_time_zone_support(naive, rows_of):
    values = [datetime(1969, 12, 31, 23), datetime(2020, 12, 31, 23, 30), datetime(2021, 1, 1)]
    indexes = ScoreIndex("value"), SetIndex("value__month")
    rows = rows_of(models.DateTimeField(null=True), [None, *values], *indexes)
    check_column(rows.model, values)
    assert column(rows.filter(value__year=2020)) == [values[1]]
    assert column(rows.filter(value__date="2021-01-01", value__month=1)) == [values[2]]
    if connection.vendor == "postgresql":  # The others refuse an aware value.
        assert column(rows.filter(value=datetime(2020, 12, 31, 23, tzinfo=UTC))) == [values[2]]
