"""Find the live generation, and check that it holds the tables which a session sees."""

from ..db import identity, state, tables, triggers, visibility
from ..db.connections import Connection, execute
from ..db.state import GenerationInfo, State
from ..exceptions import IndexUnavailable
from ..schema import manifest
from ..schema.sources import tables_of
from ..storage.keys import LAYOUT_VERSION, versioned
from . import ownership
from .generations import LiveGeneration
from .handle import IndexHandle

REBUILD = "run `manage.py redis_index rebuild`"


class NotBuilt(IndexUnavailable):
    """No generation is live that this code can use."""


class Outdated(NotBuilt):
    """One is live, and the code of another release may be using it."""


def find(
    handle: IndexHandle, connection: Connection, may_write: bool = True, long_timeouts: bool = False
) -> LiveGeneration:
    label = handle.schema.label
    if not tables.exist(connection):
        raise NotBuilt(f"No index is built in this database: {REBUILD}.")
    while True:
        current = _own_state(handle, connection, may_write)
        if not (current and current.live):
            raise NotBuilt(f"{label} is not built: {REBUILD}.")
        require_usable(handle, current.live)
        generation = LiveGeneration(handle.schema, current, current.live, long_timeouts)
        # First, so that a change during the rest makes it differ the next time.
        if token_sql := visibility.token_sql(connection, generation.tables):
            ((generation.catalog_token,),) = execute(connection, f"SELECT {token_sql}", [])
        generation.see(connection, _view(handle, connection, generation, may_write))
        if not triggers.missing(connection, label, generation.watches):
            generation.check_servers()
            return generation
        # A rebuild removes the triggers that only the generation it replaced had use for.
        if generation.is_live_in(state.read(connection, label)):
            raise Outdated(
                f"A trigger of {label} is missing or disabled: "
                "run `manage.py migrate` or `manage.py redis_index rebuild`."
            )


def require_usable(handle: IndexHandle, live: GenerationInfo) -> None:
    built_as = live.layout, live.prefix, bool(live.sources)
    wanted = LAYOUT_VERSION, versioned(handle.settings.prefix), handle.triggers
    if built_as != wanted or not manifest.shares_base(
        handle.schema, manifest.load(live.fingerprint)
    ):
        cause = "another declaration or settings"
        cause = cause if live.layout == LAYOUT_VERSION else "another layout of the keys"
        raise Outdated(f"{handle.schema.label} was built from {cause}: {REBUILD}.")


def require_own(generation: LiveGeneration) -> None:
    if generation.overlap:
        raise Outdated(f"{generation.label} was built from another declaration: {REBUILD}.")


def _own_state(handle: IndexHandle, connection: Connection, may_write: bool) -> State | None:
    try:
        return ownership.own_state(connection, handle.schema.label, may_write)
    except ownership.Copied as copied:
        if ownership.may_adopt(handle, connection):
            raise
        raise NotBuilt(f"{copied} Run `manage.py redis_index rebuild`.") from None


def _view(
    handle: IndexHandle, connection: Connection, generation: LiveGeneration, may_write: bool
) -> visibility.View:
    """Return what the session sees, provided that it is what the index holds."""
    view, current = visibility.look(connection, generation.tables), generation.state
    handle.shadowed = handle.shadowed or view.shadowed
    visibility.require_whole(view, generation.label)
    if handle.view and handle.view != visibility.look(connection, tables_of(handle.schema)).key:
        raise visibility.NotVisible(
            f"This session's search_path leads to other tables of {generation.label} than that of "
            "a new connection."
        )
    visibility.require_home(connection, view, current)
    if may_write and not visibility.is_recorded(view, current) and identity.is_writable(connection):
        visibility.note_schemas(connection, view, current)
    return view
