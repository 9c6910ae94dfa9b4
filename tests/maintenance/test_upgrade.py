"""The upgrade from each released commit, whose code runs in a process of its own.

These tests use only the public API, the commands and what the servers hold.
"""

import io
import json
import os
import subprocess
import tarfile
import time
from contextlib import closing
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from tests.db.test_copies import in_a_copy, second_server  # noqa: F401
from tests.support import released as new
from tests.support.children import ROOT
from tests.support.isolation import snapshot
from tests.support.league import command
from tests.support.marks import missing, needs_redis_server, once, require_program, slow, vendor
from tests.support.servers import wait_until

pytestmark = needs_redis_server
APP, LABEL = "django_redis_indexer", "catalog.item"
REDIS, SQL = ["redis"], ["sql"]


class Release(NamedTuple):
    commit: str
    keys: str  # The pattern of its layout.


FIRST = Release("183020d", "dri:1:*")  # Its code is stopped before an upgrade.
PREVIOUS = Release("ad68f26", "dri:2:*")  # Its code may run throughout.
RELEASES = [FIRST, PREVIOUS]
from_every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda each: each.commit)


@pytest.fixture
def release():
    return PREVIOUS


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    @cache
    def checkout(commit):
        require_program("git")
        archive = subprocess.run(["git", "archive", commit, APP], cwd=ROOT, capture_output=True)
        if archive.returncode:
            missing(f"A clone with commit {commit}")
        directory = tmp_path_factory.mktemp(commit)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # Since Python 3.11.4.
            tar.extractall(directory)
        return directory

    return checkout


class Old:
    """Its methods are the functions of released.py. A failure is on the child's stderr."""

    def __init__(self, child):
        self.child = child

    def __getattr__(self, name):
        return lambda *args: self.reply(json.dumps([name, *args]))

    def reply(self, line):
        self.child.send(line)
        return json.loads(self.child.receive())

    def stop(self):
        self.child.kill()
        self.child.wait()


@pytest.fixture
def use_triggers():
    return True


@pytest.fixture
def start(checkout, redis_server, build, spawn, configure, use_triggers, caplog):
    """`start(release)` runs its code. Before the test, the database has none of the tables."""

    def start(release):
        package = checkout(release.commit)
        paths = {"PYTHONPATH": f"{package}{os.pathsep}{ROOT}", "PYTHONSAFEPATH": "1"}
        with patch.dict(os.environ, paths):
            apps = {"INSTALLED_APPS": [APP, "tests.apps.catalog"]}
            old = Old(spawn("tests.support.released:serve", settings=apps))
        assert old.location().startswith(str(package))
        return old

    configure(FALLBACK=True, TRIGGERS=use_triggers)
    call_command("migrate", APP, "zero", verbosity=0)
    yield start
    migrate()
    # A sync never raises, but it logs the traceback of what it did not expect.
    assert [record for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture
def unbuilt(start, release):
    old = start(release)
    old.manage("migrate", APP)
    old.add_items(25)
    return old


@pytest.fixture
def old(unbuilt, release, client):
    unbuilt.manage("redis_index", "rebuild")
    assert unbuilt.read() == REDIS
    assert client.keys(release.keys)
    return unbuilt


@pytest.fixture
def client(redis_server):
    with redis_server.client(decode_responses=True) as client:
        yield client


def migrate():
    call_command("migrate", APP, verbosity=0)


def rebuild(meanwhile):
    """Call a function when the progress bar appears, which is after some rows have been copied."""
    calls = [meanwhile]

    class Terminal(io.StringIO):
        def write(self, text):
            if calls:
                calls.pop()()
            return super().write(text)

    streams = {"stdout": io.StringIO(), "stderr": Terminal()}
    call_command("redis_index", "rebuild", "--outdated", LABEL, **streams)
    assert not calls


def status():
    (found,) = json.loads(command("status", "--json", LABEL))
    return found


def run_sql(sql):
    """Go straight to the driver, so that only triggers notice."""
    connection.ensure_connection()
    with closing(connection.connection.cursor()) as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall()) if cursor.description else None


def write_as_another_program():
    run_sql("UPDATE catalog_item SET stock = stock + 1")


def trigger_definitions():
    sql = {
        "sqlite": "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'",
        "postgresql": "SELECT proname, prosrc, pg_get_triggerdef(t.oid) FROM pg_proc p "
        "LEFT JOIN pg_trigger t ON tgfoid = p.oid",
        "mysql": "SELECT trigger_name, action_statement FROM information_schema.triggers "
        "WHERE trigger_schema = DATABASE()",
    }[connection.vendor]
    return sorted(row for row in run_sql(sql) if row[0].startswith("redis_indexer_"))


