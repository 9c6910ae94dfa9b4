"""One index of one database, as this process knows it."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property

from ..conf import Config, config
from ..db.connections import Connection, Run, execute_logged
from ..db.rows import Loader
from ..db.state import Generation, State
from ..exceptions import IndexUnavailable
from ..indexes.schema import Schema
from ..schema.sources import fingerprint, trigger_sources
from ..storage.keys import LAYOUT_VERSION, versioned
from .copies import Copy

ViewKey = tuple[object, ...]


class NotBuilt(IndexUnavailable):
    """No generation is live that this code can use."""


class Mirror:
    def __init__(self, schema: Schema, alias: str, settings: Config, view: ViewKey = ()) -> None:
        self.schema, self.alias, self.settings = schema, alias, settings
        self.pid = os.getpid()
        # While another schema has a table of the same name, readers leave the usual mirror for
        # one that serves only the sessions with their own ``view``: see sessions.py.
        self.shadowed, self.view = False, view
        self.copy: Copy | None = None  # The live generation as readers last saw it.
        self.written: Copy | None = None  # The same for writers, who check it in the state table.
        self.lock = threading.Lock()
        self.refreshed = 0.0  # When the last refresh began.
        self.failure: IndexUnavailable | None = None  # What it ended with.
        self.mender: threading.Thread | None = None
        self.next_mend = 0.0
        self._loader: Loader | None = None

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.schema)

    def loader(self, connection: Connection) -> Loader:
        self._loader = self._loader or Loader(self.schema, connection)
        return self._loader

    def records(
        self, connection: Connection, ids: Sequence[str], run: Run = execute_logged
    ) -> dict[str, str]:
        """Load rows, and name the one at fault if the database let a wrong value into it."""
        try:
            return self.loader(connection).records(connection, ids, run)
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            for row_id in ids if len(ids) > 1 else ():
                self.records(connection, [row_id], run)
            key = ", ".join(map(repr, self.schema.key.key_of(ids[0])))
            raise IndexUnavailable(
                f"Row {key} of {self.schema.label} holds a value that its field forbids: {error}"
            ) from error

    def sources(self, connection: Connection) -> tuple[str, ...]:
        return trigger_sources(self.schema, connection.vendor) if self.settings.triggers else ()

    def live(self, state: State | None) -> Generation:
        """Return the live generation, if it is what this code would build."""
        live, label = state and state.live, self.schema.label
        if not live:
            raise NotBuilt(f"{label} is not built: run `manage.py redis_index rebuild`.")
        built_as = live.layout, live.fingerprint, live.prefix, bool(live.sources)
        if built_as != (
            LAYOUT_VERSION,
            self.fingerprint,
            versioned(self.settings.prefix),
            self.settings.triggers,
        ):
            raise NotBuilt(
                f"{label} was built from another declaration or settings: "
                "run `manage.py redis_index rebuild`."
            )
        return live

    def forget(self) -> None:
        self.copy = self.written = self.failure = None


_mirrors: dict[tuple[Schema, str, ViewKey], Mirror] = {}


def mirror_of(schema: Schema, alias: str, view: ViewKey = ()) -> Mirror:
    mirror = _mirrors.get((schema, alias, view))
    # At a fork, another thread may have held the lock. uWSGI runs no hook that would tell of it.
    if mirror is None or mirror.settings is not config() or mirror.pid != os.getpid():
        mirror = _mirrors[schema, alias, view] = Mirror(schema, alias, config(), view)
    return mirror


def mirrors() -> list[Mirror]:
    return [mirror for mirror in list(_mirrors.values()) if mirror.pid == os.getpid()]
