"""One index of one database, as this process knows it."""

import os
import threading
from collections import defaultdict
from weakref import WeakSet

from ..conf import Config, config
from ..db.connections import Connection
from ..db.loader import Loader
from ..db.poll import Poll
from ..db.rows import content_types
from ..schema.binding import Schema
from .generations import LiveGeneration

VisibleKey = tuple[object, ...]
# By index and alias: the connections whose visible tables may have changed since their last read.
sessions_to_recheck: defaultdict[tuple[Schema, str], WeakSet[Connection]] = defaultdict(WeakSet)


class IndexHandle:
    def __init__(
        self, schema: Schema, alias: str, settings: Config, visible_key: VisibleKey = ()
    ) -> None:
        self.schema, self.alias, self.settings = schema, alias, settings
        self.pid = os.getpid()
        self.triggers = settings.triggers if schema.triggers is None else schema.triggers
        # ``shadowed`` says that another PostgreSQL schema has a table of the same name. Readers
        # then use one handle for each ``visible_key``: see sessions.py.
        self.shadowed, self.visible_key = False, visible_key
        self.has_policies = False  # Whether a table has row-level security.
        self.sessions_to_recheck = sessions_to_recheck[schema, alias]
        self.known: LiveGeneration | None = None  # The live generation, as it was last found.
        # The same generation, or None if the next read must catch up first.
        self.current: LiveGeneration | None = None
        self.fresh_until = 0.0  # By time.monotonic(). A later read checks freshness again.
        self.poll: Poll | None = None  # The last poll that included this index.
        self.writers_turn_at = 0.0  # When a writer should next advance the journal position.
        self.catch_up_requests = 0  # The number of calls of require_catch_up().
        self.failure = ""  # Why SQL last had to answer.
        self.lookup_attempted = False  # Whether this process has looked for the live generation.
        self.has_been_read = False  # Whether this process has read from the index.
        # For health.py: the recovery thread, when it may next start, and its pending chores.
        self.thread: threading.Thread | None = None
        self.retry_at = 0.0
        self.chores: set[str] = set()
        self.checks = 0  # Freshness checks since this process last scheduled an audit.
        self.cannot_connect = False
        self._loaders: dict[object, Loader] = {}

    def loader(self, connection: Connection, schema: Schema | None = None) -> Loader:
        schema = schema or self.schema
        if (key := (schema, content_types(schema))) not in self._loaders:
            self._loaders[key] = Loader(schema, connection)
        return self._loaders[key]

    def require_catch_up(self) -> None:
        """Have the next read wait for a catch-up, whatever Redis says of its freshness."""
        self.catch_up_requests += 1
        self.current = None

    def forget(self) -> None:
        self.known = None
        self.require_catch_up()


_handles: dict[tuple[Schema, str, VisibleKey], IndexHandle] = {}


def handle_of(schema: Schema, alias: str, visible_key: VisibleKey = ()) -> IndexHandle:
    handle = _handles.get((schema, alias, visible_key))
    # A thread does not survive a fork, and uWSGI runs no hook that would tell of one.
    if handle is None or handle.settings is not config() or handle.pid != os.getpid():
        handle = _handles[schema, alias, visible_key] = IndexHandle(
            schema, alias, config(), visible_key
        )
    return handle


def handles() -> list[IndexHandle]:
    return [handle for handle in list(_handles.values()) if handle.pid == os.getpid()]
