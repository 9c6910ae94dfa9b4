"""Where words begin and end, and which of them belong together."""

import re
from collections.abc import Iterator
from itertools import pairwise

import regex

from .folding import EMOJI, FLAG_LETTER, JOINER, TAG, LazyTable, fold, is_mark, resolve_controls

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
# And over the stand-ins of _shape().
_WORD_SHAPE = re.compile(r"u(?:m|ju)*|ff?|[a0][a0m]*(?:\+\+(?!a)|#(?![a0]))?")

_INNER_PUNCTUATION = re.compile(r"[^a-z0-9\s](?<=\S.)[a-z0-9]")
MAX_PARTS = 4  # More neighbours are joined only if they are the whole compound.
CODE_DIGITS = 6  # With fewer, 3-5 is a range or a score, and not a code that may be typed as 35.


def is_unspaced(char: str) -> bool:
    """Whether a folded character is from a script that puts no spaces between words."""
    return char >= "\u0e00" and _is_single(char) is not None


def _is_spaced(word: str) -> bool:
    return word < "\u0e00" or not (_is_single(word) or _is_picture(word))


def _runs(folded: str) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the words that stay side by side, and what stands between each two."""
    words: list[str] = []
    gaps: list[str] = []
    end = 0
    for found in (ASCII_WORD if folded.isascii() else WORD).finditer(folded):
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
    """Cut a run wherever its words may not be written as one."""
    is_code = sum(map(str.isdigit, "".join(words))) >= CODE_DIGITS
    cuts = []
    for at, gap in enumerate(gaps, 1):
        if words[at - 1][-1].isdigit() and (after := words[at])[0].isdigit():
            # 1,000 is 1000, but 1.2 is not 12.
            joined = len(after) > 2 and after[:3].isdigit() if gap in ".," else is_code
        else:
            joined = bool(gap)
        if not joined:
            cuts.append(at)
    return list(pairwise([0, *cuts, len(words)]))


def split(folded: str) -> Iterator[list[tuple[str, ...]]]:
    """Yield each run of words: joined as far as they may be, and then apart."""
    for words, gaps in _runs(folded):
        joined = ["".join(words[a:b]) for a, b in _stretches(words, gaps)] if gaps else words
        yield [tuple(joined), tuple(words)]


def joins(folded: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end, counted in words, of whatever may be typed as one word."""
    if folded.isascii() and not _INNER_PUNCTUATION.search(folded):
        return
    at = 0
    for chunk in folded.split():
        if chunk.isascii() and chunk.isalnum():
            at += 1
            continue
        for words, gaps in _runs(chunk):
            for start, end in _stretches(words, gaps) if any(gaps) else ():
                if end - start > 1:
                    yield at + start, at + end
                for size in range(2, min(MAX_PARTS + 1, end - start)):
                    for a in range(start, end - size + 1):
                        if len(_stretches(words[a : a + size], gaps[a : a + size - 1])) == 1:
                            yield at + a, at + a + size
            at += len(words)


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """The offsets of the words in text as it was written, which folding would shift."""
    shapes = resolve_controls(text).translate(_SHAPES)
    return (match.span() for match in _WORD_SHAPE.finditer(shapes))


def _shape(char: str) -> str:
    """A stand-in: a letter, 0 digit, m mark, u a word alone, f half a flag, j joiner of emoji."""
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
    if folded[0] == " " or not _is_spaced(word[0]):
        return "u"
    return "0" if word[0][0].isdigit() else "a"


_SHAPES = LazyTable(_shape)
