"""The orders that people expect. In both, case and accents decide only ties.

SQL can compute the same keys: see schema/as_indexed.py. Redis stores the keys, so a change here
needs a new LAYOUT_VERSION.
"""

import re
from functools import cache
from unicodedata import ucd_3_2_0 as unicode  # The same in every Python.

ORDERS = ("human", "natural")
# Latin, Greek, Cyrillic, Armenian, punctuation, and the rest that MySQL's LOWER() changes.
BLOCKS = (
    "\xa0\u058f",
    "\u2010\u201f",
    "\u1e00\u1fff",
    "\u2126\u216f",
    "\u24b6\u24cf",
    "\ufb00\ufb06",
    "\uff21\uff3a",
)
# The digit zero in Arabic, Persian, the scripts of India, Thai, Lao, Tibetan, Myanmar, Khmer,
# Mongolian and full width.
_ZEROS = (
    0x660,
    0x6F0,
    *range(0x966, 0xD67, 0x80),
    0xE50,
    0xED0,
    0xF20,
    0x1040,
    0x17E0,
    0x1810,
    0xFF10,
)
DIGITS = {zero + n: str(n) for zero in _ZEROS for n in range(10)}
NUMBER = re.compile("0*([0-9]+)")
TIE = "\x01"  # Separates the folded text from the original, which breaks ties.
# Letters that Unicode does not decompose. The last is not an accented и.
_SPELLED = dict(zip("łđðøıħŧςſй", "lddoihtσsй", strict=True)) | {
    "ß": "ss",
    "æ": "ae",
    "œ": "oe",
    "þ": "th",
    "ĳ": "ij",
    "ﬀ": "ff",
    "ﬁ": "fi",
    "ﬂ": "fl",
    "ﬃ": "ffi",
    "ﬄ": "ffl",
    # Punctuation sorts before letters, however it is typeset.
    **dict.fromkeys("‘’‚ʻʼʽʾʿ", "'"),
    **dict.fromkeys("“”„«»", '"'),
    **dict.fromkeys("‐‑‒–—", "-"),
    **dict(zip("\xa0¡¿", " !?", strict=True)),
}


def sort_key(text: str, order: str) -> str:
    plain = text.lower() if text.isascii() else text.translate(letters(order))
    return (NUMBER.sub(_number_key, plain) if order == "natural" else plain) + TIE + text


def _number_key(number: re.Match[str]) -> str:
    """A 9 for each digit and then a 0 go before the digits, so that a longer number is greater."""
    return "9" * len(number[1]) + "0" + number[1]


@cache
def letters(order: str) -> dict[int, str]:
    """Return a str.translate() table from each character to the text that it sorts as."""
    if order == "natural":
        return letters("human") | DIGITS
    codes = (code for ends in ("AZ", *BLOCKS) for code in range(ord(ends[0]), ord(ends[1]) + 1))
    return {code: plain for code in codes if (plain := _plain(chr(code))) != chr(code)}


def _plain(character: str) -> str:
    lower = character.lower()[0]
    if "Cn" in (unicode.category(character), unicode.category(lower)):
        return character
    if "\u0300" <= character <= "\u036f":  # A combining accent.
        return ""
    if lower in _SPELLED:
        return _SPELLED[lower]
    base = unicode.normalize("NFD", lower)[0]
    return lower if base == lower or not base.isalpha() else _plain(base)
