"""How many of a plan's rows have each value of a cell, and what those values add up to."""

from __future__ import annotations  # Or each call would evaluate inner functions' annotations.

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from math import fsum
from typing import NamedTuple

import numpy as np

from ...schema.binding import Schema
from ...schema.filters import Node
from ...schema.jsonkeys import JSON_NULL, MISSING
from ...schema.structures import Cell, Dictionary, PackedColumn, Postings
from ...storage.encoding import END, EVERYTHING, NULL, SEP, TEXT, encode_float
from ...storage.packing import ZERO, Floats, Numbers
from ...storage.steps import Steps, gather
from .arrays import Array, distinct, firsts, marked, where
from .columns import MAX_COMPARED, both
from .planner import Plan
from .reader import Reader
from .related import narrowed
from .selection import Selection, select
from .snapshot import Snapshot

MAX_VALUES = 5000  # Of a dictionary that is read whole.
# Counts the rows that a mask keeps, or all. It is called last, when no call can change any more.
Count = Callable[[Array | None], dict[str, int]]


class Wanted(NamedTuple):
    cell: Cell
    filters: Sequence[Node] = ()  # Beyond the plan's.
    ranges: Sequence[Node] = ()  # If given, rows are counted by the positions of these, as text.


def count_values(reader: Reader, plan: Plan, wanted: Sequence[Wanted]) -> Steps[list[Counter[str]]]:
    """Return the counts for each that is wanted, in the order of its values."""
    totals: list[Counter[str]] = [Counter() for _ in wanted]
    if plan.is_empty:
        return totals
    known, partitions = plan.schema.dictionaries, reader.holding(plan)
    cells, nodes = [w.cell for w in wanted], [n for w in wanted for n in (*w.filters, *w.ranges)]
    found: list[list[dict[str, int]] | None] = [None]
    if not (plan.bounds or plan.others or nodes) and all(cell in known for cell in cells):
        dictionaries = [known[cell] for cell in cells]
        found = yield from gather([_whole(Snapshot(reader, p), dictionaries) for p in partitions])
    if None in found:
        tests = {node: narrowed(node) for node in nodes}

        def prepare(selection: Selection) -> None:
            for node in tests.values():
                selection.masks.prepare(node)

        selections = yield from select(reader, partitions, plan, cells, prepare)
        found = yield from gather([_count_values(each, wanted, tests) for each in selections])
    for counts in found:
        for total, own in zip(totals, counts or (), strict=True):
            total.update(own)
    return [
        total if each.ranges else in_order(plan.schema, each.cell.name, total)
        for each, total in zip(wanted, totals, strict=True)
    ]


def in_order(schema: Schema, path: str, counts: Counter[str]) -> Counter[str]:
    """Put a text's values in the order that its index gives rows, which may be one of its own."""
    order = schema.orderings.get(path)
    if order and order.sorts and order.sorts.codec is TEXT:
        texts = {key: None if key == NULL else TEXT.decode(key) for key in counts}
        keys = sorted(counts, key=lambda key: order.compute({path: texts[key]}))
    else:
        keys = sorted(counts)
    return Counter({key: counts[key] for key in keys})


def _whole(snapshot: Snapshot, wanted: Sequence[Dictionary]) -> Steps[list[dict[str, int]] | None]:
    replies: list[bytes] = []
    for dictionary in wanted:
        snapshot.want(replies.append, "whole_hash", dictionary.name, MAX_VALUES)
    yield from snapshot.fetch()
    if len(replies) < len(wanted):
        return None
    found = []
    for reply in replies:
        parts = reply.decode().split(END) if reply else []  # Each value, then its code and count.
        counts = " ".join(parts[1::2]).split()[1::2]
        found.append(dict(zip(parts[::2], map(int, counts), strict=True)))
    return found


def _count_values(
    selection: Selection, wanted: Sequence[Wanted], tests: Mapping[Node, Node]
) -> Steps[list[dict[str, int]] | None]:
    snapshot, every = selection.snapshot, selection.numbers()
    masks: dict[Node, Array] = {}
    for node, test in tests.items() if len(every) else ():
        masks[node] = yield from selection.masks.of(test, selection.rows, selection.mask)
    counters: list[Callable[[], dict[str, int]]] = []
    for cell, filters, ranges in wanted if len(every) else ():
        mask = reduce(lambda care, node: both(masks[node], care), filters, selection.mask)
        if ranges:
            counters.append(partial(_sizes, selection, [both(masks[n], mask) for n in ranges]))
        else:
            rows = selection.masks.listed(selection.rows, mask) if filters else every
            count = yield from _by_values(selection, cell, rows)
            counters.append(partial(_count_from_arrays, snapshot, rows, count))
    found = [count() for count in counters] or [{} for _ in wanted]
    for _, record in selection.records().values():
        for (cell, filters, ranges), counts in zip(wanted, found, strict=True):
            value = record[cell.position]
            keys = set(value.split(SEP)) if cell.group else {value}
            keys = {NULL if key in _nones(cell) else key for key in keys}
            keys = (
                {str(n) for n, node in enumerate(ranges) if node.holds(record)} if ranges else keys
            )
            for key in keys if all(node.holds(record) for node in filters) else ():
                counts[key] = counts.get(key, 0) + 1
    return found


def _sizes(selection: Selection, masks: Sequence[Array]) -> dict[str, int]:
    if not selection.snapshot.records:
        return {str(n): int(np.count_nonzero(mask)) for n, mask in enumerate(masks)}
    lists = (selection.masks.listed(selection.rows, mask) for mask in masks)
    return {str(n): len(selection.snapshot.from_arrays(rows)) for n, rows in enumerate(lists)}


