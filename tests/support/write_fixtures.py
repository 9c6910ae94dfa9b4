"""Fixtures for the tests of writes, triggers and syncs."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection, models
from django.db.models.signals import class_prepared

from django_redis_indexer.schema.registry import schemas
from django_redis_indexer.sync import handlers
from tests.support.fixtures import forget_indexes
from tests.support.servers import free_port


@pytest.fixture
def indexes(transactional_db):
    """Like `build`, for tests that call rebuild() themselves."""
    yield
    forget_indexes()


@pytest.fixture(scope="module")
def lasting_indexes(django_db_setup, django_db_blocker):
    """Drop indexes only after the module, since most of a rebuild's time goes to new triggers."""
    yield
    with django_db_blocker.unblock():
        forget_indexes()


@pytest.fixture(scope="module", params=[True, False], ids=["triggers", "signals"])
def triggers(request):
    return request.param


@pytest.fixture
def either_way(configure, triggers):
    configure(TRIGGERS=triggers)


@pytest.fixture
def cast(db):
    """A label, two bands, two tags and three musicians."""
    # Not at the top: runs with other settings load this plugin too, and lack the app.
    from tests.apps.music.models import Band, Label, Musician, Tag

    label = Label.objects.create(code="ap", name="Apple")
    beatles = Band.objects.create(name="Beatles", label=label)
    who = Band.objects.create(name="Who")
    bass, piano = (Tag.objects.create(text=text) for text in ("bass", "piano"))
    add = Musician.objects.create
    john = add(name="John", email="john", year=1990, bio="plays rhythm guitar", band=beatles)
    paul = add(name="Paul", email="paul", year=1990, bio="plays bass", band=beatles, mentor=john)
    pete = add(name="Pete", email="pete", year=1995, bio="smashes a guitar", band=who)
    paul.tags.add(bass, piano)
    return SimpleNamespace(**locals())


@pytest.fixture
def players(build):
    """Some rows of Player, with their index built."""
    from tests.support.league import Player, add_players, in_redis, in_sql

    add_players()
    build(Player)
    assert in_redis() == in_sql()


@pytest.fixture
def default_settings(settings):
    """The library's defaults in place of the suite's settings, with the same Redis."""
    settings.REDIS_INDEXER = {"URL": settings.REDIS_INDEXER["URL"]}


@pytest.fixture
def configure(settings):
    def configure(**changes):
        settings.REDIS_INDEXER = settings.REDIS_INDEXER | changes

    return configure


@pytest.fixture
def stopped_redis():
    return f"redis://127.0.0.1:{free_port()}/0"


@pytest.fixture
def another_program(database_server):
    """Run SQL with the database's own client."""

    def run(sql):
        name = connection.settings_dict["NAME"]
        if database_server:
            database_server.execute(sql, name)
        else:
            with closing(sqlite3.connect(name)) as other:
                other.executescript(sql)

    return run


class Model(models.Model):
    class Meta:
        abstract = True
        app_label = "music"


@pytest.fixture
def scratch(transactional_db, settings):
    """Subclasses of `scratch.Model` last for one test. `scratch.create()` makes their tables."""
    registry, defined = apps.all_models["music"], []
    before = set(connection.introspection.table_names())

    def note(sender, **kwargs):
        if sender._meta.apps is apps:
            defined.append(sender)

    def create():
        with connection.schema_editor() as editor:
            for model in defined:
                if not (model._meta.auto_created or model._meta.proxy):
                    editor.create_model(model)
        handlers.connect()

    class_prepared.connect(note)
    yield SimpleNamespace(Model=Model, create=create)
    class_prepared.disconnect(note)
    forget_indexes()
    for model in defined:
        del registry[model._meta.model_name]
    apps.clear_cache()
    schemas.cache_clear()
    with connection.schema_editor() as editor, connection.constraint_checks_disabled():
        for table in set(connection.introspection.table_names()) - before:
            editor.execute(editor.sql_delete_table % {"table": editor.quote_name(table)})
