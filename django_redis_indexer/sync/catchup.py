"""Apply the journal from each partition's position, and move that position on.

Events only name rows, and syncing a row twice is harmless. So all that matters is that a position
never passes an event before its rows are in Redis.
"""

import json
import secrets
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from math import inf
from typing import NamedTuple

import numpy as np
from django.core.exceptions import ValidationError

from ..db import journal
from ..db.connections import Connection, brief_lock_waits, is_serializable
from ..db.functions import NotComputed, Reuse
from ..db.journal import Event, Page
from ..engine.difference import finish
from ..engine.reader import Partition
from ..exceptions import IndexUnavailable
from ..storage.batching import batches
from ..storage.server import Script, exchange
from . import lease
from .generations import LEASE_MS, LiveGeneration, Probe
from .handle import IndexHandle
from .writer import Writer

ADVANCE = Script(__package__, "advance")
COMPARE_ALL = '{"changed": ""}'  # Facts that differ from those of any catalog.
BATCH = 900  # Keys in one SQL statement.
PAGE = 4 * BATCH  # Events.
# The most rows of other writers that a request syncs. A thread syncs the rest.
MAX_REQUEST_ROWS = 2 * BATCH


class Behind(IndexUnavailable):
    """The journal holds more than the caller should wait for."""

    # If set, Redis's rows may serve as candidates for SQL to check.
    generation: LiveGeneration | None = None


class Unapplied(Behind):
    """Redis lacks changes that this caller can see but cannot apply."""


class Changed(Exception):
    """The state row or the catalog has changed since the generation was looked up."""


class PositionConflict(Exception):
    """The position cannot advance: another process moved it, or Redis lost some writes."""


class Budget(NamedTuple):
    events: float = inf
    rows: float = inf  # An event for a related row may affect any number of indexed rows.
    may_compute: bool = True  # A reader does not wait for a function of ``compute=``.


