"""Compare an index with the database, row by row and entry by entry."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

from ..db import state, visibility
from ..db.connections import Connection, private
from ..engine.reader import Lost
from ..schema.sources import tables_of
from ..storage.encoding import END
from ..sync.catchup import BATCH, CatchUp
from ..sync.handle import IndexHandle
from ..sync.live import NotBuilt, require_own
from ..sync.rebuild import rebuild
from ..sync.turns import Turn
from ..sync.workers import Progress
from . import integrity

EXAMPLES = 10


@dataclass
class Report:
    rows: int = 0
    drift: Counter[str] = field(default_factory=Counter)  # Missing, stale and orphaned rows.
    # The first primary keys of each kind of drift.
    examples: dict[str, list[Any]] = field(default_factory=dict)
    damage: str | None = None  # What is wrong with the index as a whole.
    unreadable: dict[str, str] = field(default_factory=dict)  # No repair can fix these rows.

    @property
    def clean(self) -> bool:
        return not (self.drift or self.damage or self.unreadable)

    def __str__(self) -> str:
        counts = [
            f"{self.drift[kind]:,} {kind}"
            + (f" (keys {', '.join(map(repr, self.examples[kind]))})" if self.drift[kind] else "")
            for kind in ("missing", "stale", "orphaned")
        ]
        summary = self.damage or f"{self.rows:,} rows: {', '.join(counts)}"
        return "\n".join([summary, *list(self.unreadable.values())[:EXAMPLES]])


def verify(
    handle: IndexHandle, repair: bool = False, progress: Progress = lambda rows: None
) -> Report:
    """Return the differences found. With ``repair``, also fix them."""
    schema = handle.schema
    visibility.require_default_path(handle.alias, schema.label, tables_of(schema))
    with private(handle.alias, lock_seconds=10) as connection:
        report = None
        while not report:
            report = _Check(handle, connection, repair).run(progress)
    if repair and report.damage:
        rebuild(handle)
    return report


class _Check:
    def __init__(self, handle: IndexHandle, connection: Connection, repair: bool) -> None:
        self.handle, self.schema, self.connection = handle, handle.schema, connection
        self.repair, self.report = repair, Report()
        self.turn = Turn.in_background(handle, connection, inf)

    def run(self, progress: Progress) -> Report | None:
        """Return None if a rebuild replaced the generation that was being checked."""
        generation = None
        try:
            generation = self.generation = self.turn.take()
            require_own(generation)
            self.work = CatchUp(self.handle, self.connection, generation)
            self.work.writer.name = ""
            self._check(progress)
        except (Lost, NotBuilt) as error:
            if generation and not generation.is_live_in(
                state.read(self.connection, generation.label)
            ):
                return None
            self.report.damage = str(error)
        return self.report

    def _check(self, progress: Progress) -> None:
        for ids in self.work.table_ids(BATCH):
            self._compare(ids, ("missing", "stale"))
            progress(len(ids))
        for partition in self.generation.partitions:
            integrity.check(self.schema, partition, partial(self._compare, kinds=("orphaned",)))
        self.generation.check_key_sizes(self.schema)
        self.report.rows = sum(self.generation.each("HLEN", ":rows"))

    def _differences(self, ids: Sequence[str]) -> dict[str, tuple[str | None, str | None]]:
        held = self.generation.records(ids)
        rows, unreadable = self.work.loader.readable(
            self.connection, ids, self.generation.visible.condition
        )
        self.report.unreadable |= unreadable
        if any(record.count(END) + 1 != self.schema.slots for record in held.values()):
            raise Lost(f"A record of {self.schema.label} is damaged.")
        return {i: (held.get(i), rows.get(i)) for i in ids if held.get(i) != rows.get(i)}

    def _compare(self, ids: Sequence[str], kinds: Sequence[str]) -> None:
        suspects = self._differences(ids)
        # A row that is being written differs too, but that difference changes after a catch-up.
        for _ in range(2):
            if suspects:
                self._catch_up()
                again = self._differences(list(suspects))
                suspects = {i: pair for i, pair in suspects.items() if again.get(i) == pair}
        drifted = []
        for row_id, (held, row) in suspects.items():
            kind = "missing" if held is None else "orphaned" if row is None else "stale"
            if kind in kinds:
                self._count(kind, row_id)
                drifted.append(row_id)
        if self.repair and drifted:
            # A ``compute=`` function may have changed without a new version.
            self.work.writer.if_outdated = None
            self.work.sync(drifted)

    def _catch_up(self) -> None:
        if self.turn.take().info != self.generation.info:
            raise Lost(f"{self.schema.label} was rebuilt.")

    def _count(self, kind: str, row_id: str) -> None:
        self.report.drift[kind] += 1
        examples = self.report.examples.setdefault(kind, [])
        if len(examples) < EXAMPLES:
            key = self.schema.key.key_of(row_id)
            examples.append(key if key[1:] else key[0])
