"""Changes that are easy to miss."""

import shutil
import time
from contextlib import closing, contextmanager

import pytest
from django.core.management import CommandError
from django.db import connection, models, transaction

from django_redis_indexer import IndexUnavailable, RedisManager, ScoreIndex, WordIndex
from django_redis_indexer.db import triggers
from django_redis_indexer.db.connections import execute
from django_redis_indexer.db.tables import JOURNAL
from django_redis_indexer.sync import chores
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player
from tests.apps.music.models import Musician
from tests.support.fixtures import join_recovery
from tests.support.isolation import another_process
from tests.support.league import (
    add_players,
    behind_its_back,
    declared,
    expire_verification,
    in_redis,
    in_sql,
    live_generation,
    wait_for_the_right_answer,
)
from tests.support.marks import needs_redis_server, once, slow, vendor
from tests.support.servers import MariaDBServer, PostgresServer, hung, wait_until
from tests.support.servers.base import run
from tests.support.work import committing, rows_read
from tests.support.writes import answered_by, assert_same_rows, held, rebuild, run_sql

pytestmark = committing


def assert_noticed():
    expire_verification()
    with answered_by("redis"):
        assert in_redis() == in_sql()


@once
def test_a_writer_reads_its_own_write_after_redis_has_stalled(redis_server, players, configure):
    configure(FALLBACK=True, OPTIONS={"socket_timeout": 0.1})
    in_redis()
    with hung(redis_server):
        Player(pk=1, score=90).save()
    time.sleep(0.2)  # For the breaker to close, within the life of the stamp.
    assert in_redis() == in_sql()


@once
def test_a_writer_reads_its_own_write_while_redis_refuses_writes(redis_server, players, configure):
    configure(FALLBACK=True)
    in_redis()
    with redis_server.client() as client:
        client.config_set("min-replicas-to-write", 1)
        Player(pk=1, score=90).save()
        with answered_by("sql"):
            assert in_redis() == in_sql()
        client.config_set("min-replicas-to-write", 0)
    with answered_by("redis"):
        assert in_redis() == in_sql()


OWN_WRITES = {
    "after SET": (
        "SET LOCAL work_mem = '8MB'; UPDATE league_player SET name = 'own'",
        "postgresql",
    ),
    "after a SELECT": ("SELECT 1; UPDATE league_player SET name = 'own'", "postgresql", "mysql"),
    "by a function": ("SELECT league_rename()", "postgresql", "mysql"),
    "by a trigger": ("INSERT INTO league_visit VALUES (1)", "postgresql", "mysql", "sqlite"),
}
RENAME = "UPDATE league_player SET name = 'own';"
HELPERS = {
    "postgresql": [
        f"CREATE FUNCTION league_rename() RETURNS int AS $$ {RENAME} SELECT 1 $$ LANGUAGE sql",
        "CREATE RULE visited AS ON INSERT TO league_visit DO SELECT league_rename()",
    ],
    "mysql": [
        f"CREATE FUNCTION league_rename() RETURNS int BEGIN {RENAME} RETURN 1; END",
        f"CREATE TRIGGER visited AFTER INSERT ON league_visit FOR EACH ROW {RENAME}",
    ],
    "sqlite": [f"CREATE TRIGGER visited AFTER INSERT ON league_visit BEGIN {RENAME} END"],
}


@needs_redis_server
@pytest.mark.parametrize(
    "sql",
    [pytest.param(sql, id=name, marks=vendor(*on)) for name, (sql, *on) in OWN_WRITES.items()],
)
def test_a_transaction_sees_its_own_writes_however_they_were_made(build, sql):
    add_players()
    for statement in ("CREATE TABLE league_visit (id integer)", *HELPERS[connection.vendor]):
        run_sql(statement)
    try:
        with declared(WordIndex("name"), ScoreIndex("score")):
            build(Player)
            rows, before = Player.redis_objects, held(Player)
            assert rows.count() == 25
            with transaction.atomic():
                run_sql(sql)
                assert rows.filter(name="own").count() == rows.search("own").count() == 25
                join_recovery()
                assert held(Player) == before
                transaction.set_rollback(True)
            assert rows.search("own").count() == 0
    finally:
        run_sql("DROP TABLE league_visit")
        if connection.vendor != "sqlite":
            run_sql("DROP FUNCTION league_rename")


