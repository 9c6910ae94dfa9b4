"""Whether a text has the typed words side by side, and begins with them.

A posting gives its word's exact positions in a short text. For a longer text it only rules
positions out, and the text is read if that leaves a doubt.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul, or_
from typing import Any, NamedTuple

import numpy as np

from ...engine.arrays import Array, marked, merged
from ...engine.records import MARK
from ...engine.segments import Segment
from ...engine.structures import Cell
from ...storage.batching import batches
from ...storage.encoding import Range, equal_to, union
from ...storage.steps import Steps
from .cells import BEGINS, GAP, ROUGH, WHOLE, text_of
from .patterns import LONG_ROWS, Has, terms_of
from .places import EVERY_PLACE, may_follow, phrase_places
from .positions import LONG, ROW_SHIFT, Spans, phrase_starts, read, spans_in

# Factors on a field's BM25: the words are adjacent, start the text, or are the whole text.
TOGETHER, AT_START, WHOLE_FIELD = 2.0, 1.5, 2.0
# Which factors a row may still get. Each is a row of _LIFTS, whose two columns are for a text that
# begins with the query and for one that is the query.
ONLY_WHOLE, ANY_LIFT = 1, 2  # 0 allows neither factor.
_LIFTS = np.array([[1, 1], [1, WHOLE_FIELD / AT_START], [AT_START, WHOLE_FIELD]])
Places = dict[Has, list[Any]]  # For each word of a pattern: see Has.places().


class WordOrder(NamedTuple):
    """How the typed words are arranged in each of some rows.

    Each array has one item for each row.
    """

    pairs: list[Array]  # For each two adjacent typed words: the text has them adjacent too.
    begins: Array  # The text starts with all the typed words, in order.
    places: Array  # The position bits of all the words: see cells.py.
    joined: Array  # If one word was typed, the position bits of its one-word variants. Otherwise 0.
    in_doubt: Array  # The other arrays may overstate this row, so its text must be read.

    def together(self, shares: Sequence[float]) -> Array:
        # Not sum(), which rounds floats differently from arrays, so equal scores would stop being
        # ties.
        factors: Array = 1 + (TOGETHER - 1) * reduce(add, map(mul, self.pairs, shares))
        return factors


class Arrangement:
    """The typed words in their order, each with the tests of its variants in one field."""

    def __init__(self, words: Sequence[Sequence[Has]], length: int) -> None:
        """``length`` is the number of words in a text that is just the query."""
        self.words, self.length = words, length
        self.tests = list(dict.fromkeys(test for own in words for test in own))

    def lift(
        self, points: Array, found: WordOrder, shares: Sequence[float], lifts: Array | None = None
    ) -> None:
        """Multiply the points in place by the factors for word order.

        ``shares`` has the weight of each pair of words, and ``lifts`` says which factors each row
        may get.
        """
        at = found.begins.nonzero()[0]
        places = found.places.take(at)
        joined = places if found.joined is found.places else found.joined.take(at)
        is_whole = self.is_whole(places, joined)
        points[at] *= _LIFTS.take(2 * (ANY_LIFT if lifts is None else lifts.take(at)) + is_whole)
        if found.pairs:
            points *= found.together(shares)

    def is_whole(self, places: Array, joined: Array) -> Array:
        """Tell whether a text that begins with the query has nothing else.

        Counting words is not enough, since Wi-Fi has two and wifi one.
        """
        whole: Array = joined & WHOLE != 0
        return whole if joined is places else whole | (joined == 0) & (places >> 32 <= self.length)

    def find(self, segment: Segment, rows: Array, exactly: bool) -> Steps[WordOrder]:
        places: Places = {}
        for test in self.tests:
            places[test] = yield from test.places(segment, rows)
        found = self.by_places(places)
        for some in batches(found.in_doubt.nonzero()[0].tolist() if exactly else [], LONG_ROWS):
            at = np.array(some)
            self._settle(found, at, (yield from self._read(segment, rows.take(at))))
        return found

    def by_places(self, places: Places) -> WordOrder:
        """Work out the word order from position bits.

        If each word has one variant, one row's integers may replace the arrays.
        """
        every = reduce(or_, [each for own in places.values() for each in own])
        alone = [own[0] for own in places.values() if len(own) == 1] if not self.words[1:] else []
        if len(alone) == len(places):
            return WordOrder([], every & BEGINS != 0, every, every, every < 0)
        is_rough, pairs = every & ROUGH != 0, list[Array]()
        leads = reduce(or_, [places[test][0] for test in self.words[0]]) & BEGINS != 0
        ends: Any = None
        reach: Any = 1  # Where the next word must stand, for the text to begin with them all.
        for tests in self.words:
            # Most variants are a single word, and those can be handled together.
            single = [own[0] for own in map(places.__getitem__, tests) if len(own) == 1]
            starts = last = reduce(or_, single) & EVERY_PLACE if single else 0
            reached = (starts & reach) << 1
            for words in (own for own in map(places.__getitem__, tests) if len(own) > 1):
                words = [each & EVERY_PLACE for each in words]
                first = phrase_places(words)
                has_all = reduce(and_, [each != 0 for each in words])
                last = last | np.where(is_rough, words[-1] * has_all, first << len(words) - 1)
                starts = starts | np.where(is_rough, words[0] * has_all, first)
                reached = reached | (first & reach) << len(words)
            if ends is None:
                leads &= starts != 0
            else:
                pairs.append(may_follow(ends, starts))
            ends, reach = last, reached
        begins = is_rough & reduce(and_, pairs, leads) | (every & ROUGH == 0) & (reach != 0)
        joined = reduce(or_, alone, every & 0)
        return WordOrder(pairs, begins, every, joined, is_rough & reduce(or_, pairs, begins))

    def _settle(self, found: WordOrder, at: Array, spans: dict[Cell, Spans]) -> None:
        """Correct ``found`` for the rows at some offsets, from their words' exact positions."""

        def starts(tests: Sequence[Has], ends: Array | None = None) -> Array:
            ways = [(way, spans[t.cell]) for t in tests for way in t.phrases(spans[t.cell])]
            return merged([phrase_starts(*way, ends) for way in ways])

        for pair, first, second in zip(found.pairs, self.words, self.words[1:], strict=False):
            if pair.take(at).any():
                pair[at] &= marked(starts(first, starts(second)) >> ROW_SHIFT, len(at))
        if found.begins.take(at).any():
            whole = starts(self.words[-1])
            for tests in reversed(self.words[:-1]):
                whole = starts(tests, whole)
            gaps = phrase_starts([[GAP]], spans[self.tests[0].cell])
            leading = whole[(whole % (1 << ROW_SHIFT) == 0) | np.isin(whole, gaps + 1)]
            found.begins[at] &= marked(leading >> ROW_SHIFT, len(at))

    def _read(self, segment: Segment, rows: Array) -> Steps[dict[Cell, Spans]]:
        """Read the words' exact positions, by cell, since stems have a separate cell."""
        found = {}
        for postings in dict.fromkeys(test.postings for test in self.tests):
            cell, ranges = postings.reads[0], list[Range]()
            items = {item for test in self.tests if test.cell is cell for item in test.pattern}
            items |= {equal_to(GAP)} if cell.group else set()
            texts = yield from segment.values(cell, rows, LONG)
            short = ((at, text_of(t)) for at, t in enumerate(texts) if not t.startswith(MARK))
            found[cell] = spans_in(short, items)
            if long := [at for at, text in enumerate(texts) if text.startswith(MARK)]:
                assert segment.snapshot
                for item in items:
                    ranges += (yield from terms_of(segment.snapshot, postings, item)).ranges
                spans, _ = yield from read(segment, cell, rows, long, union(ranges), -1)
                for word, own in spans.items():
                    found[cell][word] += own
        return found
