"""Random queries against brute force. PROPERTY_SEEDS=50 runs more of them."""

import os

import pytest

from django_redis_indexer.query import scan
from django_redis_indexer.testing import assert_index_matches
from tests.apps.catalog.models import Item
from tests.random_queries import World


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("row_cost", [1, 1000], ids=["one-call", "many-calls"])
def test_random_queries(build, monkeypatch, seed, partitions, row_cost):
    monkeypatch.setattr(scan, "ROW_COST", row_cost)
    world = World(f"{seed} {partitions} {row_cost}")
    build(Item, partitions=partitions)
    world.exercise(150)
    assert_index_matches(Item)