UNANNOUNCED = {
    "replica role": "SET session_replication_role = replica;"
    "DELETE FROM league_player WHERE id = 1;"
    "UPDATE league_player SET score = 8, id = id + 100 WHERE id < 5;"
    "INSERT INTO league_player VALUES (200, '', '', 1)",
    "triggers disabled": "ALTER TABLE league_player DISABLE TRIGGER ALL;"
    "UPDATE league_player SET score = 8; ALTER TABLE league_player ENABLE TRIGGER ALL",
    "values rewritten": "ALTER TABLE league_player ALTER score TYPE bigint USING score + 1",
    "columns swapped": "ALTER TABLE league_player RENAME name TO spare;"
    "ALTER TABLE league_player RENAME team TO name; ALTER TABLE league_player RENAME spare TO team",
}


@vendor("postgresql")
@pytest.mark.parametrize("name", UNANNOUNCED)
def test_changes_that_fire_no_ordinary_trigger(players, another_program, name):
    another_program(UNANNOUNCED[name])
    try:
        assert_noticed()
    finally:
        if name == "columns swapped":
            another_program(UNANNOUNCED[name])


@needs_redis_server
@vendor("postgresql")
def test_replicated_writes_are_heard_again_after_enable_trigger_all(players, another_program):
    another_program(UNANNOUNCED["triggers disabled"])
    assert_noticed()
    join_recovery()
    assert_noticed()
    another_program(UNANNOUNCED["replica role"])
    assert_noticed()


@contextmanager
def as_a_role(rights):
    postgres = connection.vendor == "postgresql"
    site, tables = ("site", "ALL TABLES IN SCHEMA public") if postgres else ("site@localhost", "*")
    run_sql(f"CREATE USER {site}; GRANT {rights} ON {tables} TO {site}")
    if postgres:
        run_sql("GRANT CREATE ON SCHEMA public TO site")
    try:
        with another_process(USER="site"):
            yield
    finally:
        run_sql("DROP OWNED BY site; DROP USER site" if postgres else f"DROP USER {site}")


def assert_left_to_sql():
    expire_verification()
    with answered_by("sql"):
        assert in_redis() == in_sql()


@needs_redis_server
@vendor("postgresql")
def test_sql_answers_for_a_role_that_cannot_enable_the_trigger(players, another_program, configure):
    configure(FALLBACK=True)
    with as_a_role("ALL"):
        assert_noticed()
        another_program("ALTER TABLE league_player ENABLE TRIGGER ALL")
        assert_left_to_sql()
        another_program(UNANNOUNCED["replica role"])
        assert_left_to_sql()
    rebuild(Player, outdated=True)
    with as_a_role("ALL"):
        assert_noticed()


@needs_redis_server
@vendor("postgresql")
def test_sql_answers_until_the_owner_has_enabled_it(players, another_program, configure):
    configure(FALLBACK=True)
    another_program("ALTER TABLE league_player ENABLE TRIGGER ALL")
    with closing(connection.copy()) as slow_writer:
        execute(slow_writer, "BEGIN; LOCK league_player IN ROW EXCLUSIVE MODE")
        assert_noticed()
        another_program(UNANNOUNCED["replica role"])
        assert_left_to_sql()
    join_recovery()
    assert_noticed()


@needs_redis_server
@vendor("postgresql")
def test_only_the_tables_owner_can_install_triggers(indexes):
    with as_a_role("ALL"):
        with pytest.raises(CommandError, match="must own the table"):
            rebuild(Player)
        assert triggers.installed(connection) == {}


@vendor("mysql")
def test_a_trigger_is_dropped_and_put_back(players, another_program):
    (name,) = [name for name in triggers.installed(connection) if name.endswith("_update")]
    ((_, _, definition, *_),) = execute(connection, f"SHOW CREATE TRIGGER {name}")
    another_program(
        f"DROP TRIGGER {name}; UPDATE league_player SET score = 8;\nDELIMITER //\n{definition}//"
    )
    assert_noticed()


