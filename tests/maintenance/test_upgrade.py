"""The upgrade from the released commit, whose code runs in a process beside this one's."""

import io
import json
import os
import subprocess
import tarfile
from contextlib import suppress
from unittest.mock import patch

import pytest
from django.core.management import call_command
from django.db import connection

from django_redis_indexer.db import state, tables, triggers
from django_redis_indexer.db.connections import execute
from django_redis_indexer.maintenance import leftovers
from django_redis_indexer.maintenance.verify import verify
from django_redis_indexer.storage.keys import LAYOUT_VERSION
from django_redis_indexer.sync import rebuild
from tests.support import released as new
from tests.support.children import ROOT
from tests.support.fixtures import backlog_of
from tests.support.league import command, configure
from tests.support.marks import missing, needs_redis_server, once, require_program, slow

pytestmark = needs_redis_server
COMMIT, APP, LABEL = "183020d", "django_redis_indexer", "catalog.item"
REDIS, SQL = ["redis"], ["sql"]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    require_program("git")
    archive = subprocess.run(["git", "archive", COMMIT, APP], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"A clone with commit {COMMIT}")
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # Since Python 3.11.4.
        tar.extractall(directory)
    return directory


class Old:
    """Its methods are the functions of released.py. A failure is on the child's stderr."""

    def __init__(self, child):
        self.child = child

    def __getattr__(self, name):
        return lambda *args: self.reply(json.dumps([name, *args]))

    def reply(self, line):
        self.child.send(line)
        return json.loads(self.child.receive())


