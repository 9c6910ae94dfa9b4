"""
Models that last for one test, so that no other test pays for their tables.

A module that makes them imports `forget_models` and `transactional_db`, which then apply to all its
tests and to no others.
"""

import pytest
from django.apps import apps
from django.db import models

from django_redis_indexer import RedisManager
from django_redis_indexer.schema.registry import schemas


@pytest.fixture
def transactional_db(django_db_setup, django_db_blocker):
    """These tests drop the tables that they fill, which is far quicker than a flush of all."""
    with django_db_blocker.unblock():
        yield


@pytest.fixture(autouse=True)
def forget_models():
    yield
    apps.all_models["scratch"].clear()
    apps.clear_cache()
    schemas.cache_clear()


class Scratch(models.Model):
    class Meta:
        abstract = True
        app_label = "scratch"


def model_of(*indexes, store="__all__", **fields):
    members = {"__module__": __name__, "redis_objects": RedisManager(*indexes, store=store)}
    return type("Row", (Scratch,), members | fields)


def fill(model, field, values):
    """Add a row for each value, in order."""
    model.objects.bulk_create(model(**{field: value}) for value in values)


def column(rows, field="value"):
    return [getattr(row, field) for row in rows]


def keys(rows):
    return sorted(row.pk for row in rows)
