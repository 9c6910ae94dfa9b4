"""A column is indexed only if the database compares it as an index does."""

from io import StringIO

import pytest
from django.core import checks
from django.core.management import call_command
from django.db import connection, models
from django.db.models import F, Max, OuterRef, Subquery, Value
from django.db.models.functions import Coalesce, Length

from django_redis_indexer import LexIndex, NotIndexed, RedisManager, ScoreIndex, SetIndex, WordIndex
from tests.support.column_types import (  # noqa: F401
    LOOSE,
    MONEY,
    TEXT,
    assert_like_the_orm,
    every_case,
    sql_types,
    typed,
)
from tests.support.marks import vendor
from tests.support.scratch import (  # noqa: F401
    Scratch,
    fill,
    forget_models,
    keys,
    model_of,
    transactional_db,
)


def warnings_of(model, **options):
    found = checks.run_checks([model._meta.app_config], **options)
    ours = (each for each in found if str(each.id).startswith("django_redis_indexer."))
    return {each.id.partition(".")[2]: each.msg for each in ours if each.obj is model}


def real_warnings_of(model):
    return warnings_of(model, databases=["default"], tags=[checks.Tags.database])


def sorted_index(case):
    return (LexIndex if case.field is TEXT else ScoreIndex)("value")


@every_case
def test_sql_answers_for_a_declared_type(create, build, answered, case):
    model = create(model_of(sorted_index(case), value=typed(case.sql_type, case.field)))
    fill(model, "value", case.values)
    build(model)
    assert_like_the_orm(model, case)
    assert set(answered) == {"sql"}
    assert case.sql_type.split()[-1] in warnings_of(model)["W004"]
    assert real_warnings_of(model) == {}


def test_words_and_other_indexes_go_on(create, build, answered):
    indexes = SetIndex("value"), WordIndex("value"), ScoreIndex("n", per="value")
    model = create(model_of(*indexes, value=typed(LOOSE.sql_type), n=models.IntegerField()))
    model.objects.bulk_create(model(value=value, n=n) for n, value in enumerate(LOOSE.values))
    build(model)
    rows = model.redis_objects
    assert [row.value for row in rows.filter(n__gt=0).order_by("n")] == LOOSE.values[1:]
    assert keys(rows.filter(value__contains_word=LOOSE.values[2])) == [3]
    assert set(answered) == {"redis"}
    (other,) = LOOSE.other_spellings
    found = rows.filter(value=other, value__contains_word=other)
    assert keys(found) == keys(model.objects.filter(value=other)) != []


def test_words_alone_get_no_warning(create):
    assert warnings_of(model_of(WordIndex("value"), value=typed(LOOSE.sql_type))) == {}


def test_primary_and_foreign_keys(create, build):
    parent = create(model_of(value=typed(LOOSE.sql_type, primary_key=True)))

    @create
    class Child(Scratch):
        value = models.ForeignKey(parent, models.CASCADE)
        redis_objects = RedisManager(LexIndex("value"))

    case = LOOSE._replace(values=LOOSE.values[1:])
    fill(parent, "value", case.values)
    fill(Child, "value_id", case.values * 2)
    build(parent, Child)
    for model in parent, Child:
        assert_like_the_orm(model, case)
        assert list(warnings_of(model)) == ["W004"]
    (other,) = case.other_spellings
    assert parent.redis_objects.get(pk=other) == parent.objects.get(pk=other)


def test_generated_fields(create, build):
    copy = models.GeneratedField(
        expression=F("value"), output_field=typed(LOOSE.sql_type), db_persist=True
    )
    model = create(model_of(LexIndex("copy"), value=typed(LOOSE.sql_type), copy=copy))
    fill(model, "value", LOOSE.values)
    build(model)
    assert_like_the_orm(model, LOOSE, "copy")


@pytest.mark.parametrize(
    "expression",
    [
        lambda rows: F("value"),
        lambda rows: Coalesce("value", Value(None), output_field=models.TextField()),
        lambda rows: Subquery(rows.filter(pk=OuterRef("pk")).values("value"), TEXT()),
    ],
)
def test_expressions(create, build, answered, expression):
    indexes = (
        LexIndex("same", expression=lambda: expression(model.objects)),
        ScoreIndex("length", expression=Length("value")),
    )
    model = model_of(*indexes, value=typed(LOOSE.sql_type))
    fill(create(model), "value", LOOSE.values)
    build(model)
    ours, theirs = model.redis_objects, model.objects.annotate(same=expression(model.objects))
    assert ours.filter(length__gt=0).count() == 4
    (other,) = LOOSE.other_spellings
    assert keys(ours.filter(same=other)) == keys(theirs.filter(same=other))
    assert list(ours.order_by("same", "pk")) == list(theirs.order_by("same", "pk"))
    assert answered == ["redis", "sql", "sql"]


