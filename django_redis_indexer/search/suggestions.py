"""Choose the likeliest reading of each word of a fuzzy search, by the rows that have each."""

from collections import Counter
from collections.abc import Iterable
from math import inf, log
from typing import NamedTuple

import regex

from ..schema.structures import Cells
from ..text.analysis import analyze, word_groups
from ..text.patterns import places
from ..text.readings import BEGUN
from ..text.typos import surprise
from ..text.words import word_spans
from .cells import text_of
from .ranking import Part, Search

# The rows for each of a search's words, each of its parts, and the words that matched that.
WordCounts = Counter[tuple[int, int, str]]


class Offer(NamedTuple):
    """A correction that is likelier than what was typed."""

    typed: tuple[str, ...]  # The texts of the terms that it replaces.
    words: str
    number: int  # Which of the search's words it is for.
    odds: float
    stands_alone: bool  # No row has what was typed, and that is long enough to tell what was meant.


def words_matching(part: Part, cell: str) -> set[str]:
    """Return the words by which a cell has a part, which it is known to have."""
    _, test, reading = part
    if len(test.pattern) > 1 and not reading.terms:
        return {""}  # They would never be offered, so only the row is counted.
    if test.substrings and reading.terms and test.are_substrings_enough(cell):
        return {substring.strip(" ") for substring in test.substrings if substring in cell}
    return {" ".join(place.words) for place in places(test.pattern, text_of(cell))}


def words_counted(search: Search, rows: Iterable[Cells]) -> WordCounts:
    found: WordCounts = Counter()
    for cells in rows:
        for number, parts in enumerate(search.words):
            for position, part in enumerate(parts):
                if part.test.holds(cells):
                    there = words_matching(part, cells[part.test.cell.position])
                    found.update((number, position, words) for words in there)
    return found


def offers(search: Search, counts: WordCounts) -> list[Offer]:
    known: Counter[int] = Counter()
    guessed: Counter[tuple[int, tuple[str, ...], str, bool]] = Counter()
    for (number, position, words), rows in (+counts).items():
        reading = search.words[number][position].reading
        if reading.closeness.level >= BEGUN.level:
            known[number] += rows
        elif reading.terms:
            guessed[number, tuple(term.text for term in reading.terms), words, reading.weak] += rows
    texts = {text for _, typed, _, _ in guessed for text in typed}
    parts = {text: analyze(text) for text in texts if len(word_groups(text, analyze)) == 1}
    found = []
    for (number, typed, words, weak), rows in sorted(guessed.items()):
        if all(text in parts for text in typed):
            between = " " * (" " in words)  # Punctuation is no mistake, whichever form a row has.
            odds = log(rows) - surprise(" ".join(between.join(parts[t]) for t in typed), words)
            # Any word may be misspelled in a row or two, but hardly in many.
            if odds > (1 + 2 * log(known[number]) if known[number] else -inf):
                found.append(Offer(typed, words, number, odds, not (known[number] or weak)))
    return found


def corrected(text: str, found: Iterable[Offer]) -> str | None:
    best: dict[int, Offer] = {}
    for offer in sorted(found, key=lambda offer: -offer.odds):
        best.setdefault(offer.number, offer)
    new = text
    # Two words that become one go first, and leave nothing for a correction of either.
    for offer in sorted(best.values(), key=lambda offer: (-len(offer.typed), offer.number)):
        new = _replaced(new, offer.typed, regex.sub(r"σ\b", "ς", offer.words))
    return None if new == text else new


def _replaced(text: str, terms: tuple[str, ...], words: str) -> str:
    """Replace whole terms that are not in quotes, and leave their punctuation where it can stay."""
    new = " ".join(terms)
    spans, parts = list(word_spans(new)), words.split(" ")
    if len(spans) != len(parts):
        spans, parts = [(spans[0][0], spans[-1][1])], [words]
    for (start, end), part in reversed(list(zip(spans, parts, strict=True))):
        if analyze(new[start:end]) != [part]:
            new = new[:start] + part + new[end:]
    wanted = r"\s+".join(map(regex.escape, terms))
    pattern = rf'(?<![^\s"])({wanted})(?![^\s"])|"[^"]*"'
    return regex.sub(pattern, lambda found: new if found[1] else found[0], text)
