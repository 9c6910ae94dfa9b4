"""Threads and forked processes, as application servers make them."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import async_to_sync
from django.db import connections

from django_redis_indexer.storage import aio
from django_redis_indexer.storage.topology import topology
from tests.apps.bookshop.models import Book
from tests.apps.bookshop.stock import keys, restock, shop, transactional_db  # noqa: F401
from tests.support.marks import needs_redis_server, once, slow

R = Book.redis_objects
THREADS = 150


@slow
@needs_redis_server
def test_many_threads_share_a_queryset(settings):
    # So many threads may keep Redis from its turn on a small machine.
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"OPTIONS": {"socket_timeout": 30}}
    assert R.count() == 25
    shared = R.filter(pages__gte=0).order_by("pk")
    barrier = threading.Barrier(THREADS)

    def work(number):
        barrier.wait(60)
        try:
            assert shared.query.order_by
            found = [shared[number % 25].pk, shared.filter(year=1991).count()]
            if number % 10 == 0:
                found[0] = async_to_sync(shared.aget)(pk=number % 25 + 1).pk
            return found
        finally:
            connections.close_all()

    with ThreadPoolExecutor(THREADS) as pool:
        answers = list(pool.map(work, range(THREADS)))
    assert answers == [[number % 25 + 1, 7] for number in range(THREADS)]
    assert type(shared) is type(R.all())


def serve_and_fork():
    """As a server that loads the application, and so connects, before it forks its workers."""

    def connection_ids():
        (server,) = topology().servers
        (waited,) = loop.run_until_complete(aio.aexchange([(server, ("CLIENT", "ID"))]))
        return {server.call("CLIENT", "ID"), waited}

    def work(number):
        Book.objects.filter(pk=number).update(year=number)
        assert all(keys(R.filter(year=number)) == [number] for _ in range(50))
        assert asyncio.run(R.aget(year=number)).pk == number
        assert topology().servers[0].call("CLIENT", "ID") not in before

    assert R.count() == 25
    loop = asyncio.new_event_loop()
    before = connection_ids()
    connections.close_all()
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=work, args=(number,)) for number in (1, 2, 3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert connection_ids() == before
    loop.run_until_complete(loop.shutdown_asyncgens())
    return [worker.exitcode for worker in workers], keys(R.filter(year__lt=9).order_by("year"))


@slow
@once
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="No fork().")
def test_forked_workers(spawn, restock):
    assert spawn(f"{__name__}:serve_and_fork").result() == ([0, 0, 0], [1, 2, 3])
