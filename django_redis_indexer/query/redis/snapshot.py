"""One partition, as one query sees it through any number of calls.

Each call also returns the records of the rows that have changed since the one before. The arrays
are right about every other row, whichever call they came from. So a row whose record is in
``records`` is judged by that record alone, and the answer is exact as of the last call.
"""

from __future__ import annotations  # Or each call would evaluate inner functions' annotations.

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from ...schema.structures import AccessPath, Dictionary, Postings
from ...storage.batching import batches
from ...storage.encoding import Range
from ...storage.packing import BLOCK_BYTES
from ...storage.server import Command, Raw, Script
from ...storage.steps import Steps
from ...sync.generations import Partition
from ...text.typos import Guess
from .arrays import Array, marked, packed, unpacked, where
from .cache import cache
from .guessing import Guesser
from .postings import TERM_BYTES, Blocks, Listing
from .reader import Reader, Stale

FETCH = Script(__package__, "fetch", raw=True)
MAX_ARGUMENTS = 5000  # Of one call, and so a few milliseconds of Redis's time.
SPELLING_COST = 200  # As so many arguments, since it probes for each letter.
BLOCKS_PER_CALL = 1000  # Two megabytes.
WORTH_KEEPING = 2000  # Fewer bytes of postings take no longer to fetch than to check.
RECORD_COST = 250  # Reading one record takes as long as loading this many rows of a layer.
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass
class Layer:
    values: Array
    edited: bytes  # The version of the last write to it, or nothing if that is not known.
    version: bytes  # It has every write up to this one.

    @cached_property
    def greatest(self) -> tuple[int, int]:
        """The greatest value, and how many rows have it."""
        value = self.values.max(initial=0)
        return int(value), int(np.count_nonzero(self.values == value))


def access_arguments(access: AccessPath) -> list[str]:
    if access.spellings:
        return [access.sorted_set.name, _dumps(access.spellings)]
    return [access.sorted_set.name, "", *chain.from_iterable(access.ranges)]


