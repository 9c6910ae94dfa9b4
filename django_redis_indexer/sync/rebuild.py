"""Build a new generation beside the live one, then switch to it.

Only the builder writes the new generation. It notes its position in the journal, copies the table,
and then catches up from that position like any other consumer.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from django.db import Error

from ..db import journal, state, tables, triggers, visibility
from ..db.catalog import Catalog
from ..db.connections import Connection, private
from ..db.state import GenerationInfo, State
from ..engine.reader import Lost
from ..exceptions import IndexUnavailable
from ..schema import manifest
from ..schema.sources import tables_of
from ..storage.keys import LAYOUT_VERSION, versioned
from ..storage.server import RedisFailure
from ..storage.topology import topology
from ..storage.trial import try_commands
from . import generations, lease, live, ownership, usage
from .catchup import BATCH, Behind, CatchUp, Changed, PositionConflict
from .generations import Generation, LiveGeneration, keys_by_generation, namespace_of, sweep
from .handle import IndexHandle
from .turns import Turn
from .workers import Progress, Workers

logger = logging.getLogger("django_redis_indexer.sync")
ATTEMPTS = 3
RETRY_SECONDS = 1
SWITCH_SECONDS = 15  # Longer than the statement that switches may wait for a lock.
# A field of a new generation's metadata, until the keys and triggers that it replaces are gone.
NEEDS_CLEAN_UP = "needs_clean_up"


class Superseded(IndexUnavailable):
    """The state row changed during a build: the builder was presumed dead, or the index dropped."""


def rebuild(
    handle: IndexHandle,
    *,
    workers: int = 1,
    progress: Progress = lambda rows: None,
    replacing: State | None = None,
    wait: bool = True,
    if_outdated: bool = False,
    because: str = "",
) -> int | None:
    """Return the number of rows, or None if nothing was built.

    ``wait`` says whether to wait for another builder. ``replacing`` is a state whose live
    generation is lost. If another process has already replaced that generation, nothing is built.
    """
    label, failures = handle.schema.label, 0
    names = tables_of(handle.schema)
    if wait:  # A background repair has no caller's session to compare with.
        visibility.require_default_path(handle.alias, label, names)
    with Workers(handle, workers) as pool, private(handle.alias, lock_seconds=10) as connection:
        visibility.require_all_rows(visibility.visible_tables(connection, names), label)
        tables.create(connection)
        is_new = ownership.start_own_epoch(connection, label)
        first = replacing if replacing and not is_new else state.ensure(connection, label)
        while True:
            current = state.read(connection, label)
            if replacing and (not current or current.live != replacing.live):
                return None
            if not current or current.epoch != first.epoch or (first.live and not current.live):
                raise Superseded(f"{label} was dropped while it was being rebuilt.")
            try:
                if current.building and not lease.is_building(current):
                    state.swap(connection, current, building=None)
                    continue
                if if_outdated and is_current(handle, connection):
                    _finish_earlier_build(handle, connection, current)
                    return None
                if because and not current.building:
                    logger.log(
                        logging.WARNING if replacing else logging.INFO, "Building: %s", because
                    )
                build = _Build(handle, connection, current, lost=bool(replacing))
                if not current.building and build.run(pool, progress):
                    return build.rows
            except (Superseded, Lost, RedisFailure) as failure:
                failures += 1
                if failures == ATTEMPTS or not wait or getattr(failure, "full", False):
                    raise
                time.sleep(RETRY_SECONDS)
            if not wait:
                return None
            time.sleep(0.1)


def is_current(handle: IndexHandle, connection: Connection) -> bool:
    """Tell whether the live generation is intact, and matches what this code would build."""
    if current := state.read(connection, handle.schema.label):
        restore_triggers(handle.alias, current)
    try:
        generation = live.find(handle, connection, long_timeouts=True)
        generation.probe(size_checks=generation.size_checks)
    except (live.NotBuilt, Lost, visibility.NotVisible):
        return False
    except IndexUnavailable:
        if current and current.live and not topology().reaches(current.live.placement):
            return False
        raise
    return not generation.overlap and not is_misplaced(handle, generation.info)


def is_misplaced(handle: IndexHandle, info: GenerationInfo) -> bool:
    wanted = handle.schema.partitions, tuple(topology().placement())
    return (info.partitions, info.placement) != wanted


def restore_triggers(alias: str, current: State) -> None:
    """Reinstall the live generation's missing triggers, which a migration may have dropped."""
    if current.live and triggers.install(
        alias, current.label, generations.triggered(current.live), True
    ):
        with suppress(IndexUnavailable):  # Readers notice within a second anyway.
            Generation(current, current.live).invalidate()


