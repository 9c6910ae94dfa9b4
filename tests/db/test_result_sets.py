"""On MySQL, a sync in the middle of a statement's results would discard the rest."""

import pytest
from django.db import DatabaseError, connection, transaction

from tests.apps.league.models import Player
from tests.support.isolation import committing
from tests.support.marks import vendor
from tests.support.writes import assert_synced, run_sql

pytestmark = [committing, vendor("mysql")]
BODY = "UPDATE league_player SET score = 7; SELECT 1; SELECT 2"


@pytest.fixture(autouse=True)
def procedure(build):
    Player.objects.create(pk=1, name="ann")
    build(Player)
    run_sql(f"CREATE PROCEDURE two_sets() BEGIN {BODY}; END")
    yield
    run_sql("DROP PROCEDURE two_sets")


def result_sets(cursor):
    found = [cursor.fetchall()]
    while cursor.nextset():
        found.append(cursor.fetchall())
    return [rows[0][0] for rows in found if rows]


@pytest.mark.parametrize(
    "sql",
    [
        "CALL two_sets()",
        BODY,
        BODY.replace("league_player", "`league_player`"),
        f"BEGIN NOT ATOMIC {BODY}; END",
    ],
)
def test_the_caller_gets_every_result_set(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        assert result_sets(cursor) == [1, 2]
    assert_synced(Player)
    with transaction.atomic(), connection.cursor() as cursor:
        Player.objects.update(score=0)
        cursor.execute(sql)
        assert result_sets(cursor) == [1, 2]
    assert_synced(Player)


def test_a_caller_that_leaves_its_cursor_open_reads_its_own_write():
    assert Player.redis_objects.get().score == 0
    cursor = connection.cursor()
    cursor.execute("CALL two_sets()")
    assert result_sets(cursor) == [1, 2]
    assert Player.redis_objects.get().score == 7


def test_a_semicolon_in_a_string_does_not_delay_the_sync():
    with connection.cursor() as cursor:
        cursor.execute("UPDATE league_player SET name = 'a; b';")
        assert_synced(Player)


def test_a_later_statement_that_fails():
    cursor = connection.cursor()
    cursor.execute("UPDATE league_player SET score = 7; SELECT nonsense")
    with pytest.raises(DatabaseError), connection.wrap_database_errors:
        cursor.close()
    assert_synced(Player)
