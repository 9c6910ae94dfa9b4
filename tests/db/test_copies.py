"""A copy of the database with the same name, the same Redis and the same PREFIX."""

import json
from contextlib import ExitStack, contextmanager

import pytest
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection, connections
from django.test import override_settings

from django_redis_indexer.db import identity
from django_redis_indexer.db.identity import Identity
from django_redis_indexer.storage.topology import topology
from django_redis_indexer.testing import assert_index_matches
from tests.apps.league.models import Player
from tests.support import backends
from tests.support.database_copies import PhysicalCopy, restart, restore_dump, swap_sqlite_file
from tests.support.fixtures import join_recovery
from tests.support.isolation import (
    another_process,
    assert_answers,
    committing,
    snapshot,
)
from tests.support.league import LABEL, command, current_state
from tests.support.marks import needs_redis_server, once, vendor
from tests.support.servers import MariaDBServer, PostgresServer, wait_until

pytestmark = [committing, needs_redis_server]


@pytest.fixture(scope="module")
def second_server(database_server):
    if not database_server:
        yield None
        return
    postgres = backends.DATABASE == "postgresql"
    with PostgresServer() if postgres else MariaDBServer("--server-id=2") as server:
        yield server


@pytest.fixture
def production(redis_server, build, configure):
    """Return the pattern of its keys."""
    configure(FALLBACK=True)
    Player.objects.create(pk=1, name="production")
    build(Player)
    assert_answers("redis")
    return f"*:{current_state().epoch}:*"


@pytest.fixture
def in_a_copy(database_server, second_server):
    """Restore a dump elsewhere, and run a block as a process that is connected to it."""

    @contextmanager
    def in_a_copy(meanwhile=lambda: None):
        with ExitStack() as cleanup:
            if database_server:
                changes = restore_dump(database_server, second_server)
                meanwhile()
            else:
                changes = {}
                swap_sqlite_file(cleanup, meanwhile)
            cleanup.enter_context(another_process(**changes))
            yield

    return in_a_copy


def write_and_read():
    Player.objects.update(name="copy")
    assert [player.name for player in Player.redis_objects.all()] == ["copy"]
    join_recovery()


def rebuild_with_another_prefix():
    with override_settings(REDIS_INDEXER=settings.REDIS_INDEXER | {"PREFIX": "staging"}):
        command("rebuild", LABEL)
        assert_answers("redis")


FIRST_STEPS = {
    "read": lambda: assert_answers("sql"),
    "write": write_and_read,
    "migrate": lambda: call_command("migrate", verbosity=0),
    "rebuild": lambda: command("rebuild", LABEL),
    "another prefix": rebuild_with_another_prefix,
    "repair": lambda: command("verify", "--repair", LABEL),
    "sync": lambda: command("sync", LABEL),
    "drop": lambda: command("drop", LABEL),
    "prune": lambda: command("prune", "--delete", LABEL),
}


@pytest.mark.parametrize("step", FIRST_STEPS)
def test_production_is_untouched(production, in_a_copy, step):
    before = snapshot(production)
    with in_a_copy():
        FIRST_STEPS[step]()
        join_recovery()
        write_and_read()
        if step in ("another prefix", "drop"):
            command("rebuild", LABEL)
        assert assert_answers("redis") == ["copy"]
        command("drop", LABEL)
    assert snapshot(production) == before
    assert assert_answers("redis") == ["production"]


def test_a_copy_says_what_it_is_and_what_it_leaves(production, in_a_copy, caplog):
    epoch = current_state().epoch
    with in_a_copy():
        (status,) = json.loads(command("status", "--json", LABEL))
        assert status["state"] == "lost" and "another server" in status["detail"]
        with pytest.raises(CommandError, match="Drift"):
            command("verify", LABEL)
        write_and_read()
    assert f":{LABEL}:{epoch}:* are left" in caplog.text


def test_prune_deletes_only_other_epochs_that_are_unused(production, in_a_copy):
    (server,) = topology().servers
    with in_a_copy():
        write_and_read()
        own = f"*:{current_state().epoch}:*"
        assert "0.0 hours ago, kept" in command("prune", "--delete", LABEL)
        for key in server.call("KEYS", "*}"):
            server.call("HSET", key, "born", 1, "verified_at", 1, "heard_at", 1)
            server.call("HSET", key, "stamp", int(server.call("TIME")[0]) * 1000)  # By layout 1.
        assert "0.0 hours ago, kept" in command("prune", "--delete", LABEL)
        for key in server.call("KEYS", "*}"):
            server.call("HDEL", key, "stamp")
        before = snapshot(own)
        assert "--delete removes them" in command("prune", LABEL)
        assert snapshot(production)
        assert "deleted" in command("prune", "--delete", LABEL)
        assert snapshot("*") == before
        assert command("prune", LABEL) == f"{LABEL}: no keys of other epochs\n"


