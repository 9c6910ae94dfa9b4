"""A session whose search_path leads to another table of the same name."""

import json
from contextlib import contextmanager
from importlib import import_module
from unittest.mock import patch

import pytest
from asgiref.sync import async_to_sync
from django.core.management import CommandError
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection, connections, transaction

from django_redis_indexer.db import triggers
from django_redis_indexer.maintenance import lifecycle
from django_redis_indexer.sync.statements import may_change_visible_tables
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player
from tests.db.test_databases import statements
from tests.support.isolation import another_process, assert_answers, committing, forget_owner
from tests.support.league import LABEL, command, current_state, expire_verification
from tests.support.marks import needs_redis_server, once, vendor
from tests.support.writes import answered_by, held, run_sql

INITIAL = "django_redis_indexer.migrations.0001_initial"
pytestmark = [committing, needs_redis_server]
postgresql = vendor("postgresql")
TWO = (
    "CREATE TABLE two.league_player (LIKE public.league_player INCLUDING ALL);"
    "INSERT INTO two.league_player VALUES (1, 'two', '', 0)"
)
IN_TWO = {"options": "-c search_path=two,public"}


@pytest.fixture
def built(build, configure):
    """Public's index, with a fresh stamp, and an empty schema beside it."""
    configure(FALLBACK=True)
    Player.objects.create(pk=1, name="public")
    run_sql("CREATE SCHEMA two")
    build(Player)
    assert_answers("redis")
    yield
    run_sql("RESET ROLE; RESET search_path; DROP SCHEMA two CASCADE")


@contextmanager
def undone(do, undo):
    run_sql(do)
    try:
        yield
    finally:
        run_sql(undo)


@contextmanager
def set_local():
    with transaction.atomic():
        run_sql("SET LOCAL search_path = two, public")
        yield


@contextmanager
def as_user():
    grant = "GRANT ALL ON SCHEMA two TO two; GRANT ALL ON ALL TABLES IN SCHEMA public, two TO two"
    with (
        undone(f"CREATE ROLE two; {grant}", "DROP OWNED BY two; DROP ROLE two"),
        undone("SET ROLE two", "RESET ROLE"),
    ):
        yield


@contextmanager
def lazily():
    """As django-tenants: nothing is sent until Django is asked for a cursor."""
    own = connections["default"]
    usual = own._cursor

    def _cursor(name=None):
        cursor = usual(name)
        own.connection.cursor().execute("SET search_path = two, public")
        return cursor

    try:
        with patch.object(own, "_cursor", _cursor):
            yield
    finally:
        own.connection.cursor().execute("RESET search_path")


WAYS = {
    "SET": lambda: undone("SET search_path = two, public", "RESET search_path"),
    "set_config": lambda: undone(
        "SELECT set_config('search_path', 'two, public', false)", "RESET search_path"
    ),
    "SET LOCAL": set_local,
    "$user": as_user,
    "OPTIONS": lambda: another_process(OPTIONS=IN_TWO),
    "lazily": lazily,
    "temporary": lambda: undone(
        "CREATE TEMPORARY TABLE league_player AS TABLE two.league_player",
        "DROP TABLE pg_temp.league_player",
    ),
}


@postgresql
@pytest.mark.parametrize("way", WAYS)
def test_each_session_gets_its_own_rows(built, another_program, way):
    run_sql(TWO)
    Player.objects.update(score=1)  # The writer now has the quick path.
    before = held(Player)
    with WAYS[way]():
        assert assert_answers("sql") == ["two"]
        another_program("UPDATE public.league_player SET score = 2")  # An entry for row 1.
        Player.objects.update(score=3)
        assert assert_answers("sql") == ["two"]
        assert held(Player) == before
    assert assert_answers("redis") == ["public"]
    with WAYS[way]():
        assert assert_answers("sql") == ["two"]
    assert_index_matches(Player)


@postgresql
@pytest.mark.parametrize("way", [way for way in WAYS if way != "SET LOCAL"])
def test_no_command_takes_the_index_over(built, way):
    run_sql(TWO)
    before = current_state(), held(Player), triggers.installed(connection)
    with WAYS[way]():
        for arguments in (["rebuild"], ["verify", "--repair"], ["sync"], ["drop"]):
            with pytest.raises(CommandError, match=r"search_path leads to|temporary"):
                command(*arguments, LABEL)
        assert json.loads(command("status", "--json", LABEL))[0]["state"] == "unavailable"
    assert (current_state(), held(Player), triggers.installed(connection)) == before
    assert assert_answers("redis") == ["public"]


