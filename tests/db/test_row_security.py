"""Redis cannot enforce a policy, so a session that one binds neither reads nor writes it."""

import json

import pytest
from django.core.management import CommandError
from django.db import connection, models, transaction

from django_redis_indexer import IndexUnavailable, RedisManager, ScoreIndex
from django_redis_indexer.db import state, triggers
from django_redis_indexer.sync import writer
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player
from tests.apps.music.models import Band, Musician
from tests.support.isolation import another_process, assert_answers, committing
from tests.support.league import LABEL, command, expire_verification, forget_checks, handle
from tests.support.marks import needs_redis_server, vendor
from tests.support.work import at_once
from tests.support.writes import answered_by, held, names, rebuild, run_sql

pytestmark = [committing, vendor("postgresql"), needs_redis_server]
ENABLE = "ALTER TABLE league_player ENABLE ROW LEVEL SECURITY"
DISABLE = "RESET ROLE; ALTER TABLE league_player DISABLE ROW LEVEL SECURITY"


@pytest.fixture(autouse=True)
def policy(build, configure):
    configure(FALLBACK=True)
    Player.objects.create(pk=1, name="ann", team="red")
    Player.objects.create(pk=2, name="bob", team="blue")
    run_sql(
        "CREATE ROLE site LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO site;"
        "CREATE POLICY own ON league_player USING (team = current_setting('app.tenant', true))"
    )
    yield
    run_sql(f"{DISABLE}; DROP POLICY own ON league_player; DROP OWNED BY site; DROP ROLE site")


def become(tenant):
    run_sql("SET ROLE site")
    run_sql("SELECT set_config('app.tenant', %s, false)", [tenant])


def test_rebuild_refuses_before_it_installs_anything():
    run_sql(ENABLE)
    with (
        another_process(USER="site"),
        pytest.raises(CommandError, match='"league_player" has row-level security'),
    ):
        command("rebuild", LABEL)
    assert (triggers.installed(connection), state.labels(connection)) == ({}, [])
    become("red")
    assert assert_answers("sql") == ["ann"]


def test_a_policy_that_is_enabled_after_the_build(build, configure):
    build(Player)
    assert assert_answers("redis") == ["ann", "bob"]
    run_sql(ENABLE)
    assert assert_answers("redis") == ["ann", "bob"]  # It does not bind the owner.
    for tenant, name in (("red", "ann"), ("blue", "bob")):
        become(tenant)
        assert assert_answers("sql") == [name]
        with transaction.atomic():
            assert assert_answers("sql") == [name]
        with answered_by("sql"):
            assert Player.redis_objects.filter(name__startswith="a").exists() == (name == "ann")
    configure(FALLBACK=False)
    with pytest.raises(IndexUnavailable, match="row-level security"):
        Player.redis_objects.count()


def test_a_policy_that_another_program_enables(build, another_program):
    build(Player)
    become("red")
    assert assert_answers("redis") == ["ann", "bob"]
    another_program(ENABLE)
    expire_verification()
    assert assert_answers("sql") == ["ann"]


def test_nothing_is_synced_through_a_policy_and_the_index_catches_up(build, another_program):
    build(Player)
    become("red")
    Player.objects.update(score=1)  # The writer now has the quick path.
    before = held(Player)
    another_program(f"{ENABLE}; UPDATE league_player SET score = 2")
    Player.objects.update(score=3)
    assert assert_answers("sql") == ["ann"]
    assert held(Player) == before
    run_sql(DISABLE)
    assert assert_answers("redis") == ["ann", "bob"]
    assert_index_matches(Player)


def test_a_policy_that_begins_in_the_middle_of_a_sync(build, another_program, monkeypatch):
    def enable_first(*args):
        monkeypatch.undo()
        another_program(ENABLE)
        writer.Writer.sync(*args)

    build(Player)
    become("red")
    monkeypatch.setattr(writer.Writer, "sync", enable_first)
    Player.objects.update(score=1)
    assert len(held(Player)) == 2
    run_sql(DISABLE)
    assert assert_answers("redis") == ["ann", "bob"]


def test_the_commands_say_why(build):
    build(Player)
    run_sql(ENABLE)
    for arguments in (["verify"], ["verify", "--repair"], ["sync"], ["rebuild"]):
        with another_process(USER="site"), pytest.raises(CommandError, match="row-level security"):
            command(*arguments, LABEL)
        command(*arguments, LABEL)
    with another_process(USER="site"):
        (status,) = json.loads(command("status", "--json", LABEL))
    assert status["state"] == "unavailable"
    assert '"league_player" has row-level security' in status["detail"]
    assert command("drop", LABEL) == f"{LABEL}: dropped\n"


