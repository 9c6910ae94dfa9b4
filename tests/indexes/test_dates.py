"""Periods and parts of dates follow the active time zone, as in the ORM."""

from datetime import UTC, date, datetime, timedelta

import pytest
from django.db import models
from django.db.models import Count, Q
from django.utils import timezone

from django_redis_indexer import ScoreIndex, SetIndex
from tests.support.marks import slow
from tests.support.scratch import column, forget_models, keys, transactional_db  # noqa: F401

# Around a new year, and two midnights at which São Paulo changed its clocks.
STARTS = [datetime(*day, 9, tzinfo=UTC) for day in ((2017, 12, 31), (2018, 2, 17), (2018, 11, 3))]
MOMENTS = [start + timedelta(hours=hours) for start in STARTS for hours in range(24)]
ZONES = ["Europe/Paris", "UTC", "America/Sao_Paulo", "Pacific/Kiritimati", "Asia/Kathmandu"]
PARTS = {"month": 1, "day": 18, "week_day": 1, "hour": 0, "iso_year": 2017, "quarter": 4}


def period_lookups(period, one, two):
    given = dict.fromkeys(("exact", "gt", "gte", "lt", "lte"), one)
    given |= {"in": [one, two, None], "range": (one, two), "isnull": True}
    return [Q((f"value__{period}__{lookup}", value)) for lookup, value in given.items()]


def assert_as_orm(rows, lookups):
    for q in lookups:
        assert keys(rows.filter(q)) == keys(rows.model.objects.filter(q)), q
        assert keys(rows.exclude(q)) == keys(rows.model.objects.exclude(q)), q


@slow
def test_year_and_date_in_any_zone(rows_of):
    rows = rows_of(models.DateTimeField(null=True), [*MOMENTS, None], ScoreIndex("value"))
    lookups = [
        *period_lookups("year", 2017, "2018"),
        *period_lookups("date", date(2018, 2, 17), "2018-11-04"),
        *(Q(value__date=day) for day in ("2018-01-01", "2018-02-18", "2018-11-03", MOMENTS[-1])),
    ]
    for zone in ZONES:
        with timezone.override(zone):
            assert_as_orm(rows, lookups)


def test_the_zone_is_the_one_active_when_the_query_runs(rows_of):
    rows = rows_of(models.DateTimeField(), MOMENTS[:24], ScoreIndex("value"))
    old_year = rows.filter(value__year=2017)
    assert old_year.count() == 14
    with timezone.override("Pacific/Kiritimati"):
        assert old_year.count() == 1


def test_years_and_parts_of_a_date(rows_of):
    days = [
        date(1000, 1, 1),
        date(2017, 1, 1),
        date(2017, 12, 18),
        date(2018, 1, 1),
        date.max,
        None,
    ]
    parts = {part: value for part, value in PARTS.items() if part != "hour"}
    indexes = [ScoreIndex("value"), *(SetIndex(f"value__{part}") for part in parts)]
    rows = rows_of(models.DateField(null=True), days, *indexes)
    with timezone.override("Pacific/Kiritimati"):
        assert_as_orm(rows, [Q((f"value__{part}", value)) for part, value in parts.items()])
        assert_as_orm(rows, [*period_lookups("year", 2017, 9999), Q(value__year=None)])
        assert_as_orm(
            rows, [Q(value__year__range=(0, 10**5)), Q(value__year__in=[-1, 2018, 10**5])]
        )
    assert rows.facets("value__month") == {"value__month": {1: 3, 12: 2, None: 1}}
    with pytest.raises(ValueError, match="year 0 is out of range"):
        list(rows.model.redis_objects.filter(value__year=0).to_queryset())


@pytest.mark.parametrize("zone", ZONES[::2])
def test_parts_of_a_datetime(rows_of, answered, zone):
    indexes = [ScoreIndex(f"value__{part}") for part in (*PARTS, "time")]
    rows = rows_of(models.DateTimeField(null=True), [*MOMENTS[::2], None], *indexes)
    orm = rows.model.objects
    with timezone.override(zone):  # The index is in the default zone, whoever writes.
        orm.bulk_create(rows.model(value=moment) for moment in MOMENTS[1::2])
    assert_as_orm(rows, [Q((f"value__{part}", value)) for part, value in PARTS.items()])
    assert len(set(answered)) == 1
    with timezone.override(zone):
        assert_as_orm(rows, [Q((f"value__{part}", value)) for part, value in PARTS.items()])
        assert_as_orm(rows, [Q(value__time__lt="03:00"), Q(value__day__gt=17) | Q(pk=1)])
        by_day = orm.values_list("value__day").annotate(Count("pk"))
        assert rows.facets("value__day")["value__day"] == dict(by_day)
        known = {"value__isnull": False}
        by_hour = orm.filter(**known).order_by("value__hour", "pk")
        assert column(rows.order_by("value__hour"))[:-1] == column(by_hour)
        hours = rows.order_by("pk").values_list("value__hour")
        assert list(hours) == list(orm.order_by("pk").values_list("value__hour"))
    if zone != ZONES[0]:  # In another zone, only SQL has the parts.
        answered.clear()