def _finish_earlier_build(handle: IndexHandle, connection: Connection, current: State) -> None:
    """Clean up after a builder that died after its switch, or after an older release."""
    if current.live and any(Generation(current, current.live).each("HGET", "", NEEDS_CLEAN_UP)):
        _clean_up(handle, connection, current, replaced=current)
    else:
        usage.forget(current.label, handle.alias, keep_current=True)


def _clean_up(handle: IndexHandle, connection: Connection, current: State, replaced: State) -> None:
    """Delete the keys and the triggers that no generation uses, of whichever layout."""
    if not ownership.may_delete(current):
        return
    for namespace in ownership.namespaces(replaced) | ownership.namespaces(current):
        is_in_use = current.live and namespace == namespace_of(current, current.live.prefix)
        is_unused = partial(_is_unused, connection, current)
        ownership.delete_keys(namespace, is_unused, forget_owner=not is_in_use)
    usage.forget(current.label, handle.alias, keep_current=True)
    # Otherwise another builder has started, which needs its triggers and will clean up itself.
    if current.live and not current.building and state.read(connection, current.label) == current:
        # Unused triggers only slow writes, and the next clean-up retries.
        with suppress(IndexUnavailable):
            triggers.remove(handle.alias, current.label, keep=current.live.sources)
            Generation(current, current.live).each("HDEL", "", NEEDS_CLEAN_UP)


def _is_unused(
    connection: Connection, current: State, number: int, lost: GenerationInfo | None = None
) -> bool:
    """A builder claims its number before it writes, so keys with other numbers are unused."""
    now = state.read(connection, current.label)
    used = (now.live, now.building) if now and now.epoch == current.epoch else ()
    return not any(each and each != lost and each.number == number for each in used)


