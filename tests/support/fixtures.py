"""Fixtures that know the library."""

import json
import re
from contextlib import ExitStack, contextmanager, suppress
from io import StringIO
from unittest.mock import patch

import pytest
from django.core.management import call_command
from django.db import connections
from django.test.testcases import DatabaseOperationForbidden
from django.test.utils import CaptureQueriesContext

from django_redis_indexer.db import journal
from django_redis_indexer.exceptions import IndexUnavailable
from django_redis_indexer.maintenance import lifecycle
from django_redis_indexer.sync import handle
from django_redis_indexer.sync.catchup import CatchUp


def join_recovery():
    for known in handle.handles():
        if known.thread:
            known.thread.join()


def forget_indexes():
    """Remove what a test built, even if it has stopped its Redis."""
    join_recovery()
    for alias in connections:
        # An earlier test may have left open a database that this one may not use.
        with suppress(DatabaseOperationForbidden):
            if connections[alias].connection is None:
                continue
            for label in lifecycle.known_labels(alias):
                try:
                    lifecycle.drop(label, alias)
                except IndexUnavailable:
                    lifecycle.state.delete(connections[alias], label)


@pytest.fixture
def build(transactional_db, monkeypatch):
    """`build(Model, ...)` rebuilds indexes, which are dropped after the test."""

    def build(*models, partitions=None, **options):
        for model in models if partitions else ():
            monkeypatch.setattr(model.redis_objects.schema, "partitions", partitions)
        labels = [model._meta.label for model in models]
        call_command("redis_index", "rebuild", *labels, verbosity=0, **options)

    yield build
    forget_indexes()


@contextmanager
def no_sql_on(model, may_catch_up=False):
    """Fail if the block reads the model's table.

    After a write, whichever read next finds its second of trust over has to catch up.
    """
    run = CatchUp.run

    def run_unlogged(work, *args):
        log = work.connection.queries_log
        before = len(log)
        try:
            run(work, *args)
        finally:
            while len(log) > before:
                log.pop()

    with ExitStack() as stack:
        if may_catch_up:
            stack.enter_context(patch.object(CatchUp, "run", run_unlogged))
        opened = connections.all(initialized_only=True)
        used = [connection for connection in opened if connection.connection is not None]
        logs = [stack.enter_context(CaptureQueriesContext(connection)) for connection in used]
        yield
    table = re.compile(rf"\b{model._meta.db_table}\b")
    assert [query["sql"] for log in logs for query in log if table.search(query["sql"])] == []


def backlog_of(label):
    """Return what `status` says that Redis lacks."""
    output = StringIO()
    call_command("redis_index", "status", "--json", stdout=output)
    found = {index["model"]: index["backlog"] for index in json.loads(output.getvalue())}
    return found.get(label, journal.size(connections["default"], label))
