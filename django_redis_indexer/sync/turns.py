"""Take turns at catching up: whoever gets the lease does it for all who are waiting."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from ..db import identity, state, triggers
from ..db.connections import Connection, in_transaction
from ..db.state import State
from ..engine.reader import Lost
from ..storage.server import RedisFailure
from . import lease, live, ownership
from .catchup import Behind, Budget, CatchUp, Changed, PositionConflict, Unapplied
from .generations import PROMISED, RECENT, Generation, LiveGeneration, Probe
from .handle import IndexHandle
from .writer import OtherRun

BUSY_EVENTS = 100  # If a request has had to apply more, a thread stays ahead of the next ones.
ATTEMPTS = 20


@dataclass
class Turn:
    """One caller's need for a fresh index. health.py makes those of readers and writers."""

    handle: IndexHandle
    connect: Callable[[], AbstractContextManager[Connection]]
    budget: Budget
    wait: float  # Seconds to wait for another process's catch-up.
    strict: bool = True  # The caller needs every commit up to now, and accepts no staleness.
    may_apply: bool = True  # If false, the caller can only check that there is nothing to apply.
    # Also covers the wait of a few seconds that tells a restart from a copy.
    waits_for_backlog: bool = True
    is_background: bool = False  # No request is waiting, so long timeouts apply.

    @classmethod
    def in_background(cls, handle: IndexHandle, connection: Connection, wait: float) -> "Turn":
        return cls(handle, lambda: nullcontext(connection), Budget(), wait, is_background=True)

    def __post_init__(self) -> None:
        self.generation = None if self.is_background else self.handle.known
        self.state: State | None = None
        self.changed = 0  # Rows.

    def take(self) -> LiveGeneration:
        """Return the live generation, once it is as fresh as the caller needs."""
        self.events = 0  # Events applied in this turn.
        self.needs_thread = False  # Whether a thread should go on with the work.
        self.just_found = False  # Whether the catalog has been read during this turn.
        self.deadline = time.monotonic() + self.wait
        for attempt in range(ATTEMPTS):
            try:
                self._wait_or_catch_up(generation := self.generation or self._find())
                return self.generation or generation
            except OtherRun:
                if self.just_found and self.generation:
                    self._take_over(self.generation)
                self.generation = None
            except Changed:
                self.generation = None
            except PositionConflict:
                pass
            except Lost:
                # Keys that are gone are no loss if a rebuild has switched generations meanwhile.
                if not self.generation or (self.just_found and self._is_live(self.generation)):
                    raise
                self.generation = None
            except RedisFailure as failure:
                known = None if self.just_found else self.generation or self.handle.known
                if not (known.may_have_moved(failure) if known else failure.moved) or attempt > 3:
                    raise
                self.generation = None
                time.sleep(0.01 * attempt)
        raise Behind(f"{self.handle.schema.label} keeps changing under its catch-up.")

    def _is_live(self, generation: Generation) -> bool:
        with self.connect() as connection:
            return generation.is_live_in(state.read(connection, generation.label))

    def _find(self) -> LiveGeneration:
        self.generation = None
        if not self.is_background:
            self.handle.known = None
        with self.connect() as connection:
            generation = self.generation = live.find(self.handle, connection, self.is_background)
            repairs = self.is_background and generation.catalog.needs_repair
            if repairs and not in_transaction(connection) and identity.is_writable(connection):
                triggers.repair(connection, generation.label, generation.watches)
                raise Changed
        self.state, self.just_found = generation.state, True
        if not self.is_background:
            self.handle.known = generation
        return generation

    def _take_over(self, generation: LiveGeneration) -> None:
        """Take the keys for this run. A reader that cannot wait leaves that to the thread."""
        with self.connect() as connection:
            live.require_successor(self.handle, connection, generation.state)
            if in_transaction(connection) or not (self.waits_for_backlog or self.wait > 1):
                raise Behind(f"{generation.label} has yet to pass to this run of the database.")
            ownership.take_over(connection, generation)
        time.sleep(0.01)  # Another process may be doing the take-over.

    def _wait_or_catch_up(self, generation: LiveGeneration) -> None:
        """Wait for whoever has the lease, or else catch up."""
        name, pause = secrets.token_hex(6), 0.0005
        claimant = name if self.may_apply and generation.schema else ""
        first = probes = generation.probe(claimant, generation.size_checks)
        while probes[0].lease == "taken" and claimant and probes[0].run == generation.run:
            if self._is_enough(generation, first, probes):
                return
            if time.monotonic() > self.deadline or (
                probes[0].has_backlog and not self.waits_for_backlog
            ):
                raise Behind(f"{generation.label} is catching up with a large change.")
            time.sleep(pause := min(pause * 1.5, 0.02))
            self.just_found = False
            if (probes := generation.probe())[0].lease == "free":
                if self._is_enough(generation, first, probes):
                    return
                probes = generation.probe(claimant, generation.size_checks)
        try:
            self._catch_up(generation, probes, name)
        except Behind:
            self.needs_thread = True
            if not self._is_enough(generation, first, probes):
                raise

    def _is_enough(
        self, generation: LiveGeneration, first: Sequence[Probe], probes: Sequence[Probe]
    ) -> bool:
        """Tell whether a catch-up has done what the caller needed when it first asked."""
        for asked, now in zip(first, probes, strict=True):
            since = asked.now if self.strict else min(asked.invalidated_at, asked.now)
            promised = asked.now - PROMISED <= now.verified_at <= now.now
            if now.unfinished or now.synced_at < since or not promised:
                return False
        return all(probe.context == generation.context for probe in probes)

    def _catch_up(self, generation: LiveGeneration, probes: list[Probe], name: str) -> None:
        """Without the lease, this only makes sure that there is nothing to apply."""
        leads, refusal, work = probes[0].lease == "ours", generation.refusal(probes[0]), None
        if refusal and refusal.moved:
            raise refusal
        checks_catalog = self.just_found or any(
            probe.context != generation.context or not 0 <= probe.now - probe.verified_at < RECENT
            for probe in probes
        )
        try:
            if any(probe.run != generation.run for probe in probes):
                raise OtherRun
            if checks_catalog and not (generation.catalog_tokens or self.just_found):
                generation = self._find_again(generation)
            with self.connect() as connection:
                work = CatchUp(self.handle, connection, generation, self.budget, leads, name)
                work.holds_lease, work.saw_all_commits = leads, not refusal
                work.run(probes, checks_catalog)
        except Unapplied as error:
            raise (refusal or error) from None
        finally:
            self.events += work.events if work else 0
            self.changed += work.changed if work else 0
            if work.holds_lease if work else leads:
                lease.release(generation, "catch-up", name)
        busy = work.events > BUSY_EVENTS and not self.strict
        unfinished = not (work.saw_all_commits or refusal)
        self.needs_thread = busy or unfinished or generation.catalog.needs_repair

    def _find_again(self, old: LiveGeneration) -> LiveGeneration:
        """Read the catalog again, for tables that have no token to show a change."""
        new = self._find()
        if (new.partitions, new.context) != (old.partitions, old.context):
            raise PositionConflict
        return new
