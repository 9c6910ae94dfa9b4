"""Build a new generation beside the live one, then switch to it.

Only the builder writes the new generation. Meanwhile writers sync the live one, and keep their
journal entries. The builder takes those as it goes, and applies them once it has copied the table,
since no row can be changed while its postings still wait to be written.
"""

import json
import time
import zlib
from array import array
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count

from django.db import Error

from ..db import journal, state, tables, triggers, visibility
from ..db.connections import Connection, private
from ..db.journal import Entry
from ..db.state import Generation, State
from ..exceptions import IndexUnavailable
from ..storage.batching import batches
from ..storage.keys import LAYOUT_VERSION, every_version, versioned
from ..storage.server import RedisFailure
from ..storage.topology import topology
from . import lease, ownership
from .copies import Copy, Lost, keys_by_generation, namespace_of, sweep
from .drain import BATCH, Drain
from .mirror import Mirror
from .workers import Progress, Workers

ATTEMPTS = 3
RETRY_SECONDS = 1
STRETCH = 50  # Batches between two looks at the kept entries, which every sync has to pass over.
SWITCH_SECONDS = 15  # Longer than the statement that switches may wait for a lock.


class Superseded(IndexUnavailable):
    """The state changed under a builder: it was thought dead, or its index was dropped."""


def rebuild(
    mirror: Mirror,
    *,
    workers: int = 1,
    progress: Progress = lambda rows: None,
    replacing: State | None = None,
    wait: bool = True,
) -> int:
    """Return the number of rows. ``wait`` is for another builder to end.

    ``replacing`` has a live generation that is lost. Nothing is done once that has been replaced.
    """
    label, failures = mirror.schema.label, 0
    names = visibility.tables_of(mirror.schema)
    if wait:  # Otherwise it is a repair in the background, with no session to stand for.
        visibility.require_default_path(mirror.alias, label, names)
    with Workers(mirror, workers) as pool, private(mirror.alias, lock_seconds=10) as connection:
        visibility.require_whole(visibility.look(connection, names), label)
        tables.create(connection)
        if not replacing:
            ownership.adopt(connection, label)
        first = replacing or state.ensure(connection, label)
        while True:
            current = state.read(connection, label)
            if replacing and (not current or current.live != replacing.live):
                return 0
            if not current or current.epoch != first.epoch or (first.live and not current.live):
                raise Superseded(f"{label} was dropped while it was being rebuilt.")
            try:
                if current.building and not lease.is_building(current):
                    lease.clear(connection, current)
                    continue
                build = _Build(mirror, connection, current, lost=bool(replacing))
                if not current.building and build.run(pool, progress):
                    return build.rows
            except (Superseded, Lost, RedisFailure) as failure:
                failures += 1
                if failures == ATTEMPTS or not wait or getattr(failure, "full", False):
                    raise
                time.sleep(RETRY_SECONDS)
            if not wait:
                return 0
            time.sleep(0.1)


