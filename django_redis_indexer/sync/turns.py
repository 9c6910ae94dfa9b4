"""Take turns at catching up: whoever gets the lease does it for all who are waiting."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from django.db import connections

from ..db import identity, state, triggers
from ..db.connections import Connection, in_transaction, left_as_found, may_be_loading
from ..db.state import State
from ..engine.reader import Lost
from ..storage.server import RedisFailure
from . import lease, live
from .catchup import Behind, Budget, CatchUp, Changed, Overtaken, Unapplied
from .chores import audit
from .generations import PROMISED, RECENT, Generation, LiveGeneration, Probe
from .handle import IndexHandle

QUICK = Budget(100, 100)  # For a writer whose own rows are synced. More is for a thread.
ATTEMPTS = 20


@dataclass
class Turn:
    """One caller's need for a fresh index, and what it may do to get one."""

    handle: IndexHandle
    connect: Callable[[], AbstractContextManager[Connection]]
    budget: Budget
    wait: float  # Seconds, for another's catch-up.
    strict: bool = False  # It needs all that is committed by now, not just what was promised.
    own_look: bool = False  # Only its own session can tell whether Redis has what it sees.
    thorough: bool = False  # Check the catalog, however recently that was done.
    may_write: bool = True  # To the state table.
    may_apply: bool = True
    background: bool = False  # Nobody waits for it, so it has long timeouts.
    audits: bool = True
    # A generation that has the caller's own rows. While that is live, nothing is urgent.
    covered: Generation | None = None

    def __post_init__(self) -> None:
        self.generation = None if self.background else self.handle.known
        self.state: State | None = None
        self.changed = 0  # Rows.
        self.just_found = False

    def take(self) -> LiveGeneration:
        """Return the live generation, once it is as fresh as the caller needs."""
        may_fork = may_be_loading() and not self.background
        with left_as_found(connections[self.handle.alias]) if may_fork else nullcontext():
            return self._take()

    def _take(self) -> LiveGeneration:
        self.events = 0  # How many it has applied.
        self.left_over = False  # Whether a thread should go on with the work.
        self.just_found = False  # Whether the catalog has been read during this turn.
        self.deadline = time.monotonic() + self.wait
        for attempt in range(ATTEMPTS):
            try:
                self._reach(generation := self.generation or self._find())
                return self.generation or generation
            except Changed:
                self.generation = None
            except Overtaken:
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
        if not self.background:
            self.handle.known = None
        with self.connect() as connection:
            generation = self.generation = live.find(
                self.handle, connection, self.may_write, self.background
            )
            mends = self.background and generation.catalog.needs_repair
            if mends and not in_transaction(connection) and identity.is_writable(connection):
                triggers.repair(connection, generation.label, generation.watches)
                raise Changed
        self.state, self.just_found = generation.state, True
        if not self.background:
            self.handle.known = generation
        if self.covered and not self.covered.is_live_in(generation.state):
            self.covered, self.strict = None, True
        return generation

    def _reach(self, generation: LiveGeneration) -> None:
        """Wait for whoever has the lease, or else catch up."""
        name, pause = secrets.token_hex(6), 0.0005
        claimant = name if self.may_apply and generation.schema and not self.own_look else ""
        first = probes = generation.probe(claimant, generation.sized)
        while probes[0].lease == "taken" and claimant:
            if self._is_enough(first, probes):
                return
            if time.monotonic() > self.deadline:
                raise Behind(f"{generation.label} is catching up with a large change.")
            time.sleep(pause := min(pause * 1.5, 0.02))
            self.just_found = False
            if (probes := generation.probe())[0].lease == "free":
                if self._is_enough(first, probes):
                    return
                probes = generation.probe(claimant, generation.sized)
        optional = not self.own_look and self._is_enough(first, probes)
        try:
            self._catch_up(
                generation, probes, name, QUICK if optional and self.covered else self.budget
            )
        except Behind:
            self.left_over = True
            if not optional:
                raise

    def _is_enough(self, first: Sequence[Probe], probes: Sequence[Probe]) -> bool:
        """Tell whether a catch-up has done what the caller needed when it first asked."""
        for asked, now in zip(first, probes, strict=True):
            # An invalidation dated in the future means that the generation will be replaced.
            if self.covered and asked.invalidated_at <= asked.now:
                continue
            since = asked.now if self.strict else min(asked.invalidated_at, asked.now)
            promised = asked.now - PROMISED * (not self.thorough) <= now.verified_at <= now.now
            if now.unfinished or now.synced_at < since or not promised:
                return False
        return True

    def _catch_up(
        self, generation: LiveGeneration, probes: list[Probe], name: str, budget: Budget
    ) -> None:
        """Without the lease, this only makes sure that there is nothing to apply."""
        leads, refusal = probes[0].lease == "ours", generation.refusal(probes[0])
        if refusal and refusal.moved:
            raise refusal
        thorough = self.thorough or any(not 0 <= p.now - p.verified_at < RECENT for p in probes)
        work = None
        try:
            if thorough and not (generation.catalog_token or self.just_found):
                generation = self._found_again(generation)
            with self.connect() as connection:
                work = CatchUp(
                    self.handle, connection, generation, budget, may_apply=leads, name=name
                )
                work.holds_lease, work.speaks_for_all = leads, not refusal
                work.run(probes, thorough)
                if work.rounds and work.may_apply and self.audits and not generation.overlap:
                    audit(self.handle, work, every_round=self.background)
        except Unapplied as error:
            raise (refusal or error) from None
        finally:
            self.events += work.events if work else 0
            self.changed += work.changed if work else 0
            if work.holds_lease if work else leads:
                lease.release(generation, "catch-up", name)
        busy = work.events > QUICK.events and not self.strict
        unfinished = not (work.speaks_for_all or refusal)
        self.left_over = busy or unfinished or generation.catalog.needs_repair

    def _found_again(self, old: LiveGeneration) -> LiveGeneration:
        """Where no one expression tells whether the catalog has changed, it is read again."""
        new = self._find()
        if (new.partitions, new.shadowed) != (old.partitions, old.shadowed):
            raise Overtaken
        return new
