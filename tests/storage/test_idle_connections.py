"""What a new connection costs, and what happens to one that is left idle."""

import asyncio
import socket
from contextlib import closing

import pytest

from django_redis_indexer.storage.aio import aexchange
from django_redis_indexer.storage.server import RedisFailure, Session, exchange
from django_redis_indexer.storage.topology import topology
from tests.apps.league.models import Player
from tests.support.league import add_players, configure, counting_timeouts, in_redis, in_sql
from tests.support.marks import needs_redis_server, once, slow
from tests.support.servers import DelayProxy, hung, wait_until

pytestmark = [once, needs_redis_server]
PING = ("PING",)


@pytest.fixture
def nat(redis_server, settings):
    with DelayProxy(redis_server.port, 0) as proxy:
        configure(settings, URL=f"redis://127.0.0.1:{proxy.port}/0")
        with closing(topology().servers[0]):
            yield proxy


@pytest.fixture(params=["blocking", "async"])
def at_once(request, nat):
    """`at_once(count, *commands)` sends the commands on each of so many connections."""
    server = topology().servers[0]

    def blocking(count, *commands):
        if count == 1:
            return [exchange([(server, command) for command in commands])]
        with Session(server) as session:
            return [session.call(commands), *blocking(count - 1, *commands)]

    async def in_tasks(count, *commands):
        calls = [(server, command) for command in commands]
        return await asyncio.gather(*(aexchange(calls) for _ in range(count)))

    with asyncio.Runner() as loop:
        yield blocking if request.param == "blocking" else lambda *args: loop.run(in_tasks(*args))


@slow
def test_a_forgotten_connection_costs_one_retry(nat, at_once):
    server = topology().servers[0]
    at_once(3, PING)
    nat.forget()
    with counting_timeouts() as timeouts:
        assert at_once(1, PING) == [["PONG"]]
        reconnects = server.reconnects
        assert at_once(3, PING) == [["PONG"]] * 3
    assert server.reconnects == reconnects  # No other forgotten connection was tried.
    assert not timeouts and not server.is_breaker_open


@slow
def test_a_hung_server_still_opens_the_breaker(redis_server, at_once):
    server = topology().servers[0]
    at_once(3, PING)
    reconnects = server.reconnects
    with hung(redis_server):
        with pytest.raises(RedisFailure, match="failed"):
            at_once(1, PING)
        with pytest.raises(RedisFailure, match="has not answered since"):
            at_once(1, PING)
    assert server.reconnects == reconnects + 1  # One retry.
    wait_until(lambda: not server.is_breaker_open)


@slow
def test_a_multi_that_timed_out_is_not_sent_again(redis_server, at_once):
    server = topology().servers[0]
    at_once(1, PING)
    with hung(redis_server), pytest.raises(RedisFailure):
        at_once(1, ("MULTI",), ("INCR", "applied"), ("EXEC",))
    wait_until(lambda: not server.is_breaker_open and server.call("GET", "applied"))
    assert server.call("GET", "applied") == "1"


@slow
def test_reads_and_saves_outlast_a_nat(nat, build):
    add_players()
    build(Player)
    assert in_redis() == in_sql()
    with counting_timeouts() as timeouts:
        nat.forget()
        assert in_redis() == in_sql()
        nat.forget()
        Player.objects.create(pk=100)
        assert in_redis() == in_sql()
    assert not timeouts


@pytest.mark.parametrize(("options", "is_on"), [({}, True), ({"socket_keepalive": False}, False)])
def test_keepalive_is_on_by_default(redis_server, settings, options, is_on):
    configure(settings, OPTIONS=options)
    with closing(topology().servers[0]) as server, Session(server) as session:
        session.call([PING])
        own = session.connection._sock
        assert bool(own.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) == is_on
        if is_on and hasattr(socket, "TCP_KEEPIDLE"):
            assert own.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30


def test_a_new_connection_sends_no_greeting(redis_server, at_once):
    with redis_server.client(protocol=2) as client:
        client.config_resetstat()
        at_once(1, PING)
        stats = client.info("all")
    commands = {name for name in stats if name.startswith("cmdstat_") and "config" not in name}
    assert commands == {"cmdstat_ping"}
    assert stats["total_error_replies"] == 0  # Before 7.2, Redis does not know CLIENT SETINFO.
