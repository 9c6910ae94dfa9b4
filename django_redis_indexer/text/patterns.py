"""What a search looks for in a text. Indexes, ranks and highlights all go by these."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..storage.encoding import PAST, Range, equal_to
from .analysis import Words
from .keystrokes import continuations
from .typos import Guess, Half

# Words side by side. Each is one of those in a range, or of those that a guess stands for.
Pattern = tuple[Range | Guess, ...]
# Up to this length, a pattern's places are listed. Only that can check the two halves of a word.
_SHORT = 2


def whole(words: Sequence[str]) -> Pattern:
    return tuple(map(equal_to, words))


def begun(words: Sequence[str]) -> list[Pattern]:
    """Return the patterns for words of which the last is unfinished."""
    return [(*whole(words[:-1]), *rest) for rest in continuations(words[-1])]


def among(wanted: Range | Guess, words: Collection[str]) -> list[str]:
    if isinstance(wanted, Guess):
        return wanted.among(words)
    low, high = wanted
    if high == low + PAST:
        return [low] * (low in words)
    return [word for word in words if low <= word < high]


class Place(NamedTuple):
    """Where a text has a pattern, counted in words, and the words that it has there."""

    start: int
    end: int
    words: tuple[str, ...]


# A word or an alias of a text: its start, its end, itself, and a bit for each item of the pattern
# that it fits.
_Step = tuple[int, int, str, int]


def places(pattern: Pattern, text: Words) -> Iterator[Place]:
    """Each place takes time in proportion to the pattern, so this is for short patterns."""
    starting: dict[int, list[_Step]] = {}
    for step in _steps(pattern, text):
        starting.setdefault(step[0], []).append(step)
    for start in starting:
        # Each way's end, whether its last step took no place, and its words.
        ways: dict[tuple[int, bool], tuple[str, ...]] = {(start, False): ()}
        for item in range(len(pattern)):
            steps = [
                ((end, end == at), (*own, word))
                for (at, was_empty), own in ways.items()
                for _, end, word, bits in starting.get(at, ())
                if bits >> item & 1 and not (was_empty and end == at)
            ]
            if not (ways := dict(steps)):
                break
        for (end, _), words in steps:
            if type(pattern[0]) is not Half or "".join(words) == pattern[0].typed:
                yield Place(start, end, words)


def count_starts(pattern: Pattern, text: Words) -> int:
    """Count the words at which a place of the pattern starts."""
    if len(pattern) <= _SHORT:
        return len({place.start for place in places(pattern, text)})
    return len({start for start, _, _, bits in _steps_in_places(pattern, text) if bits & 1})


def covered_spans(pattern: Pattern, text: Words) -> list[tuple[int, int]]:
    """Return the start and end of each stretch of words that the pattern's places cover."""
    if type(pattern[0]) is Half:
        return [place[:2] for place in places(pattern, text)]
    spans: list[tuple[int, int]] = []
    last, ended_from = 1 << (len(pattern) - 1), -1
    # An ampersand takes no place, so in a phrase it is covered by its neighbours.
    steps = [step for step in _steps_in_places(pattern, text) if step[1] > step[0] or last == 1]
    inside = {end for _, end, _, bits in steps if bits != last}
    inside &= {start for start, _, _, bits in steps if bits != 1}
    for start, end, _, bits in steps:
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
    """Keep only the bits by which a step is part of a place.

    This is the shift-and algorithm, run from each end. It reads the text twice, however long the
    pattern is and however its places overlap.
    """
    steps, last = _steps(pattern, text), 1 << (len(pattern) - 1)
    # By position: the items that may end there, since the rest of the pattern follows.
    may_end: dict[int, int] = {}
    for at in reversed(range(len(steps))):
        start, end, word, bits = steps[at]
        steps[at] = start, end, word, (bits := bits & (may_end.get(end, 0) | last))
        may_end[start] = may_end.get(start, 0) | bits >> 1
    # By position: the items that may start there, since all those before them end there.
    may_start: dict[int, int] = {}
    for start, end, word, bits in steps:
        if bits := bits & (may_start.get(start, 0) | 1):
            may_start[end] = may_start.get(end, 0) | bits << 1
            yield start, end, word, bits


def _steps(pattern: Pattern, text: Words) -> list[_Step]:
    """Return the words and aliases that fit some item, in the order of their starts and ends."""
    distinct = {*text.plain, *(word for *_, word in text.aliases)}
    bits: dict[str, int] = {}
    for item, wanted in enumerate(pattern):
        if not (words := among(wanted, distinct)):
            return []
        for word in words:
            bits[word] = bits.get(word, 0) | 1 << item
    steps = [(at, at + 1, word, bits[word]) for at, word in enumerate(text.plain) if word in bits]
    steps += [(start, end, word, bits[word]) for start, end, word in text.aliases if word in bits]
    return sorted(steps)