@vendor("postgresql", "mysql")
def test_a_restart_is_not_a_copy(production, in_a_copy, second_server):
    with in_a_copy():
        command("rebuild", LABEL)
        before = current_state()
        connection.close()
        restart(second_server)
        write_and_read()
        assert_answers("redis")
        assert current_state() == before
        assert current_state().owner == identity.identify(connections["default"])


@vendor("postgresql", "mysql")
@pytest.mark.parametrize("read_only", [False, True])
def test_a_staging_alias_is_not_a_replica(production, database_server, second_server, read_only):
    name, before = connection.settings_dict["NAME"], snapshot(production)
    changes = restore_dump(database_server, second_server)
    second_server.execute("UPDATE league_player SET name = 'copy'", name)
    with ExitStack() as stack:
        if read_only:
            make_read_only(second_server, stack)
        stack.enter_context(another_process("other", NAME=name, **changes))
        assert assert_answers("sql", using="other") == ["copy"]
        join_recovery()
        assert assert_answers("sql", using="other") == ["copy"]  # It is built only when asked.
        if not read_only:
            command("rebuild", LABEL, "--database", "other")
            assert assert_answers("redis", using="other") == ["copy"]
    assert snapshot(production) == before


def make_read_only(server, cleanup):
    if backends.DATABASE == "postgresql":
        name = connection.settings_dict["NAME"]
        server.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    else:
        server.execute("SET GLOBAL read_only = 1")
        cleanup.callback(server.execute, "SET GLOBAL read_only = 0")


@vendor("postgresql", "mysql")
def test_a_read_only_copy_starts_no_index(production, database_server, second_server):
    changes, before = restore_dump(database_server, second_server), snapshot("*")
    with ExitStack() as stack:
        make_read_only(second_server, stack)
        stack.enter_context(another_process(**changes))
        assert_answers("sql")
        join_recovery()
        assert current_state() is None
    assert snapshot("*") == before


def test_two_aliases_of_one_database_share_the_index(production):
    with another_process("other", **connection.settings_dict):
        assert assert_answers("redis", using="other") == ["production"]


@vendor("postgresql")
def test_a_standby_shares_the_index_and_never_takes_it(production, database_server):
    name = connection.settings_dict["NAME"]
    with PhysicalCopy(database_server, standby=True) as standby:
        with another_process("other", NAME=name, PORT=standby.port):
            assert assert_answers("redis", using="other") == ["production"]
        before = snapshot(production)
        with another_process(PORT=standby.port):
            assert_answers("sql")
        assert snapshot(production) == before
    assert_index_matches(Player)


@vendor("postgresql", "mysql")
def test_an_ordinary_role_may_ask_all_this(production, database_server):
    user = "plain" if backends.DATABASE == "postgresql" else "plain@localhost"
    database_server.execute(f"CREATE USER {user}")
    name, usual = connection.settings_dict["NAME"], identity.identify(connection)
    if backends.DATABASE == "mysql":
        database_server.execute(f"GRANT SELECT ON {name}.* TO {user}")
    try:
        with another_process(USER="plain") as plain:
            assert identity.identify(plain) == usual
            assert identity.is_writable(plain) and not identity.is_replica(plain)
    finally:
        database_server.execute(f"DROP USER {user}")


@vendor("mysql")
def test_a_replica_shares_the_index(redis_server, transactional_db, database_server, second_server):
    with MariaDBServer("--log-bin") as primary:
        changes = restore_dump(database_server, primary)
        name = connection.settings_dict["NAME"]
        second_server.execute(
            f"DROP DATABASE IF EXISTS {name}; CHANGE MASTER TO MASTER_HOST = '{primary.host}', "
            f"MASTER_PORT = {primary.port}, MASTER_USER = 'root'; START SLAVE"
        )
        try:
            with another_process(**changes):
                Player.objects.create(pk=1, name="primary")
                command("rebuild", LABEL)
                position = primary.execute("SELECT @@gtid_binlog_pos")
                wait_until(lambda: second_server.execute("SELECT @@gtid_slave_pos") == position)
                with another_process("other", NAME=name, PORT=second_server.port):
                    assert assert_answers("redis", using="other") == ["primary"]
        finally:
            second_server.execute("STOP SLAVE; RESET SLAVE ALL")


@once
@pytest.mark.parametrize(
    ("earlier", "here", "continues"),
    [
        (Identity("7/5/9", 10), Identity("7/5/9", 11), True),
        (Identity("7/5/9", 10), Identity("5/9", 11), True),
        (Identity("7/5/9", 10), Identity("17/5/9", 10), False),
        (Identity("7/15/9", 10), Identity("5/9", 10), False),
        (Identity("pod-1 3306 /data/ shop"), Identity("pod-2 3307 /data/ shop"), True),
        (Identity("pod-1 3306 /data/ shop"), Identity("pod-1 3306 /other/ shop"), False),
    ],
)
def test_which_servers_have_the_same_files(earlier, here, continues):
    assert here.shares_files_with(earlier) == continues
