"""Fixtures for pytest-django. pytest finds them by itself once the package is installed."""

from collections.abc import Iterator, Sequence

import pytest
from django.db.models import Model

from . import private_redis
from . import redis_indexes as built_indexes


@pytest.fixture(scope="session")
def redis_indexer_url() -> Iterator[str]:
    """The Redis that `redis_indexes` uses: by default, one for this process alone."""
    with private_redis() as url:
        yield url


@pytest.fixture
def indexed_models() -> Sequence[type[Model]]:
    """The models that `redis_indexes` builds: by default, all that have a RedisManager."""
    return ()


@pytest.fixture
def redis_indexes(
    transactional_db: None, redis_indexer_url: str, indexed_models: Sequence[type[Model]]
) -> Iterator[None]:
    """Make Redis answer this test's queries, from indexes that no other test can see."""
    with built_indexes(*indexed_models, url=redis_indexer_url):
        yield
