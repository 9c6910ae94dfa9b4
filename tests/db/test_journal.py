"""A position misses no entry and repeats none, and the journal stays within its bounds."""

import random
from contextlib import ExitStack, closing

import pytest
from django.db import connection
from django.db.models import F

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.db import journal
from django_redis_indexer.db.connections import execute
from django_redis_indexer.db.journal import Event
from django_redis_indexer.db.tables import JOURNAL
from django_redis_indexer.sync import chores
from tests.apps.league.models import Player
from tests.support.fixtures import join_recovery
from tests.support.league import (
    LABEL,
    add_players,
    backlog,
    current_state,
    expire_verification,
    handle,
    in_redis,
    in_sql,
)
from tests.support.marks import needs_redis_server, once, slow, vendor
from tests.support.servers import stopped
from tests.support.work import committing, rows_read

pytestmark = committing
KEEP = 200


@vendor("postgresql", "mysql")
@pytest.mark.parametrize("seed", range(3))
def test_each_committed_entry_is_read_once_whatever_the_order_of_commits(players, seed):
    def read(limit):
        journal.number(connection, LABEL)
        page = journal.read(connection, state, positions[-1], limit)
        assert page.known
        seen.extend(key for _, key in page.events)
        positions.append(page.position)
        assert page.more or set(seen) == set(committed)
        return page.more

    chance, state, seen, committed = random.Random(seed), current_state(), [], []
    positions = [journal.end(connection, LABEL)]
    with ExitStack() as stack:
        writers = {stack.enter_context(closing(connection.copy())): [] for _ in range(5)}
        for step in range(400):
            writer, held = chance.choice(list(writers.items()))
            if not held or chance.random() < 0.5:
                execute(writer, "SELECT 1" if held else "BEGIN")
                keys = [f"{step} {n}" for n in range(chance.choice([1, 1, 9]))]
                sql = f"INSERT INTO {JOURNAL} (label, source, row_key) VALUES (%s, '', %s)"
                for key in keys:
                    execute(writer, sql, [LABEL, key])
                held += keys
            else:
                commits = chance.random() < 0.8
                execute(writer, "COMMIT" if commits else "ROLLBACK")
                committed += held * commits
                held.clear()
            if chance.random() < 0.4:
                read(chance.choice([1, 3, 50]))
        while read(7):
            pass
    assert sorted(seen) == sorted(committed)


@vendor("postgresql")
def test_a_transaction_in_another_database_holds_up_no_trim(players, database_server, monkeypatch):
    monkeypatch.setattr(journal, "KEEP", KEEP)
    elsewhere = connection.copy()
    elsewhere.settings_dict["NAME"] = "postgres"
    with closing(elsewhere):
        execute(elsewhere, "BEGIN")
        execute(elsewhere, "SELECT pg_current_xact_id()")
        add_players(3 * KEEP, first=100)
        journal.trim(connection, current_state())
        assert journal.size(connection, LABEL) == KEEP
    expire_verification()
    with rows_read() as ids:
        assert in_redis() == in_sql()
    assert ids == []


@vendor("postgresql")
def test_a_trim_is_noticed_by_a_position_that_awaited_a_transaction(players, monkeypatch):
    monkeypatch.setattr(journal, "KEEP", 5)
    with closing(connection.copy()) as slow:
        execute(slow, "BEGIN; UPDATE league_player SET score = 70 WHERE id = 1")
        Player.objects.filter(pk__gt=22).update(score=71)
        journal.trim(connection, current_state())  # Nothing that is newer than an open one goes.
        execute(slow, "COMMIT")
    monkeypatch.setattr(journal, "KEEP", 3)
    journal.trim(connection, current_state())
    expire_verification()
    assert in_redis() == in_sql()


@pytest.fixture
def small_journal(monkeypatch):
    monkeypatch.setattr(journal, "KEEP", KEEP)
    monkeypatch.setattr(chores, "by_chance", bool)


@vendor("postgresql", "mysql")
def test_it_is_bounded_with_no_readers(players, small_journal):
    for _ in range(20):
        Player.objects.update(score=F("score") + 1)
    assert journal.size(connection, LABEL) == KEEP
    for score in range(300):
        Player(pk=1, score=score).save()
    expire_verification()
    Player(pk=1).save()
    join_recovery()
    assert journal.size(connection, LABEL) <= KEEP + 1
    assert in_redis() == in_sql()


@needs_redis_server
@vendor("postgresql", "mysql")
def test_it_is_bounded_where_only_another_program_writes(players, small_journal, another_program):
    another_program("UPDATE league_player SET score = score + 1;" * 20)
    expire_verification()
    assert in_redis() == in_sql()
    join_recovery()
    assert journal.size(connection, LABEL) == KEEP


@vendor("postgresql", "mysql")
@pytest.mark.parametrize("traffic", ["writes", "reads"])
def test_it_is_bounded_while_redis_is_down(
    redis_server, players, small_journal, another_program, traffic
):
    with redis_server.client() as client:
        client.save()
    before = current_state()
    with stopped(redis_server):
        another_program("DELETE FROM league_player WHERE id = 1")
        another_program("UPDATE league_player SET score = score + 1;" * 20)
        if traffic == "writes":
            Player.objects.update(name="renamed")
        else:
            for _ in range(2):
                with pytest.raises(IndexUnavailable):
                    in_redis()
        join_recovery()
        assert journal.size(connection, LABEL) == KEEP
    assert in_redis() == in_sql()
    assert (current_state(), backlog()) == (before, 0)


@slow
@once
@vendor("sqlite")
def test_sqlites_journal_trims_itself_with_no_django_process(players, another_program):
    add_players(1000, first=100)
    another_program(
        "BEGIN; DELETE FROM league_player WHERE id = 1;"
        + "UPDATE league_player SET score = score + 1;" * 160
        + "COMMIT"
    )
    assert journal.KEEP <= journal.size(connection, LABEL) < 1.5 * journal.KEEP
    expire_verification()
    assert in_redis() == in_sql()


def test_an_emptied_journal_has_every_row_compared(players, another_program):
    another_program(f"UPDATE league_player SET score = 9; DELETE FROM {JOURNAL}")
    expire_verification()
    assert in_redis() == in_sql()
    journal.add(connection, LABEL, [Event("unknown", "[1]")])
    Player.objects.update(score=10)
    assert (in_redis(), handle().chores) == (in_sql(), set())
