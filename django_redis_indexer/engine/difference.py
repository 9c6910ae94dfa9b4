"""What must change in a partition's structures when some rows' records change."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..storage.encoding import END
from ..storage.packing import ALIVE, number_bytes
from ..storage.server import MAX_ARGUMENTS, Argument, RedisFailure, Script
from .layout import Layout
from .reader import Lost, Partition
from .records import LARGE, large_field, split_large
from .structures import Cells, PackedColumn, Postings, SortedSet

WRITE = Script(__package__, "write")
FINISH = Script(__package__, "finish")
QUEUED, REFUSED = "queued", "refused"  # What WRITE answers, if not "written".
# Temporary numbers for new rows start here. Redis assigns the real ones. Also in the Lua.
NEW_ROW = 255 << 24

# Work is in units of what a member of a sorted set costs Redis, about 7 µs at a million rows.
# A limb or a posting costs the most when it has a block to itself.
WORK_PER_CALL = 1900  # The script's ZADD of so many members is within MAX_ARGUMENTS.
MEMBER_WORK, LIMB_WORK, POSTING_WORK = 1, 2, 3
BYTES_PER_WORK = 1000  # Of a record.

# One of lua/operations.lua, the name of what it changes, and its arguments.
Operation = tuple[str, str, Sequence[Argument]]


class Difference:
    """The call of lua/write.lua that turns some rows' old entries into their new ones."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.work, self.new_rows = layout, 0, 0
        # The keys are row numbers, here and in each dictionary of ``limbs``.
        self.records: dict[bytes, str | None] = {}
        self.limbs: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        self.large: dict[bytes, str | None] = {}  # By field.
        self.entries: dict[SortedSet | Postings, tuple[list[bytes], list[bytes]]] = {}
        self.old: list[Cells] = []
        self.new: list[Cells] = []
        self.bytes = self.large_bytes = 0

    def __bool__(self) -> bool:
        return bool(self.records)

    def add(self, number: bytes | None, old: str | None, new: str | None) -> bool:
        """Add a row's change, or return False if this call is full. The first row always fits."""
        if old == new:
            return True
        row = number or number_bytes(NEW_ROW + self.new_rows)
        before, after = self._cells(old), self._cells(new)
        lists, columns = self.layout.differing(before, after)
        old_size, new_size = len(old or ""), len(new or "")
        work, changes = self.work + 1 + new_size // BYTES_PER_WORK, []
        for structure in lists:
            removed = structure.entries(before, row) if before else []
            added = structure.entries(after, row) if after else []
            if removed and added and (same := set(removed).intersection(added)):
                removed = [entry for entry in removed if entry not in same]
                added = [entry for entry in added if entry not in same]
            work += (len(removed) + len(added)) * _work_of(structure)
            changes.append((structure, removed, added))
        if work > WORK_PER_CALL and self.records:
            return False

        self.work, self.records[row] = work, new
        self.new_rows += not number
        self.bytes += new_size - old_size
        if before:
            self.old.append(before)
        if after:
            self.new.append(after)
        if not (before and after):
            self.limbs[ALIVE][row] = b"\1" if after else b"\0"
            self.work += LIMB_WORK
        for structure, removed, added in changes:
            if known := self.entries.get(structure):
                known[0].extend(removed)
                known[1].extend(added)
            else:
                self.entries[structure] = removed, added
        for column in columns:
            self._add_limbs(column, row, before, after)
        if max(old_size, new_size) > LARGE:
            self._add_large(row, old or "", new or "")
        return True

    def _cells(self, record: str | None) -> Cells | None:
        if record is None:
            return None
        if record.count(END) + 1 != self.layout.slots:
            raise Lost(f"A record of {self.layout.label} is damaged.")
        return record.split(END, len(self.layout.cells))  # No entry needs a stored value.

    def _add_large(self, row: bytes, before: str, after: str) -> None:
        (_, old), (record, new) = split_large(before.split(END)), split_large(after.split(END))
        self.records[row] = record or None
        for at in old.keys() | new.keys():
            if old.get(at) != new.get(at):
                self.large[large_field(at, row)] = new.get(at)
        self.large_bytes += sum(map(len, new.values())) - sum(map(len, old.values()))

    def _add_limbs(
        self, column: PackedColumn, row: bytes, before: Cells | None, after: Cells | None
    ) -> None:
        key, at = column.packing.key, column.reads[0].position
        old, new = key(before[at]) if before else b"", key(after[at]) if after else b""
        for name in column.limbs:
            if (limb := new[:8]) != old[:8]:
                # Reversed, since arrays are quickest with their limbs' lowest bytes first.
                self.limbs[name][row] = limb.ljust(8, b"\0")[::-1]
                self.work += LIMB_WORK
            if not ((old := old[8:]) + (new := new[8:])):
                break

    def arguments(self) -> list[Argument]:
        """What does not fit in the call is packed into chunks, which finish() then applies."""
        first, *later = self._entry_calls()
        operations = [*self._row_operations(), *first]
        if later:
            operations.append(("queue", "queue", [_packed(_flat(call)) for call in later]))
        flat = _flat(operations)
        if len(flat) > MAX_ARGUMENTS - 10:  # Leave room for those that come before the operations.
            flat = _flat([("packed", "", [_packed(flat)])])
        return [b"".join(self.records), self.new_rows, *flat]

    def _row_operations(self) -> Iterator[Operation]:
        """Yield the operations that always fit in the first call, since each row has only a few."""
        if kept := [
            part for row, record in self.records.items() if record for part in (row, record)
        ]:
            yield "records", "rows", kept
        if len(self.new) < len(self.records):
            yield "free", "free", [row for row, record in self.records.items() if not record]
        for name, limbs in self.limbs.items():
            numbers = sorted(limbs)
            yield "limbs", name, (b"".join(numbers), b"".join([limbs[row] for row in numbers]))
        if self.large:
            yield "large", "large", [part or "" for pair in self.large.items() for part in pair]
        rows = len(self.new) - len(self.old)
        totals = {"rows": rows, "bytes": self.bytes, "large-bytes": self.large_bytes}
        for name, amount_of in self.layout.totals.items():
            totals[name] = sum(map(amount_of, self.new)) - sum(map(amount_of, self.old))
        yield from (("count", name, (step,)) for name, step in totals.items() if step)

    def _entry_calls(self) -> list[list[Operation]]:
        """Divide the members and postings among calls. Only a single large row needs several.

        The set of ids comes first and so is never queued, which lets other writers find the row.
        """
        calls: list[list[Operation]] = [[]]
        room = WORK_PER_CALL
        for structure, (removed, added) in self.entries.items():
            work = _work_of(structure)
            for operation, leading, entries in _edits(structure, removed, added):
                done = 0
                while done < len(entries):
                    if room < work:
                        calls.append([])
                        room = WORK_PER_CALL
                    some = entries[done : done + room // work]
                    calls[-1].append((operation, structure.name, leading + some))
                    done, room = done + len(some), room - work * len(some)
        return calls


def finish(partition: Partition) -> None:
    """Apply the chunks that a large row's write has queued.

    Any process may call this at any time.
    """
    server, key = partition
    try:
        while (left := server.call(*FINISH(key))) > 0:
            pass
    except RedisFailure as failure:
        if "WRONGTYPE" in str(failure):
            raise Lost(f"A key of {key} is damaged: it has another type.") from failure
        raise
    if left:
        raise Lost(f"The key {key}:queue is lost or damaged.")


def _work_of(structure: SortedSet | Postings) -> int:
    return POSTING_WORK if type(structure) is Postings else MEMBER_WORK


def _edits(
    structure: SortedSet | Postings, removed: list[bytes], added: list[bytes]
) -> list[tuple[str, list[Argument], list[bytes]]]:
    """Return operations, each with its first arguments and then its entries."""
    if isinstance(structure, SortedSet):
        return [("remove", [], removed), ("add", [], added)]
    edits = [entry + b"-" for entry in removed] + [entry + b"+" for entry in added]
    edits.sort(reverse=True)
    is_vocabulary = "1" * (structure.counted == "vocabulary")
    found: list[tuple[str, list[Argument], list[bytes]]]
    found = [("postings", [structure.width, structure.after, is_vocabulary], edits)]
    if structure.counted:
        steps = Counter([entry[: -structure.width - 1] for entry in added])
        steps.subtract(Counter([entry[: -structure.width - 1] for entry in removed]))
        counts = structure.counts((term.decode(), step) for term, step in steps.items())
        found.append(("counts", [], [f"{n} {term}".encode() for term, n in counts.items() if n]))
    return found


def _flat(operations: Iterable[Operation]) -> list[Argument]:
    flat: list[Argument] = []
    for operation, name, arguments in operations:
        flat += operation, name, len(arguments)
        flat += arguments
    return flat


def _packed(arguments: Iterable[Argument]) -> bytes:
    parts = (each if type(each) is bytes else str(each).encode() for each in arguments)
    return b"".join([len(part).to_bytes(4) + part for part in parts])
