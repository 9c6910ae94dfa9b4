"""The search box syntax: words, "phrases", OR, -word and prefix*. No text is a syntax error."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .analysis import MAX_QUERY_WORDS, analyze, check_query_length, check_query_words, word_groups
from .folding import fold
from .keystrokes import without_pending_keys


class Term(NamedTuple):
    """A word or phrase as it was typed. An analyzer may find several words in it, or none."""

    text: str
    phrase: bool
    prefix: bool
    unfinished: bool = False  # It is a prefix only because it is still being typed.


class SearchClause(NamedTuple):
    """A row must match one of the options or, if the clause is negated, none."""

    options: tuple[Term, ...]
    negated: bool


_OR = Term("OR", False, False)
_QUOTES = '"“”„‟«»＂'
_OPERATOR = re.compile(f"[-*{_QUOTES}]|OR")
_TOKEN = re.compile(
    rf"""
    (?P<minus> (?<!\S) -+ )?+
    (?: [{_QUOTES}] (?P<phrase> [^{_QUOTES}]* ) [{_QUOTES}]? (?P<star> \** )
      | (?P<word> [^\s{_QUOTES}]+
          # A last quote that follows a word opens no phrase: it is the inch sign in 5" nail.
          (?: [{_QUOTES}] (?! [^{_QUOTES}]* [{_QUOTES}] ) \S* )?
        )
    )
    """,
    re.VERBOSE,
)


def parse(text: str, typing: bool = False) -> list[SearchClause]:
    """The clauses of a query, all of which must hold.

    OR binds tighter than the space between clauses. An unclosed phrase runs to the end, and an
    operator with nothing to act on is dropped, as is an OR beside a negated term. With ``typing``,
    a word at the very end is a prefix.
    """
    check_query_length(text)
    if _OPERATOR.search(text):
        clauses = _clauses(list(_terms(text)))
    else:
        clauses = [SearchClause((Term(word, False, False),), False) for word in text.split()]
    if typing and clauses and not clauses[-1].negated:
        *others, last = clauses[-1].options
        if text.endswith(last.text):
            unfinished = Term(without_pending_keys(last.text), last.phrase, True, True)
            clauses[-1] = SearchClause((*others, unfinished), False)
    if len(text if text.isascii() else fold(text)) > MAX_QUERY_WORDS:
        _check_size(clauses)
    return clauses


def _terms(text: str) -> Iterator[tuple[Term, bool]]:
    """Each term, and whether it is negated."""
    for minus, phrase, star, word in _TOKEN.findall(text):
        if word:
            term = Term(word.rstrip("*"), False, word.endswith("*"))
        else:
            term = Term(phrase.strip(), True, bool(star))
        if term.text.strip("-"):
            yield term, bool(minus)


def _clauses(terms: list[tuple[Term, bool]]) -> list[SearchClause]:
    clauses: list[SearchClause] = []
    joining = False
    for term, negated in terms:
        # On its own, OR is more likely Oregon than an operator.
        if term == _OR and not negated and len(terms) > 1:
            joining = bool(clauses) and not clauses[-1].negated
            continue
        if not joining or negated:
            clauses.append(SearchClause((term,), negated))
        elif term not in clauses[-1].options:
            clauses[-1] = SearchClause((*clauses[-1].options, term), False)
        joining = False
    return clauses


def _check_size(clauses: list[SearchClause]) -> None:
    texts = [term.text for clause in clauses for term in clause.options]
    check_query_words(len(texts))
    # One term can hold many words, as a phrase or joined by punctuation.
    word_groups(" ".join(texts), analyze)
