"""Pages whose fields Redis does not store, for which SQL is compiled once."""

from threading import get_ident
from unittest.mock import patch
from uuid import UUID

import pytest
from django.db import connection, models, transaction
from django.db.models import Q
from django.db.models.sql.compiler import SQLCompiler
from django.test.utils import CaptureQueriesContext

from django_redis_indexer import RedisManager, ScoreIndex
from django_redis_indexer.sync.capture import tracker_of
from tests.indexes.test_fields import CASES
from tests.support.fields import with_bytes
from tests.support.league import behind_its_back
from tests.support.scratch import Scratch, forget_models, model_of, transactional_db  # noqa: F401
from tests.support.work import at_once

pytestmark = pytest.mark.parametrize("source", ["redis"])


def described(rows):
    names = [field.attname for field in rows[0]._meta.fields if field.attname in vars(rows[0])]
    return [(type(r), r._state.db, *(repr(with_bytes(getattr(r, n))) for n in names)) for r in rows]


def assert_same(page, expected):
    list(page.all())
    compiling = patch.object(SQLCompiler, "as_sql", autospec=True, side_effect=SQLCompiler.as_sql)
    with CaptureQueriesContext(connection) as queries, compiling as compiled:
        found = list(page)
    assert described(found) == described(list(expected))
    assert (len(queries), compiled.call_count) == (1, 0)


def test_every_type_of_field(create, serve):
    cases = {f"field{n}": case for n, case in enumerate(CASES.values())}
    cases["document"] = models.JSONField, {}, None, [{"a": [1.5, None]}, "text", 0]
    fields = {name: kind(null=True, **options) for name, (kind, options, *_) in cases.items()}
    model = create(model_of(ScoreIndex("rank"), store=(), rank=models.IntegerField(), **fields))
    for n in range(8):
        values = {name: case[-1][n] for name, case in cases.items() if n < len(case[-1])}
        model.objects.create(rank=n * 5 % 8, **values)
    rows = serve(model).order_by("-rank")
    expected = model.objects.order_by("-rank")
    assert_same(rows.all(), expected)
    assert_same(rows[3:4], expected[3:4])
    assert_same(rows.only("document")[:5], expected.only("document")[:5])
    assert_same(rows.defer("rank")[2:], expected.defer("rank")[2:])


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize(
    "field, key",
    [
        (lambda: models.BigIntegerField(primary_key=True), lambda n: (n - 3) * 2**40),
        (lambda: models.CharField(primary_key=True, max_length=9), lambda n: f"%s\x01'{n}"),
        (lambda: models.UUIDField(primary_key=True), lambda n: UUID(int=n)),
    ],
    ids=["integer", "text", "uuid"],
)
def test_keys(create, serve, field, key, partitions):
    fields = {"key": field(), "rank": models.IntegerField(), "note": models.TextField()}
    model = create(model_of(ScoreIndex("rank"), store=(), **fields))
    model.objects.bulk_create(model(key=key(n), rank=n * 3 % 7, note=str(n)) for n in range(7))
    rows = serve(model, partitions=partitions)
    assert_same(rows.order_by("rank")[1:6], model.objects.order_by("rank")[1:6])
    assert_same(rows.order_by("-pk")[:3], model.objects.order_by("-pk")[:3])


def test_a_child_table_and_a_row_that_has_just_left_the_condition(create, serve):
    @create
    class Parent(Scratch):
        note = models.TextField()
        shown = models.BooleanField(default=True)

    @create
    class Child(Parent):
        rank = models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("rank"), condition=Q(shown=True))

    for n in range(5):
        Child.objects.create(rank=-n, note=str(n))
    rows, expected = (
        serve(Child).order_by("rank"),
        Child.objects.filter(shown=True).order_by("rank"),
    )
    assert_same(rows.all(), expected.all())
    with behind_its_back():
        Child.objects.filter(note="1").update(shown=False)
        Child.objects.filter(note="3").delete()
    assert [row.note for row in rows] == ["4", "2", "0"]


class Masked(models.TextField):
    shown = False

    def select_format(self, compiler, sql, params):
        return f"CASE WHEN %s THEN {sql} ELSE '***' END", [Masked.shown, *params]


class MaskedColumn(models.TextField):
    def get_col(self, alias, output_field=None):
        return super().get_col(alias, output_field if Masked.shown else Masked())


@pytest.mark.parametrize("field", [Masked, MaskedColumn])
def test_a_field_whose_sql_depends_on_the_request(create, serve, field):
    model = create(model_of(ScoreIndex("rank"), store=(), rank=models.IntegerField(), note=field()))
    model.objects.create(rank=1, note="secret")
    rows = serve(model)
    with patch.object(Masked, "shown", True):
        assert rows.get(rank=1).note == "secret"
    assert rows.get(rank=1).note == model.objects.get().note == "***"


def test_each_thread_has_its_own_converters(create, serve, monkeypatch):
    """GeoDjango's hold a GEOS reader, which mixes geometries up if two threads use it at once."""
    operations, calls = type(connection.ops), []
    usual = operations.get_db_converters

    def converters(self, expression):
        def convert(value, *_):
            calls.append(owner == get_ident())
            return value

        owner = get_ident()
        return [*usual(self, expression), convert]

    def write_and_read(n):
        model.objects.create(rank=n + 1, note="new")
        assert rows.get(rank=n + 1).note == "new"

    monkeypatch.setattr(operations, "get_db_converters", converters)
    fields = {"rank": models.IntegerField(), "note": models.TextField()}
    model = create(model_of(ScoreIndex("rank"), store=(), **fields))
    rows = serve(model)
    write_and_read(5)
    at_once(write_and_read, 1)
    assert set(calls) == {True}


def test_a_page_does_not_count_as_a_write(create, serve):
    fields = {"rank": models.IntegerField(), "note": models.TextField()}
    model = create(model_of(ScoreIndex("rank"), store=(), **fields))
    model.objects.create(rank=1, note="only")
    rows = serve(model)
    with transaction.atomic():
        assert [row.note for row in rows.order_by("rank")] == ["only"]
        assert not tracker_of(connection).maybe_written
