"""The order that people expect, in which case and accents decide only ties.

It maps one character at a time, so that SQL can do the same: see schema/as_indexed.py.
Redis holds the keys, so a change here is a change of the layout.
"""

from functools import cache
from unicodedata import ucd_3_2_0 as unicode  # The same in every Python.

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
TIE = "\x01"  # Between a text's letters and the text itself.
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


def sort_key(text: str) -> str:
    return (text.lower() if text.isascii() else text.translate(letters())) + TIE + text


@cache
def letters() -> dict[int, str]:
    """Return what each character sorts as, unless that is itself."""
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
