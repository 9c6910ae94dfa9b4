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
from .difference import finish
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
        self.entries = self.unreadable = 0
        self.left_over = False  # Whether a thread should go on with the work.
        self.just_found = False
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
        name, pause = secrets.token_hex(6), 0.0005
        claimant = name if self.may_apply and copy.schema and not self.own_look else ""
        first = probes = copy.probe(claimant, copy.sized)
        while probes[0].lease == "taken" and claimant:
            if self._is_enough(first, probes, self.strict):
                return
            if time.monotonic() > self.deadline:
                raise Behind(f"{copy.label} is catching up with a large change.")
            time.sleep(pause := min(pause * 1.5, 0.02))
            self.just_found = False
            if (probes := copy.probe())[0].lease == "free":
                if self._is_enough(first, probes, self.strict):
                    return
                probes = copy.probe(claimant, copy.sized)
        optional = not self.own_look and self._is_enough(first, probes, self.strict)
        try:
            self._catch_up(copy, probes, name, QUICK if optional and self.covered else self.budget)
        except Behind:
            self.left_over = True
            if not optional:
                raise

    def _is_enough(self, first: Sequence[Probe], probes: Sequence[Probe], strict: bool) -> bool:
        """Tell whether a catch-up has done what the caller needed when it first asked."""
        self.unreadable = sum(probe.unreadable for probe in probes)
        for asked, now in zip(first, probes, strict=True):
            # A dirty time in the future warns that the generation is about to be replaced.
            if self.covered and asked.dirty <= asked.now:
                continue
            since = asked.now if strict else min(asked.dirty, asked.now)
            promised = asked.now - PROMISED <= now.stamp <= now.now
            if now.unfinished or now.synced < since or not promised:
                return False
        return True

    def _catch_up(self, copy: LiveCopy, probes: list[Probe], name: str, budget: Budget) -> None:
        lease, work = probes[0].lease, None
        refused = lease not in ("ours", "free", "taken")
        try:
            if refused:
                copy.check_servers()
            thorough = self.thorough or any(not 0 <= p.now - p.stamp < RECENT for p in probes)
            if thorough and not (copy.catalog_token or self.just_found):
                copy = self._found_again(copy)
            token_sql, token = copy.state_sql, copy.state.token
            if thorough and copy.catalog_token:
                token_sql, token = f"{token_sql} || {copy.catalog_sql}", token + copy.catalog_token
            for partition, probe in zip(copy.partitions, probes, strict=True):
                if probe.unfinished:
                    finish(partition)
            with self.connect() as connection:
                work = CatchUp(self.mirror, connection, copy, budget, lease == "ours", name)
                work.holds_lease, work.speaks_for_all = lease == "ours", not refused
                work.run(probes, token_sql, token, thorough)
                busy = work.entries > QUICK.entries and not self.strict
                self.left_over = busy or not (work.speaks_for_all or refused)
                if work.rounds and work.may_apply and self.audits:
                    audit(self.mirror, work, every_round=self.leisurely)
        except Unapplied as error:
            if refused:
                address = copy.partitions[0].server.address
                raise RedisFailure(
                    f"Redis at {address} failed: {lease}", code=lease.split()[0]
                ) from error
            raise
        finally:
            if work:
                self.entries, self.changed = (
                    self.entries + work.entries,
                    self.changed + work.changed,
                )
            if work.holds_lease if work else lease == "ours":
                release(copy, name)
        if work.rows or any(probe.unreadable for probe in probes):
            self.unreadable = sum(copy.each("HLEN", ":unreadable"))

    def _found_again(self, old: LiveCopy) -> LiveCopy:
        """Where no one expression tells whether the catalog has changed, it is read again."""
        new = self._find()
        if (new.partitions, new.shadowed) != (old.partitions, old.shadowed):
            raise Overtaken
        return new
