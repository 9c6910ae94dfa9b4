"""Find the live generation, and check that it holds the tables which a session sees."""

from collections.abc import Sequence
from contextlib import suppress

from django.db import connections, router

from ..db import identity, state, tables, triggers, visibility
from ..db.catalog import Catalog
from ..db.connections import Connection, in_transaction, run_hooks
from ..db.state import GenerationInfo, State
from ..engine.reader import Lost
from ..exceptions import IndexUnavailable
from ..schema import manifest
from ..schema.sources import tables_of
from ..storage.keys import LAYOUT_VERSION, versioned
from ..storage.server import Server
from . import ownership
from .generations import LiveGeneration
from .handle import IndexHandle

REBUILD = "run `manage.py redis_index rebuild`"


class NotBuilt(IndexUnavailable):
    """No generation is live that this code can use."""


class Outdated(NotBuilt):
    """The live generation does not suit this code, and another release may be using it."""


def find(
    handle: IndexHandle,
    connection: Connection,
    long_timeouts: bool = False,
    shared: Catalog | None = None,
) -> LiveGeneration:
    """Return the live generation, or raise IndexUnavailable.

    A ``shared`` catalog covers other indexes' tables too. With one, the caller checks the servers.
    """
    label = handle.schema.label
    if not tables.exist(connection, shared):
        raise NotBuilt(f"No index is built in this database: {REBUILD}.")
    while True:
        current = state.read_any(connection, label, shared)
        if not (current and current.same_name and current.live):
            raise NotBuilt(f"{label} is not built: {REBUILD}.")
        if not current.is_own:
            adopts = ownership.may_adopt(handle, connection)
            raise ownership.Copied(label) if adopts else _not_built_here(label)
        require_usable(handle, current.live)
        generation = LiveGeneration(handle.schema, current, current.live, long_timeouts)
        catalog = Catalog(connection, [*generation.tables, *tables_of(handle.schema)])
        catalog = shared if shared and set(catalog.names) <= set(shared.names) else catalog
        run_hooks(connection)
        generation.read_catalog(catalog)
        _check_visible_tables(handle, catalog, generation)
        if not triggers.missing(connection, label, generation.watches, catalog):
            if not shared:
                generation.check_servers()
            return generation
        # A rebuild may just have replaced this generation and removed its triggers. If so, retry.
        if shared or generation.is_live_in(state.read(connection, label)):
            raise Outdated(
                f"A trigger of {label} is missing or disabled: "
                "run `manage.py migrate` or `manage.py redis_index rebuild`."
            )


def find_all(handles: Sequence[IndexHandle], connection: Connection) -> None:
    """Look up several indexes together, which saves a dozen statements for each."""
    catalog = Catalog(connection, [name for each in handles for name in tables_of(each.schema)])
    checked: set[Server] = set()
    for handle in handles:
        # The index's own first read reports the error.
        with suppress(NotBuilt, Lost, visibility.NotVisible):
            generation = find(handle, connection, shared=catalog)
            if not checked.issuperset(servers := dict(generation.partitions)):
                generation.check_servers()
                checked.update(servers)
            if not (handle.catch_up_requests or handle.shadowed):
                handle.known = handle.current = generation


def _not_built_here(label: str) -> NotBuilt:
    return NotBuilt(f"{ownership.Copied(label)} To build one here, {REBUILD}.")


def require_successor(handle: IndexHandle, connection: Connection, current: State) -> None:
    """Raise if this database is a standby, or a copy whose original has another alias."""
    primary = router.db_for_write(handle.schema.model)
    other = connections[primary] if primary != handle.alias else None
    original = other and tables.exist(other) and state.read_any(other, current.label)
    is_beside = original and original.epoch == current.epoch
    if is_beside or not identity.is_writable(connection) or identity.is_replica(connection):
        raise _not_built_here(current.label)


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


def _check_visible_tables(
    handle: IndexHandle, catalog: Catalog, generation: LiveGeneration
) -> None:
    """Raise unless the session sees just what the index holds."""
    connection, visible, current = catalog.connection, generation.visible, generation.state
    handle.shadowed = handle.shadowed or visible.shadowed
    handle.has_policies = visible.has_policies
    visibility.require_all_rows(visible, generation.label)
    declared = tables_of(handle.schema)
    if (
        handle.visible_key
        and handle.visible_key != visibility.visible_tables(connection, declared, catalog).key
    ):
        raise visibility.NotVisible(
            f"This session's search_path leads to other tables of {generation.label} than that of "
            "a new connection."
        )
    visibility.require_indexed_tables(connection, visible, current)
    is_noted = visibility.is_recorded(visible, current)
    if not (is_noted or in_transaction(connection)) and identity.is_writable(connection):
        visibility.record_schemas(connection, visible, current)
