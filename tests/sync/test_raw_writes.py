"""Writes that do not go through the ORM."""

import gc
from contextlib import nullcontext
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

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


@slow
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


SET_YEAR = "UPDATE music_musician SET year = 1"
FAIL = "UPDATE music_musician SET name = NULL"


def fail_on_the_second_row(cursor):
    cursor.executemany(f"{SET_YEAR}, name = %s WHERE name = %s", [("J", "John"), (None, "Paul")])


def fail_to_make_the_second_row(cursor):
    cursor.executemany(f"{SET_YEAR} WHERE plays = %s", ([1 // n - 1] for n in (1, 0)))


def failing(name, write, *vendors):
    run = (lambda cursor: cursor.execute(write)) if isinstance(write, str) else write
    return pytest.param(run, id=name, marks=vendor(*vendors))


@pytest.mark.parametrize(
    "write",
    [
        failing("executemany", fail_on_the_second_row, "sqlite", "mysql"),
        failing("its parameters", fail_to_make_the_second_row, "sqlite", "mysql"),
        failing("OR FAIL", "UPDATE OR FAIL music_musician SET year = 1, email = 'x'", "sqlite"),
        failing("script", lambda cursor: cursor.executescript(f"{SET_YEAR}; {FAIL}"), "sqlite"),
        failing("several", f"BEGIN; {SET_YEAR}; COMMIT; {FAIL}", "postgresql", "mysql"),
        failing("DO", f"DO $$ BEGIN {SET_YEAR}; COMMIT; {FAIL}; END $$", "postgresql"),
        failing("compound", f"BEGIN NOT ATOMIC {SET_YEAR}; {FAIL}; END", "mysql"),
    ],
)
def test_a_statement_that_fails_after_committing_a_part(write):
    with pytest.raises(Exception, match=r"(?i)null|unique|zero"), connection.cursor() as cursor:
        write(cursor)
        cursor.close()  # Where MySQL reports the error of a later statement.
    assert Musician.objects.filter(year=1).exists()
    assert_synced(Musician)


@vendor("sqlite", "mysql")
def test_a_transaction_sees_the_part_that_did_not_fail():
    with transaction.atomic(), connection.cursor() as cursor:
        with pytest.raises(Exception, match=r"(?i)null"):
            fail_on_the_second_row(cursor)
        assert names(R.filter(year=1)) == ["J"]
    assert_synced(Musician)


@vendor("sqlite")
@pytest.mark.parametrize("padding", [0, 200_000])
def test_executescript(padding):
    with connection.cursor() as cursor:
        cursor.executescript(f"SELECT 1; {' ' * padding} {SET_YEAR};")
    assert_synced(Musician)


@vendor("postgresql", "mysql")
def test_callproc():
    if connection.vendor == "mysql":
        kind, body = "PROCEDURE", SET_YEAR
    else:
        kind, body = "FUNCTION", f"RETURNS void LANGUAGE sql AS '{SET_YEAR}'"
    run_sql(f"CREATE {kind} set_year() {body}")
    try:
        with transaction.atomic():
            with connection.cursor() as cursor:
                cursor.callproc("set_year")
            assert R.filter(year=1).count() == 3
    finally:
        run_sql(f"DROP {kind} set_year")


@vendor("postgresql")
def test_a_composed_statement():
    from django.db.backends.postgresql.psycopg_any import sql

    run_sql(sql.SQL("UPDATE {} SET year = 1").format(sql.Identifier("music_musician")))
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


def copy_in(cursor):
    """Add Ringo twice, in each way that the driver has."""
    columns, row = ("name", "plays", "bio", "retired"), "Ringo\t0\tdrums\tf\n"
    sql = f"COPY music_musician ({', '.join(columns)}) FROM STDIN"
    if hasattr(cursor, "copy_expert"):
        cursor.copy_expert(sql, StringIO(row))
        assert R.filter(name="Ringo").count() == 1
        cursor.copy_from(StringIO(row), "music_musician", columns=columns)
    else:
        with cursor.copy(sql) as copy:
            copy.write(row * 2)


@vendor("postgresql")
@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
@pytest.mark.parametrize("whose", ["Django's", "logged", "the driver's"])
def test_copy(block, whose):
    with block(), CaptureQueriesContext(connection) if whose == "logged" else nullcontext():
        with (connection.connection if whose == "the driver's" else connection).cursor() as cursor:
            copy_in(cursor)
        assert names(R.filter(name="Ringo")) == names(R.search("drums")) == ["Ringo"] * 2
    assert_synced(Musician)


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