class CatchUp:
    """One pass over the journal. Without ``may_apply``, it only checks that Redis is in sync."""

    def __init__(
        self,
        handle: IndexHandle,
        connection: Connection,
        generation: LiveGeneration,
        budget: Budget | None = None,
        may_apply: bool = True,
        name: str = "",
    ) -> None:
        self.connection, self.generation = connection, generation
        self.name, self.budget = name or secrets.token_hex(6), budget or Budget()
        self.may_apply = may_apply and generation.schema is not None
        self.loader = handle.loader(connection, generation.schema)
        self.writer = Writer(
            generation, self.loader, connection, generation.visible.condition, self.name
        )
        self.writer.if_outdated = "call" if self.budget.may_compute else "raise"
        self.events = self.rows = self.changed = 0  # Running totals of this pass.
        self.position = journal.START
        self.holds_lease, self.renewed = False, time.monotonic()
        self.saw_all_commits = True

    def run(self, probes: Sequence[Probe], checks_catalog: bool) -> None:
        """Apply the journal. Only a pass that ``checks_catalog`` marks the index as verified."""
        if is_serializable(self.connection):
            raise Unapplied(f"A serializable transaction cannot check {self.generation.label}.")
        self.token_sql, self.token = self.generation.token(checks_catalog)
        groups: dict[tuple[str, str], dict[Partition, Probe]] = defaultdict(dict)
        for partition, probe in zip(self.generation.partitions, probes, strict=True):
            if probe.unfinished:
                finish(partition)
            groups[probe.position or "", probe.catalog][partition] = probe
        # Positions differ only if a server was restored from a snapshot. The first partition holds
        # the lease, so it goes last.
        for (position, catalog), group in reversed(groups.items()):
            self.group, self.position = group, position
            self._follow(catalog, checks_catalog)

    def _follow(self, catalog: str, checks_catalog: bool) -> None:
        redefined = checks_catalog and self.generation.catalog.differs_from(catalog)
        catalog = self.generation.catalog.updated_json(catalog) if checks_catalog else catalog
        sample, compared = checks_catalog, False
        while True:
            page = self.read()
            # A full comparison makes up for a faulty trigger once, while a thread repairs the
            # trigger.
            if (
                checks_catalog
                and self.generation.catalog.needs_repair
                and not (redefined or compared)
            ):
                raise Behind(f"A trigger of {self.generation.label} misses replicated writes.")
            most = self.budget.rows if self.may_apply else BATCH
            ids = self.affected(page.events, most) if page.known and not redefined else None
            if not self.may_apply or not page.committed:
                self._require_nothing_to_apply(page, ids)
                break
            if ids is None or (sample and not page.more and self._is_truncated()):
                if compared and page.position == self.position:
                    raise Unapplied(
                        f"This session cannot number the journal of {self.generation.label}."
                    )
                if redefined:  # Record it first, in case the DDL is reverted during the comparison.
                    self._advance(self.position, catalog=COMPARE_ALL)
                self._advance(self.compare_all(), catalog)
                redefined, sample, compared = False, False, True
                continue
            self._charge_budget(page, len(ids))
            self.sync(ids)
            if not page.more:
                break
            if page.position == self.position:
                raise Behind(f"{self.generation.label} is catching up with a large change.")
            self._advance(page.position)
        if self.saw_all_commits:
            self._advance(page.position, catalog, finished=True, verified=checks_catalog)

    def sync_events_past(self, position: str, also: Sequence[str]) -> bool:
        """Sync the rows of all events past a position, unless they are over the budget."""
        self.position = position
        self.token_sql, self.token = self.generation.token(with_catalog=False)
        page = self.read()
        is_whole = page.known and page.committed and not page.more
        ids = self.affected(page.events, self.budget.rows) if is_whole else None
        if ids is None or len(ids) > self.budget.rows:
            return False
        self.sync(sorted({*ids, *also}))
        self.generation.position = page.position
        return True

    def read(self) -> Page:
        generation = self.generation
        if self.may_apply:
            journal.number(self.connection, generation.label)
        limit = int(
            min(PAGE if self.may_apply else BATCH, max(1, self.budget.events - self.events))
        )
        page = journal.read(self.connection, generation.state, self.position, limit, self.token_sql)
        if page.token != self.token:
            raise Changed
        return page

    def _require_nothing_to_apply(self, page: Page, ids: list[str] | None) -> None:
        """Raise Unapplied unless the rows' own writers have synced them, as is usual."""
        self.saw_all_commits = self.saw_all_commits and page.committed and not page.events
        if ids is None or page.more or len(ids) > BATCH or (ids and self.differing(ids)):
            raise Unapplied(
                f"{self.generation.label} lacks changes that cannot be applied from here."
            )

    def differing(self, ids: Sequence[str]) -> list[str]:
        """Return the ids of the rows that differ between Redis and this session."""
        generation = self.generation
        held, overlap = generation.records(ids), None if generation.schema else generation.overlap
        if overlap:
            held = {row_id: overlap.translate(record) for row_id, record in held.items()}
        try:
            reuse = Reuse(held, "raise")
            rows, _ = self.loader.readable(
                self.connection, ids, generation.visible.condition, reuse
            )
        except NotComputed:
            return list(ids)
        if overlap:
            rows = {row_id: overlap.cut(record) for row_id, record in rows.items()}
        return [row_id for row_id in ids if held.get(row_id) != rows.get(row_id)]

    def _is_truncated(self) -> bool:
        """Sample rows for a TRUNCATE, which a MySQL role without PROCESS may not see otherwise."""
        if not self.generation.catalog.counters:
            return False
        ids = self.generation.some_ids(4)
        return bool(ids and self.without_events(self.differing(ids)))

    def without_events(self, ids: Iterable[str]) -> set[str]:
        """Return the ids that no event past the position affects."""
        if not (found := set(ids)):
            return found
        page = journal.read(self.connection, self.generation.state, self.position, BATCH)
        named = None if page.more or not page.known else self.affected(page.events)
        return set() if named is None else found.difference(named)

    def _charge_budget(self, page: Page, rows: int) -> None:
        """Raise Behind before applying a page that would exceed the budget, to waste no work."""
        self.events += len(page.events)
        if self.events + page.more > MAX_REQUEST_ROWS or self.rows + rows > MAX_REQUEST_ROWS:
            self._note_backlog()
        # This will take long, so tell readers now that the index is stale.
        if rows > 5 * MAX_REQUEST_ROWS:
            self.generation.invalidate()
        if self.events + page.more > self.budget.events or self.rows + rows > self.budget.rows:
            raise Behind(f"{self.generation.label} is catching up with a large change.")

    def _note_backlog(self) -> None:
        if self.holds_lease:
            lease.renew(self.generation, "backlog", "", 2 * LEASE_MS)

    def affected(self, events: Sequence[Event], most: float = inf) -> list[str] | None:
        """Return the ids of the rows that the events affect, or None if that may be any row.

        Once there are more than ``most``, others may be left out.
        """
        keys = defaultdict(set)
        for tag, key in events:
            if key == journal.EVERY_ROW:
                return None
            keys[tag].add(key)
        ids: set[str] = set(map(json.loads, keys.pop(journal.BY_ID, ())))
        for tag, texts in keys.items():
            for source in self.generation.sources_by_tag.get(tag, ()):
                try:
                    values = source.parse(texts)
                except (ValueError, TypeError, ArithmeticError, ValidationError):
                    return None  # The key's type has changed, or another program wrote an odd one.
                for some in batches([value for value in values if None not in value], BATCH):
                    ids.update(self.loader.affected(self.connection, source, some, most))
        return sorted(ids)

    def sync(self, ids: Sequence[str]) -> None:
        # A write must not wait for a table that only the index joins.
        limits_waits = ids and len(self.generation.tables) > 1 and self.budget.events < inf
        # Limiting waits needs a transaction, which must not stay open while ``compute=`` runs.
        limits_waits = limits_waits and not (self.loader.functions and self.budget.may_compute)
        with brief_lock_waits(self.connection) if limits_waits else nullcontext():
            for some in batches(ids, PAGE // 2):
                self._renew_lease()
                try:
                    self.writer.sync(some)
                except NotComputed as reason:
                    raise Behind(*reason.args) from reason
                self.rows += len(some)
                self.changed += len(self.writer.changed)

    def compare_all(self) -> str:
        """Sync every row of the table and of Redis, and return the position that this covers."""
        if (most := self.budget.events) < inf:
            held = sum(self.generation.each("HLEN", ":rows"))
            if max(held, self.loader.count(self.connection, int(most) + 1)) > most:
                raise Behind(
                    f"{self.generation.label} is comparing every row, after a change to its table."
                )
        end, hashes = journal.end(self.connection, self.generation.label), array("q")
        for ids in self.table_ids(BATCH):
            self.sync(ids)
            hashes.extend(map(hash, ids))
        seen = np.sort(np.array([*hashes] or [0], np.int64))
        for ids in self.generation.every_id(BATCH):
            own = np.fromiter(map(hash, ids), np.int64)
            others = seen[seen.searchsorted(own).clip(max=len(seen) - 1)] != own
            self.sync([row_id for row_id, other in zip(ids, others, strict=True) if other])
        return end

    def table_ids(self, batch: int) -> Iterator[list[str]]:
        """Stop at the first short batch, or steady inserts would keep the end out of reach."""
        for ids in self.loader.every_id(self.connection, batch):
            yield ids
            if len(ids) < batch:
                return

    def _advance(
        self, position: str, catalog: str = "", finished: bool = False, verified: bool = False
    ) -> None:
        calls, first = [], self.generation.partitions[0]
        for partition, probe in self.group.items():
            fields: dict[str, object] = {"position": position}
            fields |= {"catalog": catalog} if catalog else {}
            if finished:
                fields |= {"synced_at": probe.now, "covered": probe.written, "ahead": 0}
            if verified:
                fields |= {"verified_at": probe.now // 1000, "context": self.generation.context}
                fields |= {"foreign": 0}
            writes = self.writer.receipts.pop(partition, 0)
            check = self.name, self.generation.run, writes, self.position, int(finished)
            calls.append(
                (partition.server, ADVANCE(partition.key, *check, *chain(*fields.items())))
            )
        replies = exchange(calls)
        self.holds_lease = self.holds_lease and not (finished and first in self.group)
        if None in replies:
            raise PositionConflict
        self.position = self.generation.position = position

    def _renew_lease(self) -> None:
        if self.holds_lease and time.monotonic() > self.renewed + LEASE_MS / 5000:
            lease.renew(self.generation, "catch-up", self.name, LEASE_MS)
            if self.rows > MAX_REQUEST_ROWS:
                self._note_backlog()
            self.renewed = time.monotonic()
