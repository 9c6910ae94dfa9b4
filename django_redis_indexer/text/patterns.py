"""What a search looks for in a text. Indexes, ranks and highlights all go by these."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..storage.encoding import Range, equal_to
from .analysis import Words
from .keystrokes import continuations
from .typos import Guess, Half

# Words side by side. Each is one of those in a range, or of those that a guess stands for.
Pattern = tuple[Range | Guess, ...]


def whole(words: Sequence[str]) -> Pattern:
    return tuple(map(equal_to, words))


def begun(words: Sequence[str]) -> list[Pattern]:
    """Return the patterns for words of which the last is unfinished."""
    return [(*whole(words[:-1]), *rest) for rest in continuations(words[-1])]


def among(wanted: Range | Guess, words: Collection[str]) -> list[str]:
    if isinstance(wanted, Guess):
        return wanted.among(words)
    low, high = wanted
    return [word for word in words if low <= word < high]


class Place(NamedTuple):
    """Where a text has a pattern, counted in words, and the words that it has there."""

    start: int
    end: int
    words: tuple[str, ...]


def places(pattern: Pattern, text: Words) -> Iterator[Place]:
    distinct = {*text.plain, *(word for *_, word in text.aliases)}
    allowed = [set(among(wanted, distinct)) for wanted in pattern]
    if not all(allowed):
        return
    starting: dict[int, list[tuple[int, str]]] = {}
    used = set().union(*allowed)
    plain = ((at, at + 1, word) for at, word in enumerate(text.plain) if word in used)
    for start, end, word in (*plain, *text.aliases):
        starting.setdefault(start, []).append((end, word))
    for start in starting:
        ways: list[tuple[int, tuple[str, ...]]] = [(start, ())]
        for words in allowed:
            ways = [
                (end, (*own, word))
                for at, own in dict(ways).items()
                for end, word in starting.get(at, ())
                if word in words
            ]
            if not ways:
                break
        for end, found in ways:
            if type(pattern[0]) is not Half or "".join(found) == pattern[0].typed:
                yield Place(start, end, found)