class _Build:
    def __init__(
        self, handle: IndexHandle, connection: Connection, current: State, lost: bool
    ) -> None:
        self.handle, self.connection, self.state = handle, connection, current
        self.label, self.lost = current.label, current.live if lost else None
        contents = manifest.manifest_of(handle.schema, connection.vendor)
        self.info = GenerationInfo(
            number=current.counter + 1,
            layout=LAYOUT_VERSION,
            fingerprint=contents.dump(),
            prefix=versioned(handle.settings.prefix),
            partitions=handle.schema.partitions,
            placement=tuple(topology().placement()),
            sources=tuple(watch.name for watch in contents.watches if handle.triggers),
        )
        self.visible = visibility.visible_tables(connection, tables_of(handle.schema))
        visibility.require_all_rows(self.visible, self.label)
        visibility.require_indexed_tables(connection, self.visible, current, strict=False)
        self.generation = LiveGeneration(handle.schema, current, self.info, long_timeouts=True)
        self.namespace = namespace_of(current, self.info.prefix)

    def run(self, pool: Workers, progress: Progress) -> bool:
        """Return False if another builder started first."""
        old = self.state
        self.generation.check_servers()  # Refuses an unsafe server before the database is touched.
        self._refuse_if_moved()
        self._sweep()  # Before the lease, which a full Redis would refuse.
        try_commands(self.generation.partitions)
        with lease.held(self.generation, "build") as ours:
            if not ours or not self._claim():
                return False
            with self._undone_on_failure():
                self._copy_table(pool, progress)
                self._catch_up()
                self._switch()
        self.handle.forget()
        with suppress(Behind):  # Another process is catching up.
            Turn.in_background(self.handle, self.connection, SWITCH_SECONDS).take()
        self.rows = sum(self.generation.each("HLEN", ":rows"))
        _clean_up(self.handle, self.connection, self.state, replaced=old)
        return True

    def _refuse_if_moved(self) -> None:
        """Processes with an old URL must not take an index back from the servers it moved to."""
        live, servers = self.lost, self.generation.topology
        if live and not servers.names(live.placement):
            if any(number < live.number for number in keys_by_generation(servers, self.namespace)):
                raise IndexUnavailable(
                    f"{self.label} has moved to {', '.join(live.placement)}. "
                    "Change URL, or run `manage.py redis_index rebuild` to bring it back."
                )
            # The generation may be intact on servers that this process does not know.
            self.lost = None

    def _claim(self) -> bool:
        # If a trigger of both generations is missing, the live generation may have missed writes.
        # Log the gap, or a release with another layout would trust that generation once the trigger
        # is back.
        watched = self.state.live.sources if self.state.live else ()
        shared = [watch for watch in self.generation.watches if watch.name in watched]
        gap = bool(triggers.missing(self.connection, self.label, shared))
        triggers.install(self.handle.alias, self.label, self.generation.watches, after_gap=gap)
        claimed = state.swap(self.connection, self.state, building=self.info)
        self.state = claimed or self.state
        return bool(claimed)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Remove a failed build's keys and triggers, which would fill Redis and the journal."""
        try:
            yield
        except BaseException:
            with suppress(IndexUnavailable, Error):
                self._remove_spare_triggers()
                if not self.state.live:
                    journal.clear(self.connection, self.label)
            with suppress(IndexUnavailable, Error):
                state.swap(self.connection, self.state, building=None)
                self._sweep()
            raise

    def _copy_table(self, pool: Workers, progress: Progress) -> None:
        def report(rows: int) -> None:
            self._check_state()
            self._check_visible_tables()
            progress(rows)

        generation, connection = self.generation, self.connection
        generation.begin()
        generation.each("HSET", "", NEEDS_CLEAN_UP, 1)
        generation.read_catalog(
            Catalog(connection, [*generation.tables, *tables_of(self.handle.schema)])
        )
        position = journal.begin(connection, self.label)
        ids = CatchUp(self.handle, connection, generation).table_ids(BATCH)
        totals = pool.fill(connection, self.state, generation, ids, report)
        for name, total in totals.items():
            if sum(int(held or 0) for held in generation.each("HGET", "", name)) != total:
                raise Lost(f"Redis lost writes while {self.label} was being built.")
        # A partition counts as complete only once it has a position.
        generation.each(
            "HSET", "", "position", position, "catalog", generation.catalog.updated_json()
        )

    def _catch_up(self) -> None:
        """Catch up before the switch, so that little is left to apply after it."""
        for _ in range(ATTEMPTS):
            self.generation.state = self._check_state()
            try:
                work = CatchUp(self.handle, self.connection, self.generation)
                work.run(
                    self.generation.probe(size_checks=self.generation.size_checks),
                    checks_catalog=False,
                )
                return
            except Changed:  # The state row's metadata changed, so try again.
                pass
            except PositionConflict:
                raise Lost(f"Redis lost writes while {self.label} was being built.") from None

    def _switch(self) -> None:
        # Locate the generation again, since a failover may have led to servers that lack it.
        Generation(self.state, self.info, long_timeouts=True).check_key_sizes(self.handle.schema)
        if triggers.missing(self.connection, self.label, self.generation.watches):
            raise Superseded(f"A trigger of {self.label} was removed while it was being rebuilt.")
        self._check_visible_tables()
        while not visibility.is_recorded(self.visible, current := self._check_state()):
            if not visibility.record_schemas(self.connection, self.visible, current):
                time.sleep(0.05)
        # Writers will stop syncing the old generation, so its readers must watch the state.
        if self.state.live:
            with suppress(IndexUnavailable):
                Generation(self.state, self.state.live).invalidate(SWITCH_SECONDS)
        switched = state.swap(self.connection, self.state, live=self.info, building=None)
        if not switched:
            raise Superseded(f"Another process took over or dropped {self.label}.")
        self.state = switched

    def _remove_spare_triggers(self) -> None:
        self._check_state()
        live = self.state.live
        triggers.remove(self.handle.alias, self.label, keep=live.sources if live else ())

    def _check_state(self) -> State:
        current = state.read(self.connection, self.label)
        if not current or current != self.state:
            raise Superseded(f"Another process took over or dropped {self.label}.")
        return current

    def _check_visible_tables(self) -> None:
        visible = visibility.visible_tables(self.connection, tables_of(self.handle.schema))
        visibility.require_all_rows(visible, self.label)
        if visible.key != self.visible.key:
            raise Superseded(f"A table of {self.label} was replaced while it was being rebuilt.")

    def _sweep(self) -> None:
        is_unused = partial(_is_unused, self.connection, self.state, lost=self.lost)
        if ownership.claim(self.state, wait=False) == "owned":
            sweep(self.generation.topology, self.namespace, is_unused)
