"""The types of column that may hold vectors, and what happens to values that are none."""

import json
from io import StringIO

import numpy as np
import pytest
from django.core.management import call_command
from django.db import connection, models, transaction

from django_redis_indexer import NotIndexed, SetIndex, VectorIndex
from django_redis_indexer.query.sql import in_python
from django_redis_indexer.schema.paths import InvalidDeclaration
from tests.support.help_centre import pks
from tests.support.marks import once, vendor
from tests.support.scratch import fill, forget_models, model_of, transactional_db  # noqa: F401

from .support import assert_nearest, distances, seeded

VECTORS, QUERY = seeded(12, 4), [1, 2, 0, -1]


def array_field():
    from django.contrib.postgres.fields import ArrayField

    return ArrayField(models.FloatField(), null=True)


def pgvector_field(name, **options):
    fields = pytest.importorskip("pgvector.django")
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'")
        if not cursor.fetchone():
            pytest.skip("This PostgreSQL has no pgvector.")
        cursor.execute("CREATE EXTENSION IF NOT EXISTS vector")
    return getattr(fields, name)(null=True, **options)


def truth(metric="cosine"):
    return dict(sorted(enumerate(distances(VECTORS, QUERY, metric), 1), key=lambda pair: pair[1]))


@pytest.mark.parametrize(
    ("field", "convert"),
    [
        pytest.param(lambda: models.JSONField(null=True), np.ndarray.tolist, id="json"),
        pytest.param(lambda: models.BinaryField(null=True), np.ndarray.tobytes, id="binary"),
        pytest.param(array_field, np.ndarray.tolist, id="array", marks=vendor("postgresql")),
    ],
)
def test_each_type_of_column(rows_of, field, convert):
    values = [*map(convert, VECTORS), None, convert(VECTORS[0, :0]), convert(0 * VECTORS[0])]
    rows = rows_of(field(), values, VectorIndex("value", dimensions=4))
    assert_nearest(rows.nearest("value", QUERY), truth())
    assert rows.nearest("value", rows.model.objects.get(pk=3))[0].pk == 3
    rows.model.objects.filter(pk=13).update(value=convert(np.array(QUERY, "<f4")))
    assert rows.nearest("value", QUERY)[0].pk == 13


@vendor("postgresql")
@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("name", ["VectorField", "HalfVectorField"])
def test_pgvector_answers_for_its_own_columns(rows_of, monkeypatch, name, metric):
    monkeypatch.setattr(in_python, "MAX_EVALUATED", 1)
    values = [*VECTORS.tolist(), None, [1, 2]]
    rows = rows_of(pgvector_field(name), values, VectorIndex("value", dimensions=4, metric=metric))
    found, wanted = rows.nearest("value", QUERY), truth(metric)
    assert_nearest(found[:5], wanted, 5)
    assert found.count() == len(VECTORS)
    assert pks(found.filter(distance__lt=[*wanted.values()][3] - 0.002)) == [*wanted][:3]
    assert pks(rows.nearest("value", rows.model.objects.get(pk=3))[:1]) == [3]
    rows.model.objects.filter(pk=13).update(value=QUERY)
    assert rows.nearest("value", QUERY)[0].pk == 13


def test_a_bad_vector_costs_only_itself(create, build, answered):
    indexes = VectorIndex("value", dimensions=4), SetIndex("topic")
    Row = create(model_of(*indexes, value=models.JSONField(), topic=models.IntegerField(default=1)))
    bad = [[1, 2], "junk", {"a": 1}, [1, 2, 3, None], [[1, 2], [3]], [1e200] * 4, ["1"] * 4, 5]
    fill(Row, "value", [*VECTORS.tolist(), *bad[:4]])
    build(Row)
    fill(Row, "value", bad[4:])
    assert_nearest(Row.redis_objects.nearest("value", QUERY), truth())
    assert len(Row.redis_objects.filter(topic=1)) == len(VECTORS) + len(bad)
    assert set(answered) == {"redis"}
    call_command("redis_index", "status", Row._meta.label, "--json", stdout=(output := StringIO()))
    detail = json.loads(output.getvalue())[0]["detail"]
    assert "Row 13 of" in detail
    assert "has 2 dimensions, not 4" in detail
    with transaction.atomic():
        assert Row.redis_objects.nearest("value", QUERY).update(topic=2) == len(VECTORS)
        assert_nearest(Row.redis_objects.nearest("value", QUERY)[:3], truth(), 3)
    Row.objects.filter(pk__gt=len(VECTORS)).update(value=QUERY)
    assert Row.redis_objects.nearest("value", QUERY).count() == len(VECTORS) + len(bad)
    call_command("redis_index", "verify", Row._meta.label, verbosity=0)


@once
@pytest.mark.parametrize(
    ("vector", "error", "cause"),
    [
        ([1, 2, 3], ValueError, "3 dimensions, not 4"),
        ([1, 2, 3, float("nan")], ValueError, "NaN"),
        (np.full(4, np.inf), ValueError, "inf"),
        ([0, 0, 0, 0], ValueError, "zeros"),
        (np.ones((1, 4)), ValueError, r"shape \(1, 4\)"),
        (b"abc", ValueError, "3 bytes"),
        ("text", TypeError, "list or an array"),
        (None, TypeError, "list or an array"),
    ],
)
def test_a_bad_query_names_its_cause(vector, error, cause):
    Row = model_of(VectorIndex("value", dimensions=4), value=models.JSONField())
    with pytest.raises(error, match=cause):
        Row.redis_objects.nearest("value", vector)


@once
def test_declarations_are_checked():
    for options in {"dimensions": 0}, {"dimensions": 4, "metric": "l2"}:
        with pytest.raises(ValueError, match=[*options][-1]):
            VectorIndex("value", **options)
    Row = model_of(VectorIndex("value", dimensions=4), value=models.TextField())
    with pytest.raises(InvalidDeclaration, match="is a TextField"):
        Row.redis_objects.all()


@once
def test_a_missing_index_is_named(create):
    Row = create(model_of(value=models.JSONField()))
    with pytest.raises(NotIndexed, match=r'Add VectorIndex\("value", dimensions='):
        Row.redis_objects.nearest("value", QUERY)
