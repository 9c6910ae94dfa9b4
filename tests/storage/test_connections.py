"""Connections to one Redis: scripts, refusals, and a failover behind one host name."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import redis

from django_redis_indexer.storage.aio import aexchange
from django_redis_indexer.storage.server import RedisFailure, Session, _sources
from django_redis_indexer.storage.topology import topology
from tests.support.league import configure
from tests.support.marks import needs_redis_server, once
from tests.support.servers import DelayProxy, RedisServer, free_port, wait_until

pytestmark = [once, needs_redis_server]

SET = ("SET", "key", 1)
SCRIPT = ("EVAL", "return redis.call('SET', KEYS[1], 1)", 1, "key")
WRITES = {
    "command": [SET],
    "script": [SCRIPT],
    "transaction": [("MULTI",), SET, ("EXEC",)],
    "script in a transaction": [("MULTI",), SCRIPT, ("EXEC",)],
}
PORT = ("CONFIG", "GET", "port")


def failure_of(server, commands):
    """Return the failure, whether it is raised or is in the reply to EXEC."""
    try:
        with Session(server) as session:
            return server.failure(session.call(commands)[-1][0])
    except RedisFailure as failure:
        return failure


@pytest.fixture
def server(redis_server):
    with closing(topology().servers[0]) as server:
        yield server


def test_every_script_lets_dragonfly_use_undeclared_keys():
    first_lines = {source.partition("\n")[0] for source in _sources.values()}
    assert first_lines == {"--!df flags=allow-undeclared-keys"}


def fill_memory(node, client):
    client.config_set("maxmemory", 1)


def require_a_replica(node, client):
    client.config_set("min-replicas-to-write", 1)


def fail_to_save(node, client):
    client.config_set("save", "3600 1")
    shutil.rmtree(node.directory)
    client.bgsave()
    wait_until(lambda: client.info()["rdb_last_bgsave_status"] == "err", "the save to fail")


@pytest.mark.parametrize("fault", [fill_memory, require_a_replica, fail_to_save])
def test_refusals_are_told_apart(redis_server, server, fault):
    with redis_server.client() as client, Session(server) as queued:
        queued.call([("MULTI",), SET])
        fault(redis_server, client)
        with pytest.raises(RedisFailure) as at_exec:
            queued.call([("EXEC",)])
        # Redis 6.2 lets a script write without replicas.
        lax = fault is require_a_replica and client.info()["redis_version"].startswith("6.")
    writes = [commands for commands in WRITES.values() if not (lax and SCRIPT in commands)]
    for failure in [at_exec.value, *(failure_of(server, commands) for commands in writes)]:
        expected = (True, fault is fill_memory, False)
        assert (failure.refused, failure.full, failure.moved) == expected, failure


@pytest.mark.parametrize(
    ("reply", "refused", "full", "moved"),
    [
        ("-OOM command not allowed when used memory > 'maxmemory'.", True, True, False),
        ("-MISCONF Errors writing to the AOF file: No space left on device", True, False, False),
        ("-READONLY You can't write against a read only replica.", False, False, True),
    ],
)
def test_script_errors_as_redis_6_words_them(server, reply, refused, full, moved):
    wrapped = f"ERR Error running script (call to f_0a): @user_script:7: @user_script: 7: {reply}"
    failure = failure_of(server, [("EVAL", "return {err = ARGV[1]}", 0, wrapped)])
    assert (failure.refused, failure.full, failure.moved) == (refused, full, moved)


def test_other_failures_are_not_refusals(redis_server, server):
    quoting = failure_of(server, [("NOSUCH", "OOM used memory > 'maxmemory'")])
    redis_server.stop()
    for failure in (quoting, failure_of(server, [SET])):
        assert not failure.refused and not failure.full


def test_a_loading_server_is_unavailable_and_not_hung(redis_server):
    def is_loading():
        with suppress(redis.ConnectionError):
            return client.info()["loading"]

    with (
        redis_server.client() as client,
        closing(topology(long_timeouts=True).servers[0]) as server,
    ):
        if client.info()["redis_version"].startswith("6."):
            pytest.skip("Redis 6 cannot be told to answer often while it loads.")
        client.config_set("rdbcompression", "no")
        client.mset(dict.fromkeys(range(10_000), "x" * 1024))
        client.save()
        redis_server.stop()
        redis_server.extra_args = ("--key-load-delay", "10000")
        redis_server.extra_args += ("--loading-process-events-interval-bytes", "1024")
        with ThreadPoolExecutor() as threads:
            threads.submit(redis_server.start)
            try:
                wait_until(is_loading, "Redis to start loading")
                failures = [failure_of(server, commands) for commands in WRITES.values()]
                with pytest.raises(RedisFailure) as in_a_loop:
                    asyncio.run(aexchange([(server, SCRIPT)]))
            finally:
                redis_server.stop()
    for failure in [*failures, in_a_loop.value]:
        assert (failure.code, failure.refused, failure.moved) == ("LOADING", False, False)
    assert not server.is_breaker_open


class Endpoint:
    """One address, which leads to `old` until `fail_over()`, and a client with full pools."""

    def __init__(self, old, new, proxy, loop):
        self.old, self.new, self.proxy, self.loop = old, new, proxy, loop
        self.server, self.long_timeouts = (
            topology(long_timeouts).servers[0] for long_timeouts in (False, True)
        )

    def fail_over(self):
        assert self.ports_reached() == {self.old.port}
        with self.old.client() as client:
            client.replicaof("127.0.0.1", free_port())  # A master that never sends its data.
        self.proxy.point_at(self.new.port)
        assert self.ports_reached() == {self.old.port}

    def ports_reached(self):
        """Use two connections of each pool at once."""

        async def in_two_tasks():
            return await asyncio.gather(*(aexchange([(self.server, PORT)]) for _ in range(2)))

        replies = self.loop.run(in_two_tasks())
        for server in (self.server, self.long_timeouts):
            with Session(server) as first, Session(server) as second:
                replies += [first.call([PORT]), second.call([PORT])]
        return {int(port) for [(_, port)] in replies}


@pytest.fixture
def endpoint(redis_server, settings):
    with RedisServer() as new, DelayProxy(redis_server.port, 0) as proxy, asyncio.Runner() as loop:
        url = f"redis://127.0.0.1:{proxy.port}/0"
        configure(settings, URL=url, OPTIONS={"socket_timeout": 30})
        endpoint = Endpoint(redis_server, new, proxy, loop)
        with closing(endpoint.server), closing(endpoint.long_timeouts):
            yield endpoint


@pytest.mark.parametrize("write", WRITES)
def test_readonly_drops_every_pooled_connection(endpoint, write):
    endpoint.fail_over()
    assert failure_of(endpoint.server, WRITES[write]).moved
    assert endpoint.ports_reached() == {endpoint.new.port}


@pytest.mark.parametrize("command", [SET, SCRIPT])
def test_readonly_in_an_event_loop_does_too(endpoint, command):
    endpoint.fail_over()
    with pytest.raises(RedisFailure):
        endpoint.loop.run(aexchange([(endpoint.server, command)]))
    assert endpoint.ports_reached() == {endpoint.new.port}


def test_a_failover_between_multi_and_exec(endpoint):
    with pytest.raises(RedisFailure) as caught, Session(endpoint.server) as session:
        session.call([("MULTI",), SET])
        endpoint.fail_over()
        session.call([("EXEC",)])
    assert caught.value.moved and not caught.value.refused
    assert endpoint.ports_reached() == {endpoint.new.port}


def test_a_process_that_only_reads_follows_too(endpoint):
    endpoint.fail_over()
    assert [endpoint.server.info()["role"] for _ in range(2)] == ["slave", "master"]


def test_a_connection_in_use_finishes_and_is_not_pooled_again(endpoint):
    with Session(endpoint.server) as session:
        session.call([PORT])
        endpoint.fail_over()
        endpoint.server.reconnect()
        assert session.call([PORT]) == [["port", str(endpoint.old.port)]]
    assert endpoint.ports_reached() == {endpoint.new.port}


def test_nor_is_an_async_one(endpoint):
    async def reconnect_midway():
        waiting = asyncio.create_task(aexchange([(endpoint.server, ("BLPOP", "list", 0))]))
        with endpoint.old.client() as client:
            await asyncio.to_thread(wait_until, lambda: client.info()["blocked_clients"])
            endpoint.proxy.point_at(endpoint.new.port)
            endpoint.server.reconnect()
            client.rpush("list", "item")
        return await waiting

    assert endpoint.loop.run(reconnect_midway()) == [["list", "item"]]
    assert endpoint.ports_reached() == {endpoint.new.port}
