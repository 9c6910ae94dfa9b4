"""How many rows a plan has, how many have each value of a cell, and what those values add up to."""

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from itertools import chain
from math import fsum
from operator import and_
from typing import NamedTuple

import numpy as np

from ..storage.encoding import END, EVERYTHING, NULL, SEP, are_points, encode_float
from ..storage.packing import ZERO, Floats, Numbers
from ..storage.steps import Steps, gather
from .arrays import Array, Rows, distinct, firsts, length, narrowed, refine_mask
from .filters import VALUES, Filter, cells_in
from .matching import Collector, Matches, collect
from .planner import Plan
from .ranges import COUNT, edges_of
from .reader import Reader
from .segments import LargeSegment, Segment
from .snapshot import MAX_RANGES, Snapshot, access_arguments
from .structures import Cell, PackedColumn, Postings, Terms

MAX_VALUES = 5000  # The most distinct values of a cell whose stored counts are read in one call.
FEW_VALUES = 16  # With so few distinct values, counting each in turn beats np.bincount().


def count(reader: Reader, plan: Plan) -> Steps[int]:
    if plan.is_empty:
        return 0
    partitions, access = plan.partitions_to_read(reader), plan.one_range() or plan.exact_access()
    if access and not access.spellings:
        edges = edges_of(access.ranges)
        return sum((yield from reader.ask(COUNT, partitions, access.sorted_set.name, *edges)))
    if access:
        asked = [
            Snapshot(reader, p).ask("source", 0, *access_arguments(access)) for p in partitions
        ]
    elif terms := _counted_terms(plan):
        asked = [Snapshot(reader, partition).count(terms) for partition in partitions]
    else:
        return (yield from collect(reader, plan, Count()))
    return sum((yield from gather(asked)))


def _counted_terms(plan: Plan) -> Terms | None:
    """Return some terms that have one posting for each match, and whose postings are counted."""
    if len(filters := plan.conjuncts) != 1 or not filters[0].source_is_exact(plan.layout):
        return None
    (terms,) = filters[0].sources(plan.layout)
    postings, ranges = terms
    are_apart = postings.counted == "values" and not postings.reads[0].group
    is_few = 0 < len(ranges) <= (MAX_RANGES if are_apart else 1)
    return terms if postings.counted and is_few and are_points(ranges) else None


class Count(Collector[int, int]):
    def collect(self, segment: Segment, matches: Matches) -> Steps[int]:
        yield from ()
        return matches.count

    def merge(self, segment_results: Sequence[int]) -> Steps[int]:
        yield from ()
        return sum(segment_results)


class Wanted(NamedTuple):
    """One facet to count."""

    cell: Cell
    filters: Sequence[Filter] = ()  # In addition to the plan's filters.
    # If given, count the rows that pass each of these, keyed by its offset as text.
    ranges: Sequence[Filter] = ()
    nulls: Sequence[str] = ()  # If given, these values all count as NULL.


def count_values(reader: Reader, plan: Plan, wanted: Sequence[Wanted]) -> Steps[list[Counter[str]]]:
    listed = [plan.layout.listed.get(each.cell) for each in wanted]
    counted = [postings for postings in listed if postings and postings.counted]
    narrows = plan.bounds or plan.others or any(each.filters or each.ranges for each in wanted)
    collector = ValueCounts(wanted)
    if not narrows and len(counted) == len(wanted):
        found = yield from gather(
            [_all_counts(Snapshot(reader, p), counted) for p in reader.partitions]
        )
        if all(len(own) == len(wanted) for own in found):
            return (yield from collector.merge(found))
    return (yield from collect(reader, plan, collector))


def _all_counts(snapshot: Snapshot, wanted: Sequence[Postings]) -> Steps[list[dict[str, int]]]:
    """Return the stored counts of each of the postings, leaving out any with too many values."""
    replies: list[bytes] = []
    for postings in wanted:
        snapshot.want(replies.append, "counts", postings.name, MAX_VALUES)
    yield from snapshot.fetch()
    pairs = [reply.decode().split(END) if reply else [] for reply in replies]
    return [dict(zip(own[::2], map(int, own[1::2]), strict=True)) for own in pairs]


class ValueCounts(Collector[list[dict[str, int]], list[Counter[str]]]):
    def __init__(self, wanted: Sequence[Wanted]) -> None:
        self.wanted = wanted
        self.filters = list(
            dict.fromkeys(f for each in wanted for f in (*each.filters, *each.ranges))
        )
        self.cells = [*(each.cell for each in wanted), *cells_in(*self.filters)]

    def prepare(self, segment: LargeSegment) -> None:
        for each in self.filters:
            each.prepare(segment)
        for cell in (each.cell for each in self.wanted if not each.ranges):
            if postings := segment.layout.listed.get(cell):
                segment.lacks_arrays |= not segment.has_posting_list(Terms(postings, (EVERYTHING,)))
            else:
                segment.want_column(segment.layout.packed[cell])

    def collect(self, segment: Segment, matches: Matches) -> Steps[list[dict[str, int]]]:
        pieces: list[tuple[Rows, Array]] = []
        masks: dict[Filter, list[Array]] = {each: [] for each in self.filters}
        for rows, mask in matches.pieces if self.filters else ():
            pieces.append((rows, np.ones(length(rows), bool) if mask is None else mask))
            for each, own in masks.items():
                is_cheap = each.cost(segment.layout) < VALUES
                own.append(
                    (yield from refine_mask(*pieces[-1], partial(each.mask, segment), is_cheap))
                )

        def passing(filters: Sequence[Filter]) -> Matches:
            both = (reduce(and_, own) for own in zip(*[masks[f] for f in filters], strict=True))
            return Matches([(rows, mask) for (rows, _), mask in zip(pieces, both, strict=True)])

        found = []
        for wanted in self.wanted:
            if wanted.ranges:
                counts = (passing([*wanted.filters, span]).count for span in wanted.ranges)
                found.append({str(n): count for n, count in enumerate(counts)})
            else:
                own_matches = passing(wanted.filters) if wanted.filters else matches
                found.append((yield from _count_values(segment, wanted, own_matches)))
        return found

    def merge(self, segment_results: Sequence[list[dict[str, int]]]) -> Steps[list[Counter[str]]]:
        yield from ()
        totals: list[Counter[str]] = [Counter() for _ in self.wanted]
        for counts in segment_results:
            for total, own in zip(totals, counts, strict=True):
                total.update(own)
        return totals


