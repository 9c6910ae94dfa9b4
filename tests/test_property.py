"""Random queries against brute force. PROPERTY_SEEDS=50 runs more of them."""

import os
import subprocess
from pathlib import Path

import pytest

from django_redis_indexer.query import executor, scan
from django_redis_indexer.testing import assert_index_matches
from tests.apps.catalog.models import Item
from tests.marks import missing, needs_redis_server, once
from tests.random_queries import World
from tests.servers import RedisServer


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("row_cost", [1, 1000], ids=["one-call", "many-calls"])
def test_random_queries(build, monkeypatch, seed, partitions, row_cost):
    monkeypatch.setattr(scan, "ROW_COST", row_cost)
    monkeypatch.setattr(executor, "DEEP", 5)
    world = World(f"{seed} {partitions} {row_cost}")
    build(Item, partitions=partitions)
    world.exercise(150)
    assert_index_matches(Item)


@once
@needs_redis_server
def test_the_locale_of_the_server_changes_nothing(build, settings, monkeypatch, tmp_path):
    """Lua compares strings by it."""
    if not Path("/usr/share/i18n/locales/en_US").exists():
        missing("The locales package")
    subprocess.run(
        ["localedef", "-i", "en_US", "-f", "UTF-8", tmp_path / "en_US.UTF-8"], check=True
    )
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    monkeypatch.setenv("LC_ALL", "en_US.UTF-8")
    with RedisServer() as server, server.client() as client:
        assert client.eval("return 'a' < 'B'", 0)
        settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"URL": server.url}
        world = World("locale")
        build(Item)
        world.exercise(100)
