"""Checks with the ORM as their oracle."""

import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import pytest
from django.core.management import call_command
from django.db import connections, models

from django_redis_indexer.db import state
from django_redis_indexer.db.rows import indexed_rows
from django_redis_indexer.signals import query_executed
from django_redis_indexer.sync.generations import Generation
from django_redis_indexer.sync.handle import handle_of

APPS = ["django_redis_indexer", "tests.apps.music"]
# With few apps, the flush after each test takes a fraction of the time.
committing = pytest.mark.django_db(transaction=True, available_apps=APPS)


def rebuild(*owners, **options):
    labels = [model._meta.label for model in owners]
    call_command("redis_index", "rebuild", *labels, verbosity=0, **options)


def names(rows):
    return sorted(row.name for row in rows)


def run_sql(sql, params=None):
    with connections["default"].cursor() as cursor:
        cursor.execute(sql, params)


@contextmanager
def answered_by(source):
    seen = set()

    def note(source, **kwargs):
        seen.add(source)

    query_executed.connect(note)
    try:
        yield
    finally:
        query_executed.disconnect(note)
    assert seen == {source}


def held(model, using="default"):
    """Return Redis's records as they are, since a query might first bring them up to date."""
    current = state.read(connections[using], model.redis_objects.schema.label)
    copy = Generation(current, current.live)
    ids = [row_id for batch in copy.every_id(1000) for row_id in batch]
    return copy.records(ids) if ids else {}


def assert_same_rows(model, using="default"):
    """Each indexed value finds the rows that the ORM gives for it, and no others do."""
    schema = model.redis_objects.schema
    key = [field.attname for field in model._meta.pk_fields]
    found = model.redis_objects.using(using).values_list(*key)
    rows = models.QuerySet(model, using=using)
    if schema.condition:
        rows = rows.filter(pk__in=[row.pk for row in rows.filter(schema.condition)])
    assert Counter(found) == Counter(rows.values_list(*key))
    for path in schema.columns:
        expected = defaultdict(set)
        for *pk, value in rows.values_list(*key, path):
            expected[value].add(tuple(pk))
        for value, keys in expected.items():
            having = Counter(found.filter(**{path: value}))
            # Django prepares a foreign key's value twice, and so may itself find nothing.
            if having or rows.filter(**{path: value}).exists():
                assert having == Counter(keys), (path, value)


def assert_synced(*owners, using="default"):
    """Redis already has every write, with no help from a reader."""
    connection = connections[using]
    for model in owners:
        schema = model.redis_objects.schema
        ids = [schema.key.id_for(row.pk) for row in indexed_rows(schema).using(using)]
        loader = handle_of(schema, using).loader(connection)
        assert held(model, using) == (loader.records(connection, ids) if ids else {})
    for model in owners:
        with answered_by("redis"):
            assert_same_rows(model, using)


def wait_out_the_stamp():
    """Sleep for most of the 2 seconds within which any change must be seen."""
    time.sleep(1.1)
