"""The library of another checkout, with a process, a database and a Redis of its own."""

from functools import partial

from django.core.management import call_command

from benchmarks import tables
from benchmarks.child import Child
from benchmarks.models import TABLES
from tests.support.servers import RedisServer

from .library import Library


class Earlier(Child):
    def __init__(self, servers, cleanup, checkout, database="earlier"):
        self.redis = cleanup.enter_context(RedisServer())
        own, place = (
            servers._replace(redis=self.redis),
            {"checkout": checkout, "database": database},
        )
        super().__init__(Library, own, cleanup, **place)
        self.another = partial(Child, servers=own, **place)  # A second process on the same data.
        self.run(migrate)

    def load_places(self, rows):
        self.call(load, "places", rows)

    def load_networks(self, rows):
        self.call(load, "networks", rows)

    def load_definitions(self, rows):
        self.call(load, "definitions", rows)

    def does(self, name):
        # A library that ignores the model's own manager finds rows for a tenant that has none.
        return super().does(name) and not (name == "tenant_top" and self.call(rows_of_nobody))


def migrate():
    call_command("migrate", run_syncdb=True, verbosity=0)


def load(side, table, rows):
    tables.load(TABLES[table], rows)
    getattr(side, f"load_{table}")(rows)


def rows_of_nobody(side):
    return len(side.tenant_top("??"))
