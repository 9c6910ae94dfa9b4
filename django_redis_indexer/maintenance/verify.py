"""Compare an index with the database, row by row and entry by entry."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..db import journal, visibility
from ..db.connections import private
from ..storage.encoding import END
from ..sync import writer
from ..sync.copies import Copy, Lost
from ..sync.drain import BATCH, Drain
from ..sync.mending import bring_up_to_date, require_tables
from ..sync.mirror import Mirror, NotBuilt
from ..sync.rebuild import rebuild
from ..sync.workers import Progress
from . import integrity

EXAMPLES = 10


@dataclass
class Report:
    rows: int = 0
    drift: Counter[str] = field(default_factory=Counter)  # Missing, stale and orphaned rows.
    examples: dict[str, list[Any]] = field(default_factory=dict)  # The first keys of each.
    damage: str | None = None  # What is wrong with the index as a whole.

    @property
    def clean(self) -> bool:
        return not self.drift and not self.damage

    def __str__(self) -> str:
        counts = [
            f"{self.drift[kind]:,} {kind}"
            + (f" (keys {', '.join(map(repr, self.examples[kind]))})" if self.drift[kind] else "")
            for kind in ("missing", "stale", "orphaned")
        ]
        return self.damage or f"{self.rows:,} rows: {', '.join(counts)}"


def verify(mirror: Mirror, repair: bool = False, progress: Progress = lambda rows: None) -> Report:
    """Return what was found. With ``repair``, it has been put right."""
    schema = mirror.schema
    visibility.require_default_path(mirror.alias, schema.label, visibility.tables_of(schema))
    with private(mirror.alias, lock_seconds=10) as connection:
        report = None
        while not report:
            report = _Check(Drain(mirror, connection, patient=True), repair).run(progress)
    if repair and report.damage:
        rebuild(mirror)
    return report


class _Check:
    copy: Copy

    def __init__(self, drain: Drain, repair: bool) -> None:
        self.drain, self.repair, self.report = drain, repair, Report()
        self.schema, self.connection = drain.mirror.schema, drain.connection
        self.load = partial(drain.mirror.records, self.connection)

    def run(self, progress: Progress) -> Report | None:
        """Return None if a rebuild replaced the generation that was being checked."""
        try:
            require_tables(self.connection)
            self.copy = bring_up_to_date(self.drain, sample=False)  # It would hide the drift.
            with self.drain.unless_replaced(self.copy):
                self._check(progress)
                return self.report
        except (Lost, NotBuilt) as error:
            self.report.damage = str(error)
            return self.report
        return None

    def _check(self, progress: Progress) -> None:
        if self.drain.serial and self.copy.position() > journal.last_id(self.connection):
            raise Lost("The database was restored to a time before Redis's last sync.")
        for ids in self.drain.table_ids(BATCH):
            self._compare(ids, ("missing", "stale"))
            progress(len(ids))
        for partition in self.copy.partitions:
            integrity.check(self.schema, partition, partial(self._compare, kinds=("orphaned",)))
        self.copy.examine(self.schema)
        self.report.rows = sum(self.copy.each("HLEN", ":rows"))

    def _differences(self, ids: Sequence[str]) -> dict[str, tuple[str | None, str | None]]:
        held, rows = self.copy.records(ids), self.load(ids)
        if any(record.count(END) != len(self.schema.cells) for record in held.values()):
            raise Lost(f"A record of {self.schema.label} is damaged.")
        return {i: (held.get(i), rows.get(i)) for i in ids if held.get(i) != rows.get(i)}

    def _compare(self, ids: Sequence[str], kinds: Sequence[str]) -> None:
        suspects = self._differences(ids)
        # A write in flight differs too, but not in the same way after the journal is applied.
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
            writer.sync(self.schema, self.copy, drifted, self.load)

    def _catch_up(self) -> None:
        copy = self.drain.run(self.copy)
        if copy.generation != self.copy.generation:
            raise Lost(f"{self.schema.label} was rebuilt.")
        self.copy = copy

    def _count(self, kind: str, row_id: str) -> None:
        self.report.drift[kind] += 1
        examples = self.report.examples.setdefault(kind, [])
        if len(examples) < EXAMPLES:
            key = self.schema.key.key_of(row_id)
            examples.append(key if key[1:] else key[0])
