"""The marks that folding drops from a word, and that someone may have typed on purpose."""

import unicodedata

import regex

from .analysis import MAX_WORD_LENGTH
from .folding import fold

# Scripts with no spaces have no words here, and their variants are not accents.
_WORD = regex.compile(r"((?<![\w@#&])[@#])?([\p{M}\w&&[\x00-\u0dff\u1dc0-\u1fff]]++)", regex.V1)


def marked_forms(text: str) -> tuple[list[str], list[str]]:
    """Return the words that have accents, and those that follow @ or #, with that sign."""
    accented, tagged = list[str](), list[str]()
    if text.isascii() and "@" not in text and "#" not in text:
        return accented, tagged
    for chunk in text.split():
        if chunk.isascii() and "@" not in chunk and "#" not in chunk:
            continue
        for sign, word in _WORD.findall(chunk):
            if len(word) <= MAX_WORD_LENGTH:
                word = unicodedata.normalize("NFC", word.casefold())
                folded = word if word.isascii() else fold(word)
                accented += [word] * (folded != word)
                tagged += [sign + folded] * bool(sign)
    return accented, tagged
