"""Whether a text has the typed words side by side, and begins with them.

A posting says where its word stands in a short text. For a longer one it only rules places out, and
the text is read if that leaves a doubt.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul, or_
from typing import Any, NamedTuple

import numpy as np

from ...engine.arrays import Array, marked, merged, overlap
from ...engine.records import MARK
from ...engine.segments import Segment
from ...engine.structures import Cell
from ...storage.encoding import Range, equal_to, union
from ...storage.steps import Steps
from ...text.patterns import among
from . import positions
from .cells import BEGINS, GAP, MAX_LENGTH, PLACES, ROUGH, WHOLE, length_of, places_by_word, text_of
from .patterns import LONG_ROWS, Has, long_rows, terms_of
from .positions import ROW_SHIFT, Spans, phrase_starts

# What a field earns, as a multiple of its BM25.
TOGETHER, AT_START, WHOLE_FIELD = 2.0, 1.5, 2.0
# What is left for a row to earn: if it begins with the query, and if it is the query.
ONLY_WHOLE, ANY_LIFT = 1, 2  # And 0 for nothing.
_LIFTS = np.array([[1, 1], [1, WHOLE_FIELD / AT_START], [AT_START, WHOLE_FIELD]])
_EVERY_PLACE = 2**PLACES - 1
Places = dict[Has, list[Array]]  # For each word of a pattern: see Has.places().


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
        self, points: Array, found: Found, shares: Sequence[float], lifts: Array | None = None
    ) -> None:
        """``shares`` has each pair's, and ``lifts`` what each row may gain by its start."""
        if len(at := found.begins.nonzero()[0]):
            if found.joined is None:
                is_whole = found.places.take(at) >> 32 <= self.length
            else:  # Wi-Fi has more words than were typed in wifi.
                is_whole = (joined := found.joined.take(at)) & WHOLE != 0
                if found.joined is not found.places:
                    is_whole |= (joined == 0) & (found.places.take(at) >> 32 <= self.length)
            allowed = ANY_LIFT if lifts is None else lifts.take(at)
            points[at] *= _LIFTS.take(2 * allowed + is_whole)
        if found.pairs:
            points *= 1 + (TOGETHER - 1) * reduce(add, map(mul, found.pairs, shares))

    def find(self, segment: Segment, rows: Array, exactly: bool) -> Steps[Found]:
        places: Places = {}
        texts: dict[Cell, _Texts] = {}
        for test in self.tests:
            if (own := (yield from test.places(segment, rows))) is None:
                if test.cell not in texts:
                    texts[test.cell] = _Texts((yield from segment.values(test.cell, rows)))
                own = texts[test.cell].places(test)
            places[test] = own
        found = self.by_places(places)
        if exactly and found.in_doubt is not None:
            yield from self.settle(segment, rows, found, found.in_doubt.nonzero()[0])
        return found

    def by_places(self, places: Places) -> Found:
        every = reduce(or_, [each for own in places.values() for each in own])
        alone = [own[0] for own in places.values() if len(own) == 1] if not self.words[1:] else []
        if len(alone) == len(places):
            return Found([], every & BEGINS != 0, every, every, None)
        is_rough, pairs = every & ROUGH != 0, list[Array]()
        leads = reduce(or_, [places[test][0] for test in self.words[0]]) & BEGINS != 0
        ends: Any = None
        reach: Any = 1  # Where the next word must stand, for the text to begin with them all.
        for tests in self.words:
            # Readings of one word, which most are, can be taken together.
            single = [own[0] for own in map(places.__getitem__, tests) if len(own) == 1]
            starts = last = reduce(or_, single) & _EVERY_PLACE if single else 0
            reached = (starts & reach) << 1
            for words in (own for own in map(places.__getitem__, tests) if len(own) > 1):
                words = [each & _EVERY_PLACE for each in words]
                first = reduce(and_, [_shifted(each, -n) for n, each in enumerate(words)])
                has_all = reduce(and_, [each != 0 for each in words])
                last = last | np.where(is_rough, words[-1] * has_all, first << len(words) - 1)
                starts = starts | np.where(is_rough, words[0] * has_all, first)
                reached = reached | (first & reach) << len(words)
            if ends is None:
                leads &= starts != 0
            else:
                pairs.append((ends << 1 | ends >> PLACES - 1) & starts != 0)
            ends, reach = last, reached
        begins = np.where(is_rough, reduce(and_, pairs, leads), reach != 0)
        joined = reduce(or_, alone) if alone else None
        return Found(pairs, begins, every, joined, is_rough & reduce(or_, pairs, begins))

    def settle(self, segment: Segment, rows: Array, found: Found, places: Array) -> Steps[None]:
        """Put right what was found of the rows at some places, by where their words stand."""
        for start in range(0, len(places), LONG_ROWS):
            at = places[start : start + LONG_ROWS]
            spans = yield from self._read(segment, rows.take(at))
            gaps = phrase_starts([[GAP]], spans[self.tests[0].cell])
            words = [
                [
                    (way, spans[test.cell])
                    for test in tests
                    for way in test.phrases(spans[test.cell])
                ]
                for tests in self.words
            ]
            for pair, first, second in zip(found.pairs, words, words[1:], strict=False):
                if pair.take(at).any():
                    pair[at] &= marked(_starts(first, _starts(second)) >> ROW_SHIFT, len(at))
            if found.begins.take(at).any():
                whole = _starts(words[-1])
                for word in reversed(words[:-1]):
                    whole = _starts(word, whole)
                firsts = merged([np.arange(len(at)) << ROW_SHIFT, gaps + 1])
                leading = whole.take(overlap(whole, firsts)[0])
                found.begins[at] &= marked(leading >> ROW_SHIFT, len(at))

    def _read(self, segment: Segment, rows: Array) -> Steps[dict[Cell, Spans]]:
        """Stems and words as written are in a cell each."""
        found = {}
        for postings in dict.fromkeys(test.postings for test in self.tests):
            cell, ranges = postings.reads[0], list[Range]()
            items = {item for test in self.tests if test.cell is cell for item in test.pattern}
            items |= {equal_to(GAP)} if cell.group else set()
            texts = yield from segment.values(cell, rows, positions.LONG)
            short = ((at, text_of(t)) for at, t in enumerate(texts) if not t.startswith(MARK))
            found[cell] = positions.spans_in(short, items)
            if long := (yield from long_rows(segment, rows, texts)):
                assert segment.snapshot
                for item in items:
                    ranges += (yield from terms_of(segment.snapshot, postings, item)).ranges
                spans, _ = yield from positions.read(segment.snapshot, cell, long, union(ranges))
                for word, own in spans.items():
                    found[cell].setdefault(word, []).extend(own)
        return found


def _starts(ways: Sequence[tuple[list[list[str]], Spans]], ends: Array | None = None) -> Array:
    return merged([phrase_starts(phrase, spans, ends) for phrase, spans in ways])


def _shifted(places: Array, steps: int) -> Array:
    """Move each place on. Past the last, they start again."""
    steps %= PLACES
    return (places << steps | places >> PLACES - steps) & _EVERY_PLACE if steps else places


class _Texts:
    """What the postings of some cells would say, as Has.places() gives it."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.texts = list(map(places_by_word, cells))
        self.words = set[str]().union(*self.texts)
        self.lengths = np.minimum(np.fromiter(map(length_of, cells), np.int64), MAX_LENGTH) << 32

    def places(self, test: Has) -> list[Array]:
        found = []
        for item in test.pattern:
            words = set(among(item, self.words))
            own = np.zeros(len(self.texts), np.int64)
            if len(words) > 2:
                each = (map(text.__getitem__, words.intersection(text)) for text in self.texts)
                own[:] = [reduce(or_, places, 0) for places in each]
            else:
                for word in words:
                    own |= [text.get(word, 0) for text in self.texts]
            found.append(np.where(own, own | self.lengths, 0))
        return found
