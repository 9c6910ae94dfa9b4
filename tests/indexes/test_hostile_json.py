"""No JSON that the database takes and Django loads is unreadable, or stalls a process."""

import json

import pytest
from django.db import connection, models

from django_redis_indexer import RedisManager, ScoreIndex, SetIndex
from django_redis_indexer.testing import assert_index_matches
from tests.support.scratch import Scratch, column, forget_models, keys, transactional_db  # noqa: F401

DEPTH = 28 if connection.vendor == "mysql" else 800  # MariaDB takes 32 levels, and Python 1,000.
# In the order that they sort in.
TEXTS = [
    '"a"',
    *(['"a\\u0000"', '"a\\u0000b"'] if connection.vendor != "postgresql" else []),
    '"\\ud7ff"',
    *(['"\\ud800"', '"\\udfff!"'] if connection.vendor == "sqlite" else []),
    '"\\ue000"',
    *(["-1e999999999"] if connection.vendor != "postgresql" else []),
    "-1e400",
    "1e-400",
    "0." + "1" * 5000,
    "9" * 4000,
    *(["1e999999999", "1e" + "9" * 30] if connection.vendor != "postgresql" else []),
    *(['["\\ud800"]'] if connection.vendor == "sqlite" else []),
    "[1e400]",
    "[2e400]",
    "[" * DEPTH + "]" * DEPTH,
    json.dumps(list(range(5000))),
    '{"k":' * DEPTH + "0" + "}" * DEPTH,
]


def define():
    class Row(Scratch):
        data = models.JSONField()
        redis_objects = RedisManager(
            ScoreIndex("data__k"), SetIndex("data__k"), SetIndex("data__other"), store="__all__"
        )

    return Row


def add(model, texts):
    with connection.cursor() as cursor:
        for text in texts:
            sql = f"INSERT INTO {model._meta.db_table} (data) VALUES (%s)"
            cursor.execute(sql, [f'{{"k": {text}, "other": 1}}'])


@pytest.mark.parametrize("source", ["redis"])
@pytest.mark.parametrize("by", ["rebuild", "sync"])
def test_each_is_an_ordinary_value(create, serve, by):
    model = create(define())
    if by == "sync":
        serve(model)
    add(model, TEXTS)
    rows = serve(model) if by == "rebuild" else model.redis_objects
    assert_index_matches(model)
    assert column(rows.order_by("data__k"), "pk") == keys(model.objects.all())
    assert list(rows.order_by("pk").values()) == list(model.objects.order_by("pk").values())
    assert rows.filter(data__other=1, data__k__gt=10**400).count() == len(TEXTS) - TEXTS.index(
        "9" * 4000
    )
    counts = rows.facets("data__k")["data__k"]
    assert sum(counts.values()) == len(TEXTS)
    json.dumps(list(counts), allow_nan=False)


@pytest.mark.parametrize("source", ["sql"])
def test_sql_counts_and_sorts_them(create, serve):
    model = create(define())
    add(model, TEXTS)
    rows = serve(model)
    assert sum(rows.facets("data__k")["data__k"].values()) == len(TEXTS)
    assert column(rows.order_by("data__k"), "pk")[-5:] == keys(model.objects.all())[-5:]


def test_a_number_that_python_cannot_load_costs_no_other_key(create, serve):
    model = create(define())
    add(model, ["9" * 5000])
    rows = serve(model)
    assert rows.facets("data__other", "data__k") == {
        "data__other": {1: 1},
        "data__k": {"9" * 5000: 1},
    }
