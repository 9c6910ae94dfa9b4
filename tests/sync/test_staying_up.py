"""Search goes on through restarts, deploys, migrations and rows that cannot be read."""

import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest
from django.core.management import CommandError
from django.db import connection, models, transaction
from django.test.utils import CaptureQueriesContext

from django_redis_indexer import (
    IndexUnavailable,
    LexIndex,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from django_redis_indexer.db import journal, triggers
from django_redis_indexer.db.connections import execute
from django_redis_indexer.db.tables import JOURNAL
from django_redis_indexer.query.sql import in_python
from django_redis_indexer.storage.server import Server
from django_redis_indexer.sync import catchup, chores, health
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player
from tests.support.fixtures import join_recovery
from tests.support.league import (
    LABEL,
    add_players,
    behind_its_back,
    command,
    current_state,
    declared,
    expire_verification,
    handle,
    in_redis,
    in_sql,
)
from tests.support.marks import needs_redis_server, once, slow, vendor
from tests.support.servers import MariaDBServer, RedisServer
from tests.support.work import committing, rows_read
from tests.support.writes import answered_by, rebuild, run_sql

pytestmark = committing
OLD = WordIndex("name"), ScoreIndex("score")


@pytest.fixture(autouse=True)
def too_large_for_python(monkeypatch):
    monkeypatch.setattr(in_python, "MAX_EVALUATED", 10)
    monkeypatch.setattr(chores, "AUDIT_SECONDS", 10**9)


def restart_from(server, change):
    with server.client() as client:
        client.save()
    change()
    server.stop()
    server.start()


def test_after_a_restart_only_the_missed_rows_are_read(redis_server, players):
    def change():
        Player.objects.filter(pk__lte=3).update(score=50)
        Player.objects.get(pk=4).delete()
        Player.objects.create(pk=60)

    before = current_state()
    restart_from(redis_server, change)
    expire_verification()
    with rows_read() as ids:
        assert in_redis() == in_sql()
    assert (len(set(ids)), current_state()) == (5, before)
    assert_index_matches(Player)


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
def test_searches_go_on_while_redis_refuses_writes(redis_server, build, configure, setting):
    configure(FALLBACK=True)
    add_players(50)
    with declared(*OLD):
        build(Player)
        with redis_server.client() as client:
            client.config_set(setting, 1)
        Player.objects.filter(pk__in=[3, 7]).update(name="ada lovelace")
        Player.objects.filter(pk=7).delete()
        assert [row.pk for row in Player.redis_objects.search("lovelace")] == [3]


def test_a_transaction_searches_while_no_other_session_can_catch_up(build, monkeypatch):
    """As when the writers that wait for its locks have taken a pool's other connections."""
    add_players(50)
    monkeypatch.setattr(in_python, "WAIT_SECONDS", 0)
    monkeypatch.setattr(in_python, "MAX_LOADED", 7)
    with declared(*OLD), patch.object(health, "start_recovery"):
        build(Player)
        journal.add(connection, LABEL, [journal.Event("", journal.EVERY_ROW)])
        with transaction.atomic():
            Player.objects.filter(pk__in=[3, 30]).update(name="ada lovelace")
            inside = list(Player.redis_objects.search("lovelace").values_list("pk", "search_rank"))
        after = list(Player.redis_objects.search("lovelace").values_list("pk", "search_rank"))
    assert [pk for pk, _ in inside] == [30, 3]
    assert dict(inside) == pytest.approx(dict(after))


@slow
@once
def test_a_code_that_is_given_out_again_is_not_taken_for_its_old_value(redis_server, build):
    def teams():
        return Player.redis_objects.filter(score__gte=1).facets("team")["team"]

    def change():
        Player.objects.filter(pk=1).update(team="first")
        assert teams()["first"] == 1
        with behind_its_back():
            Player.objects.filter(pk=1).update(team="second")

    add_players(3000)
    build(Player)
    restart_from(redis_server, change)
    expire_verification()
    assert (teams().get("first"), teams().get("second")) == (None, 1)


@slow
@once
def test_a_position_does_not_pass_writes_that_redis_has_lost(redis_server, players):
    def lose_them(work, *args, **kwargs):
        setattr(catchup.CatchUp, "_advance", advance)  # noqa: B010
        redis_server.stop()
        redis_server.start()
        advance(work, *args, **kwargs)

    advance = catchup.CatchUp._advance
    with redis_server.client() as client:
        client.save()
    with patch.object(catchup.CatchUp, "_advance", lose_them):
        Player.objects.update(score=80)
    expire_verification()
    assert in_redis() == in_sql()


@slow
@once
def test_one_of_two_servers_goes_back_to_a_snapshot(redis_server, build, configure):
    with RedisServer() as second:
        configure(URL=[redis_server.url, second.url])
        add_players()
        build(Player, partitions=4)
        restart_from(second, lambda: Player.objects.update(score=80))
        expire_verification()
        assert in_redis() == in_sql()
        assert_index_matches(Player)


@once
def test_a_server_that_tells_nothing_of_itself_is_used(redis_server, build):
    with redis_server.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-info")
    add_players()
    build(Player)
    with patch.object(Server, "info", lambda server: {"role": "master"}):
        Player.objects.update(score=1)
    expire_verification()
    assert in_redis() == in_sql()


def searched():
    found = Player.redis_objects.search("player").filter(score__gte=3).order_by("pk")
    expected = Player.objects.filter(name__startswith="player", score__gte=3).order_by("pk")
    assert list(found.values_list("pk", "name", "team")) == list(
        expected.values_list("pk", "name", "team")
    )
    assert [row.team for row in found] == [row.team for row in expected]
    assert found.count() == len(expected) > 10


RELEASES = {
    "an index added": ((SetIndex("team"), *OLD), {}),
    "an index added to a field that has one": ((LexIndex("name"), *OLD, SetIndex("score")), {}),
    "a word index added": ((WordIndex("team"), *OLD), {}),
    "an index removed": (OLD[:1], {}),
    "a field stored": (OLD, {"store": "__all__"}),
}


@slow
@needs_redis_server
@pytest.mark.parametrize("name", RELEASES)
def test_both_releases_of_a_deploy_search(build, configure, name):
    def each_writes_and_both_search():
        for writer in (OLD, {}), RELEASES[name]:
            with declared(*writer[0], **writer[1]):
                pk = Player.objects.order_by("pk").last().pk
                Player.objects.create(pk=pk + 1, name="player late", team="late", score=5)
                Player.objects.filter(pk=pk - 20).update(name="retired")
            for indexes, options in (OLD, {}), RELEASES[name]:
                with declared(*indexes, **options):
                    searched()

    configure(FALLBACK=True)
    add_players(40)
    with declared(*OLD):
        build(Player)
    each_writes_and_both_search()
    with declared(*RELEASES[name][0], **RELEASES[name][1]):
        assert "outdated" in command("status", LABEL)
        assert "rows in" in command("rebuild", "--outdated", LABEL)
        assert "up to date" in command("rebuild", "--outdated", LABEL)
    each_writes_and_both_search()
    with declared(*RELEASES[name][0], **RELEASES[name][1]):
        assert_index_matches(Player)


@slow
@needs_redis_server
@once
def test_new_code_reads_the_indexes_that_are_live_from_redis(build, configure):
    add_players(3000)
    with declared(*OLD):
        build(Player)
    with declared(LexIndex("team"), *OLD, store="__all__"):
        rows = Player.redis_objects
        with answered_by("redis"):
            Player.objects.filter(pk=1).update(name="player one")
            searched()
            assert rows.aggregate(top=models.Max("score")) == {"top": 6}
        for query in (
            rows.filter(team="team 1").count,
            lambda: rows.facets("team"),
            lambda: list(rows.order_by("team")),
            lambda: rows.aggregate(models.Max("team")),
        ):
            with pytest.raises(IndexUnavailable, match="lacks an index"):
                query()
        configure(FALLBACK=True)
        assert Player.redis_objects.search("player").filter(team="team 1").count() == 1000


def test_rebuild_outdated_builds_only_what_needs_it(build, monkeypatch):
    def rebuilds():
        before = current_state()
        command("rebuild", "--outdated", LABEL)
        assert in_redis() == in_sql()
        return current_state() != before

    add_players()
    assert [rebuilds(), rebuilds()] == [True, False]
    name = next(iter(triggers.installed(connection, LABEL)))
    run_sql(
        f"DROP FUNCTION {name} CASCADE"
        if connection.vendor == "postgresql"
        else f"DROP TRIGGER {name}"
    )
    Player.objects.create(pk=50)
    join_recovery()
    assert not rebuilds()
    monkeypatch.setattr(Player.redis_objects.schema, "partitions", 2)
    assert [rebuilds(), rebuilds()] == [True, False]
    handle().known.each("DEL", ":ids")
    assert [rebuilds(), rebuilds()] == [True, False]


@vendor("postgresql", "sqlite")
def test_changes_to_other_tables_and_columns_read_no_row(players):
    run_sql("CREATE TABLE league_visit (id integer)")
    try:
        with rows_read() as ids:
            run_sql("ALTER TABLE league_visit ADD COLUMN who bigint REFERENCES league_player(id)")
            run_sql("ALTER TABLE league_player ADD COLUMN type integer")
            run_sql("ALTER TABLE league_player DROP COLUMN type")
            expire_verification()
            assert in_redis() == in_sql()
    finally:
        run_sql("DROP TABLE league_visit")
    assert ids == []


def test_a_search_that_must_raise_reads_no_row(transactional_db, configure):
    configure(FALLBACK=True, URL="redis://127.0.0.1:1/0")
    add_players()
    refusal = pytest.raises(IndexUnavailable, match="not built")
    with declared(*OLD), CaptureQueriesContext(connection) as log, refusal:
        Player.redis_objects.search("player").count()
    assert [query for query in log if "league_player" in query["sql"]] == []


@vendor("postgresql")
def test_a_refused_trigger_is_reported_at_once(scratch, monkeypatch):
    class Block(scratch.Model):
        redis_objects = RedisManager()

    scratch.create()
    run_sql("CREATE USER site; GRANT CREATE ON SCHEMA public TO site")
    run_sql("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO site")
    try:
        with monkeypatch.context() as limited, patch.object(triggers.time, "sleep") as sleep:
            limited.setitem(connection.settings_dict, "USER", "site")
            with pytest.raises(CommandError, match=r"denied for table music_block.*needs TRIGGER"):
                rebuild(Block)
        sleep.assert_not_called()
    finally:
        run_sql("DROP OWNED BY site; DROP USER site")


@vendor("mysql")
def test_binary_logging_is_named_with_the_privilege_that_it_needs(transactional_db, monkeypatch):
    with MariaDBServer("--log-bin") as server, monkeypatch.context() as moved:
        for name, value in (server.settings("shop") | {"USER": "site"}).items():
            moved.setitem(connection.settings_dict, name, value)
        server.execute(
            "CREATE USER site@localhost; GRANT ALL ON shop.* TO site@localhost;"
            "CREATE TABLE league_player (id int PRIMARY KEY, name text, team text, score int)",
            "shop",
        )
        connection.close()
        try:
            with pytest.raises(CommandError, match=r"SUPER privilege.*log_bin_trust"):
                rebuild(Player)
        finally:
            connection.close()


@vendor("postgresql")
def test_writes_succeed_when_the_journals_sequence_was_left_behind(players):
    """Logical replication copies rows, and not sequences."""
    Player.objects.update(score=1)
    sequence = f"pg_get_serial_sequence('{JOURNAL}', 'id')"
    run_sql(f"SELECT setval({sequence}, min(id), false) FROM {JOURNAL}")
    with transaction.atomic():
        Player.objects.update(score=2)
    assert in_redis() == in_sql()


@vendor("sqlite")
def test_writes_succeed_with_an_untrusted_schema(players, tmp_path):
    """In a file of its own, since SQLite refuses the schemas of Django's JSON fields outright."""
    ours = "tbl_name IN ('league_player', 'redis_indexer_journal') ORDER BY type <> 'table'"
    definitions = execute(connection, f"SELECT sql FROM sqlite_master WHERE {ours}")
    with closing(sqlite3.connect(tmp_path / "db")) as other:
        other.executescript(";".join(sql for (sql,) in definitions))
        other.executescript(
            "PRAGMA trusted_schema = OFF; INSERT INTO league_player VALUES (1, '', '', 0);"
            "UPDATE league_player SET score = 3; DELETE FROM league_player"
        )
        assert other.execute(f"SELECT row_key FROM {JOURNAL}").fetchall() == [("[1]",)] * 3


@needs_redis_server
@vendor("postgresql", "mysql")
def test_a_transaction_searches_its_own_writes_when_the_journal_cannot_tell(build, another_program):
    add_players()
    with declared(*OLD):
        build(Player)
        another_program(f"DELETE FROM {JOURNAL}")
        with transaction.atomic():
            Player(pk=1, name="edited").save()
            assert Player.redis_objects.search("edited").count() == 1
        join_recovery()


@needs_redis_server
@once
def test_a_release_alone_keeps_up_an_index_that_it_does_not_declare(build):
    add_players(40)
    with declared(*OLD, LexIndex("team", per="score")):
        build(Player)
    with declared(*OLD), answered_by("redis"):
        Player.objects.update(team="moved")
        Player.objects.create(pk=50, name="player new", score=4)
        searched()
    with declared(*OLD, LexIndex("team", per="score")):
        assert_index_matches(Player)


@needs_redis_server
@vendor("postgresql", "sqlite")
@pytest.mark.parametrize("indexed", [False, True], ids=["stored", "indexed"])
def test_search_outlasts_the_removal_of_a_field(scratch, another_program, indexed):
    class Note(scratch.Model):
        title = models.CharField(max_length=30)
        extra = models.IntegerField(null=True)
        redis_objects = RedisManager(
            WordIndex("title"), *[ScoreIndex("extra")] * indexed, store="__all__"
        )

    scratch.create()
    Note.objects.bulk_create(Note(title="old") for _ in range(20))
    rebuild(Note)
    Note._meta.local_fields.remove(Note._meta.get_field("extra"))
    Note._meta._expire_cache()
    RedisManager(WordIndex("title"), store="__all__").contribute_to_class(Note, "redis_objects")
    run_sql("ALTER TABLE music_note DROP COLUMN extra")
    Note.objects.create(title="new")
    assert [note.title for note in Note.redis_objects.search("new")] == ["new"]
    assert list(Note.redis_objects.search("old").values_list("title")) == [("old",)] * 20
