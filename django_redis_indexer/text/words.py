"""Where words begin and end."""

import re
from collections.abc import Iterator
from functools import cache

from django_redis_indexer.text.folding import LazyTable, fold, is_mark

_SOUTHEAST_ASIAN = (
    (0x0E00, 0x0EFF),  # Thai and Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0xA9E0, 0xA9FF),  # Myanmar extensions
    (0xAA60, 0xAA7F),
)
_EAST_ASIAN = (
    (0x1100, 0x11FF),  # Hangul letters
    (0x3005, 0x31FF),  # kana, Bopomofo and repeat signs
    (0x3400, 0x9FFF),  # Han
    (0xAC00, 0xD7FF),  # Hangul syllables
    (0xF900, 0xFAFF),  # Han variants
    (0x1AFF0, 0x1B16F),  # old kana
    (0x20000, 0x3FFFF),  # rare Han
)
_UNSPACED = _SOUTHEAST_ASIAN + _EAST_ASIAN
_KANA_VOICING = "\u3099\u309a"

# c++11 is about c++, while a++b, page#top and bug#12 only have punctuation in them.
ASCII_WORD = re.compile(r"[a-z0-9]+(?:\+\+(?![a-z])|#(?![a-z0-9]))?")

# The same rule over the stand-ins of _shape().
_WORD_SHAPE = re.compile(r"um*|[a0][a0m]*(?:\+\+(?!a)|#(?![a0]))?")


@cache
def folded_word() -> re.Pattern[str]:
    """Match a word in the output of ``fold``. Built on demand: it takes milliseconds."""
    unspaced = "".join(f"{chr(first)}-{chr(last)}" for first, last in _UNSPACED)
    southeast = (chr(code) for first, last in _SOUTHEAST_ASIAN for code in range(first, last + 1))
    marks = "".join(filter(is_mark, southeast)) + _KANA_VOICING
    start = rf"[^\W{unspaced}]"
    suffix = rf"\+\+(?!(?!\d){start})|#(?!{start})"
    return re.compile(rf"{start}[^ +#{unspaced}]*(?:{suffix})?|(?![{marks}])[{unspaced}][{marks}]*")


def is_unspaced(char: str) -> bool:
    """Whether a folded character is from a script that puts no spaces between words."""
    code = ord(char)
    return code >= 0x0E00 and any(first <= code <= last for first, last in _UNSPACED)


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """The offsets of the words in text as it was written, which folding would shift."""
    return (match.span() for match in _WORD_SHAPE.finditer(text.translate(_SHAPES)))


def _shape(char: str) -> str:
    """One stand-in for a character: a letter, 0 digit, m mark, u unspaced, or a separator."""
    folded = fold(char)
    # The vowels and finals of decomposed Hangul belong to the consonant before them.
    if not folded or all(map(is_mark, folded)) or "\u1160" <= char <= "\u11ff":
        return "m"
    first = folded.strip()[:1] or " "
    if first in " +#":
        return first
    if folded[0] == " " or any(map(is_unspaced, folded)):
        return "u"
    return "0" if first.isdigit() else "a"


_SHAPES = LazyTable(_shape)
