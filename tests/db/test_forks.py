"""uWSGI forks its workers in C, and runs none of Python's hooks."""

import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from importlib.util import find_spec

import pytest
from django.core.signals import request_started

from django_redis_indexer.db import connections
from tests.apps.league.models import Player
from tests.support.children import ROOT, environment
from tests.support.isolation import another_process, committing
from tests.support.league import expire_verification, forget_checks, live_generation
from tests.support.marks import missing, needs_redis_server, slow, vendor
from tests.support.servers.base import HOST

pytestmark = [committing, needs_redis_server]


@pytest.fixture
def players(build):
    Player.objects.bulk_create(Player(pk=n, name=f"player {n}") for n in range(1, 301))
    build(Player)
    return dict(Player.objects.values_list("pk", "name"))


@pytest.fixture
def uwsgi(players):
    """Return its port, on which requests queue until the workers are up."""
    if not find_spec("pyuwsgi"):
        missing("pyuwsgi")
    with socket.create_server((HOST, 0), backlog=128) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        process = subprocess.Popen(
            [
                *(sys.executable, "-c", "import pyuwsgi, sys; pyuwsgi.run(sys.argv[1:])"),
                *("--http-socket", f"fd://{number}", "--module", "tests.support.wsgi"),
                *("--master", "--processes", "4", "--need-app", "--disable-logging"),
            ],
            cwd=ROOT,
            env=environment(),
            pass_fds=[number],
        )
    with process:
        try:
            yield port
        finally:
            process.send_signal(signal.SIGINT)


@slow
def test_each_request_gets_its_own_row(uwsgi, players):
    def get(pk):
        with closing(HTTPConnection(HOST, uwsgi, timeout=60)) as client:
            client.request("GET", f"/?{pk}")
            return json.load(client.getresponse())

    # FALLBACK is off, so each answer is from Redis.
    with ThreadPoolExecutor(8) as pool:
        names, workers, left_open = zip(*pool.map(get, players), strict=True)
    assert list(names) == list(players.values())
    assert len(set(workers)) > 1
    assert not any(left_open)


def test_a_first_read_leaves_djangos_connection_closed(players):
    with another_process() as connection:
        assert Player.redis_objects.count() == len(players)
        assert connection.connection is None


def test_so_does_every_read_before_the_first_request(players, monkeypatch):
    monkeypatch.setattr(connections, "_loading", {connections.this_thread()})
    generation = live_generation(Player)
    with another_process() as connection:
        for has_served in (False, False, True):
            if has_served:
                request_started.send(None)
            generation.each("HSET", "", "verified_at", 1)
            forget_checks()
            assert Player.redis_objects.count() == len(players)
            assert (connection.connection is not None) == has_served


@vendor("postgresql")
def test_a_first_read_opens_no_pool(players):
    if not find_spec("psycopg_pool"):
        missing("psycopg_pool")
    expire_verification()
    with another_process(OPTIONS={"pool": True}) as connection:
        try:
            assert Player.redis_objects.count() == len(players)
            assert connection.connection is None
            assert connection.pool.closed
            for score in (1, 2):
                Player.objects.update(score=score)
                assert not connection.pool.closed
                connection.close()
                assert Player.redis_objects.filter(score=score).count() == len(players)
        finally:
            connection.close()
            connection.close_pool()
