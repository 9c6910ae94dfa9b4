"""One partition, as one query sees it through any number of calls.

The query's answer is as of the version at which it is **pinned**. Each later call also says which
rows have changed since. If the query has read one of those rows, or an array that may include the
change, it has a **conflict**. It is then pinned to the new version and runs again, reusing what is
still current.
"""

import json
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from ..storage.batching import batches
from ..storage.encoding import END, PAST, SEP, TOP, Range
from ..storage.packing import number_bytes
from ..storage.server import Argument, Call, Command, Raw, Script
from ..storage.steps import Steps
from .arrays import packed, unpacked
from .cache import cache
from .changes import MAX_IDLE_READS, Changes, time_of
from .reader import Partition, Reader, Stale
from .records import MARK, large_field
from .structures import COUNTED_PREFIXES, AccessPath, Cell, Cells, Terms

FETCH = Script(__package__, "fetch", raw=True)
# In arguments. It keeps one call to a few milliseconds of Redis's time.
MAX_CALL_WORK = 3500
CALL_BYTES = 1_000_000  # Of large slots.
MAX_RANGES = 1000  # Of one operation, and so of one access path.
# A "spell" operation counts as this many arguments, since it probes each letter.
SPELLING_COST = 200
FIRST_CHANGES = 200  # Up to this many changed rows come with a first call. One thread fetches more.
LEAST_FOLLOWED, MOST_FOLLOWED = 64_000, 64_000_000  # The bytes of changed rows worth fetching.
# The least memory for changed rows, so that a running query's arrays can be patched whatever
# CACHE_MB is.
LEAST_ROOM = 1_000_000
_FOR_ARRAYS = "source", "posting_list", "branch", "spell", "few", "walk", "list"
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
Receive = Callable[[Any], object]
Convert = Callable[[Sequence[bytes | None]], Sequence[Any]]


def access_arguments(access: AccessPath) -> list[str]:
    if access.spellings:
        return [access.sorted_set.name, _dumps(access.spellings)]
    return [access.sorted_set.name, "", *chain.from_iterable(access.ranges)]


