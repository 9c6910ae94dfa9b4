"""Read and compare a column's values for many rows at once.

``care`` is a mask of the rows that matter, or None if all do. A result means nothing for the
others, nor for a row that has been left to its record.
"""

from __future__ import annotations  # Or each call would evaluate inner functions' annotations.

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...schema.structures import Dictionary, PackedColumn
from ...storage.encoding import Range
from ...storage.packing import NULL_WORD, words_of
from ...storage.steps import Steps
from .arrays import Array, Rows, where
from .snapshot import Snapshot

MaskOf = Callable[[Rows, Array | None], Steps[Array]]  # From rows and ``care`` to a mask.
SPARSE = 16  # Below one in so many, rows are quicker to pick out than to mask.
MAX_COMPARED = 16  # More ranges are looked up, and not tried in turn. Codes cost a quarter.


def among(rows: Rows, care: Array, test: MaskOf) -> Steps[Array]:
    """Return the mask of the rows that matter and pass a test."""
    count = np.count_nonzero(care)
    if count * SPARSE > len(care):
        return care & (yield from test(rows, care))
    found = np.zeros(len(care), bool)
    if count:
        at = care.nonzero()[0]
        found[at] = yield from test(at if rows is None else rows.take(at), None)
    return found


def both(mask: Array, care: Array | None) -> Array:
    return mask if care is None else mask & care


