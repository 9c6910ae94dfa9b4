"""Each pytest process, and so each xdist worker, starts and stops servers of its own."""

import signal
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from django.conf import settings as django_settings
from django.db import connections
from django.db.models.signals import post_migrate
from django.test import override_settings

from django_redis_indexer.storage import server as storage
from tests.support import backends, marks
from tests.support.children import Child
from tests.support.servers import MariaDBServer, PostgresServer, RedisServer

pytest.register_assert_rewrite(
    "tests.support.isolation", "tests.support.work", "tests.support.writes"
)
pytest_plugins = [
    f"tests.support.{name}" for name in ("fixtures", "read_fixtures", "write_fixtures")
]


def pytest_configure():
    # Fixtures are torn down after Ctrl-C, but by default not after `kill` or `timeout`.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # No test uses a permission, and the flush after each test would make them all again.
    post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")


def pytest_report_header():
    return f"back ends: TEST_DATABASE={backends.DATABASE} TEST_REDIS={backends.REDIS}"


def pytest_terminal_summary(terminalreporter, config):
    # Under xdist, pytest does not say that it has deselected anything.
    if config.option.markexpr == "not slow":
        terminalreporter.line("The slow tests were left out: `python run.py test --all` has them.")


def pytest_runtest_setup(item):
    for name, check in marks.CHECKS.items():
        for marker in item.iter_markers(name):
            check(*marker.args)


def using_redis(url):
    return override_settings(REDIS_INDEXER=django_settings.REDIS_INDEXER | {"URL": url})


@pytest.fixture(scope="session", autouse=True)
def redis_url():
    """The Redis that tests share unless they ask for `redis_server`."""
    if backends.REDIS == "memory":
        yield "memory://"
    else:
        with RedisServer() as server, using_redis(server.url):
            yield server.url


@pytest.fixture(autouse=True)
def no_long_commands():
    """Fail after the test, since the library would catch an error that was raised during it."""
    too_long, pack_command = [], storage.pack_command

    def measuring(command):
        if len(command) > storage.MAX_ARGUMENTS:
            too_long.append(f"{len(command)} arguments: {command[:12]!r:.400}")
        return pack_command(command)

    with patch.object(storage, "pack_command", measuring):
        yield
    assert not too_long


@pytest.fixture
def redis_server(request, settings):
    """
    A Redis for this test alone, which the settings point at and the test may kill.

    Indirect parameters are its command-line arguments.
    """
    marks.require_redis_server()
    with RedisServer(*getattr(request, "param", ())) as server:
        settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"URL": server.url}
        yield server


@pytest.fixture(scope="session")
def database_server():
    """The server behind both aliases, or None on SQLite."""
    if backends.DATABASE == "sqlite":
        yield None
    else:
        # Not the "C" collation, with which SQL would agree with the index by luck.
        postgres = backends.DATABASE == "postgresql"
        with PostgresServer(icu_locale="en-US") if postgres else MariaDBServer() as server:
            yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(database_server, tmp_path_factory):
    """The hook that pytest-django calls before it creates the test databases."""
    for alias in connections:
        entry = connections[alias].settings_dict
        if database_server:
            entry.update(database_server.settings(f"{alias}_db"))
        else:
            # A file, unlike Django's default of memory, is shared with other processes.
            path = str(tmp_path_factory.mktemp("sqlite") / f"{alias}.sqlite3")
            entry["NAME"] = entry["TEST"]["NAME"] = path
            entry["OPTIONS"].update(timeout=20, init_command="PRAGMA synchronous=OFF")


@pytest.fixture
def spawn(django_db_setup, tmp_path_factory):
    """
    `spawn("module:function", *args, settings={...}, **kwargs)` starts a `Child`.

    It sees only committed rows, so the test needs `django_db(transaction=True)`.
    """
    marks.require_redis_server()
    with ExitStack() as cleanup:

        def start(target, *args, settings=None, **kwargs):
            child = Child(tmp_path_factory.mktemp("child"), target, args, kwargs, settings or {})
            cleanup.enter_context(child)
            cleanup.callback(child.kill)
            return child

        yield start
