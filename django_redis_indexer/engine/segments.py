"""Some rows of an index, which filters, scores and collectors all read in the same way.

Every segment gives the ``values`` of a cell. A large segment also has arrays, which are quicker for
many rows. A method returns None if its array is not worth fetching for the rows in question.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..storage.batching import batches
from ..storage.encoding import Range, is_point
from ..storage.packing import ALIVE, BLOCK_BYTES
from ..storage.server import Raw
from ..storage.steps import Steps
from .arrays import NO_ROWS, Array, Rows, length, narrowed, numbers_of, pick
from .cache import cache
from .changes import Update, time_of
from .layout import Layout
from .posting_list import PostingList, following
from .reader import Reader
from .snapshot import MAX_RANGES, Snapshot, access_arguments
from .structures import AccessPath, Cell, Cells, PackedColumn, Terms

SMALL = 1000  # Reading up to this many records costs less than loading the arrays of a large table.
RECORD_COST = 250  # Reading one record takes as long as loading this many rows of an array.
BLOCKS_PER_CALL = 500  # A megabyte.
KEPT_BLOCKS = 8  # A posting list with few rows and at most this many blocks is not worth caching.


class Segment:
    size: int  # Its rows have the numbers below this.

    def __init__(self, layout: Layout, snapshot: Snapshot | None) -> None:
        self.layout, self.snapshot = layout, snapshot
        self.derived: dict[Hashable, Any] = {}  # What a kind of index has computed for this query.

    def values(self, cell: Cell, rows: Rows, longest: int = 0) -> Steps[list[str]]:
        """Return one cell of each row. With ``longest``, a longer value may come as its MARK."""
        raise NotImplementedError

    def limb(self, column: PackedColumn, depth: int, rows: Rows) -> Steps[Array | None]:
        """Return eight bytes of each row's sort key, as a number."""
        yield from ()
        return None

    def limb_with_fallback(self, column: PackedColumn, depth: int, rows: Rows) -> Steps[Array]:
        """Like limb(), but made from the values if there is no array."""
        if (found := (yield from self.limb(column, depth, rows))) is not None:
            return found
        keys = map(column.packing.key, (yield from self.values(column.reads[0], rows)))
        return np.array([key[8 * depth :][:8] for key in keys], "S8").view(">u8").astype(np.uint64)

    def posting_list(self, terms: Terms, uses: int) -> Steps[PostingList | None]:
        """Return the postings of some terms. ``uses`` is how many rows the caller will test."""
        yield from ()
        return None

    def spellings(self, access: AccessPath) -> Steps[Sequence[Range] | None]:
        yield from ()
        return None

    def row_numbers(self, rows: Array) -> list[int]:
        """Return the numbers that these rows have in their partition."""
        raise NotImplementedError


class SmallSegment(Segment):
    """Rows whose cells are at hand: a query's few candidates, or changed or uncommitted rows."""

    def __init__(
        self,
        layout: Layout,
        rows: Sequence[Cells] | dict[Cell, list[str]],
        numbers: Sequence[int] = (),
        snapshot: Snapshot | None = None,
    ) -> None:
        """``rows`` is each row's cells, or else a list of values for each cell."""
        super().__init__(layout, snapshot)
        self._columns = rows if isinstance(rows, dict) else {}
        self._rows = () if isinstance(rows, dict) else rows
        self.size, self.numbers = len(numbers or self._rows), numbers
        if self._columns and not numbers:
            self.size = len(next(iter(self._columns.values())))

    @property
    def every_row(self) -> slice:
        return slice(0, self.size)

    def column(self, cell: Cell) -> list[str]:
        if cell not in self._columns:
            at = cell.position
            self._columns[cell] = [cells[at] for cells in self._rows]
        return self._columns[cell]

    def values(self, cell: Cell, rows: Rows, longest: int = 0) -> Steps[list[str]]:
        column = self.column(cell)
        if len(column) < self.size:  # The query had not asked for this cell.
            assert self.snapshot
            return (yield from self.snapshot.values(cell, self.row_numbers(numbers_of(rows))))
        return column[rows] if isinstance(rows, slice) else [column[at] for at in rows.tolist()]

    def row_numbers(self, rows: Array) -> list[int]:
        return [self.numbers[at] for at in rows.tolist()]

    # Snapshot has these too, so that Score.statistics() can take either.

    @property
    def rows(self) -> int:
        return self.size

    def total(self, name: str) -> Steps[int]:
        yield from ()
        return sum(map(self.layout.totals[name], self._rows))


