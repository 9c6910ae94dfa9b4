"""What must change in a partition when some rows' records do."""

from collections import Counter
from typing import Any

from ..indexes.schema import Schema
from ..storage.encoding import END
from ..storage.scripts import Script
from .copies import Lost

WRITE = Script(__package__, "structures", "write")
ENTRIES_PER_CALL = 1000  # About 8 ms of Redis's time, at a million rows.
WRITES_KEPT = 1000  # In the list of changes, from which readers patch the columns that they keep.


class Difference:
    """The operations of lua/write.lua that turn some rows' old entries into their new ones."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.operations: list[Any] = []
        self.totals: Counter[str] = Counter()

    @property
    def size(self) -> int:
        return len(self.operations) // 4

    def replace(self, number: bytes | None, old: str | None, new: str | None) -> None:
        if old == new:
            return
        versions = self._cells(old, -1), self._cells(new, 1)
        before, after = self.schema.differing(*versions)
        self.operations += "row", "", number or "", new or ""
        added = after - before
        overwritten = {name for kind, name, _, _ in added if kind == "word"}
        removed = [entry for entry in before - after if entry[1] not in overwritten]
        for sign, entries in (("-", removed), ("+", added)):
            for kind, name, first, second in entries:
                self.operations += sign + kind, name, first, second

    def _cells(self, record: str | None, sign: int) -> list[str]:
        """Split a record, and add it to the totals or take it from them."""
        if record is None:
            return []
        cells = record.split(END)
        if len(cells) != len(self.schema.cells) + 1:
            raise Lost(f"A record of {self.schema.label} is damaged.")
        self.totals["rows"] += sign
        self.totals["bytes"] += sign * len(record)
        for name, measure in self.schema.totals.items():
            self.totals[name] += sign * measure(cells)
        return cells

    def arguments(self) -> list[Any]:
        counts = (("count", name, step, "") for name, step in self.totals.items() if step)
        return [WRITES_KEPT, *self.operations, *(part for count in counts for part in count)]