class Snapshot:
    """``want_*`` methods add to the next call. The others make a call if they have to."""

    rows: int
    row_bytes: int  # On average, with the large slots.
    budget: int  # The records that one call may read.
    pinned: Changes  # Set only if ``follows`` is True.

    def __init__(self, reader: Reader, partition: Partition, follows: bool = False) -> None:
        """With ``follows``, the snapshot tracks changed rows, and so can use the cached arrays."""
        self.reader, self.partition, self.cache = reader, partition, cache()
        self.layout, self.follows, self.version = reader.layout, follows, b""
        self.latest: Changes | None = self.cache.get(self._key) if follows else None
        self.queue: list[tuple[tuple[Argument, ...], Receive]] = []
        self.known: dict[Hashable, Any] = {}  # What has been fetched, or asked for.
        self.has_conflict = False
        self._changed: set[int] = set()  # The rows that have changed since pin().
        self._outdated: set[int] = set()  # The changed rows whose records have not been read again.
        self._records: dict[int, str | None] = {}
        self._values: dict[tuple[Cell, Hashable], dict[int, Any]] = {}

    @property
    def _key(self) -> tuple[Hashable, Hashable]:
        return self.partition.key, self.layout

    # Calls.

    def want(self, receive: Receive, *operation: Argument) -> None:
        """Queue an operation of lua/fetch.lua. ``receive`` gets the reply, unless Lua skips it."""
        self.queue.append((operation, receive))

    def want_known(self, key: Hashable, *operation: Argument) -> None:
        if key not in self.known:
            self.known[key] = None
            self.want(partial(self.known.__setitem__, key), *operation)

    def fetch(self) -> Steps[None]:
        while self.queue or not self.version:
            yield from self.call()

    def ask(self, *operation: Argument) -> Steps[Any]:
        replies: list[Any] = []
        self.want(replies.append, *operation)
        yield from self.fetch()
        return replies[0] if replies else None

    def call(self, *before: Command) -> Steps[list[Any]]:
        """Send what is queued, after some plain commands, whose replies are returned."""
        args: list[Argument] = []
        receivers, work, is_first = [], 0, not self.version
        for operation, receive in self.queue:
            work += SPELLING_COST if operation[0] == "spell" else len(operation) + 1
            if args and work > MAX_CALL_WORK:
                break
            args += operation[0], len(operation) - 1, *operation[1:]
            receivers.append(receive)
        del self.queue[: len(receivers)]
        since = self.latest.version if self.latest else self.version
        calls: list[Call] = [(self.partition.server, command) for command in before]
        *others, reply = yield calls + self._calls(since, is_first, args)
        if reply is None:
            raise Stale
        self.reader.trusted = True
        version, size, self.rows, self.budget, self.row_bytes, changes, replies = reply
        self.version = version
        if changes is None:  # The reply has every match, so no array is needed.
            self.follows, self.latest = False, None
            self.queue = [each for each in self.queue if each[0][0] not in _FOR_ARRAYS]
        elif self.follows:
            yield from self._follow(changes, size, is_first)
        elif changes == 0 and not is_first:
            raise Stale
        elif type(changes) is list:
            self._changed.update(unpacked(changes[1]).tolist())
        for receive, found in zip(receivers, replies, strict=True):
            if found is not None:
                receive(found)
        return list(others)

    def _calls(self, since: bytes, is_first: bool, args: Sequence[Argument] = ()) -> list[Call]:
        """Build the call.

        If the changes outweigh the cached arrays, the arrays are loaded again.
        """
        most: int | str = MOST_FOLLOWED if self.follows else ""
        if is_first and self.latest:
            most = min(max(self.cache.owned[self.latest.owner], LEAST_FOLLOWED), MOST_FOLLOWED)
        translation = self.reader.translation
        cells = translation.cells if translation else len(self.layout.cells)
        header = since, most, FIRST_CHANGES if is_first else "", cells
        return self.reader.calls(FETCH, [self.partition], *header, *args)

    # Changes.

    def _follow(self, changes: Any, size: int, is_first: bool) -> Steps[None]:
        old = self.latest
        if changes == 0 and not is_first:
            raise Stale
        if changes == 0 or old is None:
            self.latest = self._shared(Changes.starting_at(self.version, size, self.rows))
        elif changes == 1:
            old.idle_reads += is_first
            if is_first and old.recent and (old.idle_reads > MAX_IDLE_READS or not old.is_small):
                self._add({}, self.version, size)
        elif changes[0] == self.version:
            self._add(self._rows_in(changes), self.version, size)
        elif is_first:
            self.latest = yield from self.cache.load_once((old.owner, old.version), self._catch_up)
        assert self.latest
        if self.latest.version != self.version and self.latest.time <= time_of(self.version):
            yield from self._catch_up()
        if is_first:
            self.pin()

    def _catch_up(self) -> Steps[Changes]:
        assert self.latest
        since, rows = self.latest.version, dict[int, Cells | None]()
        while True:
            (reply,) = yield self._calls(since, False)
            if reply is None or reply[5] == 0:
                raise Stale
            version, size, self.rows, _, _, changes, _ = reply
            if changes != 1:
                since, rows = changes[0], rows | self._rows_in(changes)
            if since == version:
                return self._add(rows, version, size) if rows else self.latest

    def _rows_in(self, changes: Any) -> dict[int, Cells | None]:
        records = (text.split(END) if text else None for text in self.reader.decoded(changes[2]))
        return dict(zip(unpacked(changes[1]).tolist(), records, strict=True))

    def _add(self, rows: dict[int, Cells | None], version: bytes, size: int) -> Changes:
        assert self.latest
        room = max(min(self.cache.owned[self.latest.owner], self.cache.limit // 8), LEAST_ROOM)
        new = self.latest.plus(rows, version)
        # A running query keeps its base, so that it need not fetch a changed row's cells again.
        if not (hasattr(self, "pinned") or (rows and new.is_small)):
            new = new.with_new_base(size, self.rows, room)
        self.latest = new
        self._changed.update(rows)
        self._outdated.update(rows)
        with self.cache.lock:
            shared = self.cache.get(self._key)
            if shared and shared.owner is new.owner and shared.time <= new.time:
                self.cache.put(self._key, new, new.memory)
        return new

    def _shared(self, new: Changes) -> Changes:
        """Replace the cached state with a new one, unless another thread has just done so."""
        with self.cache.lock:
            shared: Changes | None = self.cache.get(self._key)
            if shared and not (self.latest and shared.owner is self.latest.owner):
                return shared
            if self.latest:
                self.cache.forget(self.latest.owner)
            self.cache.put(self._key, new, 0)
        return new

    def pin(self) -> None:
        """Move on to the version of the last call, and forget the rows that have changed."""
        assert self.latest
        for number in self._outdated:
            self._records.pop(number, None)
        for read in self._values.values():
            for number in self._changed:
                read.pop(number, None)
        self.pinned, self.has_conflict = self.latest, False
        self._changed, self._outdated = set(), set()

    # Records.

    def has_read(self, numbers: Sequence[int], records: Sequence[str]) -> None:
        self._records.update(zip(numbers, records, strict=True))

    def records(self, numbers: Sequence[int]) -> Steps[list[str | None]]:
        """Return some rows' records. A record is None only if there is a conflict."""
        read, slots = self._records, self.reader.slots
        recent = self.pinned.present if self.follows else {}
        for number in recent.keys() & numbers if recent else ():
            if number not in read and not any(recent[number][at].startswith(MARK) for at in slots):
                read[number] = END.join(recent[number])
        missing = [number for number in numbers if number not in read]
        while missing:
            found = yield from self.ask("records", packed(missing[: self.budget]))
            some, missing = missing[: len(found)], missing[len(found) :]
            self._has_fetched(some)
            read.update(zip(some, self.reader.decoded(found), strict=True))
            if not self.latest or self.latest.version == self.version:
                self._outdated.difference_update(some)
            if not (self.has_conflict or all(found)):  # A key is damaged.
                raise Stale
        return [read[number] for number in numbers]

    def values(self, cell: Cell, numbers: Sequence[int], longest: int = 0) -> Steps[list[str]]:
        """Return one cell of some rows. With ``longest``, a longer one is left as its mark."""
        read = self._values.setdefault((cell, longest), {})
        missing = [number for number in numbers if number not in read]
        position, blank = self.reader.positions([cell.position]), self.layout.blank[cell.position]
        while missing:
            found = yield from self.ask("cells", position, longest, packed(missing[: self.budget]))
            values = found[0].decode().split(END)
            for at in found[1]:  # The numbers that no row has.
                values[at - 1] = blank
            some, missing = missing[: len(values)], missing[len(values) :]
            self._has_fetched(some)
            read.update(zip(some, values, strict=True))
        return [read[number] for number in numbers]

    def converted(
        self, cell: Cell, numbers: Sequence[int], length: int, convert: Convert
    ) -> Steps[list[Any]]:
        """Return ``convert``'s result for a large cell of each row, and cache only the results.

        ``convert`` takes many slots at once, each of about ``length``, or None for a row without
        one.
        """
        read, position = self._values.setdefault((cell, convert), {}), self.reader.position(cell)
        missing = [number for number in numbers if number not in read]
        for some in batches(missing, min(CALL_BYTES // length + 1, MAX_RANGES)):
            # Not through Lua, which would copy and hash every byte.
            fields = [large_field(position, number_bytes(number)) for number in some]
            (slots,) = yield from self.call(Raw(("HMGET", f"{self.partition.key}:large", *fields)))
            self._has_fetched(some)
            if not (self.has_conflict or all(slots)):  # A key is damaged.
                raise Stale
            read.update(zip(some, convert(slots), strict=True))
        return [read[number] for number in numbers]

    def members(
        self, name: str, numbers: Sequence[int], ranges: Sequence[tuple[str, str, str]], limit: int
    ) -> Steps[list[list[bytes]]]:
        """Return members of a sorted set that belong to some rows: see lua/fetch.lua."""
        found: list[list[bytes]] = []
        for some in batches(ranges, MAX_RANGES // 2):
            self.want(found.extend, "members", name, limit, *chain.from_iterable(some))
        yield from self.fetch()
        self._has_fetched(numbers)
        return found

    def _has_fetched(self, numbers: Sequence[int]) -> None:
        self.has_conflict |= not self._changed.isdisjoint(numbers)

    # Statistics.

    def want_total(self, name: str) -> None:
        self.want_known(name, "field", name)

    def total(self, name: str) -> Steps[int]:
        self.want_total(name)
        yield from self.fetch()
        return int(self.known[name])

    def want_count(self, terms: Terms) -> list[Hashable]:
        keys: list[Hashable] = []
        for some in batches(terms.ranges, MAX_RANGES):
            keys.append(("count", terms.postings, some))
            edges = (part for span in some for part in (_count_field(span), *span))
            self.want_known(keys[-1], "count", terms.postings.name, terms.postings.width, *edges)
        return keys

    def count(self, terms: Terms) -> Steps[int]:
        """Return the number of postings that some terms have, without fetching those."""
        keys = self.want_count(terms)
        yield from self.fetch()
        return sum(self.known[key] for key in keys)


def _count_field(span: Range) -> str:
    """Return the field of the counts hash that covers exactly this range, or SEP if none can."""
    low, high = span
    if high == low + TOP and len(low) in COUNTED_PREFIXES:
        return low + SEP
    return low if high == low + PAST else SEP
