"""Find the live generation, and check that it holds the tables which a session sees."""

from collections.abc import Iterable
from functools import cache, cached_property

from ..db import identity, state, tables, triggers, visibility
from ..db.connections import Connection, execute
from ..db.state import Generation, State
from ..db.triggers.base import Shape
from ..exceptions import IndexUnavailable
from ..indexes.schema import Schema
from ..schema import manifest
from ..schema.manifest import Overlap
from ..schema.sources import Source, Watch, sources_of, tables_of
from ..storage.keys import LAYOUT_VERSION, versioned
from . import ownership
from .copies import Copy, sized_keys
from .mirror import Mirror

REBUILD = "run `manage.py redis_index rebuild`"


class NotBuilt(IndexUnavailable):
    """No generation is live that this code can use."""


class Outdated(NotBuilt):
    """One is live, and the code of another release may be using it."""


class LiveCopy(Copy):
    """A generation, and all that it takes to read it and to bring it up to date."""

    shape: Shape
    catalog_token: str | None = None  # While this stays the same, so do the view and the shape.

    def __init__(
        self, mirror: Mirror, current: State, generation: Generation, patient: bool = False
    ) -> None:
        super().__init__(current, generation, patient)
        self.state, self.manifest = current, manifest.load(generation.fingerprint)
        self.declared, self.view = mirror.schema, visibility.View()
        is_own = self.manifest.whole == mirror.fingerprint
        self.overlap = None if is_own else _overlap(mirror.schema, generation.fingerprint)
        # None if it has an index that this code cannot compute, and so cannot write.
        self.schema = self.overlap.writable if self.overlap else mirror.schema
        self.tables = list(dict.fromkeys(watch.table for watch in self.manifest.watches))

    @property
    def watches(self) -> list[Watch]:
        return triggered(self.generation)

    @cached_property
    def sized(self) -> list[str]:
        schema = self.schema or (self.overlap.readable if self.overlap else self.declared)
        return [part for each in sized_keys(schema) for part in each]

    @cached_property
    def sources(self) -> dict[str, list[Source]]:
        """The sources that a journal entry is about, by its tag."""
        own, found = sources_of(self.schema or self.declared), {}
        for watch in self.manifest.watches:
            alike = [source for source in own if source.watch[:2] == watch[:2]]
            found[watch.tag] = [source for source in alike if source.watch == watch] or alike
        return found

    def token(self, with_catalog: bool) -> tuple[str, str]:
        """Return SQL whose value stays the same while all this still holds, and that value."""
        if with_catalog and self.catalog_token:
            return f"{self.state_sql} || {self.catalog_sql}", self.state.token + self.catalog_token
        return self.state_sql, self.state.token

    def see(self, connection: Connection, view: visibility.View) -> None:
        self.view, self.shadowed = view, view.shadowed
        self.shape = triggers.shape(
            connection, self.label, self.manifest.watches, bool(self.watches)
        )
        if not self.schema:  # A column may have been dropped that only the other release reads.
            unread = _columns(self.manifest.watches) - _columns(
                s.watch for s in sources_of(self.declared)
            )
            self.shape = self.shape._replace(optional=self.shape.optional | unread)
        self.state_sql = state.token_sql(connection, self.label)
        self.catalog_sql = visibility.token_sql(connection, self.tables)


def triggered(generation: Generation | None) -> list[Watch]:
    """Return the watches that have triggers, if the generation has this layout."""
    if not (generation and generation.sources and generation.layout == LAYOUT_VERSION):
        return []
    return manifest.load(generation.fingerprint).watches


def _columns(watches: Iterable[Watch]) -> set[str]:
    return {f"{watch.table} {column}" for watch in watches for column in watch.columns}


@cache
def _overlap(schema: Schema, fingerprint: str) -> Overlap:
    return Overlap(schema, manifest.load(fingerprint))


def find(
    mirror: Mirror, connection: Connection, may_write: bool = True, patient: bool = False
) -> LiveCopy:
    label = mirror.schema.label
    if not tables.exist(connection):
        raise NotBuilt(f"No index is built in this database: {REBUILD}.")
    while True:
        current = _own_state(mirror, connection, may_write)
        if not (current and current.live):
            raise NotBuilt(f"{label} is not built: {REBUILD}.")
        require_usable(mirror, current.live)
        copy = LiveCopy(mirror, current, current.live, patient)
        # First, so that a change during the rest makes it differ the next time.
        if token_sql := visibility.token_sql(connection, copy.tables):
            ((copy.catalog_token,),) = execute(connection, f"SELECT {token_sql}", [])
        copy.see(connection, _view(mirror, connection, copy, may_write))
        if not triggers.missing(connection, label, copy.watches):
            copy.check_servers()
            return copy
        # A rebuild removes the triggers that only the generation it replaced had use for.
        if copy.is_live_in(state.read(connection, label)):
            raise Outdated(
                f"A trigger of {label} is missing or disabled: "
                "run `manage.py migrate` or `manage.py redis_index rebuild`."
            )


def require_usable(mirror: Mirror, live: Generation) -> None:
    built_as = live.layout, live.prefix, bool(live.sources)
    wanted = LAYOUT_VERSION, versioned(mirror.settings.prefix), mirror.triggers
    if built_as != wanted or not manifest.shares_base(
        mirror.schema, manifest.load(live.fingerprint)
    ):
        raise Outdated(
            f"{mirror.schema.label} was built from another declaration or settings: {REBUILD}."
        )


def require_own(copy: LiveCopy) -> None:
    if copy.overlap:
        raise Outdated(f"{copy.label} was built from another declaration: {REBUILD}.")


def _own_state(mirror: Mirror, connection: Connection, may_write: bool) -> State | None:
    try:
        return ownership.own_state(connection, mirror.schema.label, may_write)
    except ownership.Copied as copied:
        if ownership.may_adopt(mirror, connection):
            raise
        raise NotBuilt(f"{copied} Run `manage.py redis_index rebuild`.") from None


def _view(
    mirror: Mirror, connection: Connection, copy: LiveCopy, may_write: bool
) -> visibility.View:
    """Return what the session sees, provided that it is what the index holds."""
    view, current = visibility.look(connection, copy.tables), copy.state
    mirror.shadowed = mirror.shadowed or view.shadowed
    visibility.require_whole(view, copy.label)
    if mirror.view and mirror.view != visibility.look(connection, tables_of(mirror.schema)).key:
        raise visibility.NotVisible(
            f"This session's search_path leads to other tables of {copy.label} than that of "
            "a new connection."
        )
    visibility.require_home(connection, view, current)
    if may_write and not visibility.is_recorded(view, current) and identity.is_writable(connection):
        visibility.record(connection, view, current)
    return view
