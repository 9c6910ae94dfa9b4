"""Writes that do not go through the ORM."""

import gc

import pytest
from django.core.management import call_command
from django.db import connection

from django_redis_indexer.sync.statements import effect_of
from tests.apps.music.models import Band, Musician
from tests.support.marks import once, slow, vendor
from tests.support.writes import (
    answered_by,
    assert_same_rows,
    assert_synced,
    committing,
    held,
    names,
    rebuild,
    run_sql,
    wait_out_the_stamp,
)

pytestmark = committing
R = Musician.redis_objects


@pytest.fixture(autouse=True)
def built(lasting_indexes, cast):
    rebuild(Musician, Band)
    assert R.count() == 3  # From now on readers have a fresh stamp.
    return cast


def assert_seen_in_time():
    wait_out_the_stamp()
    with answered_by("redis"):
        assert_same_rows(Musician)
        assert_same_rows(Band)


@pytest.mark.parametrize(
    "sql",
    [
        "update music_musician set year = 1",
        "/* job 7 */ -- nightly\n  UPDATE music_band\nSET name = 'Same'",
        "DELETE FROM music_musician_tags",
        "INSERT INTO music_musician(name, plays, bio, retired) SELECT name, 0, '', false "
        "FROM music_band",
        pytest.param("TRUNCATE music_musician_tags", marks=vendor("postgresql", "mysql")),
        pytest.param("TRUNCATE music_band CASCADE", marks=vendor("postgresql")),
        pytest.param(
            "WITH gone AS (DELETE FROM music_musician_tags RETURNING id) SELECT * FROM gone",
            marks=vendor("postgresql"),
        ),
        pytest.param(
            "DO $$ BEGIN UPDATE music_band SET name = 'Same'; END $$", marks=vendor("postgresql")
        ),
        pytest.param("BEGIN; UPDATE music_band SET name = 'x'; COMMIT", marks=vendor("postgresql")),
        pytest.param(b"UPDATE music_musician SET year = 1", marks=vendor("postgresql", "mysql")),
        pytest.param(
            "UPDATE music_musician SET year = 1 RETURNING id", marks=vendor("sqlite", "postgresql")
        ),
        pytest.param(
            "REPLACE INTO music_musician (name, email, plays, bio, retired) "
            "VALUES ('Townshend', 'pete', 0, '', false)",
            marks=vendor("sqlite", "mysql"),
        ),
        pytest.param(
            "UPDATE OR REPLACE music_musician SET email = 'pete' WHERE name = 'John'",
            marks=vendor("sqlite"),
        ),
    ],
)
def test_raw_sql_on_djangos_connection_is_synced_at_once(sql):
    before = held(Musician)
    run_sql(sql)
    assert held(Musician) != before
    assert_synced(Musician, Band)


def test_executemany():
    with connection.cursor() as cursor:
        sql = "UPDATE music_musician SET year = %s WHERE name = %s"
        cursor.executemany(sql, [(1, "John"), (2, "Paul")])
    assert_synced(Musician)


@vendor("postgresql")
def test_a_composed_statement():
    from psycopg.sql import SQL, Identifier

    run_sql(SQL("UPDATE {} SET year = 1").format(Identifier("music_musician")))
    assert_synced(Musician)


@pytest.mark.parametrize(("end", "year"), [("COMMIT", 1), ("ROLLBACK", 1990)])
def test_a_transaction_in_raw_sql(end, year):
    before = held(Musician)
    run_sql("BEGIN")
    Musician.objects.filter(year=1990).update(year=1)
    run_sql("SAVEPOINT one")
    run_sql("ROLLBACK TO one")
    assert names(R.filter(year=1)) == ["John", "Paul"]
    assert held(Musician) == before
    run_sql(end)
    assert_synced(Musician)
    assert names(R.filter(year=year)) == ["John", "Paul"]


@vendor("mysql")
def test_a_compound_statement_is_no_transaction():
    run_sql("BEGIN NOT ATOMIC UPDATE music_musician SET year = 1; END")
    assert_synced(Musician)


