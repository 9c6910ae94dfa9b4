"""Reduce text to the characters that tell one word from another."""

import re
import unicodedata
from collections.abc import Callable

import regex

PUNCTUATION = "-"  # Replaces all punctuation, except the few signs that are kept.
SEAM = "\N{INVISIBLE SEPARATOR}"  # Punctuation that does not show.
CUT = "\x1a"  # Separates the parts of one word. It is ASCII, so ASCII texts stay on the fast path.
# Unassigned pictographs count, so that a newer table of emoji finds the same words.
EMOJI = r"[[\p{Extended_Pictographic}&&[\p{Emoji}\p{Cn}]]--[©®]]"
FLAG_LETTER = r"\p{Regional_Indicator}"
JOINER, TAG = "\N{ZERO WIDTH JOINER}", "[\U000e0020-\U000e007f]"  # Tags spell a region's flag.
_PICTURE = regex.compile(f"{EMOJI}|{FLAG_LETTER}|{JOINER}|{TAG}", regex.V1)
_CONTROL = re.compile(f"[\u200c{JOINER}]|{TAG}")
_CONTROL_IN_CONTEXT = regex.compile(
    rf"(?P<half_space>\u200c(?=\p{{scx=Arabic}}))"
    rf"|(?P<kept>(?<={EMOJI}[\ufe0f\p{{Emoji_Modifier}}]{{0,2}}){JOINER}(?={EMOJI})|(?<=🏴){TAG}+)"
    rf"|{_CONTROL.pattern}",
    regex.V1,
)
_SKIN_TONE = regex.compile(r"\p{Emoji_Modifier}")
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Default_Ignorable_Code_Point}]")

