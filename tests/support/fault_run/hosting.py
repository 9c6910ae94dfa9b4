"""A PostgreSQL server that a run may restart or replace, with PgBouncer in front of it."""

import json
from contextlib import contextmanager, suppress
from itertools import count

from django.db import connection

from tests.support.database_copies import PhysicalCopy
from tests.support.isolation import another_process
from tests.support.servers import PgBouncer
from tests.support.servers.base import Service


class HostedDatabase(Service):
    """It begins as a copy of the tests' server, and is this process's database until it stops."""

    def __init__(self, source, pool_size, directory):
        super().__init__()
        self.source, self.pool_size, self.directory = source, pool_size, directory
        self.starts = count()

    def _start(self):
        self.server = self.copy(self.source)
        self.pooler = self._cleanup.enter_context(PgBouncer(self.server, self.pool_size))
        self._cleanup.enter_context(another_process(PORT=self.server.port))

    def copy(self, source=None, standby=False):
        return self._cleanup.enter_context(PhysicalCopy(source or self.server, standby))

    @contextmanager
    def down(self):
        """The block may change ``server``, and the port of ``pooler``."""
        connection.close()
        yield
        self.pooler.stop()
        self.pooler.postgres = self.server
        self.pooler.start()
        connection.settings_dict["PORT"] = self.server.port
        announcement = self.directory / "next address"
        announcement.write_text(json.dumps([self.pooler.port, next(self.starts)]))
        announcement.rename(self.directory / "address")


class Address:
    """For an actor's thread. Follow the database, as a host name would."""

    def __init__(self, directory):
        self.path, self.last = directory / "address", None

    def is_new(self):
        """Tell whether the database has started again since the last call."""
        earlier = self.last
        with suppress(FileNotFoundError):
            self.last = self.path.read_text()
            connection.settings_dict["PORT"], _ = json.loads(self.last)
        return self.last != earlier
