"""Find where a query's words are in a text as it was written."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from .analysis import Analyzer, Words, read
from .patterns import covered_spans
from .readings import Language
from .syntax import SearchClause
from .words import word_spans

_CHUNK = re.compile(r"\S+")
# How far ahead a word is looked for. With no limit, each that is not there would cost a whole scan.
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
            known[chunk] = _tokenize_chunk(chunk, analyzer)
        tokens += [Token(offset + start, offset + end, word) for start, end, word in known[chunk]]
    return tokens


def _tokenize_chunk(chunk: str, analyzer: Analyzer) -> list[Token]:
    words = list(analyzer(chunk))
    tokens = [
        Token(start, end, word)
        for start, end in word_spans(chunk)
        for word in analyzer(chunk[start:end])
    ]
    return tokens if [token.word for token in tokens] == words else list(_locate(words, chunk))


def _locate(words: list[str], chunk: str) -> Iterator[Token]:
    """Place the words of an analyzer that splits text its own way, at worst on the whole chunk."""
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
    clauses = [clause for clause in clauses if not clause.negated]
    meanings = chain(*language.meanings(clauses, fuzzy, pinned=len(clauses) > 1))
    analyzers = {False: language.written, language.stems: language.analyzer}
    texts = {stems: read(text, analyzer) for stems, analyzer in analyzers.items()}
    if texts[language.stems].plain != [token.word for token in tokens]:  # It reads across spaces.
        texts = dict.fromkeys(texts, Words([token.word for token in tokens], ()))
    found = set()
    for number, meaning in enumerate(dict.fromkeys(map(tuple, meanings))):
        spans: set[tuple[int, int]] = set()
        for reading in meaning:
            if not (reading.weak and spans):  # Or "the" would also mark each "he" and "they".
                spans.update(covered_spans(reading.pattern, texts[reading.stems]))
        for start, end in spans:
            first, last = tokens[start], tokens[end - 1]
            found.add(Match(min(first.start, last.start), max(first.end, last.end), number))
    return sorted(found)
