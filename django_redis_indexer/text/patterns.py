"""Patterns: what a search looks for in a text. Filters, ranks and highlights all use them."""

from collections.abc import Collection, Iterator, Sequence

from ..storage.encoding import PAST, Range, equal_to
from .analysis import Words
from .keystrokes import continuations
from .typos import FuzzyTerm, SplitWord, halves

# Consecutive words. Each item is a range of words or a fuzzy term.
Pattern = tuple[Range | FuzzyTerm, ...]


def whole(words: Sequence[str]) -> Pattern:
    """Return the pattern for exactly these words."""
    return tuple(map(equal_to, words))


def prefix_patterns(words: Sequence[str]) -> list[Pattern]:
    """Return the patterns for words of which the last is unfinished."""
    return [(*whole(words[:-1]), *rest) for rest in continuations(words[-1])]


def matching_words(wanted: Range | FuzzyTerm, words: Collection[str]) -> list[str]:
    if isinstance(wanted, FuzzyTerm):
        return wanted.matching_words(words)
    low, high = wanted
    if high == low + PAST:
        return [low] * (low in words)
    return [word for word in words if low <= word < high]


# A word or an alias of a text: its start, its end, and a bit for each pattern item that it matches.
_Step = tuple[int, int, int]


def covered_spans(pattern: Pattern, text: Words) -> list[tuple[int, int]]:
    """Return the start and end of each run of words that the pattern's occurrences cover."""
    if type(first := pattern[0]) is SplitWord:
        return [span for pair in halves(first.typed) for span in covered_spans(whole(pair), text)]
    spans: list[tuple[int, int]] = []
    last, ended_from = 1 << (len(pattern) - 1), -1
    # An ampersand has no width, so in a phrase its neighbours' spans cover it.
    steps = [step for step in _steps_in_places(pattern, text) if step[1] > step[0] or last == 1]
    inside = {end for _, end, bits in steps if bits != last}
    inside &= {start for start, _, bits in steps if bits != 1}
    for start, end, bits in steps:
        if bits == last and start == ended_from:  # A shorter word will do: copy, and not copy(y.
            continue
        if spans and (start < spans[-1][1] or start in inside):
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        else:
            spans.append((start, end))
        if bits & last and end > start:
            ended_from = start
    return spans


def _steps_in_places(pattern: Pattern, text: Words) -> Iterator[_Step]:
    """Yield the steps, keeping only the bits that belong to a whole occurrence of the pattern.

    This is the shift-and algorithm, run from each end. It passes over the text twice, however long
    the pattern is and however its occurrences overlap.
    """
    steps, last = _steps(pattern, text), 1 << (len(pattern) - 1)
    # By position: the items that may end there, since the rest of the pattern follows.
    may_end: dict[int, int] = {}
    for at in reversed(range(len(steps))):
        start, end, bits = steps[at]
        steps[at] = start, end, (bits := bits & (may_end.get(end, 0) | last))
        may_end[start] = may_end.get(start, 0) | bits >> 1
    # By position: the items that may start there, since all those before them end there.
    may_start: dict[int, int] = {}
    for start, end, bits in steps:
        if bits := bits & (may_start.get(start, 0) | 1):
            may_start[end] = may_start.get(end, 0) | bits << 1
            yield start, end, bits


def _steps(pattern: Pattern, text: Words) -> list[_Step]:
    """Return the words and aliases that fit some item, in the order of their starts and ends."""
    distinct = {*text.plain, *(word for *_, word in text.aliases)}
    bits: dict[str, int] = {}
    for item, wanted in enumerate(pattern):
        if not (words := matching_words(wanted, distinct)):
            return []
        for word in words:
            bits[word] = bits.get(word, 0) | 1 << item
    steps = [(at, at + 1, bits[word]) for at, word in enumerate(text.plain) if word in bits]
    steps += [(start, end, bits[word]) for start, end, word in text.aliases if word in bits]
    return sorted(steps)
