"""Where each word stands in a long text, so that a phrase can be found without reading the text.

A row's words are sorted, and stored in blocks of a sorted set. A block starts with the row's id and
the block's last word. Then comes each word, its width in words, its first position, and the
distance to each next position as one character.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, count, pairwise, product

import numpy as np

from ...engine.arrays import Array, merged, overlap
from ...engine.segments import Segment
from ...engine.structures import Cell
from ...storage.encoding import PAST, SEP, Range
from ...storage.steps import Steps
from ...text.analysis import Words
from ...text.patterns import matching_words
from ...text.typos import FuzzyTerm

LONG = 4000  # Characters of a cell. A shorter one is read whole.
BLOCK_LENGTH, RUN_LENGTH = 300, 200
_FIRST, _LAST = 0x21, 0xD7FF  # The characters for a step: no space, and no surrogate.

ROW_SHIFT = 32  # A position has its row's offset above these bits, and the word's position in them.
# For each word: its width in words, and the sorted positions at which it starts.
Spans = defaultdict[str, list[tuple[int, Array]]]
Phrase = list[list[str]]  # For each position of a phrase, the words that may stand there.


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
    segment: Segment,
    cell: Cell,
    rows: Array,
    at: Sequence[int],
    ranges: Sequence[Range],
    limit: int,
) -> Steps[tuple[Spans, set[int]]]:
    """Return the positions of some words in the long texts of the rows at the offsets ``at``.

    Only ``limit`` blocks are read for each range, so also return the offsets of the rows that have
    more.
    """
    assert segment.snapshot
    ids = yield from segment.values(segment.layout.id_cell, rows := rows.take(at))
    edges = [(i + SEP + low, i + SEP + high, i + PAST) for i in ids for low, high in ranges]
    numbers, cut_short = segment.row_numbers(rows), set()
    lists = yield from segment.snapshot.members(name_for(cell), numbers, edges, limit)
    runs: defaultdict[tuple[str, int], list[tuple[int, str]]] = defaultdict(list)
    for (row, (low, high)), members in zip(product(at, ranges), lists, strict=True):
        if len(members) == limit:
            cut_short.add(row)
        for member in members:
            parts = member[:-5].decode().split(SEP)[2].split(" ")
            words = parts[1::2]
            for n in range(bisect_left(words, low), bisect_left(words, high)):
                width, first, steps = parts[2 * n + 2].split(",", 2)
                runs[words[n], int(width)].append(((row << ROW_SHIFT) + int(first), steps))
    found: Spans = defaultdict(list)
    for (word, size), own in runs.items():
        text = "".join([chr(_FIRST) + steps for _, steps in own])
        walked = (np.frombuffer(text.encode("utf-32-le"), "<i4") - _FIRST).cumsum(dtype=np.int64)
        firsts, counts = np.array([(first, 1 + len(steps)) for first, steps in own]).T
        offsets = firsts - walked.take(counts.cumsum() - counts)
        found[word].append((size, walked + offsets.repeat(counts)))
    return found, cut_short


def spans_in(texts: Iterable[tuple[int, Words]], items: Collection[Range | FuzzyTerm]) -> Spans:
    """Like read(), for texts that are at hand."""
    starts: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for row, text in texts:
        words = {*text.plain, *(word for *_, word in text.aliases)}
        wanted = {word for item in items for word in matching_words(item, words)}
        for start, end, word in chain(zip(count(), count(1), text.plain), text.aliases):
            if word in wanted:
                starts[word, end - start].add((row << ROW_SHIFT) + start)
    found: Spans = defaultdict(list)
    for (word, width), own in starts.items():
        found[word].append((width, np.array(sorted(own))))
    return found


def phrase_starts(phrase: Phrase, spans: Spans, ends: Array | None = None) -> Array:
    """Return where a phrase starts.

    With ``ends``, it must end just before one of those positions.
    """
    wide = ends  # Like ``ends``, but without matches that start with &, which has no width.
    for words in reversed(phrase):
        fitting = [each for word in words for each in spans.get(word, ())]
        empty = [_before(0, starts, wide) for width, starts in fitting if not width]
        wide = merged([_before(width, starts, ends) for width, starts in fitting if width])
        ends = merged([wide, *empty])
    assert ends is not None
    return ends


def _before(width: int, starts: Array, ends: Array | None) -> Array:
    return starts if ends is None else starts.take(overlap(starts + width, ends)[0])
