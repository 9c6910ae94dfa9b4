"""Choose the likeliest variant of each word of a fuzzy search, by the rows that have each."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import inf, log
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import regex

from ...engine.arrays import Array, narrowed
from ...engine.matching import Collector, Matches
from ...engine.scores import Score
from ...engine.segments import Segment
from ...storage.steps import Steps
from ...text.analysis import analyze, word_groups
from ...text.patterns import matching_words
from ...text.syntax import Term, tokens
from ...text.typos import typo_cost
from ...text.variants import PREFIX
from ...text.words import word_spans
from .cells import text_of, words_in
from .patterns import Has
from .positions import phrase_starts, spans_in
from .ranking import Search
from .wording import Options

T = TypeVar("T")
# Row counts, keyed by the offset of a search's word, the offset of its part, and the matched words.
WordCounts = Counter[tuple[int, int, str]]


class SearchableRows(Protocol):
    """What suggestion() needs of a QuerySet."""

    @property
    def _redis_is_sliced(self) -> bool: ...

    def filter(self) -> Self: ...

    def _redis_search(self, text: str, options: Options) -> Search: ...

    def _redis_scored(self, score: Score, descending: bool) -> Self: ...

    def _redis_collect(
        self, name: str, make: Callable[[Sequence[Score]], Collector[Any, T]]
    ) -> Steps[T]: ...


class Correction(NamedTuple):
    """A correction that is likelier than what was typed."""

    typed: tuple[str, ...]  # The texts of the terms that it replaces.
    words: str
    number: int  # Which of the search's words it is for.
    odds: float
    stands_alone: bool  # No row has what was typed, and that is long enough to tell what was meant.


def words_matching(test: Has, cell: str) -> set[str]:
    """Return the words by which a cell has a pattern, which it is known to have."""
    if len(test.pattern) == 1:
        return set(matching_words(test.pattern[0], words_in(cell)))
    if test.substrings and test.are_substrings_enough(cell):
        return {substring.strip(" ") for substring in test.substrings if substring in cell}
    spans, found = spans_in([(0, text_of(cell))], test.pattern), set[str]()
    for phrase in test.phrases(spans):
        ways: list[tuple[str, Array | None]] = [("", None)]  # The last words, and where they start.
        for words in reversed(phrase):
            longer = (
                (f"{w} {r}", phrase_starts([[w]], spans, at)) for r, at in ways for w in words
            )
            # Of several spellings of the same places, one will do.
            ways = [*{at.tobytes(): (text, at) for text, at in longer if len(at)}.values()]
        found.update(text[:-1] for text, _ in ways)
    return found


class _CountWords(Collector[WordCounts, tuple[Search, WordCounts]]):
    def __init__(self, scores: Sequence[Score]) -> None:
        self.search = next(each for each in scores if isinstance(each, Search))
        self.cells = self.search.cells

    def collect(self, segment: Segment, matches: Matches) -> Steps[WordCounts]:
        found: WordCounts = Counter()
        flags, all_rows = matches.flags(segment.size), slice(0, matches.count)
        for number, parts in enumerate(self.search.words):
            for position, part in enumerate(parts):
                test, counts = part.test, Counter[str]()
                posting_lists = yield from test.posting_lists(segment, all_rows)
                if posting_lists and len(posting_lists) == 1:
                    counts.update(posting_lists[0].rows_by_term(flags))
                for rows in () if posting_lists and len(posting_lists) == 1 else matches.numbers():
                    having = narrowed(rows, (yield from test.mask(segment, rows)))
                    if len(test.pattern) > 1 and not part.variant.terms:
                        # These words would never be suggested, so only count the rows.
                        counts[""] += len(having)
                    else:
                        for cell in (yield from segment.values(test.cell, having)):
                            counts.update(words_matching(test, cell))
                found.update({(number, position, words): n for words, n in counts.items()})
        return found

    def merge(self, segment_results: Sequence[WordCounts]) -> Steps[tuple[Search, WordCounts]]:
        yield from ()
        return self.search, sum(segment_results, Counter())


def _counted(rows: SearchableRows, search: Search) -> Steps[tuple[Search, WordCounts]]:
    """Count words only in a search's matches, so that hidden rows affect no suggestion."""
    matches = rows.filter()._redis_scored(search, descending=True)
    return matches._redis_collect("suggest", _CountWords)


