"""Take turns at catching up: whoever gets the lease does it for all who are waiting."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from ..db import state
from ..db.connections import Connection
from ..db.state import State
from ..storage.server import RedisFailure
from . import live
from .catchup import Behind, Budget, CatchUp, Changed, Overtaken, Unapplied, release
from .chores import REPAIR, audit
from .copies import Copy, Lost, Probe
from .live import LiveCopy
from .mirror import Mirror

# Ages of a stamp, in µs. guard.lua has FRESH too, and PROMISED leaves a margin to 2 seconds.
RECENT, FRESH, PROMISED = 500_000, 1_000_000, 1_800_000
QUICK = Budget(100, 100)  # For a writer whose own rows are synced. More is for a thread.
ATTEMPTS = 20


def is_due(time: Sequence[Any], stamp: Any, synced: Any, dirty: Any) -> bool:
    """Tell from the metadata whether guard.lua would refuse a read."""
    age = int(time[0]) * 1_000_000 + int(time[1]) - int(stamp or 0) * 1000
    return not 0 <= age <= FRESH or bool(dirty and (int(dirty) + 1) * 1000 > int(synced or 0))


@dataclass
class Turn:
    """One caller's need for a fresh index, and what it may do to get one."""

    mirror: Mirror
    connect: Callable[[], AbstractContextManager[Connection]]
    budget: Budget
    wait: float  # Seconds, for another's catch-up.
    strict: bool = False  # It needs all that is committed by now, not just what was promised.
    own_look: bool = False  # Only its own session can tell whether Redis has what it sees.
    thorough: bool = False  # Check the catalog, however recently that was done.
    may_write: bool = True  # To the state table.
    may_apply: bool = True
    leisurely: bool = False  # Nobody waits for it, so it has long timeouts.
    audits: bool = True

    def __post_init__(self) -> None:
        self.copy = None if self.leisurely else self.mirror.known
        self.state: State | None = None
        self.covered: Copy | None = None
        self.changed = 0  # Rows.
        self.just_found = False

    def covered_in(self, copy: Copy) -> None:
        """The caller's own rows are in this generation. While it is live, nothing is urgent."""
        self.covered, self.copy, self.strict = copy, self.mirror.known, False

    def take(self) -> LiveCopy:
        """Return the live generation, once it is as fresh as the caller needs."""
        self.entries = 0  # That it has applied.
        self.unreadable = False  # Whether the index may have left out some rows.
        self.left_over = False  # Whether a thread should go on with the work.
        self.just_found = False  # Whether the catalog has been read during this turn.
        self.deadline = time.monotonic() + self.wait
        for attempt in range(ATTEMPTS):
            try:
                self._reach(copy := self.copy or self._find())
                return self.copy or copy
            except Changed:
                self.copy = None
            except Overtaken:
                pass
            except Lost:
                # Keys that are gone are no loss if a rebuild has switched generations meanwhile.
                if not self.copy or (self.just_found and self._is_live(self.copy)):
                    raise
                self.copy = None
            except RedisFailure as failure:
                if not self.may_have_moved(failure) or attempt > 3:
                    raise
                self.copy = None
                time.sleep(0.01 * attempt)
        raise Behind(f"{self.mirror.schema.label} keeps changing under its catch-up.")

    def _is_live(self, copy: Copy) -> bool:
        with self.connect() as connection:
            return copy.is_live_in(state.read(connection, copy.label))

    def may_have_moved(self, failure: RedisFailure) -> bool:
        """A cluster, a sentinel or a host name may by now lead to another server."""
        known = self.copy or self.mirror.known
        asks = known and known.topology.discovers and not self.just_found
        return failure.moved or bool(asks and not failure.refused)

    def _find(self) -> LiveCopy:
        self.copy = None
        if not self.leisurely:
            self.mirror.known = None
        with self.connect() as connection:
            copy = self.copy = live.find(self.mirror, connection, self.may_write, self.leisurely)
        self.state, self.just_found = copy.state, True
        if not self.leisurely:
            self.mirror.known = copy
        if copy.shape.needs_repair:
            self.mirror.chores.add(REPAIR)
        if self.covered and not self.covered.is_live_in(copy.state):
            self.covered, self.strict = None, True
        return copy

    def _reach(self, copy: LiveCopy) -> None:
        """Wait for whoever has the lease, or else catch up."""
        name, pause = secrets.token_hex(6), 0.0005
        claimant = name if self.may_apply and copy.schema and not self.own_look else ""
        first = probes = copy.probe(claimant, copy.sized)
        while probes[0].lease == "taken" and claimant:
            if self._is_enough(first, probes):
                return
            if time.monotonic() > self.deadline:
                raise Behind(f"{copy.label} is catching up with a large change.")
            time.sleep(pause := min(pause * 1.5, 0.02))
            self.just_found = False
            if (probes := copy.probe())[0].lease == "free":
                if self._is_enough(first, probes):
                    return
                probes = copy.probe(claimant, copy.sized)
        optional = not self.own_look and self._is_enough(first, probes)
        try:
            self._catch_up(copy, probes, name, QUICK if optional and self.covered else self.budget)
        except Behind:
            self.left_over = True
            if not optional:
                raise

    def _is_enough(self, first: Sequence[Probe], probes: Sequence[Probe]) -> bool:
        """Tell whether a catch-up has done what the caller needed when it first asked."""
        self.unreadable = any(probe.unreadable for probe in probes)
        for asked, now in zip(first, probes, strict=True):
            # A dirty time in the future warns that the generation is about to be replaced.
            if self.covered and asked.dirty <= asked.now:
                continue
            since = asked.now if self.strict else min(asked.dirty, asked.now)
            promised = asked.now - PROMISED * (not self.thorough) <= now.stamp <= now.now
            if now.unfinished or now.synced < since or not promised:
                return False
        return True

    def _catch_up(self, copy: LiveCopy, probes: list[Probe], name: str, budget: Budget) -> None:
        """Without the lease, this only makes sure that there is nothing to apply."""
        leads, refusal = probes[0].lease == "ours", copy.refusal(probes[0])
        if refusal and refusal.moved:
            raise refusal
        thorough = self.thorough or any(not 0 <= p.now - p.stamp < RECENT for p in probes)
        work = None
        try:
            if thorough and not (copy.catalog_token or self.just_found):
                copy = self._found_again(copy)
            with self.connect() as connection:
                work = CatchUp(self.mirror, connection, copy, budget, may_apply=leads, name=name)
                work.holds_lease, work.speaks_for_all = leads, not refusal
                work.run(probes, thorough)
                if work.rounds and work.may_apply and self.audits and not copy.overlap:
                    audit(self.mirror, work, every_round=self.leisurely)
        except Unapplied as error:
            raise (refusal or error) from None
        finally:
            self.entries += work.entries if work else 0
            self.changed += work.changed if work else 0
            if work.holds_lease if work else leads:
                release(copy, name)
        busy = work.entries > QUICK.entries and not self.strict
        self.left_over = busy or not (work.speaks_for_all or refusal)
        self.unreadable = work.writer.set_aside or any(probe.unreadable for probe in probes)

    def _found_again(self, old: LiveCopy) -> LiveCopy:
        """Where no one expression tells whether the catalog has changed, it is read again."""
        new = self._find()
        if (new.partitions, new.shadowed) != (old.partitions, old.shadowed):
            raise Overtaken
        return new
