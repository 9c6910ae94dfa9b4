"""Work that could make a command too long, which conftest.py fails any test for."""

from contextlib import ExitStack

import pytest
from django.db import connection, models

from django_redis_indexer import LexIndex, SetIndex, WordIndex
from tests.apps.league.models import Player
from tests.support.fixtures import forget_indexes
from tests.support.league import LABEL, add_players, command, in_redis, in_sql
from tests.support.marks import once, slow
from tests.support.scratch import forget_models, keys, model_of  # noqa: F401

pytestmark = once


@pytest.fixture
def table(build):
    with ExitStack() as cleanup:

        def drop(model):
            forget_indexes()
            with connection.schema_editor() as editor:
                editor.delete_model(model)

        def create(*indexes, **fields):
            model = model_of(*indexes, **fields)
            with connection.schema_editor() as editor:
                editor.create_model(model)
            cleanup.callback(drop, model)
            return model

        yield create


@slow
def test_many_values_and_many_rows(build):
    add_players(5000)
    build(Player)
    for count in (900, 1000, 2000, 5000):
        numbers = range(0, 2 * count, 2)
        for lookup in (
            {"pk__in": numbers},
            {"score__in": numbers},
            {"name__in": [f"player {n}" for n in numbers]},
            {"team__in": [f"team {n}" for n in numbers]},
            {"pk__in": numbers, "score__in": numbers, "team__in": [f"team {n}" for n in numbers]},
        ):
            for method in ("filter", "exclude"):
                found = getattr(Player.redis_objects, method)(**lookup).order_by("score", "pk")
                expected = getattr(Player.objects, method)(**lookup).order_by("score", "pk")
                assert found.count() == expected.count()
                assert list(found[:5]) == list(expected[:5])
                assert sum(found.facets("team")["team"].values()) == expected.count()
    Player.objects.update(score=models.F("pk"))
    Player.objects.filter(pk__gt=500).delete()
    command("sync", LABEL)
    assert in_redis() == in_sql()
    command("verify", LABEL)
    command("prune")


def test_a_row_of_many_words(table, build):
    model = table(WordIndex("text"), text=models.TextField())
    build(model)
    row = model.objects.create(text=" ".join(f"{chr(0x4E00 + n)}x w{n}" for n in range(3000)))
    assert keys(model.redis_objects.filter(text__contains_word="w2999")) == [row.pk]
    command("verify", model._meta.label)


def test_a_wide_row_of_long_values(table, build):
    names = [f"text{n}" for n in range(60)]
    indexes = [kind(name) for name in names for kind in (LexIndex, SetIndex)]
    model = table(*indexes, **{name: models.TextField() for name in names})
    model.objects.create(**dict.fromkeys(names, "a" * 300))
    build(model)
    row = model.objects.create(**dict.fromkeys(names, "b" * 300))
    model.objects.filter(pk=row.pk).update(**dict.fromkeys(names, "c" * 300))
    assert keys(model.redis_objects.filter(**{names[-1]: "c" * 300})) == [row.pk]
    command("verify", model._meta.label)
