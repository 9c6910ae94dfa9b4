"""Models that last for one test, so that no other test pays for their tables."""

from django.db import models

from django_redis_indexer import RedisManager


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
