import json
import signal
import sys
from io import StringIO

import pytest
from django.core.management import CommandError, call_command, execute_from_command_line
from django.db import transaction

from django_redis_indexer.maintenance import lifecycle
from django_redis_indexer.storage.keys import partition_of
from tests.apps.league.models import Player, PlayerState
from tests.support import backends
from tests.support.league import (
    LABEL,
    add_players,
    backlog,
    behind_its_back,
    command,
    current_state,
    in_redis,
    in_sql,
    live_generation,
)
from tests.support.marks import needs_redis_server, once, slow
from tests.support.servers import wait_until


def status(*labels):
    return {index["model"]: index for index in json.loads(command("status", "--json", *labels))}


def test_rebuild_shows_progress_and_a_summary_unless_it_is_quiet(build):
    add_players()
    for verbosity in (1, 0):
        out, err = StringIO(), StringIO()
        call_command("redis_index", "rebuild", LABEL, stdout=out, stderr=err, verbosity=verbosity)
        assert out.getvalue().startswith("league.player: 25 rows in ") == bool(verbosity)
        assert ("25/25" in err.getvalue()) == bool(verbosity)


def test_labels_choose_apps_or_models_on_either_side_of_an_option(build):
    assert list(status("league")) == ["league.player", "league.playerstate"]
    assert list(status("league.Player")) == ["league.player"]
    assert list(status("rivals", "league.playerstate")) == ["league.playerstate", "rivals.player"]
    assert command("status", LABEL, "--json") == command("status", "--json", LABEL)


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_each_database_has_its_own_index(build):
    add_players(3)
    Player.objects.using("other").create(pk=1, name="other")
    assert "1 rows" in command("rebuild", LABEL, "--database", "other")
    assert status(LABEL)[LABEL]["state"] == "not built"
    build(Player)
    assert Player.redis_objects.using("other").get(pk=1).name == "other"
    command("drop", LABEL, "--database", "other")
    assert in_redis() == in_sql()


@once
@pytest.mark.django_db
@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ([], "required: action"),
        (["rebiuld"], "invalid choice: 'rebiuld'"),
        (["rebuild", "nowhere"], "nowhere has no index. These do: .*league.player"),
        (["drop", "league.Play"], "league.Play has no index"),
        (["drop", ""], "has no index"),
        (["rebuild", "auth.User"], "auth.User has no index"),
        (["rebuild", "--database", "nowhere"], "invalid choice: 'nowhere'"),
        (["rebuild", "--workers", "0"], "--workers goes with rebuild, and is 1 or more"),
        (["rebuild", "--workers", "two"], "invalid int value"),
        (["verify", "--workers", "2"], "--workers goes with rebuild"),
        (["rebuild", "--repair"], "--repair goes with verify"),
        (["verify", "--json"], "--json goes with status"),
        (["status", "--watch"], "--watch goes with sync"),
    ],
)
def test_bad_arguments(args, complaint):
    with pytest.raises(CommandError, match=complaint):
        command(*args)


def test_only_status_runs_in_a_transaction(build):
    with transaction.atomic():
        assert "not built" in command("status", LABEL)
        with pytest.raises(CommandError, match="cannot run in a transaction"):
            command("rebuild", LABEL)


def test_status(build):
    add_players()
    build(Player, partitions=3)
    with behind_its_back():
        Player.objects.create(pk=50)
    found = status("league")
    assert found["league.playerstate"]["state"] == "not built"
    index = found[LABEL]
    assert (index["state"], index["rows"], index["backlog"]) == ("ready", 25, 1)
    assert sum(partition["rows"] for partition in index["partitions"]) == 25
    entries = {part["name"]: part["entries"] for part in index["indexes"]}
    assert entries.pop("columns") >= 3  # It counts blocks.
    id_for = Player.redis_objects.schema.key.id_for
    teams = {(partition_of(id_for(pk), 3), pk % 3) for pk in range(1, 26)}
    assert entries.pop("rows:team:counts") == len(teams)
    assert entries.pop("unreadable") == entries.pop("large") == 0
    assert set(entries.values()) == {25}
    unowned = {part["name"] for part in index["indexes"] if not part["declaration"]}
    assert unowned == {"rows", "ids", "columns", "large", "unreadable"}
    if backends.REDIS == "server":
        for parts in (index["partitions"], index["indexes"]):
            assert sum(part["memory"] for part in parts) == index["memory"] > 25 * 50
    text = command("status", LABEL)
    assert text.startswith("league.player (default): ready, 25 rows, ")
    assert "backlog 1\n" in text
    assert "ScoreIndex('score')" in text
    assert "partition 2 on " in text
    assert backlog() == 1


def test_status_of_a_lost_or_unreachable_index(redis_server, build):
    build(Player)
    with redis_server.client() as client:
        client.flushall()
    assert status(LABEL)[LABEL]["state"] == "lost"
    redis_server.stop()
    index = status(LABEL)[LABEL]
    assert index["state"] == "unavailable"
    assert str(redis_server.port) in index["detail"]


def test_an_index_that_is_no_longer_declared_is_shown_and_can_be_dropped(build, monkeypatch):
    build(Player)
    server, key = live_generation().partitions[0]
    monkeypatch.setattr(lifecycle, "schemas", lambda: [PlayerState.redis_objects.schema])
    assert status()[LABEL]["state"] == "undeclared"
    assert command("drop", "league.Player") == "league.player: dropped\n"
    assert (list(status()), server.call("EXISTS", key)) == (["league.playerstate"], 0)


def test_a_drop_without_redis_can_be_finished_later(redis_server, build, monkeypatch):
    add_players()
    build(Player)
    with redis_server.client() as client:
        client.save()
    redis_server.stop()
    with pytest.raises(CommandError, match=f"Redis at 127.0.0.1:{redis_server.port}"):
        command("drop", LABEL)
    redis_server.start()
    command("drop", LABEL)
    with redis_server.client() as client:
        assert (client.dbsize(), current_state()) == (0, None)


def test_sync_applies_the_journal_and_goes_on_past_an_index_that_fails(build):
    build(PlayerState)
    with behind_its_back():
        PlayerState.objects.create(name="a")
    out = StringIO()
    with pytest.raises(CommandError, match=r"league\.player is not built"):
        call_command("redis_index", "sync", "league", stdout=out)
    assert out.getvalue() == "league.playerstate: 1 rows synced\n"


def manage(*args):
    sys.stderr = sys.stdout
    try:
        execute_from_command_line(["manage.py", "redis_index", "--skip-checks", *args])
    except SystemExit as exit:
        return exit.code
    return 0


@slow
def test_sync_watch_needs_no_reader_and_outlasts_a_restart(redis_server, build, spawn):
    def rows():
        return status(LABEL)[LABEL]["rows"]

    build(Player)
    watcher = spawn("tests.management.test_command:manage", "sync", "--watch", LABEL)
    with behind_its_back():
        add_players(5)
        wait_until(lambda: rows() == 5)
        redis_server.stop()
        assert watcher.receive().startswith("league.player: Redis at")
        add_players(5, first=6)
        redis_server.start()
        wait_until(lambda: rows() == 10)
    watcher.send_signal(signal.SIGINT)
    assert watcher.result() == 0


@slow
@once
@needs_redis_server
def test_verify_exits_with_1_on_drift(build, spawn):
    add_players()
    build(Player)
    live_generation().each("DEL", ":ids")
    assert spawn("tests.management.test_command:manage", "verify", LABEL).result() == 1