def test_a_bound_session_beside_the_owners_in_one_process(build, another_program):
    def as_owner():
        expire_verification()
        return assert_answers("redis")

    build(Player)
    become("red")
    assert assert_answers("redis") == ["ann", "bob"]
    another_program(ENABLE)
    assert at_once(lambda _: as_owner(), 1) == [["ann", "bob"]]
    assert assert_answers("sql") == ["ann"]


def test_a_function_that_sets_the_role(build):
    run_sql(ENABLE)
    body = "BEGIN PERFORM set_config('app.tenant', 'red', true); SET LOCAL ROLE site; END"
    run_sql(f"CREATE OR REPLACE FUNCTION enter() RETURNS void LANGUAGE plpgsql AS $$ {body} $$")
    build(Player)
    with another_process():
        assert assert_answers("redis") == ["ann", "bob"]
        with transaction.atomic():
            run_sql("SELECT enter()")
            assert assert_answers("sql") == ["ann"]


def test_a_role_that_comes_back_as_a_transaction_ends(build):
    run_sql(ENABLE)
    build(Player)
    become("red")
    with transaction.atomic():
        run_sql("SET LOCAL ROLE NONE")
        assert assert_answers("redis") == ["ann", "bob"]
    handle().require_catch_up()
    assert assert_answers("sql") == ["ann"]


def test_a_second_alias_whose_role_is_bound(build):
    run_sql(ENABLE)
    build(Player)
    name, options = connection.settings_dict["NAME"], {"options": "-c app.tenant=red"}
    with another_process("other", NAME=name, USER="site", OPTIONS=options):
        assert assert_answers("sql", "other") == ["ann"]


def test_a_role_that_stops_being_exempt(build, another_program):
    another_program(f"{ENABLE}; ALTER ROLE site BYPASSRLS")
    build(Player)
    with another_process(USER="site"):
        Player.objects.update(score=5)
        assert assert_answers("redis") == ["ann", "bob"]
        another_program("ALTER ROLE site NOBYPASSRLS")
        forget_checks()  # But another process's check is still fresh.
        assert assert_answers("sql") == []


def test_a_policy_on_a_related_table(build):
    Musician.objects.create(name="Pete", band=Band.objects.create(name="Who"))
    build(Musician)
    in_the_band = Musician.redis_objects.filter(band__name="Who")
    with answered_by("redis"):
        assert in_the_band.count() == 1
    run_sql("ALTER TABLE music_band ENABLE ROW LEVEL SECURITY")
    try:
        become("red")
        with answered_by("sql"):
            assert in_the_band.count() == Musician.objects.filter(band__name="Who").count() == 0
    finally:
        run_sql("RESET ROLE; ALTER TABLE music_band DISABLE ROW LEVEL SECURITY")


@pytest.fixture
def listed(scratch):
    """A model on a view of a view of the players."""

    class Listed(scratch.Model):
        name = models.CharField(max_length=20)
        score = models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("score"), triggers=False)

    run_sql(
        "CREATE VIEW everyone AS SELECT * FROM league_player WHERE team <> 'USER';"
        "CREATE VIEW music_listed AS SELECT id, name, score FROM everyone;"
        "ALTER VIEW everyone OWNER TO site; GRANT ALL ON music_listed TO site;"
        "CREATE FUNCTION tenant() RETURNS text RETURN current_setting('app.tenant', true)"
    )
    yield Listed
    run_sql("RESET ROLE; DROP VIEW everyone CASCADE; DROP FUNCTION tenant")


ONLY = "CREATE OR REPLACE VIEW everyone AS SELECT * FROM league_player WHERE "


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (ENABLE, "league_player has row-level security"),
        (ONLY + "team = current_setting('app.tenant', true)", "everyone reads the session's"),
        (ONLY + "team = 'red' OR current_user <> 'site'", "everyone reads the session's"),
        (ONLY + "team = tenant()", "tenant.. is not IMMUTABLE"),
    ],
    ids=["policy", "setting", "role", "function"],
)
def test_rows_that_are_hidden_behind_a_view(listed, another_program, change, reason):
    rebuild(listed)
    become("red")
    with answered_by("redis"):
        assert names(listed.redis_objects.all()) == ["ann", "bob"]
    another_program(change)
    expire_verification(listed)
    with answered_by("sql"):
        assert names(listed.redis_objects.all()) == names(listed.objects.all()) == ["ann"]
    run_sql("RESET ROLE")
    with pytest.raises(CommandError, match=reason):
        rebuild(listed)
