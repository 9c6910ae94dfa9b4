"""Columns whose real type the model does not know of, or whose values its codec cannot encode."""

import time

import pytest
from django.db import connection, models, transaction

from django_redis_indexer import IntervalIndex, LexIndex, SetIndex, WordIndex
from django_redis_indexer.db import column_types
from django_redis_indexer.sync import handle
from django_redis_indexer.testing import assert_index_matches
from tests.schema.test_column_types import sorted_index, warnings_of, with_undeclared_type
from tests.support.column_types import (  # noqa: F401
    LOOSE,
    NAMES,
    SIZES,
    TEXT,
    assert_like_the_orm,
    every_case,
    sql_types,
    typed,
)
from tests.support.marks import needs_redis_server, slow, vendor
from tests.support.scratch import fill, forget_models, keys, model_of, transactional_db  # noqa: F401
from tests.support.writes import run_sql


@every_case
@pytest.mark.parametrize("built", [True, False])
def test_sql_answers_for_an_undeclared_type(create, build, answered, case, built):
    model = with_undeclared_type(create, case, sorted_index(case))
    for value in case.values:  # bulk_create() would cast them to the declared type.
        model.objects.create(value=value)
    if built:
        build(model)
    assert_like_the_orm(model, case)
    assert set(answered) == {"sql"}


@every_case
def test_a_declared_type_costs_no_other_index(create, build, answered, case):
    fields = {"value": typed(case.sql_type, case.field), "n": models.IntegerField(default=0)}
    model = create(model_of(sorted_index(case), SetIndex("n"), **fields))
    fill(model, "value", case.values)
    build(model)
    found = model.redis_objects.filter(n=0).order_by("pk").values_list("value")
    assert list(found) == list(model.objects.order_by("pk").values_list("value"))
    assert answered == ["redis"]
    assert_index_matches(model)


def test_other_indexes_and_writes(create, build, answered):
    model = with_undeclared_type(create, LOOSE, WordIndex("value"), SetIndex("value"))
    fill(model, "value", LOOSE.values)
    (other,) = LOOSE.other_spellings
    rows, wanted = model.redis_objects, keys(model.objects.filter(value=other))
    made_early = rows.filter(value=other)
    build(model)
    assert keys(rows.filter(value__contains_word=other)) == wanted and answered == ["redis"]
    assert keys(made_early) == keys(rows.search(other).filter(value=other)) == wanted
    column_types._known.clear()  # As in a process that starts with a write.
    rows.exclude(value__in=[other]).delete()
    assert keys(model.objects.all()) == wanted != []


@vendor("postgresql")
@needs_redis_server
@slow
@pytest.mark.parametrize("sql_type", ["citext", "varchar(30) COLLATE caseless"])
def test_a_process_hears_of_a_change_that_another_caught_up_with(
    create, build, monkeypatch, sql_type
):
    model = create(model_of(LexIndex("value"), value=TEXT()))
    fill(model, "value", NAMES)
    build(model)
    assert model.redis_objects.filter(value="acme").count() == 1
    with monkeypatch.context() as another_process:
        another_process.setattr(handle, "_handles", {})
        another_process.setattr(column_types, "_known", {})
        with connection.cursor() as cursor:
            cursor.execute(f"ALTER TABLE scratch_row ALTER value TYPE {sql_type}")
        time.sleep(1.9)
        assert model.redis_objects.count() == 4
    assert model.redis_objects.filter(value="acme").count() == 2


def test_an_interval_refuses_such_ends():
    ends = {name: typed("numeric(9, 2)", models.IntegerField) for name in ("low", "high")}
    model = model_of(IntervalIndex("span", start="low", end="high"), **ends)
    assert "numeric" in warnings_of(model)["E002"]


@vendor("postgresql")
@needs_redis_server
@pytest.mark.parametrize("sql_type", ["citext", "varchar(30) COLLATE caseless", "size"])
def test_every_process_sees_an_own_change_at_once(create, build, monkeypatch, sql_type):
    model = create(model_of(LexIndex("value"), value=TEXT()))
    fill(model, "value", SIZES if sql_type == "size" else NAMES)
    build(model)
    test = models.Q(value__gte="medium" if sql_type == "size" else "acme")
    before, elsewhere = keys(model.redis_objects.filter(test)), {}

    def in_another_process():
        with monkeypatch.context() as patch:
            patch.setattr(handle, "_handles", elsewhere)
            return keys(model.redis_objects.filter(test))

    def retype():
        cast = sql_type.split()[0]
        run_sql(f"ALTER TABLE scratch_row ALTER value TYPE {sql_type} USING value::{cast}")
        assert keys(model.redis_objects.filter(test)) == keys(model.objects.filter(test)) != before

    with transaction.atomic():
        retype()
        transaction.set_rollback(True)
    assert keys(model.redis_objects.filter(test)) == in_another_process() == before
    retype()
    assert in_another_process() == keys(model.objects.filter(test))


@vendor("sqlite")
@pytest.mark.parametrize("through_view", [False, True])
@pytest.mark.parametrize(
    ("definition", "collation"),
    [
        ("value text CHECK (value NOT IN ('x', 'y')) COLLATE NOCASE", "NOCASE"),
        ("[VALUE] text DEFAULT ', collate binary' collate /* , */ [RTRIM]", "RTRIM"),
        ("value text CHECK (value COLLATE BINARY <> '') COLLATE 'NOCASE'", "NOCASE"),
        ("value text CHECK (value COLLATE NOCASE <> '') -- COLLATE NOCASE\n", None),
        ("other text CHECK (value <> '') COLLATE NOCASE, value text", None),
    ],
)
def test_sqlites_collation_is_found_in_any_definition(definition, collation, through_view):
    field = model_of(LexIndex("value"), value=TEXT())._meta.get_field("value")
    with transaction.atomic():
        table = "behind" if through_view else "scratch_row"
        run_sql(f"CREATE TABLE {table} (id decimal(9, 0), {definition}, UNIQUE (id COLLATE RTRIM))")
        if through_view:
            run_sql("CREATE VIEW scratch_row AS SELECT * FROM behind")
        found = column_types.undeclared(connection, [field])
        transaction.set_rollback(True)
    causes = [difference.cause for difference in found.values()]
    assert causes == ([f"the collation {collation}"] if collation else [])