class CachedArray(NamedTuple):
    """A cached array.

    It is correct for each row that did not change from ``since`` to ``until``.
    """

    value: Any
    since: int
    until: int


class LargeSegment(Segment):
    """All the rows of a partition, but for those that its snapshot has found to have changed."""

    snapshot: Snapshot

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.layout, snapshot)
        self.lacks_arrays = False  # Whether some that the query wants would have to be loaded.

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.snapshot.pinned.base.size

    def row_numbers(self, rows: Array) -> list[int]:
        return rows.tolist()  # type: ignore[no-any-return]

    # Before the first call.

    def want_column(self, column: PackedColumn) -> None:
        self.lacks_arrays |= not self._kept(column.limb(0))

    def want_cells(self, *cells: Cell) -> None:
        """Request the column of each cell that has one."""
        for cell in cells:
            if column := self.layout.packed.get(cell):
                self.want_column(column)

    def want_posting_list(self, terms: Terms, label: int | str = "") -> int | None:
        """Request a posting list with the first call, if it is short. Return its length if cached.

        A label makes the list a source: it has every match, so a short one may make arrays
        unnecessary.
        """
        if kept := self._kept(terms):
            return int(kept.value.count)
        postings, snapshot = terms.postings, self.snapshot
        if len(terms.ranges) > MAX_RANGES // 4:
            self.lacks_arrays = True
        elif ("wanted", terms) not in snapshot.known:
            snapshot.known["wanted", terms] = True
            is_simple = is_point(terms.ranges) and not postings.repeats
            form = label, postings.name, "1" * is_simple, postings.before, postings.width
            snapshot.want(
                partial(self._receive, terms), "posting_list", *form, *chain(*terms.ranges)
            )
        return None

    def _receive(self, terms: Terms, blocks: list[bytes]) -> None:
        time = time_of(self.snapshot.version)
        self._keep_posting_list(PostingList.of_blocks(terms, blocks), len(blocks), time, time)

    def want_spellings(self, access: AccessPath) -> None:
        args = tuple(access_arguments(access))
        if args not in self.snapshot.known:
            self.snapshot.known[args] = None
            self.snapshot.want(partial(self._receive_spellings, args), "spell", *args)

    def _receive_spellings(self, key: Hashable, reply: list[bytes]) -> None:
        edges, time = [edge.decode() for edge in reply], time_of(self.snapshot.version)
        self.snapshot.known[key] = CachedArray(
            list(zip(edges[::2], edges[1::2], strict=True)), time, time
        )

    # Arrays.

    def _kept(self, key: Hashable) -> CachedArray | None:
        snapshot = self.snapshot
        if not snapshot.latest:
            return None
        kept = snapshot.known.get(key) or snapshot.cache.get((snapshot.latest.owner, key))
        if type(kept) is not CachedArray or kept.since < snapshot.latest.base.horizon:
            return None
        return kept

    def _keep(self, key: Hashable, kept: CachedArray, memory: int) -> CachedArray:
        self.snapshot.cache.put((self.snapshot.pinned.owner, key), kept, memory)
        return kept

    def _array(
        self,
        key: Hashable,
        uses: int,
        load: Callable[[], Steps[CachedArray]],
        update: Callable[[CachedArray, Update], CachedArray],
    ) -> Steps[Any]:
        snapshot, pinned = self.snapshot, self.snapshot.pinned
        if (kept := self._kept(key)) is None and not self._is_worth_loading(key, uses):
            return None
        while kept is None or kept.since < pinned.base.time:  # Another thread's may be too old.
            usable = kept and kept.since >= pinned.base.horizon
            get = partial(self._updated, kept, update) if kept and usable else load
            kept = yield from snapshot.cache.load_once((pinned.owner, key), get)
        snapshot.known[key] = kept
        if kept.until > pinned.time:
            snapshot.has_conflict = True
        return kept.value

    def _updated(
        self, kept: CachedArray, update: Callable[[CachedArray, Update], CachedArray]
    ) -> Steps[CachedArray]:
        yield from ()
        return update(kept, self.snapshot.pinned.base.update_since(kept.since))

    def _is_worth_loading(self, key: Hashable, uses: int) -> bool:
        """Load an array once the records read in its place, over all queries, have cost as much."""
        snapshot = self.snapshot
        name, cost = (snapshot.pinned.owner, ("spent", key)), max(RECORD_COST, snapshot.row_bytes)
        spent = (snapshot.cache.get(name) or 0) + uses * cost * bool(RECORD_COST)
        if uses >= self.size or spent >= self.size:
            return True
        snapshot.cache.put(name, spent * (8 * self.size < snapshot.cache.limit), 0)
        return False

    def alive(self) -> Steps[Array | None]:
        """Return a flag for each row number in use, unless they all are."""
        if self.snapshot.pinned.base.rows == self.size:
            return None
        values = yield from self._limb(ALIVE, 1, self.size, lambda cells: b"\1")
        return values.view(bool)  # type: ignore[union-attr]

    def limb(self, column: PackedColumn, depth: int, rows: Rows) -> Steps[Array | None]:
        if depth == column.packing.limbs:
            return None

        def part(cells: Cells) -> bytes:
            return column.key(cells)[8 * depth : 8 * depth + 8]

        values = yield from self._limb(column.limbs[depth], 8, length(rows), part)
        return None if values is None else pick(values, rows)

    def _limb(
        self, name: str, width: int, uses: int, part: Callable[[Cells], bytes]
    ) -> Steps[Array | None]:
        def update(kept: CachedArray, rows: Update) -> CachedArray:
            values = _resized(kept.value, self.size)
            values[rows.numbers] = 0
            parts = np.array(list(map(part, rows.present.values())), f"S{width}")
            values[list(rows.present)] = parts.view(f">u{width}")
            return self._keep(name, self._at_base(values, kept), values.nbytes)

        load = partial(self._load_limb, name, width)
        values: Array | None = yield from self._array(name, uses, load, update)
        return values

    def _at_base(self, value: object, old: CachedArray) -> CachedArray:
        time = self.snapshot.pinned.base.time
        return CachedArray(value, time, max(time, old.until))

    def _load_limb(self, name: str, width: int) -> Steps[CachedArray]:
        snapshot, count = self.snapshot, -(-self.size * width // BLOCK_BYTES)
        values, empty = np.empty(count * BLOCK_BYTES, np.uint8), bytes(BLOCK_BYTES)
        for some in batches(range(count), BLOCKS_PER_CALL):
            # Not through Lua, which would copy and hash every byte.
            command = "HMGET", f"{snapshot.partition.key}:columns", *(f"{name}:{n}" for n in some)
            (blocks,) = yield from snapshot.call(Raw(command))
            data = np.frombuffer(b"".join([block or empty for block in blocks]), np.uint8)
            values[some[0] * BLOCK_BYTES :][: len(data)] = data
        kept = CachedArray(
            values.view(f"<u{width}"), snapshot.pinned.base.time, time_of(snapshot.version)
        )
        return self._keep(name, kept, values.nbytes)

    def posting_list(self, terms: Terms, uses: int) -> Steps[PostingList | None]:
        def update(kept: CachedArray, rows: Update) -> CachedArray:
            new = kept.value.updated(rows.numbers, rows.postings(terms), self.size)
            return self._keep(terms, self._at_base(new, kept), new.memory)

        found: PostingList | None = yield from self._array(
            terms, uses, partial(self._load_posting_list, terms), update
        )
        if found and found.end > self.size:  # Another thread has a later base.
            return found.updated(NO_ROWS, {}, self.size)
        return found

    def has_posting_list(self, terms: Terms) -> bool:
        return self._kept(terms) is not None

    def _load_posting_list(self, terms: Terms) -> Steps[CachedArray]:
        snapshot, postings = self.snapshot, terms.postings
        ranges, since, found = terms.ranges, snapshot.pinned.base.time, list[bytes]()
        while ranges:
            edges, after = chain(*ranges[:MAX_RANGES]), found[-1] if found else ""
            blocks, done = yield from snapshot.ask("blocks", postings.name, after, *edges)
            found += following(blocks, found[-1], postings.width) if found else blocks
            ranges = ranges[done:]
        posting_list = PostingList.of_blocks(terms, found)
        return self._keep_posting_list(posting_list, len(found), since, time_of(snapshot.version))

    def _keep_posting_list(
        self, posting_list: PostingList, blocks: int, since: int, until: int
    ) -> CachedArray:
        base = self.snapshot.pinned.base
        if posting_list.end > base.size:
            posting_list = posting_list.updated(NO_ROWS, {}, base.size)
        kept = self.snapshot.known[posting_list.source] = CachedArray(
            posting_list, min(since, base.time), until
        )
        if posting_list.count > SMALL or blocks > KEPT_BLOCKS:
            self._keep(posting_list.source, kept, posting_list.memory)
        return kept

    def spellings(self, access: AccessPath) -> Steps[Sequence[Range] | None]:
        snapshot, key = self.snapshot, tuple(access_arguments(access))
        if not (kept := snapshot.known.get(key)) or kept.since < snapshot.pinned.base.time:
            snapshot.known.pop(key, None)
            self.want_spellings(access)
            yield from snapshot.fetch()
        snapshot.has_conflict |= snapshot.known[key].until > snapshot.pinned.time
        return snapshot.known[key].value  # type: ignore[no-any-return]

    # Values.

    def keys(self, column: PackedColumn, rows: Array) -> Steps[tuple[Array, Array]]:
        """Return the rows' sort keys as byte strings, and the offsets of the incomplete ones."""
        limbs: list[Array] = []
        at = np.arange(len(rows))
        while len(at):
            if (part := (yield from self.limb(column, len(limbs), rows.take(at)))) is None:
                break
            limbs.append(np.zeros(len(rows), ">u8"))
            limbs[-1][at] = part
            at = narrowed(at, ~column.packing.ends(part, len(limbs) - 1))
        if not limbs:
            return np.zeros(len(rows), "S8"), at
        return np.stack(limbs, axis=1, dtype=">u8").view(f"S{8 * len(limbs)}")[:, 0], at

    def values(self, cell: Cell, rows: Rows, longest: int = 0) -> Steps[list[str]]:
        numbers, column = numbers_of(rows), self.layout.packed.get(cell)
        if column is None or not len(numbers):
            return (yield from self.snapshot.values(cell, numbers.tolist(), longest))
        keys, short = yield from self.keys(column, numbers)
        keys[short] = b""
        values = list(map(column.packing.cell, keys.tolist()))
        fetched = yield from self.snapshot.values(cell, numbers.take(short).tolist())
        for at, value in zip(short.tolist(), fetched, strict=True):
            values[at] = value
        return values


def _resized(values: Array, size: int) -> Array:
    copy = np.empty(max(size, len(values)), values.dtype)
    copy[: len(values)], copy[len(values) :] = values, 0
    return copy


def kept_count(reader: Reader, terms: Terms) -> int:
    """Return the length of the first partition's cached posting list for some terms, or 0."""
    kept = cache()
    changes = kept.get((reader.partitions[0].key, reader.layout))
    found = changes and kept.get((changes.owner, terms))
    return found.value.count if found else 0
