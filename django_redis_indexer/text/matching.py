"""Find where a query's words are in a text as it was written."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from .analysis import Analyzer, Words, read, stemmer_of
from .patterns import covered_spans
from .syntax import SearchClause, flattened
from .variants import Language
from .words import cut, cut_offsets, word_spans

_CHUNK, _AMPERSAND = re.compile(r"\S+"), re.compile("[&＆﹠]")
# How far ahead to look for a word. With no limit, each missing word would cost a whole scan.
_MAX_GAP = 1000


class Token(NamedTuple):
    start: int
    end: int
    word: str


class Match(NamedTuple):
    start: int
    end: int
    term: int  # Which of the query's words it is.


def tokenize(text: str, analyzer: Analyzer) -> list[Token]:
    """The analyzer's words with their offsets, found by analysing the text piece by piece."""
    known: dict[str, list[Token]] = {}
    tokens = []
    for match in _CHUNK.finditer(text):
        chunk, offset = match[0], match.start()
        if chunk not in known:
            known[chunk] = _tokenize_parts(chunk, analyzer)
        tokens += [Token(offset + start, offset + end, word) for start, end, word in known[chunk]]
    return tokens


def _tokenize_parts(chunk: str, analyzer: Analyzer) -> list[Token]:
    if not (stemmer_of(analyzer) and (offsets := cut_offsets(chunk))):
        return _tokenize_chunk(chunk, analyzer)
    added = [offset + count for count, offset in enumerate(offsets)]
    return [
        Token(start - bisect_left(added, start), end - bisect_left(added, end), word)
        for start, end, word in _tokenize_chunk(cut(chunk), analyzer)
    ]


def _tokenize_chunk(chunk: str, analyzer: Analyzer) -> list[Token]:
    words = list(analyzer(chunk))
    tokens = [
        Token(start, end, word)
        for start, end in word_spans(chunk)
        for word in analyzer(chunk[start:end])
    ]
    return tokens if [token.word for token in tokens] == words else list(_locate(words, chunk))


def _locate(words: list[str], chunk: str) -> Iterator[Token]:
    """Find the offsets of a custom analyzer's words. A word that is not found spans the chunk."""
    position = 0
    for word in words:
        limit = position + _MAX_GAP + len(word)
        if found := re.compile(re.escape(word), re.IGNORECASE).search(chunk, position, limit):
            position = found.start() + 1
            yield Token(*found.span(), word)
        else:
            yield Token(0, len(chunk), word)


def find_matches(
    text: str, tokens: list[Token], clauses: list[SearchClause], language: Language, fuzzy: bool
) -> list[Match]:
    """The places, in order, where the text has something that the query asks for."""
    clauses = [clause for clause in flattened(clauses) if not clause.negated]
    needs_several_terms = sum(bool(clause.options) for clause in clauses) > 1
    meanings = chain(*language.meanings(clauses, fuzzy, needs_several_terms))
    analyzers = {False: language.written, language.stems: language.analyzer}
    texts = {stems: read(text, analyzer) for stems, analyzer in analyzers.items()}
    # The analyzer joins words across spaces.
    if texts[language.stems].plain != [token.word for token in tokens]:
        texts = dict.fromkeys(texts, Words([token.word for token in tokens], ()))
    found = set()
    for number, meaning in enumerate(dict.fromkeys(map(tuple, meanings))):
        spans: set[tuple[int, int]] = set()
        for _, variants in groupby(meaning, lambda variant: (variant.closeness, variant.derived)):
            # Where a closer variant has matched, another would only add the words beside it.
            taken = {at for span in spans for at in range(*span)}
            for variant in variants:
                # Otherwise "the" would also mark each "he" and "they".
                if not (variant.weak and spans):
                    own = covered_spans(variant.pattern, texts[variant.stems])
                    spans.update(span for span in own if taken.isdisjoint(range(*span)))
        found |= {Match(*_offsets(text, tokens, *span), number) for span in spans}
    return sorted(found)


def _offsets(text: str, tokens: list[Token], start: int, end: int) -> tuple[int, int]:
    first, last = tokens[start], tokens[end - 1]
    if start == end:  # An ampersand, which stands between two words.
        sign = _AMPERSAND.search(text, last.end, first.start)
        return sign.span() if sign else (last.end, last.end)
    return min(first.start, last.start), max(first.end, last.end)