@postgresql
def test_migrating_another_schema_leaves_the_triggers(built):
    run_sql(f"{TWO}; ALTER TABLE two.league_player RENAME id TO number")
    before = triggers.installed(connection)
    with WAYS["SET"]():
        emit_post_migrate_signal(0, False, "default")
    assert triggers.installed(connection) == before


@postgresql
@pytest.mark.parametrize("way", ["SET", "SET LOCAL"])
def test_a_table_that_another_program_has_only_just_made(built, another_program, way):
    another_program(TWO)
    with WAYS[way]():
        assert assert_answers("sql") == ["two"]


@postgresql
def test_a_process_that_never_finds_the_stamp_old_hears_of_the_table(built, another_program):
    another_program(TWO)
    expire_verification()
    with another_process():
        assert_answers("redis")
    with lazily():
        assert assert_answers("sql") == ["two"]


@postgresql
def test_a_tenant_that_is_chosen_between_a_write_and_its_sync(built):
    run_sql(TWO)
    Player.objects.update(score=1)
    tenant = lazily()
    with transaction.atomic():
        Player.objects.update(score=2)
        tenant.__enter__()
    tenant.__exit__(None, None, None)
    assert assert_answers("redis") == ["public"]


@postgresql
def test_what_a_read_asks_the_database(built):
    def fewest():
        """Of three reads, since the stamp may run out during one."""
        counts = []
        for _ in range(3):
            with statements() as seen, answered_by("redis"):
                assert Player.redis_objects.count() == 1
            counts.append(len(seen))
        return min(counts)

    assert fewest() == 0
    run_sql(TWO)
    assert fewest() == 1
    with answered_by("redis"):
        assert async_to_sync(Player.redis_objects.all().aget)().name == "public"
    run_sql("DROP TABLE two.league_player")
    assert fewest() == 0


@postgresql
def test_a_save_makes_no_trip_for_these_checks(built):
    Player.objects.update(score=1)
    with statements() as seen:
        Player.objects.update(score=2)
    # The write, the journal and the row.
    assert [sql.split()[0] for sql in seen] == ["UPDATE", "SELECT", "SELECT"]


@postgresql
@pytest.mark.parametrize("use_triggers", [True, False])
def test_an_index_with_no_record_of_its_schema(built, build, configure, use_triggers):
    configure(TRIGGERS=use_triggers)
    build(Player)
    run_sql(TWO)
    forget_owner()
    with WAYS["OPTIONS"]():
        Player.objects.get().save()
        assert assert_answers("sql") == ["two"]
    assert assert_answers("redis") == ["public"]
    assert current_state().metadata["schemas"] == {'"league_player"': "public"}


@postgresql
def test_a_table_that_moves_to_another_schema_keeps_its_index(built):
    there, back = "league_player SET SCHEMA two", "two.league_player SET SCHEMA public"
    with undone(f"ALTER TABLE {there}", f"ALTER TABLE {back}"), WAYS["OPTIONS"]():
        Player.objects.update(score=1)
        assert assert_answers("redis") == ["public"]


@postgresql
def test_a_schema_with_its_own_tables_has_its_own_index(built):
    run_sql(TWO)
    with WAYS["SET"]():
        for statement in import_module(INITIAL).CREATE["postgresql"]:
            run_sql(statement)
    with WAYS["OPTIONS"]():
        command("rebuild", LABEL)
    assert "no keys of other epochs" in command("prune", LABEL)
    for score in (1, 2):
        with WAYS["SET"]():
            Player.objects.update(score=score)
            assert assert_answers("redis") == ["two"]
        Player.objects.update(score=-score)
        assert assert_answers("redis") == ["public"]
    with WAYS["OPTIONS"]():
        lifecycle.drop(LABEL, "default")
    assert_index_matches(Player)


@once
@pytest.mark.parametrize(
    ("sql", "params", "expected"),
    [
        ("set search_path to two", None, True),
        ("/* tenant */ SET SESSION SCHEMA 'two'", None, True),
        ("SELECT 1; SET LOCAL ROLE two", None, True),
        ("RESET ALL", None, True),
        ("SELECT pg_catalog.SET_CONFIG(%s, %s, true)", ["search_path", "two"], True),
        ("SELECT * INTO TEMP league_player FROM two.league_player", None, True),
        ("ALTER TABLE league_player ENABLE ROW LEVEL SECURITY", None, True),
        ("SELECT set_config('app.user', %s, true)", ["7"], False),
        ("SET LOCAL statement_timeout = 100", None, False),
        ('UPDATE "member" SET role = %s', ["admin"], False),
    ],
)
def test_statements_that_make_the_next_read_look(sql, params, expected):
    assert may_change_visible_tables(sql, params) == expected
