"""With triggers installed, migrations and writes work as they do without."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace

import pytest
from django.core.management import call_command
from django.core.management.sql import emit_post_migrate_signal
from django.db import DatabaseError, connection, connections, migrations, models, transaction
from django.db.migrations.state import ModelState, ProjectState

from django_redis_indexer import IndexUnavailable, RedisManager, ScoreIndex, SetIndex
from django_redis_indexer.db import tables, triggers
from tests.apps.music.models import Musician
from tests.support.fixtures import backlog_of
from tests.support.marks import needs_redis_server, slow, vendor
from tests.support.servers import wait_until
from tests.support.writes import (
    answered_by,
    assert_same_rows,
    assert_synced,
    committing,
    names,
    rebuild,
    run_sql,
    wait_out_the_stamp,
)

pytestmark = committing
AlterField, RenameField = migrations.AlterField, migrations.RenameField


def price(places):
    return models.DecimalField(max_digits=6, decimal_places=places, default=0)


@pytest.fixture
def shop(scratch):
    class Shelf(scratch.Model):
        id = models.AutoField(primary_key=True)
        name = models.CharField(max_length=20)

    class Disc(scratch.Model):
        id = models.AutoField(primary_key=True)
        name = models.CharField(max_length=20)
        note = models.CharField(max_length=20, default="note")
        code = models.IntegerField(null=True, unique=True)
        cost = price(2)
        shelf = models.ForeignKey(Shelf, models.SET_NULL, null=True)
        genres = models.ManyToManyField(Shelf, related_name="+")
        redis_objects = RedisManager(
            SetIndex("name"), ScoreIndex("cost"), SetIndex("shelf__name"), SetIndex("genres__name")
        )

    scratch.create()
    rebuild(Disc)
    # After the rebuild, so that this connection has run, and may have cached, each trigger.
    shelf = Shelf.objects.create(name="Rock")
    Disc.objects.create(name="Help", cost=Decimal("9.99"), shelf=shelf).genres.add(shelf)
    write_everywhere([Shelf, Disc])
    assert Disc.redis_objects.count() == 2
    states = {("music", m._meta.model_name): ModelState.from_model(m) for m in (Shelf, Disc)}
    return SimpleNamespace(Disc=Disc, state=ProjectState(states))


def migrate(shop, *operations, backwards=False):
    """Do what `migrate` does, and return the models as they are afterwards."""
    migration = migrations.Migration("change", "music")
    migration.operations = operations
    with connection.schema_editor() as editor:
        (migration.unapply if backwards else migration.apply)(shop.state.clone(), editor)
    state = shop.state if backwards else migration.mutate_state(shop.state)
    return state.apps.get_models()


def finish():
    emit_post_migrate_signal(0, False, "default")


def write_everywhere(every_model):
    for model in every_model:
        row = model.objects.create()
        assert model.objects.filter(pk=row.pk).update(**{model._meta.pk.name: row.pk + 1000}) == 1
        assert model.objects.filter(pk=row.pk + 1000).delete()[0] == 1
        model.objects.create()


def rename_everything(apps, editor):
    apps.get_model("music", "Disc").objects.update(name="Renamed")


KEEPING_THE_DECLARATION = {
    "alter": [AlterField("disc", "name", models.CharField(max_length=50))],
    "alter a related table": [AlterField("shelf", "name", models.TextField())],
    "alter, then change data": [
        AlterField("disc", "note", models.TextField(null=True)),
        migrations.RunPython(rename_everything, atomic=True),
    ],
    "round values": [AlterField("disc", "cost", price(0)), AlterField("disc", "cost", price(2))],
    "add": [migrations.AddField("disc", "year", models.IntegerField(null=True))],
    "replace a column": [
        migrations.RemoveField("disc", "name"),
        migrations.AddField("disc", "name", models.CharField(max_length=20, default="New")),
    ],
    "swap columns": [
        RenameField("disc", "name", "spare"),
        RenameField("disc", "note", "name"),
        RenameField("disc", "spare", "note"),
    ],
    "widen the key": [AlterField("disc", "id", models.BigAutoField(primary_key=True))],
    "widen a related key": [AlterField("shelf", "id", models.BigAutoField(primary_key=True))],
}
BREAKING_THE_DECLARATION = {
    "remove a field": [migrations.RemoveField("disc", "note")],
    "remove a unique field": [migrations.RemoveField("disc", "code")],
    "remove a foreign key": [migrations.RemoveField("disc", "shelf")],
    "remove a link table": [migrations.RemoveField("disc", "genres")],
    "rename a field": [RenameField("disc", "name", "title")],
    "rename the key": [RenameField("disc", "id", "number")],
    "rename a related key": [RenameField("shelf", "id", "number")],
    "rename the model": [migrations.RenameModel("Disc", "Record")],
    "rename a related model": [migrations.RenameModel("Shelf", "Rack")],
    "delete the model": [migrations.DeleteModel("Disc")],
}


@slow
@pytest.mark.parametrize("name", KEEPING_THE_DECLARATION)
def test_the_index_is_right_after_a_migration(shop, name):
    after = migrate(shop, *KEEPING_THE_DECLARATION[name])
    finish()
    with answered_by("redis"):
        assert_same_rows(shop.Disc)
    write_everywhere(after)
    assert_synced(shop.Disc)


@slow
@pytest.mark.parametrize("name", BREAKING_THE_DECLARATION)
def test_writes_work_after_a_migration_and_the_index_after_its_reverse(shop, name):
    after = migrate(shop, *BREAKING_THE_DECLARATION[name])
    write_everywhere(after)
    finish()
    write_everywhere(after)
    before = migrate(shop, *BREAKING_THE_DECLARATION[name], backwards=True)
    finish()
    with answered_by("redis"):
        assert_same_rows(shop.Disc)
    write_everywhere(before)
    assert_synced(shop.Disc)


@slow
@vendor("sqlite")
@pytest.mark.parametrize(
    "operations",
    [
        [migrations.AlterUniqueTogether("disc", set()), migrations.RemoveField("disc", "code")],
        [RenameField("disc", "code", "number")],
        [AlterField("disc", "code", models.BigIntegerField(null=True))],
        [migrations.RenameModel("Disc", "Record")],
    ],
    ids=["remove", "rename", "alter", "rename the model"],
)
def test_migrations_of_fields_that_are_unique_together(shop, operations):
    together = migrations.AlterUniqueTogether("disc", {("code", "note")})
    migrate(shop, AlterField("disc", "code", models.IntegerField(null=True)), together)
    finish()
    assert "CREATE UNIQUE INDEX" in str(triggers.installed(connection))
    write_everywhere(migrate(shop, *operations))
    finish()
    write_everywhere(migrate(shop, *operations, backwards=True))
    finish()
    with answered_by("redis"):
        assert_same_rows(shop.Disc)


def test_a_deleted_model_leaves_no_trigger(shop):
    migrate(shop, migrations.DeleteModel("Disc"))
    finish()
    assert triggers.installed(connection) == {}


@slow
@needs_redis_server
def test_a_table_that_is_swapped_for_one_with_no_triggers(shop, another_program):
    another_program(
        "ALTER TABLE music_disc_genres RENAME TO music_old;"
        "CREATE TABLE music_disc_genres AS SELECT * FROM music_old WHERE 1 = 0"
    )
    wait_out_the_stamp()
    with pytest.raises(IndexUnavailable, match="trigger"):
        shop.Disc.redis_objects.count()
    finish()
    with answered_by("redis"):
        assert_same_rows(shop.Disc)


@needs_redis_server
def test_migrate_with_redis_stopped(shop, redis_server, configure):
    rebuild(shop.Disc)
    redis_server.stop()
    after = migrate(shop, *KEEPING_THE_DECLARATION["alter, then change data"])
    call_command("migrate", verbosity=0)
    write_everywhere(after)
    configure(FALLBACK=True)
    assert shop.Disc.redis_objects.filter(name="Renamed").count() == 2


@needs_redis_server
def test_reversing_our_own_migration(indexes, cast, configure):
    configure(FALLBACK=True)
    rebuild(Musician)
    assert Musician.redis_objects.count() == 3
    call_command("migrate", "django_redis_indexer", "zero", verbosity=0)
    try:
        assert triggers.installed(connection) == {}
        assert not {tables.JOURNAL, tables.STATE} & set(connection.introspection.table_names())
        Musician.objects.create(name="Ringo")
        with answered_by("sql"):
            assert Musician.redis_objects.count() == 4
    finally:
        call_command("migrate", verbosity=0)
    rebuild(Musician)
    assert_synced(Musician)


def test_drop_leaves_only_the_empty_tables(indexes, cast, another_program):
    rebuild(Musician)
    another_program("UPDATE music_musician SET year = 1")
    call_command("redis_index", "drop", "music", verbosity=0)
    Musician.objects.update(year=2)
    assert triggers.installed(connection) == {}
    assert backlog_of("music.musician") == 0


def connect(**changes):
    other = connection.copy()
    other.settings_dict.update(changes)
    return closing(other)


@vendor("postgresql", "mysql")
def test_a_write_does_not_wait_for_a_lock_on_a_related_table(indexes, cast):
    rebuild(Musician)
    postgres = connection.vendor == "postgresql"
    with connect() as other, other.cursor() as cursor:
        cursor.execute("BEGIN; LOCK TABLE music_tag" if postgres else "LOCK TABLES music_tag WRITE")
        changed = Musician.objects.update(year=1)
    assert Musician.redis_objects.filter(year=1).count() == changed > 0


@vendor("postgresql", "mysql")
def test_a_role_with_rights_on_one_table(indexes, cast):
    rebuild(Musician)
    postgres = connection.vendor == "postgresql"
    clerk = "clerk" if postgres else "clerk@localhost"
    run_sql(f"CREATE USER {clerk}")
    try:
        run_sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON music_musician TO {clerk}")
        with connect(USER="clerk") as limited, limited.cursor() as cursor:
            cursor.execute("UPDATE music_musician SET year = 1")
            cursor.execute("DELETE FROM music_musician WHERE name = 'Pete'")
            with pytest.raises(DatabaseError, match="denied"):
                cursor.execute(f"SELECT * FROM {tables.JOURNAL}")
    finally:
        run_sql(f"DROP OWNED BY clerk; DROP USER {clerk}" if postgres else f"DROP USER {clerk}")
    wait_out_the_stamp()
    assert names(Musician.redis_objects.filter(year=1)) == ["John", "Paul"]


@vendor("postgresql", "mysql")
def test_a_site_whose_role_may_only_read_and_write_rows(indexes, cast, monkeypatch):
    def write_and_read():
        with closing(connections["default"]):
            Musician.objects.update(year=1)
            assert_synced(Musician)

    rebuild(Musician)
    postgres = connection.vendor == "postgresql"
    site, every_table = (
        ("site", "ALL TABLES IN SCHEMA public") if postgres else ("site@localhost", "*")
    )
    run_sql(f"CREATE USER {site}")
    try:
        run_sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {every_table} TO {site}")
        with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
            patch.setitem(connection.settings_dict, "USER", "site")
            pool.submit(write_and_read).result()
    finally:
        run_sql(f"DROP OWNED BY site; DROP USER {site}" if postgres else f"DROP USER {site}")


@vendor("postgresql")
def test_lastval_is_still_the_id_of_the_inserted_row(indexes, cast):
    rebuild(Musician)
    run_sql("CREATE USER clerk")
    try:
        run_sql("GRANT ALL ON music_musician, music_musician_id_seq TO clerk")
        with connect(USER="clerk") as limited, limited.cursor() as cursor:
            cursor.execute("UPDATE music_musician SET year = 1")  # With no lastval() yet.
            cursor.execute(
                "INSERT INTO music_musician (name, plays, bio, retired) "
                "VALUES ('Ringo', 0, '', false) RETURNING id"
            )
            inserted = cursor.fetchone()
            cursor.execute("UPDATE music_musician SET year = 2")
            cursor.execute("SELECT lastval()")
            assert cursor.fetchone() == inserted
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT last_value FROM {tables.LASTVAL}")
            assert cursor.fetchone() == (0,)
    finally:
        run_sql("DROP OWNED BY clerk; DROP USER clerk")


@vendor("postgresql")
def test_another_search_path(indexes, cast, another_program):
    rebuild(Musician)
    another_program(
        f"SET search_path = pg_temp; CREATE TEMPORARY TABLE {tables.JOURNAL} (decoy int);"
        "UPDATE public.music_musician SET year = 1"
    )
    assert Musician.redis_objects.filter(year=1).count() == 3


@vendor("postgresql")
def test_a_trigger_reads_no_column_but_the_key(shop, another_program):
    another_program(r"""ALTER TABLE music_disc ADD raw json DEFAULT '"\u0000"'""")
    shop.Disc.objects.update(name="Same")
    assert_synced(shop.Disc)


@vendor("postgresql", "mysql")
def test_writes_outlive_the_journal(indexes, cast):
    rebuild(Musician)
    run_sql(f"ALTER TABLE {tables.JOURNAL} RENAME TO mislaid")
    try:
        assert Musician.objects.update(year=1) == 3
    finally:
        run_sql(f"ALTER TABLE mislaid RENAME TO {tables.JOURNAL}")


WAITING = {
    "postgresql": "SELECT count(*) FROM pg_locks WHERE NOT granted",
    "mysql": "SELECT variable_value FROM information_schema.global_status "
    "WHERE variable_name = 'innodb_row_lock_current_waits'",
}


@vendor("postgresql", "mysql")
def test_the_journal_adds_no_deadlock(indexes, cast):
    """A statement that has journalled a row waits for a transaction, which then writes again."""

    def update_both():
        with closing(connections["default"]):
            Musician.objects.filter(pk__in=[cast.john.pk, cast.paul.pk]).update(plays=1)

    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute(WAITING[connection.vendor])
            return int(cursor.fetchone()[0])

    rebuild(Musician)
    with ThreadPoolExecutor() as pool:
        with transaction.atomic():
            Musician.objects.filter(pk=cast.paul.pk).update(year=1)
            other = pool.submit(update_both)
            wait_until(is_waiting, "the other writer to wait")
            Musician.objects.filter(pk=cast.pete.pk).update(year=1)
        other.result()
    assert_synced(Musician)


@vendor("postgresql", "mysql")
def test_an_open_transaction_holds_up_no_other_writer(indexes, cast):
    def write():
        with closing(connections["default"]):
            Musician.objects.filter(pk=cast.john.pk).update(year=2)

    rebuild(Musician)
    with transaction.atomic():
        Musician.objects.filter(pk=cast.pete.pk).update(year=1)
        writer = threading.Thread(target=write)
        writer.start()
        writer.join(20)
        assert not writer.is_alive()
    assert_synced(Musician)
