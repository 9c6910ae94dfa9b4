"""Find where a query's words are in a text as it was written."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from django_redis_indexer.text.analysis import Analyzer, analyze, word_groups
from django_redis_indexer.text.syntax import Term, parse
from django_redis_indexer.text.typos import near_misses
from django_redis_indexer.text.words import word_spans

_CHUNK = re.compile(r"\S+")


class Token(NamedTuple):
    start: int
    end: int
    word: str


class Match(NamedTuple):
    start: int
    end: int
    term: Term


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
        if found := re.compile(re.escape(word), re.IGNORECASE).search(chunk, position):
            position = found.start() + 1
            yield Token(*found.span(), word)
        else:
            yield Token(0, len(chunk), word)


def find_matches(
    text: str, tokens: list[Token], query: str, analyzer: Analyzer, fuzzy: bool
) -> list[Match]:
    """The places, in order, where the text has a term that the query asks for."""
    terms = [term for clause in parse(query) if not clause.negated for term in clause.options]
    spans = {(*span, term) for term in terms for span in _spans(text, tokens, term, analyzer)}
    if fuzzy:
        spans |= {(*span, term) for term in terms for span in _fuzzy_spans(tokens, term, analyzer)}
    return [Match(*span) for span in sorted(spans)]


def _spans(
    text: str, tokens: list[Token], term: Term, analyzer: Analyzer
) -> Iterator[tuple[int, int]]:
    words = tuple(analyzer(term.text))
    for group in [words] if term.phrase and words else word_groups(term.text, analyzer):
        prefix = term.prefix and group == words[-len(group) :]
        for first, last in _runs(tokens, group[:-1]):
            if last.word == group[-1] or (prefix and _begins(text, last, group[-1], term)):
                yield min(first.start, last.start), max(first.end, last.end)


def _runs(tokens: list[Token], leading: tuple[str, ...]) -> Iterator[tuple[Token, Token]]:
    """The first and last token of each run of the leading words and one word more."""
    for index, last in enumerate(tokens[len(leading) :]):
        if not leading or all(tokens[index + i].word == word for i, word in enumerate(leading)):
            yield tokens[index], last


def _begins(text: str, token: Token, prefix: str, term: Term) -> bool:
    if token.word.startswith(prefix):
        return True
    # A stem can be shorter than what was typed, as "run" is for runn*.
    if not prefix.startswith(token.word):
        return False
    written = analyze(text[token.start : token.end])
    return any(word.startswith(typed) for typed in analyze(term.text)[-1:] for word in written)


def _fuzzy_spans(tokens: list[Token], term: Term, analyzer: Analyzer) -> list[tuple[int, int]]:
    if term.phrase or term.prefix:
        return []
    misses = {miss for word in analyze(term.text) for miss in near_misses(word)}
    words = {word for miss in misses for word in analyzer(miss)}
    return [(token.start, token.end) for token in tokens if token.word in words]