@vendor("sqlite")
def test_a_cursor_that_is_dropped_unread_still_commits(another_program):
    gc.disable()
    try:
        connection.cursor().execute("UPDATE music_musician SET year = 1 RETURNING id")
        another_program("UPDATE music_musician SET plays = year")
    finally:
        gc.enable()
    assert Musician.objects.filter(plays=1).count() == 3


@pytest.mark.parametrize("reset_sequences", [True, False])
def test_flush(reset_sequences):
    call_command("flush", interactive=False, reset_sequences=reset_sequences, verbosity=0)
    assert held(Musician) == held(Band) == {}
    Musician.objects.create(name="Ringo")
    assert_synced(Musician)


@slow
def test_another_program(another_program):
    another_program(
        "UPDATE music_musician SET year = 1, bio = 'sings' WHERE name = 'John';"
        "DELETE FROM music_musician WHERE name = 'Pete';"
        "UPDATE music_label SET name = 'EMI';"
        "DELETE FROM music_musician_tags;"
        "INSERT INTO music_musician (name, plays, bio, retired) VALUES ('Ringo', 0, 'sings', false)"
    )
    assert_seen_in_time()
    assert names(R.search("sings")) == ["John", "Ringo"]


@vendor("postgresql", "mysql")
def test_another_program_truncates(another_program):
    if connection.vendor == "postgresql":
        another_program("TRUNCATE music_musician CASCADE")
    else:
        another_program("SET foreign_key_checks = 0; TRUNCATE music_musician")
    assert_seen_in_time()


@vendor("postgresql", "mysql")
def test_another_program_truncates_links_and_adds_others(built, another_program):
    Musician.objects.bulk_create(Musician(name="Untagged") for _ in range(200))
    another_program(
        "TRUNCATE music_musician_tags; INSERT INTO music_musician_tags (musician_id, tag_id) "
        f"VALUES ({built.pete.pk}, {built.bass.pk})"
    )
    wait_out_the_stamp()
    assert names(R.filter(tags__text="bass")) == ["Pete"]


@vendor("postgresql")
def test_copy():
    sql = "COPY music_musician (name, plays, bio, retired) FROM STDIN"
    with connection.cursor() as cursor, cursor.copy(sql) as copy:
        copy.write_row(("Ringo", 0, "", False))
    assert_seen_in_time()


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
@vendor("sqlite")
def test_writes_while_iterating_on_sqlite(journal_mode):
    run_sql(f"PRAGMA journal_mode = {journal_mode}")
    try:
        write_while_iterating()
    finally:
        run_sql("PRAGMA journal_mode = delete")


@vendor("postgresql", "mysql")
def test_writes_while_iterating():
    write_while_iterating()


def write_while_iterating():
    for rows in (Musician.objects, R):
        for musician in rows.filter(year__gt=1000).iterator(chunk_size=1):
            musician.plays += 1
            musician.save()
            Musician.objects.create(name=f"Fan of {musician.name}")
            assert_synced(Musician)
    assert (R.count(), R.filter(plays=2).count()) == (9, 3)


@slow
@vendor("sqlite")
def test_an_open_cursor_does_not_hold_the_index_to_its_snapshot(another_program):
    run_sql("PRAGMA journal_mode = wal")
    another_program("UPDATE music_musician SET year = 1")
    rows = Musician.objects.iterator(chunk_size=1)
    try:
        next(rows)
        another_program("UPDATE music_musician SET year = 2")
        wait_out_the_stamp()
        assert R.filter(year=2).count() == 3
    finally:
        rows.close()
        assert_synced(Musician)
        run_sql("PRAGMA journal_mode = delete")


@once
@pytest.mark.parametrize(
    "sql",
    [
        'UPDATE "music_musician_archive" SET year = 1',
        "DELETE FROM old_music_musician",
        "WITH a AS (SELECT 1) SELECT * FROM music_musician FOR UPDATE",
        "CREATE INDEX years ON music_musician (year)",
    ],
)
def test_statements_that_need_no_sync(sql):
    assert not effect_of(sql).tables
