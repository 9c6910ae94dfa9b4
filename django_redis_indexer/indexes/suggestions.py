"""Choose the likeliest reading of each word of a fuzzy search, by the rows that have each."""

from collections import Counter
from collections.abc import Iterable
from math import inf, log

import regex

from ..text.analysis import analyze, word_groups
from ..text.patterns import places
from ..text.readings import EXACT
from ..text.typos import surprise
from .base import Cells
from .search import Search
from .wordcells import text_of

# The rows for each of a search's words, each of its parts, and the words that matched that.
Tally = Counter[tuple[int, int, str]]
_CORE = regex.compile(r"\w(?:.*\w)?")


def tally_of(search: Search, rows: Iterable[Cells]) -> Tally:
    found: Tally = Counter()
    for cells in rows:
        for number, parts in enumerate(search.words):
            for position, (_, test, _) in enumerate(parts):
                if test.holds(cells):
                    there = places(test.pattern, text_of(cells[test.cell.position]))
                    found.update({(number, position, " ".join(place.words)) for place in there})
    return found


def corrected(search: Search, tally: Tally) -> str | None:
    known: Counter[int] = Counter()
    offers: Counter[tuple[int, tuple[str, ...], str]] = Counter()
    for (number, position, words), rows in (+tally).items():
        reading = search.words[number][position].reading
        if reading.closeness.level == EXACT.level:
            known[number] += rows
        elif reading.terms and all(len(word_groups(t.text, analyze)) == 1 for t in reading.terms):
            offers[number, tuple(term.text for term in reading.terms), words] += rows
    best: dict[int, tuple[float, tuple[str, ...], str]] = {}
    for (number, typed, words), rows in sorted(offers.items()):
        odds = log(rows) - surprise(" ".join(map("".join, map(analyze, typed))), words)
        # Any word may be misspelled in a row or two, but hardly in many.
        least = 1 + 2 * log(known[number]) if known[number] else -inf
        if odds > best.get(number, (least,))[0]:
            best[number] = odds, typed, words
    text = search.text
    # Two words that become one go first, and leave nothing for a correction of either.
    for _, typed, words in sorted(best.values(), key=lambda offer: -len(offer[1])):
        text = _replaced(text, typed, regex.sub(r"σ\b", "ς", words))
    return None if text == search.text else text


def _replaced(text: str, terms: tuple[str, ...], words: str) -> str:
    """Replace whole terms that are not in quotes, and leave the punctuation around them."""
    wanted = r"\s+".join(map(regex.escape, terms))
    new = _CORE.sub(lambda _: words, " ".join(terms))
    pattern = rf'(?<![^\s"])({wanted})(?![^\s"])|"[^"]*"'
    return regex.sub(pattern, lambda found: new if found[1] else found[0], text)
