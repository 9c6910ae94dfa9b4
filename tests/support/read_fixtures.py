"""Fixtures that make scratch models and check who answers for them."""

import pytest
from django.db import connection

from django_redis_indexer.signals import query_executed
from tests.support.fixtures import forget_indexes
from tests.support.scratch import fill, model_of


@pytest.fixture
def create(transactional_db, forget_models):
    """`create(Model)` makes its table, and works as a class decorator."""
    made = []

    def create(model):
        with connection.schema_editor() as editor:
            editor.create_model(model)
        made.append(model)
        return model

    yield create
    forget_indexes()
    with connection.schema_editor() as editor:
        for model in reversed(made):
            editor.delete_model(model)


@pytest.fixture(params=["redis", "sql"])
def source(request):
    """Who must answer. Parametrize it to choose one."""
    return request.param


@pytest.fixture
def answered(create):
    """Who answered each read so far."""
    sources = []

    def note(source, queryset, **kwargs):
        if source == "redis" or not queryset.to_queryset().query.is_empty():
            sources.append(source)

    query_executed.connect(note)
    yield sources
    query_executed.disconnect(note)


@pytest.fixture
def serve(source, answered, build, settings):
    """`serve(Model)` builds its index, or leaves it to the fallback, and checks who answers."""
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": source == "sql", "STRICT": True}
    if source == "sql":  # memory:// would build itself. Nothing listens at this path.
        settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"URL": "unix:///not-started/redis"}

    def serve(model, **options):
        if source == "redis":
            build(model, **options)
        return model.redis_objects

    yield serve
    assert set(answered) <= {source}


@pytest.fixture
def rows_of(create, serve):
    """`rows_of(field, values, *indexes)` serves a model whose one field is `value`."""

    def rows_of(field, values, *indexes, **options):
        model = create(model_of(*indexes, value=field))
        fill(model, "value", values)
        return serve(model, **options)

    return rows_of
