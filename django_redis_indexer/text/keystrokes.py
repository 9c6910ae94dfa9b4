"""What unfinished text may become, on keyboards that build a character from several keys."""

import re
import unicodedata

from ..storage.encoding import Range, equal_to, starting_with

# Unicode numbers Hangul syllables by first consonant, then by vowel, then by final consonant.
_FIRST_SYLLABLE, _FIRST_CONSONANT, _CONSONANTS, _VOWELS, _FINALS = 0xAC00, 0x1100, 19, 21, 28
# How many of the next vowels or finals begin with this one, as ㅘ does with ㅗ and ㄺ with ㄹ.
_LONGER_VOWELS, _LONGER_FINALS = {8: 3, 13: 3, 18: 1}, {1: 2, 4: 2, 8: 7, 17: 1}
# The consonants that a Japanese keyboard shows until a vowel turns them into kana.
_PENDING = re.compile(r"(?<=[ぁ-ゖー])[b-df-hj-np-tv-zｂ-ｄｆ-ｈｊ-ｎｐ-ｔｖ-ｚ]{1,3}\Z")
_GROUPED = re.compile(r"(?<!\S)[1-9][0-9]{0,2}(?:,[0-9]{3})*,[0-9]{1,2}\Z")


def without_pending_keys(text: str) -> str:
    return _PENDING.sub("", text)


def digits_so_far(text: str) -> list[tuple[str, ...]]:
    """Return 300 as a spelling of a last word such as 3,00, which is on the way to 3,000."""
    return [(number.replace(",", ""),) for number in _GROUPED.findall(text)]


def continuations(word: str) -> list[tuple[Range, ...]]:
    """Return the word ranges that an unfinished last word may become. In Korean it may split."""
    code = ord(word) if len(word) == 1 else 0
    if 0 <= code - _FIRST_CONSONANT < _CONSONANTS:
        return [(equal_to(word),), (_syllables_with(word),)]
    if 0 <= code - _FIRST_SYLLABLE < _CONSONANTS * _VOWELS * _FINALS:
        return _from_syllable(code)
    if code and "ぁ" <= word <= "ゖ":
        return [(_kana_like(code),)]
    return [(starting_with(word),)]


def _syllables_with(consonant: str) -> Range:
    first = _FIRST_SYLLABLE + (ord(consonant) - _FIRST_CONSONANT) * _VOWELS * _FINALS
    return chr(first), chr(first + _VOWELS * _FINALS)


def _from_syllable(code: int) -> list[tuple[Range, ...]]:
    rest, final = divmod(code - _FIRST_SYLLABLE, _FINALS)
    if not final:
        return [((chr(code), chr(code + (1 + _LONGER_VOWELS.get(rest % _VOWELS, 0)) * _FINALS)),)]
    # A vowel would move the last consonant to a new syllable: 성 is on the way to 서울.
    bare, letter = chr(code - final), unicodedata.normalize("NFD", chr(code))[-1]
    stays, _, moves = unicodedata.name(letter).split()[-1].rpartition("-")
    if stays:
        bare = unicodedata.normalize("NFC", bare + unicodedata.lookup(f"HANGUL JONGSEONG {stays}"))
    return [
        ((chr(code), chr(code + 1 + _LONGER_FINALS.get(final, 0))),),
        (equal_to(bare), _syllables_with(unicodedata.lookup(f"HANGUL CHOSEONG {moves}"))),
    ]


def _kana_like(code: int) -> Range:
    """A second key makes a kana small or voiced. Those forms are its neighbours in Unicode."""
    small = unicodedata.name(chr(code)).replace("LETTER", "LETTER SMALL")
    first, end = code - (unicodedata.name(chr(code - 1), "") == small), code + 1
    while unicodedata.normalize("NFD", chr(end))[0] == chr(code):
        end += 1
    return chr(first), chr(end)