@needs_redis_server
@vendor("mysql")
def test_links_are_truncated_and_the_role_lacks_process(indexes, cast, another_program):
    Musician.objects.bulk_create(Musician(name="Untagged") for _ in range(200))
    rebuild(Musician)
    link = "INSERT INTO music_musician_tags (musician_id, tag_id) VALUES ({}, {})".format
    with as_a_role("SELECT, INSERT, UPDATE, DELETE"):
        assert_follows(Musician, lambda: None)
        with rows_read() as ids:
            another_program(link(cast.john.pk, cast.bass.pk))
            expire_verification(Musician)
            assert Musician.redis_objects.filter(tags__text="bass").count() == 2
        assert len(ids) < 200
        again = f"TRUNCATE music_musician_tags; {link(cast.pete.pk, cast.bass.pk)}"
        assert_follows(Musician, lambda: another_program(again))


@slow
@needs_redis_server
@vendor("mysql")
def test_row_events_from_another_server(players, database_server, configure):
    def replicate(sql):
        source.execute(sql, name)
        position = source.execute("SELECT @@gtid_binlog_pos")
        wait_until(lambda: database_server.execute("SELECT @@gtid_slave_pos") == position)

    configure(FALLBACK=True)
    name = connection.settings_dict["NAME"]
    ((_, table),) = execute(connection, "SHOW CREATE TABLE league_player")
    with MariaDBServer("--log-bin", "--binlog-format=ROW", "--server-id=7") as source:
        source.execute(f"CREATE DATABASE {name}; USE {name}; {table}; RESET MASTER")
        run_sql(f"CHANGE MASTER TO MASTER_HOST = '{source.host}', MASTER_PORT = {source.port}")
        try:
            run_sql("CHANGE MASTER TO MASTER_USER = 'root'; START SLAVE")
            replicate("INSERT INTO league_player VALUES (200, '', '', 1)")
            assert_left_to_sql()
            run_sql("STOP SLAVE")
            assert_noticed()
            run_sql("SET GLOBAL slave_run_triggers_for_rbr = YES; START SLAVE")
            assert_noticed()
            replicate("UPDATE league_player SET score = 77")
            assert_noticed()
        finally:
            run_sql("STOP SLAVE; RESET SLAVE ALL; SET GLOBAL gtid_slave_pos = ''")
            run_sql("SET GLOBAL slave_run_triggers_for_rbr = NO")


@needs_redis_server
@vendor("postgresql")
@pytest.mark.parametrize("tables", [[], ["--table=league_player"]], ids=["all", "one table"])
def test_pg_restore_clean(players, database_server, tmp_path, tables):
    server, dump = database_server, str(tmp_path / "dump")
    address = (
        f"postgresql://postgres@{server.host}:{server.port}/{connection.settings_dict['NAME']}"
    )
    run("pg_dump", "--format=custom", "--file", dump, *tables, address)
    Player.objects.update(score=70)
    Player.objects.create(pk=50)
    expire_verification()
    run("pg_restore", "--clean", "--dbname", address, dump)
    try:
        assert in_redis() == in_sql()
    except IndexUnavailable:  # It counts as a copy, and is built again.
        wait_for_the_right_answer()
    Player.objects.update(score=71)
    assert in_redis() == in_sql()


@needs_redis_server
@vendor("postgresql")
def test_a_subscriber_follows_what_is_replicated_to_it(build, another_program):
    build(Player)
    with PostgresServer("--wal_level=logical") as publisher:
        publisher.execute(
            "CREATE TABLE league_player (id bigint PRIMARY KEY, name text, team text, score int);"
            "INSERT INTO league_player VALUES (1, 'copied', '', 1), (2, 'copied', '', 2);"
            "CREATE PUBLICATION players FOR TABLE league_player"
        )
        source = f"host={publisher.host} port={publisher.port} user=postgres dbname=postgres"
        another_program(f"CREATE SUBSCRIPTION players CONNECTION '{source}' PUBLICATION players")
        try:
            wait_until(lambda: len(in_sql()) == 2, "the first copy")
            assert_noticed()
            publisher.execute(
                "DELETE FROM league_player WHERE id = 1; UPDATE league_player SET score = 9"
            )
            wait_until(lambda: len(in_sql()) == 1, "the changes")
            assert_noticed()
        finally:
            another_program("DROP SUBSCRIPTION players")


PARTITION = "CREATE TABLE music_reading_{} PARTITION OF music_reading FOR VALUES FROM ({}) TO ({})"


