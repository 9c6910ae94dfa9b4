"""Lookups give the ORM's rows, and coerce and refuse values as it does."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from uuid import UUID

import pytest
from django.db import models
from django.db.models import F, Q, Value
from django.utils.translation import gettext_lazy

from django_redis_indexer import (
    LexIndex,
    NotIndexed,
    QueryTooLarge,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from django_redis_indexer.testing import assert_index_matches
from tests.support.marks import needs_redis_server, once, slow
from tests.support.scratch import column, fill, forget_models, keys, model_of, transactional_db  # noqa: F401

NOON = datetime(2021, 6, 1, 12, tzinfo=UTC)
TOKEN = UUID(int=2**100)
EVERY_TEXT_LOOKUP = LexIndex("value", suffix=True, substring=True)
# A field, its rows, and values of other types that a caller may look up.
COERCIONS = {
    "integer": (
        lambda: models.IntegerField(null=True),
        [-2, -1, 0, 1, 2, 1990],
        ["1990", " 1 ", "abc", "", "1.5", 1.5, -1.5, 2.0, Decimal("1.5"), True, {}],
    ),
    "float": (lambda: models.FloatField(null=True), [0.1, 1, 2], ["0.1", Decimal("0.1"), 1, "x"]),
    "decimal": (
        lambda: models.DecimalField(max_digits=5, decimal_places=2, null=True),
        ["-0.10", "0.10", "1.00"],
        [0.1, "0.10", "0.101", "0.095", 1, "1e30", Decimal("-0"), "abc", "NaN", float("inf")],
    ),
    "boolean": (
        lambda: models.BooleanField(null=True),
        [False, True],
        [0, 1, "True", "0", "no", 2],
    ),
    "text": (
        lambda: models.CharField(max_length=9, null=True),
        ["0", "1", "1.5", "none"],
        [0, 1.5, gettext_lazy("none")],
    ),
    "date": (
        lambda: models.DateField(null=True),
        ["2021-06-01", "2021-06-02"],
        ["2021-06-01", "2021-6-2", NOON, NOON + timedelta(hours=11), "2021-02-30", "x", 5],
    ),
    "datetime": (
        lambda: models.DateTimeField(null=True),
        [NOON, NOON - timedelta(hours=14)],
        ["2021-06-01T14:00+02:00", "2021-06-01 14:00", date(2021, 6, 1), "2021-06-01", "x"],
    ),
    "time": (lambda: models.TimeField(null=True), [time(9), time(12)], ["9:00", NOON, "25:00"]),
    "uuid": (lambda: models.UUIDField(null=True), [TOKEN], [str(TOKEN), TOKEN.hex, 2**100, "x"]),
}


def outcome(rows, method, q):
    try:
        return keys(getattr(rows, method)(q))
    except Exception as error:
        return type(error)


@slow
@pytest.mark.filterwarnings("ignore:DateTimeField .* received a naive datetime")
@pytest.mark.parametrize("name", COERCIONS)
def test_values_are_coerced_and_refused_as_by_the_orm(rows_of, name):
    field, stored, given = COERCIONS[name]
    index = LexIndex if name in ("text", "uuid") else ScoreIndex
    rows = rows_of(field(), [*stored, None], index("value"))
    for value in [*given, None]:
        asked = [Q((f"value__{lookup}", value)) for lookup in ("exact", "gt", "gte", "lt", "lte")]
        asked += [Q(value__in=[value, stored[0]]), Q(value__range=(value, stored[-1]))]
        asked = asked[:-1] if value is None else asked  # SQL answers for a range with no end.
        for q in asked:
            for method in ("filter", "exclude"):
                expected = outcome(rows.model.objects, method, q)
                assert outcome(rows, method, q) == expected, (method, q)


def test_unusual_lists_and_ranges(rows_of):
    rows = rows_of(models.IntegerField(null=True), [1, 5, 9, None], ScoreIndex("value"))
    lookups = [
        *(Q(value__in=items) for items in ([], [None], [None, 1], {1, 5}, {5: 0}, "159", range(3))),
        *(Q(value__range=ends) for ends in ((5, 1), [5, 5])),
        *(Q(value__isnull=value) for value in (True, False)),
        *(Q(value=Value(5)), Q(value__in=[Value(5), 9]), Q(value__in=None), Q(value__in=5)),
    ]
    for q in lookups:
        for method in ("filter", "exclude"):
            for tree in (q, ~Q(q, Q(pk__gt=0))):
                expected = outcome(rows.model.objects, method, tree)
                assert outcome(rows, method, tree) == expected, (method, tree)
    assert column(rows.filter(value__in=(n for n in (5, 2**70)))) == [5]
    assert column(rows.filter(value__range=(2, 2**70)).order_by("value")) == [5, 9]
    assert rows.filter(value__lt=2**70).count() == rows.filter(value__gt=-(2**70)).count() == 3
    assert not rows.filter(Q(value=2**70) | Q(value__gte=2**70) | Q(value__lte=-(2**70)))
    assert list(rows.order_by("value")[0:0]) == []


def test_what_sql_has_rules_of_its_own_for(create, build):
    model = create(model_of(ScoreIndex("value"), value=models.IntegerField(null=True)))
    fill(model, "value", [1, 5, 9, None])
    build(model)
    for q in [
        *(Q(value__range=ends) for ends in ((None, 5), (5, None), (None, None))),
        *(Q(value__isnull=value) for value in (1, None)),
        *(Q(value=Value(None)), Q(value=Value(5.5)), Q(value__gte=Value(4.5))),
    ]:
        for method in ("filter", "exclude"):
            for tree in (q, ~Q(q, Q(pk__gt=0))):
                expected = outcome(model.objects, method, tree)
                assert outcome(model.redis_objects, method, tree) == expected, (method, tree)


@once
@pytest.mark.parametrize(
    ("field", "lookup", "value", "error", "message"),
    [
        (models.DurationField(), "gt", 5, TypeError, "expected timedelta but got 5"),
        (models.BinaryField(), "exact", "ab", TypeError, "expected bytes but got 'ab'"),
        (models.IntegerField(), "range", (1, 2, 3), ValueError, "takes two values"),
        (models.IntegerField(), "gt", F("pk"), NotIndexed, "to_queryset"),
        (models.IntegerField(), "range", (F("pk"), 2), NotIndexed, "to_queryset"),
        (models.TextField(), "in", [F("pk")], NotIndexed, "to_queryset"),
        (models.TextField(), "startswith", None, ValueError, "Cannot use None"),
    ],
)
def test_a_refusal_names_its_cause(field, lookup, value, error, message):
    index = LexIndex if isinstance(field, models.TextField | models.BinaryField) else ScoreIndex
    with pytest.raises(error, match=message):
        model_of(index("value"), value=field).redis_objects.filter(**{f"value__{lookup}": value})


def test_a_prefix_is_followed_by_any_script(rows_of):
    names = ["J", "Jÿ", "J富", "J😀", "J\U0010ffff", "K"]
    rows = rows_of(models.TextField(), names, LexIndex("value")).order_by("value")
    assert column(rows.filter(value__startswith="J")) == names[:-1]
    assert column(rows.filter(value__istartswith="j")) == names[:-1]
    assert column(rows.filter(value__startswith="j")) == []


def test_texts_that_begin_alike_are_sorted_and_told_apart(rows_of):
    names = ["Santa Catarina", "Santa Cruz", *("x" * n + c for n in (500, 29) for c in "ab")]
    rows = rows_of(models.TextField(), names, EVERY_TEXT_LOOKUP)
    assert column(rows.order_by("value")) == sorted(names)
    for name in names:
        for lookup in ("exact", "iexact", "startswith", "istartswith"):
            assert column(rows.filter(**{f"value__{lookup}": name})) == [name]
        assert rows.filter(value__endswith=name).count() == sum(n.endswith(name) for n in names)


def test_text_lookups_mind_accents_and_take_wildcards_as_they_are(rows_of):
    pangram = "Ξεσκεπάζω ΤΗΝ ψυχοφθόρα βδελυγμία, Съешь же ЕЩЁ этих булок, Sphinx of BLACK quartz"
    names = [
        "É",
        "é",
        "e",
        "Straße",
        "İ",
        "ΟΔΟΣ",
        "a%",
        "a_",
        "a\\",
        "a*",
        "a?",
        "[a]",
        "a!",
        pangram,
    ]
    rows = rows_of(models.TextField(), names, EVERY_TEXT_LOOKUP).order_by("pk")
    tests = {"startswith": str.startswith, "endswith": str.endswith, "contains": str.__contains__}
    for part in [*names, "", "SS", "οδος", "%", "_", pangram.swapcase()]:
        for lookup, holds in (tests | {"exact": str.__eq__}).items():
            for mark, case in (("", str), ("i", str.casefold)):
                expected = [name for name in names if holds(case(name), case(part))]
                assert column(rows.filter((f"value__{mark}{lookup}", part))) == expected, part


def test_ignoring_the_case_of_hundreds_of_letters(rows_of):
    text = "".join(filter(str.isupper, map(chr, range(0x2000))))
    rows = rows_of(models.TextField(), [text, text[1:]], LexIndex("value"))
    assert column(rows.filter(value__iexact=text.lower())) == [text]


def test_subqueries_as_values(rows_of):
    rows = rows_of(models.IntegerField(), [1, 2, 3], ScoreIndex("value")).order_by("value")
    values = rows.model.objects.order_by("-value").values("value")
    assert column(rows.filter(value__in=values.filter(value__gt=1))) == [2, 3]
    assert column(rows.filter(value=values[:1])) == [3]
    assert column(rows.exclude(pk__in=rows.filter(value=2))) == [1, 3]


def test_none_and_what_looks_like_it_are_distinct(create, serve):
    fields = {"text": models.TextField(null=True), "year": models.IntegerField(null=True)}
    model = create(model_of(SetIndex("text"), ScoreIndex("year"), **fields))
    texts = [None, "", "None", "0", "False"]
    model.objects.bulk_create(model(text=text, year=1990) for text in texts)
    rows = serve(model)
    for asked, text in [*zip(texts, texts, strict=True), (0, "0"), (False, "False")]:
        assert rows.get(text=asked).text == text
    model.objects.filter(text="None").update(year=None)
    model.objects.filter(text="0").update(year=0)
    assert rows.filter(year__gte=0).count() == rows.filter(year__lt=2000).count() == 4
    assert rows.get(year__isnull=True).text == rows.get(year=None).text == "None"
    assert rows.get(year=0).text == "0"
    assert column(rows.exclude(year=1990).order_by("year"), "year") == [0, None]


def test_spellings_of_an_address_are_equal(rows_of):
    rows = rows_of(
        models.GenericIPAddressField(), ["2001:db8::1", "2001:db8::2"], SetIndex("value")
    )
    rows.model.objects.create(value="2001:DB8:0::1")
    assert (
        rows.filter(value="2001:db8::1").count() == rows.filter(value="2001:DB8:0::1").count() == 2
    )
    assert rows.filter(value="2001:db8::2").count() == 1


@pytest.mark.parametrize("partitions", [1, 6])
def test_pages_of_tied_rows(rows_of, partitions):
    rows = rows_of(models.IntegerField(), [1990] * 25, ScoreIndex("value"), partitions=partitions)
    for order, expected in (("value", range(1, 26)), ("-value", range(25, 0, -1))):
        pages = [rows.order_by(order)[start : start + 10] for start in (0, 10, 20)]
        assert [row.pk for page in pages for row in page] == list(expected)


@slow
@needs_redis_server
def test_many_matches_and_huge_lists(create, serve, source):
    fields = {"value": models.IntegerField(), "text": models.CharField(max_length=9)}
    model = create(model_of(ScoreIndex("value"), SetIndex("text"), **fields))
    model.objects.bulk_create((model(value=n, text=n) for n in range(12_000)), batch_size=400)
    rows = serve(model).order_by("value")
    assert column(rows.filter(value__gte=0)) == list(range(12_000))
    assert column(rows[11_990:12_000]) == list(range(11_990, 12_000))
    huge = range(11_000, 41_000)
    assert column(rows.filter(value__in=huge).reverse()[995:]) == list(range(11_004, 10_999, -1))
    assert rows.filter(text__in=map(str, huge)).count() == 1000
    assert rows.filter(pk__in=huge, value__lt=11_000).count() == 1
    assert column(rows.exclude(value__in=range(11_998))) == [11_998, 11_999]
    assert rows.exclude(value__in=huge).count() == 11_000


@slow
def test_a_very_long_value(create, serve, source):
    model = create(model_of(EVERY_TEXT_LOOKUP, WordIndex("value"), value=models.TextField()))
    rows = serve(model)
    values = ["word " * 100_000 + "last", "word " * 100_000 + "other", "é" * 100_000]
    fill(model, "value", values)
    for value in values:
        assert rows.get(value=value).value == value
    for q in (
        Q(value__endswith="last"),
        Q(value__icontains="D LA"),
        Q(value__contains_word="last"),
    ):
        assert rows.get(q).value == values[0]
    assert rows.filter(value__startswith=values[1][:10_000]).count() == 2
    assert rows.search("eee*").get().value == values[2]
    if source == "redis":
        assert_index_matches(model)


def test_substrings_of_every_length_in_short_and_long_texts(rows_of):
    ending = "abcdefghijk\x01l"
    values = [ending, "x" * 600 + ending, "abcdefXhijk", "a"]
    rows = rows_of(models.TextField(), values, EVERY_TEXT_LOOKUP)
    for part in [*(ending[start:] for start in range(len(ending))), "a", "abcdefg", "a\0b"]:
        found = rows.filter(value__contains=part).order_by("pk")
        assert [row.value for row in found] == [value for value in values if part in value]


def test_limits_of_a_filter(rows_of):
    rows = rows_of(models.IntegerField(), [1, 999, 1000], ScoreIndex("value"))

    def nested(depth):
        return reduce(lambda q, _: Q(q), range(depth - 1), Q(value=1))

    def either(count):
        return Q(*(("value", n) for n in range(count)), _connector=Q.OR)

    assert rows.filter(nested(32)).count() == 1
    assert rows.filter(either(900)).count() == 1
    with pytest.raises(QueryTooLarge, match="nested more than 32 deep"):
        rows.filter(nested(33))
    with pytest.raises(QueryTooLarge, match="more than 1000 lookups"):
        rows.filter(either(1001))
