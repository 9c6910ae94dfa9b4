"""The filter for a word, a prefix or a phrase, which also tells how often each row has it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ...engine.arrays import (
    NO_ROWS,
    Array,
    Rows,
    firsts,
    length,
    narrowed,
    numbers_of,
    overlap,
    refine_mask,
)
from ...engine.filters import POSTINGS, VALUES, Filter, Or, Test
from ...engine.layout import Layout
from ...engine.posting_list import PostingList
from ...engine.records import MARK
from ...engine.segments import LargeSegment, Segment
from ...engine.snapshot import Snapshot
from ...engine.structures import Postings, Terms
from ...storage.batching import batches
from ...storage.encoding import PAST, TOP, Range, equal_to, union
from ...storage.steps import Steps
from ...text import patterns
from ...text.patterns import Pattern
from ...text.typos import FuzzyTerm, SplitWord, halves
from .cells import (
    ACCENTED,
    ALIAS,
    DERIVED,
    LENGTH_BITS,
    MAX_COUNT,
    MAX_LENGTH,
    ONLY_ACCENTED,
    header_words,
    text_of,
    words_in,
    written_counts,
)
from .fuzzy import FuzzyExpander
from .places import phrases_by_places
from .positions import LONG, ROW_SHIFT, Phrase, Spans, phrase_starts, read, spans_in
from .texts import Texts, WantedWords, texts_of

MANY = 2000  # With more postings, it is quicker to score each distinct (count, length) once.
LONG_ROWS = 200  # How many long texts' positions are in memory at once.
# Up to this many words are searched for as substrings. With more, each word of the texts is tested.
MAX_SUBSTRINGS = 50
Earn = Callable[[Array, Array], Array]  # From counts and the lengths of their texts to points.


class Points(NamedTuple):
    """The offsets of the rows that have a pattern, and the points that each gets for it."""

    at: Array | slice
    earned: Array
    derived: Array | None  # Whether each row has one of the words only in a derived form.
    accented: Array | None = None  # For one word: whether each row has it only with accents.


NO_POINTS = Points(NO_ROWS, NO_ROWS, None)


def terms_of(snapshot: Snapshot, postings: Postings, wanted: Range | FuzzyTerm) -> Steps[Terms]:
    if isinstance(wanted, FuzzyTerm):
        return (yield from FuzzyExpander.of(snapshot, postings).terms(snapshot, wanted))
    return Terms(postings, (wanted,))


def likely_terms(snapshot: Snapshot, postings: Postings, wanted: Range | FuzzyTerm) -> Terms | None:
    if isinstance(wanted, FuzzyTerm):
        return FuzzyExpander.of(snapshot, postings).likely_terms(wanted)
    return Terms(postings, (wanted,))


class Has(Test):
    """Matches the rows that have a pattern.

    Postings are enough for a word, or for a phrase in a short text. Otherwise they tell which texts
    to look in.
    """

    __slots__ = ("pattern", "postings", "substrings")

    def __init__(self, postings: Postings, pattern: Pattern) -> None:
        self.cell, self.postings, self.pattern = postings.reads[0], postings, pattern
        self.substrings = _substrings(pattern)

    def sources(self, layout: Layout) -> Sequence[Terms]:
        return [Terms(self.postings, (each,)) for each in self.pattern if isinstance(each, tuple)]

    def source_is_exact(self, layout: Layout) -> bool:
        return len(self.pattern) == 1 and isinstance(self.pattern[0], tuple)

    def cost(self, layout: Layout) -> int:
        return POSTINGS if len(self.pattern) == 1 else VALUES

    def prepare(self, segment: LargeSegment) -> None:
        for wanted in self.pattern:
            if terms := likely_terms(segment.snapshot, self.postings, wanted):
                segment.want_posting_list(terms)

    def posting_lists(self, segment: Segment, rows: Rows) -> Steps[list[PostingList] | None]:
        """Return the postings of each word, unless the rows' texts are the quicker way."""
        if type(segment) is not LargeSegment:
            return None
        if found := segment.derived.get(self, []):
            return found  # type: ignore[no-any-return]
        for wanted in self.pattern:
            terms = yield from terms_of(segment.snapshot, self.postings, wanted)
            if not (posting_list := (yield from segment.posting_list(terms, length(rows)))):
                return None
            found.append(posting_list)
        segment.derived[self] = found
        return found  # type: ignore[no-any-return]

    def mask(self, segment: Segment, rows: Rows) -> Steps[Array]:
        if not (posting_lists := (yield from self.posting_lists(segment, rows))):
            texts, offsets = yield from texts_of(segment, self.cell, rows)
            return (yield from self._counts_in(segment, texts, offsets)) > 0
        if not all(posting_list.count for posting_list in posting_lists):
            return np.zeros(length(rows), bool)
        found: Array = reduce(
            np.logical_and, [each.has(rows, segment.size) for each in posting_lists]
        )
        has_phrase = partial(self._phrase_counts, segment, posting_lists, once_is_enough=True)
        return (yield from refine_mask(rows, found, has_phrase)) if posting_lists[1:] else found

    def points(self, segment: Segment, rows: Array, earn: Earn) -> Steps[Points]:
        if not (posting_lists := (yield from self.posting_lists(segment, rows))):
            texts, offsets = yield from texts_of(segment, self.cell, rows)
            at = (counts := (yield from self._counts_in(segment, texts, offsets))).nonzero()[0]
            if not len(at):
                return NO_POINTS
            return Points(at, *self._earned(texts, offsets.take(at), counts.take(at), earn))
        if not all(posting_list.count for posting_list in posting_lists):
            return NO_POINTS
        own = _by_row(posting_lists[0])
        if len(posting_lists) == 1 and rows is posting_lists[0].rows:
            return Points(slice(None), own.earned(earn), own.derived, own.accented)
        at, there = overlap(rows, posting_lists[0].rows)
        if len(posting_lists) == 1:
            derived, accented = (
                None if each is None else each.take(there) for each in (own.derived, own.accented)
            )
            return Points(at, own.earned(earn, there), derived, accented)
        some = rows.take(at)
        has_all = reduce(
            np.logical_and, [each.has(some, segment.size) for each in posting_lists[1:]]
        )
        counts = yield from self._phrase_counts(
            segment, posting_lists, narrowed(some, has_all), False
        )
        at, there = (narrowed(narrowed(each, has_all), counts > 0) for each in (at, there))
        earned = own.earned(earn, there, np.minimum(narrowed(counts, counts > 0), MAX_COUNT))
        flags = [
            derived.take(posting_list.rows.searchsorted(rows.take(at)))
            for wanted, posting_list in zip(self.pattern, posting_lists, strict=True)
            if type(wanted) is not SplitWord
            and (derived := _by_row(posting_list).derived) is not None
        ]
        return Points(at, earned, reduce(np.logical_or, flags) if flags else None)

    def _earned(
        self, texts: Texts, offsets: Array, counts: Array, earn: Earn
    ) -> tuple[Array, Array | None, Array | None]:
        """Compute from the matching rows' cells what their postings would give."""
        marked = texts.marked_cells(offsets)
        derived, accented = np.zeros((2, len(offsets)), bool)
        for at, cell in marked:
            if DERIVED in cell and type(self.pattern[0]) is not SplitWord:
                written = written_counts(cell)
                each = [
                    sum(written[word] for word in patterns.matching_words(one, written))
                    for one in self.pattern
                ]
                derived[at] = not all(each)
                if len(each) == 1:
                    counts[at] = each[0] or 1
            if ACCENTED in cell and len(self.pattern) == 1:
                accented[at] = self._lacks_plain(cell)
        earned = earn(np.minimum(counts, MAX_COUNT), texts.lengths.take(offsets).astype(float))
        return earned, _if_any(derived), _if_any(accented)

    def _lacks_plain(self, text: str) -> bool:
        return {*patterns.matching_words(self.pattern[0], words_in(text))} <= {
            *header_words(text, ACCENTED)
        }

    def places(self, segment: Segment, rows: Array) -> Steps[list[Array]]:
        """Return the rows' postings for each word, without the counts."""
        found = []
        if not (posting_lists := (yield from self.posting_lists(segment, rows))):
            texts, offsets = yield from texts_of(segment, self.cell, rows)
            for wanted in self.pattern:
                found.append(
                    texts.places((yield from self._words(segment, texts, wanted)), offsets)
                )
            return found
        for posting_list in posting_lists:
            if posting_list.count and rows is posting_list.rows:
                found.append(_by_row(posting_list).places)
                continue
            found.append(np.zeros(len(rows), np.int64))
            if posting_list.count:
                at, there = overlap(rows, posting_list.rows)
                found[-1][at] = _by_row(posting_list).places.take(there)
        return found

    def _phrase_counts(
        self,
        segment: Segment,
        posting_lists: Sequence[PostingList],
        rows: Rows,
        once_is_enough: bool,
    ) -> Steps[Array]:
        """Count the phrase in some rows that have all its words."""
        rows = numbers_of(rows)
        places = [_by_row(each).places.take(each.rows.searchsorted(rows)) for each in posting_lists]
        counts, in_doubt = phrases_by_places(places)
        if type(self.pattern[0]) is SplitWord:  # The two halves must also belong together.
            in_doubt |= counts > 0
        if len(at := in_doubt.nonzero()[0]):
            some = rows.take(at)
            counts[at] = yield from self._read_phrases(segment, posting_lists, some, once_is_enough)
        return counts > 0 if once_is_enough else counts

    def _read_phrases(
        self,
        segment: Segment,
        posting_lists: Sequence[PostingList],
        rows: Array,
        once_is_enough: bool,
    ) -> Steps[Array]:
        texts = yield from segment.values(self.cell, rows, LONG)
        counts = yield from self._counts_in(segment, Texts(texts), np.arange(len(texts)))
        long = [at for at, text in enumerate(texts) if text.startswith(MARK)]
        ranges = union(
            span for posting_list in posting_lists for span in posting_list.source.ranges
        )
        # Common words are soon side by side, so the first block of each often tells.
        for limit in (1, -1) if once_is_enough else (-1,):
            cut_short = set[int]()
            for some in batches(long, LONG_ROWS):
                spans, more = yield from read(segment, self.cell, rows, some, ranges, limit)
                self._add_phrases(counts, spans)
                cut_short |= more
            long = [at for at in long if at in cut_short and not counts[at]]
        return counts

    def phrases(self, words: Collection[str]) -> list[Phrase]:
        """Return each way to form the pattern from these words."""
        if type(first := self.pattern[0]) is SplitWord:
            return [[[a], [b]] for a, b in halves(first.typed) if a in words and b in words]
        return [[patterns.matching_words(wanted, words) for wanted in self.pattern]]

    def _counts_in(self, segment: Segment, texts: Texts, offsets: Array) -> Steps[Array]:
        """Return how often the pattern occurs in the texts at some offsets."""
        substrings = self.substrings
        if len(self.pattern) == 1 and not substrings:
            substrings = [*(yield from self._words(segment, texts, self.pattern[0]))]
        counts = texts.counts(substrings, offsets)
        if len(self.pattern) > 1 and (ALIAS in texts.whole or not substrings):
            cells = enumerate(map(texts.cells.__getitem__, offsets.tolist()))
            unsure = {at: cell for at, cell in cells if not self.are_substrings_enough(cell)}
            counts[[*unsure]] = 0
            words = ((at, text_of(cell)) for at, cell in unsure.items())
            self._add_phrases(counts, spans_in(words, self.pattern))
        return counts

    def _add_phrases(self, counts: Array, spans: Spans) -> None:
        for phrase in self.phrases(spans):
            np.add.at(counts, phrase_starts(phrase, spans) >> ROW_SHIFT, 1)

    def _words(
        self, segment: Segment, texts: Texts, wanted: Range | FuzzyTerm
    ) -> Steps[WantedWords]:
        """Return the words that one item of the pattern matches in some texts."""
        if wanted not in texts.expanded:
            ranges = yield from self._ranges(segment.snapshot, wanted)
            if ranges is None:
                ranges = [*map(equal_to, patterns.matching_words(wanted, texts.words))]
            texts.expanded[wanted] = {_substrings((span,))[0]: span for span in ranges}
        return texts.expanded[wanted]

    def _ranges(
        self, snapshot: Snapshot | None, wanted: Range | FuzzyTerm
    ) -> Steps[Sequence[Range] | None]:
        """Return a few words or prefixes, if they are known without a look at the texts."""
        if not isinstance(wanted, FuzzyTerm):
            return [wanted] if _substrings((wanted,)) else None
        if not (snapshot and (expander := FuzzyExpander.of(snapshot, self.postings)).is_early):
            return None
        ranges = (yield from expander.terms(snapshot, wanted)).ranges
        is_current = not snapshot.follows or expander.time == snapshot.pinned.time
        return (
            ranges if expander.is_early and is_current and len(ranges) <= MAX_SUBSTRINGS else None
        )

    def are_substrings_enough(self, cell: str) -> bool:
        """Tell whether a substring search finds every match in a cell.

        It misses a phrase that goes through an alias, since aliases are at the cell's end.
        """
        if not self.substrings or ALIAS not in cell:
            return bool(self.substrings)
        aliases = cell[cell.index(ALIAS) :].partition(DERIVED)[0].split(" ")[1::2]
        return not any(patterns.matching_words(wanted, aliases) for wanted in set(self.pattern))