@pytest.fixture
def reading(scratch):
    class Reading(scratch.Model):
        value = models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("value"))

    return Reading


def assert_follows(model, change):
    change()
    expire_verification(model)
    with answered_by("redis"):
        assert_same_rows(model)


@vendor("postgresql")
def test_partitions(reading, another_program):
    def follows(sql):
        assert_follows(reading, lambda: another_program(sql))

    run_sql("CREATE TABLE music_reading (id bigint PRIMARY KEY, value int) PARTITION BY RANGE (id)")
    try:
        for name, low in ("a", 0), ("b", 10), ("c", 20):
            run_sql(PARTITION.format(name, low, low + 10))
        reading.objects.bulk_create(reading(pk=pk, value=1) for pk in range(30))
        rebuild(reading)
        follows("UPDATE music_reading_a SET value = 2; DELETE FROM music_reading_b WHERE id = 11")
        follows("UPDATE music_reading SET id = 11 WHERE id = 1")
        with rows_read() as ids:
            follows(PARTITION.format("d", 30, 40))
            follows("INSERT INTO music_reading_d VALUES (31, 3)")
        assert len(ids) == 1
        follows("ALTER TABLE music_reading DETACH PARTITION music_reading_a")
        follows(
            "ALTER TABLE music_reading ATTACH PARTITION music_reading_a FOR VALUES FROM (0) TO (10)"
        )
        follows("TRUNCATE music_reading_b")
        follows("DROP TABLE music_reading_c")
    finally:
        run_sql("DROP TABLE music_reading")


@vendor("postgresql")
def test_a_child_table(reading, scratch, another_program):
    scratch.create()
    rebuild(reading)
    another_program("CREATE TABLE music_older () INHERITS (music_reading)")
    try:
        another_program("INSERT INTO music_older VALUES (1, 1)")
        expire_verification(reading)
        with pytest.raises(IndexUnavailable, match="trigger"):
            reading.redis_objects.count()
        assert_follows(reading, lambda: rebuild(reading, outdated=True))
        assert_follows(reading, lambda: another_program("UPDATE music_older SET value = 2"))
    finally:
        another_program("DROP TABLE music_older")


@vendor("sqlite")
def test_sqlites_sequences_are_reset(players):
    Player.objects.update(score=1)
    run_sql("DELETE FROM sqlite_sequence")
    Player.objects.bulk_create([Player(pk=50)])
    assert in_redis() == in_sql()


@vendor("sqlite")
def test_an_older_sqlite_file_is_copied_over_and_written_to(players, another_program, tmp_path):
    name = connection.settings_dict["NAME"]
    shutil.copyfile(name, tmp_path / "older")
    Player.objects.filter(pk=1).update(score=60)
    connection.close()
    shutil.copyfile(tmp_path / "older", name)
    another_program("UPDATE league_player SET score = 61 WHERE id = 2")
    assert_noticed()


@vendor("sqlite")
def test_another_program_drops_a_column_that_the_index_reads(reading, scratch, another_program):
    scratch.create()
    rebuild(reading)
    reading.objects.create(value=1)
    another_program(
        "ALTER TABLE music_reading DROP COLUMN value; UPDATE music_reading SET id = 5;"
        "ALTER TABLE music_reading ADD COLUMN value integer DEFAULT 7"
    )
    assert_follows(reading, lambda: None)


@slow
@pytest.mark.parametrize(
    "drift",
    [
        lambda: Player.objects.filter(pk=333).update(score=99),
        lambda: Player.objects.filter(pk=333).delete(),
        lambda: add_players(1, first=999),
    ],
    ids=["stale", "orphaned", "missing"],
)
@needs_redis_server
def test_the_audit_mends_what_nothing_announced(build, drift):
    add_players(350)
    build(Player)
    ((last,),) = execute(connection, f"SELECT MAX(id) FROM {JOURNAL}")
    with behind_its_back():
        drift()
    execute(connection, f"DELETE FROM {JOURNAL} WHERE id > {last}")
    assert in_redis() != in_sql()
    for _ in range(chores.AUDIT_SECONDS * 4):
        live_generation().each("HSET", "", "audited_at", 1)
        expire_verification()
        Player.redis_objects.exists()
        join_recovery()
    assert in_redis() == in_sql()
    join_recovery()
    assert_index_matches(Player)