def lasting_keys(client, pattern="*"):
    """Leases are left out, since they expire by themselves."""
    return [key for key in client.keys(pattern) if ":lease:" not in key]


def old_keys(client):
    return [key for each in RELEASES for key in lasting_keys(client, each.keys)]


def all_see_all_writes(*sides, bulk=True):
    """Each side is some code, and who must answer for it."""
    for writer, _ in (*sides, sides[0]):
        for write in [writer.write, writer.write_in_bulk][: 1 + bulk]:
            write()
            assert [code.read() for code, _ in sides] == [source for _, source in sides]


def assert_upgraded(client):
    """The index is right, and what the servers hold is as after a first build."""
    new.write()
    assert new.read() == REDIS
    assert "clean" in command("verify", LABEL)
    assert (status()["state"], status()["backlog"], old_keys(client)) == ("ready", 0, [])
    upgraded = trigger_definitions()
    command("drop", LABEL)
    assert (lasting_keys(client), trigger_definitions()) == ([], [])
    command("rebuild", LABEL)
    assert trigger_definitions() == upgraded


@slow
@from_every_release
def test_old_code_is_stopped_first(old, client):
    old.write()
    old.stop()
    write_as_another_program()
    all_see_all_writes((new, SQL))
    migrate()
    assert status()["state"] == "outdated"
    all_see_all_writes((new, SQL))
    rebuild(meanwhile=lambda: all_see_all_writes((new, SQL)))
    all_see_all_writes((new, REDIS))
    assert trigger_definitions()
    assert_upgraded(client)


@pytest.mark.parametrize("use_triggers", [True, pytest.param(False, marks=slow)])
def test_old_code_runs_through_each_stage(old, client, use_triggers):
    def side_by_side(old_source, new_source):
        if use_triggers:
            write_as_another_program()
        all_see_all_writes((new, new_source), (old, old_source), bulk=use_triggers)

    old.ask_what_no_index_answers()
    assert client.keys("dri:2:*:usage:*")
    side_by_side(REDIS, SQL)
    migrate()
    side_by_side(REDIS, SQL)
    rebuild(meanwhile=lambda: side_by_side(REDIS, SQL))
    assert old_keys(client) == []
    assert (old.read(), new.read()) == (SQL, REDIS)
    old.manage("migrate", APP)  # As a server does that starts with the old code.
    side_by_side(SQL, REDIS)

    old.ask_what_no_index_answers()
    new.ask_what_no_index_answers()
    old.stop()
    assert "up to date" in command("rebuild", "--outdated", LABEL)
    assert "suffix=True" in command("advise", LABEL)
    assert_upgraded(client)


@slow
def test_old_code_writes_and_reads_throughout_a_rebuild(old, client):
    assert old.write_and_read_until_told() == "started"
    migrate()
    command("rebuild", "--outdated", LABEL)
    assert old.reply("stop") >= 1
    assert new.read() == REDIS
    all_see_all_writes((new, REDIS), (old, SQL))
    assert_upgraded(client)


@slow
def test_old_code_learns_of_the_writes_that_it_missed_without_its_triggers(old, client):
    """They are gone after some migrations, and the new build brings them back."""
    drop = "DROP FUNCTION {}() CASCADE" if connection.vendor == "postgresql" else "DROP TRIGGER {}"
    for name in {name for name, *_ in trigger_definitions()}:
        run_sql(drop.format(name))
    write_as_another_program()
    time.sleep(2)  # A reader may take so long to notice.
    assert old.read() == SQL
    migrate()
    rebuild(meanwhile=lambda: wait_until(lambda: old.read() == REDIS))
    assert_upgraded(client)


@slow
def test_a_rebuild_that_is_interrupted_leaves_old_code_its_index(old, client):
    def interrupt():
        raise KeyboardInterrupt

    before = trigger_definitions()
    with pytest.raises(KeyboardInterrupt):
        rebuild(meanwhile=interrupt)
    assert trigger_definitions() == before
    assert set(client.keys("*:rows")) <= set(old_keys(client))
    all_see_all_writes((new, SQL), (old, REDIS))