def _count_from_arrays(snapshot: Snapshot, rows: Array, count: Count) -> dict[str, int]:
    return count(snapshot.is_from_arrays(rows) if snapshot.records else None)


def _by_values(selection: Selection, cell: Cell, rows: Array) -> Steps[Count]:
    schema = selection.plan.schema
    if not len(rows):
        return lambda keep: {}
    if cell.group:
        return (
            yield from _by_postings(selection.snapshot, schema.listed[cell], rows, _nones(cell))
        )
    if cell in schema.dictionaries:
        return (yield from _by_codes(selection, schema.dictionaries[cell], rows))
    return (yield from _by_keys(selection, schema.packed[cell], rows))


def _kept(values: Array, keep: Array | None) -> Array:
    return values if keep is None else where(values, keep)


def _counts(values: Array) -> tuple[list[int], list[int]]:
    if values.itemsize <= 2:
        most = int(values.max(initial=0))
        each = (np.count_nonzero(values == code) for code in range(most + 1))
        quicker = most < MAX_COMPARED and len(values) > 5000
        counts = np.fromiter(each, np.intp) if quicker else np.bincount(values)
        present = counts.nonzero()[0]
        return present.tolist(), counts.take(present).tolist()
    ordered = np.sort(values)
    starts = firsts(ordered).nonzero()[0]
    return ordered.take(starts).tolist(), np.diff(starts, append=len(values)).tolist()


def _by_codes(selection: Selection, dictionary: Dictionary, rows: Array) -> Steps[Count]:
    if (codes := (yield from selection.masks.take(dictionary.layer, 4, rows, None))) is None:
        yield from selection.snapshot.recheck(rows)
        return lambda keep: {}
    every = _counts(codes)
    values = yield from selection.snapshot.values(dictionary, every[0])

    def count(keep: Array | None) -> dict[str, int]:
        present, counts = every if keep is None else _counts(where(codes, keep))
        return dict(zip(map(values.__getitem__, present), counts, strict=True))

    return count


def _by_keys(selection: Selection, column: PackedColumn, rows: Array) -> Steps[Count]:
    keys, cell = (yield from selection.masks.keys(column, rows)), column.packing.cell

    def count(keep: Array | None) -> dict[str, int]:
        if keys.itemsize > 8:
            return {cell(key): n for key, n in Counter(_kept(keys, keep).tolist()).items()}
        words, counts = _counts(_kept(keys.view(">u8").astype(np.uint64), keep))
        return dict(zip([cell(w.to_bytes(8).rstrip(b"\0")) for w in words], counts, strict=True))

    return count


def _nones(cell: Cell) -> Sequence[str]:
    """Return the values that are all None to a facet, if there are several."""
    return (JSON_NULL, MISSING, NULL) if cell.column and cell.column.key else ()


def _by_postings(
    snapshot: Snapshot, structure: Postings, rows: Array, nones: Sequence[str]
) -> Steps[Count]:
    (listing,) = yield from snapshot.postings(structure, [EVERYTHING])

    def count(keep: Array | None) -> dict[str, int]:
        if not listing.count:
            return {}
        numbers, starts = listing.numbers, listing.starts()
        once = firsts(numbers)  # A row may have a value through several related rows.
        once[starts] = True
        matching = marked(_kept(rows, keep), snapshot.latest_size).take(numbers) & once
        counts = np.add.reduceat(matching, starts, dtype=np.intp).tolist()
        found = dict(zip(listing.terms(), counts, strict=True))
        if nones:
            is_none = listing.for_each_posting(np.array([term in nones for term in found]))
            found |= dict.fromkeys(nones, 0) | {
                NULL: len(distinct(where(numbers, matching & is_none)))
            }
        return {term: n for term, n in found.items() if n}

    return count


def addends(reader: Reader, plan: Plan, cell: Cell) -> Steps[tuple[Counter[str], int]]:
    """Return values that add up to what the rows' values do, and the number of rows."""
    column = plan.schema.packed.get(cell)
    if column is None or plan.is_empty:
        (counts,) = yield from count_values(reader, plan, [Wanted(cell)])
        return counts, counts.total()
    selections = yield from select(reader, reader.holding(plan), plan, [cell])
    found = yield from gather([_addends(each, column) for each in selections])
    return Counter(value for own, _ in found for value in own), sum(count for _, count in found)


def _addends(selection: Selection, column: PackedColumn) -> Steps[tuple[list[str], int]]:
    snapshot, rows, packing = selection.snapshot, selection.numbers(), column.packing
    assert isinstance(packing, Numbers)
    words = (yield from selection.masks.words(column, 0, rows)) if len(rows) else None
    yield from snapshot.recheck(rows if words is None else where(rows, ~packing.ends(words, 0)))
    values = [cells[column.reads[0].position] for _, cells in selection.records().values()]
    if words is not None and snapshot.records:
        words = where(words, snapshot.is_from_arrays(rows))
    if words is None or not len(words):
        return values, len(values)
    if isinstance(packing, Floats):
        floats = np.where(words >= ZERO, words ^ np.uint64(ZERO), ~words).view(np.float64)
        total = encode_float(float_sum(floats.tolist()))
    else:  # In halves, which cannot overflow.
        whole = (int((words >> 32).sum()) << 32) + int((words & 0xFFFFFFFF).sum())
        total = packing.exact_cell(whole - ZERO * (len(words) - 1))
    return [*values, total], len(values) + len(words)


def float_sum(parts: list[float]) -> float:
    try:
        return fsum(parts)
    except (ValueError, OverflowError):  # The sum is NaN or infinite.
        return sum(parts)
