"""Servers that refuse what the library needs: before a rebuild, and once there is an index."""

import re
from unittest.mock import patch

import pytest
from django.core.management import CommandError

from django_redis_indexer import IndexUnavailable
from django_redis_indexer.engine.reader import Lost
from django_redis_indexer.storage.server import RedisFailure, Session
from django_redis_indexer.storage.topology import topology
from django_redis_indexer.storage.trial import try_commands
from django_redis_indexer.sync.writer import _Batch
from tests.apps.league.models import Player
from tests.support.children import ROOT
from tests.support.fixtures import join_recovery
from tests.support.league import (
    LABEL,
    add_players,
    command,
    configure,
    current_state,
    in_redis,
    in_sql,
    live_generation,
    wait_for_the_right_answer,
)
from tests.support.marks import needs_redis_server, once
from tests.support.servers import RefusingProxy, full

pytestmark = [once, needs_redis_server]
PACKAGE = ROOT / "django_redis_indexer"
IN_SCRIPTS = {
    name
    for path in PACKAGE.glob("**/*.lua")
    for name in re.findall(r'call\(\s*"(\w+)"', path.read_text())
}
OUTSIDE_SCRIPTS = [
    *("EVAL", "EVALSHA", "WATCH", "MULTI", "EXEC", "PING", "SCAN", "HSCAN", "ZSCAN"),
    *("MSET", "INCR", "EXPIRE", "UNLINK", "LRANGE", "ZRANDMEMBER"),
]
REFUSALS = [
    "ERR Multi mode conflict when running eval in multi transaction",
    "ERR unknown command 'EVALSHA'",
    "NOPERM this user has no permissions to run the 'evalsha' command",
    "BUSY Redis is busy running a script.",
    "ERR max key size exceeded",
]


def run_trial():
    try_commands([(topology(long_timeouts=True).servers[0], "dri:{0}")])


def allow(redis_server, *rules):
    with redis_server.client() as client:
        client.execute_command("ACL", "SETUSER", "default", *rules)


@pytest.fixture
def proxy(redis_server, settings):
    with RefusingProxy(redis_server.port) as proxy:
        configure(settings, URL=proxy.url)
        yield proxy


@pytest.fixture
def raised():
    """The classes of what writes have raised, since a save() hides them."""
    classes, receive = set(), _Batch.receive

    def noting(batch):
        try:
            return receive(batch)
        except IndexUnavailable as error:
            classes.add(type(error))
            raise

    with patch.object(_Batch, "receive", noting):
        yield classes


def test_the_trial_names_any_refused_command_and_leaves_nothing(redis_server):
    assert {"HSET", "ZADD", "TIME"} < IN_SCRIPTS
    with redis_server.client() as client:
        for name in [*IN_SCRIPTS, *OUTSIDE_SCRIPTS]:
            allow(redis_server, "+@all", f"-{name}")
            with pytest.raises(IndexUnavailable, match=rf"(?i)refuses .*\b{name}\b"):
                run_trial()
            assert client.dbsize() == 0, name


def test_the_trial_takes_two_round_trips(redis_server):
    with patch.object(Session, "send", autospec=True, side_effect=Session.send) as send:
        run_trial()
    assert send.call_count == 2
    with redis_server.client() as client:
        assert client.dbsize() == 0


def test_a_full_server_keeps_its_own_failure(redis_server):
    with full(redis_server), pytest.raises(RedisFailure) as caught:
        run_trial()
    assert caught.value.full


@pytest.mark.parametrize("at_once", [False, True])
def test_rebuild_says_that_scripts_are_refused_in_multi(proxy, build, at_once):
    add_players()
    proxy.error, proxy.at_once = REFUSALS[0], at_once
    with (
        patch("django_redis_indexer.db.triggers.install") as install,
        pytest.raises(CommandError, match="refuses scripts inside MULTI"),
    ):
        build(Player)
    assert not install.called and not current_state().live and not current_state().building


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_refused_write_starts_no_rebuild(proxy, build, raised, refusal):
    add_players()
    build(Player)
    before, proxy.error = current_state().live, refusal
    Player.objects.create(pk=100)
    join_recovery()
    assert raised == {RedisFailure}
    proxy.error = None
    wait_for_the_right_answer()
    assert current_state().live == before


@pytest.mark.parametrize("name", ["zrem", "zadd", "hincrby"])
def test_a_write_that_is_refused_halfway_is_never_read(redis_server, build, raised, name):
    add_players()
    build(Player)
    allow(redis_server, f"-{name}")
    Player.objects.filter(pk=1).update(score=100, name="another name")
    join_recovery()
    assert RedisFailure in raised
    with pytest.raises(IndexUnavailable):
        in_redis()
    join_recovery()
    allow(redis_server, "+@all")
    command("sync", LABEL)
    assert in_redis() == in_sql()
    command("verify", LABEL)


@pytest.mark.parametrize(
    "damage",
    [
        ("SET", ":changes", "another type"),
        ("HDEL", "", "version"),
        ("HSET", "", "version", "no number"),
        ("HSET", "", "bytes", "no number"),
    ],
)
def test_damage_is_still_told_from_a_refusal(redis_server, build, raised, damage):
    add_players()
    build(Player)
    live_generation().each(*damage)
    Player.objects.create(pk=100)
    assert Lost in raised
    wait_for_the_right_answer()
