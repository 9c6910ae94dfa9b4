"""The words that someone may have meant to type."""

from collections import Counter
from functools import cache

from django_redis_indexer.text.folding import fold, is_mark
from django_redis_indexer.text.words import is_unspaced

# One edit turns a shorter word into too many others, and a longer one is rarely a word.
MIN_LENGTH = 4
MAX_LENGTH = 24

# The letters in present use, for scripts whose Unicode blocks hold many more.
_ALPHABETS = (
    (range(0x0370), "abcdefghijklmnopqrstuvwxyz"),
    (range(0x0370, 0x0400), "αβγδεζηθικλμνξοπρστυφχψω"),
    (range(0x0400, 0x0530), "абвгдежзийклмнопрстуфхцчшщъыьэюяђєѕіјљњћџґғқңүұһәө"),
    (range(0x0530, 0x0590), "".join(map(chr, range(0x0561, 0x0587)))),  # Armenian
    (range(0x0590, 0x0600), "".join(map(chr, range(0x05D0, 0x05EB)))),  # Hebrew
    (range(0x0600, 0x0780), "ءابتثجحخدذرزسشصضطظعغفقكلمنهويپچژگٹڈڑںھہے"),
)


def near_misses(word: str) -> set[str]:
    """Every string one insertion, deletion, substitution or swap away from a folded word."""
    if not MIN_LENGTH <= len(word) <= MAX_LENGTH or not (alphabet := _alphabet(word)):
        return set()
    misses: set[str] = set()
    for position in range(len(word) + 1):
        head, tail, rest = word[:position], word[position:], word[position + 1 :]
        misses.add(head + rest)
        misses.add(head + rest[:1] + tail[:1] + rest[1:])
        misses.update([head + letter + end for letter in alphabet for end in (tail, rest)])
    misses.discard(word)
    return misses


def _alphabet(word: str) -> str:
    """The alphabet of most of the word's letters, as one from another keyboard may be the slip."""
    letters = (char for char in word if char.isalpha() and not is_unspaced(char))
    counts = Counter(map(_alphabet_of_letter, letters))
    return max(counts, key=counts.__getitem__, default="")


def _alphabet_of_letter(letter: str) -> str:
    for block, alphabet in _ALPHABETS:
        if ord(letter) in block:
            return alphabet
    return _alphabet_of_block(ord(letter) // 128)


@cache
def _alphabet_of_block(block: int) -> str:
    """Unicode gives each Indic script, like most others, an aligned block of 128."""
    chars = map(chr, range(block * 128, (block + 1) * 128))
    return "".join(c for c in chars if (c.isalpha() or is_mark(c)) and fold(c) == c)
