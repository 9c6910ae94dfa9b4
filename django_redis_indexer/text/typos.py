"""Fuzzy terms: the words that someone may have meant, given a word with a typo."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from typing import Any

from rapidfuzz.distance import OSA, LCSseq

from ..storage.encoding import Range, equal_to, starting_with, union
from .vocabulary import Vocabulary

# Letters that sound alike, in the languages that use Latin ones.
_SOUNDS = str.maketrans("eiouyzcq", "aaaaaskk")
_SOFT_C, _REPEATED = re.compile("c(?=[eiy])"), re.compile(r"(.)(?=\1)")


@dataclass(slots=True, eq=False)
class FuzzyTerm:
    """A set of words defined by a test, such as "one typo away". A vocabulary can list them."""

    typed: str
    # Caches the words found in each vocabulary, since a page and its count both need them.
    found: dict[Any, Any] = field(default_factory=dict, kw_only=True)

    def matching_words(self, words: Collection[str]) -> list[str]:
        raise NotImplementedError

    def ranges(self, vocabulary: Vocabulary) -> list[Range]:
        """Return ranges, in order, that hold just these words."""
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class NearWord(FuzzyTerm):
    """The words that are ``typos`` edits away.

    An edit adds, drops or replaces a letter, or swaps two.
    """

    typos: int
    shortest: int
    easy: bool | None = None  # True keeps only the likely typos, and False only the unlikely ones.
    or_fewer: bool = False

    def matching_words(self, words: Collection[str]) -> list[str]:
        found = zip(words, map(OSA.distance, repeat(self.typed), words), strict=True)
        least, most = 0 if self.or_fewer else self.typos, self.typos
        near = [w for w, count in found if most >= count >= least and len(w) >= self.shortest]
        if self.easy is None:
            return near
        return [word for word in near if self.easy != bool(_strange_letters(self.typed, word))]

    def ranges(self, vocabulary: Vocabulary) -> list[Range]:
        alike = vocabulary.like(self.typed, self.typos, False, self.shortest)
        return [equal_to(word) for word in sorted(self.matching_words(alike))]


@dataclass(slots=True, eq=False)
class NearPrefix(FuzzyTerm):
    """The words with a prefix that is at most ``typos`` edits away from the typed text."""

    typos: int

    def matching_words(self, words: Collection[str]) -> list[str]:
        alike = self._alike(words)
        starts = tuple(self._starts(alike))
        return [word for word in alike if word.startswith(starts)]

    def ranges(self, vocabulary: Vocabulary) -> list[Range]:
        alike = self._alike(vocabulary.like(self.typed, self.typos, True))
        return union(map(starting_with, self._starts(alike)))

    def _alike(self, words: Collection[str]) -> list[str]:
        least = len(self.typed) - self.typos
        found = zip(words, map(LCSseq.similarity, repeat(self.typed), words), strict=True)
        return [word for word, shared in found if shared >= least]

    def _starts(self, words: Iterable[str]) -> list[str]:
        typed, most = self.typed, self.typos
        lengths = range(len(typed) - most, len(typed) + most + 1)
        starts = {head[:n] for head in {word[: lengths[-1]] for word in words} for n in lengths}
        return [start for start in starts if OSA.distance(typed, start) <= most]


@dataclass(slots=True, eq=False)
class SplitWord(FuzzyTerm):
    """The first or the second of two words that were typed with no space between them."""

    second: bool

    def matching_words(self, words: Collection[str]) -> list[str]:
        fits, lengths = (str.startswith, str.endswith)[self.second], range(2, len(self.typed) - 1)
        return [word for word in words if fits(self.typed, word) and len(word) in lengths]

    def ranges(self, vocabulary: Vocabulary) -> list[Range]:
        known = [(a, b) for a, b in halves(self.typed) if a in vocabulary and b in vocabulary]
        return union(equal_to(pair[self.second]) for pair in known)


def halves(typed: str) -> list[tuple[str, str]]:
    """Return each way to split a word in two. One letter alone counts as a typo, not as a word."""
    return [(typed[:at], typed[at:]) for at in range(2, len(typed) - 1)]


def typo_cost(typed: str, meant: str) -> float:
    """Estimate how unlikely a typo is, as the logarithm of the odds against it."""
    unlike = _sound(typed) != _sound(meant)
    return 3.5 * OSA.distance(typed, meant) + 3 * _strange_letters(typed, meant) + unlike


def _strange_letters(typed: str, meant: str) -> int:
    """Count the typed letters that the intended word lacks, and that sound unlike its letters.

    Such a typo is unlikely: the letter is one of a whole alphabet, whereas a word has only a few
    letters to drop, double or swap.
    """
    count = len(typed) - LCSseq.similarity(sorted(typed), sorted(meant))
    return count and min(count, OSA.distance(_sound(typed), _sound(meant)))


@lru_cache(maxsize=256)  # One query asks about the same few words for each row.
def _sound(word: str) -> str:
    return _REPEATED.sub("", _SOFT_C.sub("s", word.replace("ph", "f")).translate(_SOUNDS))
