"""Random queries on the kinds that a browse page needs. PROPERTY_SEEDS=50 runs more of them."""

import os

import pytest
from django.db import transaction

from django_redis_indexer.testing import assert_index_matches
from tests.support.marks import slow
from tests.support.scratch import forget_models, transactional_db  # noqa: F401
from tests.support.shop import Shop
from tests.support.tunings import each_tuning, tune


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
@each_tuning
def test_from_redis(create, answered, build, monkeypatch, seed, tuning):
    tune(monkeypatch, tuning)
    shop = Shop(create, f"{seed} {tuning}")
    build(shop.Product, partitions=1 + (seed + len(tuning)) % 2)
    for _ in range(60):
        if shop.chance(0.25):
            shop.write()
        answered.clear()
        shop.check()
        assert set(answered) <= {"redis"}, shop.story
    assert_index_matches(shop.Product)


@slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
def test_after_a_transactions_own_writes(create, answered, build, seed):
    shop = Shop(create, seed)
    build(shop.Product)
    with transaction.atomic():
        shop.Product.objects.update(weight=2)
        for number in range(80):
            if number % 8 == 0:
                shop.write()
            shop.check()
    assert set(answered) == {"sql"}
    assert_index_matches(shop.Product)
