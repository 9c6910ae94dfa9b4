"""Build a new generation beside the live one, then switch to it.

Only the builder writes the new generation. Meanwhile writers sync the live one, and keep their
journal entries, which the builder applies after it has copied the table.
"""

import time
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain

from ..exceptions import IndexUnavailable
from ..storage.keys import LAYOUT_VERSION
from ..storage.server import RedisFailure
from ..storage.topology import topology
from . import journal, lease, state, tables, triggers
from .copies import Copy, Lost, namespace_of, sweep
from .database import Connection, private
from .drain import BATCH, Drain
from .mirror import Mirror
from .state import Generation, State
from .workers import Workers
from .writer import batches

ATTEMPTS = 3
SWITCH_SECONDS = 15  # Longer than the statement that switches may wait for a lock.
Progress = Callable[[int], object]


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

    With ``replacing``, do nothing once that state's live generation has been replaced.
    """
    with Workers(mirror, workers) as pool, private(mirror.alias, lock_seconds=10) as connection:
        tables.create(connection)
        failures = 0
        while True:
            current = (state.read if replacing else state.ensure)(connection, mirror.schema.label)
            if not current or (replacing and current.live != replacing.live):
                return 0
            try:
                build = _Build(mirror, connection, current)
                if not _is_taken(current) and build.run(pool, progress):
                    return sum(build.copy.each("HLEN", ":rows"))
            except (Superseded, Lost, RedisFailure):
                if (failures := failures + 1) == ATTEMPTS or not wait:
                    raise
            if not wait:
                return 0
            time.sleep(0.1)


def _is_taken(current: State) -> bool:
    reachable = current.building and topology().reaches(current.building.placement)
    return bool(reachable) and lease.is_building(current)


class _Build:
    def __init__(self, mirror: Mirror, connection: Connection, current: State) -> None:
        self.mirror, self.connection, self.state = mirror, connection, current
        self.label, self.sorted_sets = current.label, mirror.schema.sorted_sets
        self.generation = Generation(
            number=current.counter + 1,
            layout=LAYOUT_VERSION,
            fingerprint=mirror.fingerprint,
            prefix=mirror.settings.prefix,
            partitions=mirror.schema.partitions,
            placement=tuple(topology().placement()),
            sources=mirror.sources(connection),
        )
        self.copy = Copy(current, self.generation, patient=True)

    def run(self, pool: Workers, progress: Progress) -> bool:
        """Return False if another builder started first."""
        self.copy.identities()  # Refuses an unsafe server before the database is touched.
        with lease.held(self.copy, "build") as ours:
            if not ours:
                return False
            old, alias = self.state, self.mirror.alias
            triggers.install(alias, self.label, self.generation.sources, catch_up=self._has_gap())
            if not (claimed := state.swap(self.connection, old, building=self.generation)):
                return False
            self.state = claimed
            self._sweep()
            self.copy.begin()
            # The copy covers these entries, but the live generation needs them until the switch.
            covered = array(
                "q", chain.from_iterable(journal.id_batches(self.connection, self.label))
            )
            self._copy_table(pool, progress)
            self._apply_kept_entries(covered)
            self._switch()
        self.mirror.forget()
        for ids in batches(covered, BATCH):
            journal.settle(self.connection, self.label, ids, None)
        Drain(self.mirror, self.connection, patient=True).run(None)
        self._clean_up(old)
        return True

    def _clean_up(self, old: State) -> None:
        self._sweep()
        if old.live and old.live.prefix != self.generation.prefix:
            sweep(self.copy.topology, namespace_of(old, old.live.prefix), lambda number: True)
        with suppress(IndexUnavailable):  # Spare triggers only cost time.
            self._check_state()
            triggers.remove(self.mirror.alias, self.label, keep=self.generation.sources)
        earlier = f"kept_for < {self.generation.number:d}"
        journal.delete_where(self.connection, self.label, earlier)

    def _has_gap(self) -> bool:
        """Tell whether the live generation may have missed writes, for want of a trigger."""
        live = self.state.live
        return bool(live and triggers.missing(self.connection, self.label, live.sources))

    def _check_state(self) -> None:
        if state.read(self.connection, self.label) != self.state:
            raise Superseded(f"Another process took over or dropped {self.label}.")

    def _copy_table(self, pool: Workers, progress: Progress) -> None:
        ids = self.mirror.loader(self.connection).every_id(self.connection, BATCH)
        for rows in pool.fill(self.connection, self.state, ids):
            self._check_state()
            progress(rows)

    def _apply_kept_entries(self, covered: Sequence[int]) -> None:
        """Leave little for the switch. Entries that nobody has kept yet wait until after it."""
        connection, number = self.connection, self.generation.number
        drain = Drain(self.mirror, connection, patient=True)
        after = max(covered, default=0) if drain.serial else 0
        while True:
            entries = journal.kept(connection, self.label, number, after, BATCH)
            drain.apply(self.copy, entries)
            after = max((entry.id for entry in entries), default=after)
            if drain.serial:
                self.copy.mark("position", [after] * len(self.copy.partitions))
            elif entries:
                journal.settle(connection, self.label, [entry.id for entry in entries], None)
            if len(entries) < BATCH:
                return

    def _switch(self) -> None:
        self.copy.examine(self.sorted_sets)
        # Writers will stop syncing the old generation, so its readers must watch the state.
        if self.state.live:
            with suppress(IndexUnavailable):
                Copy(self.state, self.state.live).mark_dirty(SWITCH_SECONDS)
        switched = state.swap(self.connection, self.state, live=self.generation, building=None)
        if not switched:
            raise Superseded(f"Another process took over or dropped {self.label}.")
        self.state = switched

    def _sweep(self) -> None:
        live, own = self.state.live and self.state.live.number, self.generation.number
        namespace = namespace_of(self.state, self.generation.prefix)
        sweep(self.copy.topology, namespace, lambda number: number < own and number != live)
