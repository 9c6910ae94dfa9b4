import pytest
import redis

from django_redis_indexer.testing.server import RedisServer, free_port
from tests.support.marks import needs_program, once
from tests.support.servers import hang

pytestmark = [once, needs_program("redis-server")]


def test_a_restart_keeps_only_what_was_saved():
    with RedisServer() as server, redis.from_url(server.url) as client:
        client.set("saved", 1)
        client.save()
        client.set("lost", 1)
        server.stop()
        with pytest.raises(redis.ConnectionError):
            client.ping()
        server.start()
        assert client.mget("saved", "lost") == [b"1", None]


def test_leaving_the_block_removes_even_a_hung_server():
    with RedisServer() as server:
        hang(server)
        with server.client(socket_timeout=0.05) as client, pytest.raises(redis.TimeoutError):
            client.ping()
    assert not server.running
    assert not server.directory.exists()


def test_extra_arguments_reach_the_server():
    with RedisServer("--requirepass", "secret") as server:
        with server.client() as client, pytest.raises(redis.AuthenticationError):
            client.ping()
        with server.client(password="secret") as client:
            assert client.ping()


def test_a_failed_start_quotes_the_log():
    with pytest.raises(RuntimeError, match="no-such-option"):
        RedisServer("--no-such-option", "1").start()


def test_a_second_start_is_refused():
    with RedisServer() as server, pytest.raises(RuntimeError, match="already running"):
        server.start()


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="redis-server is not on PATH"):
        RedisServer().start()


def test_a_port_is_not_offered_twice():
    assert len({free_port() for _ in range(300)}) == 300
