"""The rows that Redis found."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from ...schema.filters import Score, SortKey
from ...schema.structures import Cell
from ...storage.encoding import END, NULL

Hit = tuple[Any, ...]  # A record, or as much of it as was wanted, then its scores.


def sort(hits: list[Hit], order: Sequence[SortKey], scores: Sequence[Score]) -> list[Hit]:
    if len(hits) < 2 or not order:
        return hits
    first, descending, _ = order[0]
    if not isinstance(first, Cell):  # Scores seldom tie, and then no record needs splitting.
        number = itemgetter(1 + scores.index(first))
        if len(set(map(number, hits))) == len(hits):
            return sorted(hits, key=number, reverse=descending)
    cells = 1 + max((by.position for by, *_ in order if isinstance(by, Cell)), default=0)
    keyed = [[*hit[0].split(END, cells)[:cells], *hit[1:], hit] for hit in hits]
    for by, descending, nulls_least in reversed(order):
        position = by.position if isinstance(by, Cell) else cells + scores.index(by)
        keyed.sort(key=itemgetter(position), reverse=descending)
        if nulls_least:
            keyed.sort(key=lambda row: row[position] != NULL, reverse=descending)
    return [row[-1] for row in keyed]