@vendor("postgresql")
def test_arrays(create, build):
    from django.contrib.postgres.fields import ArrayField

    model = create(model_of(SetIndex("value"), value=ArrayField(typed("citext"))))
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO scratch_row (value) VALUES ('{Red}'), ('{red,blue}'), ('{}')")
    build(model)
    for lookup in "contains", "overlap", "contained_by":
        test = {f"value__{lookup}": ["RED"]}
        assert keys(model.redis_objects.filter(**test)) == keys(model.objects.filter(**test)) != []
    counts = model.redis_objects.facets("value")["value"]
    assert {name and name.lower(): n for name, n in counts.items()} == {
        "red": 2,
        "blue": 1,
        None: 1,
    }
    assert "citext" in warnings_of(model)["W004"]


ALIKE = {
    "postgresql": [("character varying(40)", TEXT), ("int8", models.IntegerField)],
    "mysql": [("char(9)", TEXT), ("mediumint unsigned", models.IntegerField)],
    "sqlite": [("char(9)", TEXT), ("integer unsigned", models.IntegerField)],
}[connection.vendor] + [
    ("TEXT", TEXT),
    ("smallint", models.IntegerField),
    ("numeric(12, 2)", MONEY),
]


@pytest.mark.parametrize(("sql_type", "field"), ALIKE)
def test_types_that_compare_alike_stay_indexed(rows_of, sql_type, field):
    index = (LexIndex if field is TEXT else ScoreIndex)("value")
    rows = rows_of(typed(sql_type, field), ["1", "3", "2"], index)
    assert [row.pk for row in rows.filter(value__gt="1").order_by("value")] == [3, 2]
    assert warnings_of(rows.model) == real_warnings_of(rows.model) == {}


def test_djangos_own_fields_have_usual_columns(create):
    kinds = "BigInteger PositiveSmallInteger Boolean Float Date DateTime Time Duration UUID Text"
    kinds += " Slug Binary GenericIPAddress"
    fields = {f"a_{kind.lower()}": getattr(models, f"{kind}Field")() for kind in kinds.split()}
    fields["money"] = MONEY()
    indexes = *map(SetIndex, fields), SetIndex("data__key")
    model = create(model_of(*indexes, **fields, data=models.JSONField()))
    assert warnings_of(model) == real_warnings_of(model) == {}


def advised():
    call_command("redis_index", "advise", "scratch", "--reset", stdout=(output := StringIO()))
    return output.getvalue()


def test_no_index_is_recommended(create, settings):
    rows = create(model_of(value=typed(LOOSE.sql_type), name=TEXT())).redis_objects
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"STRICT": True}
    advised()
    for ask in (
        lambda: rows.filter(value="small"),
        lambda: rows.filter(value__icontains="small"),
        lambda: rows.order_by("value"),
        lambda: rows.facets("value"),
    ):
        with pytest.raises(NotIndexed, match="No index compares 'value' as the database does"):
            ask()
    rows.aggregate(Max("value"))
    assert "Index(" not in (advice := advised()) and "No index compares 'value'" in advice
    with pytest.raises(NotIndexed, match=r'Add WordIndex\("value"\)'):
        rows.filter(value__contains_word="small")


def with_undeclared_type(create, case, *indexes, **fields):
    """Make the table with one type, and then have the field claim Django's own."""
    field = typed(case.sql_type, case.field)
    model = model_of(*indexes, value=field, **fields)
    create(model)
    del type(field).db_type
    return model


@every_case
def test_the_catalog_is_checked(create, case):
    model = with_undeclared_type(create, case, sorted_index(case))
    assert warnings_of(model) == {}
    assert "scratch.Row.value" in real_warnings_of(model)["W005"]


def test_advise_asks_the_catalog(create):
    model = with_undeclared_type(create, LOOSE, name=TEXT())
    advised()
    model.redis_objects.filter(value="small", name="x").count()
    advice = advised()
    assert 'SetIndex("name")' in advice and 'SetIndex("value")' not in advice
    assert "Queries on 'value', which the database compares by" in advice