class _Build:
    def __init__(self, mirror: Mirror, connection: Connection, current: State, lost: bool) -> None:
        self.mirror, self.connection, self.state = mirror, connection, current
        self.label, self.lost = current.label, current.live if lost else None
        self.drain = Drain(mirror, connection, patient=True)
        self.generation = Generation(
            number=current.counter + 1,
            layout=LAYOUT_VERSION,
            fingerprint=mirror.fingerprint,
            prefix=versioned(mirror.settings.prefix),
            partitions=mirror.schema.partitions,
            placement=tuple(topology().placement()),
            sources=mirror.sources(connection),
        )
        self.view = visibility.look(connection, visibility.tables_of(mirror.schema))
        visibility.require_whole(self.view, self.label)
        visibility.require_home(connection, self.view, current, strict=False)
        self.copy = Copy(current, self.generation, patient=True)
        self.namespace = namespace_of(current, self.generation.prefix)
        self.position = 0  # In a serial journal.
        self.taken: deque[bytes] = deque()  # Batches of entries, at a few bytes for each entry.
        self.steps = count(1)

    def run(self, pool: Workers, progress: Progress) -> bool:
        """Return False if another builder started first."""
        old = self.state
        self.copy.check_servers()  # Refuses an unsafe server before the database is touched.
        self._refuse_if_moved()
        self._sweep()  # Before the lease, which a full Redis would refuse.
        with lease.held(self.copy, "build") as ours:
            if not ours or not self._claim():
                return False
            with self._undone_on_failure():
                self.copy.begin()
                # The copy covers these entries, but the live generation needs them until the end.
                ids = journal.id_batches(self.connection, self.label)
                covered = array("q", chain.from_iterable(ids))
                self.position = max(covered, default=0) if self.drain.serial else 0
                self._copy_table(pool, progress)
                self._switch()
        self.mirror.forget()
        for batch in batches(covered, BATCH):
            journal.settle(self.connection, self.label, batch, None)
        live = Drain(self.mirror, self.connection, patient=True).run(None)
        self.rows = sum(live.each("HLEN", ":rows"))
        self._clean_up(old)
        return True

    def _refuse_if_moved(self) -> None:
        """Processes with an old URL must not take an index back from the servers it moved to."""
        live, servers = self.lost, self.copy.topology
        if live and not servers.names(live.placement):
            if any(number < live.number for number in keys_by_generation(servers, self.namespace)):
                raise IndexUnavailable(
                    f"{self.label} has moved to {', '.join(live.placement)}. "
                    "Change URL, or run `manage.py redis_index rebuild` to bring it back."
                )
            self.lost = None  # Those who know its servers may still have all of it.

    def _claim(self) -> bool:
        live = self.state.live
        # For want of a trigger, the live generation may have missed writes.
        gap = bool(live and triggers.missing(self.connection, self.label, live.sources))
        triggers.install(self.mirror.alias, self.label, self.generation.sources, catch_up=gap)
        claimed = state.swap(self.connection, self.state, building=self.generation)
        self.state = claimed or self.state
        return bool(claimed)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Half a copy may be what fills Redis, and nothing would apply its triggers' entries."""
        try:
            yield
        except BaseException:
            with suppress(IndexUnavailable, Error):
                self._remove_spare_triggers()
                if not self.state.live:
                    journal.delete_where(self.connection, self.label)
            with suppress(IndexUnavailable, Error):
                lease.clear(self.connection, self.state)
                self._sweep()
            raise

    def _copy_table(self, pool: Workers, progress: Progress) -> None:
        def report(rows: int) -> None:
            self._check_state()
            self._check_view()
            self._take_kept_entries()
            progress(rows)

        pool.fill(self.connection, self.state, self.copy, self.drain.table_ids(BATCH), report)
        while self.taken:
            entries = json.loads(zlib.decompress(self.taken.popleft()))
            self.drain.apply(self.copy, [Entry(0, *entry) for entry in entries])
            self._take_kept_entries()
        self._apply_kept_entries()

    def _take_kept_entries(self) -> None:
        """Move them out of the journal, once in a stretch. They are due to this builder alone."""
        # A serial journal is read from a position, so old entries are in nobody's way.
        if self.drain.serial or next(self.steps) % STRETCH:
            return
        number = self.generation.number
        while entries := journal.kept(self.connection, self.label, number, 0, BATCH):
            keys = sorted({(entry.source, entry.key) for entry in entries})
            self.taken.append(zlib.compress(json.dumps(keys).encode()))
            journal.settle(self.connection, self.label, [entry.id for entry in entries], None)
            if len(entries) < BATCH:
                return

    def _apply_kept_entries(self) -> None:
        """Leave little for the switch. Entries that nobody has kept yet wait until after it."""
        connection, number = self.connection, self.generation.number
        while True:
            entries = journal.kept(connection, self.label, number, self.position, BATCH)
            self.drain.apply(self.copy, entries)
            if entries and self.drain.serial:
                self.position = entries[-1].id
            elif entries:
                journal.settle(connection, self.label, [entry.id for entry in entries], None)
            if len(entries) < BATCH:
                return

    def _switch(self) -> None:
        self.copy.mark("position", [self.position] * len(self.copy.partitions))
        self.copy.examine(self.mirror.schema)
        if triggers.missing(self.connection, self.label, self.generation.sources):
            raise Superseded(f"A trigger of {self.label} was removed while it was being rebuilt.")
        self._check_view()
        while not visibility.is_recorded(self.view, current := self._check_state()):
            if not visibility.record(self.connection, self.view, current):
                time.sleep(0.05)
        # Writers will stop syncing the old generation, so its readers must watch the state.
        if self.state.live:
            with suppress(IndexUnavailable):
                Copy(self.state, self.state.live).mark_dirty(SWITCH_SECONDS)
        switched = state.swap(self.connection, self.state, live=self.generation, building=None)
        if not switched:
            raise Superseded(f"Another process took over or dropped {self.label}.")
        self.state = switched

    def _clean_up(self, old: State) -> None:
        self._sweep()
        # A builder that died may have left keys of another layout, which no state names.
        prefixes = every_version(self.mirror.settings.prefix)
        for prefix in {*prefixes, (old.live or self.generation).prefix} - {self.generation.prefix}:
            ownership.delete_keys(namespace_of(old, prefix), self._is_dead)
        with suppress(IndexUnavailable):  # Spare triggers only cost time.
            self._remove_spare_triggers()
        earlier = f"kept_for < {self.generation.number:d}"
        journal.delete_where(self.connection, self.label, earlier)

    def _remove_spare_triggers(self) -> None:
        self._check_state()
        live = self.state.live
        triggers.remove(self.mirror.alias, self.label, keep=live.sources if live else ())

    def _check_state(self) -> State:
        current = state.read(self.connection, self.label)
        if not current or current != self.state:
            raise Superseded(f"Another process took over or dropped {self.label}.")
        return current

    def _check_view(self) -> None:
        view = visibility.look(self.connection, visibility.tables_of(self.mirror.schema))
        visibility.require_whole(view, self.label)
        if view.key != self.view.key:
            raise Superseded(f"A table of {self.label} was replaced while it was being rebuilt.")

    def _sweep(self) -> None:
        sweep(self.copy.topology, self.namespace, self._is_dead)

    def _is_dead(self, number: int) -> bool:
        """A builder claims its number before it writes, so keys of any other are never used."""
        now = state.read(self.connection, self.label)
        used = (now.live, now.building) if now and now.epoch == self.state.epoch else ()
        return not any(g and g != self.lost and g.number == number for g in used)
