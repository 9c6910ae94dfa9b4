"""What a process caches must not carry one request's or thread's state into another."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal, Inexact, localcontext
from unittest.mock import patch

import pytest
from django.db import connection, models
from django.db.models import Avg, Max, Q

from django_redis_indexer import LexIndex, RedisManager, ScoreIndex, SetIndex
from tests.support.scratch import Scratch, forget_models, model_of, transactional_db  # noqa: F401


class Masked(models.CharField):
    shown = False

    def get_db_converters(self, connection):
        return [] if Masked.shown else [lambda *_: "***"]


@pytest.mark.parametrize("source", ["redis"])
@pytest.mark.parametrize("store", [(), ("secret", "note")])
def test_converters_that_depend_on_the_request(create, serve, store):
    fields = {"secret": Masked(max_length=9), "note": Masked(max_length=9)}
    model = create(model_of(LexIndex("secret"), store=store, **fields))
    model.objects.create(secret="a", note="b")

    def seen(rows):
        row = rows.get()
        return (
            row.secret,
            row.note,
            *rows.values_list("secret").get(),
            rows.aggregate(Max("secret")),
        )

    rows = serve(model)
    with patch.object(Masked, "shown", True):
        assert seen(rows) == ("a", "b", "a", {"secret__max": "a"})
    assert seen(rows) == seen(model.objects) == ("***", "***", "***", {"secret__max": "***"})


class OfTenant(models.CharField):
    tenant = "a"

    def get_prep_value(self, value):
        return value if "/" in value else f"{OfTenant.tenant}/{value}"


def test_a_value_is_prepared_when_filter_is_called(create, serve):
    model = create(model_of(SetIndex("code"), store=(), code=OfTenant(max_length=9)))
    model.objects.bulk_create([model(code="a/x"), model(code="b/x")])
    rows = serve(model).filter(code="x")
    with patch.object(OfTenant, "tenant", "b"):
        assert [row.code for row in rows.all()] == ["a/x"]
        rows.delete()
    assert model.objects.get().code == "b/x"


@pytest.mark.parametrize("source", ["redis"])
def test_a_condition_follows_a_change_of_the_default_zone(create, serve, settings):
    @create
    class Reading(Scratch):
        at, note = models.DateTimeField(), models.TextField()
        redis_objects = RedisManager(ScoreIndex("at"), condition=Q(at__hour__lt=12))

    start = datetime(2020, 1, 1, tzinfo=UTC)
    Reading.objects.bulk_create(Reading(at=start + timedelta(hours=n)) for n in range(24))
    for settings.TIME_ZONE in ("UTC", "America/Chicago"):
        expected = list(Reading.objects.filter(at__hour__lt=12).order_by("at"))
        assert list(serve(Reading).order_by("at")) == expected


@pytest.fixture
def database_in_paris(settings):
    def announce():
        settings.USE_TZ = True  # The signal makes each connection look at its zone again.

    with patch.dict(connection.settings_dict, TIME_ZONE="Europe/Paris"):
        announce()
        yield
    announce()


@pytest.mark.parametrize("source", ["redis"])
def test_datetimes_are_in_the_databases_zone(create, serve, database_in_paris):
    model = create(model_of(ScoreIndex("at"), store=("at",), at=models.DateTimeField()))
    model.objects.create(at=datetime(2020, 3, 28, 11, tzinfo=UTC))

    def seen(rows):
        found = rows.get().at, rows.values_list("at").get()[0], rows.aggregate(x=Max("at"))["x"]
        return [(at.hour, str(at.tzinfo)) for at in found]

    assert seen(serve(model)) == seen(model.objects) == [(12, "Europe/Paris")] * 3


@pytest.mark.parametrize("source", ["redis"])
def test_an_average_ignores_the_threads_decimal_context(create, serve):
    price = models.DecimalField(max_digits=9, decimal_places=2)
    model = create(model_of(ScoreIndex("price"), store=(), price=price))
    model.objects.bulk_create(model(price=n) for n in (1_000_000, 0, 0))
    rows = serve(model)
    with localcontext(prec=6, traps=[Inexact]):
        average = rows.aggregate(x=Avg("price"))["x"]
    assert round(average, 4) == Decimal("333333.3333")
