"""Where each word stands in a long text, so that a phrase can be found without reading the text.

A row's words are in order, in blocks of a sorted set. A block starts with the row's id and its own
last word. Then comes each word, how many places it takes, its first place, and the step to each
next one as a character.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from ...engine.snapshot import Snapshot
from ...engine.structures import Cell
from ...storage.encoding import PAST, SEP, Range, within
from ...storage.steps import Steps
from ...text.analysis import Words

LONG = 4000  # Characters of a cell. A shorter one is read whole.
BLOCK_LENGTH, RUN_LENGTH = 300, 200
_FIRST, _LAST = 0x21, 0xD7FF  # The characters for a step: no space, and no surrogate.

Occurrences = list[tuple[str, int, list[int]]]  # A word, how many places it takes, and its starts.


def name_for(cell: Cell) -> str:
    return f"positions:{cell.name}"


def blocks(row_id: str, text: Words) -> list[str]:
    starts: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for at, word in enumerate(text.plain):
        starts[word, 1].append(at)
    for start, end, word in text.aliases:
        starts[word, end - start].append(start)
    found: list[tuple[str, str]] = []  # Each block's last word, and its entries.
    for word, width in sorted(starts):
        for run in _runs(sorted(set(starts[word, width]))):
            entry = f" {word} {width},{run}"
            fits = found and len(found[-1][1]) + len(entry) <= BLOCK_LENGTH
            found.append((word, found.pop()[1] + entry if fits else entry))
    return [f"{row_id}{SEP}{last}{SEP}{n:06}{entries}" for n, (last, entries) in enumerate(found)]


def _runs(starts: Sequence[int]) -> Iterator[str]:
    first, steps = starts[0], list[str]()
    for before, start in pairwise(starts):
        if len(steps) < RUN_LENGTH and start - before + _FIRST <= _LAST:
            steps.append(chr(start - before + _FIRST))
        else:
            yield f"{first},{''.join(steps)}"
            first, steps = start, []
    yield f"{first},{''.join(steps)}"


def read(
    snapshot: Snapshot, cell: Cell, rows: dict[int, str], ranges: Sequence[Range], limit: int
) -> Steps[list[tuple[Occurrences, bool]]]:
    """Return where some words are in each row, which is given by its number and its id.

    Only ``limit`` blocks are read for each range, so each row also has a flag for "there is more".
    """
    edges = [
        (i + SEP + low, i + SEP + high, i + PAST) for i in rows.values() for low, high in ranges
    ]
    lists = yield from snapshot.members(name_for(cell), [*rows], edges, limit)
    found = []
    for at in range(0, len(lists), len(ranges)):
        own = lists[at : at + len(ranges)]
        members = sorted({member[:-5].decode() for each in own for member in each})
        entries = (member.split(SEP)[2].split(" ") for member in members)
        runs = (pair for parts in entries for pair in zip(parts[1::2], parts[2::2], strict=True))
        wanted = [(word, *run.split(",", 2)) for word, run in runs if within(ranges, word)]
        occurrences = [
            (
                word,
                int(width),
                list(accumulate([ord(c) - _FIRST for c in steps], initial=int(first))),
            )
            for word, width, first, steps in wanted
        ]
        found.append((occurrences, any(len(each) == limit for each in own)))
    return found


def count_phrase(pattern: Sequence[Sequence[Range]], occurrences: Occurrences) -> int:
    """Count the places at which some words start that are each in the next ranges."""
    following: set[int] | None = None
    wide: set[int] | None = None  # Those of them that start with a word that takes a place.
    for ranges in reversed(pattern):
        fitting = [(width, starts) for word, width, starts in occurrences if within(ranges, word)]
        empty = {s for width, starts in fitting if not width for s in starts}
        empty = empty if wide is None else empty & wide
        wide = {
            start
            for width, starts in fitting
            if width
            for start in starts
            if following is None or start + width in following
        }
        following = wide | empty
    return len(following or ())