def suggestion(
    rows: SearchableRows, text: str, fields: Iterable[str] | None, prefix: bool
) -> Steps[str | None]:
    """Return the text with its likely typos corrected, or None.

    First judge each word by all the rows that have it. Then choose among its corrections by the
    rows that also have the other words.

    The first step keeps "red coat" from becoming "red boat". The second tells "new york" from "new
    yak".
    """
    if rows._redis_is_sliced:
        raise TypeError("Cannot suggest once a slice has been taken.")
    search = rows._redis_search(text, Options(True, prefix, "most", fields, trusted=frozenset()))
    typed = {t.text for parts in search.words for part in parts for t in part.variant.terms}
    if not typed:
        return None
    found = corrections(*(yield from _counted(rows, search)))
    if found and len(search.words) > 1:
        trusted = frozenset(typed.difference(*(correction.typed for correction in found)))
        every_word = Search(
            search.schema, text, search.options._replace(match="all", trusted=trusted)
        )
        every_word, counts = yield from _counted(rows, every_word)
        if +counts:
            likely = {(correction.typed, correction.words) for correction in found}
            found = [
                one for one in corrections(every_word, counts) if (one.typed, one.words) in likely
            ]
        else:
            found = [correction for correction in found if correction.stands_alone]
    return corrected(text, found)


def corrections(search: Search, counts: WordCounts) -> list[Correction]:
    known: Counter[int] = Counter()
    misspelled: Counter[tuple[int, tuple[str, ...], str, bool]] = Counter()
    for (number, position, words), rows in (+counts).items():
        variant = search.words[number][position].variant
        if variant.closeness.level >= PREFIX.level:
            known[number] += rows
        elif variant.terms:
            misspelled[number, tuple(term.text for term in variant.terms), words, variant.weak] += (
                rows
            )
    texts = {text for _, typed, _, _ in misspelled for text in typed}
    parts = {text: analyze(text) for text in texts if len(word_groups(text, analyze)) == 1}
    found = []
    for (number, typed, words, weak), rows in sorted(misspelled.items()):
        # Dropping a part, as from St-Etienne, may take few edits but corrects nothing.
        if all(text in parts and words not in parts[text][1:] + parts[text][:-1] for text in typed):
            between = " " * (" " in words)  # Punctuation is no typo, whichever form a row has.
            odds = log(rows) - typo_cost(" ".join(between.join(parts[t]) for t in typed), words)
            # Any word may be misspelled in a row or two, but hardly in many.
            if odds > (1 + 2 * log(known[number]) if known[number] else -inf):
                found.append(Correction(typed, words, number, odds, not (known[number] or weak)))
    return found


def corrected(text: str, found: Iterable[Correction]) -> str | None:
    best: dict[int, Correction] = {}
    for correction in sorted(found, key=lambda correction: -correction.odds):
        best.setdefault(correction.number, correction)
    new = text
    # First join the words that were typed apart, so that neither is then corrected by itself.
    for correction in sorted(
        best.values(), key=lambda correction: (-len(correction.typed), correction.number)
    ):
        new = _replaced(new, correction.typed, regex.sub(r"σ\b", "ς", correction.words))
    return None if new == text else new


def _replaced(text: str, terms: tuple[str, ...], words: str) -> str:
    """Replace whole terms that are not quoted or negated, and keep what punctuation can stay."""
    new = " ".join(terms)
    spans, parts = list(word_spans(new)), words.split(" ")
    if len(spans) != len(parts):
        spans, parts = [(spans[0][0], spans[-1][1])], [words]
    for (start, end), part in reversed(list(zip(spans, parts, strict=True))):
        if analyze(new[start:end]) != [part]:
            new = new[:start] + part + new[end:]
    found, wanted = list(tokens(text)), [Term(term, False, False) for term in terms]
    end = len(text)
    for at in reversed(range(len(found))):
        own = found[at : at + len(terms)]
        if [t.value for t in own if not t.is_excluded] == wanted and own[-1].end <= end:
            end = own[0].start
            text = text[:end] + new + text[own[-1].end :]
    return text
