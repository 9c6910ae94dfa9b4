"""Where words begin and end, and which of them belong together."""

import re
from collections.abc import Iterator
from itertools import pairwise

import regex

from .folding import (
    CUT,
    EMOJI,
    FLAG_LETTER,
    JOINER,
    TAG,
    LazyTable,
    fold,
    is_mark,
    resolve_controls,
)

# Thai and its neighbours, which Unicode knows by how their lines break; then Chinese, Japanese and
# Korean, with the signs that they share.
_UNSPACED = r"\p{Line_Break=SA}\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Bopomofo}"
_SINGLE = rf"[[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]]\U00020000-\U0003ffff]"
_START = rf"[[\p{{L}}\p{{N}}]--{_SINGLE}]"
_is_single = regex.compile(_SINGLE, regex.V1).match
_is_picture = regex.compile(f"{EMOJI}|{FLAG_LETTER}", regex.V1).match

# c++11 is about c++, while a++b, page#top and bug#12 only have punctuation in them.
ASCII_WORD = re.compile(r"[a-z0-9]+(?:\+\+(?![a-z])|#(?![a-z0-9]))?")
# The same rule over the output of fold().
WORD = regex.compile(
    rf"{_START}[{_START}\p{{M}}]*(?:\+\+(?![{_START}--\d])|#(?!{_START}))?"
    rf"|{_SINGLE}\p{{M}}*|{EMOJI}(?:{JOINER}{EMOJI}|{TAG})*|{FLAG_LETTER}{{1,2}}",
    regex.V1,
)
# The same rule over the output of _shape().
_WORD_SHAPE = re.compile(r"u(?:m|ju)*|ff?|[a0][a0m]*(?:\+\+(?!a)|#(?![a0]))?")

# Where a word is cut into parts: 16|GB, mp|3, refresh|Calendars and XML|Parser, but not UR|Ls.
_LETTER, _MARKS = rf"[\p{{L}}--{_SINGLE}]", r"[\p{M}\p{Cf}--\u200b]*"
_CUT = regex.compile(
    rf"[\p{{Lu}}\d](?:(?<=\p{{Ll}}{_MARKS}\p{{Lu}}|{_LETTER}{_MARKS}\d)"
    rf"|(?<=\p{{Lu}}{_MARKS}\p{{Lu}})(?=(?:{_MARKS}\p{{Ll}}){{2}}))"
    rf"|{_LETTER}(?<=\d{_MARKS}.)",
    regex.V1,
)
_ASCII_CUT = re.compile(
    r"[A-Z0-9](?:(?<=[a-z].)|(?<=[A-Z]\d)|(?<=[A-Z]{2})[a-z]{2}|(?<=\d)[A-Za-z])"
)
_MAY_BE_CUT = regex.compile(r"[\p{Lu}\d](?:(?<=[^\s\d].)|(?<=\d)[^\s\d])")
_BEFORE, _AFTER = regex.compile(r"(?r)[^\s\x1c-\x1f]*"), re.compile(r"\S*")
_CUT_IN_A_WORD = regex.compile(rf"{CUT}(?<=[{_START}\p{{M}}].){CUT}*{_START}", regex.V1)
_MIXED = re.compile(r"\d\D|\D\d")
MAX_CUTS = 6  # A word with digits and more short parts is a hash or a key, and stays whole.

_INNER_PUNCTUATION = re.compile(r"[^a-z0-9\s](?<=\S.)[a-z0-9]")
MAX_PARTS = 4  # A longer run of parts is joined only if it is the whole compound.
CODE_DIGITS = 6  # With fewer, 3-5 is a range or a score, and not a code that may be typed as 35.


def word_pattern(folded: str) -> "re.Pattern[str] | regex.Pattern[str]":
    return ASCII_WORD if folded.isascii() else WORD