def _if_any(flags: Array) -> Array | None:
    return flags if flags.any() else None


def _substrings(pattern: Pattern) -> list[str]:
    """Return the substrings whose presence in a cell means a match, or [] if there are too many."""
    if type(pattern[0]) is SplitWord:
        return [f" {first} {second} " for first, second in halves(pattern[0].typed)]
    substring = " "
    for wanted in pattern:
        if isinstance(wanted, FuzzyTerm) or wanted[1] not in (wanted[0] + PAST, wanted[0] + TOP):
            return []
        substring += wanted[0] + " " if wanted[1][-1] == PAST else wanted[0]
    return [substring]


class _ByRow:
    """For each row of a posting list: how often it has any of the words, and its text's length."""

    def __init__(self, posting_list: PostingList) -> None:
        both: Array = posting_list.field(4, ">u4").astype(np.uint32)
        counts, lengths = both >> LENGTH_BITS, both & MAX_LENGTH
        places = posting_list.field(8, ">u4").astype(np.int64)
        accented = places >= ONLY_ACCENTED
        if not posting_list.is_simple:
            order = posting_list.numbers.argsort(kind="stable")
            starts = firsts(posting_list.numbers.take(order)).nonzero()[0]
            counts = np.minimum(np.add.reduceat(counts.take(order), starts), MAX_COUNT)
            lengths = lengths.take(order.take(starts))
            places = np.bitwise_or.reduceat(places.take(order), starts)
            accented = np.logical_and.reduceat(accented.take(order), starts)
        self.places: Array = lengths.astype(np.int64) << 32 | places
        self.accented: Array | None = accented if accented.any() else None
        self.derived: Array | None = None  # Whether each has them only in derived forms.
        if not counts.all():
            self.derived, counts = counts == 0, np.maximum(counts, 1)
        self.pairs = None  # If set, each row's offset into ``counts`` and ``lengths``.
        if len(counts) > MANY:
            width = int(lengths.max()) + 1
            if (size := (int(counts.max()) + 1) * width) <= len(counts) // 4:
                self.pairs = counts.astype(np.intp) * width + lengths
                counts, lengths = np.divmod(np.arange(size), width)
        self.counts, self.lengths = counts.astype(float), lengths.astype(float)

    def earned(self, earn: Earn, at: Array | None = None, counts: Array | None = None) -> Array:
        """Return the points of the rows at ``at``, or of all.

        ``counts`` replaces their own counts.
        """
        if self.pairs is not None:
            at = self.pairs if at is None else self.pairs.take(at)
            if counts is None and len(at) > len(self.counts):
                return earn(self.counts, self.lengths).take(at)
        if at is None:
            return earn(self.counts, self.lengths)
        return earn(self.counts.take(at) if counts is None else counts, self.lengths.take(at))


def _by_row(posting_list: PostingList) -> _ByRow:
    with posting_list.lock:
        if _ByRow not in posting_list.derived:
            posting_list.derived[_ByRow] = _ByRow(posting_list)
    return posting_list.derived[_ByRow]  # type: ignore[no-any-return]


def any_of(tests: Sequence[Has]) -> Filter:
    return tests[0] if len(tests) == 1 else Or(tests)
