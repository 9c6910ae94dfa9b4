"""Where words begin and end, and which of them belong together."""

import re
from collections.abc import Iterator
from itertools import combinations, pairwise

import regex

from django_redis_indexer.text.folding import EMOJI, FLAG_LETTER, LazyTable, fold, is_mark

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
    rf"|{_SINGLE}\p{{M}}*|{EMOJI}|{FLAG_LETTER}{{1,2}}",
    regex.V1,
)
# And over the stand-ins of _shape().
_WORD_SHAPE = re.compile(r"um*|ff?|[a0][a0m]*(?:\+\+(?!a)|#(?![a0]))?")

_INNER_PUNCTUATION = re.compile(r"[^a-z0-9\s](?<=\S.)[a-z0-9]")
MAX_PARTS = 4  # A longer compound is joined only whole and in pairs.


def is_unspaced(char: str) -> bool:
    """Whether a folded character is from a script that puts no spaces between words."""
    return char >= "\u0e00" and _is_single(char) is not None


def _is_spaced(word: str) -> bool:
    return word < "\u0e00" or not (_is_single(word) or _is_picture(word))


def _runs(folded: str) -> Iterator[tuple[list[str], list[bool]]]:
    """Yield the words that stay side by side, and whether each two may be written as one."""
    words: list[str] = []
    joinable: list[bool] = []
    end = 0
    for found in (ASCII_WORD if folded.isascii() else WORD).finditer(folded):
        word, gap, end = found[0], folded[end : found.start()], found.end()
        if not words:
            pass
        elif not gap and is_unspaced(word[0]) and is_unspaced(words[-1][0]):
            joinable.append(False)
        elif gap.split() == [gap] and _is_spaced(word) and _is_spaced(words[-1]):
            # 1,000 is 1000, but 1.2 and 1/2 are not 12.
            in_number = gap in ".,:/" and words[-1][-1].isdigit() and word[0].isdigit()
            joinable.append(not in_number or (len(word) > 2 and word[:3].isdigit()))
        else:
            yield words, joinable
            words, joinable = [], []
        words.append(word)
    if words:
        yield words, joinable


def _stretches(joinable: list[bool]) -> Iterator[tuple[int, int]]:
    """Cut a run wherever its words may not be joined."""
    cuts = (at for at, may in enumerate(joinable, 1) if not may)
    return pairwise([0, *cuts, len(joinable) + 1])


def split(folded: str) -> Iterator[list[tuple[str, ...]]]:
    """Yield each run of words: joined as far as they may be, and then apart."""
    for words, joinable in _runs(folded):
        yield [tuple("".join(words[a:b]) for a, b in _stretches(joinable)), tuple(words)]


def joins(folded: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end, counted in words, of whatever may be typed as one word."""
    if folded.isascii() and not _INNER_PUNCTUATION.search(folded):
        return
    at = 0
    for chunk in folded.split():
        if chunk.isascii() and chunk.isalnum():
            at += 1
            continue
        for words, joinable in _runs(chunk):
            for start, end in _stretches(joinable) if True in joinable else ():
                edges = range(at + start, at + end + 1)
                if end - start <= MAX_PARTS:
                    yield from ((a, b) for a, b in combinations(edges, 2) if b - a > 1)
                else:
                    yield from [*zip(edges, edges[2:], strict=False), (edges[0], edges[-1])]
            at += len(words)


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """The offsets of the words in text as it was written, which folding would shift."""
    return (match.span() for match in _WORD_SHAPE.finditer(text.translate(_SHAPES)))


def _shape(char: str) -> str:
    """One stand-in for a character: a letter, 0 digit, m mark, u a word alone, f half a flag."""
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
