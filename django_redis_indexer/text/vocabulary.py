"""The words of an index, arranged so that those which look like a given one are found quickly."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Codes = TypeVar("Codes", int, NDArray[np.uint64])  # One letter's code point, or many.

MAX_LENGTH = 32  # Longer words are truncated to this, so they can still be found by a prefix.
HEADS = range(5, 10)  # The prefix lengths that get a letter mask of their own.
MAX_RECENT = 2000
WORD_BYTES = 78 + 4 * (len(HEADS) + 1)


def _pair(first: Codes, second: Codes) -> Codes:
    """Return the bit for two adjacent letters. Their order is ignored, so a swap keeps the bit."""
    bit: Codes = 1 << (first * second + 7 * (first + second)) % 61
    return bit


class Vocabulary:
    """Words with two bit masks each: one of their letters, and one of their adjacent pairs.

    One typo adds at most one letter and two pairs, so comparing masks rules out nearly every word.
    """

    def __init__(self, words: Iterable[str], older: "Vocabulary | None" = None) -> None:
        self.older = older
        self.words = sorted({word[:MAX_LENGTH] for word in words if len(word) > 1})
        self.words.sort(key=len)
        lengths = np.fromiter(map(len, self.words), np.intp, len(self.words))
        self.starts: list[int] = lengths.searchsorted(np.arange(MAX_LENGTH + 2)).tolist()
        self.masks = np.zeros((len(HEADS) + 1, len(lengths)), np.uint32)
        self.pairs = np.zeros(len(lengths), np.uint64)
        for length in np.unique(lengths).tolist():
            alike = slice(self.starts[length], self.starts[length + 1])
            letters = "".join(self.words[alike]).encode("utf-32-le")
            codes = np.frombuffer(letters, np.uint32).reshape(-1, length)
            padded = np.pad(codes, ((0, 0), (1, 1)), constant_values=ord(" ")).astype(np.uint64)
            self.pairs[alike] = np.bitwise_or.reduce(_pair(padded[:, :-1], padded[:, 1:]), axis=1)
            so_far = np.bitwise_or.accumulate(1 << codes % 32, axis=1)
            self.masks[:, alike] = so_far.T[[min(n, length) - 1 for n in (*HEADS, length)]]
        own = WORD_BYTES * len(lengths) + 2 * int(lengths.sum())
        self.bytes: int = own + (older.bytes if older else 0)

    def plus(self, words: Iterable[str]) -> "Vocabulary":
        """Return a vocabulary with these words too.

        They are kept apart until there are many, since rebuilding all the masks is slow.
        """
        if not (new := [word for word in words if word[1:] and word[:MAX_LENGTH] not in self]):
            return self
        base, recent = (self.older, self.words + new) if self.older else (self, new)
        if len(recent) > MAX_RECENT:
            return Vocabulary(base.words + recent)
        return Vocabulary(recent, base)

    def __contains__(self, word: str) -> bool:
        start, end = self._of_lengths(len(word), len(word))
        at = bisect_left(self.words, word, start, end)
        return (at < end and self.words[at] == word) or bool(self.older and word in self.older)

    def _of_lengths(self, least: int, most: int) -> tuple[int, int]:
        return self.starts[min(least, MAX_LENGTH + 1)], self.starts[min(most, MAX_LENGTH) + 1]

    def like(self, typed: str, typos: int, unfinished: bool, shortest: int = 0) -> list[str]:
        """Return a superset of the words within ``typos`` edits, or with such a prefix."""
        longest = MAX_LENGTH if unfinished else len(typed) + typos
        start, end = self._of_lengths(max(len(typed) - typos, shortest), longest)
        codes = list(map(ord, f" {typed}" if unfinished else f" {typed} "))
        pairs = reduce(or_, map(_pair, codes, codes[1:]))
        shared = np.bitwise_count(self.pairs[start:end] & pairs)
        near = (shared >= max(0, pairs.bit_count() - 2 * typos)).nonzero()[0] + start
        head = typed[: HEADS[-1]] if unfinished else typed
        masks = self.masks[HEADS.index(len(head)) if unfinished else -1].take(near)
        own = reduce(or_, [1 << ord(letter) % 32 for letter in head])
        either = masks | own
        apart = np.maximum(np.bitwise_count(either ^ own), np.bitwise_count(either ^ masks))
        found = list(map(self.words.__getitem__, near[apart <= typos].tolist()))
        return found + self.older.like(typed, typos, unfinished, shortest) if self.older else found