@pytest.fixture
def start_old(package, redis_server, build, spawn, settings, caplog):
    def start():
        paths = {"PYTHONPATH": f"{package}{os.pathsep}{ROOT}", "PYTHONSAFEPATH": "1"}
        with patch.dict(os.environ, paths):
            apps = {"INSTALLED_APPS": [APP, "tests.apps.catalog"]}
            old = Old(spawn("tests.support.released:serve", settings=apps))
        assert old.layout() == 1
        return old

    configure(settings, FALLBACK=True)
    yield start
    # A sync never raises, but it logs the traceback of what it did not expect.
    assert [record for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture
def unbuilt(start_old):
    """The released code, with tables that its own migration has made."""
    call_command("migrate", APP, "zero", verbosity=0)
    assert not tables.exist(connection)
    try:
        old = start_old()
        old.manage("migrate", APP)
        old.add_items(25)
        yield old
    finally:
        migrate()


@pytest.fixture
def old(unbuilt):
    unbuilt.manage("redis_index", "rebuild")
    assert unbuilt.read() == REDIS
    return unbuilt


@pytest.fixture
def client(redis_server):
    with redis_server.client() as client:
        yield client


def migrate():
    call_command("migrate", APP, verbosity=0)


def live():
    return state.read(connection, LABEL).live


def side_by_side(old, layout):
    """Each release writes and both see it, from Redis if the live generation has their layout."""
    sources = (REDIS, SQL) if layout == 1 else (SQL, REDIS)
    for write in (new.write, old.write, new.write):
        write()
        assert (old.read(), new.read()) == sources
    old.wait_for_menders()
    new.wait_for_menders()
    assert live().layout == layout


def stray_keys(client):
    """Return all but the live generation's keys, and those that expire."""
    own = state.read(connection, LABEL)
    keys = (key.decode() for key in client.scan_iter())
    start, part = f"{own.live.prefix}:1:", f":{own.epoch}:{own.live.number}:{{"
    lasting = (k for k in keys if ":lease:" not in k and ":usage:" not in k)
    return [k for k in lasting if not (k.startswith(start) and part in k)]


def assert_upgraded(old, client):
    side_by_side(old, LAYOUT_VERSION)
    assert verify(new.handle()).clean
    assert (stray_keys(client), backlog_of(LABEL)) == ([], 0)


def trigger_definitions():
    sql = {
        "sqlite": "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'",
        "postgresql": "SELECT proname, prosrc, pg_get_triggerdef(t.oid) FROM pg_proc p "
        "LEFT JOIN pg_trigger t ON tgfoid = p.oid",
        "mysql": "SELECT trigger_name, action_statement FROM information_schema.triggers "
        "WHERE trigger_schema = DATABASE()",
    }[connection.vendor]
    return sorted(row for row in execute(connection, sql) if row[0].startswith(triggers.PREFIX))


def test_each_stage_of_the_upgrade(old, client):
    def leave_changes_in_the_journal():
        old.write_without_syncing()
        assert backlog_of(LABEL)

    leave_changes_in_the_journal()
    assert new.read() == SQL
    assert "outdated" in command("status", LABEL)
    side_by_side(old, 1)

    leave_changes_in_the_journal()
    migrate()
    side_by_side(old, 1)

    leave_changes_in_the_journal()
    steps = [lambda: side_by_side(old, 1)] * 2
    with patch.object(rebuild, "BATCH", 10):
        rebuild.rebuild(new.handle(), progress=lambda rows: steps and steps.pop()())
    assert (steps, stray_keys(client)) == ([], [])
    assert (old.read(), new.read()) == (SQL, REDIS)
    old.manage("migrate", APP)  # As a server does that starts with the old code.
    assert_upgraded(old, client)

    upgraded = trigger_definitions()
    command("drop", LABEL)
    assert (client.keys(), trigger_definitions()) == ([], [])
    command("rebuild", LABEL)
    assert upgraded == trigger_definitions() != []


@slow
def test_old_code_writes_and_reads_throughout_a_rebuild(old, client):
    assert old.write_and_read_until_told() == "started"
    migrate()
    command("rebuild", LABEL)
    assert old.reply("stop") >= 1
    assert new.read() == REDIS
    assert_upgraded(old, client)


@slow
def test_old_code_mends_its_own_layout_and_never_takes_the_index_back(old, client):
    def lose_everything():
        client.flushall()
        for release in (new, old):
            release.write()
            release.read()
            release.wait_for_menders()

    lose_everything()
    side_by_side(old, 1)

    losses = [lose_everything]  # Both releases now build, and whichever is second has to wait.
    with patch.object(rebuild, "BATCH", 10), patch.object(rebuild, "RETRY_SECONDS", 0):
        old.see_state()
        rebuild.rebuild(new.handle(), progress=lambda rows: losses and losses.pop()())
    assert old.replace_what_was_seen() == 0
    assert_upgraded(old, client)

    lose_everything()
    assert_upgraded(old, client)


@slow
@once
def test_the_old_code_can_be_deployed_again(old, client):
    command("rebuild", LABEL)
    new.write_without_syncing()
    old.manage("redis_index", "rebuild")
    side_by_side(old, 1)
    assert stray_keys(client) == []
    old.manage("redis_index", "verify")


@slow
@once
def test_a_first_build_that_the_old_code_never_finished_leaves_no_keys(unbuilt, start_old, client):
    assert unbuilt.pausing_rebuild() == "paused"
    unbuilt.child.kill()
    assert client.keys("*:rows")
    command("rebuild", LABEL)
    assert_upgraded(start_old(), client)


def interrupted_upgrade():
    """The builder dies just after it has switched, and before it has deleted the old keys."""
    dying = patch.object(rebuild._Build, "_clean_up", side_effect=KeyboardInterrupt)
    with dying, suppress(KeyboardInterrupt):
        rebuild.rebuild(new.handle())
    assert live().layout == LAYOUT_VERSION


@slow
@once
@pytest.mark.parametrize("action", ["rebuild", "drop"])
def test_the_keys_that_an_interrupted_upgrade_left_go_with_the_next(old, client, action):
    interrupted_upgrade()
    assert client.keys("dri:1:*")
    side_by_side(old, LAYOUT_VERSION)
    command(action, LABEL)
    assert client.keys("dri:1:*") == []


@slow
@once
def test_prune_finds_the_old_layout_of_another_epoch(old, client, monkeypatch):
    monkeypatch.setattr(leftovers, "IDLE_SECONDS", 0)
    assert "no keys of other epochs" in command("prune", "--delete", LABEL)
    assert old.read() == REDIS
    state.delete(connection, LABEL)  # As when a backup from before the first build is restored.
    command("rebuild", LABEL)
    assert stray_keys(client)
    assert "deleted" in command("prune", "--delete", LABEL)
    assert_upgraded(old, client)
