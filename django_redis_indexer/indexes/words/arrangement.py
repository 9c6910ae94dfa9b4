"""Whether a text has the typed words side by side, and begins with them.

A posting says where its word stands in a short text. For a longer one it only rules places out, and
the text is read if that leaves a doubt.
"""

from collections.abc import Sequence, Set
from functools import reduce
from itertools import pairwise
from operator import add, and_, mul, or_
from typing import Any, NamedTuple

import numpy as np

from ...engine.arrays import Array
from ...engine.records import MARK
from ...engine.segments import Segment
from ...engine.structures import Cell
from ...storage.encoding import Range, equal_to, is_point, union
from ...storage.steps import Steps
from ...text.patterns import Pattern, among
from ...text.typos import Guess
from . import positions
from .cells import BEGINS, GAP, MAX_LENGTH, PLACES, ROUGH, WHOLE, length_of, places_by_word, text_of
from .patterns import Has, terms_of

# What a field earns, as a multiple of its BM25.
TOGETHER, AT_START, WHOLE_FIELD = 2.0, 1.5, 2.0
_EVERY_PLACE = 2**PLACES - 1
Places = dict[Has, list[Array]]  # For each word of a pattern: see Has.places().
Spans = dict[str, list[tuple[int, int]]]  # Where each word of a text starts and ends.
Text = dict[Cell, Spans]  # Stems and words as written are in a cell each.


class Found(NamedTuple):
    """What each of some rows has."""

    pairs: list[Array]  # A typed word, and then the next.
    begins: Array  # All those pairs, and the typed words at the start of a text.
    places: Array  # Those of all the words.
    joined: Array | None  # If one word was typed, those of its readings that are one word.
    in_doubt: Array | None  # It may have less than the others say.


class Arrangement:
    """The typed words in their order, each with the tests of its readings in one field."""

    def __init__(self, words: Sequence[Sequence[Has]], length: int) -> None:
        """``length`` is the number of words in a text that is just the query."""
        self.words, self.length = words, length
        self.tests = list(dict.fromkeys(test for own in words for test in own))

    def lift(
        self, points: Array, found: Found, shares: Sequence[float], may_begin: Array | None
    ) -> None:
        """``shares`` has each pair's. Only rows that ``may_begin`` gain by their start."""
        at = (found.begins if may_begin is None else found.begins & may_begin).nonzero()[0]
        if len(at):
            is_whole = found.places.take(at) >> 32 <= self.length
            if found.joined is not None:  # Wi-Fi has more words than were typed in wifi.
                joined = found.joined.take(at)
                is_whole = np.where(joined, joined & WHOLE != 0, is_whole)
            points[at] *= np.where(is_whole, WHOLE_FIELD, AT_START)
        if found.pairs:
            points *= _together(found.pairs, shares)

    def lifted(
        self, points: float, places: Sequence[int], length: int, shares: Sequence[float], cell: str
    ) -> float | None:
        """Do for one row, and words with one reading, what by_places() and lift() do for many.

        Return None if that needs the text, and it is too long to be in the record.
        """
        pairs = [bool(_shifted(a & _EVERY_PLACE, 1) & b) for a, b in pairwise(places)]
        if not pairs:
            begins, is_whole = bool(places[0] & BEGINS), bool(places[0] & WHOLE)
        else:
            begins, is_whole = all(p >> n & 1 for n, p in enumerate(places)), length <= self.length
            if reduce(or_, places) & ROUGH and any(pairs):
                if cell.startswith(MARK):
                    return None
                pairs, begins = self._in_text({self.tests[0].cell: _spans_in(cell)})
        points *= (WHOLE_FIELD if is_whole else AT_START) if begins else 1
        return points * _together(pairs, shares) if pairs else points

    def find(self, segment: Segment, rows: Array, exactly: bool) -> Steps[Found]:
        places: Places = {}
        texts: dict[object, list[dict[str, int]]] = {}
        for test in self.tests:
            if (own := (yield from test.places(segment, rows))) is None:
                if test.cell not in texts:
                    cells = yield from segment.values(test.cell, rows)
                    lengths = np.minimum(list(map(length_of, cells)), MAX_LENGTH) << 32
                    texts[test.cell] = list(map(places_by_word, cells))
                own = _places_in(test.pattern, texts[test.cell], lengths)
            places[test] = own
        found = self.by_places(places)
        if exactly and found.in_doubt is not None and len(at := found.in_doubt.nonzero()[0]):
            read = yield from self._read(segment, rows.take(at))
            for row, text in zip(at.tolist(), read, strict=True):
                pairs, found.begins[row] = self._in_text(text)
                for each, pair in zip(found.pairs, pairs, strict=True):
                    each[row] = pair
        return found

    def by_places(self, places: Places) -> Found:
        every = reduce(or_, [each for own in places.values() for each in own])
        alone = [own[0] for own in places.values() if len(own) == 1] if not self.words[1:] else []
        if len(alone) == len(places):
            return Found([], every & BEGINS != 0, every, every, None)
        is_rough, pairs = every & ROUGH != 0, list[Array]()
        ends: Any = None
        reach: Any = 1  # Where the next word must stand, for the text to begin with them all.
        for tests in self.words:
            starts = after = reached = np.zeros(len(every), np.int64)
            for words in map(places.__getitem__, tests):
                first, last = words[0] & _EVERY_PLACE, words[-1] & _EVERY_PLACE
                if len(words) > 1:
                    shifted = (_shifted(each & _EVERY_PLACE, -n) for n, each in enumerate(words))
                    has_all = reduce(and_, [each != 0 for each in words])
                    first = np.where(is_rough, first * has_all, reduce(and_, shifted))
                    last = np.where(is_rough, last * has_all, _shifted(first, len(words) - 1))
                starts, after = starts | first, after | _shifted(last, 1)
                reached = reached | _shifted(first & reach, len(words))
            if ends is None:
                leads = reduce(or_, [places[test][0] for test in tests]) & BEGINS != 0
                leads &= starts != 0
            else:
                pairs.append(ends & starts != 0)
            ends, reach = after, reached
        begins = np.where(is_rough, reduce(and_, pairs, leads), reach != 0)
        joined = reduce(or_, alone) if alone else None
        return Found(pairs, begins, every, joined, is_rough & reduce(or_, pairs, begins))

    def _in_text(self, text: Text) -> tuple[list[bool], bool]:
        """Return whether a text has each pair, and whether it begins with them all."""
        spans = [
            {span for test in tests for span in _spans(test.pattern, text[test.cell])}
            for tests in self.words
        ]
        pairs = [
            not {end for _, end in before}.isdisjoint(start for start, _ in after)
            for before, after in pairwise(spans)
        ]
        reach = {0, *(end for _, end in text[self.tests[0].cell].get(GAP, ()))}
        for own in spans:
            reach = {end for start, end in own if start in reach}
        return pairs, bool(reach)

    def _read(self, segment: Segment, rows: Array) -> Steps[list[Text]]:
        found: list[Text] = [{} for _ in range(len(rows))]
        for cell in dict.fromkeys(test.cell for test in self.tests):
            texts = yield from segment.values(cell, rows, positions.LONG)
            long = [at for at, text in enumerate(texts) if text.startswith(MARK)]
            for own, text in zip(found, texts, strict=True):
                own[cell] = {} if text.startswith(MARK) else _spans_in(text)
            if long and (snapshot := segment.snapshot):
                spans = [equal_to(GAP)] if cell.group else []
                for test in (test for test in self.tests if test.cell is cell):
                    for item in test.pattern:
                        spans += (yield from terms_of(snapshot, test.postings, item)).ranges
                if not spans:  # A guess that fits no word of this field.
                    continue
                ids = yield from segment.values(segment.layout.id_cell, rows.take(long))
                wanted = dict(zip(segment.row_numbers(rows.take(long)), ids, strict=True))
                read = yield from positions.read(snapshot, cell, wanted, union(spans), -1)
                for at, (occurrences, _) in zip(long, read, strict=True):
                    for word, width, starts in occurrences:
                        own_spans = found[at][cell].setdefault(word, [])
                        own_spans += [(start, start + width) for start in starts]
        return found