def _count_values(segment: Segment, wanted: Wanted, matches: Matches) -> Steps[dict[str, int]]:
    cell, nulls, found = wanted.cell, wanted.nulls, Counter[str]()
    postings, column = segment.layout.listed.get(cell), segment.layout.packed.get(cell)
    terms = postings and Terms(postings, (EVERYTHING,))
    posting_list = (yield from segment.posting_list(terms, matches.count)) if terms else None
    if posting_list and cell.group:
        flags = matches.flags(segment.size)
        found.update(posting_list.rows_by_term(flags))
        if nulls:  # A row counts once, whichever of them its related rows have.
            is_null = posting_list.for_each_posting(
                np.array([t in nulls for t in posting_list.names], bool)
            )
            rows = distinct(
                narrowed(posting_list.numbers, is_null & flags.take(posting_list.numbers))
            )
            found = Counter({**found, **dict.fromkeys(nulls, 0), NULL: len(rows)})
        return +found
    for rows in matches.numbers():
        if posting_list:
            places, counts = _counts(posting_list.term_of_each_row(segment.size).take(rows))
            names = map(posting_list.names.__getitem__, places) if posting_list.terms else ()
            found.update(dict(zip(names, counts, strict=False)))
        elif column and not postings and type(segment) is LargeSegment:
            found.update((yield from _by_keys(segment, column, rows)))
        elif not cell.group:
            found.update((yield from segment.values(cell, rows)))
        else:
            parts = [value.split(SEP) for value in (yield from segment.values(cell, rows))]
            if nulls:
                parts = [[NULL if value in nulls else value for value in own] for own in parts]
            found.update(chain.from_iterable(map(set, parts)))
    return found


def _counts(values: Array) -> tuple[list[int], list[int]]:
    """Return the distinct values, and how often each occurs."""
    if values.itemsize <= 2:
        most = int(values.max(initial=0))
        each = (np.count_nonzero(values == value) for value in range(most + 1))
        in_turn = most < FEW_VALUES and len(values) > 5000
        counts = np.fromiter(each, np.intp) if in_turn else np.bincount(values)
        present = counts.nonzero()[0]
        return present.tolist(), counts.take(present).tolist()
    ordered = np.sort(values)
    starts = firsts(ordered).nonzero()[0]
    return ordered.take(starts).tolist(), np.diff(starts, append=len(values)).tolist()


def _by_keys(segment: LargeSegment, column: PackedColumn, rows: Array) -> Steps[Counter[str]]:
    keys, short = yield from segment.keys(column, rows)
    found = Counter((yield from segment.values(column.reads[0], rows.take(short))))
    keys, cell = np.delete(keys, short), column.packing.cell
    if keys.itemsize > 8:
        found.update({cell(key): n for key, n in Counter(keys.tolist()).items()})
    else:
        parts, counts = _counts(keys.view(">u8").astype(np.uint64))
        cells = [cell(part.to_bytes(8).rstrip(b"\0")) for part in parts]
        found.update(dict(zip(cells, counts, strict=True)))
    return found


class PartialSums(Collector[tuple[list[str], int], tuple[Counter[str], int]]):
    """Gives partial sums and single values that add up to the column's total, and the row count."""

    def __init__(self, column: PackedColumn) -> None:
        self.column, self.cells = column, column.reads

    def collect(self, segment: Segment, matches: Matches) -> Steps[tuple[list[str], int]]:
        packing, values = self.column.packing, []
        assert isinstance(packing, Numbers)
        for rows in matches.numbers():
            if (keys := (yield from segment.limb(self.column, 0, rows))) is not None:
                is_whole = packing.ends(keys, 0)
                keys, rows = narrowed(keys, is_whole), narrowed(rows, ~is_whole)
                values += [_total(packing, keys)] if len(keys) else []
            values += (yield from segment.values(self.cells[0], rows)) if len(rows) else []
        return values, matches.count

    def merge(
        self, segment_results: Sequence[tuple[list[str], int]]
    ) -> Steps[tuple[Counter[str], int]]:
        yield from ()
        return Counter(value for own, _ in segment_results for value in own), sum(
            n for _, n in segment_results
        )


def _total(packing: Numbers, keys: Array) -> str:
    if isinstance(packing, Floats):
        return encode_float(float_sum(packing.numbers(keys).tolist()))
    # Sum the high and the low 32 bits separately, so that neither sum overflows.
    whole = (int((keys >> 32).sum()) << 32) + int((keys & 0xFFFFFFFF).sum())
    return packing.exact_cell(whole - ZERO * (len(keys) - 1))


def float_sum(parts: list[float]) -> float:
    try:
        return fsum(parts)
    except (ValueError, OverflowError):  # The sum is NaN or infinite.
        return sum(parts)