class Snapshot:
    """``want_*`` methods add to the next call. The others make a call if they have to."""

    size: int  # Of the arrays. Rows that get a higher number later are among the records.
    rows: int
    coded: bytes  # When a value was last given a code.
    budget: int  # The records that one call may read.

    def __init__(self, reader: Reader, partition: Partition) -> None:
        self.reader, self.partition, self.cache = reader, partition, cache()
        self.version, self.latest_size = b"", 0
        self.records: dict[int, str | None] = {}  # None if the number is free.
        self.changed: set[int] = set()
        self.complete = False  # Every match is among the records.
        self.queue: list[tuple[tuple[Any, ...], Callable[[Any], None]]] = []
        self.known: dict[Any, Any] = {}  # What has been fetched or checked. None while it waits.
        self.layers: dict[str, Layer] = {}
        self.ranges: dict[Any, list[Range]] = {}  # Those that each listing is to have.
        self.guessers: dict[Postings, Guesser] = {}

    # Calls.

    def want(self, receive: Callable[[Any], None], *operation: Any) -> None:
        """Queue an operation of lua/fetch.lua. ``receive`` is not called if Lua passes over it."""
        self.queue.append((operation, receive))

    def fetch(self) -> Steps[None]:
        while self.queue or not self.version:
            yield from self._call()

    def ask(self, *operation: Any) -> Steps[Any]:
        replies: list[Any] = []
        self.want(replies.append, *operation)
        yield from self.fetch()
        return replies[0] if replies else None

    def _call(self, *before: Command) -> Steps[list[Any]]:
        args: list[Any] = []
        receivers, work = [], 0
        for operation, receive in self.queue:
            work += SPELLING_COST if operation[0] == "spell" else len(operation)
            if args and work > MAX_ARGUMENTS:
                break
            args += operation[0], len(operation) - 1, *operation[1:]
            receivers.append(receive)
        del self.queue[: len(receivers)]
        calls = [(self.partition.server, command) for command in before]
        *others, reply = yield calls + self.reader.calls(
            FETCH, [self.partition], self.version, *args
        )
        if reply is None:
            raise Stale
        (
            version,
            size,
            rows,
            self.coded,
            self.budget,
            complete,
            numbers,
            changed,
            records,
            replies,
        ) = reply
        if not self.version:
            self.size, self.rows = size, rows
        self.version, self.latest_size, self.reader.trusted = version, size, True
        self.complete = self.complete or bool(complete)
        if numbers:
            self._note(np.frombuffer(numbers, ">u4").tolist(), chain(*records), changed)
        for receive, found in zip(receivers, replies, strict=True):
            if found is not None:
                receive(found)
        return list(others)

    def _note(self, numbers: list[int], records: Iterable[bytes | None], changed: int) -> None:
        texts = self.reader.decoded(records)
        listed = len(numbers) - changed
        if None in texts[:listed]:  # An entry with no record means that a key is damaged.
            raise Stale
        self.records.update(zip(numbers, texts, strict=True))
        self.changed.update(numbers[listed:])

    # Records.

    def read(self, rows: Array) -> Steps[dict[int, str | None]]:
        """Return the records of some rows. One that is among ``records`` may be out of date."""
        found: dict[int, str | None] = {}
        while len(rows):
            some, rows = rows[: self.budget], rows[self.budget :]
            records = yield from self.ask("records", packed(some))
            found.update(zip(some.tolist(), self.reader.decoded(records), strict=True))
        if None in found.values() and any(
            not r and n not in self.changed for n, r in found.items()
        ):
            raise Stale
        return found

    def recheck(self, rows: Array) -> Steps[None]:
        """Have some rows judged by their records, since the arrays cannot tell."""
        self.records = (yield from self.read(self.from_arrays(rows))) | self.records

    def rechecked_rows(self) -> Array:
        numbers = np.fromiter(self.records, np.intp, len(self.records))
        return where(numbers, numbers < self.size)

    def is_from_arrays(self, rows: Array) -> Array:
        return ~marked(self.rechecked_rows(), self.size).take(rows)

    def from_arrays(self, rows: Array) -> Array:
        return where(rows, self.is_from_arrays(rows)) if self.records and len(rows) else rows

    # Layers of columns.

    def want_layer(self, name: str, width: int) -> bool:
        """Have a layer checked, and return True, if the process keeps it."""
        if name in self.known:
            return True
        kept = self.cache.get((self.partition.key, name))
        if type(kept) is not Layer:
            return False
        self.known[name] = None
        check = "layer", name, width, kept.edited, kept.version
        self.want(partial(self._patch, name, width, kept), *check)
        return True

    def _patch(self, name: str, width: int, kept: Layer, reply: Any) -> None:
        if reply == 1:
            kept.version = self.version
            self._use(name, kept, False)
        elif reply:
            edited, numbers, data = reply
            new = _smallest(np.frombuffer(data, f"<u{width}"))
            values = _resized(kept.values, self.latest_size, np.result_type(kept.values, new))
            values[unpacked(numbers)] = new
            self._use(name, Layer(values, edited, self.version), True)
        else:
            self.cache.put((self.partition.key, name), 0, 0)

    def _use(self, name: str, layer: Layer, is_new: bool) -> None:
        if len(layer.values) < self.size:  # The newer rows have nothing in this layer.
            values = _resized(layer.values, self.size, layer.values.dtype)
            layer, is_new = Layer(values, layer.edited, layer.version), True
        if is_new:
            self.cache.put((self.partition.key, name), layer, layer.values.nbytes)
        self.known[name], self.layers[name] = layer.values[: self.size], layer

    def shared_word(self, name: str) -> int | None:
        """Return the word that every row is known to have, as with a common prefix."""
        if self.changed or name not in self.layers:
            return None
        word, rows = self.layers[name].greatest
        return word if word and rows == self.rows else None

    def has_layer(self, name: str) -> bool:
        return self.known.get(name) is not None

    def layer(self, name: str, width: int, uses: int) -> Steps[Array | None]:
        """Return None if the records of the ``uses`` rows that matter are the cheaper way.

        What those cost adds up from query to query, until the layer would have paid for itself.
        """
        if not self.has_layer(name) and self.want_layer(name, width):
            yield from self.fetch()
        if not self.has_layer(name):
            key = self.partition.key, name
            if type(spent := self.cache.get(key)) is not Layer and uses < self.size:
                spent = (spent or 0) + uses
                if spent * RECORD_COST < self.size:
                    self.cache.put(key, spent * (self.size * width < self.cache.limit), 0)
                    return None
            yield from self._load(name, width)
        return self.known[name]  # type: ignore[no-any-return]

    def _load(self, name: str, width: int) -> Steps[None]:
        version, edits, blocks = self.version, list[bytes](), []
        fields = [f"{name}:{n}" for n in range(-(-self.latest_size * width // BLOCK_BYTES))]
        self.want(edits.append, "edited", name)
        for some in batches(fields, BLOCKS_PER_CALL):
            # Not through Lua, which would copy and hash every byte.
            (found,) = yield from self._call(Raw(("HMGET", f"{self.partition.key}:columns", *some)))
            blocks += found
        yield from self.fetch()
        empty = bytes(BLOCK_BYTES)
        data = b"".join([block or empty for block in blocks])
        edited = edits[0] if int(edits[0]) <= int(version) else b""
        self._use(name, Layer(_smallest(np.frombuffer(data, f"<u{width}")), edited, version), True)

    # Postings.

    def want_postings(
        self, structure: Postings, span: Range | Guess, few: int = 0, share: Any = ""
    ) -> Any:
        """Return how many the process keeps, if any. lua/fetch.lua explains the options."""
        if (structure, span) in self.known:
            return None
        if share == "":
            self.known[structure, span] = None
        if not isinstance(span, Guess):
            return self.want_ranges(structure, span, [span], (few, share))
        if structure not in self.guessers:
            self.guessers[structure] = Guesser(self, structure)
        return self.guessers[structure].want(span)

    def want_ranges(
        self, structure: Postings, name: Any, ranges: list[Range], options: Any = (0, "")
    ) -> Any:
        """Have the postings of some ranges, which are in order, known as one listing."""
        self.ranges[structure, name] = ranges
        if not ranges:
            self.known[structure, name] = Listing(structure, [])
            return 0
        kept = self.cache.get((self.partition.key, structure.name, *ranges))
        self._want_blocks(Blocks(structure, name, ranges, kept), options)
        return kept and kept[1].count

    def _want_blocks(self, blocks: Blocks, options: Any) -> None:
        self.want(partial(self._receive_blocks, blocks), *blocks.operation(*options))

    def _receive_blocks(self, blocks: Blocks, reply: Any) -> None:
        structure, ranges = blocks.structure, blocks.ranges
        if self.ranges[structure, blocks.name] is not ranges:  # A newer vocabulary gave others.
            return
        if reply == 1:
            self.known[structure, blocks.name] = blocks.kept[1]
        elif not blocks.add(*reply):
            self._want_blocks(blocks, (0, ""))
        else:
            listing = self.known[structure, blocks.name] = Listing(structure, blocks.found)
            if blocks.edited and len(listing.data) + 100 * len(blocks.found) >= WORTH_KEEPING:
                key, size = (self.partition.key, structure.name, *ranges), TERM_BYTES * len(ranges)
                self.cache.put(key, (blocks.edited, listing), listing.bytes + size)

    def count_of(self, structure: Postings, spans: Sequence[Range | Guess]) -> float:
        """Return the number of postings, or infinity if some have not been fetched."""
        listings = (self.known.get((structure, span)) for span in spans)
        return sum(listing.count if listing else np.inf for listing in listings)

    def postings(self, structure: Postings, spans: Sequence[Range | Guess]) -> Steps[list[Listing]]:
        for span in spans:
            self.want_postings(structure, span)
        if self.queue or not self.version:
            yield from self.fetch()
        return [self.known[structure, span] for span in spans]

    def within(self, numbers: Array) -> Array:
        """Return those of the numbers that the arrays have."""
        return where(numbers, numbers < self.size) if self.latest_size > self.size else numbers

    # Dictionaries and spellings.

    def want_codes(self, dictionary: Dictionary, values: Sequence[str]) -> None:
        def receive(some: Sequence[str], entries: list[bytes | None]) -> None:
            for value, entry in zip(some, entries, strict=True):
                known[value] = tuple(map(int, entry.split())) if entry else None

        known = self.known.setdefault(dictionary, {})
        missing = [value for value in values if value not in known]
        for some in batches(missing, 2000) if missing else ():
            known.update(dict.fromkeys(some))
            self.want(partial(receive, some), "hash", dictionary.name, *some)

    def codes(self, dictionary: Dictionary, values: Sequence[str]) -> Steps[list[tuple[int, int]]]:
        """Return the code and the number of rows of each value that some row has."""
        self.want_codes(dictionary, values)
        yield from self.fetch()
        return list(filter(None, map(self.known[dictionary].get, values)))

    def values(self, dictionary: Dictionary, codes: list[int]) -> Steps[dict[int, str]]:
        """Return at least the values of those codes that some row still has.

        A code gets another meaning only if Redis goes back to a snapshot and gives it out again.
        """
        key, coded = (self.partition.key, dictionary.name), self.coded
        kept = self.cache.get(key)
        known: dict[int, str] = kept[1] if kept and kept[0] == coded else {}
        if missing := [code for code in codes if code not in known]:
            known = known.copy()
            for some in batches(missing, 2000):
                found = yield from self.ask("hash", f"{dictionary.name}:names", *some)
                known |= {c: v.decode() for c, v in zip(some, found, strict=True) if v is not None}
            size = TERM_BYTES * len(known) + 4 * sum(map(len, known.values()))
            self.cache.put(key, (coded, known), size)
        return known

    def want_spellings(self, access: AccessPath) -> None:
        if (args := tuple(access_arguments(access))) not in self.known:
            self.known[args] = None
            self.want(partial(self.known.__setitem__, args), "spell", *args)

    def spellings(self, access: AccessPath) -> Steps[list[Range]]:
        self.want_spellings(access)
        yield from self.fetch()
        edges = [edge.decode() for edge in self.known[tuple(access_arguments(access))]]
        return list(zip(edges[::2], edges[1::2], strict=True))


def _smallest(values: Array) -> Array:
    """Most dictionaries have few codes, and narrower ones take less room and less time."""
    return (
        values.astype(np.min_scalar_type(values.max(initial=0))) if values.itemsize == 4 else values
    )


def _resized(values: Array, size: int, kind: Any) -> Array:
    copy = np.empty(max(size, len(values)), kind)
    copy[: len(values)], copy[len(values) :] = values, 0
    return copy