class Columns:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def nothing(self, rows: Rows) -> Array:
        return np.zeros(self.snapshot.size if rows is None else len(rows), bool)

    def listed(self, rows: Rows, care: Array | None) -> Array:
        if rows is None:
            return np.arange(self.snapshot.size) if care is None else care.nonzero()[0]
        return rows if care is None else where(rows, care)

    def recheck(self, rows: Rows, care: Array | None) -> Steps[Array]:
        """Leave the rows that matter to their records."""
        yield from self.snapshot.recheck(self.listed(rows, care))
        return self.nothing(rows)

    def want(self, column: PackedColumn) -> None:
        for depth in range(column.packing.layers):
            if not self.snapshot.want_layer(column.layer(depth), 8):
                break

    def take(self, name: str, width: int, rows: Rows, care: Array | None) -> Steps[Array | None]:
        """Return None if records are the cheaper way."""
        snapshot = self.snapshot
        uses = snapshot.size if rows is None else len(rows)
        if care is not None and not snapshot.has_layer(name):
            uses = int(np.count_nonzero(care))
        values = yield from snapshot.layer(name, width, uses)
        return values if values is None or rows is None else values.take(rows)

    def words(
        self, column: PackedColumn, depth: int, rows: Rows, care: Array | None = None
    ) -> Steps[Array | None]:
        if depth == column.packing.layers:
            return None
        return (yield from self.take(column.layer(depth), 8, rows, care))

    def is_shared(self, column: PackedColumn, depth: int, word: int | None) -> bool:
        """Tell whether every row's key has this word in a layer, and goes on."""
        same = word is not None and word == self.snapshot.shared_word(column.layer(depth))
        return same and not column.packing.ends(word, depth)

    def keys(self, column: PackedColumn, rows: Array) -> Steps[Array]:
        """Return the rows' whole keys, as byte strings."""
        layers: list[Array] = []
        at = np.arange(len(rows))
        while len(at):
            words = yield from self.words(column, len(layers), rows.take(at))
            if words is None:
                yield from self.recheck(rows.take(at), None)
                for layer in layers:  # Part of a key may end within a character.
                    layer[at] = 0
                break
            layers.append(np.zeros(len(rows), ">u8"))
            layers[-1][at] = words
            at = where(at, ~column.packing.ends(words, len(layers) - 1))
        if not layers:
            return np.zeros(len(rows), "S8")
        return np.stack(layers, axis=1, dtype=">u8").view(f"S{8 * len(layers)}")[:, 0]

    def by_keys(
        self, column: PackedColumn, test: Callable[[Array], Array], rows: Rows, care: Array | None
    ) -> Steps[Array]:
        found = self.nothing(rows)
        keys = yield from self.keys(column, self.listed(rows, care))
        found[slice(None) if care is None else care] = test(keys)
        return found

    def coded(
        self, dictionary: Dictionary, values: Sequence[str], rows: Rows, care: Array | None
    ) -> Steps[Array]:
        """Return the mask of the rows that have any of these values."""
        wanted = [code for code, _ in (yield from self.snapshot.codes(dictionary, values))]
        if not wanted:
            return self.nothing(rows)
        if (codes := (yield from self.take(dictionary.layer, 4, rows, care))) is None:
            return (yield from self.recheck(rows, care))
        if len(wanted) > 4 * MAX_COMPARED:
            return np.isin(codes, wanted)
        found: Array = codes == wanted[0]
        for code in wanted[1:]:
            found |= codes == code
        return found

    def between(
        self, column: PackedColumn, ranges: Sequence[Range], rows: Rows, care: Array | None
    ) -> Steps[Array]:
        bound = column.packing.bound
        edges = [bound(edge) for span in ranges if span[0] < span[1] for edge in span]
        if len(edges) > 2 * MAX_COMPARED:
            return (yield from self._in_any(column, edges, rows, care))
        found = None
        for low, high in zip(edges[::2], edges[1::2], strict=True):
            mask = yield from self._in_range(column, words_of(low), words_of(high), 0, rows, care)
            found = mask if found is None else found | mask
        return self.nothing(rows) if found is None else found

    def _in_range(
        self,
        column: PackedColumn,
        low: list[int],
        high: list[int],
        depth: int,
        rows: Rows,
        care: Array | None,
    ) -> Steps[Array]:
        """The ends are their words from this layer on. One with no words leaves no row out."""
        while all(len(end) > 1 for end in (low, high) if end):
            word = (low or high)[0]
            if word != (high or low)[0] or not self.is_shared(column, depth, word):
                break
            low, high, depth = low[1:], high[1:], depth + 1
        if (words := (yield from self.words(column, depth, rows, care))) is None:
            return (yield from self.recheck(rows, care))

        def deeper(word: int, low: list[int], high: list[int]) -> Steps[Array]:
            test = partial(self._in_range, column, low, high, depth + 1)
            return among(rows, both(words == word, care), test)

        low_ties, high_ties = (
            len(end) > 1 and not column.packing.ends(end[0], depth) for end in (low, high)
        )
        if low and high and low[0] == high[0]:
            return (yield from deeper(low[0], low[1:], high[1:])) if high_ties else words == low[0]
        found = None
        if low:
            found = words > low[0] if low[1:] else words >= low[0]
        if high:
            below = words <= high[0] if high[1:] and not high_ties else words < high[0]
            found = below if found is None else np.logical_and(found, below, out=found)
        assert found is not None
        if low_ties:
            found |= yield from deeper(low[0], low[1:], [])
        if high_ties:
            found |= yield from deeper(high[0], [], high[1:])
        return found

    def _in_any(
        self, column: PackedColumn, edges: list[bytes], rows: Rows, care: Array | None
    ) -> Steps[Array]:
        """A key is in some range if an odd number of edges come up to it."""
        if (words := (yield from self.words(column, 0, rows, care))) is None:
            return (yield from self.recheck(rows, care))
        # Each takes as much room as the longest, and no key is compared further than this.
        keys = np.array([edge[: 8 * column.packing.layers + 1] for edge in edges], "S")
        heads = keys.astype("S8").view(">u8").astype(np.uint64)
        longer = np.fromiter(map(len, edges), np.intp, len(edges)) > 8
        past = longer & column.packing.ends(heads, 0)
        steps = where(heads + past, ~past | (heads != NULL_WORD))
        found: Array = (steps.searchsorted(words, "right") & 1).astype(bool)
        if len(ties := where(heads, longer & ~past)):
            tied = both(ties.take(ties[:-1].searchsorted(words)) == words, care)
            test = partial(self.by_keys, column, lambda own: keys.searchsorted(own, "right") & 1)
            found = (found & ~tied) | (yield from among(rows, tied, test))
        return found