def cut_offsets(text: str) -> list[int]:
    """Return where the parts of words meet, in text that still has its case."""
    offsets: list[int] = []
    end = 0
    clue = _ASCII_CUT if text.isascii() else _MAY_BE_CUT
    while found := clue.search(text, end):
        start = _BEFORE.match(text, end, found.start()).start()  # type: ignore[union-attr]
        end = _AFTER.match(text, found.start()).end()  # type: ignore[union-attr]
        own = [cut.start() for cut in _CUT.finditer(text, start, end)]
        if len(own) <= max(MAX_CUTS, (end - start) // 4) or not _MIXED.search(text, start, end):
            offsets += own
    return offsets


def cut(text: str) -> str:
    """Return the text with CUT between the parts of its words, as in 16GB."""
    if not (offsets := cut_offsets(text)):
        return text
    return CUT.join(text[start:end] for start, end in pairwise([0, *offsets, len(text)]))


def is_unspaced(char: str) -> bool:
    """Whether a folded character is from a script that puts no spaces between words."""
    return char >= "\u0e00" and _is_single(char) is not None


def _is_spaced(word: str) -> bool:
    return word < "\u0e00" or not (_is_single(word) or _is_picture(word))


def runs(folded: str) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each run of words that no space separates, and the text between its words."""
    words: list[str] = []
    gaps: list[str] = []
    end = 0
    for found in word_pattern(folded).finditer(folded):
        word, gap, end = found[0], folded[end : found.start()], found.end()
        if not words:
            pass
        elif (
            gap.split() == [gap] and _is_spaced(word) and _is_spaced(words[-1])
            if gap
            else is_unspaced(word[0]) and is_unspaced(words[-1][0])
        ):
            gaps.append(gap)
        else:
            yield words, gaps
            words, gaps = [], []
        words.append(word)
    if words:
        yield words, gaps


def _stretches(words: list[str], gaps: list[str]) -> list[tuple[int, int]]:
    """Return the spans of a run whose words may be joined into one word."""
    is_code = sum(map(str.isdigit, "".join(words))) >= CODE_DIGITS
    cuts = []
    for at, gap in enumerate(gaps, 1):
        if gap.strip(CUT) and words[at - 1][-1].isdigit() and (after := words[at])[0].isdigit():
            # 1,000 is 1000, but 1.2 is not 12.
            joined = len(after) > 2 and after[:3].isdigit() if gap in ".," else is_code
        else:
            joined = bool(gap)
        if not joined:
            cuts.append(at)
    return list(pairwise([0, *cuts, len(words)]))


def split(folded: str) -> Iterator[list[tuple[str, ...]]]:
    """Yield each run of words: joined as far as they may be, and then apart."""
    for words, gaps in runs(folded):
        joined = ["".join(words[a:b]) for a, b in _stretches(words, gaps)] if gaps else words
        yield [tuple(joined), tuple(words)]


def compounds(folded: str) -> Iterator[tuple[int, int, bool]]:
    """Yield the start and end, counted in words, of whatever may be typed as one word.

    The flag says whether the span is a derived form, which means that it starts or ends at a cut. A
    single word is yielded only if it is derived.
    """
    if folded.isascii() and not _INNER_PUNCTUATION.search(folded):
        return
    at = 0
    for chunk in folded.split():
        if chunk.rstrip(".,;:").isalnum() and (chunk.isascii() or max(chunk) < "\u0e00"):
            at += 1
            continue
        for words, gaps in runs(chunk):
            if len(gaps) == 1 and gaps[0].strip(CUT) and words[0].isalpha():  # The usual case.
                yield at, at + 2, False
            elif any(gaps):
                yield from ((at + a, at + b, derived) for a, b, derived in _joins(words, gaps))
            at += len(words)


def _joins(words: list[str], gaps: list[str]) -> Iterator[tuple[int, int, bool]]:
    cuts = {at for at, gap in enumerate(gaps, 1) if not gap.strip(CUT)}
    for start, end in _stretches(words, gaps):
        spans, edges = {(start, end): None}, range(start, end + 1)
        for own in ([at for at in edges if at not in cuts], edges) if cuts else (edges,):
            for size in range(1, min(MAX_PARTS + 1, len(own))):
                spans |= dict.fromkeys(zip(own, own[size:], strict=False))
        for a, b in spans:
            derived = a in cuts or b in cuts
            if b - a == 1:
                if derived:
                    yield a, b, True
            elif derived and _MIXED.search("".join(words[a:b])):
                pass  # A query is cut there too, so its parts find these.
            elif b - a == end - start or len(_stretches(words[a:b], gaps[a : b - 1])) == 1:
                yield a, b, derived


def count_cuts(folded: str) -> int:
    return len(_CUT_IN_A_WORD.findall(folded)) if CUT in folded else 0


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """The offsets of the words in text as it was written, which folding would shift."""
    shapes = resolve_controls(text).translate(_SHAPES)
    return (match.span() for match in _WORD_SHAPE.finditer(shapes))


def _shape(char: str) -> str:
    """Return a character's class.

    "a" is a letter, "0" a digit, "m" a mark, "u" a word by itself, "f" half a flag and "j" the
    joiner of emoji.
    """
    if char == JOINER:
        return "j"
    folded = fold(char)
    # The vowels and finals of decomposed Hangul belong to the consonant before them.
    if not folded or all(map(is_mark, folded)) or "\u1160" <= char <= "\u11ff":
        return "m"
    if not (word := WORD.search(folded)):
        return folded if folded in "+#" else " "
    if regex.match(FLAG_LETTER, char):
        return "f"
    if folded[0] in (" ", CUT) or not _is_spaced(word[0]):
        return "u"
    return "0" if word[0][0].isdigit() else "a"


_SHAPES = LazyTable(_shape)
