"""Accents, @ and #: folding drops them from a word, but someone may type them on purpose."""

import re
import unicodedata

import regex

from .analysis import MAX_WORD_LENGTH
from .folding import fold

_SIGN = re.compile("[@#＠＃]")
_TAG = regex.compile(r"(?<![\w@#&])([@#＠＃])(\w++)")
# This leaves out scripts written without spaces, whose letter variants are not accents.
_WORD = regex.compile(r"[\w&&[\x00-\u0dff\u1dc0-\u1fff]]++", regex.V1)


def marked_forms(text: str) -> tuple[list[str], list[str]]:
    """Return the words that have accents, and those that follow @ or #, with that sign."""
    accented, tagged = list[str](), list[str]()
    for chunk in () if text.isascii() else text.split():
        for word in () if chunk.isascii() else _WORD.findall(chunk):
            if not word.isascii() and len(word) <= MAX_WORD_LENGTH:
                # Not casefold(), which would drop the difference between Maße and Masse.
                word = unicodedata.normalize("NFC", word.lower().replace("ς", "σ"))
                accented += [word] * (fold(word) != word)
    for sign, word in _TAG.findall(text) if _SIGN.search(text) else ():
        if len(word) <= MAX_WORD_LENGTH:
            tagged.append(fold(sign) + fold(word.lower()))
    return accented, tagged