@slow
@vendor("postgresql", "mysql")
def test_new_code_trims_the_journal_while_the_old_layout_is_live(old, monkeypatch):
    monkeypatch.setattr("django_redis_indexer.db.journal.KEEP", 5)
    monkeypatch.setattr("django_redis_indexer.sync.chores.by_chance", bool)
    write_as_another_program()
    for _ in range(5):
        new.write_in_bulk()
    assert run_sql("SELECT COUNT(*) FROM redis_indexer_journal")[0][0] <= 10
    all_see_all_writes((new, SQL), (old, REDIS))


@slow
def test_each_side_mends_only_its_own_layout(old, client):
    def lose_everything(mender):
        client.flushall()
        for code in (new, old):
            code.write()
            code.read()
        wait_until(lambda: mender.read() == REDIS and not status()["rebuilding"])

    def lose_the_new_build():
        client.flushall()
        old.write()

    lose_everything(old)
    all_see_all_writes((new, SQL), (old, REDIS))
    rebuild(meanwhile=lose_the_new_build)  # Both now build, and the second has to wait.
    all_see_all_writes((new, REDIS), (old, SQL))
    lose_everything(new)
    all_see_all_writes((new, REDIS), (old, SQL))
    assert_upgraded(client)


@slow
@from_every_release
def test_going_back(old, client, release):
    migrate()
    command("rebuild", LABEL)
    write_as_another_program()
    old.manage("redis_index", "rebuild")
    all_see_all_writes((old, REDIS), *[(new, SQL)] * (release == PREVIOUS))
    assert set(client.keys("*:rows")) <= set(old_keys(client))
    old.manage("redis_index", "verify")


@slow
@pytest.mark.parametrize("release", [FIRST])
def test_the_previous_release_was_migrated_to_and_never_rebuilt(old, start, client):
    old.stop()
    previous = start(PREVIOUS)
    previous.manage("migrate", APP)
    assert client.keys("*:owner:*")
    migrate()
    rebuild(meanwhile=lambda: all_see_all_writes((new, SQL), (previous, SQL)))
    assert_upgraded(client)


@slow
@once
@from_every_release
def test_a_first_build_that_old_code_never_finished_leaves_no_keys(unbuilt, client):
    assert unbuilt.start_a_build() == "paused"
    unbuilt.stop()
    assert old_keys(client)
    migrate()
    command("rebuild", LABEL)
    assert_upgraded(client)


@slow
@from_every_release
@pytest.mark.parametrize("next_step", ["rebuild --outdated", "drop"])
def test_what_a_failed_clean_up_left_goes_with_the_next_step(old, client, next_step):
    old.stop()
    migrate()
    with pytest.raises(CommandError, match="no permissions"):
        rebuild(meanwhile=lambda: client.execute_command("ACL SETUSER default -unlink -del"))
    client.execute_command("ACL SETUSER default +unlink +del")
    all_see_all_writes((new, REDIS))
    command(*next_step.split(), LABEL)
    assert old_keys(client) == []
    command("rebuild", "--outdated", LABEL)
    assert_upgraded(client)


@slow
@from_every_release
def test_drop_needs_no_rebuild_first(old, client):
    old.stop()
    migrate()
    command("drop", LABEL)
    assert (old_keys(client), trigger_definitions()) == ([], [])


@slow
@from_every_release
@pytest.mark.parametrize("step", ["rebuild", "drop"])
def test_a_dump_from_before_the_upgrade_leaves_the_original_alone(old, in_a_copy, step):
    def upgrade():
        migrate()
        command("rebuild", LABEL)
        before.update(snapshot("*}:rows"))

    old.stop()
    before = {}
    with in_a_copy(meanwhile=upgrade):
        migrate()
        command(step, LABEL)
        command("rebuild", LABEL)
        all_see_all_writes((new, REDIS))
        command("drop", LABEL)
    assert snapshot("*}:rows") == before != {}


@slow
@once
@from_every_release
def test_prune_finds_the_old_layout_of_another_epoch(old, client):
    assert "no keys of other epochs" in command("prune", "--delete", LABEL)
    assert old.read() == REDIS
    old.stop()
    migrate()
    run_sql("DELETE FROM redis_indexer_state")  # As a backup from before the first build would.
    command("rebuild", LABEL)
    assert "kept" in command("prune", "--delete", LABEL)
    for key in old_keys(client):
        if key.endswith("}"):  # As if it had not been used for long.
            client.hdel(key, "born", "verified_at", "stamp", "heard_at")
    assert "deleted" in command("prune", "--delete", LABEL)
    assert_upgraded(client)
