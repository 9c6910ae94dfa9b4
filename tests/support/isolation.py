"""Stand-ins for other processes, and checks with the ORM as their oracle."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
from django.db import connections

from django_redis_indexer.db.connections import execute
from django_redis_indexer.db.tables import STATE
from django_redis_indexer.storage.topology import topology
from django_redis_indexer.sync import handle, replicas
from tests.apps.league.models import Player
from tests.support.fixtures import join_recovery
from tests.support.writes import answered_by

APPS = ["django_redis_indexer", "tests.apps.league", "tests.apps.music"]
committing = pytest.mark.django_db(
    transaction=True, available_apps=APPS, databases=["default", "other"]
)


def rows(manager):
    return list(manager.order_by("pk").values_list("pk", "name", "score"))


def assert_answers(source, using="default"):
    """Return the names of the players, which must be the ORM's and come from ``source``."""
    with answered_by(source):
        found = rows(Player.redis_objects.using(using))
    assert found == rows(Player.objects.using(using))
    return [name for _, name, _ in found]


@contextmanager
def another_process(alias="default", **changes):
    """Run a block with a connection of its own, and none of what this process knows."""
    usual, own = connections[alias], connections[alias].copy()
    own.settings_dict.update(changes)
    with (
        patch.object(handle, "_handles", {}),
        patch.object(replicas, "_known", {}),
        patch.dict(connections.settings, {alias: own.settings_dict}),  # For its threads.
    ):
        connections[alias] = own
        try:
            yield own
        finally:
            join_recovery()
            own.close()
            connections[alias] = usual


def snapshot(pattern):
    """Return the matching keys of Redis with their contents."""
    (server,) = topology().servers
    read = {
        "hash": ["HGETALL"],
        "zset": ["ZRANGE", 0, -1],
        "list": ["LRANGE", 0, -1],
        "string": ["GET"],
    }
    found = {}
    for key in server.call("KEYS", pattern):
        command, *args = read[server.call("TYPE", key)]
        found[key] = server.call_raw(command, key, *args)
    return found


def forget_owner():
    """Make the state rows like those of a release that recorded no owner and no schemas."""
    execute(connections["default"], f"UPDATE {STATE} SET table_ids = NULL")
