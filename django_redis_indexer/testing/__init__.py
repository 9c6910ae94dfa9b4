"""Helpers for a project's own tests. docs/testing.md shows how to use them."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from django.conf import settings
from django.db import connections, router
from django.db.models import Model
from django.test import TransactionTestCase, override_settings

from ..db.connections import in_transaction
from ..maintenance import lifecycle
from ..maintenance.verify import verify
from ..schema.registry import declarations, schemas
from ..sync.handle import IndexHandle, handle_of
from ..sync.rebuild import rebuild
from .server import RedisServer

__all__ = ["RedisIndexTestCase", "assert_index_matches", "private_redis", "redis_indexes"]


def _handles(models: Sequence[type[Model]], using: str | None) -> list[IndexHandle]:
    chosen = []
    for model in models:
        own = [found.schema(model) for owner, found in declarations() if owner is model]
        if not own:
            raise ValueError(f"{model!r} is not a model with a RedisManager.")
        chosen += own
    handles = [handle_of(s, using or router.db_for_write(s.model)) for s in chosen or schemas()]
    if any(in_transaction(connections[handle.alias]) for handle in handles):
        raise RuntimeError(
            "Redis sees only committed rows, and this test runs in a transaction. Use "
            "TransactionTestCase, or pytest.mark.django_db(transaction=True)."
        )
    return list(dict.fromkeys(handles))


@contextmanager
def private_redis() -> Iterator[str]:
    """Yield the URL of a new redis-server, or ``memory://`` if that program is not installed."""
    if shutil.which("redis-server"):
        with RedisServer() as server:
            yield server.url
    else:
        yield "memory://"


@contextmanager
def redis_indexes(
    *models: type[Model], url: str | None = None, using: str | None = None
) -> Iterator[None]:
    """Build the indexes of these models, or of all, and drop them at the end.

    FALLBACK is off meanwhile, so a test cannot pass on an answer from SQL. The keys hold a random
    epoch, so tests and parallel workers may share a server.
    """
    changes = {"FALLBACK": False} | ({"URL": url} if url else {})
    with ExitStack() as stack:
        own = getattr(settings, "REDIS_INDEXER", {}) | changes
        stack.enter_context(override_settings(REDIS_INDEXER=own))
        for handle in _handles(models, using):
            stack.callback(_drop, handle)
            rebuild(handle)
        yield


def _drop(handle: IndexHandle) -> None:
    if handle.thread:
        handle.thread.join()
    lifecycle.drop(handle.schema.label, handle.alias)


def assert_index_matches(*models: type[Model], using: str | None = None) -> None:
    """Fail unless Redis holds just what the database does, for these models or for all."""
    for handle in _handles(models, using):
        if not (report := verify(handle)).clean:
            raise AssertionError(f"{handle.schema.label} differs from the database. {report}")


class RedisIndexTestCase(TransactionTestCase):
    """Each test has indexes of its own, for ``indexed_models`` or for all.

    The indexes are at ``redis_url``, or else in a private Redis that lasts as long as the class.
    """

    indexed_models: Sequence[type[Model]] = ()
    redis_url: str | None = None
    _url: str

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls._url = cls.redis_url or cls.enterClassContext(private_redis())

    def _callSetUp(self) -> None:
        # Not setUp(): a subclass that forgot super() would pass on answers from SQL.
        self.enterContext(redis_indexes(*self.indexed_models, url=self._url))
        super()._callSetUp()  # type: ignore[misc]
