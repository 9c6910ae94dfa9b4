"""Each database has its own index, and a replica shares its primary's."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
from django.db import connection, connections, transaction
from django.db.models import CharField

from django_redis_indexer.db import state, tables
from django_redis_indexer.db.connections import execute
from django_redis_indexer.sync import replicas
from tests.apps.music.models import Band, Musician
from tests.support.writes import APPS, answered_by, assert_synced, names, rebuild

pytestmark = pytest.mark.django_db(
    transaction=True, databases=["default", "other"], available_apps=APPS
)
M, R = Musician.objects, Musician.redis_objects


@pytest.fixture
def twins(indexes):
    for alias in ("default", "other"):
        rebuild(Musician, database=alias)
        M.using(alias).create(pk=1, name=alias, bio=f"in {alias}")


def test_the_same_key_in_two_databases(twins):
    M.using("other").update(year=1)
    assert_synced(Musician)
    assert_synced(Musician, using="other")
    assert R.filter(year=1).count() == 0
    assert R.using("other").get(year=1)._state.db == "other"
    R.using("other").filter(bio__contains_word="other").delete()
    assert (names(R.all()), names(R.using("other"))) == (["default"], [])


def test_a_transaction_on_one_database_is_nothing_to_the_other(twins):
    with transaction.atomic(using="other"):
        M.using("other").update(year=1)
        M.update(year=2)
        assert_synced(Musician)
        assert R.using("other").filter(year=1).count() == 1
    assert_synced(Musician, using="other")


def test_a_subquery_uses_the_index_of_the_database_that_runs_it(twins):
    words = R.filter(bio__contains_word="other")
    assert names(M.using("other").filter(pk__in=words)) == ["other"]
    assert names(words.to_queryset().using("other")) == ["other"]
    assert names(M.filter(pk__in=words)) == []


class ToOther:
    def db_for_write(self, model, **hints):
        return "other"

    db_for_read = db_for_write


def test_a_router_that_moves_the_model(settings, indexes):
    settings.DATABASE_ROUTERS = [ToOther()]
    rebuild(Musician)
    M.create(name="Ringo", band=Band.objects.create(name="Beatles"))
    assert_synced(Musician, using="other")
    assert names(R.filter(band__name="Beatles")) == ["Ringo"]
    assert state.labels(connection) == []


class ReadsFromOther:
    def db_for_read(self, model, **hints):
        return "other"


class MigratesOnlyThePrimary(ReadsFromOther):
    def allow_migrate(self, db, app_label, **hints):
        return db == "default"


@pytest.mark.parametrize("triggers", [True, False])
def test_a_router_that_reads_from_a_lagging_replica(settings, configure, indexes, triggers):
    configure(TRIGGERS=triggers)
    for alias in ("default", "other"):
        band = Band.objects.using(alias).create(pk=1, name="Old")
        M.using(alias).create(pk=1, name="Old", band=band)
    settings.DATABASE_ROUTERS = [MigratesOnlyThePrimary()]
    rebuild(Musician)
    Musician(pk=1, name="New", band_id=1).save()
    Band(pk=1, name="New").save()
    assert names(M.all()) == ["Old"]
    with answered_by("redis"):
        assert names(R.filter(band__name="New")) == ["New"]
        assert names(R.using("other").filter(name="New")) == ["New"]
    settings.DATABASE_ROUTERS = []
    assert_synced(Musician)


def test_a_replica_is_known_by_its_state_row_once_that_has_arrived(twins, settings, monkeypatch):
    monkeypatch.setattr(replicas, "RECHECK_SECONDS", 0)
    monkeypatch.setattr(replicas, "_known", {})
    settings.DATABASE_ROUTERS = [ReadsFromOther()]
    assert names(R.using("other")) == ["other"]
    epoch = state.read(connection, "music.musician").epoch
    execute(connections["other"], f"UPDATE {tables.STATE} SET epoch = %s", [epoch])
    monkeypatch.setattr(replicas.identity, "is_replica", lambda *_: True)
    with answered_by("redis"):
        assert names(R.using("other").filter(name="default")) == ["default"]


@contextmanager
def statements():
    """Record what reaches the driver, which has more than Django's query log."""
    seen, create = [], connection.create_cursor

    class Cursor:
        def __init__(self, *args):
            self.inner = create(*args)

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def execute(self, sql, *args, **kwargs):
            seen.append(sql)
            return self.inner.execute(sql, *args, **kwargs)

    with patch.object(connections["default"], "create_cursor", Cursor):
        yield seen


@pytest.mark.parametrize("triggers", [True, False])
def test_a_model_with_no_index_costs_no_query(configure, scratch, triggers):
    class Note(scratch.Model):
        text = CharField(max_length=20)

    configure(TRIGGERS=triggers)
    scratch.create()
    rebuild(Musician, Band)
    with statements() as seen:
        note = Note.objects.create(text="music_musician")
        note.save()
        Note.objects.update(text="")
        Note.objects.all().delete()
    assert [sql.split()[0] for sql in seen if sql != "BEGIN"] == [
        "INSERT",
        "UPDATE",
        "UPDATE",
        "DELETE",
    ]
