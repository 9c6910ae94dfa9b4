"""Count the library's work, which says more than a clock on a busy machine."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest
from django.db import connections
from django.db.backends.signals import connection_created

from django_redis_indexer.db import journal
from django_redis_indexer.db.loader import Loader

APPS = ["django_redis_indexer", "tests.apps.league", "tests.apps.music"]
committing = pytest.mark.django_db(transaction=True, available_apps=APPS)


@contextmanager
def rows_read():
    """Collect the id of each row that a sync reads from the database."""
    ids, records = [], Loader.records

    def noting(loader, connection, wanted, *args, **kwargs):
        ids.extend(wanted)
        return records(loader, connection, wanted, *args, **kwargs)

    with patch.object(Loader, "records", noting):
        yield ids


def journal_reads():
    return patch.object(journal, "read", wraps=journal.read)


@contextmanager
def connections_opened():
    opened = []

    def note(connection, **kwargs):
        opened.append(connection)

    connection_created.connect(note)
    yield opened


def at_once(function, count):
    """Call a function with each number, in threads that have connections of their own."""

    def call(number):
        with closing(connections["default"]):
            return function(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))
