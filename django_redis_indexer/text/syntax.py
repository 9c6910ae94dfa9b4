"""The search box syntax: words, "phrases", OR, -word, (groups) and prefix*. Any text is valid."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import regex

from .analysis import MAX_QUERY_WORDS, analyze, check_query_length, check_query_words, word_groups
from .folding import fold
from .keystrokes import without_pending_keys


class Term(NamedTuple):
    """A word or phrase as it was typed. An analyzer may find several words in it, or none."""

    text: str
    phrase: bool
    prefix: bool
    unfinished: bool = False  # It is a prefix only because it is still being typed.
    # Several numbers joined into one term, since they may be a phone number.
    is_numbers: bool = False


class Group(NamedTuple):
    """Two or more clauses in parentheses, or a negated one."""

    clauses: tuple["SearchClause", ...]


class SearchClause(NamedTuple):
    """A row must match one of the options or, if the clause is negated, none."""

    options: tuple[Any, ...]  # Each is a Term or a Group.
    negated: bool


class Token(NamedTuple):
    value: Term | str  # A str is a parenthesis.
    minus: bool
    is_excluded: bool  # By its own minus, or by that of a group around it.
    start: int
    end: int


_OR = Term("OR", False, False)
_EDGE = SearchClause((), False)
_QUOTES = '"“”„‟⹂«»‹›＂「」『』｢｣﹁﹂﹃﹄〝〞〟《》〈〉❝❞״'
_OPERATOR = re.compile(f"[-*()（）‘‚‛:.{_QUOTES}]|OR")
# Inside one of these pairs, another pair of quotes is punctuation.
_NESTED = "|".join(
    f"{a} (?P<phrase> (?: [^{_QUOTES}]*+ (?![{b}”]) . [^{_QUOTES}]*+ . )++ [^{_QUOTES}]*+ ) {b}"
    for a, b in zip('"“„„«»「『《', '"”“”»«」』》', strict=True)
)
_TOKEN = regex.compile(
    rf"""
    (?P<minus> (?<![^\s(]) \p{{Cf}}*+ - (?!-) )?+
    (?: (?P<parenthesis> \) | \( (?! [^\s()]*+ \) (?!OR\b) \w ) )  # But (s)he is a word.
      | (?: {_NESTED} | [{_QUOTES}] (?P<phrase> [^{_QUOTES}]* ) [{_QUOTES}]? ) (?P<star> \** )
      # These are also apostrophes, unless there are two and neither is inside a word.
      | [‘‚‛] (?P<phrase> [^‘’‚‛] .*? ) [‘’‛] (?! [\p{{LC}}\d] ) (?P<star> \** )
      | (?P<word> OR (?=[(‘‚‛])
          | (?<!-) \p{{L}}{{2,}}+ [:.] (?= \+? \d [\d-]*+ [ ] \(? \d )  # As in tel:415 555 0132.
          | (?: \( [^\s(){_QUOTES}]*+ \) | [^\s){_QUOTES}]
              # The inch sign in 5" nail, and the sign of a Hebrew abbreviation.
              | (?<=\d) ["“”＂] | (?<=\p{{Hebrew}}) ["״] (?=\p{{Hebrew}})
            )++
          # A last quote that follows a word opens no phrase.
          (?: ["“”＂] (?! [^{_QUOTES}]* [{_QUOTES}] ) [^\s)]* )?
        )
    )
    """,
    regex.VERBOSE | regex.DOTALL,
)
_CHUNK, _WIDE_PARENTHESES = re.compile(r"\S+"), str.maketrans("（）", "()")
_NUMBER = re.compile(r"(?:[^\w&]*+\d)++[^\w&]*|/")  # As in (030) / 123.


def parse(text: str, typing: bool = False) -> list[SearchClause]:
    """The clauses of a query, all of which must hold.

    OR binds tighter than the space between clauses. An unclosed phrase or group runs to the end,
    and an operator with nothing to act on is dropped, as is an OR beside a negated term. With
    ``typing``, a word at the very end is a prefix.
    """
    check_query_length(text)
    found = list(tokens(text))
    if len(text if text.isascii() else fold(text)) > MAX_QUERY_WORDS:
        _check_size([token.value for token in found if isinstance(token.value, Term)])
    # On its own, OR is more likely Oregon than an operator.
    has_operators = sum(isinstance(token.value, Term) for token in found) > 1
    if typing and found and isinstance(last := found[-1].value, Term):
        is_operator = has_operators and last == _OR
        if text.endswith(last.text) and not (found[-1].is_excluded or is_operator):
            unfinished = Term(without_pending_keys(last.text), last.phrase, True, True)
            found[-1] = found[-1]._replace(value=unfinished)
    # What each open group has so far, and whether it is negated.
    stack: list[tuple[list[SearchClause | None], bool]] = [([], False)]

    def close() -> None:
        items, negated = stack.pop()
        stack[-1][0].extend(_as_clause(_clauses(items), negated))

    for value, minus, _, _, _ in found:
        if value == "(":
            stack.append(([], minus))
        elif value == ")":
            close()
        else:
            is_operator = has_operators and value == _OR and not minus
            stack[-1][0].append(None if is_operator else SearchClause((value,), minus))
    while len(stack) > 1:
        close()
    return _clauses(stack[0][0])


def without_operators(text: str) -> str:
    """Return a query that asks for the text's words, and in which nothing is syntax."""
    text = re.sub(f"[*()（）{_QUOTES}]", " ", re.sub("[‘’‚‛]", "'", text))
    return re.sub(r"\bOR\b", "or", re.sub(r"(?<!\w)-", " ", text)).strip()


def tokens(text: str) -> Iterator[Token]:
    """Yield the terms, and the parentheses that open or close a group."""
    if not _OPERATOR.search(text):
        for chunk in _CHUNK.finditer(text):
            yield Token(Term(chunk[0], False, False), False, False, *chunk.span())
        return
    # For each open parenthesis: whether it is negated, or None if it is part of a word, as in f(a,
    # b).
    opened: list[bool | None] = []
    for found in _TOKEN.finditer(text.translate(_WIDE_PARENTHESES)):
        minus, word = bool(found["minus"]), found["word"] or ""
        value: Term | str = found["parenthesis"]
        if value == "(":
            opened.append(minus)
        elif value == ")":
            if not opened or opened.pop() is None:
                continue
        else:
            opened += [None] * (word.count("(") - word.count(")"))
            if word:
                value = Term(word.rstrip("*"), False, word.endswith("*"))
            else:
                value = Term(found["phrase"].strip(), True, bool(found["star"]))
            if not value.text.strip("-"):
                continue
        yield Token(value, minus, minus or any(opened), *found.span())


def _clauses(items: list[SearchClause | None]) -> list[SearchClause]:
    """Join the clauses that have None between them, which stands for OR."""
    clauses: list[SearchClause] = []
    joining = False
    for item in items:
        if item is None:
            joining = bool(clauses) and not clauses[-1].negated
            continue
        if joining and not item.negated:
            options = dict.fromkeys(clauses.pop().options + item.options)
            item = SearchClause(tuple(options), False)
        clauses.append(item)
        joining = False
    found: list[SearchClause] = []
    for clause in clauses:
        is_group = not clause.negated and [*map(type, clause.options)] == [Group]
        for own in clause.options[0].clauses if is_group else [clause]:
            # The groups of a phone number make one term, so that they can be read together.
            if (
                found
                and (first := _number(found[-1]))
                and not first.prefix
                and (last := _number(own))
            ):
                both = last._replace(text=f"{first.text} {last.text}", is_numbers=True)
                found[-1] = SearchClause((both,), False)
            else:
                found.append(own)
    return found


def _number(clause: SearchClause) -> Term | None:
    term, *others = clause.options
    is_word = type(term) is Term and not (term.phrase or others or clause.negated)
    return term if is_word and _NUMBER.fullmatch(term.text) else None


def _as_clause(clauses: list[SearchClause], negated: bool) -> list[SearchClause]:
    """Turn a group into a clause. Needless parentheses are dropped, which limits the nesting."""
    if len(clauses) == 1 and (negated or not clauses[0].negated):
        return [SearchClause(clauses[0].options, clauses[0].negated != negated)]
    return [SearchClause((Group(tuple(clauses)),), negated)] if clauses else []


def flattened(clauses: Sequence[SearchClause], negated: bool = False) -> Iterator[SearchClause]:
    """Yield the terms in order, in clauses without groups. An empty clause is a group's edge."""
    for clause in clauses:
        is_excluded = negated or clause.negated
        if Group not in map(type, clause.options):
            yield SearchClause(clause.options, True) if is_excluded else clause
            continue
        for option in clause.options:
            own = option.clauses if type(option) is Group else [SearchClause((option,), False)]
            yield from (_EDGE, *flattened(own, is_excluded), _EDGE)


def _check_size(terms: list[Term]) -> None:
    texts = [term.text for term in terms if term != _OR]
    check_query_words(len(texts))
    # One term can hold many words, as a phrase or joined by punctuation.
    word_groups(" ".join(texts), analyze)
