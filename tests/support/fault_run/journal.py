"""A journal so short that a run trims it all the time."""

from contextlib import contextmanager

from django.db import connection

from django_redis_indexer.db import journal
from django_redis_indexer.db.connections import execute
from django_redis_indexer.db.tables import JOURNAL
from django_redis_indexer.sync import chores

KEEP, TRIM_EVERY = 300, 100
BOUND = KEEP + 3 * TRIM_EVERY  # It is trimmed by chance, so it may be longer for a moment.


def shorten():
    """For an actor."""
    journal.KEEP, chores.TRIM_EVERY = KEEP, TRIM_EVERY


@contextmanager
def shortened_on_sqlite():
    """There a trigger trims it, and has the numbers in its text."""
    if connection.vendor != "sqlite":
        yield
        return

    def replace_trigger(sql):
        execute(connection, f"DROP TRIGGER {name}")
        execute(connection, sql)

    name = f"trim_{JOURNAL}"
    ((usual,),) = execute(connection, "SELECT sql FROM sqlite_master WHERE name = %s", [name])
    replace_trigger(usual.replace(str(journal.KEEP), str(KEEP)).replace("2000", str(TRIM_EVERY)))
    try:
        yield
    finally:
        replace_trigger(usual)