# Letters that Unicode does not decompose, but that people type as plainer ones.
_PLAIN = {
    **dict(zip("łđðøıħŧŋəǝɛɔɓɗƙƴƒɨʉǥ", "lddoihtneeeobdkyfiug", strict=True)),
    "æ": "ae",
    "œ": "oe",
    "þ": "th",
    "\N{ARABIC LETTER ALEF WASLA}": "\N{ARABIC LETTER ALEF}",
    "\N{ARABIC LETTER ALEF MAKSURA}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
    "\N{ARABIC LETTER TEH MARBUTA}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER HEH GOAL}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER HEH DOACHASHMEE}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER AE}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER TEH MARBUTA GOAL}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC TATWEEL}": "",
    "ґ": "г",
    # Letters that some keyboards have a key for, and others build from two.
    **dict(zip("װױײ", ["וו", "וי", "יי"], strict=True)),
    **{one: plain + "\u0d4d" for one, plain in zip("ൺൻർൽൾൿ", "ണനരലളക", strict=True)},
    "\N{BENGALI LETTER KHANDA TA}": "\N{BENGALI LETTER TA}\N{BENGALI SIGN VIRAMA}",
    "\N{THAI CHARACTER SARA AE}": "\N{THAI CHARACTER SARA E}" * 2,
    "\N{DEVANAGARI SIGN CANDRABINDU}": "\N{DEVANAGARI SIGN ANUSVARA}",
    # Katakana is typed as hiragana, and then converted.
    **{chr(code): chr(code - 0x60) for code in range(0x30A1, 0x30F7)},
    # The signs of romanised names, as in Hawaiʻi and Ṣanʿāʾ.
    **dict.fromkeys("ʹʺʻʽʾʿ", ""),
    **dict.fromkeys("'’\N{MODIFIER LETTER APOSTROPHE}", "'"),
    # It may end a word, or only allow a line to break inside one.
    "\N{ZERO WIDTH SPACE}": CUT,
    CUT: CUT,
    SEAM: PUNCTUATION,
    # For c++ and c#, for "and", and for what stands between the parts of a number.
    **{sign: sign for sign in "+#&.,:/"},
    "\N{FRACTION SLASH}": "/",
    "\N{ARABIC DECIMAL SEPARATOR}": ".",
}
# Characters that decomposing would misread.
_WHOLE = {
    **dict.fromkeys("йЙ", "й"),
    **dict.fromkeys("™℠🅪🅫", PUNCTUATION),  # Like ® and ©, which Unicode does not spell out.
    **dict.fromkeys("´‘′", "'"),
    "×": f"{CUT}x{CUT}",
}
# How these letters are spelled out on a keyboard that lacks them.
_SPELLED_OUT = {"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "đ": "dj"}
_SPELLABLE = re.compile(f"[{''.join(_SPELLED_OUT)}]", re.IGNORECASE)

# Marks that writers may leave out. All others, such as Indic vowel signs, spell the word.
_OPTIONAL_MARK_BLOCKS = re.compile(
    "[\u0300-\u077f"  # Latin, Greek, Cyrillic, Hebrew, Arabic and Syriac
    "\u0870-\u08ff\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\u2de0-\u2dff\ua66f-\ua69f\ufb1e"
    "\u093c\u09bc\u0a3c\u0abc\u0b3c\u0cbc"  # the nukta of Indic scripts
    "\u302a-\u302f"  # CJK tones
    "\u180b-\u180f\ufe00-\ufe2f\U000e0100-\U000e01ef]"  # variation selectors
)

_AFTER_MANY_MARKS = regex.compile(r"\p{M}{100}\K")
_MAX_TABLE_SIZE = 50_000


class LazyTable(dict[int, str]):
    """A ``str.translate`` table that works out each character when it first meets it."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        converted = self._convert(chr(code))
        if len(self) < _MAX_TABLE_SIZE:
            self[code] = converted
        return converted


def fold(text: str) -> str:
    """Drop case and accents, and leave few kinds of space and punctuation."""
    # Composing first tells й from an accented и. Composing last mends kana and Hangul.
    return _compose(resolve_controls(_compose(text)).translate(_FOLDED))


def resolve_controls(text: str) -> str:
    """Replace the invisible characters whose meaning depends on context, keeping all offsets.

    Persian's half-space is like a hyphen, and joiners and tags make one emoji of several. Elsewhere
    they only shape letters, so they become a character that folding drops.
    """

    def resolved(found: regex.Match[str]) -> str:
        return SEAM if found["half_space"] else found["kept"] or "\N{WORD JOINER}"

    return _CONTROL_IN_CONTEXT.sub(resolved, text) if _CONTROL.search(text) else text


def respelled(text: str) -> str | None:
    """Luebeck for Lübeck, or None if the text has no such word."""
    if text.isascii():
        return None
    text, count = _SPELLABLE.subn(lambda found: _SPELLED_OUT[found[0].lower()], _compose(text))
    return text if count else None


def _compose(text: str) -> str:
    if unicodedata.is_normalized("NFC", text):
        return text
    # Normalising takes time quadratic in the length of a run of marks, so such a run goes in parts.
    return "".join(unicodedata.normalize("NFC", part) for part in _AFTER_MANY_MARKS.split(text))


def _fold_character(char: str) -> str:
    if char in _WHOLE:
        return _WHOLE[char]
    parts = unicodedata.normalize("NFKD", char)
    # Drop marks before casefold(), which would turn the Greek iota subscript into a letter.
    bare = "".join(part for part in parts if not _is_optional_mark(part))
    folded = "".join(map(_fold_part, bare.casefold()))
    if len(parts) > 1 and unicodedata.category(char) in ("So", "Sc", "No"):
        # №5 is not "no5", and 1½ does not begin with eleven.
        return f" {folded} "
    return folded


def is_mark(char: str) -> bool:
    return unicodedata.category(char)[0] == "M"


def _is_optional_mark(char: str) -> bool:
    return is_mark(char) and _OPTIONAL_MARK_BLOCKS.match(char) is not None


def _fold_part(char: str) -> str:
    if char in _PLAIN:
        return _PLAIN[char]
    category = unicodedata.category(char)
    if category == "Nd":
        return str(unicodedata.decimal(char))
    if (_INVISIBLE.match(char) and not _PICTURE.match(char)) or _SKIN_TONE.match(char):
        return ""
    # The range keeps Han characters that are newer than this Python's Unicode tables.
    if category[0] in "LMN" or "\U00020000" <= char <= "\U0003ffff" or _PICTURE.match(char):
        return char
    return " " if char.isspace() else PUNCTUATION


_FOLDED = LazyTable(_fold_character)