def _among(item: Range | Guess, words: Set[str]) -> list[str]:
    if isinstance(item, tuple) and is_point([item]):
        return [item[0]] if item[0] in words else []
    return among(item, {*words} - {GAP})


def _together(pairs: Sequence[Any], shares: Sequence[float]) -> Any:
    # Not sum(), which adds floats more exactly than arrays, so that ties would break apart.
    return 1 + (TOGETHER - 1) * reduce(add, map(mul, pairs, shares))


def _shifted(places: Any, steps: int) -> Any:
    """Move each place on. Past the last, they start again."""
    steps %= PLACES
    return (places << steps | places >> PLACES - steps) & _EVERY_PLACE if steps else places


def _places_in(pattern: Pattern, texts: Sequence[dict[str, int]], lengths: Array) -> list[Array]:
    found = []
    for item in pattern:
        is_word = isinstance(item, tuple) and is_point([item])
        words = [item[0]] if is_word else _among(item, set().union(*texts))  # type: ignore[index]
        own = np.zeros(len(texts), np.int64)
        for word in words:
            own |= np.array([text.get(word, 0) for text in texts], np.int64)
        found.append(np.where(own, own | lengths, 0))
    return found


def _spans_in(cell: str) -> Spans:
    words, aliases, *_ = text_of(cell)
    found: Spans = {}
    for at, word in enumerate(words):
        found.setdefault(word, []).append((at, at + 1))
    for start, end, word in aliases:
        found.setdefault(word, []).append((start, end))
    return found


def _spans(pattern: Pattern, text: Spans) -> set[tuple[int, int]]:
    """Return the start and the end of each place of a pattern."""
    spans = None
    for item in pattern:
        own = {span for word in _among(item, text.keys()) for span in text[word]}
        if spans is not None:
            ends = dict[int, list[int]]()
            for start, end in own:
                ends.setdefault(start, []).append(end)
            own = {(start, end) for start, at in spans for end in ends.get(at, ())}
        spans = own
    return spans or set()
